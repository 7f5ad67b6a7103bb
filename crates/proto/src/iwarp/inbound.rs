//! DDP segments, as packets for a queue pair.

use verbatim_wire::iwarp::{
    AtomicRequest, AtomicResponse, Fault, Queue, Rdmap, ReadRequest, Segment, Terminate,
};
use verbatim_wire::{Header, Nak, Operation, Position, Syndrome};
use zerocopy::{FromBytes, IntoBytes};

use super::StreamMemory;
use super::translator::{Fetch, Translator, deliver, numbers};
use crate::{Adapter, Cause, KeyFault, Payload, Remote};

/// Why a stream cannot go on.
pub(super) enum Ending {
    Here(Fault, Option<Cause>),
    AtPeer(Fault),
}

impl From<Fault> for Ending {
    fn from(fault: Fault) -> Self {
        Self::Here(fault, None)
    }
}

/// The terminate code for a request that the responder turned away.
fn blame(cause: Cause, operation: Operation) -> Ending {
    let either = |sink, source| if operation == Operation::Write { sink } else { source };
    let fault = match cause {
        Cause::NoReceive | Cause::TooManyReads => Fault::NO_BUFFER,
        Cause::ReceiveTooSmall { .. } => Fault::TOO_LONG,
        Cause::RemoteKey { .. } if operation == Operation::SendWithInvalidate => {
            Fault::CANNOT_INVALIDATE
        }
        Cause::RemoteKey { fault, .. } => match fault {
            KeyFault::Lacks(_) => Fault::ACCESS_RIGHTS,
            KeyFault::Outside { .. } | KeyFault::NotMapped { .. } => {
                either(Fault::SINK_BOUNDS, Fault::SOURCE_BOUNDS)
            }
            KeyFault::OtherDomain | KeyFault::OtherQp => {
                either(Fault::SINK_FOREIGN, Fault::SOURCE_FOREIGN)
            }
            _ => either(Fault::SINK_TAG, Fault::SOURCE_TAG),
        },
        Cause::LocalKey { .. } | Cause::NotReady { .. } => Fault::LOCAL_FAILURE,
        _ => Fault::STREAM_BROKEN,
    };
    Ending::Here(fault, Some(cause))
}

/// The payload of a message that is one segment of a fixed length.
fn whole<T: FromBytes + IntoBytes>(
    segment: &Segment,
    payload: &(impl Payload + ?Sized),
) -> Result<T, Fault> {
    if segment.offset != 0 {
        return Err(Fault::OFFSET);
    }
    if !segment.is_last() || payload.length() != size_of::<T>() {
        return Err(Fault::STREAM_BROKEN);
    }
    let mut value = T::new_zeroed();
    payload.read(value.as_mut_bytes());
    Ok(value)
}

impl Translator {
    pub fn receive<M: StreamMemory>(
        &mut self,
        segment: &Segment,
        payload: &M::Payload,
        adapter: &mut Adapter,
        memory: &mut M,
    ) -> Result<(), Ending> {
        let (operation, length, last) = (segment.meaning()?, payload.length(), segment.is_last());
        if let Some(queue) = operation.queue().filter(|queue| *queue != Queue::Terminations) {
            let finished = &mut self.received.messages[queue as usize];
            if segment.sequence != finished.wrapping_add(1) {
                return Err(Fault::SEQUENCE.into());
            }
            *finished = finished.wrapping_add(last.into());
        }
        let flags = |solicited| if solicited { Header::SOLICITED } else { 0 };
        let (psn, only) = (self.received.psn, Position::ONLY);
        let mut request = |kind, header: Header, payload: &M::Payload, adapter: &mut Adapter| {
            deliver(&header, payload, adapter, memory).map_err(|cause| blame(cause, kind))
        };
        let taken = match operation {
            Rdmap::Send { .. } if segment.offset != self.received.offset.into() => {
                return Err(Fault::OFFSET.into());
            }
            Rdmap::Send { .. } if length == 0 && !last => return Ok(()),
            Rdmap::Send { solicited, invalidates } => {
                let kind =
                    if invalidates { Operation::SendWithInvalidate } else { Operation::Send };
                let header = self.header(kind, Position { first: segment.offset == 0, last }, psn);
                let header = Header { flags: flags(solicited), immediate: segment.tag, ..header };
                request(kind, header, payload, adapter)?;
                self.received.offset = if last { 0 } else { self.received.offset + length as u32 };
                length
            }
            // Only its last segment tells a write's length, so each is a write of its own.
            Rdmap::Write => {
                let (address, key, kind) = (segment.offset, segment.tag, Operation::Write);
                let header = self.header(kind, only, psn);
                let header = Header { address, key, length: length as u32, ..header };
                request(kind, header, payload, adapter)?;
                let before = if self.written.1 { 0 } else { self.written.0 };
                self.written = (before.wrapping_add(length as u32), last);
                length
            }
            Rdmap::Immediate { .. } if self.received.offset != 0 => {
                return Err(Fault::OFFSET.into());
            }
            Rdmap::Immediate { solicited } => {
                let [data, _] = whole::<[[u8; 4]; 2]>(segment, payload)?;
                adapter.end_write_with_immediate(self.qp, std::mem::take(&mut self.written).0);
                let (kind, immediate) = (Operation::WriteWithImmediate, u32::from_be_bytes(data));
                let header = self.header(kind, Position::LAST, psn);
                let header = Header { flags: flags(solicited), immediate, ..header };
                M::lend(&[], |nothing| request(kind, header, nothing, adapter))?;
                0
            }
            Rdmap::ReadRequest => {
                let read: ReadRequest = whole(segment, payload)?;
                let (address, key) = (read.source_offset.get(), read.source_tag.get());
                let (kind, length) = (Operation::ReadRequest, read.length.get());
                let header = Header { address, key, length, ..self.header(kind, only, psn) };
                M::lend(&[], |nothing| request(kind, header, nothing, adapter))?;
                let sink = Remote { address: read.sink_offset.get(), key: read.sink_tag.get() };
                self.sinks.push_back(sink);
                length as usize
            }
            Rdmap::AtomicRequest => {
                let atomic: AtomicRequest = whole(segment, payload)?;
                let masks = (atomic.add_or_swap_mask.get(), atomic.compare_mask.get());
                let kind = match (atomic.operation.get() & 0xf, masks) {
                    (AtomicRequest::FETCH_ADD, (0, _)) => Operation::FetchAdd,
                    (AtomicRequest::COMPARE_SWAP, (u64::MAX, u64::MAX)) => Operation::CompareSwap,
                    _ => return Err(Fault::OPCODE.into()),
                };
                let (address, key) = (atomic.offset.get(), atomic.tag.get());
                let header = Header { address, key, ..self.header(kind, only, psn) };
                let operands = [atomic.add_or_swap, atomic.compare];
                M::lend(operands.as_bytes(), |operands| request(kind, header, operands, adapter))?;
                self.sinks.push_back(Remote { address: 0, key: atomic.id.get() });
                0
            }
            Rdmap::ReadResponse => return self.take_data(segment, payload, adapter, memory),
            Rdmap::AtomicResponse => {
                return self.take_result(whole(segment, payload)?, adapter, memory);
            }
            Rdmap::Terminate => return Err(self.take_terminate(payload, adapter, memory)),
        };
        self.received.psn += numbers(taken);
        Ok(())
    }

