//! The functions that a C program compiles in from the header.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::offset_of;
use std::ptr::null_mut;

use super::Verbs;
use crate::*;

/// What a call returns when the device has no such operation.
trait Unsupported {
    fn unsupported() -> Self;
}

impl Unsupported for c_int {
    fn unsupported() -> Self {
        libc::EOPNOTSUPP
    }
}

impl<T> Unsupported for *mut T {
    fn unsupported() -> Self {
        // SAFETY: errno's address is valid for the life of the thread.
        unsafe { *libc::__errno_location() = libc::EOPNOTSUPP };
        null_mut()
    }
}

/// An entry of the table that every context has.
macro_rules! basic {
    ($context:expr, $slot:ident) => {
        (*$context).ops.$slot
    };
}

/// An entry of the table before the context, which grows downwards: older libraries lack the
/// first entries.
macro_rules! extended {
    ($context:expr, $slot:ident) => {{
        let context: *mut ibv_context = $context;
        let table =
            context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
        let needed = size_of::<verbs_context>() - offset_of!(verbs_context, $slot);
        let present = (*context).abi_compat == VERBS_ABI_IS_EXTENDED && (*table).sz >= needed;
        if present { (*table).$slot } else { None }
    }};
}

macro_rules! forward {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $entry:expr;)*) => {$(
        #[inline]
        pub unsafe fn $name($($arg: $type),*) -> $result {
            // SAFETY: the caller passes live objects and keeps the C function's contract.
            unsafe { $entry.map_or_else(Unsupported::unsupported, |call| call($($arg),*)) }
        }
    )*};
}

