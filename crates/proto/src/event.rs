//! What an adapter tells its driver.

use crate::{Cause, CompletionKind, CqId, Path, QpId, SrqId, Status};

/// The values are those of `enum ibv_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum QpEvent {
    Fatal = 1,
    InvalidRequest = 2,
    AccessViolation = 3,
    /// The first packet arrived in RTR.
    Established = 4,
    Drained = 5,
    /// A queue pair in error will take nothing more from its shared receive queue.
    LastReceive = 16,
}

/// What `ibv_get_async_event` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsyncEvent {
    Qp(QpId, QpEvent),
    CqOverran(CqId),
    SrqLimit(SrqId),
}

/// An error completion, or a request of the peer's that broke the connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub qp_number: u32,
    /// The completion's `wr_id`, kind and status, if a request of this side's failed.
    pub request: Option<(u64, CompletionKind, Status)>,
    pub cause: Cause,
    /// What the other end said about it, see [`Adapter::explain`](crate::Adapter::explain).
    pub explanation: Option<String>,
    pub path: Path,
    pub dest_qp: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// An armed completion queue got its completion.
    Notify(CqId),
    Async(AsyncEvent),
    Failed(Box<Failure>),
    /// A [`Grant`](crate::Grant) no longer holds. Shut out direct copies before the program goes on.
    Revoke,
}
