//! Placing the data of sends, writes and datagrams.

use verbatim_wire::{GRH_LENGTH, Header, Operation, Position, Route, Sender};

use super::{Answer, Responder, Violation};
use crate::adapter::Shared;
use crate::keys::{Spans, total_length};
use crate::qp::Context;
use crate::{
    Access, AsyncEvent, Cause, Completion, CompletionKind, Event, Incoming, Memory, Payload, PdId,
    Remote, Span, Status,
};

/// The message in progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Message {
    #[default]
    None,
    Send {
        placed: usize,
    },
    Write {
        next: Remote,
        left: u32,
        total: u32,
    },
}

/// A receive taken from its queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claimed {
    pub id: u64,
    pd: PdId,
    room: u64,
}

/// Spreads a whole payload over `spans`.
#[inline(always)]
pub(in crate::qp) fn scatter<M: Memory>(memory: &mut M, spans: &[Span], payload: &M::Payload) {
    let mut offset = 0;
    for &span in spans {
        memory.place(span, payload, offset);
        offset += span.length;
    }
}

pub(in crate::qp) fn scatter_bytes(memory: &mut impl Memory, spans: &[Span], mut bytes: &[u8]) {
    for span in spans {
        let (here, rest) = bytes.split_at(span.length);
        memory.write(span.address, here);
        bytes = rest;
    }
}

/// Refuses `length` bytes unless both ends cut them into the same packets.
#[inline]
pub(super) fn check_mtu(length: usize, route: &Route, context: &Context) -> Result<(), Violation> {
    let (sender, receiver) = (route.mtu, context.attributes.path_mtu);
    if sender != receiver && sender != 0 && length > sender.min(receiver).into() {
        return Err(Cause::WrongMtu { sender, receiver }.invalid());
    }
    Ok(())
}

/// The payload's length, if a packet at `position` may have it.
#[inline(always)]
fn checked_length<P: Payload + ?Sized>(
    packet: &Incoming<'_, P>,
    position: Position,
    context: &Context,
) -> Result<usize, Violation> {
    let (length, mtu) = (packet.payload.length(), context.attributes.path_mtu);
    check_mtu(length, packet.route, context)?;
    let is_train = packet.route.mtu != 0;
    if length > mtu.into() && !is_train || !position.last && !context.mtu().fills(length) {
        return Err(Cause::WrongLength { length, mtu }.invalid());
    }
    Ok(length)
}

impl Responder {
    /// Goes back into a write of `total` bytes, all placed, so that immediate data can end it.
    pub fn reopen_write(&mut self, total: u32) {
        self.sequence.message = Message::Write { next: Remote::default(), left: 0, total };
    }

    /// Makes sure that a receive is at hand.
    #[inline(always)]
    fn claim(&mut self, context: &Context, shared: &mut Shared) -> Result<Claimed, Violation> {
        if let Some(claimed) = self.claimed {
            return Ok(claimed);
        }
        let queue = match context.spec.srq {
            None => &mut self.receives,
            Some(id) => {
                let srq = &mut shared.srqs[id.0 as usize];
                if (1..=srq.limit).contains(&srq.queue.count()) {
                    srq.limit = 0;
                    shared.events.push_back(Event::Async(AsyncEvent::SrqLimit(id)));
                }
                &mut srq.queue
            }
        };
        let pd = queue.pd;
        let (id, sges) = queue.take().ok_or(Cause::NoReceive.answered(Answer::Drop))?;
        self.claimed_sges.clear();
        match sges {
            [only] => self.claimed_sges.push(*only),
            many => self.claimed_sges.extend_from_slice(many),
        }
        Ok(*self.claimed.insert(Claimed { id, pd, room: total_length(sges) }))
    }

    /// Adds to `spans` the `range` (offset, length) of the claimed receive.
    #[inline(always)]
    fn open(
        &self,
        Claimed { pd, room, .. }: Claimed,
        range: (usize, usize),
        spans: &mut Spans,
        shared: &Shared,
    ) -> Result<(), Violation> {
        let length = (range.0 + range.1) as u64;
        if length > room.min(u32::MAX.into()) {
            let cause = Cause::ReceiveTooSmall { length, room };
            return Err(cause.answered(Answer::BadReceive(Status::LocalLength)));
        }
        (shared.keys.local(pd, &self.claimed_sges, range, Access::LOCAL_WRITE, spans))
            .map_err(|cause| cause.answered(Answer::BadReceive(Status::LocalProtection)))
    }

