//! The responder: carries out a peer's requests in sequence, each exactly once.

mod extended;
mod fetch;
mod message;
mod transmit;

use std::cmp::Ordering;
use std::collections::VecDeque;

use verbatim_wire::{Header, Nak, Operation, Position, Service, Syndrome};

use self::message::{Claimed, Message};
pub(super) use self::message::{scatter, scatter_bytes};
use self::transmit::Reply;
use super::{Broken, Context, psn};
use crate::adapter::Shared;
use crate::receive_queue::ReceiveQueue;
use crate::{
    Cause, Completion, CompletionKind, Incoming, Memory, Payload, QpEvent, QpSpec, QpState,
    Refusal, Sge, Status,
};

/// A request that is not carried out.
pub(crate) struct Violation {
    pub cause: Cause,
    answer: Answer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    /// Nothing is wrong with the connection.
    Drop,
    /// RC says so and breaks; UC and UD drop the message.
    Nak(Nak),
    /// The receive in use is at fault, and completes with this status.
    BadReceive(Status),
}

impl Cause {
    fn answered(self, answer: Answer) -> Violation {
        Violation { cause: self, answer }
    }

    fn invalid(self) -> Violation {
        self.answered(Answer::Nak(Nak::InvalidRequest))
    }

    fn forbidden(self) -> Violation {
        self.answered(Answer::Nak(Nak::RemoteAccess))
    }
}

#[derive(Debug)]
pub(crate) struct Responder {
    /// Unused with a shared receive queue.
    receives: ReceiveQueue,
    /// The receive that the message in progress fills, and its scatter list.
    claimed: Option<Claimed>,
    claimed_sges: Vec<Sge>,
    sequence: Sequence,
}

/// The part of the responder that a reset clears.
#[derive(Debug, Default)]
struct Sequence {
    expected: u64,
    /// Messages completed, for the AETH.
    msn: u32,
    message: Message,
    /// Once a gap or a missing receive has been reported: the last packet seen since.
    refused_up_to: Option<u64>,
    established: bool,
    /// Whether the peer was ever given leave to skip sequence numbers by copying directly.
    ever_granted: bool,
    /// Data owed to the peer, in order.
    replies: VecDeque<Reply>,
    /// The acknowledgement that follows those.
    acknowledgement: Option<(u64, Syndrome)>,
    /// What recent atomics returned, so that a repeated one does not run again.
    atomics: VecDeque<(u64, u64)>,
}

impl Responder {
    pub fn new(spec: &QpSpec) -> Result<Self, Refusal> {
        let capacity = &spec.capacity;
        Ok(Self {
            receives: ReceiveQueue::new(spec.pd, capacity.max_recv_wr, capacity.max_recv_sge)?,
            claimed: None,
            claimed_sges: Vec::new(),
            sequence: Sequence::default(),
        })
    }

    pub fn start(&mut self, first: u32) {
        self.sequence.expected = psn::first(first);
    }

    pub fn reset(&mut self) {
        self.receives.clear();
        self.claimed = None;
        self.sequence = Sequence::default();
    }

    pub fn receives(&self) -> &ReceiveQueue {
        &self.receives
    }

    pub fn expected_psn(&self) -> u32 {
        psn::on_wire(self.sequence.expected)
    }

    pub fn note_granted(&mut self) {
        self.sequence.ever_granted = true;
    }

    /// Stops reading memory for the peer. An acknowledgement that was due still goes out.
    pub fn abandon_replies(&mut self) {
        if !std::mem::take(&mut self.sequence.replies).is_empty() {
            self.sequence.acknowledgement = None;
        }
    }

    #[inline(always)]
    pub fn post(
        &mut self,
        id: u64,
        sges: &[Sge],
        context: &Context,
        shared: &mut Shared,
    ) -> Result<(), Refusal> {
        let state = context.attributes.state;
        if context.spec.srq.is_some() || context.spec.service == Service::Xrc {
            return Err(Refusal::UsesSrq);
        }
        if state == QpState::Reset {
            return Err(Refusal::NotReady { state, needed: QpState::Init });
        }
        self.receives.post(id, sges)?;
        if state == QpState::Error {
            self.flush(context, shared);
        }
        Ok(())
    }

    #[cold]
    pub fn flush(&mut self, context: &Context, shared: &mut Shared) {
        let claimed = self.claimed.take().map(|claimed| claimed.id);
        let posted = std::iter::from_fn(|| self.receives.take().map(|(id, _)| id));
        for id in claimed.into_iter().chain(posted) {
            complete_in_error(id, Status::Flushed, context, shared);
        }
    }

