//! The InfiniBand connection manager (chapter 12), addressed by IP and port (annex A11).
//!
//! Make calls such as [`Manager::connect`], and hand in [`Manager::handle_datagram`] and
//! [`Manager::handle_timeout`]. After any of them, drain [`Manager::poll_transmit`] and
//! [`Manager::poll_event`], and note [`Manager::poll_timeout`]. The caller moves its own queue
//! pairs, using [`Manager::negotiated`].
//!
//! | Active side | | Passive side |
//! |---|---|---|
//! | `connect` | REQ → | `Request`: `take_request`, ready the queue pair, `accept` |
//! | `Response`: ready the queue pair | ← REP | |
//! | `establish` | RTU → | `Established` |
//! | `disconnect` | DREQ → | `Disconnected` |
//! | `Disconnected` | ← DREP | `disconnect` or `destroy` |

mod calls;
mod connection;
mod error;
mod exchange;
mod gsi;
mod listeners;
mod qp_changes;
mod receive;
mod recipient;
mod request;
mod types;

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use rustc_hash::FxHashMap;
use verbatim_wire::Gid;
use verbatim_wire::mad::Message;
pub use verbatim_wire::mad::reason;

use crate::Time;
use connection::Connection;
pub use connection::State;
pub use error::Error;
use exchange::Exchanges;
pub use exchange::{LISTENER_GRACE, PATIENCE, WINDOW};
pub use gsi::{Gsi, GsiCounters, STALL_TIME, Saboteur, Signal};
use listeners::Listeners;
pub use listeners::{BACKLOG_MAX, Binding};
pub use qp_changes::datagram_change;
pub use recipient::Recipient;
pub use types::*;

/// How long a finished connection is remembered, to answer duplicates. It matches Linux's on RoCE.
pub const TIME_WAIT: Duration = Duration::from_millis(512);

/// A connection's communication id, which is its name on the wire.
type CommId = u32;

/// The connections and listeners of one process.
pub struct Manager {
    config: Config,
    random: ChaCha8Rng,
    last_id: u64,
    last_comm_id: CommId,
    /// Tells this manager's transactions from those of an earlier one with the same ids.
    transaction_base: u64,
    connections: FxHashMap<CommId, Connection>,
    comm_ids: FxHashMap<Id, CommId>,
    /// Ordered, so that the connections with one dead process are a range.
    by_remote_id: BTreeMap<(CommId, Gid), CommId>,
    by_remote_qp: FxHashMap<(Gid, u32), CommId>,
    listeners: Listeners,
    exchanges: Exchanges,
    time_wait: VecDeque<(Time, CommId)>,
    events: VecDeque<Event>,
}

