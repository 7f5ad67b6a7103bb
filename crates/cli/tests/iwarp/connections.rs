//! What a program sees of an iWARP connection. It is the same over TCP and over shared memory.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use crate::meeting::*;

fn explanations(options: &str, body: impl FnOnce()) -> Vec<String> {
    let options = format!("--transport iwarp {options}");
    Run::new().isolated().options(options.split_whitespace()).explanations(body)
}

#[track_caller]
fn assert_said(lines: &[String], text: &str) {
    assert!(lines.iter().any(|line| line.contains(text)), "{lines:#?}");
}

/// Makes a test of each function for each link. The function gets the link's options.
macro_rules! on_both_links {
    ($($name:ident),* $(,)?) => {
        mod shared_memory { $(#[test] fn $name() { super::$name("") })* }
        mod tcp { $(#[test] fn $name() { super::$name("--wire --mpa-crc") })* }
    };
}

on_both_links!(
    private_data_is_exact_depths_are_agreed_and_either_end_sends_first,
    a_rejection_has_its_data_and_a_closed_port_has_none,
    a_close_follows_the_data_and_flushes_the_peer,
    a_send_with_no_receive_ends_that_connection_alone,
    a_bad_key_fails_a_read_and_a_corrupt_frame_fails_the_stream,
    a_child_leaves_the_parents_connection_alone_and_makes_its_own,
);

fn private_data_is_exact_depths_are_agreed_and_either_end_sends_first(link: &str) {
    let said = explanations(link, || {
        let (meeting, long) = (Meeting::tcp(), pattern(1, 255));
        let asked = rdma_conn_param { responder_resources: 2, initiator_depth: 4, ..offer(&long) };
        let (active, request) = meeting.request(asked);
        assert_eq!(request.private_data, long);
        assert_eq!((request.conn().responder_resources, request.conn().initiator_depth), (4, 2));
        let passive = request.id.with_qp();
        passive.accept(rdma_conn_param { responder_resources: 3, ..offer(b"yes") }).unwrap();
        assert_eq!(meeting.client.expect(RDMA_CM_EVENT_ESTABLISHED).private_data, b"yes");
        meeting.server.expect(RDMA_CM_EVENT_ESTABLISHED);
        assert_eq!((passive.local(), passive.peer()), (active.peer(), active.local()));
        assert_eq!((active.qp().state(), active.qp().query().0.max_rd_atomic), (IBV_QPS_RTS, 3));
        deliver(&passive, &active);
        deliver(&active, &passive);
    });
    assert_eq!(said, [""; 0]);
}

fn a_rejection_has_its_data_and_a_closed_port_has_none(link: &str) {
    let said = explanations(link, || {
        let meeting = Meeting::tcp();
        let (_, request) = meeting.request(offer(&[]));
        request.id.reject(b"no").unwrap();
        let event = meeting.client.expect(RDMA_CM_EVENT_REJECTED);
        assert_eq!((event.raw.status, &*event.private_data), (-libc::ECONNREFUSED, &b"no"[..]));
        let active = meeting.routed();
        meeting.listener.destroy();
        active.connect(offer(&[])).unwrap();
        let event = meeting.client.expect(RDMA_CM_EVENT_REJECTED);
        assert_eq!((event.raw.status, event.private_data), (-libc::ECONNREFUSED, vec![]));
    });
    assert_said(&said, "nothing listens there");
}

fn a_close_follows_the_data_and_flushes_the_peer(link: &str) {
    let said = explanations(link, || {
        let meeting = Meeting::tcp();
        let (active, passive) = meeting.establish();
        let (source, sink) = (active.pd().region(3 << 20), passive.pd().region(3 << 20));
        let message = source.fill(1);
        (1..=2).for_each(|id| passive.qp().receive(id, &[]));
        active.qp().post(Work::write(3, &[source.sge(0..3 << 20)], sink.remote()).immediate(7));
        active.sends().expect_success(3);
        active.disconnect().unwrap();
        meeting.client.expect(RDMA_CM_EVENT_DISCONNECTED);
        meeting.server.expect(RDMA_CM_EVENT_DISCONNECTED);
        assert_eq!(passive.receives().expect_success(1).byte_len, 3 << 20);
        passive.receives().expect(2, IBV_WC_WR_FLUSH_ERR);
        sink.expect(0, &message);
        passive.disconnect().unwrap();
        meeting.server.expect_nothing();
    });
    assert_eq!(said, [""; 0]);
}

fn a_send_with_no_receive_ends_that_connection_alone(link: &str) {
    let said = explanations(link, || {
        let meeting = Meeting::tcp();
        let ((active, passive), other) = (meeting.establish(), meeting.establish());
        active.qp().post(Work::send(1, &[]));
        active.sends().expect_success(1);
        meeting.client.expect(RDMA_CM_EVENT_DISCONNECTED);
        meeting.server.expect(RDMA_CM_EVENT_DISCONNECTED);
        assert_eq!([active.qp().state(), passive.qp().state()], [IBV_QPS_ERR; 2]);
        deliver(&other.0, &other.1);
    });
    assert_said(&said, "no receive was posted");
}

fn a_bad_key_fails_a_read_and_a_corrupt_frame_fails_the_stream(link: &str) {
    let said = explanations(&format!("{link} --fault corrupt,packet=write"), || {
        let meeting = Meeting::tcp();
        for (is_read, status) in [(true, IBV_WC_REM_ACCESS_ERR), (false, IBV_WC_WR_FLUSH_ERR)] {
            let (active, passive) = meeting.establish();
            let (near, far) = (active.pd().region(8), passive.pd().region(8));
            near.fill(1);
            active.qp().post(match is_read {
                true => Work::read(1, &[near.sge(0..8)], far.remote().at(1)),
                false => Work::write(1, &[near.sge(0..8)], far.remote()),
            });
            active.sends().expect(1, status);
            meeting.client.expect(RDMA_CM_EVENT_DISCONNECTED);
            meeting.server.expect(RDMA_CM_EVENT_DISCONNECTED);
            far.expect_zeroes();
        }
    });
    assert_said(&said, "(layer 0, type 1, code 0x01)");
    assert_said(&said, "(layer 2, type 0, code 0x02)");
}

fn a_child_leaves_the_parents_connection_alone_and_makes_its_own(link: &str) {
    explanations(link, || {
        let meeting = Meeting::tcp();
        let (active, passive) = meeting.establish();
        Child::fork(|_| {
            let (active, passive) = Meeting::tcp().establish();
            deliver(&active, &passive);
        })
        .join();
        deliver(&active, &passive);
        meeting.establish();
    });
}

#[test]
fn a_peer_that_is_silent_or_no_iwarp_at_all_keeps_nobody_out() {
    let said = explanations("", || {
        let meeting = Meeting::tcp();
        let [_silent, mut stranger] =
            [(); 2].map(|()| TcpStream::connect(meeting.listener.local()).unwrap());
        stranger.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        assert_eq!(stranger.read(&mut [0]).unwrap(), 0);
        let (active, passive) = meeting.establish();
        deliver(&active, &passive);
    });
    assert_said(&said, "the MPA request or reply is invalid");
}

#[test]
fn the_backlog_counts_requests_whose_peers_have_gone_and_no_silent_peers() {
    explanations("", || {
        let meeting = Meeting::tcp();
        let listener = meeting.server.id(RDMA_PS_TCP);
        listener.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        listener.listen(1).unwrap();
        let _silent = TcpStream::connect(listener.local()).unwrap();
        let is_served_within = |milliseconds| {
            let mut peer = TcpStream::connect(listener.local()).unwrap();
            peer.write_all(b"MPA ID Req Frame\0\x01\0\0").unwrap();
            peer.shutdown(Shutdown::Write).unwrap();
            peer.set_read_timeout(Some(Duration::from_millis(milliseconds))).unwrap();
            peer.read_to_end(&mut Vec::new()).is_ok()
        };
        assert!(is_served_within(8000));
        assert!(!is_served_within(200));
        (0..2).for_each(|_| _ = meeting.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    });
}

#[test]
fn faults_that_tcp_would_repair_never_fire() {
    let said = explanations("--fault drop;duplicate;reorder;hold", || {
        let meeting = Meeting::tcp();
        let (active, passive) = meeting.establish();
        deliver(&active, &passive);
    });
    for name in ["drop", "duplicate", "reorder", "hold"] {
        assert_said(&said, &format!("fault {name} never fired"));
    }
}

#[test]
fn what_iwarp_lacks_is_refused_and_an_unset_address_is_never_read() {
    explanations("", || {
        let meeting = Meeting::tcp();
        let mut attr = ibv_qp_attr { qp_state: IBV_QPS_RTR, ..Default::default() };
        (attr.ah_attr.is_global, attr.ah_attr.grh.sgid_index) = (1, 200);
        meeting.routed().qp().modify(attr, IBV_QP_STATE | IBV_QP_AV).unwrap();

        let (active, _passive) = meeting.establish();
        assert!(active.qp().try_post(&[Work::send(1, &[]).immediate(1)]).is_err());
        assert_eq!(active.pd().ah(ibv_ah_attr::default()).err(), Some(libc::EOPNOTSUPP));
        let (send_cq, recv_cq) = (active.sends().raw(), active.receives().raw());
        let mut init =
            ibv_qp_init_attr { qp_type: IBV_QPT_UD, send_cq, recv_cq, ..Default::default() };
        assert_eq!(active.pd().qp(&mut init).err(), Some(libc::EOPNOTSUPP));
    });
}
