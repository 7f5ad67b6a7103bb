//! Messages that await an answer: when they are sent, sent again, and given up.
//!
//! Linux waits over four seconds before it repeats a message. Here the first repeat comes much
//! sooner and later ones back off to Linux's pace, within the same total. Peers must expect
//! duplicates anyway.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;
use verbatim_wire::Gid;
use verbatim_wire::mad::Message;

use super::{CommId, Counters, Datagram};
use crate::Time;

/// The response time-out and retries that a request advertises.
pub(super) const RESPONSE_TIMEOUT: u8 = 20;
pub(super) const RETRIES_MAX: u8 = 15;

const INTERVAL_MAX: Duration = timeout(RESPONSE_TIMEOUT);
const INTERVAL_FIRST: Duration = Duration::from_millis(25);
/// Linux forgets a SIDR_REQ once it has answered, and shows a hasty repeat to its user as new.
const INTERVAL_FIRST_SIDR: Duration = Duration::from_secs(1);

/// How long a message goes unanswered before it is given up: about 69 s.
pub const PATIENCE: Duration = INTERVAL_MAX.saturating_mul(RETRIES_MAX as u32 + 1);
/// The longest extra wait that an MRA can ask for: about 9 minutes.
const SERVICE_TIMEOUT_MAX: u8 = 27;

/// Messages in flight to one address. Linux's receive queue has 512 places, which must also
/// hold the confirmations that follow.
pub const WINDOW: usize = 128;
/// A message that is not answered leaves the window after this, so no peer can block others.
const FLIGHT_TIME: Duration = INTERVAL_FIRST;

/// How long a request that finds no listener goes on trying. Programs such as perftest tell their
/// client to connect and only then listen, and win that race on Linux because resolving is slow.
pub const LISTENER_GRACE: Duration = Duration::from_millis(100);

/// Datagrams kept for a general services queue pair that takes none.
const OUTBOX_MAX: usize = 1 << 16;

const fn timeout(exponent: u8) -> Duration {
    Duration::from_nanos(4096 << exponent)
}

#[derive(Clone, Copy)]
enum Phase {
    /// In line for the window, with this ticket.
    Queued(u64),
    InFlight,
    /// Out of the window, until the next attempt.
    Resting,
}

struct Exchange {
    datagram: Box<Datagram>,
    phase: Phase,
    /// From the last attempt to the next. Zero before the first.
    interval: Duration,
    started: Time,
    wake: Time,
    deadline: Time,
    extended: bool,
}

/// The window to one address.
#[derive(Default)]
struct Lane {
    in_flight: usize,
    queued: BTreeMap<u64, CommId>,
}

#[derive(Default)]
pub(super) struct Exchanges {
    exchanges: FxHashMap<CommId, Exchange>,
    lanes: FxHashMap<Gid, Lane>,
    timers: BTreeSet<(Time, CommId)>,
    last_ticket: u64,
    outbox: VecDeque<Datagram>,
    pub counters: Counters,
}

impl Exchanges {
    /// Sends once, outside the window.
    pub fn send(&mut self, datagram: Datagram) {
        if self.outbox.len() < OUTBOX_MAX {
            self.counters.sent += 1;
            self.outbox.push_back(datagram);
        } else {
            self.counters.discarded += 1;
        }
    }

    /// Sends until [`Self::finish`], in place of whatever the connection was sending.
    pub fn start(&mut self, now: Time, comm_id: CommId, datagram: Datagram) {
        self.finish(now, comm_id);
        let exchange = Exchange {
            datagram: Box::new(datagram),
            phase: Phase::Resting,
            interval: Duration::ZERO,
            started: now,
            wake: now,
            deadline: now + PATIENCE,
            extended: false,
        };
        self.enqueue(now, comm_id, exchange);
    }

    pub fn finish(&mut self, now: Time, comm_id: CommId) {
        self.take(now, comm_id);
    }

    /// The peer has the message and needs time. Only its first such plea moves the deadline.
    pub fn extend(&mut self, now: Time, comm_id: CommId, service_timeout: u8) {
        let Some(mut exchange) = self.take(now, comm_id) else { return };
        if !std::mem::replace(&mut exchange.extended, true) {
            exchange.deadline = now + timeout(service_timeout.min(SERVICE_TIMEOUT_MAX)) + PATIENCE;
        }
        exchange.interval = INTERVAL_MAX;
        self.put(comm_id, exchange, Phase::Resting, now + INTERVAL_MAX);
    }

