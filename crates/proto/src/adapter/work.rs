//! Posting requests and polling for their completions.

use std::iter::Empty;

use super::{Adapter, Shared};
use crate::qp::{Data, Qp};
use crate::{Completion, CqId, QpId, Refusal, SendRequest, Sge, SrqId, Time};

/// A queue pair's queues, open for requests.
pub struct Posting<'a> {
    qp: &'a mut Qp,
    shared: &'a mut Shared,
}

impl Posting<'_> {
    #[inline(always)]
    pub fn send(&mut self, request: &SendRequest<'_>, sges: &[Sge]) -> Result<(), Refusal> {
        let data = Data::<Empty<_>>::Gather(sges);
        self.qp.requester.post(request, data, &self.qp.context, self.shared)
    }

    /// Posts a request whose data is copied now, and needs no key.
    #[inline]
    pub fn send_inline<'a>(
        &mut self,
        request: &SendRequest<'_>,
        pieces: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Result<(), Refusal> {
        self.qp.requester.post(request, Data::Inline(pieces), &self.qp.context, self.shared)
    }

    /// Names the shared receive queue that an XRC queue pair's next requests are for.
    #[inline]
    pub fn aim_at(&mut self, srq_number: u32) {
        self.qp.requester.aim_at(srq_number);
    }

    /// Lets `post` add sends, and takes them all back if it fails.
    #[inline]
    pub fn all_or_none(
        &mut self,
        post: impl FnOnce(&mut Self) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let before = self.qp.requester.posted();
        post(self).inspect_err(|_| self.qp.requester.take_back(before))
    }

    #[inline(always)]
    pub fn receive(&mut self, id: u64, sges: &[Sge]) -> Result<(), Refusal> {
        self.qp.responder.post(id, sges, &self.qp.context, self.shared)
    }
}

impl Adapter {
    /// Opens a queue pair for posting. Sends leave with the next [`Adapter::ring_doorbell`].
    #[inline]
    pub fn post(&mut self, id: QpId) -> Posting<'_> {
        Posting { qp: &mut self.qps[id.0 as usize], shared: &mut self.shared }
    }

    /// Lets injected faults pick among the requests posted since the last call. `choose` gets the
    /// kind of each, whether it is signaled, and its path.
    pub fn sabotage_new_requests(
        &mut self,
        id: QpId,
        choose: impl FnMut(crate::CompletionKind, bool, &crate::Path) -> Option<crate::Sabotage>,
    ) {
        let qp = &mut self.qps[id.0 as usize];
        qp.requester.sabotage_new(&qp.context, choose);
    }

    #[inline]
    pub fn post_shared(&mut self, srq: SrqId, id: u64, sges: &[Sge]) -> Result<(), Refusal> {
        self.srq(srq).queue.post(id, sges)
    }

    #[inline]
    pub fn completions_waiting(&self, cq: CqId) -> usize {
        self.shared.cqs[cq.0 as usize].count()
    }

    /// Hands `each` up to `most` completions, with their places, and returns how many.
    #[inline(always)]
    pub fn poll(
        &mut self,
        cq: CqId,
        most: usize,
        mut each: impl FnMut(usize, &Completion),
    ) -> Result<usize, Refusal> {
        let cq = &mut self.shared.cqs[cq.0 as usize];
        for count in 0..most {
            let Some((completion, slots)) = cq.pop() else {
                return if count == 0 && cq.overran { Err(Refusal::CqOverran) } else { Ok(count) };
            };
            if let Some(slots) = *slots
                && let Some(qp) = self.qps.get_mut(slots.qp.0 as usize)
            {
                qp.requester.free(slots);
            }
            each(count, completion);
        }
        Ok(most)
    }

    /// Has a queue read `clock` for each completion from now on.
    pub fn stamp_completions(&mut self, cq: CqId, clock: fn() -> Time) {
        self.cq(cq).stamp_with(clock);
    }

    /// When the completion that was just polled came, if its queue keeps that.
    #[inline]
    pub fn last_stamp(&self, cq: CqId) -> Option<Time> {
        self.shared.cqs[cq.0 as usize].last_stamp()
    }

    /// Asks for one [`Event::Notify`](crate::Event::Notify) at the next completion, or at the next
    /// that is solicited or an error.
    pub fn arm(&mut self, cq: CqId, solicited_only: bool) {
        self.cq(cq).arm(solicited_only);
    }
}
