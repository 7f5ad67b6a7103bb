//! The link between processes of one host: a ring in shared memory for each direction of each pair.
//!
//! A sender connects to the name that owns the destination, passes it a ring, and writes at once.
//! So the kernel vouches for where packets go, but as on a network not for where they come from.

mod direct;
mod forward;
mod inbound;
mod meeting;
mod multicast;
mod names;
mod numbers;
mod outbound;
mod pace;
mod receive;
mod segment;
mod socket;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use slab::Slab;
use verbatim_proto::{Access, Direct, Full, Outgoing, Remote, Source, Time};
use verbatim_wire::Header;

pub use self::direct::{copy_across, forget_thread};
pub use self::meeting::Meeting;
use self::multicast::Multicast;
pub use self::names::{BLOCK_BITS, Name, Prober, Scope, unix_socket};
pub use self::numbers::Numbers;
use self::outbound::Outbound;
use self::receive::Receivers;
pub use self::segment::{Mapping, PAYLOAD_MOST, Shareable};
pub use self::socket::PeerSocket;
use crate::reactor::{Reactor, Token};
use crate::report::Reporter;
use crate::system;

/// Other users' processes may have this many of our descriptors, in each direction.
const STRANGERS_MOST: usize = 256;

/// A name that this process holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim(usize, Name);

#[derive(Debug, Default)]
pub struct LocalLink {
    /// `None` until the progress thread runs.
    reactor: Option<Arc<Reactor>>,
    reporter: Option<Arc<Reporter>>,
    listeners: Slab<OwnedFd>,
    /// The names held that packets from the wire are steered by, with their keys.
    steered: Vec<(Name, u32)>,
    /// How many of those have ever been claimed.
    claims_made: u64,
    receivers: Receivers,
    outbound: Slab<Outbound>,
    by_name: FxHashMap<Name, usize>,
    /// The ring last sent on.
    recent: usize,
    /// Rings with records that their readers may not know of.
    unannounced: Vec<usize>,
    multicast: Multicast,
    /// The block by which this process's connection manager is known, or 0.
    pub home: u32,
}

impl LocalLink {
    pub fn start(&mut self, reactor: Arc<Reactor>, reporter: Arc<Reporter>) {
        (self.reactor, self.reporter) = (Some(reactor), Some(reporter));
    }

    fn reactor(&self) -> Result<&Reactor, Errno> {
        self.reactor.as_deref().ok_or(Errno::NOTCONN)
    }

    /// Takes a name, so that what is sent to it arrives here.
    pub fn claim(&mut self, name: Name) -> Result<Claim, Errno> {
        let listener = name.listen()?;
        let token = Token::Listener(self.listeners.vacant_key() as u32);
        // By edges, so that running out of descriptors does not make the thread spin.
        self.reactor()?.watch_edges(&listener, token)?;
        if let Some(key) = name.steering_key() {
            self.steered.push((name, key));
            self.claims_made += 1;
        }
        Ok(Claim(self.listeners.insert(listener), name))
    }

    /// Gives a name up, and hangs up on those who send to it, so that they find its next holder.
    pub fn release(&mut self, Claim(key, name): Claim) {
        let listener = self.listeners.remove(key);
        self.reactor.iter().for_each(|reactor| reactor.unwatch(&listener));
        self.close_accepted_from(key);
        self.steered.retain(|(held, _)| *held != name);
        if let Some(&ring) = self.by_name.get(&name) {
            self.disconnect(ring);
        }
    }

    /// The block of the process that holds `name`, if that is known, and otherwise `name`. Sending
    /// there keeps a packet in order with the others to that process.
    pub fn home_of(&mut self, name: Name) -> Name {
        let home = self.reach(name).ok().and_then(|key| self.outbound[key].home());
        home.filter(|home| self.reach(*home).is_ok()).unwrap_or(name)
    }

    /// The one of `names` that has a holder, at no cost if it has been sent to before.
    pub fn first_held(&mut self, names: &[Name]) -> Result<Option<Name>, Errno> {
        let known = names.iter().find(|name| self.by_name.contains_key(name));
        for &name in known.into_iter().chain(names) {
            match self.reach(name) {
                Err(Errno::CONNREFUSED) => {}
                reached => return reached.map(|_| Some(name)),
            }
        }
        Ok(None)
    }

    /// The key of the ring to `name`, which is made if need be.
    #[inline(never)]
    fn reach(&mut self, name: Name) -> Result<usize, Errno> {
        if self.outbound.get(self.recent).is_none_or(|ring| ring.name != name) {
            self.recent = match self.by_name.get(&name) {
                Some(key) => *key,
                None => self.connect(name)?,
            };
        }
        Ok(self.recent)
    }

