//! The requester: takes posted requests to the peer, and completes them in order.

mod extended;
mod reply;
mod run;
mod sabotage;
mod timer;
mod transmit;
mod window;

use std::collections::VecDeque;

use verbatim_wire::Service;

pub use self::sabotage::Sabotage;
use self::timer::Watch;
use self::window::Window;
use super::send_queue::{Addressee, Request, SendQueue};
use super::{Broken, Context, psn};
use crate::adapter::Shared;
use crate::cq::Slots;
use crate::keys::total_length;
use crate::{
    Action, Cause, Completion, Features, QpEvent, QpSpec, QpState, Refusal, SendFlags, SendRequest,
    SendSurvey, Sge, Status,
};

/// The data of a request being posted.
pub(crate) enum Data<'a, I> {
    Gather(&'a [Sge]),
    /// Pieces to copy now.
    Inline(I),
}

#[derive(Debug)]
pub(crate) struct Requester {
    queue: SendQueue,
    /// See [`Slots::epoch`].
    epoch: u32,
    flight: Flight,
    watch: Watch,
    window: Window,
    /// See [`Request::srq`].
    srq: u32,
    has_bound_windows: bool,
    bytes_posted: u64,
    /// The first request that injected faults have not had their chance at.
    shown: u32,
}

/// Where the sequence numbers stand: `acknowledged <= next <= sent <= assigned`.
#[derive(Debug, Default)]
struct Flight {
    /// The oldest that is not acknowledged.
    acknowledged: u64,
    /// The next to send. Recovery moves it back.
    next: u64,
    /// The first that was never sent.
    sent: u64,
    /// The first that no posted request has.
    assigned: u64,
    /// The one that follows direct copies, of which the responder knows nothing.
    after_direct: u64,
    /// How far the responder is known to have counted.
    heard_up_to: u64,
    /// Where each unanswered read or atomic request ends.
    fetches: VecDeque<u64>,
}

impl Requester {
    pub fn new(spec: &QpSpec, epoch: u32) -> Result<Self, Refusal> {
        Ok(Self {
            queue: SendQueue::new(spec)?,
            epoch,
            flight: Flight::default(),
            watch: Watch::default(),
            window: Window::default(),
            srq: 0,
            has_bound_windows: false,
            bytes_posted: 0,
            shown: 0,
        })
    }

    pub fn start(&mut self, first: u32) {
        let psn = psn::first(first);
        let flight = &mut self.flight;
        (flight.acknowledged, flight.next, flight.sent) = (psn, psn, psn);
        (flight.assigned, flight.heard_up_to) = (psn, psn);
    }

    pub fn reset(&mut self, epoch: u32) {
        self.queue.clear();
        self.shown = self.queue.posted;
        self.epoch = epoch;
        (self.has_bound_windows, self.bytes_posted) = (false, 0);
        self.flight = Flight::default();
        self.watch = Watch::default();
        self.window = Window::default();
    }

    pub fn next_psn(&self) -> u32 {
        psn::on_wire(self.flight.sent)
    }

    pub fn survey(&self) -> SendSurvey {
        let SendQueue { freed, completed, posted, .. } = self.queue;
        SendSurvey {
            completed,
            outstanding: posted.wrapping_sub(completed),
            unfreed: completed.wrapping_sub(freed),
            bytes_posted: self.bytes_posted,
            retries: self.watch.retries,
            rnr_retries: self.watch.rnr_retries,
        }
    }

    /// Changes with every packet sent.
    pub fn position(&self) -> u64 {
        self.flight.next
    }