    #[inline(always)]
    pub(super) fn request<M: Memory>(
        &mut self,
        operation: Operation,
        position: Position,
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let (header, sequence) = (packet.header, &mut self.sequence);
        if context.spec.service == Service::Ud {
            return self.take_datagram(operation, packet, memory, context, shared);
        }
        if !sequence.established {
            if context.spec.service == Service::Xrc && context.spec.srq.is_none() {
                return Err(Cause::NotXrcTarget { number: context.number }.answered(Answer::Drop));
            }
            sequence.established = true;
            if context.attributes.state == QpState::ReadyToReceive {
                context.raise(QpEvent::Established, shared);
            }
        }
        let psn = psn::widen(header.psn, sequence.expected);
        if psn != sequence.expected && !sequence.resumes_at(psn, position, header, context) {
            return Err(self.out_of_sequence(psn, operation, packet, context, shared));
        }
        if position.first && !context.is_reliable() {
            // The end of the last message was lost. Its receive serves the next.
            sequence.message = Message::None;
        }
        match operation {
            Operation::Send | Operation::SendWithImmediate => {
                self.take_send(operation, position, packet, memory, context, shared)?;
            }
            Operation::Write | Operation::WriteWithImmediate => {
                self.take_write(operation, position, packet, memory, context, shared)?;
            }
            Operation::SendWithInvalidate => {
                self.take_invalidating_send(position, packet, memory, context, shared)?;
            }
            _ => return self.take_fetch(operation, packet, memory, context, shared),
        }
        let sequence = &mut self.sequence;
        sequence.accept(context.mtu().packets(packet.payload.length()), position.last);
        if header.has(Header::ACK_REQUEST) && context.is_reliable() {
            sequence.acknowledgement = Some((sequence.expected - 1, Syndrome::Ack));
        }
        Ok(())
    }

    #[cold]
    fn out_of_sequence<P: Payload + ?Sized>(
        &mut self,
        psn: u64,
        operation: Operation,
        packet: &Incoming<'_, P>,
        context: &Context,
        shared: &Shared,
    ) -> Violation {
        let sequence = &mut self.sequence;
        let (actual, expected) = (packet.header.psn, psn::on_wire(sequence.expected));
        let mut cause = Cause::WrongPsn { actual, expected };
        match psn.cmp(&sequence.expected) {
            _ if !context.is_reliable() => sequence.message = Message::None,
            Ordering::Less => {
                // Before any message, a low number is a mistake and not a repeat.
                if sequence.msn != 0 || sequence.message != Message::None {
                    cause = Cause::Duplicate;
                }
                self.repeat(psn, operation, packet.header, context, shared);
            }
            // One NAK for each pass of the requester's that lacks the expected packet.
            _ => {
                if sequence.refused_up_to.replace(psn).is_none_or(|last| psn < last) {
                    let nak = (sequence.expected, Syndrome::Nak(Nak::Sequence));
                    sequence.acknowledgement = Some(nak);
                }
            }
        }
        cause.answered(Answer::Drop)
    }

    /// Answers a request that was not carried out.
    #[cold]
    pub(super) fn turn_away(
        &mut self,
        &Violation { cause, answer }: &Violation,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<(), Broken> {
        let (sequence, reliable) = (&mut self.sequence, context.is_reliable());
        let nak = match answer {
            Answer::Drop => {
                if reliable && cause == Cause::NoReceive {
                    let timer = context.attributes.min_rnr_timer;
                    sequence.acknowledgement =
                        Some((sequence.expected, Syndrome::NotReady { timer }));
                    sequence.refused_up_to = Some(sequence.expected);
                }
                return Ok(());
            }
            Answer::Nak(_) if !reliable => {
                sequence.message = Message::None;
                return Ok(());
            }
            Answer::Nak(nak) => {
                let access = nak == Nak::RemoteAccess;
                let event = if access { QpEvent::AccessViolation } else { QpEvent::InvalidRequest };
                context.raise(event, shared);
                context.report(None, cause, shared);
                nak
            }
            Answer::BadReceive(status) => {
                sequence.message = Message::None;
                if let Some(Claimed { id, .. }) = self.claimed.take() {
                    context.report(Some((id, CompletionKind::Receive, status)), cause, shared);
                    complete_in_error(id, status, context, shared);
                }
                match status {
                    // Anyone can send a long datagram, so that must not end the queue pair.
                    Status::LocalLength if !reliable => return Ok(()),
                    Status::LocalLength => Nak::InvalidRequest,
                    _ => Nak::RemoteOperation,
                }
            }
        };
        sequence.acknowledgement = reliable.then_some((sequence.expected, Syndrome::Nak(nak)));
        Err(Broken)
    }
}

impl Sequence {
    /// Takes `psn` as the expected number, if the requester may jump to it.
    #[cold]
    fn resumes_at(&mut self, psn: u64, at: Position, header: &Header, context: &Context) -> bool {
        let after_direct = header.has(Header::AFTER_DIRECT) && self.ever_granted;
        let resumes = at.first && (!context.is_reliable() || after_direct && psn > self.expected);
        if resumes {
            self.expected = if context.is_reliable() { psn } else { psn::first(header.psn) };
        }
        resumes
    }

    #[inline]
    fn accept(&mut self, packets: u64, ends_message: bool) {
        if self.refused_up_to.take().is_some() {
            // A NAK that has not left yet is out of date, but it vouched for what came before.
            self.acknowledgement = self.acknowledgement.map(|_| (self.expected - 1, Syndrome::Ack));
        }
        self.expected += packets;
        self.msn = self.msn.wrapping_add(ends_message.into());
    }
}

fn complete_in_error(id: u64, status: Status, context: &Context, shared: &mut Shared) {
    let completion = Completion {
        id,
        status,
        kind: CompletionKind::Receive,
        qp_number: context.number,
        ..Completion::default()
    };
    shared.complete(context.spec.receive_cq, (completion, None), false);
}
