//! Recovery, as short exchanges on the wire.

use std::time::Duration;

use verbatim_proto::{Action, QpAttributes, Service, Status, Time};
use verbatim_sim::pair::{self, BUFFER, NUMBER, Side};
use verbatim_sim::world::Packet;
use verbatim_sim::{Dice, setup};
use verbatim_wire::{Header, MASK_24, Nak, Opcode, Operation, Syndrome};

const MTU: usize = 1024;
const SEND: Action = Action::Send { immediate: None };

fn connect_with(change: impl FnOnce(&mut QpAttributes)) -> [Side; 2] {
    let mut attributes = setup::usual_attributes(NUMBER);
    change(&mut attributes);
    pair::connect(Service::Rc, attributes, &mut Dice::new(0)).unwrap()
}

fn connect() -> [Side; 2] {
    connect_with(|_| {})
}

fn write_to(target: &Side) -> Action {
    Action::Write { remote: target.remote(), immediate: None }
}

fn read_from(target: &Side) -> Action {
    Action::Read { remote: target.remote() }
}

fn send(side: &mut Side, action: Action, length: usize) -> Vec<Packet> {
    side.post(action, length).unwrap();
    side.output()
}

fn psns(packets: &[Packet]) -> Vec<u32> {
    packets.iter().map(|packet| packet.header.psn).collect()
}

fn verdicts(packets: &[Packet]) -> Vec<(u32, Syndrome)> {
    packets.iter().map(|packet| (packet.header.psn, packet.syndrome().unwrap())).collect()
}

fn statuses(side: &mut Side) -> Vec<Status> {
    side.completions().unwrap().iter().map(|completion| completion.status).collect()
}

fn word(side: &Side) -> u64 {
    u64::from_ne_bytes(side.contents(8).try_into().unwrap())
}

#[test]
fn a_gap_draws_one_nak_and_the_requester_goes_back_to_it() {
    let [mut a, mut b] = connect();
    let mut sent = send(&mut a, write_to(&b), 4 * MTU);
    sent.remove(1);
    let nak = b.answer(&sent[..2]);
    assert_eq!(verdicts(&nak), [(1, Syndrome::Nak(Nak::Sequence))]);
    assert_eq!(b.answer(&sent[2..]), []);

    let again = a.answer(&nak);
    assert_eq!(psns(&again), [1, 2, 3]);
    a.answer(&b.answer(&again));
    assert_eq!(statuses(&mut a), [Status::Success]);
    assert_eq!(a.contents(4 * MTU), b.contents(4 * MTU));
}

#[test]
fn a_repeated_send_is_acknowledged_and_takes_no_second_receive() {
    let [mut a, mut b] = connect();
    (0..2).for_each(|_| b.post_receive(8).unwrap());
    let sent = send(&mut a, SEND, 8);
    for _ in 0..2 {
        assert_eq!(verdicts(&b.answer(&sent)), [(0, Syndrome::Ack)]);
    }
    assert_eq!(statuses(&mut b), [Status::Success]);
}

#[test]
fn a_repeated_atomic_gets_its_first_answer_and_does_not_run_again() {
    let [mut a, mut b] = connect();
    let before = word(&b);
    let sent = send(&mut a, Action::FetchAdd { remote: b.remote(), add: 5 }, 8);
    let lost = b.answer(&sent);
    let answer = b.answer(&a.wait());
    assert_eq!(answer, lost);
    a.answer(&answer);
    assert_eq!(statuses(&mut a), [Status::Success]);
    assert_eq!((word(&a), word(&b)), (before, before.wrapping_add(5)));
}

#[test]
fn a_read_resumes_at_its_first_missing_reply() {
    let [mut a, mut b] = connect();
    let request = send(&mut a, read_from(&b), 5 * MTU);
    let mut replies = b.answer(&request);
    replies.remove(2);
    let again = a.answer(&replies);
    let [Packet { header, .. }] = again[..] else { panic!("{again:?}") };
    let rest = (2, b.remote().address + 2 * MTU as u64, 3 * MTU as u32);
    assert_eq!((header.psn, header.address, header.length), rest);

    a.answer(&b.answer(&again));
    assert_eq!(statuses(&mut a), [Status::Success]);
    assert_eq!(a.contents(5 * MTU), b.contents(5 * MTU));
}

