//! The benchmark's posting and polling, through the `ibv_wr_*` and `ibv_start_poll` calls.

use std::ffi::c_int;

use verbatim_sys::*;

pub const OPERATIONS: u64 = IBV_QP_EX_WITH_SEND
    | IBV_QP_EX_WITH_RDMA_WRITE
    | IBV_QP_EX_WITH_RDMA_READ
    | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

/// Calls an entry of an extended object, as the header's inline functions do.
macro_rules! call {
    ($object:ident.$slot:ident($($argument:expr),*)) => {
        (*$object).$slot.expect("the object was created with this call")($object $(, $argument)*)
    };
}

/// Does what `ibv_post_send` would with a request of one of the [`OPERATIONS`], with one entry.
///
/// # Safety
/// As for that call.
#[inline(always)]
pub unsafe fn post(qp: *mut ibv_qp_ex, request: &ibv_send_wr) -> c_int {
    // SAFETY: the caller says so, and the opcode says which member of the union is in use.
    unsafe {
        call!(qp.wr_start());
        ((*qp).wr_id, (*qp).wr_flags) = (request.wr_id, request.send_flags);
        let (wr, ibv_sge { addr, length, lkey }) = (&request.wr, *request.sg_list);
        match request.opcode {
            IBV_WR_SEND => call!(qp.wr_send()),
            IBV_WR_RDMA_WRITE => call!(qp.wr_rdma_write(wr.rdma.rkey, wr.rdma.remote_addr)),
            IBV_WR_RDMA_READ => call!(qp.wr_rdma_read(wr.rdma.rkey, wr.rdma.remote_addr)),
            _ => call!(qp.wr_atomic_fetch_add(
                wr.atomic.rkey,
                wr.atomic.remote_addr,
                wr.atomic.compare_add
            )),
        }
        if request.send_flags & IBV_SEND_INLINE == 0 {
            call!(qp.wr_set_sge(lkey, addr, length));
        } else {
            call!(qp.wr_set_inline_data(addr as *mut _, length as usize));
        }
        call!(qp.wr_complete())
    }
}

/// Does what `ibv_poll_cq` would, for each completion's id, status and length.
///
/// # Safety
/// The queue is live.
#[inline(always)]
pub unsafe fn poll(cq: *mut ibv_cq_ex, room: &mut [ibv_wc]) -> c_int {
    // SAFETY: the caller says so.
    unsafe {
        let mut count = 0;
        let mut result = call!(cq.start_poll(&mut ibv_poll_cq_attr::default()));
        while result == 0 {
            let wc = &mut room[count];
            (wc.wr_id, wc.status, wc.byte_len) =
                ((*cq).wr_id, (*cq).status, call!(cq.read_byte_len()));
            count += 1;
            result = if count == room.len() { libc::ENOENT } else { call!(cq.next_poll()) };
        }
        if count > 0 {
            call!(cq.end_poll());
        }
        if result == libc::ENOENT { count as c_int } else { -1 }
    }
}
