//! Work requests and their completions.

use bitflags::bitflags;
use verbatim_wire::Service;

use crate::{Access, Binding, Path, PdId};

/// One piece of registered memory. Laid out as `struct ibv_sge`, so C's lists need no copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

/// How far a flush takes earlier writes, and which of them: the FETH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flush {
    pub global: bool,
    pub persistent: bool,
    /// The whole region, in place of a range.
    pub whole_region: bool,
}

impl Flush {
    pub(crate) fn pack(self) -> u32 {
        u32::from(self.global) | u32::from(self.persistent) << 1 | u32::from(self.whole_region) << 4
    }

    /// `None` if it asks for nothing, or for something unknown.
    pub(crate) fn unpack(feth: u32) -> Option<Self> {
        let (placement, level) = (feth & 0xf, feth >> 4 & 3);
        let flush =
            Self { global: feth & 1 != 0, persistent: feth & 2 != 0, whole_region: level == 1 };
        ((1..=3).contains(&placement) && level <= 1).then_some(flush)
    }

    pub(crate) fn access(self) -> Access {
        let mut access = Access::empty();
        access.set(Access::FLUSH_GLOBAL, self.global);
        access.set(Access::FLUSH_PERSISTENT, self.persistent);
        access
    }
}

/// What a send-queue request does. Immediate data is in host byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Send {
        immediate: Option<u32>,
    },
    Write {
        remote: Remote,
        immediate: Option<u32>,
    },
    /// A send that also invalidates a window of the receiver's.
    SendInvalidate {
        key: u32,
    },
    Read {
        remote: Remote,
    },
    CompareSwap {
        remote: Remote,
        compare: u64,
        swap: u64,
    },
    FetchAdd {
        remote: Remote,
        add: u64,
    },
    AtomicWrite {
        remote: Remote,
        bytes: [u8; 8],
    },
    Flush {
        remote: Remote,
        length: u32,
        flush: Flush,
    },
    Bind(Binding),
    /// Invalidates a window of this side's.
    Invalidate {
        key: u32,
    },
}

impl Action {
    /// Whether it needs more than an acknowledgement: an answer of its own, or local work.
    #[inline]
    pub fn fetches(&self) -> bool {
        !matches!(self, Self::Send { .. } | Self::Write { .. } | Self::SendInvalidate { .. })
    }

    /// Whether the peer's program takes no part in it.
    #[inline]
    pub fn is_one_sided(&self) -> bool {
        matches!(self, Self::Write { immediate: None, .. } | Self::Read { .. })
    }

    /// Whether it is carried out here, and sends nothing.
    #[inline]
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Bind(_) | Self::Invalidate { .. })
    }

    /// Whether it has a scatter list or inline data.
    #[inline]
    pub fn has_data(&self) -> bool {
        !self.is_local() && !matches!(self, Self::AtomicWrite { .. } | Self::Flush { .. })
    }

    /// Whether iWARP can do it.
    #[inline]
    pub fn suits_streams(&self) -> bool {
        !matches!(
            self,
            Self::Send { immediate: Some(_) } | Self::AtomicWrite { .. } | Self::Flush { .. }
        )
    }

    /// Whether a queue pair of `service` can do it.
    #[inline]
    pub fn suits(&self, service: Service) -> bool {
        service.is_reliable()
            || matches!(self, Self::Send { .. })
            || service == Service::Uc && (matches!(self, Self::Write { .. }) || self.is_local())
    }

    #[inline]
    pub fn kind(&self) -> CompletionKind {
        match self {
            Self::Send { .. } | Self::SendInvalidate { .. } => CompletionKind::Send,
            Self::Write { .. } => CompletionKind::Write,
            Self::Read { .. } => CompletionKind::Read,
            Self::CompareSwap { .. } => CompletionKind::CompareSwap,
            Self::FetchAdd { .. } => CompletionKind::FetchAdd,
            Self::AtomicWrite { .. } => CompletionKind::AtomicWrite,
            Self::Flush { .. } => CompletionKind::Flush,
            Self::Bind(_) => CompletionKind::Bind,
            Self::Invalidate { .. } => CompletionKind::Invalidate,
        }
    }
}

