//! Listening, connecting, and the program's answers to requests.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustc_hash::FxHashSet;
use rustix::io::Errno;
use verbatim_proto::cm::{BACKLOG_MAX, Binding, Error, Id, LISTENER_GRACE, Params};
use verbatim_proto::iwarp::{Connection, Terms};
use verbatim_proto::{Medium, Refusal, Time};
use verbatim_wire::mad::ServiceId;

use super::{Streams, socket};
use crate::engine::Engine;
use crate::local::{Name, Prober, Scope};
use crate::reactor::Token;
use crate::system;

/// No id has this port space. Its marks say that a TCP listener can use shared memory.
const NEARBY_SPACE: u16 = 0xffff;

/// As [`LISTENER_GRACE`], for another host, which may be far slower than this one.
const REMOTE_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Listener {
    pub id: Id,
    pub address: SocketAddr,
    socket: OwnedFd,
    /// How many more connections may wait here, silent or not. The rest wait in the kernel.
    room: usize,
    /// The requests that the program has yet to take, even those whose peers have gone.
    pub requests: FxHashSet<Id>,
    /// With this many requests, new connections wait in the kernel too.
    backlog: usize,
    /// Whether connections may be waiting in the kernel.
    pub is_behind: bool,
    _mark: Option<OwnedFd>,
}

/// A connection attempt, which is repeated for a moment if nothing listens.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dial {
    pub until: Time,
    pub is_resting: bool,
    pub traffic_class: u8,
}

fn mark(port: u16, scope: Scope) -> Name {
    Name::Port(ServiceId { space: NEARBY_SPACE, port }, scope)
}

fn terms(params: Params, nearby: bool) -> Terms {
    let Params { qp, responder_resources, initiator_depth, .. } = params;
    Terms { qp, responder_resources, initiator_depth, nearby }
}

impl Streams {
    pub(super) fn leave_listener(&mut self, key: usize) {
        if let Some(listener) = self.table[key].listener.take() {
            self.listeners[listener].room += 1;
            if self.listeners[listener].is_behind {
                self.deadline = Some(Time::default());
            }
        }
    }

    fn of_request(&self, id: Id) -> Result<usize, Refusal> {
        let (is, needs) = ("has no request, or its peer has gone", "one whose peer waits");
        self.by_id.get(&id).copied().ok_or(Error::OutOfOrder { is, needs }.into())
    }
}

impl Engine {
    /// Whether segments to `peer` may go through shared memory. A capture shows real frames.
    fn is_nearby(&self, peer: SocketAddr) -> bool {
        self.port.medium(peer.ip().into()) == Medium::Local && self.capture.is_none()
    }

    pub fn listen_on_tcp(
        &mut self,
        id: Id,
        binding: Binding,
        backlog: usize,
    ) -> Result<(), Refusal> {
        let streams = &mut self.fabric.intake.streams;
        let token = Token::StreamListener(streams.listeners.vacant_key() as u32);
        let socket = socket::listen(&binding).and_then(|socket| {
            let reactor = streams.reactor.as_ref().ok_or(Errno::NOTCONN)?;
            reactor.watch_edges(&socket, token).map(|()| socket)
        });
        let socket = socket.map_err(|errno| match errno {
            Errno::ADDRINUSE => Refusal::System {
                action: "listen on TCP",
                errno: errno.raw_os_error(),
                remedy: "iWARP shares its ports with TCP, so choose one that `ss -ltn` does not list",
            },
            errno => system::refusal("listen on TCP")(errno),
        })?;
        let _mark = mark(binding.address.port(), Scope::of(&binding)).mark().ok();
        let backlog = if backlog == 0 { BACKLOG_MAX } else { backlog.min(BACKLOG_MAX) };
        streams.listeners.insert(Listener {
            id,
            address: binding.address,
            socket,
            room: BACKLOG_MAX,
            requests: FxHashSet::default(),
            backlog,
            is_behind: false,
            _mark,
        });
        Ok(())
    }

    pub fn on_stream_listener(&mut self, index: usize) {
        let streams = &mut self.fabric.intake.streams;
        while let Some(listener) = streams.listeners.get_mut(index) {
            listener.is_behind = true;
            if listener.room == 0 || listener.requests.len() >= listener.backlog {
                return;
            }
            match socket::accept(&listener.socket) {
                Ok(ends) => {
                    listener.room -= 1;
                    let key = streams.insert(ends, Connection::await_request(self.mpa));
                    streams.table[key].listener = Some(index);
                }
                Err(Errno::CONNABORTED) => {}
                Err(Errno::AGAIN) => return listener.is_behind = false,
                Err(errno) => {
                    let refusal = system::refusal("accept an iWARP connection")(errno);
                    self.reporter.say("accept", format_args!("{refusal}"));
                    return self.tick_streams_within(super::service::TICK);
                }
            }
        }
    }

