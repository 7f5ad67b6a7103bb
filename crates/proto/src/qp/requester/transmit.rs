//! Turning requests into packets.

use verbatim_wire::{Header, MULTICAST_QP, Opcode, Operation, Position, Service};

use super::{Requester, sabotage};
use crate::adapter::Shared;
use crate::keys::Spans;
use crate::qp::send_queue::Request;
use crate::qp::{Broken, Context, TURN_BYTES, Turn, psn};
use crate::{
    Access, Action, Cause, Direct, Hop, Link, Offer, Outgoing, QpState, Remote, SendFlags, Source,
    Status,
};

/// Where packets get lost a read is asked for in pieces, since nothing else paces its replies.
const READ_PIECE_BYTES: usize = 64 * 1024;

/// Each packet counts for this much of a turn, on top of its payload.
pub(super) const PACKET_COST: usize = 64;

/// What came of trying to send one packet.
enum Step {
    Sent {
        bytes: usize,
        hop: Hop,
    },
    /// It must wait for replies.
    Wait,
    Blocked(Hop),
}

/// A request that cannot be sent.
struct Unsendable(Status, Cause);

impl Requester {
    #[inline]
    pub fn transmit(
        &mut self,
        link: &mut impl Link,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<Turn, Broken> {
        if !self.has_output() || self.watch.is_paused() {
            return Ok(Turn::Done);
        }
        if self.send_run(link, context, shared) {
            return Ok(Turn::Done);
        }
        let mut spent = 0;
        let turn = loop {
            let step = if context.spec.service == Service::Ud {
                self.send_datagram(link, context, shared)
            } else {
                self.send_segment(link, context, shared)
            };
            match step {
                Ok(Step::Sent { .. }) if !self.has_output() => break Turn::Done,
                Ok(Step::Sent { bytes, hop }) => {
                    spent += bytes + PACKET_COST;
                    if spent >= TURN_BYTES {
                        break Turn::Spent(hop);
                    }
                }
                Ok(Step::Wait) => break Turn::Done,
                Ok(Step::Blocked(hop)) => break Turn::Blocked(hop),
                // Its error comes in its place, after the completions of those before it.
                Err(_) if self.queue.sending != self.queue.completed => break Turn::Done,
                Err(unsendable) => return self.give_up(unsendable, context, shared),
            }
        };
        self.note_drained(context, shared);
        self.watch_over(context, shared);
        Ok(turn)
    }

    #[cold]
    fn give_up(
        &mut self,
        Unsendable(status, cause): Unsendable,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<Turn, Broken> {
        let broken = self.fail(status, cause, context, shared);
        if context.is_reliable() {
            return Err(broken);
        }
        context.attributes.state = QpState::SendError;
        self.flush(context, shared);
        Ok(Turn::Done)
    }

    /// Whether a request that has not begun must wait.
    #[inline(always)]
    fn is_held(&self, request: &Request, context: &Context) -> bool {
        let fenced = request.flags.contains(SendFlags::FENCE) && !self.flight.fetches.is_empty();
        let drained = context.attributes.state == QpState::SendDrained;
        let overtakes = context.spec.service == Service::Xrc && self.changes_srq();
        fenced || overtakes || drained && request.first_psn >= self.flight.sent
    }

    /// The `range` (offset, length) of the data of the request being sent.
    #[inline(always)]
    fn source<'a>(
        &'a self,
        range: (usize, usize),
        access: Access,
        spans: &'a mut Spans,
        context: &Context,
        shared: &Shared,
    ) -> Result<Source<'a>, Unsendable> {
        let index = self.queue.sending;
        if self.queue.requests.at(index).sge_count.is_none() {
            return Ok(Source::Bytes(&self.queue.inline.row(index, range.0 + range.1)[range.0..]));
        }
        shared
            .keys
            .local(context.spec.pd, self.queue.sges(index), range, access, spans)
            .map_err(|cause| Unsendable(Status::LocalProtection, cause))?;
        Ok(Source::Memory(spans))
    }

    #[inline(never)]
    fn send_datagram(
        &mut self,
        link: &mut impl Link,
        context: &Context,
        shared: &mut Shared,
    ) -> Result<Step, Unsendable> {
        let request = self.queue.requests.at(self.queue.sending);
        let to = self.queue.addressees.at(self.queue.sending);
        if self.is_held(request, context) {
            return Ok(Step::Wait);
        }
        if to.pd != context.spec.pd {
            return Err(Unsendable(Status::LocalOperation, Cause::ForeignAddressHandle));
        }
        let length = checked_length(request, to.path.route.mtu.into())?;
        let mut spans = Spans::new();
        let source = self.source((0, length), Access::empty(), &mut spans, context, shared)?;
        let multicast = to.path.route.destination.is_multicast();
        let header = Header {
            dest_qp: if multicast { MULTICAST_QP } else { to.qp_number },
            key: to.qkey,
            ..header(request, context.spec.service, Position::ONLY, self.flight.next, context)
        };
        let hop = link.offer(&to.path, header.dest_qp).hop;
        if link.send(&Outgoing { path: &to.path, header, source, length }).is_err() {
            return Ok(Step::Blocked(hop));
        }
        self.finish_unacknowledged(context, shared);
        Ok(Step::Sent { bytes: length, hop })
    }