bitflags! {
    /// The values are those of `enum ibv_send_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u8 {
        const FENCE = 1;
        const SIGNALED = 1 << 1;
        const SOLICITED = 1 << 2;
    }
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    pub path: &'a Path,
    /// The protection domain of the address handle.
    pub pd: PdId,
    pub qp_number: u32,
    pub qkey: u32,
}

/// A request for a send queue, less its data.
#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    pub id: u64,
    pub action: Action,
    pub flags: SendFlags,
    /// Needed on a UD queue pair, ignored on others.
    pub to: Option<Destination<'a>>,
}

/// How a request ended. The values are those of `enum ibv_wc_status`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::FromRepr, strum::VariantArray,
)]
#[repr(u8)]
pub enum Status {
    #[default]
    Success = 0,
    LocalLength = 1,
    LocalOperation = 2,
    LocalProtection = 4,
    Flushed = 5,
    WindowBind = 6,
    BadResponse = 7,
    LocalAccess = 8,
    RemoteInvalidRequest = 9,
    RemoteAccess = 10,
    RemoteOperation = 11,
    RetryExceeded = 12,
    RnrRetryExceeded = 13,
    /// From here on, only injected faults give them.
    RemoteAbort = 16,
    Fatal = 19,
    ResponseTimeout = 20,
    General = 21,
}

impl Status {
    /// The name that C programs know.
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "IBV_WC_SUCCESS",
            Self::LocalLength => "IBV_WC_LOC_LEN_ERR",
            Self::LocalOperation => "IBV_WC_LOC_QP_OP_ERR",
            Self::LocalProtection => "IBV_WC_LOC_PROT_ERR",
            Self::Flushed => "IBV_WC_WR_FLUSH_ERR",
            Self::WindowBind => "IBV_WC_MW_BIND_ERR",
            Self::BadResponse => "IBV_WC_BAD_RESP_ERR",
            Self::LocalAccess => "IBV_WC_LOC_ACCESS_ERR",
            Self::RemoteInvalidRequest => "IBV_WC_REM_INV_REQ_ERR",
            Self::RemoteAccess => "IBV_WC_REM_ACCESS_ERR",
            Self::RemoteOperation => "IBV_WC_REM_OP_ERR",
            Self::RetryExceeded => "IBV_WC_RETRY_EXC_ERR",
            Self::RnrRetryExceeded => "IBV_WC_RNR_RETRY_EXC_ERR",
            Self::RemoteAbort => "IBV_WC_REM_ABORT_ERR",
            Self::Fatal => "IBV_WC_FATAL_ERR",
            Self::ResponseTimeout => "IBV_WC_RESP_TIMEOUT_ERR",
            Self::General => "IBV_WC_GENERAL_ERR",
        }
    }
}

/// What completed. The values are those of `enum ibv_wc_opcode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum CompletionKind {
    #[default]
    Send = 0,
    Write = 1,
    Read = 2,
    CompareSwap = 3,
    FetchAdd = 4,
    Bind = 5,
    Invalidate = 6,
    Flush = 8,
    AtomicWrite = 9,
    Receive = 128,
    ReceiveWrite = 129,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Completion {
    pub id: u64,
    pub status: Status,
    pub kind: CompletionKind,
    /// Bytes moved. A datagram's include the 40 of its GRH.
    pub length: u32,
    /// In host byte order.
    pub immediate: Option<u32>,
    pub qp_number: u32,
    /// The sender of a received message.
    pub source_qp: u32,
    /// What is known of its port.
    pub sender: verbatim_wire::Sender,
    /// Whether `immediate` is no data, but the key that the message invalidated.
    pub invalidated: bool,
}
