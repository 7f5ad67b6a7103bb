//! A software RDMA device.
//!
//! [`Device`] is one process's share of it. Objects are destroyed when dropped, and each keeps
//! alive those it was made from.

pub mod cancellable;
mod card;
mod cm;
mod control;
mod counters;
mod engine;
mod event_queue;
mod fabric;
pub mod faults;
mod fork;
mod iwarp;
mod local;
mod lock;
mod memory;
mod node;
mod paging;
mod pin;
mod port;
mod progress;
mod reactor;
pub mod record;
mod report;
mod system;
mod udp;
mod verbs;
mod xrc;

pub use cm::{
    CmAddresses, CmChannel, CmEvent, CmEventKind, CmId, CmOption, CmStatus, DATAGRAM_QKEY,
};
pub use counters::{COUNTER_NAMES, counter_totals, is_own};
pub use event_queue::wait_for_event;
pub use lock::{Guard, Lock};
pub use pin::{before_unmapping, is_pinned};
pub use port::{GidEntry, PKEY, PortAttributes, PortId};
pub use report::Reporter;
pub use system::write_to_stderr;
pub use system::{with_signal_blocked, without_cancellation};
pub use udp::linger;
pub use verbatim_proto::cm as cm_protocol;
pub use verbatim_proto::{
    Access, Action, AddressVector, AttributeMask, Completion, CompletionKind, Destination,
    ErrorKind, Limits, Posting, QpAttributes, QpCapacity, QpChange, QpEvent, QpState, Refusal,
    Remote, SGE_MAX, SendFlags, SendRequest, Service, Sge, SrqAttributes, Status,
};
pub use verbatim_proto::{Binding, Features, Flush, WindowKind};
pub use verbatim_settings::device::DEVICES_MOST;
pub use verbatim_settings::{DAT_CONF, DeviceSettings, Log, Settings, Transport};
pub use verbatim_wire::{GRH_LENGTH, Gid};
pub use verbs::{
    AddressHandle, CompletionChannel, CompletionQueue, Context, Device, DeviceEvent, MemoryRegion,
    ProtectionDomain, QpOptions, QueuePair, SharedReceiveQueue,
};
pub use verbs::{DeviceMemory, MemoryWindow, Prefetch, XrcDomain, XrcOpening, XrcQueue, XrcTarget};
