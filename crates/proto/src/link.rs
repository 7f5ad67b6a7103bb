//! What an adapter needs of the world: links to send on, and memory to place data in.

use verbatim_wire::{Header, Route};

use crate::{Access, Remote};

/// A range of the program's memory that a key has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub address: u64,
    pub length: usize,
}

/// Which kind of link leads to a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Medium {
    #[default]
    Local,
    Wire,
    /// An iWARP connection.
    Stream,
}

/// A resolved address vector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Path {
    /// For datagrams, `route.mtu` is the longest message.
    pub route: Route,
    pub medium: Medium,
}

/// The link's name for something that can be full. Queue pairs that share one take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hop(pub u32);

/// What a link offers on one path.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub hop: Hop,
    /// The most payload in one send. Above the MTU, and then a multiple of it, a send stands for
    /// a train of packets and takes a sequence number for each.
    pub segment: u32,
    /// Whether packets get lost, so that a congestion window and early probes are needed.
    pub lossy: bool,
}

/// The payload of a packet to send.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    Bytes(&'a [u8]),
    Memory(&'a [Span]),
}

#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    pub path: &'a Path,
    pub header: Header,
    pub source: Source<'a>,
    /// The payload's length.
    pub length: usize,
}

/// The link has no room now. The packet will be offered again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// What came of [`Link::copy_directly`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direct {
    Done,
    Declined,
    /// Send it as packets, and ask the responder for a [`Grant`].
    NeedsGrant,
}

/// A responder's leave for a requester to copy to or from one region by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The requester.
    pub source_qp: u32,
    pub access: Access,
    /// The address by which requests name the start of `span`.
    pub iova: u64,
    pub span: Span,
}

/// Packets that follow each other on one connection.
pub trait Run {
    /// Hands `send` each packet, until it has no room.
    fn send_each(self, send: impl FnMut(&Outgoing<'_>) -> Result<(), Full>);
}

pub trait Link {
    fn offer(&mut self, path: &Path, dest_qp: u32) -> Offer;

    /// Copies the packet out. Losing it counts as sending it.
    fn send(&mut self, packet: &Outgoing<'_>) -> Result<(), Full>;

    /// Sends RC requests to one destination. A link may save itself finding the way for each.
    #[inline]
    fn send_run(&mut self, _path: &Path, _dest_qp: u32, run: impl Run) {
        run.send_each(|packet| self.send(packet));
    }

    /// Offers the link a write or read with nothing ahead of it, to carry out at once.
    /// `access` is what the request needs of the target, and `qps` is source, then destination.
    #[inline]
    fn copy_directly(
        &mut self,
        _path: &Path,
        _qps: (u32, u32),
        _access: Access,
        _remote: Remote,
        _local: Source<'_>,
    ) -> Direct {
        Direct::Declined
    }
}

/// The payload of a packet that arrived. It may lie in memory that the peer can still write.
pub trait Payload {
    fn length(&self) -> usize;

    /// Copies out the payload's first `into.len()` bytes, which exist.
    fn read(&self, into: &mut [u8]);
}

impl Payload for [u8] {
    fn length(&self) -> usize {
        self.len()
    }

    fn read(&self, into: &mut [u8]) {
        into.copy_from_slice(&self[..into.len()]);
    }
}

pub struct Incoming<'a, P: ?Sized> {
    pub route: &'a Route,
    pub header: &'a Header,
    pub payload: &'a P,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    CompareSwap { compare: u64, swap: u64 },
    FetchAdd { add: u64 },
    Write { value: u64 },
}

/// The program's memory. Every address given to it has passed a key check, and may carry the
/// mark of a [`Backing`](crate::Backing).
pub trait Memory {
    type Payload: Payload + ?Sized;

    /// Fills `to` from the payload's bytes at `offset`. The end lands last: programs poll on it.
    fn place(&mut self, to: Span, from: &Self::Payload, offset: usize);

    fn write(&mut self, address: u64, bytes: &[u8]);

    /// Changes the aligned word at `address`, and returns what it held.
    fn update(&mut self, address: u64, atomic: Atomic) -> u64;
}
