//! What librdmacm exports.

use std::ffi::{c_char, c_int, c_void};

use libc::{fd_set, iovec, nfds_t, off_t, pollfd, sockaddr, socklen_t, timeval};

use crate::*;

library! {
    /// The functions of whichever `librdmacm.so.1` the dynamic linker finds. Masks are unsigned
    /// here, like their constants.
    Rdmacm = c"librdmacm.so.1";

    "RDMACM_1.0" fn rdma_create_event_channel() -> *mut rdma_event_channel;
    "RDMACM_1.0" fn rdma_destroy_event_channel(channel: *mut rdma_event_channel);
    "RDMACM_1.0" fn rdma_create_id(
        channel: *mut rdma_event_channel, id: *mut *mut rdma_cm_id, context: *mut c_void, ps: u32
    ) -> c_int;
    "RDMACM_1.0" fn rdma_create_ep(
        id: *mut *mut rdma_cm_id, res: *mut rdma_addrinfo, pd: *mut ibv_pd, qp_init_attr: *mut ibv_qp_init_attr
    ) -> c_int;
    "RDMACM_1.0" fn rdma_destroy_ep(id: *mut rdma_cm_id);
    "RDMACM_1.0" fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int;
    "RDMACM_1.0" fn rdma_bind_addr(id: *mut rdma_cm_id, addr: *mut sockaddr) -> c_int;
    "RDMACM_1.0" fn rdma_resolve_addr(
        id: *mut rdma_cm_id, src_addr: *mut sockaddr, dst_addr: *mut sockaddr, timeout_ms: c_int
    ) -> c_int;
    "RDMACM_1.0" fn rdma_resolve_route(id: *mut rdma_cm_id, timeout_ms: c_int) -> c_int;
    "RDMACM_1.0" fn rdma_create_qp(
        id: *mut rdma_cm_id, pd: *mut ibv_pd, qp_init_attr: *mut ibv_qp_init_attr
    ) -> c_int;
    "RDMACM_1.0" fn rdma_create_qp_ex(
        id: *mut rdma_cm_id, qp_init_attr: *mut ibv_qp_init_attr_ex
    ) -> c_int;
    "RDMACM_1.0" fn rdma_destroy_qp(id: *mut rdma_cm_id);
    "RDMACM_1.0" fn rdma_create_srq(
        id: *mut rdma_cm_id, pd: *mut ibv_pd, attr: *mut ibv_srq_init_attr
    ) -> c_int;
    "RDMACM_1.0" fn rdma_create_srq_ex(id: *mut rdma_cm_id, attr: *mut ibv_srq_init_attr_ex) -> c_int;
    "RDMACM_1.0" fn rdma_destroy_srq(id: *mut rdma_cm_id);
    "RDMACM_1.0" fn rdma_connect(id: *mut rdma_cm_id, conn_param: *mut rdma_conn_param) -> c_int;
    "RDMACM_1.2" fn rdma_establish(id: *mut rdma_cm_id) -> c_int;
    "RDMACM_1.0" fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int;
    "RDMACM_1.0" fn rdma_get_request(listen: *mut rdma_cm_id, id: *mut *mut rdma_cm_id) -> c_int;
    "RDMACM_1.0" fn rdma_accept(id: *mut rdma_cm_id, conn_param: *mut rdma_conn_param) -> c_int;
    "RDMACM_1.0" fn rdma_reject(
        id: *mut rdma_cm_id, private_data: *const c_void, private_data_len: u8
    ) -> c_int;
    "RDMACM_1.3" fn rdma_reject_ece(
        id: *mut rdma_cm_id, private_data: *const c_void, private_data_len: u8
    ) -> c_int;
    "RDMACM_1.0" fn rdma_notify(id: *mut rdma_cm_id, event: u32) -> c_int;
    "RDMACM_1.0" fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int;
    "RDMACM_1.0" fn rdma_join_multicast(
        id: *mut rdma_cm_id, addr: *mut sockaddr, context: *mut c_void
    ) -> c_int;
    "RDMACM_1.0" fn rdma_leave_multicast(id: *mut rdma_cm_id, addr: *mut sockaddr) -> c_int;
    "RDMACM_1.1" fn rdma_join_multicast_ex(
        id: *mut rdma_cm_id, mc_join_attr: *mut rdma_cm_join_mc_attr_ex, context: *mut c_void
    ) -> c_int;
    "RDMACM_1.0" fn rdma_get_cm_event(
        channel: *mut rdma_event_channel, event: *mut *mut rdma_cm_event
    ) -> c_int;
    "RDMACM_1.0" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int;
    "RDMACM_1.0" fn rdma_get_src_port(id: *mut rdma_cm_id) -> u16;
    "RDMACM_1.0" fn rdma_get_dst_port(id: *mut rdma_cm_id) -> u16;
    "RDMACM_1.0" fn rdma_get_devices(num_devices: *mut c_int) -> *mut *mut ibv_context;
    "RDMACM_1.0" fn rdma_free_devices(list: *mut *mut ibv_context);
    "RDMACM_1.0" fn rdma_event_str(event: u32) -> *const c_char;
    "RDMACM_1.0" fn rdma_set_option(
        id: *mut rdma_cm_id, level: c_int, optname: c_int, optval: *mut c_void, optlen: usize
    ) -> c_int;
    "RDMACM_1.0" fn rdma_migrate_id(id: *mut rdma_cm_id, channel: *mut rdma_event_channel) -> c_int;
    "RDMACM_1.0" fn rdma_getaddrinfo(
        node: *const c_char, service: *const c_char, hints: *const rdma_addrinfo, res: *mut *mut rdma_addrinfo
    ) -> c_int;
    "RDMACM_1.0" fn rdma_freeaddrinfo(res: *mut rdma_addrinfo);
    "RDMACM_1.2" fn rdma_init_qp_attr(
        id: *mut rdma_cm_id, qp_attr: *mut ibv_qp_attr, qp_attr_mask: *mut c_int
    ) -> c_int;
    "RDMACM_1.3" fn rdma_set_local_ece(id: *mut rdma_cm_id, ece: *mut ibv_ece) -> c_int;
    "RDMACM_1.3" fn rdma_get_remote_ece(id: *mut rdma_cm_id, ece: *mut ibv_ece) -> c_int;

    "RDMACM_1.0" fn rsocket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    "RDMACM_1.0" fn rbind(fd: c_int, addr: *const sockaddr, length: socklen_t) -> c_int;
    "RDMACM_1.0" fn rlisten(fd: c_int, backlog: c_int) -> c_int;
    "RDMACM_1.0" fn raccept(fd: c_int, addr: *mut sockaddr, length: *mut socklen_t) -> c_int;
    "RDMACM_1.0" fn rconnect(fd: c_int, addr: *const sockaddr, length: socklen_t) -> c_int;
    "RDMACM_1.0" fn rshutdown(fd: c_int, how: c_int) -> c_int;
    "RDMACM_1.0" fn rclose(fd: c_int) -> c_int;
    "RDMACM_1.0" fn rgetsockname(fd: c_int, addr: *mut sockaddr, length: *mut socklen_t) -> c_int;
    "RDMACM_1.0" fn rgetpeername(fd: c_int, addr: *mut sockaddr, length: *mut socklen_t) -> c_int;
    "RDMACM_1.0" fn rsetsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, length: socklen_t) -> c_int;
    "RDMACM_1.0" fn rgetsockopt(fd: c_int, level: c_int, name: c_int, value: *mut c_void, length: *mut socklen_t) -> c_int;
    "RDMACM_1.0" fn rsend(fd: c_int, buf: *const c_void, length: usize, flags: c_int) -> isize;
    "RDMACM_1.0" fn rrecv(fd: c_int, buf: *mut c_void, length: usize, flags: c_int) -> isize;
    "RDMACM_1.0" fn rwritev(fd: c_int, iov: *const iovec, count: c_int) -> isize;
    "RDMACM_1.0" fn rreadv(fd: c_int, iov: *const iovec, count: c_int) -> isize;
    "RDMACM_1.0" fn rpoll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int;
    "RDMACM_1.0" fn rselect(count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, timeout: *mut timeval) -> c_int;
    "RDMACM_1.0" fn riomap(fd: c_int, buf: *mut c_void, length: usize, prot: c_int, flags: c_int, offset: off_t) -> off_t;
    "RDMACM_1.0" fn riounmap(fd: c_int, buf: *mut c_void, length: usize) -> c_int;
    "RDMACM_1.0" fn riowrite(fd: c_int, buf: *const c_void, length: usize, offset: off_t, flags: c_int) -> isize;
}