    /// Whether some posted request has yet to go out whole.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.queue.sending != self.queue.posted
    }

    /// Whether a request has gone out in part.
    pub fn is_in_message(&self) -> bool {
        self.has_output() && self.flight.next > self.queue.requests.at(self.queue.sending).first_psn
    }

    /// Whether a request has started and not completed.
    pub fn is_draining(&self) -> bool {
        self.queue.oldest().is_some_and(|request| request.first_psn < self.flight.sent)
    }

    #[inline]
    pub fn note_drained(&self, context: &mut Context, shared: &mut Shared) {
        if context.attributes.notify_drained && !self.is_draining() {
            context.attributes.notify_drained = false;
            context.raise(QpEvent::Drained, shared);
        }
    }

    #[inline]
    pub fn free(&mut self, slots: Slots) {
        if slots.epoch == self.epoch {
            self.queue.freed = slots.end;
        }
    }

    #[inline(always)]
    pub fn post<'a>(
        &mut self,
        request: &SendRequest<'_>,
        data: Data<'_, impl Iterator<Item = &'a [u8]> + Clone>,
        context: &Context,
        shared: &mut Shared,
    ) -> Result<(), Refusal> {
        let (spec, state, index) = (&context.spec, context.attributes.state, self.queue.posted);
        if matches!(state, QpState::Reset | QpState::Init | QpState::ReadyToReceive) {
            return Err(Refusal::NotReady { state, needed: QpState::ReadyToSend });
        }
        if index.wrapping_sub(self.queue.freed) >= spec.capacity.max_send_wr {
            return Err(Refusal::SendQueueFull { depth: spec.capacity.max_send_wr });
        }
        let action = &request.action;
        if !action.suits(spec.service) {
            return Err(Refusal::WrongOpcode { kind: action.kind(), service: spec.service });
        }
        if !action.suits_streams() && context.is_stream() {
            let feature = "sends with immediate data, atomic writes or flushes, as it is iWARP";
            return Err(Refusal::Unsupported { feature });
        }
        let (length, sge_count) = self.store(data, action, spec)?;
        let packets = if spec.service == Service::Ud {
            let to = request.to.ok_or(Refusal::Missing { field: "wr.ud.ah" })?;
            // A Q_Key with its top bit set stands for the queue pair's own.
            let qkey = if to.qkey >> 31 == 0 { to.qkey } else { context.attributes.qkey };
            *self.queue.addressees.at_mut(index) =
                Addressee { path: *to.path, pd: to.pd, qp_number: to.qp_number, qkey };
            1
        } else if action.fetches() && !matches!(action, Action::Read { .. }) {
            let is_atomic = matches!(action, Action::CompareSwap { .. } | Action::FetchAdd { .. });
            shared.limits.features.need(if is_atomic {
                Features::ATOMICS
            } else {
                Features::FLUSH
            })?;
            extended::packets(action, length)? * context.mtu().packets(length as usize)
        } else {
            context.mtu().packets(length as usize)
        };

        let first_psn = self.flight.assigned;
        self.flight.assigned += packets;
        self.bytes_posted = self.bytes_posted.wrapping_add(length);
        let mut flags = request.flags;
        if spec.signal_all {
            flags |= SendFlags::SIGNALED;
        }
        let (id, end_psn) = (request.id, first_psn + packets);
        *self.queue.requests.at_mut(index) = Request {
            id,
            action: *action,
            length,
            first_psn,
            end_psn,
            srq: self.srq,
            flags,
            sge_count,
        };
        if self.queue.is_idle() {
            self.watch.note_progress();
        }
        self.queue.posted = index.wrapping_add(1);
        if matches!(state, QpState::SendError | QpState::Error) {
            self.flush(context, shared);
        }
        Ok(())
    }

    /// Keeps a request's data in the next slot. Returns its length and its number of entries.
    #[inline(always)]
    fn store<'a>(
        &mut self,
        data: Data<'_, impl Iterator<Item = &'a [u8]> + Clone>,
        action: &Action,
        spec: &QpSpec,
    ) -> Result<(u64, Option<u8>), Refusal> {
        match data {
            Data::Gather(sges) => {
                let limit = spec.capacity.max_send_sge;
                if sges.len() > limit as usize {
                    return Err(Refusal::TooManySges { count: sges.len(), limit });
                }
                self.queue.sges.store(self.queue.posted, sges);
                Ok((total_length(sges), Some(sges.len() as u8)))
            }
            Data::Inline(_) if action.fetches() => Err(Refusal::InlineFetch),
            Data::Inline(pieces) => {
                let length: usize = pieces.clone().map(<[u8]>::len).sum();
                let limit = spec.capacity.max_inline_data;
                if length > limit as usize {
                    return Err(Refusal::InlineTooLong { length, limit });
                }
                let mut room = self.queue.inline.row_mut(self.queue.posted, length);
                for piece in pieces {
                    let (filled, rest) = room.split_at_mut(piece.len());
                    filled.copy_from_slice(piece);
                    room = rest;
                }
                Ok((length as u64, None))
            }
        }
    }

    /// Completes the oldest request, which exists.
    #[inline(always)]
    fn complete(&mut self, status: Status, context: &Context, shared: &mut Shared) {
        let queue = &mut self.queue;
        let (index, end) = (queue.completed, queue.completed.wrapping_add(1));
        let request = queue.requests.at(index);
        queue.completed = end;
        if queue.sending == index {
            queue.sending = end;
        }
        if request.flags.contains(SendFlags::SIGNALED) || status != Status::Success {
            let completion = Completion {
                id: request.id,
                status,
                kind: request.action.kind(),
                length: request.length as u32,
                qp_number: context.number,
                ..Completion::default()
            };
            let slots = Slots { qp: context.id, epoch: self.epoch, end };
            shared.complete(context.spec.send_cq, (completion, Some(slots)), false);
        }
    }

    /// Completes the oldest request, which exists, with an error.
    #[cold]
    fn fail(
        &mut self,
        status: Status,
        cause: Cause,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Broken {
        let request = self.queue.requests.at(self.queue.completed);
        context.report(Some((request.id, request.action.kind(), status)), cause, shared);
        self.complete(status, context, shared);
        Broken
    }

    #[cold]
    pub fn flush(&mut self, context: &Context, shared: &mut Shared) {
        while !self.queue.is_idle() {
            self.complete(Status::Flushed, context, shared);
        }
        let flight = &mut self.flight;
        (flight.acknowledged, flight.next, flight.assigned) =
            (flight.sent, flight.sent, flight.sent);
        flight.fetches.clear();
    }

    /// Goes back to the oldest packet that is not acknowledged.
    fn rewind(&mut self) {
        self.flight.next = self.flight.acknowledged;
        self.flight.fetches.clear();
        self.queue.sending = self.queue.completed;
        self.window.forget_sample();
    }

    /// The network says that this connection's packets meet congestion.
    pub fn on_congestion(&mut self) {
        self.window.shrink(&self.flight);
    }
}
