//! The attributes of queue pairs and shared receive queues.

use std::fmt;

use bitflags::bitflags;
use verbatim_wire::{Gid, Service};

use crate::{Access, CqId, PdId, SrqId};

/// The values are those of `enum ibv_qp_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum QpState {
    #[default]
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    SendDrained,
    SendError,
    Error,
}

impl QpState {
    /// Every state, at the index of its value.
    pub const ALL: [Self; 7] = [
        Self::Reset,
        Self::Init,
        Self::ReadyToReceive,
        Self::ReadyToSend,
        Self::SendDrained,
        Self::SendError,
        Self::Error,
    ];

    #[inline]
    pub(crate) fn receives(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Error)
    }
}

impl fmt::Display for QpState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"][*self as usize])
    }
}

bitflags! {
    /// The values are those of `enum ibv_qp_attr_mask`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct AttributeMask: u32 {
        const STATE = 1;
        const CUR_STATE = 1 << 1;
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        const ACCESS_FLAGS = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const PORT = 1 << 5;
        const QKEY = 1 << 6;
        const AV = 1 << 7;
        const PATH_MTU = 1 << 8;
        const TIMEOUT = 1 << 9;
        const RETRY_CNT = 1 << 10;
        const RNR_RETRY = 1 << 11;
        const RQ_PSN = 1 << 12;
        const MAX_QP_RD_ATOMIC = 1 << 13;
        const ALT_PATH = 1 << 14;
        const MIN_RNR_TIMER = 1 << 15;
        const SQ_PSN = 1 << 16;
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        const PATH_MIG_STATE = 1 << 18;
        const CAP = 1 << 19;
        const DEST_QPN = 1 << 20;
        const RATE_LIMIT = 1 << 25;
    }
}

/// Writes flags as a C program would: `IBV_QP_AV | IBV_QP_PORT`.
pub(crate) fn write_flags<'a>(
    f: &mut fmt::Formatter<'_>,
    prefix: &str,
    names: impl Iterator<Item = &'a str>,
) -> fmt::Result {
    names.enumerate().try_for_each(|(index, name)| {
        write!(f, "{}{prefix}{name}", if index == 0 { "" } else { " | " })
    })
}

impl fmt::Display for AttributeMask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_flags(f, "IBV_QP_", self.iter_names().map(|(name, _)| name))
    }
}

/// An address as the program gives it: `struct ibv_ah_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressVector {
    pub port: u8,
    pub is_global: bool,
    pub dgid: Gid,
    pub sgid_index: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub dlid: u16,
    pub service_level: u8,
    pub source_path_bits: u8,
    pub static_rate: u8,
}

/// `struct ibv_qp_cap`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpCapacity {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

/// What is fixed when a queue pair is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpSpec {
    pub service: Service,
    pub pd: PdId,
    pub send_cq: CqId,
    pub receive_cq: CqId,
    pub srq: Option<SrqId>,
    pub capacity: QpCapacity,
    pub signal_all: bool,
}

/// What `ibv_modify_qp` sets and `ibv_query_qp` returns, named as in `struct ibv_qp_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpAttributes {
    pub state: QpState,
    pub current_state: QpState,
    pub notify_drained: bool,
    /// Only in a query.
    pub draining: bool,
    pub access: Access,
    pub pkey_index: u16,
    pub port: u8,
    pub qkey: u32,
    pub address: AddressVector,
    /// In bytes.
    pub path_mtu: u16,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    /// `enum ibv_mig_state`. There are no alternate paths, so only 0 (migrated) is taken.
    pub migration_state: u32,
    pub dest_qp: u32,
}

/// A modification. Attributes outside the mask are ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpChange {
    pub mask: AttributeMask,
    pub attributes: QpAttributes,
}

/// `struct ibv_srq_attr`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SrqAttributes {
    pub max_wr: u32,
    pub max_sge: u32,
    /// An event is raised, once, when fewer requests than this remain. 0 is off.
    pub limit: u32,
}
