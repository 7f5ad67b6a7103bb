use verbatim_proto::{Full, Hop, Incoming, Link, Medium, Offer, Outgoing, Path, Source};
use verbatim_wire::{Header, Route};

use crate::pair::*;

#[derive(Default)]
struct Cable {
    packets: Vec<(Route, Header, Vec<u8>)>,
    full: bool,
}

impl Link for Cable {
    fn offer(&mut self, _: &Path, _: u32) -> Offer {
        Offer { hop: Hop(0), segment: 1024, lossy: false }
    }

    fn send(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        let Source::Bytes(bytes) = packet.source else { panic!("datagrams are sent inline") };
        if self.full {
            return Err(Full);
        }
        self.packets.push((packet.path.route, packet.header, bytes.to_vec()));
        Ok(())
    }
}

/// The client and the server, with `count` connections asked for.
fn hosts(count: usize) -> [Gsi; 2] {
    let mut pair = Pair::listening();
    for _ in 0..count {
        pair.connect();
    }
    [Gsi::new(pair.client), Gsi::new(pair.server)]
}

/// Runs until nothing more can happen. Gives the time and the connections established.
fn run(hosts: &mut [Gsi; 2]) -> (Time, usize) {
    let (mut now, mut established) = (Time(0), 0);
    loop {
        let mut busy = false;
        for side in 0..2 {
            let (host, mut cable) = (&mut hosts[side], Cable::default());
            host.drive(now, &mut cable, |_| Medium::Wire);
            while let Some(Event { id, kind }) = host.manager.poll_event() {
                busy = true;
                match kind {
                    EventKind::Request { params, .. } => {
                        let _ = host.manager.accept(now, id, params, &[]);
                    }
                    EventKind::Response { .. } => host.manager.establish(id).unwrap(),
                    EventKind::Established => established += 1,
                    _ => {}
                }
            }
            for (route, header, payload) in &cable.packets {
                busy = true;
                // A stalled receive queue may be full.
                let _ = hosts[1 - side]
                    .receive(now, &Incoming { route, header, payload: &payload[..] });
            }
        }
        match hosts.iter().filter_map(Gsi::deadline).min() {
            _ if busy => {}
            Some(deadline) => now = deadline,
            None => return (now, established),
        }
    }
}

fn lose_every(period: u32, lost: Signal) -> Option<Saboteur> {
    let mut count = 0;
    Some(Box::new(move |signal| {
        count += u32::from(signal == lost);
        signal == lost && count % period == 1
    }))
}

const SIGNALS: [Signal; 3] = [Signal::Doorbell, Signal::Interrupt, Signal::Completion];

#[test]
fn a_healthy_queue_pair_needs_no_time_and_no_restart() {
    let mut hosts = hosts(2000);
    assert_eq!(run(&mut hosts), (Time(0), 2000));
    assert_eq!(hosts.map(|host| host.counters().restarts), [0, 0]);
}

#[test]
fn the_watchdog_recovers_from_each_lost_signal_and_completes_every_request_once() {
    for signal in SIGNALS {
        let mut hosts = hosts(2000);
        hosts.iter_mut().for_each(|host| host.saboteur = lose_every(7, signal));
        assert_eq!(run(&mut hosts).1, 2000, "{signal}");
        for mut host in hosts {
            let counters = host.counters();
            assert_eq!((host.poll_restart(), host.stall()), (Some(signal), None));
            assert_eq!(counters.posted - counters.completed, 512, "only the receives remain");
        }
    }
}

#[test]
fn without_the_watchdog_one_lost_signal_stalls_it_for_good_and_requests_time_out() {
    for signal in SIGNALS {
        let mut hosts = hosts(2000);
        hosts[0].watchdog = false;
        hosts[0].saboteur = lose_every(u32::MAX, signal);
        let (end, established) = run(&mut hosts);
        assert!(end - Time(0) >= PATIENCE && established < 2000, "{signal}");
        assert_eq!(hosts[0].stall(), Some(signal));
    }
}

#[test]
fn a_full_link_is_not_a_stall() {
    let [mut client, _] = hosts(1);
    let mut cable = Cable { full: true, ..Cable::default() };
    for now in [Time(0), Time(0) + 2 * STALL_TIME] {
        client.drive(now, &mut cable, |_| Medium::Wire);
    }
    assert!(client.is_blocked());
    cable.full = false;
    client.drive(Time(0) + 3 * STALL_TIME, &mut cable, |_| Medium::Wire);
    assert_eq!((cable.packets.len(), client.counters().restarts), (1, 0));
}