    #[inline(always)]
    fn send_segment(
        &mut self,
        link: &mut impl Link,
        context: &Context,
        shared: &mut Shared,
    ) -> Result<Step, Unsendable> {
        let request = self.queue.requests.at(self.queue.sending);
        let (psn, mtu) = (self.flight.next, context.mtu());
        let first = psn == request.first_psn;
        if first && self.is_held(request, context) {
            return Ok(Step::Wait);
        }
        let total = checked_length(request, shared.limits.max_msg_sz)?;
        let offer = link.offer(&context.path, context.attributes.dest_qp);
        let mut flags = 0;
        let alone = self.queue.posted.wrapping_sub(self.queue.completed) == 1;
        if alone && request.action.is_one_sided() && first && psn == self.flight.sent {
            match self.try_directly(link, context, shared)? {
                Direct::Done => {
                    self.flight.after_direct = request.end_psn;
                    self.finish_unacknowledged(context, shared);
                    return Ok(Step::Sent { bytes: total, hop: offer.hop });
                }
                Direct::NeedsGrant => flags |= Header::WANTS_GRANT,
                Direct::Declined => {}
            }
        }
        if psn == self.flight.after_direct {
            flags |= Header::AFTER_DIRECT;
        }
        let offset = mtu.bytes(psn - request.first_psn);
        if request.action.fetches() {
            if request.action.is_local() {
                let done = self.work_locally(context, shared);
                let done = done.map_err(|cause| Unsendable(Status::WindowBind, cause))?;
                return Ok(if done { Step::Sent { bytes: 0, hop: offer.hop } } else { Step::Wait });
            }
            return self.send_fetch(link, offer, (offset, flags), context, shared);
        }

        let length = (total - offset).min(offer.segment as usize);
        let end = psn + mtu.packets(length);
        let position = Position { first, last: end == request.end_psn };
        if context.is_reliable() {
            let room = self.room(offer, context);
            if end > room && psn > self.flight.acknowledged {
                return Ok(Step::Wait);
            }
            if position.last || end >= room || self.window.wants_ack(psn, end) {
                flags |= Header::ACK_REQUEST;
            }
        }
        let mut spans = Spans::new();
        let source = self.source((offset, length), Access::empty(), &mut spans, context, shared)?;
        let mut header = header(request, context.spec.service, position, psn, context);
        header.flags |= flags;
        if !position.last && context.is_stream() {
            // Every DDP segment of a send says how the send ends.
            let invalidates = matches!(request.action, Action::SendInvalidate { .. });
            header.flags |= Header::INVALIDATES * u8::from(invalidates);
            header.flags |=
                Header::SOLICITED * u8::from(request.flags.contains(SendFlags::SOLICITED));
        }
        if link.send(&Outgoing { path: &context.path, header, source, length }).is_err() {
            return Ok(Step::Blocked(offer.hop));
        }
        if position.last && !context.is_reliable() {
            self.finish_unacknowledged(context, shared);
        } else {
            self.note_sent(end, position.last, offer, header.has(Header::ACK_REQUEST), shared);
        }
        Ok(Step::Sent { bytes: length, hop: offer.hop })
    }

    /// Asks for an atomic, or for a read from `offset` on.
    #[inline(never)]
    fn send_fetch(
        &mut self,
        link: &mut impl Link,
        offer: Offer,
        (offset, flags): (usize, u8),
        context: &Context,
        shared: &Shared,
    ) -> Result<Step, Unsendable> {
        let request = self.queue.requests.at(self.queue.sending);
        let psn = self.flight.next;
        let mut asked = request.length as usize - offset;
        if offer.lossy {
            // A repeated request must lie within the original, so pieces have fixed bounds.
            asked = asked.min(READ_PIECE_BYTES - offset % READ_PIECE_BYTES);
        }
        let end = psn + context.mtu().packets(asked);
        let busy = self.flight.fetches.len() >= context.attributes.max_rd_atomic.max(1).into();
        if busy || end > self.room(offer, context) && psn > self.flight.acknowledged {
            return Ok(Step::Wait);
        }
        self.source((offset, 0), Access::LOCAL_WRITE, &mut Spans::new(), context, shared)?;

        let mut header = header(request, context.spec.service, Position::ONLY, psn, context);
        header.flags |= flags | Header::ACK_REQUEST;
        header.address = header.address.wrapping_add(offset as u64);
        header.length = asked as u32;
        let (operands, count) = match request.action {
            Action::CompareSwap { compare, swap, .. } => ([swap, compare].map(u64::to_be_bytes), 2),
            Action::FetchAdd { add, .. } => ([add, 0].map(u64::to_be_bytes), 2),
            Action::AtomicWrite { bytes, .. } => {
                header.length = 8;
                ([bytes; 2], 1)
            }
            Action::Flush { length, .. } => {
                header.length = length;
                Default::default()
            }
            _ => Default::default(),
        };
        let bytes = operands[..count].as_flattened();
        let (source, length) = (Source::Bytes(bytes), bytes.len());
        if link.send(&Outgoing { path: &context.path, header, source, length }).is_err() {
            return Ok(Step::Blocked(offer.hop));
        }
        self.flight.fetches.push_back(end);
        self.note_sent(end, end == request.end_psn, offer, true, shared);
        Ok(Step::Sent { bytes: length, hop: offer.hop })
    }

