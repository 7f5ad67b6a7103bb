//! Connecting, rejecting and disconnecting.

use crate::meeting::*;

#[test]
fn a_connection_carries_padded_private_data_mirrored_depths_and_then_messages() {
    under_verbatim(|| {
        let meeting = Meeting::tcp();
        let asked = rdma_conn_param { responder_resources: 2, initiator_depth: 4, ..offer(b"ask") };
        let (active, request) = meeting.request(asked);
        assert_eq!(request.private_data, padded(b"ask", 56));
        assert_eq!((request.conn().responder_resources, request.conn().initiator_depth), (4, 2));
        assert_eq!(request.conn().qp_num, active.qp().number());
        assert_eq!(request.raw.listen_id, meeting.listener.raw());

        let passive = request.id.with_qp();
        assert_eq!((passive.local(), passive.peer()), (active.peer(), active.local()));
        passive.accept(rdma_conn_param { responder_resources: 4, ..offer(b"yes") }).unwrap();
        let reply = meeting.client.expect(RDMA_CM_EVENT_ESTABLISHED);
        assert_eq!(reply.private_data, padded(b"yes", 196));
        assert_eq!(meeting.server.expect(RDMA_CM_EVENT_ESTABLISHED).private_data, []);

        let (attr, _) = active.qp().query();
        assert_eq!((attr.max_rd_atomic, attr.max_dest_rd_atomic), (4, 1));
        deliver(&active, &passive);
        deliver(&passive, &active);
    });
}

#[test]
fn a_rejection_has_status_28_and_148_bytes_and_fails_the_queue_pair() {
    under_verbatim(|| {
        let meeting = Meeting::tcp();
        for data in [&b""[..], b"no"] {
            let (active, request) = meeting.request(offer(&[]));
            assert_eq!(request.id.reject(&[1; 149]), Err(EINVAL));
            request.id.reject(data).unwrap();
            let event = meeting.client.expect(RDMA_CM_EVENT_REJECTED);
            assert_eq!((event.raw.status, event.private_data), (28, padded(data, 148)));
            assert_eq!(active.qp().state(), IBV_QPS_ERR);
        }
    });
}

#[test]
fn a_port_that_is_bound_but_not_listening_rejects_with_status_8() {
    under_verbatim(|| {
        let channel = CmChannel::open();
        let bound = channel.id(RDMA_PS_TCP);
        bound.bind((own_address(), 0).into()).unwrap();
        channel.routed(RDMA_PS_TCP, bound.local()).with_qp().connect(offer(&[])).unwrap();
        let event = channel.expect(RDMA_CM_EVENT_REJECTED);
        assert_eq!((event.raw.status, event.private_data), (8, vec![0; 148]));
    });
}

#[test]
fn too_much_private_data_is_refused_with_the_limit_and_the_id_stays_usable() {
    let explanations = Run::new().explanations(|| {
        let meeting = Meeting::tcp();
        let active = meeting.routed();
        assert_eq!(active.connect(offer(&[1; 57])), Err(EINVAL));
        active.connect(offer(&[1; 56])).unwrap();
        assert_eq!(meeting.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).private_data, [1; 56]);
    });
    let explained = |line: &String| line.contains("rdma_connect") && line.contains("room for 56");
    assert!(on_system() || explanations.iter().any(explained), "{explanations:?}");
}

#[test]
fn calls_out_of_order_are_refused() {
    under_verbatim(|| {
        let meeting = Meeting::tcp();
        let fresh = meeting.client.id(RDMA_PS_TCP);
        // librdmacm crashes on this one.
        assert!(on_system() || fresh.accept(offer(&[])) == Err(EINVAL));
        assert_eq!(meeting.listener.listen(1), Err(EINVAL));
        assert_eq!(fresh.reject(&[]), Err(EINVAL));
        assert_eq!(fresh.disconnect(), Err(EINVAL));
        assert_eq!(meeting.listener.resolve_route(), Err(EINVAL));
        assert_eq!(meeting.listener.bind((own_address(), 0).into()), Err(EINVAL));
        let (active, _) = meeting.establish();
        assert_eq!(active.connect(offer(&[])), Err(EINVAL));
        assert_eq!(active.listen(1), Err(EINVAL));
    });
}

