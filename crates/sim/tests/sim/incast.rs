//! Congestion control, in virtual time.

use std::time::Duration;

use verbatim_proto::Time;
use verbatim_sim::Dice;
use verbatim_sim::workload::{self, Incast};
use verbatim_sim::world::{Links, Topology, World};

const WRITE: usize = 16 << 10;

/// 10 Gbit/s, with the 208 KiB that sockets are often capped at.
const LINKS: Links = Links {
    topology: Topology::Switch { queue: 208 << 10, marks_congestion: false },
    room: 208 << 10,
    bytes_per_microsecond: 1250,
    latency: Duration::from_micros(10),
};

#[derive(Debug)]
struct Figures {
    /// Jain's index of the senders' shares of the first half of all writes. 1 is equal shares.
    fairness: f64,
    /// As a part of the link's rate.
    goodput: f64,
    /// Packets that arrived, acknowledgements too, for each that carried new data.
    overhead: f64,
}

/// Panics unless every write succeeds.
fn incast(senders: usize, writes: usize, links: Links, loss: f64) -> Figures {
    let mut world = World::new(senders + 1, links, Dice::new(1));
    (world.lag_max, world.network.faults.loss) = (Duration::from_micros(5), loss);
    let mut incast = Incast::new(&mut world, writes, WRITE, Dice::new(2)).unwrap();
    workload::run(&mut world, &mut incast).unwrap();

    let mut all = incast.completed_at.concat();
    all.sort();
    let (halfway, end) = (all[all.len() / 2], all[all.len() - 1]);
    let share = |times: &Vec<Time>| times.partition_point(|time| *time <= halfway) as f64;
    let shares = || incast.completed_at.iter().map(share);
    let squares: f64 = shares().map(|share| share * share).sum();
    let bytes = (senders * writes * WRITE) as f64;
    Figures {
        fairness: shares().sum::<f64>().powi(2) / (senders as f64 * squares),
        goodput: bytes / (end.0 as f64 / 1000.0) / links.bytes_per_microsecond as f64,
        overhead: world.log.packets_delivered as f64 / (bytes / 1024.0),
    }
}

#[test]
fn two_hundred_and_fifty_six_hosts_writing_to_one_all_finish_with_fair_shares() {
    let figures = incast(256, 32, LINKS, 0.0);
    assert!(figures.fairness > 0.9 && figures.goodput > 0.5, "{figures:?}");
}

#[test]
fn no_host_of_a_crowd_on_a_slow_link_runs_out_of_retries() {
    // The first packets of some are lost for longer than one time-out.
    incast(256, 12, Links { bytes_per_microsecond: 125, ..LINKS }, 0.0);
}

#[test]
fn a_lone_sender_fills_the_link_and_keeps_a_quarter_of_that_at_one_percent_loss() {
    let [clean, lossy] = [0.0, 0.01].map(|loss| incast(1, 1000, LINKS, loss).goodput);
    assert!(clean > 0.9 && lossy > clean / 4.0, "{clean} and {lossy}");
}

#[test]
fn a_long_round_trip_is_not_taken_for_loss_again_and_again() {
    let figures = incast(1, 100, Links { latency: Duration::from_millis(5), ..LINKS }, 0.0);
    assert!(figures.overhead < 1.15, "{figures:?}");
}
