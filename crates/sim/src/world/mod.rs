//! Virtual time, a network, and hosts that each drive an adapter as the device does.

mod agenda;
mod driver;
mod link;
mod log;
mod memory;
mod network;
mod packet;

use std::collections::VecDeque;
use std::time::Duration;

use verbatim_proto::cm::{self, Gsi};
use verbatim_proto::{Adapter, Completion, CqId, Event, QpId, Refusal, Time};

pub use self::agenda::Agenda;
use self::link::Granted;
pub use self::log::Log;
pub use self::memory::{Arena, after_atomic, span_of};
pub use self::network::{Fate, Faults, Links, Movement, Network, Parcel, Topology};
pub use self::packet::Packet;
use crate::{Dice, Mark, setup};

/// A mistake to plant in the hosts' drivers, to show that a checker notices it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Bug {
    SwapsCompletions,
    RepeatsCompletions,
    RunsAtomicsTwice,
    CorruptsPayloads,
    WritesPastTheEnd,
    KeepsGrants,
    KeepsRegions,
    NeverRunsTimers,
    RushesTimers,
    HasNoWatchdog,
}

/// A fault that strikes at a set time.
#[derive(Clone, Copy, Debug)]
pub enum Upset {
    CutOff {
        host: usize,
        duration: Duration,
    },
    Crash {
        host: usize,
    },
    /// From here on, packets meet no faults.
    Heal,
}

/// Why the programs are called.
#[derive(Debug)]
pub enum Wake {
    /// One that [`World::set_alarm`] asked for.
    Alarm,
    Event(Event),
    Connection(cm::Event),
}

#[derive(Debug)]
enum Due {
    Service(usize),
    Alarm(usize),
    Upset(Upset),
}

pub struct Host {
    pub adapter: Adapter,
    pub gsi: Option<Box<Gsi>>,
    pub crashed: bool,
    /// When its driver will next run timers and transmit.
    service_at: Option<Time>,
    alarm_at: Option<Time>,
}

pub struct World {
    pub hosts: Vec<Host>,
    /// Apart from the hosts, since a direct copy reaches another's.
    pub memories: Vec<Arena>,
    pub network: Network<Packet>,
    pub log: Log,
    /// The longest that a driver lets packets gather before it answers them.
    pub lag_max: Duration,
    now: Time,
    dice: Dice,
    grants: Vec<Vec<Granted>>,
    agenda: Agenda<Due>,
    wakes: VecDeque<(usize, Wake)>,
    bug: Option<Bug>,
}