    /// Sends a request again shortly, unless its [`LISTENER_GRACE`] is over.
    pub fn wait_for_listener(&mut self, now: Time, comm_id: CommId) -> bool {
        let is_early = |exchange: &Exchange| now - exchange.started < LISTENER_GRACE;
        let early = self.exchanges.get(&comm_id).is_some_and(is_early);
        if early && let Some(mut exchange) = self.take(now, comm_id) {
            exchange.interval = INTERVAL_FIRST;
            self.put(comm_id, exchange, Phase::Resting, now + INTERVAL_FIRST);
        }
        early
    }

    /// Whether the connection's message has yet to leave for the first time.
    pub fn is_unsent(&self, comm_id: CommId) -> bool {
        self.exchanges.get(&comm_id).is_some_and(|exchange| exchange.interval.is_zero())
    }

    pub fn poll_transmit(&mut self) -> Option<Datagram> {
        self.outbox.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.timers.first().map(|&(wake, _)| wake)
    }

    /// Runs the timers that are due, stopping at each connection that is to be given up.
    pub fn handle_timeout(&mut self, now: Time) -> Option<CommId> {
        loop {
            let &(wake, comm_id) = self.timers.first().filter(|(wake, _)| *wake <= now)?;
            let exchange = self.take(now, comm_id)?;
            if exchange.deadline <= now {
                return Some(comm_id);
            }
            match exchange.phase {
                Phase::InFlight => {
                    let next_attempt = wake + exchange.interval.saturating_sub(FLIGHT_TIME);
                    self.put(comm_id, exchange, Phase::Resting, next_attempt);
                }
                Phase::Resting | Phase::Queued(_) => self.enqueue(now, comm_id, exchange),
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.exchanges.is_empty() && self.lanes.is_empty() && self.timers.is_empty()
    }

    fn put(&mut self, comm_id: CommId, mut exchange: Exchange, phase: Phase, wake: Time) {
        exchange.phase = phase;
        exchange.wake = wake.min(exchange.deadline);
        self.timers.insert((exchange.wake, comm_id));
        self.exchanges.insert(comm_id, exchange);
    }

    /// Removes an exchange from every table, and gives its place in the window to the next.
    fn take(&mut self, now: Time, comm_id: CommId) -> Option<Exchange> {
        let exchange = self.exchanges.remove(&comm_id)?;
        self.timers.remove(&(exchange.wake, comm_id));
        let address = exchange.datagram.route.destination;
        let Some(lane) = self.lanes.get_mut(&address) else { return Some(exchange) };
        let next = match exchange.phase {
            Phase::Resting => None,
            Phase::Queued(ticket) => {
                lane.queued.remove(&ticket);
                None
            }
            Phase::InFlight => {
                lane.in_flight -= 1;
                lane.queued.pop_first()
            }
        };
        if let Some((next_id, next)) = next.and_then(|(_, id)| self.exchanges.remove_entry(&id)) {
            self.timers.remove(&(next.wake, next_id));
            self.enqueue(now, next_id, next);
        } else if lane.in_flight == 0 {
            self.lanes.remove(&address);
        }
        Some(exchange)
    }

    /// Sends now if the window has room, and otherwise gets in line.
    fn enqueue(&mut self, now: Time, comm_id: CommId, mut exchange: Exchange) {
        let lane = self.lanes.entry(exchange.datagram.route.destination).or_default();
        if lane.in_flight == WINDOW {
            self.last_ticket += 1;
            lane.queued.insert(self.last_ticket, comm_id);
            let deadline = exchange.deadline;
            return self.put(comm_id, exchange, Phase::Queued(self.last_ticket), deadline);
        }
        lane.in_flight += 1;
        self.counters.resent += u64::from(!exchange.interval.is_zero());
        let first = match exchange.datagram.mad.message {
            Message::SidrReq(_) => INTERVAL_FIRST_SIDR,
            _ => INTERVAL_FIRST,
        };
        exchange.interval = (exchange.interval * 2).clamp(first, INTERVAL_MAX);
        self.send(*exchange.datagram);
        self.put(comm_id, exchange, Phase::InFlight, now + FLIGHT_TIME);
    }
}