impl Manager {
    pub fn new(config: Config) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(config.seed);
        let (first, last) = (*config.comm_ids.start(), *config.comm_ids.end());
        Self {
            last_id: 0,
            last_comm_id: first + random.next_u32() % (last - first).max(1),
            transaction_base: u64::from(random.next_u32()) << 32,
            config,
            random,
            connections: FxHashMap::default(),
            comm_ids: FxHashMap::default(),
            by_remote_id: BTreeMap::new(),
            by_remote_qp: FxHashMap::default(),
            listeners: Listeners::default(),
            exchanges: Exchanges::default(),
            time_wait: VecDeque::new(),
            events: VecDeque::new(),
        }
    }

    /// A fresh id, for [`Self::listen`] or [`Self::connect`]. Until then it holds nothing.
    pub fn create_id(&mut self) -> Id {
        self.last_id += 1;
        Id(self.last_id)
    }

    /// The next datagram for the general services queue pair to send.
    pub fn poll_transmit(&mut self) -> Option<Datagram> {
        self.exchanges.poll_transmit()
    }

    /// The next event. Those of an id that has been destroyed are dropped.
    pub fn poll_event(&mut self) -> Option<Event> {
        std::iter::from_fn(|| self.events.pop_front())
            .find(|event| self.comm_ids.contains_key(&event.id))
    }

    /// When [`Self::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Option<Time> {
        let time_wait = self.time_wait.front().map(|&(end, _)| end);
        time_wait.into_iter().chain(self.exchanges.poll_timeout()).min()
    }

    pub fn handle_timeout(&mut self, now: Time) {
        while let Some(comm_id) = self.exchanges.handle_timeout(now) {
            self.give_up(now, comm_id);
        }
        while let Some(&(_, comm_id)) = self.time_wait.front().filter(|(end, _)| *end <= now) {
            self.time_wait.pop_front();
            self.leave_time_wait(comm_id);
            // A burst of connections leaves no large tables behind.
            if self.connections.capacity() > 8 * self.connections.len() + 256 {
                self.connections.shrink_to(2 * self.connections.len());
                self.time_wait.shrink_to(2 * self.time_wait.len());
            }
        }
    }

    /// Ends the connections with a process that has gone, as its kernel would have. It used the
    /// communication ids `comm_ids`, at any address for which `is_its_host` holds.
    pub fn handle_death(
        &mut self,
        now: Time,
        comm_ids: RangeInclusive<u32>,
        is_its_host: impl Fn(Gid) -> bool,
    ) {
        let keys = (*comm_ids.start(), Gid([0; 16]))..=(*comm_ids.end(), Gid([0xff; 16]));
        let theirs = self.by_remote_id.range(keys).filter(|((_, gid), _)| is_its_host(*gid));
        for comm_id in theirs.map(|(_, &comm_id)| comm_id).collect::<Vec<_>>() {
            self.abort(now, comm_id, reason::CONSUMER, &[]);
        }
    }

    pub fn state(&self, id: Id) -> Option<State> {
        Some(self.connections.get(self.comm_ids.get(&id)?)?.state)
    }

    /// What the two ends have agreed so far.
    pub fn negotiated(&self, id: Id) -> Option<Negotiated> {
        Some(self.connections.get(self.comm_ids.get(&id)?)?.negotiated)
    }

    /// Every connection, those of destroyed ids that are still closing included.
    pub fn connections(&self) -> impl Iterator<Item = Summary> {
        self.connections.values().map(Connection::summary)
    }

    pub fn listeners(&self) -> impl Iterator<Item = (Id, Binding)> {
        self.listeners.iter()
    }

    pub fn counters(&self) -> Counters {
        self.exchanges.counters
    }

    /// Whether nothing at all is remembered, as it must be some time after every id is destroyed.
    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
            && self.comm_ids.is_empty()
            && self.by_remote_id.is_empty()
            && self.by_remote_qp.is_empty()
            && self.time_wait.is_empty()
            && self.listeners.iter().next().is_none()
            && self.exchanges.is_empty()
    }

    /// Ids go round in turn, so one comes back only long after its last use.
    fn free_comm_id(&mut self) -> Option<CommId> {
        let (first, last) = ((*self.config.comm_ids.start()).max(1), *self.config.comm_ids.end());
        if self.connections.len() > (last - first) as usize {
            return None;
        }
        loop {
            self.last_comm_id =
                if self.last_comm_id >= last { first } else { self.last_comm_id + 1 };
            if !self.connections.contains_key(&self.last_comm_id) {
                return Some(self.last_comm_id);
            }
        }
    }

    fn random_psn(&mut self) -> u32 {
        self.random.next_u32() & verbatim_wire::MASK_24
    }

    /// The entry of a communication id that came from one of the manager's own tables.
    fn connection(&mut self, comm_id: CommId) -> &mut Connection {
        self.connections.get_mut(&comm_id).expect("the tables name only live connections")
    }

    fn report(&mut self, comm_id: CommId, kind: EventKind) {
        if let Some(id) = self.connection(comm_id).owner {
            self.events.push_back(Event { id, kind });
        }
    }

    /// Sends a message that needs no answer.
    fn send(&mut self, comm_id: CommId, message: impl Into<Message>) {
        let datagram = self.connection(comm_id).datagram(message);
        self.exchanges.send(datagram);
    }

    /// Sends a message that ends the connection, and keeps it to answer duplicates with.
    fn send_last_word(&mut self, now: Time, comm_id: CommId, message: impl Into<Message>) {
        let message = message.into();
        self.connection(comm_id).last_word = Some(Box::new(message));
        self.send(comm_id, message);
        self.enter_time_wait(now, comm_id);
    }

    fn set_remote_id(&mut self, comm_id: CommId, remote_id: CommId) {
        let connection = self.connection(comm_id);
        let old = std::mem::replace(&mut connection.remote_id, remote_id);
        let gid = connection.negotiated.route.destination;
        self.forget_remote_id(comm_id, (old, gid));
        self.by_remote_id.insert((remote_id, gid), comm_id);
    }

    fn forget_remote_id(&mut self, comm_id: CommId, key: (CommId, Gid)) {
        if self.by_remote_id.get(&key) == Some(&comm_id) {
            self.by_remote_id.remove(&key);
        }
    }

    fn give_up(&mut self, now: Time, comm_id: CommId) {
        if self.connection(comm_id).state == State::DreqSent {
            self.report(comm_id, EventKind::Disconnected { timed_out: true });
        } else {
            self.report(comm_id, EventKind::TimedOut);
        }
        self.enter_time_wait(now, comm_id);
    }

    /// The peer is no longer there for this connection, whatever its state.
    fn abort(&mut self, now: Time, comm_id: CommId, reason: u16, private_data: &[u8]) {
        match self.connection(comm_id).state {
            State::TimeWait | State::Closed => return,
            // As on Linux, an id hears nothing between its request and its acceptance.
            State::ReqReceived | State::SidrReceived | State::DreqReceived => {}
            State::Established | State::DreqSent => {
                self.report(comm_id, EventKind::Disconnected { timed_out: false });
            }
            State::SidrSent => self.report(comm_id, EventKind::TimedOut),
            State::ReqSent | State::RepSent | State::RepReceived => {
                let mut padded = PrivateData::from([0; REJ_DATA].as_slice());
                padded.0[..private_data.len()].copy_from_slice(private_data);
                self.report(comm_id, EventKind::Rejected { reason, private_data: padded });
            }
        }
        self.enter_time_wait(now, comm_id);
    }

    fn enter_time_wait(&mut self, now: Time, comm_id: CommId) {
        self.exchanges.finish(now, comm_id);
        let connection = self.connection(comm_id);
        connection.state = State::TimeWait;
        let key = (connection.negotiated.route.destination, connection.negotiated.remote_qp);
        if self.by_remote_qp.get(&key) == Some(&comm_id) {
            self.by_remote_qp.remove(&key);
        }
        self.time_wait.push_back((now + TIME_WAIT, comm_id));
    }

    fn leave_time_wait(&mut self, comm_id: CommId) {
        let connection = self.connection(comm_id);
        connection.state = State::Closed;
        connection.last_word = None;
        let key = (connection.remote_id, connection.negotiated.route.destination);
        if connection.owner.is_none() {
            self.connections.remove(&comm_id);
        } else if connection.was_open {
            self.report(comm_id, EventKind::TimeWaitExit);
        }
        self.forget_remote_id(comm_id, key);
    }
}
