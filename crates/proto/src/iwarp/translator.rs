//! What both directions of an open stream go by, and the acknowledgements that TCP stands in for.

use std::collections::VecDeque;

use verbatim_wire::{Header, MASK_24, Opcode, Operation, Position, Service, Syndrome};

use super::StreamMemory;
use crate::qp::{PKEY, STREAM_PATH};
use crate::{Adapter, Cause, Incoming, Memory, Remote};

/// One acknowledgement covers at most this much, so that its 24 bits are not mistaken.
const STRIDE: u64 = 1 << 22;

/// A read or atomic of this end's that awaits its response.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fetch {
    pub first_psn: u64,
    /// Its message sequence number, which also serves as its sink's tag or its identifier.
    pub sequence: u32,
    /// `None` for an atomic.
    pub length: Option<u32>,
    pub received: u32,
}

/// Where a direction stands in its messages.
#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The queue pair's next sequence number.
    pub psn: u64,
    /// How many messages each queue has finished.
    pub messages: [u32; 4],
    /// The bytes so far of the message in progress.
    pub offset: u32,
}

#[derive(Debug, Default)]
pub(super) struct Translator {
    pub qp: u32,
    pub sent: Progress,
    pub received: Progress,
    /// The sequence numbers before this have left the process.
    pub taken: u64,
    pub acknowledged: u64,
    pub fetches: VecDeque<Fetch>,
    /// Where each response that is owed goes. An atomic's identifier is its key.
    pub sinks: VecDeque<Remote>,
    /// Whether a write has gone, and its immediate data found no room.
    pub owes_immediate: bool,
    /// The bytes of the latest write to arrive, and whether that was all.
    pub written: (u32, bool),
}

impl Translator {
    pub fn header(&self, operation: Operation, position: Position, psn: u64) -> Header {
        Header {
            opcode: Opcode::new(Service::Rc, operation, position),
            pkey: PKEY,
            dest_qp: self.qp,
            psn: psn as u32 & MASK_24,
            ..Header::default()
        }
    }

    /// Answers the request that has `psn`, as a responder would.
    pub fn answer<M: StreamMemory>(
        &self,
        (psn, syndrome): (u64, Syndrome),
        adapter: &mut Adapter,
        memory: &mut M,
    ) {
        let header = self.header(Operation::Acknowledge, Position::ONLY, psn);
        let header = Header { acknowledgement: syndrome.with_msn(0), ..header };
        // A queue pair that has failed needs no answer.
        let _ = M::lend(&[], |nothing| deliver(&header, nothing, adapter, memory));
    }

    /// Completes sends and writes before `end`, as far as no read or atomic comes before them.
    pub fn acknowledge(&mut self, end: u64, adapter: &mut Adapter, memory: &mut impl StreamMemory) {
        let end = self.fetches.front().map_or(end, |fetch| fetch.first_psn.min(end));
        while self.acknowledged < end {
            self.acknowledged = end.min(self.acknowledged + STRIDE);
            self.answer((self.acknowledged - 1, Syndrome::Ack), adapter, memory);
        }
    }
}

pub(super) fn deliver<M: Memory>(
    header: &Header,
    payload: &M::Payload,
    adapter: &mut Adapter,
    memory: &mut M,
) -> Result<(), Cause> {
    adapter.receive(&Incoming { route: &STREAM_PATH.route, header, payload }, memory)
}

/// The sequence numbers that `length` bytes take.
pub(super) fn numbers(length: usize) -> u64 {
    length.max(1) as u64
}
