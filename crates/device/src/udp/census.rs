//! Finding out which process has which socket of a shared port.
//!
//! The kernel steers by a socket's place in the group, tells nobody their place, and changes places
//! when a socket closes. So a process sends a probe to each place, hears who got it, and writes the
//! steering program anew. A probe for a place that does not exist goes to any socket, so the lowest
//! that a process answers is its own, and a second answer shows that all have been asked.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Result;
use rustix::net::{RecvFlags, SendFlags, recv, sendto};
use verbatim_proto::Time;
use verbatim_wire::ROCE_PORT;
use zerocopy::network_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::socket::UdpSocket;
use super::steering::{self, KEYS_MOST};

/// The first byte of a probe, an opcode left to manufacturers. Probes never leave the host.
pub const PROBE: u8 = 0xc1;
pub const PLACE_OFFSET: u32 = 4;

/// Probes sent at a time.
const ROUND: u32 = 4;

/// How long to wait for a process that does not answer: it may be stopped.
pub const PATIENCE: Duration = Duration::from_millis(20);

/// An answer is the probe, followed by the keys of the process that got it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Probe {
    opcode: [u8; 4],
    place: U32,
    /// Only the sockets of the group see it, and so only they can answer.
    secret: U64,
    sent_at: U64,
    /// The asker's first key.
    asker: U32,
}

impl Probe {
    pub fn parse(packet: &[u8]) -> Option<Self> {
        Self::read_from_bytes(packet).ok().filter(|probe| probe.opcode[0] == PROBE)
    }

    pub fn asker(&self) -> u32 {
        self.asker.get()
    }

    /// Whether the asker may have given up on it.
    pub fn is_stale(&self, now: Time) -> bool {
        now - Time(self.sent_at.get()) > PATIENCE / 2
    }

    pub fn answer(&self, socket: &UdpSocket, port: u16, keys: &[u32]) {
        let keys: Vec<U32> = keys.iter().take(KEYS_MOST).map(|key| U32::new(*key)).collect();
        let answer = [self.as_bytes(), keys.as_bytes()].concat();
        let _ =
            sendto(socket, &answer, SendFlags::DONTWAIT, &socket.endpoint(socket.address, port));
    }
}

#[derive(Debug)]
pub struct Census {
    socket: UdpSocket,
    probe: Probe,
    asked: u32,
    answers: u32,
    /// Each process's place and keys, by its first key.
    members: BTreeMap<u32, (u32, Vec<u32>)>,
    ends_at: Time,
}

impl Census {
    pub fn begin(shared: &UdpSocket, own_key: u32, secret: u64, now: Time) -> Result<Self> {
        let mut socket = UdpSocket::new(shared.address, shared.interface)?;
        socket.bind(0)?;
        let (secret, sent_at, asker) = (secret.into(), now.0.into(), own_key.into());
        let probe = Probe { opcode: [PROBE; 4], place: 0.into(), secret, sent_at, asker };
        let mut census = Self {
            socket,
            probe,
            asked: 0,
            answers: 0,
            members: BTreeMap::new(),
            ends_at: now + PATIENCE,
        };
        census.ask();
        Ok(census)
    }

    fn ask(&mut self) {
        let group = self.socket.endpoint(self.socket.address, ROCE_PORT);
        for place in self.asked..self.asked + ROUND {
            let probe = Probe { place: place.into(), ..self.probe };
            let _ = sendto(&self.socket, probe.as_bytes(), SendFlags::DONTWAIT, &group);
        }
        self.asked += ROUND;
    }

    /// Takes the answers that have come, and says whether the census is over.
    pub fn collect(&mut self, now: Time) -> bool {
        let mut buffer = [0; size_of::<Probe>() + 4 * KEYS_MOST];
        while now < self.ends_at
            && let Ok((length, _)) = recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT)
        {
            if let Ok((probe, keys)) = Probe::read_from_prefix(&buffer[..length])
                && let Ok(keys @ [first, ..]) = <[U32]>::ref_from_bytes(keys)
                && probe.secret == self.probe.secret
            {
                let (place, keys) = (probe.place.get(), keys.iter().map(|key| key.get()).collect());
                let known = &mut self.members.entry(first.get()).or_insert((place, keys)).0;
                *known = place.min(*known);
                self.answers += 1;
                if self.answers as usize == self.members.len() && place + ROUND >= self.asked {
                    self.ask();
                }
            }
        }
        self.answers >= self.asked || now >= self.ends_at
    }

    /// Sleeps until an answer comes, or for a moment.
    pub fn wait(&self) {
        let moment = Timespec { tv_sec: 0, tv_nsec: 100_000 };
        let _ = poll(
            &mut [PollFd::from_borrowed_fd(self.socket.as_fd(), PollFlags::IN)],
            Some(&moment),
        );
    }

    /// Steers by what was found, and returns the first keys of the other processes.
    pub fn conclude(self, shared: &UdpSocket) -> Vec<u32> {
        let own = self.probe.asker();
        if let Some(&(fallback, _)) = self.members.get(&own) {
            let members = self.members.values();
            let places: Vec<_> =
                members.flat_map(|(place, keys)| keys.iter().map(|key| (*key, *place))).collect();
            // Without it, packets still arrive by being forwarded.
            let _ = shared.steer(&steering::program(&places, fallback));
        }
        self.members.into_keys().filter(|key| *key != own).collect()
    }
}
