//! Taking on reads and atomics, and answering requests that come a second time.

use verbatim_wire::{Header, Operation, Syndrome};

use super::message::{Message, check_mtu};
use super::transmit::{Reply, ReplyData};
use super::{Answer, Responder, Violation, extended};
use crate::adapter::Shared;
use crate::qp::Context;
use crate::{Access, Atomic, Cause, Incoming, Memory, Payload, Remote, Span};

/// The memory that a read or atomic names, if the peer may have it.
pub(super) fn open(
    header: &Header,
    (access, length): (Access, u32),
    context: &Context,
    shared: &Shared,
) -> Result<Span, Violation> {
    if !context.attributes.access.contains(access) {
        return Err(Cause::QpLacks(access).invalid());
    }
    if context.attributes.max_dest_rd_atomic == 0 {
        return Err(Cause::NoReadResources.invalid());
    }
    let limit = shared.limits.max_msg_sz;
    if length > limit {
        return Err(Cause::MessageTooLong { length: length.into(), limit }.invalid());
    }
    let at = Remote { address: header.address, key: header.key };
    shared.keys.remote(context.holder(), at, length, access).map_err(Cause::forbidden)
}

/// The aligned word that an atomic request names, ready to be changed.
pub(super) fn open_word(
    header: &Header,
    access: Access,
    context: &Context,
    shared: &Shared,
) -> Result<u64, Violation> {
    let misaligned = Cause::Misaligned { address: header.address }.invalid();
    if !header.address.is_multiple_of(8) {
        return Err(misaligned);
    }
    let word = open(header, (access, 8), context, shared)?;
    if !word.address.is_multiple_of(8) {
        return Err(misaligned);
    }
    Ok(shared.keys.reach(header.key, word, true).map_err(Cause::forbidden)?.address)
}

fn read_of(header: &Header, repeated: bool) -> ReplyData {
    let next = Remote { address: header.address, key: header.key };
    ReplyData::Read { next, left: header.length, first: true, repeated }
}

impl Responder {
    #[inline(never)]
    pub(super) fn take_fetch<M: Memory>(
        &mut self,
        operation: Operation,
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
        context: &Context,
        shared: &Shared,
    ) -> Result<(), Violation> {
        let (header, sequence) = (packet.header, &mut self.sequence);
        let (psn, depth) = (sequence.expected, usize::from(shared.limits.max_qp_rd_atom));
        if sequence.message != Message::None {
            return Err(Cause::OutOfPlace.invalid());
        }
        if sequence.replies.len() >= 2 * depth {
            return Err(Cause::TooManyReads.answered(Answer::Drop));
        }
        let length = packet.payload.length();
        let expected = match operation {
            Operation::ReadRequest | Operation::Flush => 0,
            Operation::AtomicWrite => 8,
            _ => 16,
        };
        if length != expected {
            return Err(Cause::WrongLength { length, mtu: context.attributes.path_mtu }.invalid());
        }
        let (data, packets) = if operation == Operation::ReadRequest {
            check_mtu(header.length as usize, packet.route, context)?;
            open(header, (Access::REMOTE_READ, header.length), context, shared)?;
            (read_of(header, false), context.mtu().packets(header.length as usize))
        } else if operation == Operation::AtomicWrite {
            (extended::write_atomically(packet, memory, context, shared)?, 1)
        } else if operation == Operation::Flush {
            (extended::flush(header, context, shared)?, 1)
        } else {
            let word = open_word(header, Access::REMOTE_ATOMIC, context, shared)?;
            let mut operands = [[0; 8]; 2];
            packet.payload.read(operands.as_flattened_mut());
            let atomic = match (operation, operands.map(u64::from_be_bytes)) {
                (Operation::FetchAdd, [add, _]) => Atomic::FetchAdd { add },
                (_, [swap, compare]) => Atomic::CompareSwap { compare, swap },
            };
            let original = memory.update(word, atomic);
            if sequence.atomics.len() >= depth {
                sequence.atomics.pop_front();
            }
            sequence.atomics.push_back((psn, original));
            (ReplyData::Atomic { original }, 1)
        };
        sequence.accept(packets, true);
        // The reply vouches for everything before it.
        sequence.acknowledgement = None;
        sequence.replies.push_back(Reply { psn, data });
        Ok(())
    }

    /// Answers a request that has been carried out before. Nothing here breaks the connection:
    /// the packet may be a stray copy from long ago.
    pub(super) fn repeat(
        &mut self,
        psn: u64,
        operation: Operation,
        header: &Header,
        context: &Context,
        shared: &Shared,
    ) {
        let sequence = &mut self.sequence;
        let data = match operation {
            Operation::ReadRequest => {
                let end = psn + context.mtu().packets(header.length as usize);
                let reaches_further = end > sequence.expected;
                if open(header, (Access::REMOTE_READ, header.length), context, shared).is_err()
                    || reaches_further && sequence.message != Message::None
                {
                    return;
                }
                if reaches_further {
                    // The requester first asked for a smaller piece of the same read.
                    sequence.accept(end - sequence.expected, false);
                }
                read_of(header, true)
            }
            Operation::AtomicWrite | Operation::Flush => extended::DONE,
            Operation::CompareSwap | Operation::FetchAdd => {
                let Ok(index) = sequence.atomics.binary_search_by_key(&psn, |done| done.0) else {
                    return;
                };
                ReplyData::Atomic { original: sequence.atomics[index].1 }
            }
            _ => {
                sequence.acknowledgement.get_or_insert((sequence.expected - 1, Syndrome::Ack));
                return;
            }
        };
        // The requester has gone back to here, and will ask again for all that follows.
        sequence.replies.retain(|reply| reply.psn < psn);
        if sequence.replies.len() < 2 * usize::from(shared.limits.max_qp_rd_atom) {
            sequence.replies.push_back(Reply { psn, data });
        }
    }
}
