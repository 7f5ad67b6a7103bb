//! iWARP's connections. Each has a TCP socket, which opens and closes it. Its segments go in frames
//! on that socket, or to a process on this host as records in the ring.

mod link;
mod opening;
mod service;
mod socket;

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use slab::Slab;
use verbatim_capture::StreamRecorder;
use verbatim_control::status::{self, Status};
use verbatim_proto::Time;
use verbatim_proto::cm::Id;
use verbatim_proto::iwarp::{Connection, Options};

use self::opening::{Dial, Listener};
use crate::reactor::{Reactor, Token};

/// This many sockets are read at each step for as long as they are busy. More would slow each poll.
const POLLED_MOST: usize = 8;

/// A socket is busy for this long after its last traffic.
const BUSY_FOR: Duration = Duration::from_millis(20);

/// What wakes the progress thread for a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Watch {
    Nothing,
    Input,
    InputAndRoom,
}

#[derive(Debug)]
struct Stream {
    socket: OwnedFd,
    connection: Connection,
    local: SocketAddr,
    remote: SocketAddr,
    /// `None` before the request, and once the id is destroyed.
    id: Option<Id>,
    /// The listener at which it waits.
    listener: Option<usize>,
    /// Its key in [`Streams::by_qp`].
    qp: Option<u32>,
    segment: u32,
    dial: Option<Dial>,
    watch: Watch,
    is_due: bool,
    is_shut: bool,
    /// Whether it is in [`Streams::busy`], and when it was last seen to be.
    busy: Option<Busy>,
    error: Option<Errno>,
    /// Until then a fault holds back its next segment.
    delayed_until: Option<Time>,
    recorder: Option<StreamRecorder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Busy {
    Now,
    At(Time),
}

#[derive(Debug, Default)]
pub struct Streams {
    table: Slab<Stream>,
    listeners: Slab<Listener>,
    by_qp: FxHashMap<u32, usize>,
    by_id: FxHashMap<Id, usize>,
    /// Those to write, settle and take events from.
    due: Vec<usize>,
    /// Those that each step reads.
    busy: Vec<usize>,
    /// What every socket is read into.
    buffer: Vec<u8>,
    pub deadline: Option<Time>,
    pub reactor: Option<Arc<Reactor>>,
}

impl Stream {
    /// The peer's queue pair, while segments go to it through shared memory.
    fn ring(&self) -> Option<u32> {
        self.connection.qp().and(self.connection.nearby())
    }

    fn is_resting(&self) -> bool {
        self.dial.is_some_and(|dial| dial.is_resting)
    }
}

impl Streams {
    #[inline(always)]
    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Whether a socket has had traffic since the last review.
    pub fn is_streaming(&self) -> bool {
        self.busy.iter().any(|key| self.table[*key].busy == Some(Busy::Now))
    }

    fn make_due(&mut self, key: usize) {
        if !std::mem::replace(&mut self.table[key].is_due, true) {
            self.due.push(key);
        }
    }

    /// Has a queue pair's connection, if it has one, follow a change of its state.
    pub fn note_change(&mut self, qp: u32) {
        self.by_qp.get(&qp).copied().into_iter().for_each(|key| self.make_due(key));
    }

    fn make_busy(&mut self, key: usize) {
        if self.table[key].busy.replace(Busy::Now).is_none() {
            self.busy.push(key);
        }
    }

    /// Leaves a socket to the progress thread, which hears of anything that waits in it already.
    fn make_idle(&mut self, index: usize) {
        let key = self.busy.swap_remove(index);
        self.table[key].busy = None;
        self.watch_anew(key);
    }

    fn watch_anew(&mut self, key: usize) {
        self.unwatch(key);
        self.watch(key);
    }

    fn unwatch(&mut self, key: usize) {
        let stream = &mut self.table[key];
        if std::mem::replace(&mut stream.watch, Watch::Nothing) != Watch::Nothing {
            self.reactor.iter().for_each(|reactor| reactor.unwatch(&stream.socket));
        }
    }

    fn watch(&mut self, key: usize) {
        let needs_room = !self.table[key].connection.output().is_empty();
        if needs_room && self.table[key].watch == Watch::Input {
            self.unwatch(key);
        }
        let (stream, token) = (&mut self.table[key], Token::Stream(key as u32));
        let Some(reactor) = &self.reactor else { return };
        if stream.watch == Watch::Nothing && !stream.is_resting() {
            let (watch, watched) = match needs_room {
                true => (Watch::InputAndRoom, reactor.watch_both_ways(&stream.socket, token)),
                false => (Watch::Input, reactor.watch_edges(&stream.socket, token)),
            };
            stream.watch = watch;
            if let Err(errno) = watched {
                stream.error = Some(errno);
                self.make_due(key);
            }
        }
    }

    /// Keeps busy sockets from waking the thread while someone `polls` them.
    #[inline]
    pub fn review(&mut self, polls: bool, now: Time) {
        for index in (0..self.busy.len()).rev() {
            let key = self.busy[index];
            let stream = &mut self.table[key];
            let since = if let Some(Busy::At(time)) = stream.busy { time } else { now };
            stream.busy = Some(Busy::At(since));
            if now - since > BUSY_FOR {
                self.make_idle(index);
            } else if polls && index < POLLED_MOST && stream.qp.is_some() {
                self.unwatch(key);
            } else {
                self.watch(key);
            }
        }
    }

    fn insert(&mut self, ends: (OwnedFd, SocketAddr, SocketAddr), connection: Connection) -> usize {
        let (socket, local, remote) = ends;
        let key = self.table.insert(Stream {
            socket,
            connection,
            local,
            remote,
            id: None,
            listener: None,
            qp: None,
            segment: socket::SEGMENT_MOST,
            dial: None,
            watch: Watch::Nothing,
            is_due: false,
            is_shut: false,
            busy: None,
            error: None,
            delayed_until: None,
            recorder: None,
        });
        self.watch(key);
        self.make_due(key);
        key
    }

    fn remove(&mut self, key: usize) {
        self.unwatch(key);
        self.leave_listener(key);
        let stream = self.table.remove(key);
        stream.id.map(|id| self.by_id.remove(&id));
        self.busy.retain(|other| *other != key);
        if stream.is_due {
            self.due.retain(|other| *other != key);
        }
    }

    /// Adds the listeners and connections to the answer to `verbatim status`.
    pub fn describe(&self, status: &mut Status) {
        let addresses = self.listeners.iter().map(|(_, listener)| listener.address.to_string());
        let new: Vec<_> = addresses.filter(|it| !status.listeners.contains(it)).collect();
        status.listeners.extend(new);
        for (_, stream) in &self.table {
            let (state, waiting) = stream.connection.describe();
            let (local, remote) = (stream.local.to_string(), stream.remote.to_string());
            let (state, waiting) = (state.into(), waiting.map(String::from));
            status.connections.push(status::Connection { local, remote, state, waiting });
            let find = |qp| status.queue_pairs.binary_search_by_key(&qp, |it| it.number).ok();
            if let Some(qp) = stream.qp.and_then(find).map(|at| &mut status.queue_pairs[at]) {
                let link = if stream.ring().is_some() { "local" } else { "tcp" }.into();
                let (address, number) = (stream.remote.to_string(), stream.ring().unwrap_or(0));
                qp.peer = Some(status::Peer { address, number, link });
            }
        }
    }
}

pub fn options(settings: &verbatim_settings::Settings) -> Options {
    Options { crc: settings.mpa_crc, revision: settings.mpa_revision }
}
