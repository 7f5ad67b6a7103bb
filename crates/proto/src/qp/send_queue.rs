//! Posted send requests, from their posting until their completion is polled.

use verbatim_wire::Service;

use crate::ring::Ring;
use crate::{Action, Path, PdId, QpSpec, Refusal, SendFlags, Sge};

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub id: u64,
    pub action: Action,
    pub length: u64,
    pub first_psn: u64,
    /// The sequence number after its last.
    pub end_psn: u64,
    /// On XRC, the number of the shared receive queue that it is for.
    pub srq: u32,
    pub flags: SendFlags,
    /// `None` if the data is inline.
    pub sge_count: Option<u8>,
}

/// A copy of a datagram's destination: the address handle may go before the datagram does.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Addressee {
    pub path: Path,
    pub pd: PdId,
    pub qp_number: u32,
    pub qkey: u32,
}

/// Four counters chase each other: `freed <= completed <= sending <= posted`.
#[derive(Debug)]
pub(super) struct SendQueue {
    pub requests: Ring<Request>,
    pub sges: Ring<Sge>,
    pub inline: Ring<u8>,
    pub addressees: Ring<Addressee>,
    pub freed: u32,
    pub completed: u32,
    pub sending: u32,
    pub posted: u32,
}

impl SendQueue {
    pub fn new(spec: &QpSpec) -> Result<Self, Refusal> {
        let depth = spec.capacity.max_send_wr;
        let blank = Request {
            id: 0,
            action: Action::Send { immediate: None },
            length: 0,
            first_psn: 0,
            end_psn: 0,
            srq: 0,
            flags: SendFlags::empty(),
            sge_count: None,
        };
        Ok(Self {
            requests: Ring::new(depth, 1, blank)?,
            sges: Ring::new(depth, spec.capacity.max_send_sge, Sge::default())?,
            inline: Ring::new(depth, spec.capacity.max_inline_data, 0)?,
            addressees: Ring::new(
                depth,
                (spec.service == Service::Ud).into(),
                Addressee::default(),
            )?,
            freed: 0,
            completed: 0,
            sending: 0,
            posted: 0,
        })
    }

    /// Whether every posted request has completed.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.completed == self.posted
    }

    /// The oldest request that has not completed.
    #[inline]
    pub fn oldest(&self) -> Option<&Request> {
        (!self.is_idle()).then(|| self.requests.at(self.completed))
    }

    #[inline]
    pub fn sges(&self, index: u32) -> &[Sge] {
        self.sges.row(index, self.requests.at(index).sge_count.unwrap_or(0).into())
    }

    /// Completes the oldest requests, as far as they were sent, end by `end` and need no completion.
    #[inline(always)]
    pub fn pass_unsignalled(&mut self, end: u64, reached: &mut u64) {
        let mut index = self.completed;
        while index != self.sending {
            let request = self.requests.at(index);
            if request.end_psn > end
                || request.flags.contains(SendFlags::SIGNALED)
                || request.action.fetches()
            {
                break;
            }
            (index, *reached) = (index.wrapping_add(1), request.end_psn);
        }
        self.completed = index;
    }

    pub fn clear(&mut self) {
        (self.freed, self.completed, self.sending, self.posted) = (0, 0, 0, 0);
    }
}
