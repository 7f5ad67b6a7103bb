//! RDMA as state machines. Callers bring the time, the packets, the memory and the seed.
//!
//! An [`Adapter`] is one process's share of a device. Its driver hands it verbs calls,
//! [`Adapter::receive`] and [`Adapter::advance`]; after any of them it calls
//! [`Adapter::transmit`] and takes the [`Event`]s.
#![forbid(unsafe_code)]

mod adapter;
mod attributes;
mod cause;
pub mod cm;
mod cq;
mod event;
pub mod iwarp;
mod keys;
mod limits;
mod link;
mod paging;
mod qp;
mod receive_queue;
mod refusal;
mod ring;
mod table;
mod time;
mod transitions;
mod window;
mod work;

pub use adapter::{
    Adapter, CqSurvey, Posting, QpSurvey, RegionSurvey, STREAM_ACCESS, SendSurvey, XrcPosition,
};
pub use attributes::{
    AddressVector, AttributeMask, QpAttributes, QpCapacity, QpChange, QpSpec, QpState,
    SrqAttributes,
};
pub use cause::{Cause, KeyFault};
pub use cq::CqId;
pub use event::{AsyncEvent, Event, Failure, QpEvent};
pub use keys::{Access, PdId, Region};
pub use limits::{Features, Limits, SGE_MAX};
pub use link::{
    Atomic, Direct, Full, Grant, Hop, Incoming, Link, Medium, Memory, Offer, Outgoing, Path,
    Payload, Run, Source, Span,
};
pub use paging::{Backing, Pager};
pub use qp::{QpId, Sabotage};
pub use receive_queue::SrqId;
pub use refusal::{ErrorKind, Refusal};
pub use time::Time;
pub use verbatim_wire::Service;
pub use window::{Binding, WindowKind};
pub use work::{
    Action, Completion, CompletionKind, Destination, Flush, Remote, SendFlags, SendRequest, Sge,
    Status,
};
