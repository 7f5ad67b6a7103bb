//! What libibverbs exports.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::*;

library! {
    /// The functions of whichever `libibverbs.so.1` the dynamic linker finds. Masks are unsigned
    /// here, like their constants.
    Verbs = c"libibverbs.so.1";

    "IBVERBS_1.1" fn ibv_wc_status_str(status: u32) -> *const c_char;
    "IBVERBS_1.0" fn ibv_rate_to_mult(rate: u32) -> c_int;
    "IBVERBS_1.0" fn mult_to_ibv_rate(mult: c_int) -> u32;
    "IBVERBS_1.1" fn ibv_rate_to_mbps(rate: u32) -> c_int;
    "IBVERBS_1.1" fn mbps_to_ibv_rate(mbps: c_int) -> u32;
    "IBVERBS_1.6" fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex;
    "IBVERBS_1.1" fn ibv_get_device_list(num_devices: *mut c_int) -> *mut *mut ibv_device;
    "IBVERBS_1.1" fn ibv_free_device_list(list: *mut *mut ibv_device);
    "IBVERBS_1.1" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char;
    "IBVERBS_1.9" fn ibv_get_device_index(device: *mut ibv_device) -> c_int;
    "IBVERBS_1.1" fn ibv_get_device_guid(device: *mut ibv_device) -> u64;
    "IBVERBS_1.1" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context;
    "IBVERBS_1.1" fn ibv_close_device(context: *mut ibv_context) -> c_int;
    "IBVERBS_1.1" fn ibv_get_async_event(
        context: *mut ibv_context, event: *mut ibv_async_event
    ) -> c_int;
    "IBVERBS_1.1" fn ibv_ack_async_event(event: *mut ibv_async_event);
    "IBVERBS_1.1" fn ibv_query_device(
        context: *mut ibv_context, device_attr: *mut ibv_device_attr
    ) -> c_int;
    "IBVERBS_1.1" fn ibv_query_port(
        context: *mut ibv_context, port_num: u8, port_attr: *mut ibv_port_attr
    ) -> c_int;
    "IBVERBS_1.1" fn ibv_query_gid(
        context: *mut ibv_context, port_num: u8, index: c_int, gid: *mut ibv_gid
    ) -> c_int;
    "IBVERBS_1.11" fn _ibv_query_gid_ex(
        context: *mut ibv_context, port_num: u32, gid_index: u32, entry: *mut ibv_gid_entry, flags: u32, entry_size: usize
    ) -> c_int;
    "IBVERBS_1.11" fn _ibv_query_gid_table(
        context: *mut ibv_context, entries: *mut ibv_gid_entry, max_entries: usize, flags: u32, entry_size: usize
    ) -> isize;
    "IBVERBS_1.1" fn ibv_query_pkey(
        context: *mut ibv_context, port_num: u8, index: c_int, pkey: *mut u16
    ) -> c_int;
    "IBVERBS_1.5" fn ibv_get_pkey_index(
        context: *mut ibv_context, port_num: u8, pkey: u16
    ) -> c_int;
    "IBVERBS_1.1" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd;
    "IBVERBS_1.1" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int;
    "IBVERBS_1.8" fn ibv_reg_mr_iova2(
        pd: *mut ibv_pd, addr: *mut c_void, length: usize, iova: u64, access: c_uint
    ) -> *mut ibv_mr;
    "IBVERBS_1.1" fn ibv_reg_mr(
        pd: *mut ibv_pd, addr: *mut c_void, length: usize, access: c_uint
    ) -> *mut ibv_mr;
    "IBVERBS_1.7" fn ibv_reg_mr_iova(
        pd: *mut ibv_pd, addr: *mut c_void, length: usize, iova: u64, access: c_uint
    ) -> *mut ibv_mr;
    "IBVERBS_1.12" fn ibv_reg_dmabuf_mr(
        pd: *mut ibv_pd, offset: u64, length: usize, iova: u64, fd: c_int, access: c_uint
    ) -> *mut ibv_mr;
    "IBVERBS_1.1" fn ibv_rereg_mr(
        mr: *mut ibv_mr, flags: c_uint, pd: *mut ibv_pd, addr: *mut c_void, length: usize, access: c_uint
    ) -> c_int;
    "IBVERBS_1.1" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int;
    "IBVERBS_1.0" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel;
    "IBVERBS_1.0" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int;
    "IBVERBS_1.1" fn ibv_create_cq(
        context: *mut ibv_context, cqe: c_int, cq_context: *mut c_void, channel: *mut ibv_comp_channel, comp_vector: c_int
    ) -> *mut ibv_cq;
    "IBVERBS_1.1" fn ibv_resize_cq(cq: *mut ibv_cq, cqe: c_int) -> c_int;
    "IBVERBS_1.1" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int;
    "IBVERBS_1.1" fn ibv_get_cq_event(
        channel: *mut ibv_comp_channel, cq: *mut *mut ibv_cq, cq_context: *mut *mut c_void
    ) -> c_int;
    "IBVERBS_1.1" fn ibv_ack_cq_events(cq: *mut ibv_cq, nevents: c_uint);
    "IBVERBS_1.1" fn ibv_create_srq(
        pd: *mut ibv_pd, srq_init_attr: *mut ibv_srq_init_attr
    ) -> *mut ibv_srq;
    "IBVERBS_1.1" fn ibv_modify_srq(
        srq: *mut ibv_srq, srq_attr: *mut ibv_srq_attr, srq_attr_mask: c_uint
    ) -> c_int;
    "IBVERBS_1.1" fn ibv_query_srq(srq: *mut ibv_srq, srq_attr: *mut ibv_srq_attr) -> c_int;
    "IBVERBS_1.1" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int;
    "IBVERBS_1.1" fn ibv_create_qp(
        pd: *mut ibv_pd, qp_init_attr: *mut ibv_qp_init_attr
    ) -> *mut ibv_qp;
    "IBVERBS_1.1" fn ibv_modify_qp(
        qp: *mut ibv_qp, attr: *mut ibv_qp_attr, attr_mask: c_uint
    ) -> c_int;
    "IBVERBS_1.14" fn ibv_query_qp_data_in_order(qp: *mut ibv_qp, op: u32, flags: u32) -> c_int;
    "IBVERBS_1.1" fn ibv_query_qp(
        qp: *mut ibv_qp, attr: *mut ibv_qp_attr, attr_mask: c_uint, init_attr: *mut ibv_qp_init_attr
    ) -> c_int;
    "IBVERBS_1.1" fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int;
    "IBVERBS_1.1" fn ibv_create_ah(pd: *mut ibv_pd, attr: *mut ibv_ah_attr) -> *mut ibv_ah;
    "IBVERBS_1.1" fn ibv_init_ah_from_wc(
        context: *mut ibv_context, port_num: u8, wc: *mut ibv_wc, grh: *mut ibv_grh, ah_attr: *mut ibv_ah_attr
    ) -> c_int;
    "IBVERBS_1.1" fn ibv_create_ah_from_wc(
        pd: *mut ibv_pd, wc: *mut ibv_wc, grh: *mut ibv_grh, port_num: u8
    ) -> *mut ibv_ah;
    "IBVERBS_1.1" fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int;
    "IBVERBS_1.1" fn ibv_attach_mcast(qp: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int;
    "IBVERBS_1.1" fn ibv_detach_mcast(qp: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int;
    "IBVERBS_1.1" fn ibv_fork_init() -> c_int;
    "IBVERBS_1.13" fn ibv_is_fork_initialized() -> u32;
    "IBVERBS_1.1" fn ibv_node_type_str(node_type: c_int) -> *const c_char;
    "IBVERBS_1.1" fn ibv_port_state_str(port_state: u32) -> *const c_char;
    "IBVERBS_1.1" fn ibv_event_type_str(event: u32) -> *const c_char;
    "IBVERBS_1.10" fn ibv_set_ece(qp: *mut ibv_qp, ece: *mut ibv_ece) -> c_int;
    "IBVERBS_1.10" fn ibv_query_ece(qp: *mut ibv_qp, ece: *mut ibv_ece) -> c_int;
}
