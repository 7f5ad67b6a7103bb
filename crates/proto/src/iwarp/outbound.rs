//! A queue pair's packets, as DDP segments.

use verbatim_wire::iwarp::{AtomicRequest, AtomicResponse, Rdmap, ReadRequest, Segment};
use verbatim_wire::{Header, Operation};
use zerocopy::IntoBytes;

use super::translator::{Fetch, Translator, numbers};
use crate::{Full, Outgoing, Source};

/// Takes a segment and its payload, which has the given length, to the peer.
pub trait Carry: FnMut(Segment, Source<'_>, usize) -> Result<(), Full> {}

impl<F: FnMut(Segment, Source<'_>, usize) -> Result<(), Full>> Carry for F {}

/// The operands or the result of an atomic.
fn words(source: Source<'_>) -> [u64; 2] {
    let Source::Bytes(bytes) = source else { return [0; 2] };
    let mut words = bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes);
    [(); 2].map(|()| words.next().unwrap_or_default())
}

impl Translator {
    pub fn send(&mut self, packet: &Outgoing<'_>, carry: &mut impl Carry) -> Result<(), Full> {
        let Outgoing { header, source, length, .. } = *packet;
        let Some((_, operation, position)) = header.opcode.meaning() else { return Ok(()) };
        let (solicited, last) = (header.has(Header::SOLICITED), position.last);
        let offset = u64::from(self.sent.offset);
        match operation {
            Operation::Send | Operation::SendWithInvalidate => {
                let invalidates = operation != Operation::Send || header.has(Header::INVALIDATES);
                let segment = self.next(Rdmap::Send { solicited, invalidates }, last);
                carry(Segment { tag: header.immediate, offset, ..segment }, source, length)?;
                self.sent.messages[segment.queue as usize] =
                    segment.sequence.wrapping_sub((!last).into());
                self.sent.psn += numbers(length);
            }
            Operation::Write | Operation::WriteWithImmediate => {
                if !self.owes_immediate {
                    let (tag, offset) = (header.key, header.address.wrapping_add(offset));
                    carry(
                        Segment { tag, offset, ..self.next(Rdmap::Write, last) },
                        source,
                        length,
                    )?;
                }
                if operation == Operation::WriteWithImmediate {
                    self.owes_immediate = true;
                    let data = [header.immediate.to_be_bytes(), [0; 4]];
                    self.send_whole(Rdmap::Immediate { solicited }, data.as_flattened(), carry)?;
                    self.owes_immediate = false;
                }
                self.sent.psn += numbers(length);
            }
            Operation::ReadRequest | Operation::FetchAdd | Operation::CompareSwap => {
                self.ask(operation, packet, carry)?;
            }
            Operation::ReadResponse => {
                let sink = self.sinks.front().copied().unwrap_or_default();
                let (tag, offset) = (sink.key, sink.address.wrapping_add(offset));
                let segment = Segment { tag, offset, ..self.next(Rdmap::ReadResponse, last) };
                carry(segment, source, length)?;
                if last {
                    self.sinks.pop_front();
                }
            }
            Operation::AtomicAcknowledge => {
                let id = self.sinks.front().map_or(0, |sink| sink.key).into();
                let response = AtomicResponse { id, original: words(source)[0].into() };
                self.send_whole(Rdmap::AtomicResponse, response.as_bytes(), carry)?;
                self.sinks.pop_front();
            }
            // A refusal becomes a terminate message, and the others cannot be posted.
            Operation::Acknowledge
            | Operation::SendWithImmediate
            | Operation::AtomicWrite
            | Operation::Flush => return Ok(()),
        }
        // Messages never interleave, so one offset serves them all.
        self.sent.offset = if last { 0 } else { self.sent.offset + length as u32 };
        Ok(())
    }

    /// The header of the next segment of a kind.
    fn next(&self, operation: Rdmap, last: bool) -> Segment {
        let segment = Segment::new(operation, last);
        let before = operation.queue().map(|queue| self.sent.messages[queue as usize]);
        Segment { sequence: before.map_or(0, |count| count.wrapping_add(1)), ..segment }
    }

    /// Sends an untagged message of one segment.
    pub fn send_whole(
        &mut self,
        operation: Rdmap,
        bytes: &[u8],
        carry: &mut impl Carry,
    ) -> Result<(), Full> {
        let segment = self.next(operation, true);
        carry(segment, Source::Bytes(bytes), bytes.len())?;
        self.sent.messages[segment.queue as usize] = segment.sequence;
        Ok(())
    }

    fn ask(
        &mut self,
        operation: Operation,
        Outgoing { header, source, .. }: &Outgoing<'_>,
        carry: &mut impl Carry,
    ) -> Result<(), Full> {
        let sequence = self.next(Rdmap::ReadRequest, true).sequence;
        let length = (operation == Operation::ReadRequest).then_some(header.length);
        if let Some(length) = length {
            // The sink's tag names this one read, so the peer learns no key to local memory.
            let request = ReadRequest {
                sink_tag: sequence.into(),
                sink_offset: 0.into(),
                length: length.into(),
                source_tag: header.key.into(),
                source_offset: header.address.into(),
            };
            self.send_whole(Rdmap::ReadRequest, request.as_bytes(), carry)?;
        } else {
            let [operand, compare] = words(*source);
            let (operation, mask) = match operation {
                Operation::FetchAdd => (AtomicRequest::FETCH_ADD, 0),
                _ => (AtomicRequest::COMPARE_SWAP, u64::MAX),
            };
            let request = AtomicRequest {
                operation: operation.into(),
                id: sequence.into(),
                tag: header.key.into(),
                offset: header.address.into(),
                add_or_swap: operand.into(),
                add_or_swap_mask: mask.into(),
                compare: compare.into(),
                compare_mask: u64::MAX.into(),
            };
            self.send_whole(Rdmap::AtomicRequest, request.as_bytes(), carry)?;
        }
        self.fetches.push_back(Fetch { first_psn: self.sent.psn, sequence, length, received: 0 });
        self.sent.psn += numbers(length.unwrap_or(8) as usize);
        Ok(())
    }
}
