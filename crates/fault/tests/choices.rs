//! Which occasions faults fire on, and when kept packets leave.

use std::sync::Arc;

use verbatim_fault::*;
use verbatim_proto::Time;

const MILLISECOND: u64 = 1_000_000;

fn packet(direction: Direction, packet: &'static str, qp: u32) -> Occasion {
    Occasion { what: What::Packet(direction), qp: Some(qp), packet, peer: "10.0.0.1".parse().ok() }
}

/// The milliseconds, of a thousand with one occasion each, at which a `drop` or `partition` fires.
fn losses(specs: &str, seed: u64, occasion: Occasion) -> Vec<u64> {
    let mut injector = Injector::default();
    for fault in parse_list(specs).unwrap() {
        injector.add(fault, seed, Time(0)).unwrap();
    }
    let loses = |armed: &Armed| matches!(armed.fault.kind, Kind::Drop | Kind::Partition);
    let fires = |at: &u64| injector.choose(Time(at * MILLISECOND), &occasion).is_some_and(loses);
    (0..1000).filter(fires).collect()
}

#[test]
fn a_seed_fixes_the_choices_whatever_else_is_set() {
    let send = packet(Direction::Out, "send", 7);
    let chosen = losses("drop,rate=0.1", 1, send);
    assert!((70..130).contains(&chosen.len()), "{}", chosen.len());
    assert_eq!(losses("delay,time=1ms;drop,rate=0.1;duplicate,rate=0.5", 1, send), chosen);
    assert_ne!(losses("drop,rate=0.1", 2, send), chosen);
}

#[test]
fn the_count_starts_with_the_time_and_the_time_ends() {
    let send = packet(Direction::Out, "send", 7);
    assert_eq!(losses("drop,after=10ms,nth=2-3", 0, send), [11, 12]);
    assert_eq!(losses("drop,after=10ms,for=2ms", 0, send), [10, 11]);
    assert_eq!(losses("drop,rate=0", 0, send), []);
}

#[test]
fn each_selector_narrows_and_a_peer_or_a_partition_goes_both_ways() {
    let (request, arrival) = (packet(Direction::Out, "cm.req", 1), packet(Direction::In, "ack", 7));
    for (spec, expected) in [
        ("drop", (true, false)),
        ("drop,direction=in", (false, true)),
        ("drop,packet=cm", (true, false)),
        ("drop,packet=cm.rep", (false, false)),
        ("drop,peer=10.0.0.1", (true, true)),
        ("drop,peer=10.0.0.2", (false, false)),
        ("partition", (true, true)),
        ("partition,qp=gsi", (true, false)),
        ("partition,qp=data", (false, true)),
        ("partition,qp=8", (false, false)),
    ] {
        let fires = |occasion| !losses(spec, 0, occasion).is_empty();
        assert_eq!((fires(request), fires(arrival)), expected, "{spec}");
    }
}

#[test]
fn cleared_faults_make_room_and_set_ones_do_not() {
    let mut injector = Injector::default();
    let add = |injector: &mut Injector, nth: usize| {
        let fault = parse_list(&format!("drop,nth={nth}")).unwrap().remove(0);
        injector.add(fault, 0, Time(0)).is_some()
    };
    assert!((1..=FAULTS_MOST).all(|nth| add(&mut injector, nth)));
    assert!(!add(&mut injector, 999));
    assert_eq!(injector.clear(|fault| fault.is_called("drop,nth=5")).len(), 1);
    assert!(add(&mut injector, 999));
}

fn due(siding: &mut Siding<u32>, now: u64) -> Vec<u32> {
    let mut packets = Vec::new();
    let mut take = |packet: &u32| {
        packets.push(*packet);
        true
    };
    while siding.offer_due(Time(now), &mut take).is_some() {}
    packets
}

#[test]
fn kept_packets_leave_when_due_overtaken_or_released() {
    let (mut siding, hold) = (Siding::default(), Arc::new(parse_list("hold").unwrap().remove(0)));
    siding.park(1, 0, Wait::While(hold.clone()));
    siding.park(2, 0, Wait::While(hold));
    siding.park(3, 0, Wait::Until(Time(10)));
    siding.park(4, 0, Wait::Overtaken(Time(20)));
    assert_eq!(due(&mut siding, 9), []);
    siding.park(5, 0, Wait::Overtaken(Time(20)));
    assert_eq!(due(&mut siding, 10), [5, 4, 3]);
    siding.release(|_| true);
    assert_eq!(due(&mut siding, 10), [1, 2]);
}

#[test]
fn a_siding_is_bounded_and_gets_its_room_back() {
    let mut siding = Siding::default();
    for _ in 0..2 {
        let kept = (0..10_000).filter(|_| siding.park(0, 4096, Wait::Until(Time(1)))).count();
        assert!((4000..=SIDING_BYTES / 4096).contains(&kept));
        assert_eq!(due(&mut siding, 1).len(), kept);
    }
}
