//! Gathering packets into batches. A system call costs the same for one packet as for sixty, as
//! long as they have one destination and one size; the last may be shorter.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbatim_proto::{Full, Outgoing, Path, Source};
use verbatim_wire::{Gid, Header, ICRC_LENGTH, Icrc, Route, source_port};

use super::linger::Lingering;
use super::socket::UdpSocket;
use crate::fabric::Tap;
use crate::local::BLOCK_BITS;
use crate::memory;

/// The kernel's limits for one call.
const BATCH_BYTES: usize = 65_535 - 40 - 8;
const BATCH_PACKETS: usize = 64;

/// Each address sends from this many UDP ports, so that a network can spread the flows.
const LANES: u32 = 8;

/// Opened first, and used when descriptors have run out.
const SPARE_LANE: u8 = LANES as u8;

/// After this many acknowledgements that a request followed at once, they wait to travel with it.
const EXCHANGES_TO_WAIT: u8 = 8;

/// "At once", in polls that find nothing.
const POLLS_TO_ANSWER: u8 = 4;

/// This many sends in a row make a stream.
const BURSTS_TO_WAIT: u8 = 8;

/// What packets must share to travel together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Flow {
    route: Route,
    lane: u8,
    /// The receiving host steers a batch by its first packet.
    block: u32,
}

impl Flow {
    #[inline]
    fn of(route: &Route, header: &Header) -> Self {
        let lane = (route.entropy(header).wrapping_mul(0x9e37_79b9) >> 16) % LANES;
        Self { route: *route, lane: lane as u8, block: header.dest_qp >> BLOCK_BITS }
    }
}

#[derive(Debug, Default)]
struct Batch {
    flow: Flow,
    /// Chooses the port, if the lane has none yet.
    entropy: u32,
    /// `BATCH_BYTES` once used.
    bytes: Vec<u8>,
    length: usize,
    segment: usize,
    takes_more: bool,
}

/// A batch that the kernel would not take, for a reason that the user should hear.
#[derive(Clone, Copy, Debug)]
pub struct Unsent {
    pub route: Route,
    pub length: usize,
    pub errno: Errno,
}

/// What an injected fault does to a packet once it is sealed.
#[derive(Clone, Copy, Debug)]
pub enum Damage {
    Flip,
    Cut,
}

impl Damage {
    /// Returns the packet's new length.
    #[cold]
    fn apply(self, packet: &mut [u8], outer: impl Fn(usize) -> Icrc) -> usize {
        let length = packet.len() - if matches!(self, Self::Cut) { ICRC_LENGTH } else { 0 };
        if matches!(self, Self::Flip) {
            packet[length - ICRC_LENGTH - 1] ^= 1;
        }
        // A receiver that cannot see the IPv4 identification would pass one in 65,536.
        while outer(length).check(0, &mut packet[..length]).is_some() {
            packet[length - 1] = packet[length - 1].wrapping_add(1);
        }
        length
    }
}

#[derive(Debug, Default)]
pub struct Sender {
    /// For the one packet in the batch.
    damage: Option<Damage>,
    batch: Batch,
    /// Kept aside, since being short they can only end a batch.
    acknowledgements: VecDeque<(Route, Header)>,
    sockets: FxHashMap<(Gid, u8), UdpSocket>,
    /// The CRC of the outer headers last used, and what it was made from.
    outer: Option<((Flow, u16, usize), Icrc)>,
    cannot_segment: bool,
    loops_multicast: bool,
    exchanges: u8,
    /// Times that there was data to send since a poll last found nothing.
    bursts: u8,
    /// Polls since an acknowledgement was due, until a request follows it.
    since_acknowledged: Option<u8>,
    lingering: Option<Lingering>,
    pub unsent: Option<Unsent>,
    pub tap: Option<Box<Tap>>,
}

impl Sender {
    /// Makes sure that `address` has a socket to send from.
    pub fn open(
        &mut self,
        address: Gid,
        interface: u32,
        loops_multicast: bool,
    ) -> Result<(), Errno> {
        self.loops_multicast = loops_multicast;
        if let Entry::Vacant(slot) = self.sockets.entry((address, SPARE_LANE)) {
            slot.insert(lane(address, interface, std::process::id(), loops_multicast)?);
        }
        Ok(())
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.batch.length != 0 || !self.acknowledgements.is_empty()
    }

