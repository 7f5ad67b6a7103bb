//! The responder's part in invalidation, atomic writes, flushes and XRC.

use std::sync::atomic::{Ordering, fence};

use verbatim_wire::{Header, Operation, Position};

use super::fetch::{open, open_word};
use super::message::Message;
use super::transmit::ReplyData;
use super::{Responder, Violation};
use crate::adapter::Shared;
use crate::qp::{Context, psn};
use crate::{Access, Cause, Flush, Incoming, Memory, Payload, Remote, XrcPosition};

/// An atomic write or a flush is answered like a read of no bytes.
pub(super) const DONE: ReplyData =
    ReplyData::Read { next: Remote { address: 0, key: 0 }, left: 0, first: true, repeated: false };

pub(super) fn write_atomically<M: Memory>(
    packet: &Incoming<'_, M::Payload>,
    memory: &mut M,
    context: &Context,
    shared: &Shared,
) -> Result<ReplyData, Violation> {
    let word = open_word(packet.header, Access::REMOTE_WRITE, context, shared)?;
    let mut bytes = [0; 8];
    packet.payload.read(&mut bytes);
    memory.update(word, crate::Atomic::Write { value: u64::from_ne_bytes(bytes) });
    Ok(DONE)
}

pub(super) fn flush(
    header: &Header,
    context: &Context,
    shared: &Shared,
) -> Result<ReplyData, Violation> {
    let feth = header.immediate;
    let flush = Flush::unpack(feth).ok_or(Cause::UnknownFlush { feth }.invalid())?;
    let mut range = *header;
    if flush.whole_region {
        // Its first byte stands for it, since the key's rights are the same throughout.
        range.address = shared.keys.get(header.key).map_or(0, |entry| entry.region.iova);
        range.length = 1;
    }
    open(&range, (flush.access(), range.length), context, shared)?;
    // Earlier writes have been placed, so all that is left is to make them visible.
    fence(Ordering::SeqCst);
    Ok(DONE)
}

impl Responder {
    /// Takes the last packet of a send that names a window to invalidate.
    #[inline(never)]
    pub(super) fn take_invalidating_send<M: Memory>(
        &mut self,
        position: Position,
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
        context: &Context,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let (key, (pd, qp)) = (packet.header.immediate, context.holder());
        shared.keys.check_invalidation(pd, key, Some(qp)).map_err(Cause::forbidden)?;
        self.take_send(Operation::SendWithInvalidate, position, packet, memory, context, shared)?;
        shared.keys.unbind(key);
        Ok(())
    }

    pub fn position(&self) -> XrcPosition {
        XrcPosition::new(self.expected_psn(), self.sequence.msn)
    }

    /// Goes on from where another agent of the same XRC target has left off.
    pub fn take_over_at(&mut self, position: XrcPosition) {
        if position != self.position() {
            let sequence = &mut self.sequence;
            // The counter only ever grows, so that remembered atomics stay in order.
            sequence.expected +=
                u64::from(psn::on_wire(u64::from(position.psn()).wrapping_sub(sequence.expected)));
            (sequence.msn, sequence.message) = (position.msn(), Message::None);
            sequence.refused_up_to = None;
        }
    }
}
