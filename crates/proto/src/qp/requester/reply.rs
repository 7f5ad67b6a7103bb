//! What the requester makes of acknowledgements and returned data.

use verbatim_wire::{Nak, Operation, Syndrome};

use super::Requester;
use crate::adapter::Shared;
use crate::keys::Spans;
use crate::qp::responder::{scatter, scatter_bytes};
use crate::qp::{Broken, Context, psn};
use crate::{Access, Action, Cause, Incoming, Memory, Payload, Status};

impl Requester {
    #[inline(always)]
    pub fn reply<M: Memory>(
        &mut self,
        operation: Operation,
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<(), Broken> {
        let psn = psn::widen(packet.header.psn, self.flight.acknowledged);
        if !(self.flight.acknowledged..self.flight.sent).contains(&psn) {
            return Ok(());
        }
        let syndrome = Syndrome::of(packet.header.acknowledgement);
        let is_ack = operation == Operation::Acknowledge && syndrome == Some(Syndrome::Ack);
        // Any reply vouches for everything before it.
        if !self.acknowledge(psn + u64::from(is_ack), context, shared) {
            self.replies_were_lost();
        } else if operation != Operation::Acknowledge {
            self.take_data(operation, packet, memory, context, shared)?;
        } else if let Some(syndrome) = syndrome.filter(|_| !is_ack) {
            self.take_nak(syndrome, context, shared)?;
        }
        self.note_drained(context, shared);
        Ok(())
    }

    /// Completes what lies before `end`. False if a read or atomic there still lacks its data.
    #[inline(always)]
    fn acknowledge(&mut self, end: u64, context: &mut Context, shared: &mut Shared) -> bool {
        let mut reached = self.flight.acknowledged;
        while reached < end {
            self.queue.pass_unsignalled(end, &mut reached);
            let Some(request) =
                self.queue.oldest().filter(|it| reached < end && !it.action.fetches())
            else {
                break;
            };
            reached = end.min(request.end_psn);
            if reached == request.end_psn {
                self.complete(Status::Success, context, shared);
            }
        }
        if reached > self.flight.acknowledged {
            self.advance(reached, context, shared);
        }
        reached == end
    }

    #[inline(always)]
    fn advance(&mut self, to: u64, context: &mut Context, shared: &mut Shared) {
        let flight = &mut self.flight;
        let newly = to - flight.acknowledged;
        (flight.acknowledged, flight.heard_up_to) = (to, to);
        flight.next = flight.next.max(to);
        while flight.fetches.front().is_some_and(|&end| end <= to) {
            flight.fetches.pop_front();
        }
        if self.watch.lossy {
            self.window.on_acknowledged(newly, flight, shared.now);
            if let Some(rest) = self.window.rest().filter(|_| flight.next == to) {
                self.watch.pause_for(rest, context, shared);
            }
        }
        self.watch.note_acknowledged();
        context.explanation = None;
    }

    #[cold]
    fn replies_were_lost(&mut self) {
        // Every later reply of the same pass shows the same gap.
        if self.watch.begin_recovery() {
            self.window.shrink(&self.flight);
            self.rewind();
        }
    }

    /// Places a reply's data, which belongs at the oldest unacknowledged sequence number.
    #[inline(never)]
    fn take_data<M: Memory>(
        &mut self,
        operation: Operation,
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<(), Broken> {
        let (index, psn, mtu) = (self.queue.completed, self.flight.acknowledged, context.mtu());
        let request = self.queue.requests.at(index);
        let (offset, length) = (mtu.bytes(psn - request.first_psn), packet.payload.length());
        let left = request.length as usize - offset;
        let expected = match request.action {
            Action::Read { .. } | Action::AtomicWrite { .. } | Action::Flush { .. } => {
                Some(Operation::ReadResponse)
            }
            action => action.fetches().then_some(Operation::AtomicAcknowledge),
        };
        if expected != Some(operation) || length != left && !(length < left && mtu.fills(length)) {
            return Err(self.fail(Status::BadResponse, Cause::BadResponse, context, shared));
        }
        let (sges, mut spans) = (self.queue.sges(index), Spans::new());
        let range = (offset, length);
        if let Err(cause) =
            shared.keys.local(context.spec.pd, sges, range, Access::LOCAL_WRITE, &mut spans)
        {
            return Err(self.fail(Status::LocalProtection, cause, context, shared));
        }
        if operation == Operation::ReadResponse {
            scatter(memory, &spans, packet.payload);
        } else {
            let mut original = [0; 8];
            packet.payload.read(&mut original);
            scatter_bytes(memory, &spans, &u64::from_be_bytes(original).to_ne_bytes());
        }
        if length == left {
            self.complete(Status::Success, context, shared);
        }
        self.advance(psn + mtu.packets(length), context, shared);
        Ok(())
    }

    /// Acts on a refusal of the oldest unacknowledged packet.
    #[cold]
    fn take_nak(
        &mut self,
        syndrome: Syndrome,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<(), Broken> {
        let status = match syndrome {
            Syndrome::Ack => return Ok(()),
            Syndrome::NotReady { timer } => return self.pause(timer, context, shared),
            Syndrome::Nak(Nak::Sequence) => {
                if self.watch.begin_recovery() {
                    self.spend_retry(context, shared)?;
                }
                self.window.shrink(&self.flight);
                self.rewind();
                return Ok(());
            }
            Syndrome::Nak(Nak::InvalidRequest) => Status::RemoteInvalidRequest,
            Syndrome::Nak(Nak::RemoteAccess) => Status::RemoteAccess,
            Syndrome::Nak(Nak::RemoteOperation) => Status::RemoteOperation,
        };
        Err(self.fail(status, Cause::Refused, context, shared))
    }
}