    #[cold]
    fn connect(&mut self, name: Name) -> Result<usize, Errno> {
        let connected =
            name.connect().and_then(|socket| self.add_ring(name, PeerSocket::new(socket)));
        if let (Err(errno), Some(reporter)) = (connected, &self.reporter)
            && !matches!(errno, Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE)
        {
            let refusal = system::refusal("reach a process on this host")(errno);
            reporter.say("reach", format_args!("{refusal}"));
        }
        connected
    }

    fn add_ring(&mut self, name: Name, socket: PeerSocket) -> Result<usize, Errno> {
        // Packets name where their answers go, so a peer chooses whom this process connects to.
        let strangers = self.outbound.iter().filter(|(_, ring)| !ring.socket.same_user);
        if !socket.same_user && strangers.count() >= STRANGERS_MOST {
            return Err(Errno::USERS);
        }
        let (ring, key) = (Outbound::offer(name, socket)?, self.outbound.vacant_key());
        self.reactor()?.watch(&ring.socket, Token::Outbound(key as u32))?;
        self.by_name.insert(name, key);
        Ok(self.outbound.insert(ring))
    }

    /// Whether `name`'s owner is of this user, or why it cannot be reached.
    pub fn probe(&mut self, name: Name) -> Result<bool, Errno> {
        self.reach(name).map(|key| self.outbound[key].socket.same_user)
    }

    /// Who handles a packet: for an XRC request, the process with the queue that it names.
    /// If there is none, the queue pair's process can at least say so.
    #[inline]
    pub fn recipient(&mut self, header: &Header) -> Name {
        let of_srq = header.xrc_srq().map(Name::of_qp).filter(|name| self.reach(*name).is_ok());
        of_srq.unwrap_or(Name::of_qp(header.dest_qp))
    }

    /// A packet for a name that nobody holds is lost. Call [`LocalLink::flush`] after sending.
    pub fn send(&mut self, name: Name, packet: &Outgoing<'_>) -> Result<(), Full> {
        let Ok(key) = self.reach(name) else { return Ok(()) };
        let ring = &mut self.outbound[key];
        ring.note_use(key, &mut self.unannounced);
        ring.send(packet)
    }

    /// The ring to a block of queue pair numbers, for sending on.
    #[inline(always)]
    pub fn ring_to(&mut self, block: u32) -> Option<&mut Outbound> {
        if self.outbound.get(self.recent).is_none_or(|ring| !ring.leads_to(block)) {
            self.reach(Name::Block(block)).ok()?;
        }
        let ring = self.outbound.get_mut(self.recent)?;
        ring.note_use(self.recent, &mut self.unannounced);
        Some(ring)
    }

    /// Wakes the readers that need it for what was sent.
    #[inline(always)]
    pub fn flush(&mut self) {
        while let Some(key) = self.unannounced.pop() {
            if let Some(ring) = self.outbound.get_mut(key) {
                ring.announce();
            }
        }
    }

    #[inline]
    pub fn copy_directly(
        &mut self,
        qps: (u32, u32),
        wanted: (Access, Remote),
        local: Source<'_>,
    ) -> Direct {
        let key = self.reach(Name::of_qp(qps.1));
        key.map_or(Direct::Declined, |key| self.outbound[key].copy_directly(qps, wanted, local))
    }

    /// Has readers wake this process when they free room.
    pub fn ask_for_room(&mut self) {
        self.outbound.iter_mut().for_each(|(_, ring)| ring.ask_for_room());
    }

    #[inline]
    pub fn check_neglect(&mut self, now: Time) {
        self.outbound.iter_mut().for_each(|(_, ring)| ring.check_neglect(now));
    }

    /// Attends to an outbound ring's socket. Returns its name if the reader has gone.
    pub fn on_outbound(&mut self, key: u32) -> Option<Name> {
        if self.outbound.get(key as usize)?.socket.take_wake_up() {
            return None;
        }
        self.disconnect(key as usize)
    }

    fn disconnect(&mut self, key: usize) -> Option<Name> {
        let ring = self.outbound.remove(key);
        self.reactor().ok()?.unwatch(&ring.socket);
        self.by_name.remove(&ring.name);
        Some(ring.name)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn rings_to_other_users_are_limited_and_leave_room_for_this_users() {
        let mut link = LocalLink::default();
        link.start(Arc::new(Reactor::new().unwrap()), Arc::new(Reporter::new(true)));
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let name = Name::of_qp(Numbers::default().take(&mut link, &mut random).unwrap());
        let mut add = |same_user| {
            let mut socket = PeerSocket::new(name.connect().unwrap());
            socket.same_user = same_user;
            link.add_ring(name, socket).map(drop)
        };
        (0..STRANGERS_MOST).for_each(|_| add(false).unwrap());
        assert_eq!((add(false), add(true)), (Err(Errno::USERS), Ok(())));
    }
}
