//! Carries packets of any protocol between numbered hosts, and mistreats them on the way.

use std::time::Duration;

use rustc_hash::FxHashMap;
use verbatim_proto::{Full, Time};

use super::agenda::Agenda;
use crate::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// As shared memory: a ring for each pair of hosts, which fills up and loses nothing.
    Rings { segment: u32, direct_copies: bool },
    /// As UDP: one uplink for each host, and a switch that drops what overflows a port's `queue`.
    Switch { queue: usize, marks_congestion: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Links {
    pub topology: Topology,
    /// The bytes that a ring or an uplink holds.
    pub room: usize,
    pub bytes_per_microsecond: u64,
    pub latency: Duration,
}

impl Links {
    pub fn is_switched(&self) -> bool {
        matches!(self.topology, Topology::Switch { .. })
    }

    fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_nanos(bytes as u64 * 1000 / self.bytes_per_microsecond)
    }
}

/// The probability of each fault, for each packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    /// The packet is late, and others pass it.
    pub reordering: f64,
    /// The packet is late, and holds up those behind it.
    pub delay: f64,
    pub lateness_max: Duration,
}

impl Faults {
    /// Whether packets arrive at most once, and in order.
    pub fn keep_order(&self) -> bool {
        self.duplication == 0.0 && self.reordering == 0.0
    }

    pub fn keep_packets(&self) -> bool {
        self.keep_order() && self.loss == 0.0
    }
}

#[derive(Clone, Debug)]
pub struct Parcel<P> {
    pub from: usize,
    pub to: usize,
    pub bytes: usize,
    /// Whether it waited in a queue that was more than half full.
    pub congested: bool,
    pub packet: P,
}

#[derive(Debug)]
enum Stage<P> {
    InLane(Parcel<P>),
    Arriving(Parcel<P>),
}

/// A ring or an uplink.
#[derive(Clone, Copy, Debug, Default)]
struct Lane {
    used: usize,
    free_at: Time,
}

/// What one step of the network did.
#[derive(Debug)]
pub enum Movement<P> {
    /// A packet left its sender's lane, which so has more room.
    Left {
        from: usize,
        fate: Fate,
    },
    Arrived(Parcel<P>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Passed,
    Lost,
    Overflowed,
}

#[derive(Debug)]
pub struct Network<P> {
    pub links: Links,
    pub faults: Faults,
    dice: Dice,
    agenda: Agenda<Stage<P>>,
    lanes: FxHashMap<(usize, usize), Lane>,
    /// When the switch's port to each host will be idle.
    ports: Vec<Time>,
    cut_off_until: Vec<Time>,
}

impl<P: Clone> Network<P> {
    pub fn new(hosts: usize, links: Links, dice: Dice) -> Self {
        Self {
            links,
            faults: Faults::default(),
            dice,
            agenda: Agenda::default(),
            lanes: FxHashMap::default(),
            ports: vec![Time(0); hosts],
            cut_off_until: vec![Time(0); hosts],
        }
    }

    /// The switch loses this host's packets. Its rings stand still, as a stopped process's do.
    pub fn cut_off(&mut self, host: usize, until: Time) {
        self.cut_off_until[host] = until;
    }

    /// Which of a sender's lanes leads to `to`.
    pub fn lane_to(&self, to: usize) -> usize {
        if self.links.is_switched() { 0 } else { to }
    }

    pub fn lane_is_empty(&self, from: usize, to: usize) -> bool {
        self.lanes.get(&(from, self.lane_to(to))).is_none_or(|lane| lane.used == 0)
    }

    /// Whether `bytes` more fit. An empty lane takes any packet.
    pub fn check_room(&self, from: usize, to: usize, bytes: usize) -> Result<(), Full> {
        let used = self.lanes.get(&(from, self.lane_to(to))).map_or(0, |lane| lane.used);
        if used == 0 || used + bytes <= self.links.room { Ok(()) } else { Err(Full) }
    }

    pub fn send(&mut self, now: Time, (from, to): (usize, usize), bytes: usize, packet: P) {
        let mut start = now;
        if !self.links.is_switched() {
            start = (now + self.links.latency).max(self.reconnected_at(from, to));
        }
        if self.dice.chance(self.faults.delay) {
            start = start + self.dice.duration(self.faults.lateness_max);
        }
        let key = (from, self.lane_to(to));
        let lane = self.lanes.entry(key).or_default();
        lane.used += bytes;
        lane.free_at = lane.free_at.max(start) + self.links.time_for(bytes);
        let parcel = Parcel { from, to, bytes, congested: false, packet };
        // With no jitter at all, whichever sender fell in step with a full queue would never lose.
        let jitter = self.dice.within(0..=self.links.time_for(bytes).as_nanos() as usize);
        self.agenda.add(Time(lane.free_at.0 - jitter as u64), Stage::InLane(parcel));
    }

    fn reconnected_at(&self, from: usize, to: usize) -> Time {
        self.cut_off_until[from].max(self.cut_off_until[to])
    }

    pub fn next_time(&self) -> Option<Time> {
        self.agenda.next_time()
    }

    /// Does what is due at [`Self::next_time`].
    pub fn step(&mut self) -> Option<Movement<P>> {
        Some(match self.agenda.pop()? {
            (_, Stage::Arriving(parcel)) => Movement::Arrived(parcel),
            (now, Stage::InLane(parcel)) => {
                let key = (parcel.from, self.lane_to(parcel.to));
                self.lanes.entry(key).or_default().used -= parcel.bytes;
                Movement::Left { from: parcel.from, fate: self.forward(now, parcel) }
            }
        })
    }

    fn forward(&mut self, now: Time, mut parcel: Parcel<P>) -> Fate {
        if self.dice.chance(self.faults.loss) {
            return Fate::Lost;
        }
        let mut arrival = now;
        if let Topology::Switch { queue, marks_congestion } = self.links.topology {
            if now < self.reconnected_at(parcel.from, parcel.to) {
                return Fate::Lost;
            }
            let (port, longest_wait) = (&mut self.ports[parcel.to], self.links.time_for(queue));
            if *port - now > longest_wait {
                return Fate::Overflowed;
            }
            parcel.congested = marks_congestion && *port - now > longest_wait / 2;
            *port = now.max(*port) + self.links.time_for(parcel.bytes);
            arrival = *port + self.links.latency;
        }
        if self.dice.chance(self.faults.duplication) {
            let late = arrival + self.dice.duration(self.faults.lateness_max);
            self.agenda.add(late, Stage::Arriving(parcel.clone()));
        }
        if self.dice.chance(self.faults.reordering) {
            arrival = arrival + self.dice.duration(self.faults.lateness_max);
        }
        self.agenda.add(arrival, Stage::Arriving(parcel));
        Fate::Passed
    }
}
