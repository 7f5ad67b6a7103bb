//! The headers of DDP and RDMAP.

use zerocopy::network_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Fault;
use crate::{Header, Opcode};

/// RDMAP's opcodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rdmap {
    Write,
    ReadRequest,
    ReadResponse,
    Send { solicited: bool, invalidates: bool },
    Terminate,
    Immediate { solicited: bool },
    AtomicRequest,
    AtomicResponse,
}

/// The queues of untagged messages. Each numbers its messages from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Sends,
    Fetches,
    Terminations,
    AtomicResponses,
}

impl Rdmap {
    /// Each at the index of its code.
    const ALL: [Self; 12] = [
        Self::Write,
        Self::ReadRequest,
        Self::ReadResponse,
        Self::Send { solicited: false, invalidates: false },
        Self::Send { solicited: false, invalidates: true },
        Self::Send { solicited: true, invalidates: false },
        Self::Send { solicited: true, invalidates: true },
        Self::Terminate,
        Self::Immediate { solicited: false },
        Self::Immediate { solicited: true },
        Self::AtomicRequest,
        Self::AtomicResponse,
    ];

    /// `None` for a tagged message.
    pub fn queue(self) -> Option<Queue> {
        match self {
            Self::Write | Self::ReadResponse => None,
            Self::Send { .. } | Self::Immediate { .. } => Some(Queue::Sends),
            Self::ReadRequest | Self::AtomicRequest => Some(Queue::Fetches),
            Self::Terminate => Some(Queue::Terminations),
            Self::AtomicResponse => Some(Queue::AtomicResponses),
        }
    }
}

const TAGGED: u16 = 0x8000;
const LAST: u16 = 0x4000;
/// Each is a mask, and version 1 within it.
const DDP_VERSION: (u16, u16) = (0x0300, 0x0100);
const RDMAP_VERSION: (u16, u16) = (0x00c0, 0x0040);

/// A DDP header, with RDMAP's fields in it. Any value may arrive: see [`Segment::meaning`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub control: u16,
    /// The STag of a tagged segment, or the one that a send invalidates.
    pub tag: u32,
    /// The tagged offset, or the offset in an untagged message.
    pub offset: u64,
    pub queue: u32,
    pub sequence: u32,
}

impl Segment {
    pub fn new(operation: Rdmap, last: bool) -> Self {
        let code = Rdmap::ALL.iter().position(|it| *it == operation).unwrap_or_default() as u16;
        let tagged = if operation.queue().is_none() { TAGGED } else { 0 };
        let last = if last { LAST } else { 0 };
        let control = tagged | last | DDP_VERSION.1 | RDMAP_VERSION.1 | code;
        Self { control, queue: operation.queue().map_or(0, |it| it as u32), ..Self::default() }
    }

    pub fn is_last(&self) -> bool {
        self.control & LAST != 0
    }

    fn is_tagged(&self) -> bool {
        self.control & TAGGED != 0
    }

    /// Of the header.
    pub fn length(&self) -> usize {
        if self.is_tagged() { 14 } else { 18 }
    }

    /// What the segment does, if its versions, opcode and queue agree.
    pub fn meaning(&self) -> Result<Rdmap, Fault> {
        if self.control & DDP_VERSION.0 != DDP_VERSION.1 {
            let tagged = self.is_tagged();
            return Err(if tagged { Fault::TAGGED_VERSION } else { Fault::UNTAGGED_VERSION });
        }
        if self.control & RDMAP_VERSION.0 != RDMAP_VERSION.1 {
            return Err(Fault::RDMAP_VERSION);
        }
        let operation = *Rdmap::ALL.get(usize::from(self.control & 0xf)).ok_or(Fault::OPCODE)?;
        match operation.queue() {
            queue if queue.is_none() != self.is_tagged() => Err(Fault::OPCODE),
            Some(queue) if queue as u32 != self.queue => Err(Fault::QUEUE),
            _ => Ok(operation),
        }
    }

    pub fn emit(&self, to: &mut Vec<u8>) {
        to.extend(self.control.to_be_bytes());
        to.extend(self.tag.to_be_bytes());
        if self.is_tagged() {
            to.extend(self.offset.to_be_bytes());
        } else {
            let words = [self.queue, self.sequence, self.offset as u32];
            to.extend_from_slice(words.map(u32::to_be_bytes).as_flattened());
        }
    }

    /// The header and the payload, unless `bytes` are too few.
    pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (control, rest) = bytes.split_first_chunk()?;
        let (tag, rest) = U32::read_from_prefix(rest).ok()?;
        let start =
            Self { control: u16::from_be_bytes(*control), tag: tag.get(), ..Self::default() };
        if start.is_tagged() {
            let (offset, payload) = U64::read_from_prefix(rest).ok()?;
            return Some((Self { offset: offset.get(), ..start }, payload));
        }
        let (words, payload) = <[U32; 3]>::read_from_prefix(rest).ok()?;
        let [queue, sequence, offset] = words.map(U32::get);
        Some((Self { queue, sequence, offset: offset.into(), ..start }, payload))
    }

    /// As the header of a record in shared memory, between queue pairs `from` and `to`.
    pub fn to_record(self, from: u32, to: u32) -> Header {
        Header {
            opcode: Opcode::SEGMENT,
            source_qp: from,
            dest_qp: to,
            pkey: self.control,
            key: self.tag,
            address: self.offset,
            length: self.queue,
            immediate: self.sequence,
            ..Header::default()
        }
    }

    pub fn of_record(header: &Header) -> Self {
        let &Header { pkey, key, address, length, immediate, .. } = header;
        Self { control: pkey, tag: key, offset: address, queue: length, sequence: immediate }
    }
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ReadRequest {
    pub sink_tag: U32,
    pub sink_offset: U64,
    pub length: U32,
    pub source_tag: U32,
    pub source_offset: U64,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AtomicRequest {
    /// In its low four bits.
    pub operation: U32,
    pub id: U32,
    pub tag: U32,
    pub offset: U64,
    pub add_or_swap: U64,
    pub add_or_swap_mask: U64,
    pub compare: U64,
    pub compare_mask: U64,
}

impl AtomicRequest {
    pub const FETCH_ADD: u32 = 0;
    pub const COMPARE_SWAP: u32 = 2;
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AtomicResponse {
    pub id: U32,
    pub original: U64,
}
