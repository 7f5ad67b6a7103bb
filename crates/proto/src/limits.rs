//! What a device offers. The same numbers are advertised and enforced.

use bitflags::bitflags;

use crate::Refusal;

/// No device takes longer scatter lists.
pub const SGE_MAX: usize = 32;

bitflags! {
    /// What some cards lack.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u8 {
        const ATOMICS = 1;
        const UC = 1 << 1;
        const XRC = 1 << 2;
        const WINDOWS = 1 << 3;
        const SRQ_RESIZE = 1 << 4;
        const ON_DEMAND = 1 << 5;
        /// Flushes and atomic writes.
        const FLUSH = 1 << 6;
    }
}

impl Features {
    /// Refuses the use of one feature, unless it is among these.
    pub fn need(self, needed: Self) -> Result<(), Refusal> {
        let feature = match needed {
            _ if self.contains(needed) => return Ok(()),
            Self::ATOMICS => "atomic operations",
            Self::UC => "UC queue pairs",
            Self::XRC => "XRC",
            Self::WINDOWS => "memory windows",
            Self::SRQ_RESIZE => "resizing a shared receive queue",
            Self::ON_DEMAND => "on-demand paging",
            _ => "flushes and atomic writes",
        };
        Err(Refusal::Unsupported { feature })
    }
}

/// Fields are named as in `struct ibv_device_attr`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub max_qp: u32,
    pub max_qp_wr: u32,
    pub max_sge: u32,
    pub max_inline_data: u32,
    pub max_cq: u32,
    pub max_cqe: u32,
    pub max_mr: u32,
    pub max_mr_size: u64,
    pub max_mw: u32,
    pub max_dm_size: u64,
    pub max_pd: u32,
    pub max_ah: u32,
    pub max_qp_rd_atom: u8,
    pub max_qp_init_rd_atom: u8,
    pub max_srq: u32,
    pub max_srq_wr: u32,
    pub max_srq_sge: u32,
    pub max_mcast_grp: u32,
    pub max_mcast_qp_attach: u32,
    pub max_msg_sz: u32,
    pub features: Features,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_qp: 1 << 18,
            max_qp_wr: 1 << 15,
            max_sge: SGE_MAX as u32,
            max_inline_data: 1024,
            max_cq: 1 << 20,
            max_cqe: (1 << 22) - 1,
            max_mr: 1 << 22,
            max_mr_size: u64::MAX,
            max_mw: 1 << 22,
            max_dm_size: 1 << 24,
            max_pd: 1 << 20,
            max_ah: 1 << 24,
            max_qp_rd_atom: 128,
            max_qp_init_rd_atom: 128,
            max_srq: 1 << 18,
            max_srq_wr: 1 << 17,
            max_srq_sge: SGE_MAX as u32,
            max_mcast_grp: 1 << 13,
            max_mcast_qp_attach: 256,
            max_msg_sz: 1 << 31,
            features: Features::all(),
        }
    }
}

/// Refuses a `field` that asks for more than the device's `limit`.
pub(crate) fn at_most(
    field: &'static str,
    asked: impl Into<u64>,
    limit: impl Into<u64>,
) -> Result<(), Refusal> {
    let (asked, limit) = (asked.into(), limit.into());
    if asked > limit { Err(Refusal::OverLimit { field, asked, limit }) } else { Ok(()) }
}

/// Refuses one more of `objects` when `limit` of them exist.
pub(crate) fn room_for_one(objects: &'static str, count: usize, limit: u32) -> Result<(), Refusal> {
    if count >= limit as usize { Err(Refusal::TooMany { objects, limit }) } else { Ok(()) }
}