    fn take_data<M: StreamMemory>(
        &mut self,
        segment: &Segment,
        payload: &M::Payload,
        adapter: &mut Adapter,
        memory: &mut M,
    ) -> Result<(), Ending> {
        let Some(&Fetch { sequence, length: Some(total), received, .. }) = self.fetches.front()
        else {
            return Err(Fault::OPCODE.into());
        };
        let (length, left) = (payload.length(), (total - received) as usize);
        // An empty response places nothing, so its tag and offset mean nothing.
        if length > 0 && segment.tag != sequence {
            return Err(Fault::SINK_TAG.into());
        }
        if length == 0 && !segment.is_last() {
            return Ok(());
        }
        let is_next = length == 0 || segment.offset == received.into();
        if !is_next || length > left || segment.is_last() != (length == left) {
            return Err(Fault::SINK_BOUNDS.into());
        }
        let position = Position { first: received == 0, last: segment.is_last() };
        self.respond((Operation::ReadResponse, position, length), payload, adapter, memory)
    }

    fn take_result<M: StreamMemory>(
        &mut self,
        response: AtomicResponse,
        adapter: &mut Adapter,
        memory: &mut M,
    ) -> Result<(), Ending> {
        let is_its = |fetch: &Fetch| fetch.length.is_none() && fetch.sequence == response.id.get();
        self.fetches.front().filter(|fetch| is_its(fetch)).ok_or(Fault::STREAM_BROKEN)?;
        let reply = (Operation::AtomicAcknowledge, Position::ONLY, 8);
        M::lend(response.original.as_bytes(), |word| self.respond(reply, word, adapter, memory))
    }

    /// Gives the oldest fetch, which exists, a reply that advances it by `length`.
    fn respond<M: StreamMemory>(
        &mut self,
        (operation, position, length): (Operation, Position, usize),
        payload: &M::Payload,
        adapter: &mut Adapter,
        memory: &mut M,
    ) -> Result<(), Ending> {
        self.acknowledge(u64::MAX, adapter, memory);
        let header = self.header(operation, position, self.acknowledged);
        let header = Header { acknowledgement: Syndrome::Ack.with_msn(0), ..header };
        self.acknowledged += numbers(length);
        self.fetches[0].received += length as u32;
        if position.last {
            self.fetches.pop_front();
        }
        deliver(&header, payload, adapter, memory).map_err(|cause| blame(cause, operation))
    }

    fn take_terminate<M: StreamMemory>(
        &mut self,
        payload: &M::Payload,
        adapter: &mut Adapter,
        memory: &mut M,
    ) -> Ending {
        let mut bytes = vec![0; payload.length().min(Terminate::LENGTH_MOST)];
        payload.read(&mut bytes);
        let Some(Terminate { fault, culprit }) = Terminate::parse(&bytes) else {
            return Fault::STREAM_BROKEN.into();
        };
        // Sends and writes have completed already, but a read or atomic can still take the blame.
        if let (Some((culprit, _)), Some(fetch)) = (culprit, self.fetches.front())
            && (culprit.queue, culprit.sequence) == (Queue::Fetches as u32, fetch.sequence)
        {
            let is_protection = fault.0 >> 8 == Fault::SOURCE_TAG.0 >> 8;
            let nak = if is_protection { Nak::RemoteAccess } else { Nak::InvalidRequest };
            self.acknowledge(u64::MAX, adapter, memory);
            adapter.explain(self.qp, self.qp, fault.to_string());
            self.answer((self.acknowledged, Syndrome::Nak(nak)), adapter, memory);
        }
        Ending::AtPeer(fault)
    }
}
