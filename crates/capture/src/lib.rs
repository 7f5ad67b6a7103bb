//! Records RoCEv2 packets in a pcapng file that several processes share.
//!
//! A process records what it sends before the packet leaves, and with no buffer, so a crash loses
//! nothing and an answer never comes before its question. It records what it receives unless the
//! sender writes to the same file, which it finds out by looking there for the sender's first packet.
#![forbid(unsafe_code)]

mod block;
mod file;
mod stream;
mod train;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::io::Result;
use verbatim_wire::{Gid, Header, Route};

use self::block::Direction;
pub use self::block::Envelope;
use self::file::Turn;
pub use self::file::{CaptureError, CaptureFile};
pub use self::stream::StreamRecorder;

/// How far back a packet is looked for: first a little, then this much if the answer can be kept.
const NEAR: usize = 256 << 10;
const FAR: usize = 16 << 20;

/// Past this many senders, all are forgotten and looked for again.
const SENDERS_MOST: usize = 1 << 16;

/// The hop limit that Linux gives a packet whose sender chose none.
const HOP_LIMIT: u8 = 64;

#[derive(Debug)]
pub struct Recorder {
    file: Arc<CaptureFile>,
    /// Whether each sender writes to this file.
    senders: FxHashMap<(Gid, u32), bool>,
    failure: Option<CaptureError>,
}

/// Packets of one route that are recorded together.
pub struct Packets<'a> {
    /// The first packet's. The identification counts up by `step`.
    envelope: Envelope<'a>,
    step: u16,
    packets: Vec<&'a [u8]>,
}

impl<'a> Packets<'a> {
    /// What one system call sends or receives: `bytes`, cut at every `segment`.
    pub fn batch(envelope: Envelope<'a>, bytes: &'a [u8], segment: usize) -> Self {
        Self { envelope, step: 1, packets: bytes.chunks(segment.max(1)).collect() }
    }

    /// Calls `record` with the packets that a record in shared memory stands for.
    pub fn of_record(
        route: &Route,
        header: &Header,
        payload: &[u8],
        record: impl FnOnce(&Packets),
    ) {
        let (source_port, packets) = train::packets(route, header, payload);
        let envelope = Envelope { route, source_port, identification: 0 };
        record(&Packets { envelope, step: 0, packets: packets.iter().map(Vec::as_slice).collect() })
    }

    fn write(&self, turn: &mut Turn<'_>, direction: Direction) -> Result<()> {
        let mut route = *self.envelope.route;
        if direction == Direction::Out || self.step == 0 {
            let default = if route.destination.is_multicast() { 1 } else { HOP_LIMIT };
            route.hop_limit = route.chosen_hop_limit().unwrap_or(default);
        }
        let (mut blocks, mut envelope) = (Vec::new(), Envelope { route: &route, ..self.envelope });
        for packet in &self.packets {
            block::push_packet(&mut blocks, envelope, packet, direction);
            envelope.identification = envelope.identification.wrapping_add(self.step);
        }
        turn.append(&blocks)
    }

    fn is_among_last(&self, bytes: usize, turn: &Turn<'_>) -> Result<bool> {
        // Another member of a group may have recorded it.
        let direction =
            Some(Direction::Out).filter(|_| !self.envelope.route.destination.is_multicast());
        let mut tail = Vec::new();
        turn.read_tail(bytes, &mut tail)?;
        Ok(self.packets.last().is_some_and(|packet| block::holds(&tail, packet, direction)))
    }
}

impl Recorder {
    pub fn new(file: Arc<CaptureFile>) -> Self {
        Self { file, senders: FxHashMap::default(), failure: None }
    }

    /// To be called before the packets leave.
    pub fn sending(&mut self, packets: &Packets<'_>) {
        let written =
            self.file.turn().and_then(|mut turn| packets.write(&mut turn, Direction::Out));
        self.note(written);
    }

    /// `sender` tells apart the processes at the source address, if anything does.
    pub fn received(&mut self, packets: &Packets<'_>, sender: Option<u32>) {
        let written = self.write_unless_there(packets, sender);
        self.note(written);
    }

    fn write_unless_there(&mut self, packets: &Packets<'_>, sender: Option<u32>) -> Result<()> {
        let Route { source, destination, .. } = *packets.envelope.route;
        let sender = sender.filter(|_| !destination.is_multicast()).map(|it| (source, it));
        let known = sender.and_then(|it| self.senders.get(&it).copied());
        if known == Some(true) {
            return Ok(());
        }
        let mut turn = self.file.turn()?;
        let far = if sender.is_some() { FAR } else { 4 * NEAR };
        let is_there = known.is_none()
            && (packets.is_among_last(NEAR, &turn)? || packets.is_among_last(far, &turn)?);
        if self.senders.len() >= SENDERS_MOST {
            self.senders.clear();
        }
        self.senders.extend(sender.map(|it| (it, is_there)));
        if is_there { Ok(()) } else { packets.write(&mut turn, Direction::In) }
    }

    fn note(&mut self, written: Result<()>) {
        if let Err(errno) = written {
            self.failure = Some(self.file.error(errno));
        }
    }

    /// Why packets were left out since the last call, if any were.
    pub fn take_failure(&mut self) -> Option<CaptureError> {
        self.failure.take()
    }
}
