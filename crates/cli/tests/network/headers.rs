//! What the IP and UDP headers of our packets hold.

use std::collections::BTreeSet;

use verbatim_testkit::*;
use verbatim_wire::Opcode;

use crate::peer::{AFAR, PEER_QP, Peer, header, plug_in};

fn with_peer(body: impl FnOnce(Peer)) {
    Run::new().isolated().explanations(|| {
        plug_in();
        body(Peer::at(AFAR));
    });
}

#[test]
fn traffic_class_hop_limit_and_flow_label_reach_the_wire() {
    with_peer(|peer| {
        let end = End::new(Setup::UD);
        end.connect(peer.address());
        let send = |traffic_class, hop_limit, flow_label| {
            let mut path = path_to(peer.address().gid);
            path.grh = ibv_global_route { traffic_class, hop_limit, flow_label, ..path.grh };
            let ah = end.pd.ah(path).unwrap();
            end.complete(Work::send(1, &[end.memory.sge(0..5)]).to(&ah, PEER_QP, QKEY));
            peer.receive()
        };
        let seen = send(0x6a, 9, 0x12345);
        assert_eq!((seen.traffic_class, seen.hop_limit, seen.payload.len()), (0x6a, 9, 5));
        // What Linux's `rdma_flow_label_to_udp_sport` gives.
        assert_eq!(seen.source_port, 0xe341);
        assert_eq!(send(0, 1, 0x12345).hop_limit, 64, "1 is what programs for one subnet pass");

        let ports = || Vec::from_iter((1..=64).map(|label| send(0, 64, label).source_port));
        let first = ports();
        assert_eq!(first, ports(), "a flow keeps its port");
        let distinct = BTreeSet::from_iter(first);
        assert!(distinct.len() >= 8 && distinct.iter().all(|port| *port >= 0xc000), "{distinct:?}");
    });
}

#[test]
fn a_packet_that_met_congestion_is_answered_with_a_notification() {
    with_peer(|peer| {
        let end = End::new(Setup::UC);
        end.connect(peer.address());
        // Able to be marked, and then marked.
        for (id, class) in [(0, 0b10), (1, 0b11)] {
            end.receive(id);
            peer.set_traffic_class(class);
            peer.send(header(0x24, end.qp.number(), end.setup.psn + id as u32), b"data");
            end.receives.expect_success(id);
        }
        let seen = peer.receive();
        assert_eq!((seen.header.opcode, seen.header.dest_qp), (Opcode::CONGESTION, PEER_QP));
        assert_eq!(seen.payload, [0; 16]);
        end.complete(Work::send(2, &[end.memory.sge(0..4)]));
        assert_eq!(peer.receive().header.opcode, Opcode(0x24), "there was only one");
    });
}

#[test]
fn a_datagram_too_long_for_its_own_interface_fails_and_is_not_lost() {
    with_peer(|peer| {
        let script = "PATH=$PATH:/usr/sbin:/sbin; ip link add jumbo up mtu 9000 type veth && \
            ip address add 203.0.113.1/24 dev jumbo && ip route add default dev jumbo";
        assert!(std::process::Command::new("sh").args(["-c", script]).status().unwrap().success());
        let end = End::new(Setup::UD);
        end.connect(peer.address());
        assert_eq!(end.device.mtu(), 4096);
        let mut path = path_to(peer.address().gid);
        path.grh.sgid_index = 1;
        let ah = end.pd.ah(path).unwrap();
        let send = |length| Work::send(1, &[end.memory.sge(0..length)]).to(&ah, PEER_QP, QKEY);
        end.complete(send(1024));
        assert_eq!(peer.receive().payload.len(), 1024);
        end.expect(send(1025), IBV_WC_LOC_LEN_ERR);
    });
}
