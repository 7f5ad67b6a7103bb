use verbatim_wire::mad::{Message, reason, sidr_status};

use crate::pair::*;

#[test]
fn both_ends_agree_on_their_queue_pairs_attributes() {
    let mut pair = Pair::listening();
    let active = pair.client.create_id();
    let offer = Params {
        qp: 5,
        responder_resources: 4,
        initiator_depth: 8,
        retry_count: 200,
        rnr_retry_count: 3,
        ..Params::default()
    };
    pair.client.connect(pair.now, active, target(Transport::Rc, 7), offer, b"hello").unwrap();
    pair.forward();
    let Event { id: passive, kind } = pair.server.poll_event().unwrap();
    let EventKind::Request { local, remote, params, private_data, .. } = kind else { panic!() };
    assert_eq!(format!("{remote} {local}"), "192.0.2.1:40000 192.0.2.2:7");
    assert_eq!((params.responder_resources, params.initiator_depth), (8, 4));
    assert_eq!((&private_data[..6], private_data.len()), (&b"hello\0"[..], 56));

    let answer = Params { qp: 6, responder_resources: 2, rnr_retry_count: 5, ..params };
    pair.server.accept(pair.now, passive, answer, b"hi").unwrap();
    pair.back();
    let [EventKind::Response { private_data, .. }] = &events(&mut pair.client)[..] else {
        panic!()
    };
    assert_eq!((&private_data[..3], private_data.len()), (&b"hi\0"[..], 196));

    let (a, p) =
        (pair.client.negotiated(active).unwrap(), pair.server.negotiated(passive).unwrap());
    assert_eq!((a.remote_qp, p.remote_qp), (6, 5));
    assert_eq!((a.send_psn, a.receive_psn), (p.receive_psn, p.send_psn));
    assert_eq!((a.initiator_depth, a.responder_resources), (2, 4));
    assert_eq!((a.rnr_retry_count, p.rnr_retry_count), (5, 3));
    assert_eq!((p.retry_count, p.ack_timeout, p.route.mtu), (7, 14, 1024));
}

#[test]
fn private_data_past_the_limit_is_refused_and_changes_nothing() {
    let mut pair = Pair::listening();
    let too_long = |limit| Err(Error::PrivateDataTooLong { length: limit + 1, limit });
    let (now, id, params) = (pair.now, pair.client.create_id(), pair.params());
    for (transport, limit) in [(Transport::Rc, 56), (Transport::Ud, 180)] {
        let data = vec![1; limit + 1];
        assert_eq!(
            pair.client.connect(now, id, target(transport, 7), params, &data),
            too_long(limit)
        );
    }
    let (_, passive) = pair.requested();
    assert_eq!(pair.server.accept(now, passive, params, &[1; 197]), too_long(196));
    assert_eq!(pair.server.reject(now, passive, 28, &[1; 149]), too_long(148));
    assert_eq!(pair.server.accept(now, passive, params, &[1; 196]), Ok(()));
}

#[test]
fn a_port_with_no_listener_rejects_with_reason_8_and_148_zeros() {
    let mut pair = Pair::listening();
    let (id, params) = (pair.client.create_id(), pair.params());
    pair.client.connect(pair.now, id, target(Transport::Rc, 8), params, &[]).unwrap();
    pair.settle();
    let private_data = [0; 148].as_slice().into();
    assert_eq!(events(&mut pair.client), [EventKind::Rejected { reason: 8, private_data }]);
}

#[test]
fn a_listener_that_starts_a_moment_after_the_request_still_gets_it() {
    for transport in [Transport::Rc, Transport::Ud] {
        let mut pair = Pair::listening();
        let (id, params) = (pair.client.create_id(), pair.params());
        pair.client.connect(pair.now, id, target(transport, 8), params, &[]).unwrap();
        assert_eq!(pair.forward().len() + pair.back().len(), 2);
        let late = pair.server.create_id();
        pair.server.listen(late, binding("0.0.0.0:8"), transport, 0).unwrap();
        pair.tick();
        pair.forward();
        assert!(pair.now - Time(0) < LISTENER_GRACE);
        assert!(matches!(events(&mut pair.server)[..], [EventKind::Request { .. }]));
    }
}

#[test]
fn a_lost_request_is_repeated_and_a_lost_rejection_too() {
    let mut pair = Pair::listening();
    pair.connect();
    assert_eq!(lose(&mut pair.client), ["req"]);
    pair.tick();
    assert_eq!(pair.forward(), ["req"]);
    let passive = pair.server.poll_event().unwrap().id;
    pair.server.reject(pair.now, passive, reason::CONSUMER, &[]).unwrap();
    assert_eq!(lose(&mut pair.server), ["rej"]);
    pair.settle();
    assert_eq!(rejection(&mut pair.client), reason::CONSUMER);
    assert_eq!(events(&mut pair.server), []);
}

#[test]
fn a_silent_peer_is_given_up_when_linux_would() {
    let mut pair = Pair::listening();
    pair.connect();
    while pair.client.poll_event().is_none() {
        assert!(pair.tick());
    }
    assert_eq!(pair.now - Time(0), PATIENCE);
    assert_eq!(lose(&mut pair.client).len(), 23);
}

