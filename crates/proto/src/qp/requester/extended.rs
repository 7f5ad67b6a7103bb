//! The requester's part in windows, XRC, and batches that are posted whole or not at all.

use verbatim_wire::MASK_24;

use super::Requester;
use crate::adapter::Shared;
use crate::qp::Context;
use crate::{Action, Cause, Refusal, Status};

/// The sequence numbers taken by a request whose data, if any, has a fixed length.
#[inline]
pub(super) fn packets(action: &Action, length: u64) -> Result<u64, Refusal> {
    match (action.has_data(), length) {
        (true, 8) | (false, 0) => Ok((!action.is_local()).into()),
        (true, _) => Err(Refusal::AtomicLength { length }),
        (false, _) => Err(Refusal::NeedlessData { kind: action.kind(), length }),
    }
}

impl Requester {
    #[inline]
    pub fn aim_at(&mut self, srq: u32) {
        self.srq = srq & MASK_24;
    }

    #[inline]
    pub fn posted(&self) -> u32 {
        self.queue.posted
    }

    /// Forgets the requests posted since [`Requester::posted`] gave `mark`, none of which has left.
    #[cold]
    pub fn take_back(&mut self, mark: u32) {
        // In an error state they have been flushed already.
        if mark != self.queue.posted && !self.queue.is_idle() {
            self.flight.assigned = self.queue.requests.at(mark).first_psn;
            self.queue.posted = mark;
        }
    }

    pub fn has_bound_windows(&self) -> bool {
        self.has_bound_windows
    }

    /// Whether the next request is for another shared receive queue than one still under way.
    /// That may be another process's, where it would overtake.
    pub(super) fn changes_srq(&self) -> bool {
        let next = self.queue.requests.at(self.queue.sending);
        self.queue.oldest().is_some_and(|oldest| oldest.srq != next.srq)
    }

    /// Binds or invalidates a window, once all that came before has completed. Says whether it did.
    #[cold]
    pub(super) fn work_locally(
        &mut self,
        context: &Context,
        shared: &mut Shared,
    ) -> Result<bool, Cause> {
        if self.queue.sending != self.queue.completed {
            return Ok(false);
        }
        match self.queue.requests.at(self.queue.sending).action {
            Action::Bind(binding) => {
                shared.keys.bind(context.holder(), &binding)?;
                self.has_bound_windows = true;
            }
            Action::Invalidate { key } => {
                shared.keys.check_invalidation(context.spec.pd, key, None)?;
                shared.keys.unbind(key);
            }
            _ => unreachable!("only these are local"),
        }
        self.complete(Status::Success, context, shared);
        Ok(true)
    }
}