    #[inline]
    pub fn send(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        let (route, header) = (&packet.path.route, &packet.header);
        if header.opcode.is_acknowledgement() {
            return self.set_aside(route, header);
        }
        if self.since_acknowledged.take().is_some() {
            self.exchanges = self.exchanges.saturating_add(1);
        }
        self.append(packet)
    }

    /// Sends a packet that its receiver will find has a wrong ICRC, if there is room.
    #[cold]
    pub fn send_damaged(&mut self, packet: &Outgoing<'_>, damage: Damage) {
        if self.send_batch().and_then(|()| self.append(packet)).is_ok() {
            self.damage = Some(damage);
            let _ = self.send_batch();
            (self.damage, self.batch.length, self.batch.takes_more) = (None, 0, false);
        }
    }

    fn set_aside(&mut self, route: &Route, header: &Header) -> Result<(), Full> {
        if self.acknowledgements.len() >= BATCH_PACKETS {
            self.flush()?;
        }
        if self.since_acknowledged.replace(0).is_some() {
            self.exchanges = 0;
        }
        self.acknowledgements.push_back((*route, *header));
        Ok(())
    }

    #[inline]
    fn append(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        let (route, header) = (&packet.path.route, &packet.header);
        let (flow, headers) = (Flow::of(route, header), header.wire_length());
        let size = headers + packet.length.next_multiple_of(4) + ICRC_LENGTH;
        let batch = &self.batch;
        let joins = batch.takes_more
            && size <= batch.segment
            && batch.length + size <= BATCH_BYTES.min(batch.segment * BATCH_PACKETS)
            && flow == batch.flow;
        if !joins {
            self.send_batch()?;
            let batch = &mut self.batch;
            batch.bytes.resize(BATCH_BYTES, 0);
            (batch.flow, batch.entropy, batch.segment) = (flow, route.entropy(header), size);
        }
        let batch = &mut self.batch;
        let (front, back) = batch.bytes[batch.length..][..size - ICRC_LENGTH].split_at_mut(headers);
        header.emit(packet.length, front);
        if let Some(padded) = back.last_chunk_mut() {
            *padded = [0; 4];
        }
        // SAFETY: `back` has the payload's length, rounded up.
        unsafe { memory::gather(packet.source, back.as_mut_ptr(), packet.length) };
        batch.length += size;
        // Nothing may follow a short packet.
        batch.takes_more = size == batch.segment;
        Ok(())
    }

    /// Sends everything, unless `may_wait` says that the caller will be back at once. Then, to share
    /// system calls, acknowledgements in a running exchange wait for the program's answer, and the
    /// end of a stream waits for more of it or for a poll that finds nothing.
    #[inline]
    pub fn finish(&mut self, may_wait: bool) {
        let has_data = self.batch.length != 0;
        self.bursts = self.bursts.saturating_add(has_data.into());
        let waits = if has_data {
            self.bursts > BURSTS_TO_WAIT
                && self.acknowledgements.is_empty()
                && self.batch.takes_more
        } else {
            self.exchanges >= EXCHANGES_TO_WAIT
        };
        if may_wait && waits {
            self.lingering.get_or_insert_with(Lingering::new);
        } else {
            let _ = self.flush();
        }
    }

    /// Counts a poll that found nothing.
    #[inline]
    pub fn note_idle(&mut self) {
        self.bursts = 0;
        if let Some(polls) = &mut self.since_acknowledged {
            *polls += 1;
            if *polls > POLLS_TO_ANSWER {
                (self.since_acknowledged, self.exchanges) = (None, 0);
            }
        }
    }

    fn flush(&mut self) -> Result<(), Full> {
        while let Some(&(route, header)) = self.acknowledgements.front() {
            let path = Path { route, ..Path::default() };
            self.append(&Outgoing { path: &path, header, source: Source::Bytes(&[]), length: 0 })?;
            self.acknowledgements.pop_front();
        }
        self.send_batch()?;
        self.lingering = None;
        Ok(())
    }

