//! RoCEv2 from ordinary UDP sockets. Port 4791 is opened only on the addresses that need it.

mod census;
mod linger;
mod receive;
mod send;
mod socket;
mod steering;

use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use slab::Slab;
use verbatim_proto::{Refusal, Time};
use verbatim_wire::Gid;

use self::census::{Census, Probe};
pub use self::linger::{Lingering, linger};
use self::receive::{Inbox, Receiver};
use self::send::Sender;
pub use self::send::{Damage, Unsent};
use self::socket::UdpSocket;
use crate::local::{LocalLink, Name};
use crate::reactor::{Reactor, Token};
use crate::{GidEntry, system};

/// The pause between censuses that keep being needed, as while a stopped process gets traffic.
const CENSUS_PAUSE_LEAST: Duration = Duration::from_millis(5);
const CENSUS_PAUSE_MOST: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct UdpLink {
    reactor: Option<Arc<Reactor>>,
    pub sender: Sender,
    receivers: Slab<Receiver>,
    /// The receivers to look at on each step.
    busy: Vec<usize>,
    /// Whether someone is stepping without pause.
    polled: bool,
    inbox: Inbox,
    /// The last source and destination found to have a route.
    routed: Option<(Gid, Gid)>,
    /// Whether the steering is thought to be wrong.
    misdelivered: bool,
    /// What this process had, on how many sockets, at its last census.
    counted: (u64, usize),
    census_pause: Duration,
    no_census_before: Time,
    /// The processes with which a port is shared.
    neighbours: Vec<Name>,
}

impl UdpLink {
    pub fn start(&mut self, reactor: Arc<Reactor>) {
        self.reactor = Some(reactor);
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        !self.receivers.is_empty()
    }

    fn find(&self, address: Gid) -> Option<usize> {
        self.receivers.iter().find(|(_, it)| it.socket.address == address).map(|(key, _)| key)
    }

    pub fn check_route(&mut self, from: &GidEntry, to: Gid) -> Result<(), Refusal> {
        if self.routed != Some((from.gid, to)) {
            let socket = UdpSocket::new(from.gid, from.interface_index)
                .map_err(system::refusal("open a UDP socket"))?;
            socket.check_route(to).or(Err(Refusal::NoRoute { from: from.gid, to }))?;
            self.routed = Some((from.gid, to));
        }
        Ok(())
    }

    /// Makes ready to send from an address. `loops` sends multicast to this host's members too.
    pub fn open_sender(&mut self, from: &GidEntry, loops: bool) -> Result<(), Refusal> {
        self.sender
            .open(from.gid, from.interface_index, loops)
            .map_err(system::refusal("open a UDP socket"))
    }

    /// Opens port 4791 on an address of this host's. A census is then due.
    pub fn listen(&mut self, on: &GidEntry) -> Result<(), Refusal> {
        self.open(on.gid, on.interface_index).map(drop)
    }

    /// Receives what is sent to `group` on an interface, until [`UdpLink::leave`].
    pub fn join(&mut self, group: Gid, interface: u32) -> Result<(), Refusal> {
        let key = self.open(group, interface)?;
        match self.receivers[key].socket.join(interface) {
            Ok(()) | Err(Errno::ADDRINUSE) => Ok(()),
            Err(errno) => Err(system::refusal("join it on the network")(errno)),
        }
    }

    pub fn leave(&mut self, group: Gid) {
        self.find(group).into_iter().for_each(|key| self.close(key));
    }

    /// The key of the receiver for an address, which is made if need be.
    fn open(&mut self, address: Gid, interface: u32) -> Result<usize, Refusal> {
        if let Some(key) = self.find(address) {
            return Ok(key);
        }
        let token = Token::Udp(self.receivers.vacant_key() as u32);
        let opened =
            UdpSocket::new(address, interface).and_then(UdpSocket::listen).and_then(|socket| {
                self.reactor
                    .as_ref()
                    .ok_or(Errno::NOTCONN)?
                    .watch_edges(&socket, token)
                    .map(|()| socket)
            });
        let socket = opened.map_err(|errno| match errno {
            Errno::ADDRINUSE => Refusal::PortHeld { address: address.ip() },
            _ => system::refusal("open UDP port 4791")(errno),
        })?;
        Ok(self.receivers.insert(Receiver {
            socket,
            busy_at: None,
            watched: true,
            streaming: false,
        }))
    }

    /// Sends what has been given to the link.
    #[inline]
    pub fn flush(&mut self) {
        if self.sender.has_output() {
            self.sender.finish(self.polled && self.is_busy());
        }
    }

    fn shared(&self) -> impl Iterator<Item = usize> {
        self.receivers
            .iter()
            .filter(|(_, it)| !it.socket.address.is_multicast())
            .map(|(key, _)| key)
    }

    /// Whether this process has a socket or a name that the steering does not know.
    pub fn has_changed(&self, local: &LocalLink) -> bool {
        let sockets = self.shared().count();
        sockets > 0 && local.claims_made() > 0 && self.counted != (local.claims_made(), sockets)
    }

    /// When a census is due because packets go astray.
    #[inline]
    pub fn census_due(&self) -> Option<Time> {
        self.misdelivered.then_some(self.no_census_before)
    }

    /// A process has gone. If it shared a port, another socket has moved to its place.
    pub fn on_departure(&mut self, name: Name) {
        if self.neighbours.contains(&name) {
            self.neighbours.retain(|neighbour| *neighbour != name);
            (self.misdelivered, self.no_census_before) = (true, Time::default());
        }
    }

    /// Starts a census on each shared socket. Pass each to [`UdpLink::conclude`] with its key.
    pub fn begin_censuses(&mut self, local: &LocalLink, secret: u64) -> Vec<(usize, Census)> {
        let (keys, now): (Vec<_>, _) = (self.shared().collect(), system::now());
        self.counted = (local.claims_made(), keys.len());
        let calm = now - self.no_census_before > self.census_pause;
        self.census_pause =
            if calm { CENSUS_PAUSE_LEAST } else { (self.census_pause * 2).min(CENSUS_PAUSE_MOST) };
        let own = local.steering_keys().first().copied().unwrap_or_default();
        let begun = keys.into_iter().filter_map(|key| {
            self.on_readable(key as u32);
            Some((key, Census::begin(&self.receivers[key].socket, own, secret, now).ok()?))
        });
        let begun = begun.collect();
        (self.misdelivered, self.no_census_before) = (false, now + self.census_pause);
        begun
    }

    pub fn conclude(&mut self, key: usize, census: Census, local: &mut LocalLink) {
        for other in census.conclude(&self.receivers[key].socket) {
            self.watch(Name::Block(other), local);
        }
        self.no_census_before = system::now() + self.census_pause;
    }

    fn answer(&mut self, key: usize, probe: &Probe, port: u16, local: &mut LocalLink) {
        let keys = local.steering_keys();
        probe.answer(&self.receivers[key].socket, port, &keys);
        if keys.first() != Some(&probe.asker()) {
            self.watch(Name::Block(probe.asker()), local);
            self.misdelivered |= probe.is_stale(system::now());
        }
    }

    /// Connects to a process, so as to learn of its death.
    fn watch(&mut self, name: Name, local: &mut LocalLink) {
        if !self.neighbours.contains(&name) && local.probe(name).is_ok() {
            self.neighbours.push(name);
        }
    }
}