#[test]
fn a_slow_server_gets_more_time_but_not_for_ever() {
    let mut pair = Pair::listening();
    pair.requested();
    pair.tick();
    assert_eq!((pair.forward(), pair.back()), (vec!["req"], vec!["mra"]));
    let waited = pair.settle();
    assert!(waited > PATIENCE * 3 / 2 && waited < PATIENCE * 3, "{waited:?}");
    assert_eq!(events(&mut pair.client), [EventKind::TimedOut]);
    assert_eq!(events(&mut pair.server), []);
}

#[test]
fn a_repeated_reply_gets_an_mra_and_later_the_rtu_again() {
    let mut pair = Pair::listening();
    let (active, _) = pair.replied();
    pair.tick();
    assert_eq!((pair.back(), pair.forward()), (vec!["rep"], vec!["mra"]));
    pair.client.establish(active).unwrap();
    assert_eq!(lose(&mut pair.client), ["rtu"]);
    pair.settle();
    assert_eq!(events(&mut pair.server), [EventKind::Established]);
    assert_eq!(events(&mut pair.client), []);
}

#[test]
fn data_before_the_rtu_establishes_the_connection_once() {
    let mut pair = Pair::listening();
    let (active, passive) = pair.replied();
    pair.client.establish(active).unwrap();
    pair.server.notify_established(pair.now, passive).unwrap();
    pair.settle();
    assert_eq!(events(&mut pair.server), [EventKind::Established]);
    let again = pair.server.notify_established(pair.now, passive);
    assert_eq!(again, Err(Error::WrongState(State::Established)));
}

#[test]
fn requests_past_the_backlog_wait_until_there_is_room() {
    let mut pair = Pair::new(Transport::Rc, 1);
    let (_, first) = pair.requested();
    pair.connect();
    pair.forward();
    assert_eq!((events(&mut pair.server), pair.back()), (vec![], vec![]));
    pair.server.take_request(first);
    pair.tick();
    pair.forward();
    assert!(matches!(events(&mut pair.server)[..], [EventKind::Request { .. }]));
}

#[test]
fn a_queue_pair_that_connects_again_ends_its_stale_connection() {
    let mut pair = Pair::listening();
    let (active, _) = pair.established();
    let qp = pair.client.negotiated(active).unwrap().local_qp;
    pair.client = Manager::new(Config { guid: 1, comm_ids: CLIENT_IDS, seed: 9 });
    let (id, params) = (pair.client.create_id(), Params { qp, ..Params::default() });
    pair.client.connect(pair.now, id, target(Transport::Rc, 7), params, &[]).unwrap();
    pair.settle();
    assert_eq!(rejection(&mut pair.client), reason::STALE_CONNECTION);
    assert_eq!(events(&mut pair.server), [DISCONNECTED, EventKind::TimeWaitExit]);
}

#[test]
fn a_reply_from_another_address_is_not_believed() {
    let mut pair = Pair::listening();
    let (active, passive) = pair.requested();
    pair.accept(passive);
    let mut forged = sent(&mut pair.server)[0];
    forged.route.source.0[15] = 99;
    pair.client.handle_datagram(pair.now, &forged);
    assert_eq!(pair.client.state(active), Some(State::ReqSent));
}

#[test]
fn a_datagram_service_is_resolved_once_despite_a_lost_reply() {
    let mut pair = Pair::new(Transport::Ud, 0);
    for (port, status, qp) in [(7, sidr_status::SUCCESS, 9), (8, sidr_status::UNSUPPORTED, 0)] {
        let (id, params) = (pair.client.create_id(), pair.params());
        pair.client.connect(pair.now, id, target(Transport::Ud, port), params, &[]).unwrap();
        let request = sent(&mut pair.client)[0];
        assert!(matches!(request.mad.message, Message::SidrReq(_)));
        pair.server.handle_datagram(pair.now, &request);
        if let Some(Event { id, .. }) = pair.server.poll_event() {
            let params = Params { qp: 9, qkey: 9, ..params };
            pair.server.accept(pair.now, id, params, &[]).unwrap();
        }
        lose(&mut pair.server);
        pair.server.handle_datagram(pair.now, &request);
        pair.settle();
        let private_data = [0; 136].as_slice().into();
        let resolved = EventKind::Resolved { status, qp, qkey: qp, private_data };
        assert_eq!((events(&mut pair.client), events(&mut pair.server)), (vec![resolved], vec![]));
    }
}

#[test]
fn wildcards_overlap_as_they_do_for_sockets() {
    let v6_only = Binding { v6_only: true, ..binding("[::]:7") };
    assert!(binding("[::]:7").overlaps(&binding("0.0.0.0:7")));
    assert!(binding("127.0.0.1:7").overlaps(&binding("0.0.0.0:7")));
    assert!(v6_only.overlaps(&binding("[::1]:7")));
    assert!(!v6_only.overlaps(&binding("0.0.0.0:7")));
    assert!(!binding("0.0.0.0:7").overlaps(&binding("[::1]:7")));
    assert!(!binding("127.0.0.1:7").overlaps(&binding("127.0.0.2:7")));
    assert!(!binding("0.0.0.0:7").overlaps(&binding("0.0.0.0:8")));
}