    /// Keeps the batch only if the socket's buffer is full. Any other failure is a loss.
    fn send_batch(&mut self) -> Result<(), Full> {
        while self.batch.length > 0 {
            let batch = &self.batch;
            let length =
                if self.cannot_segment { batch.segment.min(batch.length) } else { batch.length };
            match self.seal_and_send(length) {
                Ok(()) => {}
                Err(Errno::AGAIN) => return Err(Full),
                // The interface or the kernel has no segmentation.
                Err(Errno::IO | Errno::INVAL)
                    if length > self.batch.segment && self.try_singly() =>
                {
                    continue;
                }
                // What a full queue or a packet filter says; the peer's silence will be explained.
                Err(Errno::NOBUFS | Errno::PERM) => {}
                Err(errno) => {
                    self.unsent = Some(Unsent {
                        route: self.batch.flow.route,
                        length: self.batch.segment,
                        errno,
                    });
                }
            }
            self.batch.bytes.copy_within(length..self.batch.length, 0);
            self.batch.length -= length;
        }
        self.batch.takes_more = false;
        Ok(())
    }

    /// Sends the batch's first packet alone. If that works, batches never will.
    #[cold]
    fn try_singly(&mut self) -> bool {
        let segment = self.batch.segment;
        self.cannot_segment = self.seal_and_send(segment).is_ok();
        if self.cannot_segment {
            self.batch.bytes.copy_within(segment..self.batch.length, 0);
            self.batch.length -= segment;
        }
        self.cannot_segment
    }

    fn seal_and_send(&mut self, length: usize) -> Result<(), Errno> {
        let Batch { flow, entropy, ref mut bytes, segment, .. } = self.batch;
        let (source, loops) = (flow.route.source, self.loops_multicast);
        if !self.sockets.contains_key(&(source, flow.lane)) {
            let spare = self.sockets.get(&(source, SPARE_LANE)).ok_or(Errno::ADDRNOTAVAIL)?;
            let opened = lane(source, spare.interface, entropy, loops);
            self.sockets.extend(opened.map(|socket| ((source, flow.lane), socket)));
        }
        let socket = self
            .sockets
            .get(&(source, flow.lane))
            .or_else(|| self.sockets.get(&(source, SPARE_LANE)));
        let socket = socket.ok_or(Errno::ADDRNOTAVAIL)?;
        let outer = |size| Icrc::new(&flow.route, socket.port, size);
        let usual = match self.outer {
            Some((key, icrc)) if key == (flow, socket.port, segment) => icrc,
            _ => self.outer.insert(((flow, socket.port, segment), outer(segment))).1,
        };
        for (identification, packet) in (0..).zip(bytes[..length].chunks_mut(segment)) {
            let icrc = if packet.len() == segment { usual } else { outer(packet.len()) };
            icrc.seal(identification, packet);
        }
        let length = self.damage.map_or(length, |it| it.apply(&mut bytes[..length], outer));
        let send = || socket.send(&flow.route, &bytes[..length], segment);
        match &mut self.tap {
            // Multicast that also goes through shared memory is recorded there.
            Some(tap) if loops || !flow.route.destination.is_multicast() => {
                tap.send_batch((&flow.route, socket.port), (&bytes[..length], segment), send)
            }
            _ => send(),
        }
    }
}

/// A socket on the port that a card would derive from a flow label, or on the next one free.
fn lane(
    address: Gid,
    interface: u32,
    entropy: u32,
    loops_multicast: bool,
) -> Result<UdpSocket, Errno> {
    let mut socket = UdpSocket::new(address, interface)?.for_sending(loops_multicast)?;
    for port in (0..256).map(|step| source_port(entropy.wrapping_add(step * 61))) {
        match socket.bind(port) {
            Err(Errno::ADDRINUSE) => {}
            outcome => return outcome.map(|()| socket),
        }
    }
    socket.bind(0).map(|()| socket)
}