impl World {
    pub fn new(hosts: usize, links: Links, mut dice: Dice) -> Self {
        let host = |_| {
            let adapter = setup::adapter(&mut dice);
            Host { adapter, gsi: None, crashed: false, service_at: None, alarm_at: None }
        };
        Self {
            hosts: (0..hosts).map(host).collect(),
            memories: (0..hosts).map(|_| Arena::default()).collect(),
            network: Network::new(hosts, links, dice.fork()),
            log: Log::default(),
            lag_max: Duration::ZERO,
            now: Time(0),
            dice,
            grants: vec![Vec::new(); hosts],
            agenda: Agenda::default(),
            wakes: VecDeque::new(),
            bug: None,
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn plant(&mut self, bug: Option<Bug>) {
        self.bug = bug;
        self.memories.iter_mut().for_each(|memory| memory.bug = bug);
    }

    pub fn schedule(&mut self, at: Time, upset: Upset) {
        self.agenda.add(at, Due::Upset(upset));
    }

    /// Wakes a host's program at `at`, unless its alarm is set for sooner.
    pub fn set_alarm(&mut self, host: usize, at: Time) {
        if bring_forward(&mut self.hosts[host].alarm_at, at.max(self.now)) {
            self.agenda.add(at.max(self.now), Due::Alarm(host));
        }
    }

    /// A host's adapter, for a verbs call. What the call leaves to be sent goes out after it.
    pub fn adapter(&mut self, host: usize) -> &mut Adapter {
        self.serve_at(host, self.now);
        &mut self.hosts[host].adapter
    }

    pub fn ring_doorbell(&mut self, host: usize, qp: QpId) {
        self.with_link(host, |it, link| it.adapter.ring_doorbell(qp, link));
        self.serve_at(host, self.now);
    }

    pub fn deregister(&mut self, host: usize, key: u32) {
        if self.bug != Some(Bug::KeepsRegions) {
            self.adapter(host).deregister(key);
            self.take_events(host);
        }
    }

    /// Empties a completion queue, and arms it.
    pub fn poll(&mut self, host: usize, cq: CqId) -> Result<Vec<Completion>, Refusal> {
        let (adapter, mut all) = (&mut self.hosts[host].adapter, Vec::new());
        adapter.poll(cq, usize::MAX, |_, completion| all.push(*completion))?;
        adapter.arm(cq, false);
        match self.bug {
            Some(Bug::SwapsCompletions) => all.reverse(),
            Some(Bug::RepeatsCompletions) => all.extend(all.last().copied()),
            _ => {}
        }
        all.iter().for_each(|it| self.log.say(self.now, format_args!("host {host} polls {it:x?}")));
        Ok(all)
    }

    /// The next program to call, and why.
    pub fn next_wake(&mut self) -> Option<(usize, Wake)> {
        self.wakes.pop_front()
    }

    /// Does the next thing that is due. False if nothing ever will be.
    pub fn step(&mut self) -> bool {
        let (moves_at, due_at) = (self.network.next_time(), self.agenda.next_time());
        let Some(now) = moves_at.into_iter().chain(due_at).min() else { return false };
        self.now = now;
        if moves_at == Some(now) {
            self.move_packet();
        } else if let Some((_, due)) = self.agenda.pop() {
            self.attend(due);
        }
        true
    }

    fn attend(&mut self, due: Due) {
        let now = self.now;
        let is_due = |slot: &mut Option<Time>| slot.take_if(|at| *at == now).is_some();
        match due {
            Due::Service(host) | Due::Alarm(host) if self.hosts[host].crashed => {}
            Due::Service(host) if is_due(&mut self.hosts[host].service_at) => self.serve(host),
            Due::Alarm(host) if is_due(&mut self.hosts[host].alarm_at) => {
                self.wakes.push_back((host, Wake::Alarm));
            }
            Due::Service(_) | Due::Alarm(_) => {}
            Due::Upset(upset) => {
                self.log.say(now, format_args!("{upset:?}"));
                match upset {
                    Upset::CutOff { host, duration } => self.network.cut_off(host, now + duration),
                    Upset::Crash { host } => {
                        self.hosts[host].crashed = true;
                        self.grants[host].clear();
                    }
                    Upset::Heal => self.network.faults = Faults::default(),
                }
            }
        }
    }

    fn move_packet(&mut self) {
        match self.network.step() {
            Some(Movement::Left { from, fate }) => {
                if fate != Fate::Passed {
                    self.log.say(self.now, format_args!("a packet of host {from}: {fate:?}"));
                }
                if fate == Fate::Overflowed {
                    self.log.marks.note(Mark::QueueOverflow);
                }
                let Host { adapter, gsi, .. } = &self.hosts[from];
                if adapter.has_output() || gsi.as_ref().is_some_and(|gsi| gsi.is_blocked()) {
                    self.serve_soon(from);
                }
            }
            Some(Movement::Arrived(parcel)) if !self.hosts[parcel.to].crashed => self.take(parcel),
            _ => {}
        }
    }
}

/// Sets `slot` to `at` if that is sooner, and says whether it did.
fn bring_forward(slot: &mut Option<Time>, at: Time) -> bool {
    let sooner = slot.is_none_or(|set| at < set);
    if sooner {
        *slot = Some(at);
    }
    sooner
}
