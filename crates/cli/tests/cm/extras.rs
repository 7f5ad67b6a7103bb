//! Enhanced connection establishment, shared receive queues, and look-ups that end in an event.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use crate::meeting::*;

const VENDOR: u32 = 0x12_3456;

fn set_ece(id: &CmId, vendor_id: u32, options: u32) -> Result<(), Errno> {
    let mut ece = ibv_ece { vendor_id, options, comp_mask: 0 };
    // SAFETY: the id is live.
    id.call(|cm, id| unsafe { cm.rdma_set_local_ece(id, &mut ece) })
}

fn remote_ece(id: &CmId) -> Result<(u32, u32), Errno> {
    let mut ece = ibv_ece::default();
    // SAFETY: the id is live.
    id.call(|cm, id| unsafe { cm.rdma_get_remote_ece(id, &mut ece) })?;
    Ok((ece.vendor_id, ece.options))
}

/// The client's id and the server's, neither with a queue pair.
fn request_with_ece(meeting: &Meeting) -> (CmId, CmId) {
    let active = meeting.client.routed(RDMA_PS_TCP, meeting.listener.local());
    set_ece(&active, VENDOR, 0xdead_beef).unwrap();
    active.connect(rdma_conn_param { qp_num: 1000, ..offer(&[]) }).unwrap();
    (active, meeting.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id)
}

#[test]
fn each_end_learns_the_ece_options_of_the_other() {
    under_verbatim_only(|| {
        let meeting = Meeting::tcp();
        let (active, passive) = request_with_ece(&meeting);
        assert_eq!(remote_ece(&passive), Ok((VENDOR, 0xdead_beef)));
        set_ece(&passive, VENDOR, 0xbeef).unwrap();
        passive.accept(rdma_conn_param { qp_num: 1001, ..offer(&[]) }).unwrap();
        meeting.client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
        assert_eq!(remote_ece(&active), Ok((VENDOR, 0xbeef)));
    });
}

#[test]
fn rejecting_ece_options_gives_their_own_reason() {
    under_verbatim_only(|| {
        let meeting = Meeting::tcp();
        let (_, passive) = request_with_ece(&meeting);
        // SAFETY: the id is live, and the data has the length given.
        passive.call(|cm, id| unsafe { cm.rdma_reject_ece(id, c"no".as_ptr().cast(), 2) }).unwrap();
        let rejection = meeting.client.expect(RDMA_CM_EVENT_REJECTED);
        assert_eq!((rejection.raw.status, rejection.private_data), (35, padded(b"no", 148)));
    });
}

#[test]
fn ece_needs_a_vendor_and_an_id_with_no_queue_pair() {
    under_verbatim_only(|| {
        let meeting = Meeting::tcp();
        assert_eq!(set_ece(&meeting.client.id(RDMA_PS_TCP), 0, 1), Err(EINVAL));
        let id = meeting.routed();
        assert_eq!((set_ece(&id, VENDOR, 1), remote_ece(&id)), (Err(EINVAL), Err(EINVAL)));
    });
}

const SRQ: ibv_srq_attr = ibv_srq_attr { max_wr: 4, max_sge: 1, srq_limit: 0 };

fn create_srq(id: &CmId) -> Result<(), Errno> {
    let mut init = ibv_srq_init_attr { attr: SRQ, ..Default::default() };
    // SAFETY: the id is live.
    id.call(|cm, id| unsafe { cm.rdma_create_srq(id, null_mut(), &mut init) })
}

fn create_srq_ex(id: &CmId) -> Result<(), Errno> {
    let (comp_mask, srq_type) = (IBV_SRQ_INIT_ATTR_TYPE, IBV_SRQT_BASIC);
    let mut init = ibv_srq_init_attr_ex { attr: SRQ, comp_mask, srq_type, ..Default::default() };
    // SAFETY: the id is live.
    id.call(|cm, id| unsafe { cm.rdma_create_srq_ex(id, &mut init) })
}

#[test]
fn an_ids_queue_pair_receives_through_its_shared_queue() {
    under_verbatim_only(|| {
        for create in [create_srq, create_srq_ex] {
            let meeting = Meeting::tcp();
            assert_eq!(create(&meeting.server.id(RDMA_PS_TCP)), Err(EINVAL));
            let (active, request) = meeting.request(offer(&[]));
            create(&request.id).unwrap();
            let passive = request.id.with_qp();
            passive.accept(offer(&[])).unwrap();
            assert_eq!(meeting.client.expect(RDMA_CM_EVENT_ESTABLISHED).conn().srq, 1);

            // SAFETY: the queue lives until it is destroyed below.
            let srq = unsafe { Srq::created(passive.fields().srq) }.unwrap();
            srq.receive(1, &[]);
            active.qp().post(Work::send(2, &[]));
            passive.receives().expect_success(1);
            // SAFETY: the id is live, and its parts are not used again.
            unsafe {
                rdmacm().rdma_destroy_qp(passive.raw());
                rdmacm().rdma_destroy_srq(passive.raw());
            }
            assert!(passive.fields().srq.is_null());
        }
    });
}

/// A function that Debian's librdmacm is too old to have.
///
/// # Safety
/// `F` is its type.
unsafe fn newer<F>(name: &CStr) -> F {
    // SAFETY: the names are C strings, and the caller gives the type.
    unsafe {
        let address = libc::dlvsym(libc::RTLD_DEFAULT, name.as_ptr(), c"RDMACM_1.4".as_ptr());
        assert!(!address.is_null(), "there is no {name:?}");
        std::mem::transmute_copy(&address)
    }
}

#[test]
fn a_look_up_on_an_id_ends_in_an_event_and_gives_its_result_once() {
    type Text = *const c_char;
    type Resolve = unsafe extern "C" fn(*mut rdma_cm_id, Text, Text, &rdma_addrinfo) -> c_int;
    type Query = unsafe extern "C" fn(*mut rdma_cm_id, &mut *mut rdma_addrinfo) -> c_int;
    const ADDRINFO_RESOLVED: u32 = 16;
    under_verbatim_only(|| {
        let channel = CmChannel::open();
        let (id, mut found) = (channel.id(RDMA_PS_UDP), null_mut());
        let (ai_flags, ai_port_space) = (RAI_NUMERICHOST, RDMA_PS_UDP as i32);
        let hints = rdma_addrinfo { ai_flags, ai_port_space, ..Default::default() };
        // SAFETY: the types are the header's, the id is live, and the result is freed last.
        unsafe {
            let resolve: Resolve = newer(c"rdma_resolve_addrinfo");
            let query: Query = newer(c"rdma_query_addrinfo");
            let resolve = |node: &CStr| resolve(id.raw(), node.as_ptr(), c"7".as_ptr(), &hints);
            assert_eq!(resolve(c"not a number"), -1);
            assert_eq!(resolve(c"127.0.0.1"), 0);
            channel.expect(ADDRINFO_RESOLVED);
            assert_eq!(query(id.raw(), &mut found), 0);
            assert_eq!(set_errno(query(id.raw(), &mut null_mut())), Err(libc::ENOENT));

            let rdma_addrinfo { ai_qp_type, ai_dst_addr, ai_dst_len, .. } = *found;
            let expected = socket2::SockAddr::from(std::net::SocketAddr::from(([127, 0, 0, 1], 7)));
            assert_eq!((ai_qp_type, ai_dst_len), (IBV_QPT_UD as i32, expected.len()));
            assert_eq!(
                libc::memcmp(ai_dst_addr.cast(), expected.as_ptr().cast(), ai_dst_len as _),
                0
            );
            rdmacm().rdma_freeaddrinfo(found);
        }
    });
}