forward! {
    fn ibv_post_send(qp: *mut ibv_qp, wr: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr) -> c_int
        = basic!((*qp).context, post_send);
    fn ibv_post_recv(qp: *mut ibv_qp, wr: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int
        = basic!((*qp).context, post_recv);
    fn ibv_post_srq_recv(srq: *mut ibv_srq, wr: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr)
        -> c_int = basic!((*srq).context, post_srq_recv);
    fn ibv_poll_cq(cq: *mut ibv_cq, entries: c_int, wc: *mut ibv_wc) -> c_int
        = basic!((*cq).context, poll_cq);
    fn ibv_req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int
        = basic!((*cq).context, req_notify_cq);
    fn ibv_alloc_mw(pd: *mut ibv_pd, kind: u32) -> *mut ibv_mw = basic!((*pd).context, alloc_mw);
    fn ibv_bind_mw(qp: *mut ibv_qp, mw: *mut ibv_mw, bind: *mut ibv_mw_bind) -> c_int
        = basic!((*mw).context, bind_mw);
    fn ibv_dealloc_mw(mw: *mut ibv_mw) -> c_int = basic!((*mw).context, dealloc_mw);

    fn ibv_create_cq_ex(context: *mut ibv_context, attr: *mut ibv_cq_init_attr_ex)
        -> *mut ibv_cq_ex = extended!(context, create_cq_ex);
    fn ibv_modify_cq(cq: *mut ibv_cq, attr: *mut ibv_modify_cq_attr) -> c_int
        = extended!((*cq).context, modify_cq);
    fn ibv_open_xrcd(context: *mut ibv_context, attr: *mut ibv_xrcd_init_attr) -> *mut ibv_xrcd
        = extended!(context, open_xrcd);
    fn ibv_close_xrcd(xrcd: *mut ibv_xrcd) -> c_int = extended!((*xrcd).context, close_xrcd);
    fn ibv_get_srq_num(srq: *mut ibv_srq, number: *mut u32) -> c_int
        = extended!((*srq).context, get_srq_num);
    fn ibv_open_qp(context: *mut ibv_context, attr: *mut ibv_qp_open_attr) -> *mut ibv_qp
        = extended!(context, open_qp);
    fn ibv_modify_qp_rate_limit(qp: *mut ibv_qp, attr: *mut ibv_qp_rate_limit_attr) -> c_int
        = extended!((*qp).context, modify_qp_rate_limit);
    fn ibv_alloc_dm(context: *mut ibv_context, attr: *mut ibv_alloc_dm_attr) -> *mut ibv_dm
        = extended!(context, alloc_dm);
    fn ibv_free_dm(dm: *mut ibv_dm) -> c_int = extended!((*dm).context, free_dm);
    fn ibv_memcpy_to_dm(dm: *mut ibv_dm, offset: u64, from: *const c_void, length: usize) -> c_int
        = (*dm).memcpy_to_dm;
    fn ibv_memcpy_from_dm(to: *mut c_void, dm: *mut ibv_dm, offset: u64, length: usize) -> c_int
        = (*dm).memcpy_from_dm;
    fn ibv_reg_dm_mr(pd: *mut ibv_pd, dm: *mut ibv_dm, offset: u64, length: usize, access: c_uint)
        -> *mut ibv_mr = extended!((*pd).context, reg_dm_mr);
    fn ibv_alloc_null_mr(pd: *mut ibv_pd) -> *mut ibv_mr = extended!((*pd).context, alloc_null_mr);
    fn ibv_advise_mr(pd: *mut ibv_pd, advice: u32, flags: u32, list: *mut ibv_sge, count: u32)
        -> c_int = extended!((*pd).context, advise_mr);
    fn ibv_alloc_td(context: *mut ibv_context, attr: *mut ibv_td_init_attr) -> *mut ibv_td
        = extended!(context, alloc_td);
    fn ibv_dealloc_td(td: *mut ibv_td) -> c_int = extended!((*td).context, dealloc_td);
    fn ibv_alloc_parent_domain(context: *mut ibv_context, attr: *mut ibv_parent_domain_init_attr)
        -> *mut ibv_pd = extended!(context, alloc_parent_domain);
    fn ibv_query_rt_values_ex(context: *mut ibv_context, values: *mut ibv_values_ex) -> c_int
        = extended!(context, query_rt_values);
}

/// The inline functions that can fall back on an export.
impl Verbs {
    /// What C programs get for `ibv_query_port`; the export of that name fills fewer fields.
    pub unsafe fn query_port(
        &self,
        context: *mut ibv_context,
        port: u8,
        attr: &mut ibv_port_attr,
    ) -> c_int {
        // SAFETY: the caller passes an open context.
        unsafe {
            if let Some(query) = extended!(context, query_port) {
                return query(context, port, attr, size_of::<ibv_port_attr>());
            }
            *attr = ibv_port_attr::default();
            self.ibv_query_port(context, port, attr)
        }
    }

    pub unsafe fn ibv_query_device_ex(
        &self,
        context: *mut ibv_context,
        attr: &mut ibv_device_attr_ex,
    ) -> c_int {
        // SAFETY: the caller passes an open context.
        unsafe {
            let result = extended!(context, query_device_ex).map(|query| {
                query(context, std::ptr::null(), attr, size_of::<ibv_device_attr_ex>())
            });
            match result {
                None | Some(libc::EOPNOTSUPP | libc::ENOSYS) => {
                    *attr = ibv_device_attr_ex::default();
                    self.ibv_query_device(context, &mut attr.orig_attr)
                }
                Some(result) => result,
            }
        }
    }

    pub unsafe fn ibv_create_qp_ex(
        &self,
        context: *mut ibv_context,
        attr: *mut ibv_qp_init_attr_ex,
    ) -> *mut ibv_qp {
        // SAFETY: the caller passes live objects, and the extended struct starts like the plain one.
        unsafe {
            if (*attr).comp_mask == IBV_QP_INIT_ATTR_PD {
                return self.ibv_create_qp((*attr).pd, attr.cast());
            }
            extended!(context, create_qp_ex)
                .map_or_else(Unsupported::unsupported, |create| create(context, attr))
        }
    }

    pub unsafe fn ibv_create_srq_ex(
        &self,
        context: *mut ibv_context,
        attr: *mut ibv_srq_init_attr_ex,
    ) -> *mut ibv_srq {
        // SAFETY: the caller passes live objects, and the extended struct starts like the plain one.
        unsafe {
            let mask = (*attr).comp_mask;
            let basic = mask & IBV_SRQ_INIT_ATTR_TYPE == 0 || (*attr).srq_type == IBV_SRQT_BASIC;
            if basic && mask & !IBV_SRQ_INIT_ATTR_TYPE == IBV_SRQ_INIT_ATTR_PD {
                return self.ibv_create_srq((*attr).pd, attr.cast());
            }
            extended!(context, create_srq_ex)
                .map_or_else(Unsupported::unsupported, |create| create(context, attr))
        }
    }
}