#[test]
fn an_acknowledgement_beyond_a_lost_reply_does_not_complete_the_read() {
    let [mut a, mut b] = connect();
    a.post(read_from(&b), 8).unwrap();
    let sent = send(&mut a, write_to(&b), 0);
    let again = a.answer(&b.answer(&sent)[1..]);
    assert_eq!((psns(&again), statuses(&mut a)), (vec![0, 1], vec![]));
}

#[test]
fn recovery_works_across_the_wrap_of_sequence_numbers() {
    let [mut a, mut b] = connect_with(|it| (it.sq_psn, it.rq_psn) = (MASK_24 - 1, MASK_24 - 1));
    let mut sent = send(&mut a, write_to(&b), 4 * MTU);
    assert_eq!(psns(&sent), [MASK_24 - 1, MASK_24, 0, 1]);
    sent.remove(1);
    let again = a.answer(&b.answer(&sent));
    assert_eq!(psns(&again), [MASK_24, 0, 1]);
    a.answer(&b.answer(&again));
    assert_eq!(statuses(&mut a), [Status::Success]);
}

#[test]
fn a_lost_tail_is_sent_again_long_before_the_time_out_and_costs_no_retry() {
    // A time-out of four seconds.
    let [mut a, mut b] = connect_with(|it| (it.timeout, it.retry_count) = (20, 0));
    let sent = send(&mut a, write_to(&b), 3 * MTU);
    assert_eq!(b.answer(&sent[..2]), []);
    let mut packets = a.wait();
    while !packets.is_empty() {
        packets = a.answer(&b.answer(&packets));
    }
    assert_eq!(statuses(&mut a), [Status::Success]);
    assert!(a.now - Time(0) < Duration::from_millis(20), "{:?}", a.now);
}

#[test]
fn a_silent_peer_gives_an_error_after_every_time_out_and_no_sooner() {
    let [mut a, b] = connect_with(|it| it.retry_count = 2);
    send(&mut a, write_to(&b), 8);
    send(&mut a, write_to(&b), 8);
    while !a.wait().is_empty() {}
    assert_eq!(statuses(&mut a), [Status::RetryExceeded, Status::Flushed]);
    assert_eq!(a.now.0 / (4096 << 14), 3);
}

#[test]
fn a_send_that_finds_no_receive_waits_as_long_as_it_is_told() {
    let [mut a, mut b] = connect();
    let refusal = b.answer(&send(&mut a, SEND, 8));
    assert_eq!(verdicts(&refusal), [(0, Syndrome::NotReady { timer: 12 })]);
    assert_eq!(a.answer(&refusal), []);
    b.post_receive(8).unwrap();
    let again = a.wait();
    assert_eq!(a.now - Time(0), Duration::from_micros(640));
    a.answer(&b.answer(&again));
    assert_eq!([statuses(&mut a), statuses(&mut b)], [[Status::Success]; 2]);
}

#[test]
fn a_congestion_notification_shrinks_the_window() {
    let second_flight = |notified: bool| {
        let [mut a, mut b] = connect();
        let mut replies = b.answer(&send(&mut a, write_to(&b), BUFFER));
        if notified {
            let header = Header { opcode: Opcode::CONGESTION, ..replies[0].header };
            replies.insert(0, Packet { header, ..replies[0].clone() });
        }
        a.answer(&replies).len()
    };
    let (calm, notified) = (second_flight(false), second_flight(true));
    assert!(0 < notified && notified < calm / 2, "{notified} packets for {calm}");
}

#[test]
fn a_side_that_is_being_read_on_a_full_link_still_sends_its_own_requests() {
    let [mut a, mut b] = connect();
    (a.link.segment, b.link.segment, b.link.room) = (Some(4096), Some(4096), Some(1));
    b.answer(&send(&mut a, read_from(&b), BUFFER));
    b.post(write_to(&a), 8).unwrap();
    let sent: Vec<_> = (0..4).flat_map(|_| b.output()).map(|it| it.operation()).collect();
    assert!(sent.contains(&Some(Operation::Write)), "{sent:?}");
    assert!(sent.ends_with(&[Some(Operation::ReadResponse)]), "{sent:?}");
}
