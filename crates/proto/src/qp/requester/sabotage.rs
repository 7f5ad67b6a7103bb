//! Injected faults in requests. They are marked once posted, so other requests pay nothing.

use super::Requester;
use crate::qp::Context;
use crate::{Cause, CompletionKind, Path, SendFlags, Service, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// It is not sent, and completes in its turn with this error.
    Fail(Status),
    /// It is carried out, but success gives no completion.
    Silence,
}

/// A doomed request has this length plus its status. No real one comes near, and the check that
/// every request's length gets then stops it.
const DOOMED: u64 = u64::MAX - u8::MAX as u64;

impl Requester {
    /// Shows `choose` each request that it has not seen and that has not begun: its kind, whether
    /// it is signaled, and where it goes.
    pub fn sabotage_new(
        &mut self,
        context: &Context,
        mut choose: impl FnMut(CompletionKind, bool, &Path) -> Option<Sabotage>,
    ) {
        let queue = &mut self.queue;
        let unsent = queue.posted.wrapping_sub(queue.sending);
        for back in (1..=unsent.min(queue.posted.wrapping_sub(self.shown))).rev() {
            let index = queue.posted.wrapping_sub(back);
            let path = match context.spec.service {
                Service::Ud => &queue.addressees.at(index).path,
                _ => &context.path,
            };
            let request = queue.requests.at_mut(index);
            if request.first_psn < self.flight.sent {
                continue;
            }
            match choose(request.action.kind(), request.flags.contains(SendFlags::SIGNALED), path) {
                Some(Sabotage::Fail(status)) => request.length = DOOMED + status as u64,
                Some(Sabotage::Silence) => request.flags -= SendFlags::SIGNALED,
                None => {}
            }
        }
        self.shown = queue.posted;
    }
}

/// The error of a request with this `length`, if it was doomed.
pub(super) fn doom(length: u64) -> Option<(Status, Cause)> {
    let status = Status::from_repr(length.checked_sub(DOOMED)? as u8)?;
    Some((status, Cause::Doomed))
}