    /// Completes the claimed receive, given as `id`, with a message of `length` bytes.
    #[inline(always)]
    fn deliver(
        &mut self,
        (id, length): (u64, u32),
        operation: Operation,
        (header, sender): (&Header, Sender),
        context: &Context,
        shared: &mut Shared,
    ) {
        self.claimed = None;
        let is_write = operation == Operation::WriteWithImmediate;
        let is_datagram = context.spec.service == crate::Service::Ud;
        let completion = Completion {
            id,
            status: Status::Success,
            kind: if is_write { CompletionKind::ReceiveWrite } else { CompletionKind::Receive },
            length,
            immediate: (operation != Operation::Send).then_some(header.immediate),
            qp_number: context.number,
            source_qp: if is_datagram { header.source_qp } else { context.attributes.dest_qp },
            sender,
            invalidated: operation == Operation::SendWithInvalidate,
        };
        shared.complete(context.spec.receive_cq, (completion, None), header.has(Header::SOLICITED));
    }

    #[inline(always)]
    pub(super) fn take_send<M: Memory>(
        &mut self,
        operation: Operation,
        position: Position,
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
        context: &Context,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let length = checked_length(packet, position, context)?;
        let offset = match self.sequence.message {
            Message::None if position.first => 0,
            Message::Send { placed } if !position.first => placed,
            _ => return Err(Cause::OutOfPlace.invalid()),
        };
        let claimed = self.claim(context, shared)?;
        let mut spans = Spans::new();
        self.open(claimed, (offset, length), &mut spans, shared)?;
        scatter(memory, &spans, packet.payload);
        let placed = offset + length;
        if position.last {
            self.sequence.message = Message::None;
            let from = (packet.header, Sender::of_message(packet.route));
            self.deliver((claimed.id, placed as u32), operation, from, context, shared);
        } else {
            self.sequence.message = Message::Send { placed };
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn take_write<M: Memory>(
        &mut self,
        operation: Operation,
        position: Position,
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
        context: &Context,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let (header, length) = (packet.header, checked_length(packet, position, context)?);
        let (at, left, total) = match self.sequence.message {
            Message::None if position.first => {
                (Remote { address: header.address, key: header.key }, header.length, header.length)
            }
            Message::Write { next, left, total } if !position.first => (next, left, total),
            _ => return Err(Cause::OutOfPlace.invalid()),
        };
        if !context.attributes.access.contains(Access::REMOTE_WRITE) {
            return Err(Cause::QpLacks(Access::REMOTE_WRITE).invalid());
        }
        if length > left as usize || position.last != (length == left as usize) {
            return Err(Cause::WrongLength { length, mtu: context.attributes.path_mtu }.invalid());
        }
        // All that is left is checked, so that a bad range changes no byte.
        let rest = (shared.keys.remote(context.holder(), at, left, Access::REMOTE_WRITE))
            .map_err(Cause::forbidden)?;
        let piece =
            shared.keys.reach(at.key, Span { length, ..rest }, true).map_err(Cause::forbidden)?;
        let claimed = match operation {
            Operation::WriteWithImmediate => Some(self.claim(context, shared)?),
            _ => None,
        };
        if length > 0 {
            memory.place(piece, packet.payload, 0);
        }
        self.sequence.message = if position.last {
            Message::None
        } else {
            let next = Remote { address: at.address + length as u64, ..at };
            Message::Write { next, left: left - length as u32, total }
        };
        if let Some(claimed) = claimed {
            let from = (header, Sender::of_message(packet.route));
            self.deliver((claimed.id, total), operation, from, context, shared);
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn take_datagram<M: Memory>(
        &mut self,
        operation: Operation,
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
        context: &Context,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let length = packet.payload.length();
        if length > verbatim_wire::MTU_MAX.into() {
            return Err(Cause::WrongLength { length, mtu: verbatim_wire::MTU_MAX }.invalid());
        }
        let claimed = self.claim(context, shared)?;
        let (mut front, mut back) = (Spans::new(), Spans::new());
        self.open(claimed, (GRH_LENGTH, length), &mut back, shared)?;
        self.open(claimed, (0, GRH_LENGTH), &mut front, shared)?;
        let with_immediate = operation == Operation::SendWithImmediate;
        let sender = Sender::of_datagram(packet.route);
        if sender.has_grh() {
            scatter_bytes(
                memory,
                &front,
                &verbatim_wire::grh(packet.route, length, with_immediate),
            );
        }
        scatter(memory, &back, packet.payload);
        let received = (claimed.id, (GRH_LENGTH + length) as u32);
        self.deliver(received, operation, (packet.header, sender), context, shared);
        Ok(())
    }
}
