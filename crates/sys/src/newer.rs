//! What rdma-core has added since the headers that the other declarations are checked against.

use crate::ibv_qp_ex;

pub const IBV_ACCESS_FLUSH_GLOBAL: u32 = 1 << 8;
pub const IBV_ACCESS_FLUSH_PERSISTENT: u32 = 1 << 9;
pub const IBV_FLUSH_GLOBAL: u8 = 1;
pub const IBV_FLUSH_PERSISTENT: u8 = 1 << 1;
pub const IBV_FLUSH_RANGE: u8 = 0;
pub const IBV_FLUSH_MR: u8 = 1;
pub const IBV_ODP_SUPPORT_FLUSH: u32 = 1 << 6;
pub const IBV_ODP_SUPPORT_ATOMIC_WRITE: u32 = 1 << 7;
pub const IBV_QP_EX_WITH_FLUSH: u64 = 1 << 11;
pub const IBV_WC_FLUSH: u32 = 8;
pub const IBV_WR_FLUSH: u32 = 14;
pub const IB_UVERBS_DEVICE_FLUSH_GLOBAL: u64 = 1 << 38;
pub const IB_UVERBS_DEVICE_ATOMIC_WRITE: u64 = 1 << 40;

/// `struct ibv_qp_ex` as it has grown.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ibv_qp_ex_with_flush {
    pub base: ibv_qp_ex,
    pub wr_flush: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, usize, u8, u8)>,
}