#[test]
fn a_disconnection_flushes_reaches_both_ends_and_ends_its_time_wait() {
    under_verbatim(|| {
        let meeting = Meeting::tcp();
        let (active, passive) = meeting.establish();
        active.qp().receive(1, &[]);
        active.disconnect().unwrap();
        active.receives().expect(1, IBV_WC_WR_FLUSH_ERR);
        meeting.server.expect(RDMA_CM_EVENT_DISCONNECTED);
        assert_eq!(passive.qp().state(), IBV_QPS_RTS);
        passive.disconnect().unwrap();
        assert_eq!(meeting.client.expect(RDMA_CM_EVENT_DISCONNECTED).raw.status, 0);
        meeting.client.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
        meeting.server.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
        active.disconnect().unwrap();
    });
}

#[test]
fn requests_past_the_backlog_arrive_once_there_is_room() {
    under_verbatim(|| {
        let mut meeting = Meeting::tcp();
        meeting.listener = meeting.server.id(RDMA_PS_TCP);
        meeting.listener.bind((own_address(), 0).into()).unwrap();
        meeting.listener.listen(1).unwrap();
        let clients = [(); 3].map(|()| meeting.routed());
        clients.iter().for_each(|client| client.connect(offer(&[])).unwrap());
        for _ in clients {
            meeting.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        }
        meeting.server.expect_nothing();
    });
}

#[test]
fn options_reach_both_queue_pairs() {
    under_verbatim(|| {
        let meeting = Meeting::tcp();
        let active = meeting.client.id(RDMA_PS_TCP);
        assert_eq!(active.set_option(RDMA_OPTION_ID_TOS, 0x68u32), Err(EINVAL));
        assert_eq!(active.set_option(99, 0u8), Err(libc::ENOSYS));
        active.set_option(RDMA_OPTION_ID_TOS, 0x68u8).unwrap();
        active.set_option(RDMA_OPTION_ID_ACK_TIMEOUT, 19u8).unwrap();
        active.resolve_address(meeting.listener.local()).unwrap();
        meeting.client.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
        active.resolve_route().unwrap();
        meeting.client.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
        active.clone().with_qp().connect(offer(&[])).unwrap();
        let passive = meeting.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id.with_qp();
        passive.accept(offer(&[])).unwrap();
        meeting.client.expect(RDMA_CM_EVENT_ESTABLISHED);
        for (attr, _) in [active.qp().query(), passive.qp().query()] {
            assert_eq!((attr.ah_attr.grh.traffic_class, attr.timeout), (0x68, 19));
        }
    });
}

/// Takes a queue pair that the id does not own to RTS, as UCX does.
fn ready(id: &CmId, qp: &Qp) {
    for qp_state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
        let (mut attr, mut mask) = (ibv_qp_attr { qp_state, ..Default::default() }, 0);
        // SAFETY: the id is live.
        id.call(|cm, id| unsafe { cm.rdma_init_qp_attr(id, &mut attr, &mut mask) }).unwrap();
        qp.modify(attr, mask as u32).unwrap();
    }
}

#[test]
fn external_queue_pairs_connect_and_data_may_come_before_the_confirmation() {
    under_verbatim(|| {
        let meeting = Meeting::tcp();
        let (a, b) = (End::new(Setup::RC), End::new(Setup::RC));
        let active = meeting.client.routed(RDMA_PS_TCP, meeting.listener.local());
        active.connect(rdma_conn_param { qp_num: a.qp.number(), ..offer(&[]) }).unwrap();
        let passive = meeting.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
        ready(&passive, &b.qp);
        b.receive(1);
        passive.accept(rdma_conn_param { qp_num: b.qp.number(), ..offer(&[]) }).unwrap();
        let response = meeting.client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
        assert_eq!(response.conn().qp_num, b.qp.number());
        ready(&active, &a.qp);
        a.complete(Work::send(2, &[]));
        b.receives.expect_success(1);
        meeting.server.expect_nothing();

        // SAFETY: the id is live.
        let notify = || passive.call(|cm, id| unsafe { cm.rdma_notify(id, IBV_EVENT_COMM_EST) });
        notify().unwrap();
        meeting.server.expect(RDMA_CM_EVENT_ESTABLISHED);
        assert_eq!(notify(), Err(libc::EISCONN));
        // SAFETY: the id is live.
        active.call(|cm, id| unsafe { cm.rdma_establish(id) }).unwrap();
        meeting.server.expect_nothing();
    });
}