    #[inline(never)]
    fn try_directly(
        &self,
        link: &mut impl Link,
        context: &Context,
        shared: &Shared,
    ) -> Result<Direct, Unsendable> {
        let request = self.queue.requests.at(self.queue.sending);
        let (remote, remote_access, local_access) = match request.action {
            Action::Write { remote, immediate: None } => {
                (remote, Access::REMOTE_WRITE, Access::empty())
            }
            Action::Read { remote } => (remote, Access::REMOTE_READ, Access::LOCAL_WRITE),
            _ => return Ok(Direct::Declined),
        };
        // The responder must still be able to tell the next packet from an old one.
        if request.length == 0 || request.end_psn - self.flight.heard_up_to >= psn::HALF / 2 {
            return Ok(Direct::Declined);
        }
        if shared.keys.any_marked(self.queue.sges(self.queue.sending)) {
            return Ok(Direct::Declined);
        }
        let mut spans = Spans::new();
        let range = (0, request.length as usize);
        let local = self.source(range, local_access, &mut spans, context, shared)?;
        let qps = (context.number, context.attributes.dest_qp);
        Ok(link.copy_directly(&context.path, qps, remote_access, remote, local))
    }

    /// The first sequence number that may not be sent yet.
    #[inline]
    fn room(&self, offer: Offer, context: &Context) -> u64 {
        // Its replies come in order, and it must not stop in the middle of a message.
        if context.is_stream() {
            return u64::MAX;
        }
        self.flight.acknowledged + if offer.lossy { self.window.size() } else { psn::HALF }
    }

    #[inline(always)]
    fn note_sent(&mut self, end: u64, last: bool, offer: Offer, answered: bool, shared: &Shared) {
        self.flight.next = end;
        self.watch.lossy = offer.lossy;
        if offer.lossy && answered {
            self.window.start_sample(end, end <= self.flight.sent, shared.now);
        }
        self.flight.sent = self.flight.sent.max(end);
        self.queue.sending = self.queue.sending.wrapping_add(last.into());
    }

    /// Completes the request being sent, which is the oldest and for which no reply will come.
    #[inline]
    fn finish_unacknowledged(&mut self, context: &Context, shared: &mut Shared) {
        let end = self.queue.requests.at(self.queue.sending).end_psn;
        (self.flight.acknowledged, self.flight.next, self.flight.sent) = (end, end, end);
        if !context.is_reliable() {
            self.flight.heard_up_to = end;
        }
        self.complete(Status::Success, context, shared);
    }
}

#[inline]
fn checked_length(request: &Request, limit: u32) -> Result<usize, Unsendable> {
    if request.length > limit.into() {
        let cause = Cause::MessageTooLong { length: request.length, limit };
        let (status, cause) =
            sabotage::doom(request.length).unwrap_or((Status::LocalLength, cause));
        return Err(Unsendable(status, cause));
    }
    Ok(request.length as usize)
}

#[inline(always)]
pub(super) fn header(
    request: &Request,
    service: Service,
    position: Position,
    psn: u64,
    context: &Context,
) -> Header {
    let (operation, remote, immediate) = match request.action {
        Action::Send { immediate: None } => (Operation::Send, Remote::default(), 0),
        Action::Send { immediate: Some(data) } => {
            (Operation::SendWithImmediate, Remote::default(), data)
        }
        Action::Write { remote, immediate: None } => (Operation::Write, remote, 0),
        Action::Write { remote, immediate: Some(data) } => {
            (Operation::WriteWithImmediate, remote, data)
        }
        Action::Read { remote } => (Operation::ReadRequest, remote, 0),
        Action::CompareSwap { remote, .. } => (Operation::CompareSwap, remote, 0),
        Action::FetchAdd { remote, .. } => (Operation::FetchAdd, remote, 0),
        Action::SendInvalidate { key } => (Operation::SendWithInvalidate, Remote::default(), key),
        Action::AtomicWrite { remote, .. } => (Operation::AtomicWrite, remote, 0),
        Action::Flush { remote, flush, .. } => (Operation::Flush, remote, flush.pack()),
        Action::Bind(_) | Action::Invalidate { .. } => unreachable!("these send nothing"),
    };
    let solicited = position.last && request.flags.contains(SendFlags::SOLICITED);
    Header {
        opcode: Opcode::new(service, operation, position),
        flags: if solicited { Header::SOLICITED } else { 0 },
        address: remote.address,
        key: remote.key,
        length: request.length as u32,
        immediate,
        acknowledgement: request.srq,
        ..context.header(operation, position, psn)
    }
}
