//! Datagram services and multicast.

use std::net::SocketAddr;

use socket2::SockAddr;

use crate::meeting::*;

fn send(from: &CmId, to: rdma_ud_param) {
    let (source, ah) = (from.pd().region(8), from.pd().ah(to.ah_attr).unwrap());
    from.qp().post(Work::send(2, &[source.sge(0..8)]).to(&ah, to.qp_num, to.qkey));
    from.sends().expect_success(2);
}

fn post_receive(id: &CmId) {
    id.qp().receive(1, &[id.pd().region(64).sge(0..64)]);
}

#[test]
fn a_datagram_service_gives_its_queue_pair_key_and_address() {
    under_verbatim(|| {
        let meeting = Meeting::new(RDMA_PS_UDP);
        let (active, request) = meeting.request(offer(b"who"));
        assert_eq!(request.private_data, padded(b"who", 180));
        let passive = request.id.with_qp();
        post_receive(&passive);
        passive.accept(offer(b"me")).unwrap();
        let reply = meeting.client.expect(RDMA_CM_EVENT_ESTABLISHED);
        assert_eq!(reply.private_data, padded(b"me", 136));
        assert_eq!((reply.ud().qp_num, reply.ud().qkey), (passive.qp().number(), RDMA_UDP_QKEY));
        send(&active, reply.ud());
        passive.receives().expect_success(1);
    });
}

#[test]
fn a_refused_or_missing_datagram_service_is_unreachable() {
    under_verbatim(|| {
        let meeting = Meeting::new(RDMA_PS_UDP);
        meeting.request(offer(&[])).1.id.reject(&[]).unwrap();
        assert_eq!(meeting.client.expect(RDMA_CM_EVENT_UNREACHABLE).raw.status, 2);
        let active = meeting.routed();
        meeting.listener.destroy();
        active.connect(offer(&[])).unwrap();
        assert_eq!(meeting.client.expect(RDMA_CM_EVENT_UNREACHABLE).raw.status, 1);
    });
}

fn group() -> SockAddr {
    SocketAddr::from(([239, 1, 2, 3], 0)).into()
}

/// A member with a receive posted, and the group's address.
fn join() -> (CmId, rdma_ud_param) {
    let channel = CmChannel::open();
    let id = channel.id(RDMA_PS_UDP);
    id.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let id = id.with_qp();
    post_receive(&id);
    // SAFETY: the id is live, and the context is never followed.
    id.call(|cm, id| unsafe { cm.rdma_join_multicast(id, c_address(&group()), 77 as _) }).unwrap();
    let joined = channel.expect(RDMA_CM_EVENT_MULTICAST_JOIN).ud();
    assert_eq!((joined.private_data as usize, joined.qp_num), (77, 0xff_ffff));
    (id, joined)
}

fn leave(id: &CmId) -> Result<(), Errno> {
    // SAFETY: the id is live.
    id.call(|cm, id| unsafe { cm.rdma_leave_multicast(id, c_address(&group())) })
}

#[test]
fn a_multicast_reaches_every_process_from_the_moment_it_joins_and_opens_no_udp_port() {
    if on_system() {
        return;
    }
    Run::new().isolated().explanations(|| {
        let member = |line: &Line| {
            line.meet();
            let (id, _) = join();
            line.meet();
            id.receives().expect_success(1);
            line.meet();
        };
        let mut members: Vec<_> = (0..3).map(|_| Child::fork(member)).collect();
        let (sender, address) = join();
        // The sender has seen the group before the others join.
        send(&sender, address);
        sender.receives().expect_success(1);
        for member in &members {
            member.line.meet();
            member.line.meet();
        }
        // A dead member leaves a gap among the group's names.
        members.remove(0).kill();
        leave(&sender).unwrap();
        assert_eq!(leave(&sender), Err(EADDRNOTAVAIL));
        post_receive(&sender);
        send(&sender, address);
        for member in members {
            member.line.meet();
            member.join();
        }
        sender.receives().expect_nothing();
        let sockets = |table| std::fs::read_to_string(table).unwrap().lines().count() - 1;
        assert_eq!(sockets("/proc/net/udp") + sockets("/proc/net/udp6") > 0, on_the_wire());
    });
}
