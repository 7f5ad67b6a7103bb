//! `rdma_getaddrinfo`, synchronous ids and the endpoint calls.

use std::ffi::CString;
use std::ptr::null_mut;

use crate::meeting::*;

fn look_up(port: u16, ai_flags: i32) -> *mut rdma_addrinfo {
    let [node, service] =
        [own_address().to_string(), port.to_string()].map(|text| CString::new(text).unwrap());
    let hints = rdma_addrinfo { ai_flags, ai_port_space: RDMA_PS_TCP as i32, ..Default::default() };
    let mut found = null_mut();
    // SAFETY: every pointer outlives the call.
    let result =
        unsafe { rdmacm().rdma_getaddrinfo(node.as_ptr(), service.as_ptr(), &hints, &mut found) };
    assert_eq!(result, 0);
    found
}

fn endpoint(port: u16, flags: i32) -> CmId {
    let cap = ibv_qp_cap {
        max_send_wr: 1,
        max_recv_wr: 1,
        max_send_sge: 1,
        max_recv_sge: 1,
        max_inline_data: 0,
    };
    let (mut id, mut init) = (null_mut(), ibv_qp_init_attr { cap, ..Default::default() });
    let info = look_up(port, flags);
    // SAFETY: `info` is live until it is freed here.
    unsafe {
        assert_eq!((*info).ai_qp_type, IBV_QPT_RC as i32);
        set_errno(rdmacm().rdma_create_ep(&mut id, info, null_mut(), &mut init)).unwrap();
        rdmacm().rdma_freeaddrinfo(info);
        CmId::created(id).unwrap()
    }
}

fn next_request(listener: &CmId) -> CmId {
    let mut id = null_mut();
    // SAFETY: the listener is live, and the new id lives until it is destroyed.
    unsafe {
        set_errno(rdmacm().rdma_get_request(listener.raw(), &mut id)).unwrap();
        CmId::created(id).unwrap()
    }
}

#[test]
fn synchronous_calls_return_when_their_step_is_over() {
    under_verbatim(|| {
        let listener = endpoint(0, RAI_PASSIVE);
        listener.listen(0).unwrap();
        let port = listener.local().port();
        let server = std::thread::spawn(move || {
            next_request(&listener).destroy();
            let passive = next_request(&listener);
            passive.accept(offer(&[])).unwrap();
            passive
        });
        assert_eq!(endpoint(port, 0).connect(offer(&[])), Err(libc::ECONNREFUSED));
        let active = endpoint(port, 0);
        active.connect(offer(&[])).unwrap();
        // SAFETY: a synchronous id keeps its last event.
        assert_eq!(unsafe { (*active.fields().event).event }, RDMA_CM_EVENT_ESTABLISHED);
        deliver(&active, &server.join().unwrap());
    });
}

#[test]
fn a_name_that_cannot_be_looked_up_gives_getaddrinfos_code() {
    under_verbatim(|| {
        let hints = rdma_addrinfo { ai_flags: RAI_NUMERICHOST, ..Default::default() };
        let (node, service) = (c"not a number".as_ptr(), c"7".as_ptr());
        // SAFETY: every pointer outlives the call.
        let result = unsafe { rdmacm().rdma_getaddrinfo(node, service, &hints, &mut null_mut()) };
        assert_eq!(result, libc::EAI_NONAME);
    });
}

#[test]
fn a_migrated_id_takes_its_waiting_events_and_requests_along() {
    // On Linux, taking the request from the new channel blocks.
    under_verbatim_only(|| {
        let meeting = Meeting::tcp();
        meeting.routed().connect(offer(&[])).unwrap();
        assert!(readable_within(meeting.server.fields().fd, PATIENCE));
        let other = CmChannel::open();
        // SAFETY: both are live.
        meeting.listener.call(|cm, id| unsafe { cm.rdma_migrate_id(id, other.raw()) }).unwrap();
        meeting.server.expect_nothing();
        assert_eq!(other.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id.fields().channel, other.raw());
    });
}