    pub fn connect_stream(
        &mut self,
        id: Id,
        (local, remote, traffic_class): (SocketAddr, SocketAddr, u8),
        params: Params,
        private_data: &[u8],
    ) -> Result<(), Refusal> {
        self.adapter.check_joinable(params.qp)?;
        let connection = Connection::initiate(self.mpa, terms(params, false), private_data)?;
        let socket = socket::connect(local, remote, traffic_class)
            .map_err(system::refusal("connect by TCP"))?;
        let streams = &mut self.fabric.intake.streams;
        let key = streams.insert((socket, local, remote), connection);
        let is_local = self.port.is_local(remote.ip().into());
        let until = system::now() + if is_local { LISTENER_GRACE } else { REMOTE_GRACE };
        streams.table[key].dial = Some(Dial { until, is_resting: false, traffic_class });
        streams.table[key].id = Some(id);
        streams.by_id.insert(id, key);
        self.offer_shared_memory(key);
        self.after_change();
        Ok(())
    }

    /// Changes a request that has not left, if its listener is known to understand the offer.
    pub(super) fn offer_shared_memory(&mut self, key: usize) {
        let remote = self.fabric.intake.streams.table[key].remote;
        let is_marked = |prober: Prober| {
            Scope::covering(remote.ip()).iter().any(|it| prober.is_marked(mark(remote.port(), *it)))
        };
        if self.is_nearby(remote) && Prober::new().is_ok_and(is_marked) {
            self.fabric.intake.streams.table[key].connection.offer_nearby();
        }
    }

    pub fn accept_stream(&mut self, id: Id, params: Params, data: &[u8]) -> Result<(), Refusal> {
        let key = self.fabric.intake.streams.of_request(id)?;
        let stream = &self.fabric.intake.streams.table[key];
        let peer = stream.connection.nearby().filter(|_| self.is_nearby(stream.remote));
        let nearby = peer.is_some_and(|peer| self.fabric.local.probe(Name::of_qp(peer)).is_ok());
        let streams = &mut self.fabric.intake.streams;
        streams.table[key].connection.accept(terms(params, nearby), data, &mut self.adapter)?;
        streams.make_due(key);
        self.after_change();
        Ok(())
    }

    pub fn reject_stream(&mut self, id: Id, private_data: &[u8]) -> Result<(), Refusal> {
        let streams = &mut self.fabric.intake.streams;
        let key = streams.of_request(id)?;
        streams.table[key].connection.reject(private_data)?;
        streams.make_due(key);
        self.after_change();
        Ok(())
    }

    /// The program has taken a request, which frees its place in the backlog.
    pub fn take_stream_request(&mut self, id: Id) {
        let streams = &mut self.fabric.intake.streams;
        streams.of_request(id).into_iter().for_each(|key| streams.leave_listener(key));
        for (_, listener) in &mut streams.listeners {
            if listener.requests.remove(&id) && listener.is_behind {
                streams.deadline = Some(Time::default());
            }
        }
        self.duty.wake_for(streams.deadline);
    }

    /// Closes an id's connection, if it still has one.
    pub fn close_stream(&mut self, id: Id) {
        let streams = &mut self.fabric.intake.streams;
        if let Some(&key) = streams.by_id.get(&id) {
            streams.table[key].connection.close(&mut self.adapter);
            streams.make_due(key);
            self.after_change();
        }
    }

    /// Lets go of an id's connection, or of its listener and the requests that wait there.
    pub fn end_streams_of(&mut self, id: Id) {
        let streams = &mut self.fabric.intake.streams;
        let mut ended = Vec::from_iter(streams.by_id.get(&id).copied());
        let index = streams.listeners.iter().find(|(_, it)| it.id == id).map(|(index, _)| index);
        if let Some(index) = index {
            let waiting = streams.table.iter().filter(|(_, it)| it.listener == Some(index));
            ended.extend(waiting.map(|(key, _)| key));
        }
        for &key in &ended {
            streams.leave_listener(key);
            let stream = &mut streams.table[key];
            stream.id.take().map(|id| streams.by_id.remove(&id));
            // Anything but a request that waits for an answer refuses this.
            let _ = stream.connection.reject(&[]);
            stream.connection.close(&mut self.adapter);
            streams.make_due(key);
        }
        if let (Some(index), Some(reactor)) = (index, &streams.reactor) {
            reactor.unwatch(&streams.listeners.remove(index).socket);
        }
        if !ended.is_empty() {
            self.after_change();
        }
    }
}
