//! Taking on the rings of other processes, and reading them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::RngCore;
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};
use slab::Slab;
use verbatim_proto::Time;
use verbatim_ring::Attention;

use super::inbound::{Corrupt, Inbound};
use super::segment::{LINES, Mapping};
use super::socket::{Greeting, PeerSocket};
use super::{LocalLink, STRANGERS_MOST};
use crate::fabric::Delivery;
use crate::reactor::Token;
use crate::report::Reporter;
use crate::system;

#[derive(Debug)]
enum Connection {
    Greeting(PeerSocket),
    Open(Inbound),
}

impl Connection {
    fn socket(&self) -> &PeerSocket {
        match self {
            Self::Greeting(socket) | Self::Open(Inbound { socket, .. }) => socket,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Receivers {
    connections: Slab<Connection>,
    /// The listener that each connection came to.
    listeners: FxHashMap<usize, usize>,
    /// Rings whose writers have gone, to be read to the end.
    abandoned: Vec<(usize, usize)>,
    strangers: usize,
    /// Whether a connection could not be accepted, and must be tried again.
    pub accept_failed: bool,
    polling: bool,
}

impl Receivers {
    fn rings(&self) -> impl Iterator<Item = &Inbound> {
        self.connections.iter().filter_map(|(_, connection)| match connection {
            Connection::Open(ring) => Some(ring),
            Connection::Greeting(_) => None,
        })
    }
}

impl LocalLink {
    /// Accepts the connections that wait at one listener.
    pub fn on_listener(&mut self, key: u32, reporter: &Reporter) {
        let (Some(listener), Some(reactor)) = (self.listeners.get(key as usize), &self.reactor)
        else {
            return;
        };
        let receivers = &mut self.receivers;
        for _ in 0..256 {
            let accepted = accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
            let watched = accepted.and_then(|fd| {
                let socket = PeerSocket::new(fd);
                if socket.same_user || receivers.strangers < STRANGERS_MOST {
                    reactor.watch(
                        &socket,
                        Token::Inbound(receivers.connections.vacant_key() as u32),
                    )?;
                    receivers.strangers += usize::from(!socket.same_user);
                    let connection = receivers.connections.insert(Connection::Greeting(socket));
                    receivers.listeners.insert(connection, key as usize);
                } else {
                    complain(Errno::USERS, reporter);
                }
                Ok(())
            });
            match watched {
                Ok(()) => {}
                Err(Errno::AGAIN) => return,
                Err(errno) => {
                    complain(errno, reporter);
                    break;
                }
            }
        }
        receivers.accept_failed = true;
    }

    /// Takes on the connections and rings that had to wait. To be called on the progress thread.
    pub fn retry_listeners(&mut self, random: &mut impl RngCore, reporter: &Reporter) {
        if !std::mem::take(&mut self.receivers.accept_failed) {
            return;
        }
        let keys: Vec<_> = self.listeners.iter().map(|(key, _)| key as u32).collect();
        keys.into_iter().for_each(|key| self.on_listener(key, reporter));
        let connections = self.receivers.connections.iter();
        let greeting = connections.filter(|(_, it)| matches!(it, Connection::Greeting(_)));
        for key in greeting.map(|(key, _)| key as u32).collect::<Vec<_>>() {
            self.on_inbound(key, random, reporter);
        }
    }

    /// Attends to an inbound ring's socket. To be called on the progress thread.
    pub fn on_inbound(&mut self, key: u32, random: &mut impl RngCore, reporter: &Reporter) {
        let (key, receivers) = (key as usize, &mut self.receivers);
        let greeting = match receivers.connections.get(key) {
            None => return,
            Some(Connection::Greeting(socket)) => socket.take_greeting(),
            Some(Connection::Open(ring)) => {
                let known = receivers.abandoned.iter().any(|(abandoned, _)| *abandoned == key);
                if !known && !ring.socket.take_wake_up() {
                    self.reactor.iter().for_each(|reactor| reactor.unwatch(&ring.socket));
                    receivers.abandoned.push((key, LINES));
                }
                return;
            }
        };
        let segment = match greeting {
            Ok(Greeting::NotYet) => return,
            Ok(Greeting::Ring(fd)) => Mapping::open(fd),
            Ok(Greeting::OtherVersion) => {
                let pid = receivers.connections[key].socket().pid;
                let remedy = "run both programs with the same one";
                reporter.say(
                    "version",
                    format_args!("process {pid} runs another version of verbatim; {remedy}"),
                );
                return self.close(key);
            }
            // Hanging up would lose what is in the ring, and tell its writer that this process died.
            Err(Errno::MFILE) => {
                let socket = receivers.connections[key].socket();
                self.reactor.iter().for_each(|reactor| reactor.unwatch(socket));
                receivers.accept_failed = true;
                return complain(Errno::MFILE, reporter);
            }
            Err(errno) => Err(errno),
        };
        match segment {
            Ok(segment) => {
                // A slab gives out the key that was freed last, which is the one being watched.
                let Connection::Greeting(socket) = receivers.connections.remove(key) else {
                    return;
                };
                // It is still watched, unless it had to wait for a descriptor.
                if let Some(reactor) = &self.reactor {
                    let _ = reactor.watch(&socket, Token::Inbound(key as u32));
                }
                let ring = Inbound::new(socket, segment, random.next_u64());
                ring.tell_home(self.home);
                ring.announce(if receivers.polling {
                    Attention::Polling
                } else {
                    Attention::Awake
                });
                receivers.connections.insert(Connection::Open(ring));
            }
            Err(errno) => {
                complain(errno, reporter);
                self.close(key);
            }
        }
    }

    /// Takes on every ring that has been offered so far. To be called on the progress thread.
    pub fn catch_up(&mut self, random: &mut impl RngCore, reporter: &Reporter) {
        self.receivers.accept_failed = true;
        self.retry_listeners(random, reporter);
    }

    pub(super) fn close_accepted_from(&mut self, listener: usize) {
        let its = self.receivers.listeners.iter().filter(|(_, from)| **from == listener);
        its.map(|(key, _)| *key).collect::<Vec<_>>().into_iter().for_each(|key| self.close(key));
    }

    fn close(&mut self, key: usize) {
        self.receivers.listeners.remove(&key);
        let mut connection = self.receivers.connections.remove(key);
        if let Connection::Open(ring) = &mut connection {
            ring.tell_home(0);
            ring.revoke();
        }
        self.receivers.abandoned.retain(|(abandoned, _)| *abandoned != key);
        self.receivers.strangers -= usize::from(!connection.socket().same_user);
        self.reactor.iter().for_each(|reactor| reactor.unwatch(connection.socket()));
    }

    /// Delivers some packets from each ring, and says whether there were any.
    #[inline]
    pub fn receive(&mut self, delivery: &mut Delivery<'_>) -> bool {
        let (mut any, mut corrupt) = (false, None);
        for (key, connection) in &mut self.receivers.connections {
            if let Connection::Open(ring) = connection
                && ring.has_record()
            {
                // A record that meets a bug would meet it again at every visit.
                match catch_unwind(AssertUnwindSafe(|| ring.visit(delivery))) {
                    Ok(Ok(some)) => any |= some,
                    // The records before it need following up, and other rings may need closing.
                    Ok(Err(Corrupt)) | Err(_) => (any, corrupt) = (true, Some(key)),
                }
            }
        }
        if corrupt.is_some() || !self.receivers.abandoned.is_empty() {
            self.close_finished(corrupt);
        }
        any
    }

    #[cold]
    fn close_finished(&mut self, corrupt: Option<usize>) {
        corrupt.into_iter().for_each(|key| self.close(key));
        for index in (0..self.receivers.abandoned.len()).rev() {
            let (key, visits_left) = &mut self.receivers.abandoned[index];
            let Connection::Open(ring) = &self.receivers.connections[*key] else { continue };
            // The count stops a writer that hung up and goes on writing.
            *visits_left -= usize::from(!ring.is_held());
            if !ring.has_record() || *visits_left == 0 {
                let key = *key;
                self.close(key);
            }
        }
    }

    /// Whether something is left over that no wake-up will announce.
    pub fn needs_tick(&self) -> bool {
        self.receivers.accept_failed || self.receivers.rings().any(Inbound::is_held)
    }

    pub fn announce(&mut self, attention: Attention) {
        self.receivers.polling = attention == Attention::Polling;
        self.receivers.rings().for_each(|ring| ring.announce(attention));
    }

    #[inline]
    pub fn note_idle(&self, now: Time) {
        self.receivers.rings().for_each(|ring| ring.note_idle(now));
    }

    /// Shuts out every direct copy.
    pub fn revoke(&mut self) {
        for (_, connection) in &mut self.receivers.connections {
            if let Connection::Open(ring) = connection {
                ring.revoke();
            }
        }
    }
}

fn complain(errno: Errno, reporter: &Reporter) {
    if matches!(errno, Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::USERS) {
        let refusal = system::refusal("take a connection from a process on this host")(errno);
        reporter.say("accept", format_args!("{refusal}"));
    }
}
