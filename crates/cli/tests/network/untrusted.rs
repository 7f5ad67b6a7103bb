//! Bad packets are counted, and do no harm.

use std::net::{IpAddr, Ipv4Addr};
use std::process::{Command, Stdio};

use verbatim_control::report::Report;
use verbatim_testkit::*;
use verbatim_wire::Header;
use verbatim_wire::mad::{GSI_QKEY, GSI_QP, IpHeader, Mad, Message, Req, ServiceId, reason};

use crate::peer::{AFAR, HERE, PEER_QP, Peer, STRANGER, header, plug_in};

const SEND: u8 = 0x04;
const WRITE: u8 = 0x0a;
const FETCH_ADD: u8 = 0x14;
const DATAGRAM: u8 = 0x64;

fn with_peer(body: impl FnOnce(Peer)) {
    let name = std::thread::current().name().unwrap().replace(':', "-");
    let report = format!("{}/{name}.json", env!("CARGO_TARGET_TMPDIR"));
    Run::new().isolated().options(["--report", &report]).explanations(|| {
        plug_in();
        body(Peer::at(AFAR));
    });
}

/// Has `send` send one packet, and waits until it is the first counted for this reason.
#[track_caller]
fn counted(reason: &str, send: impl FnOnce()) {
    let path = std::env::var_os("VERBATIM_REPORT").unwrap();
    let count = || {
        let processes = Report::read(path.as_ref()).unwrap().processes;
        processes.iter().filter_map(|it| it.drops.get(reason)).sum::<u64>()
    };
    assert_eq!(count(), 0, "{reason}");
    send();
    eventually(reason, || count() == 1);
}

fn connected(setup: Setup, peer: &Peer) -> End {
    let end = End::new(setup);
    end.connect(peer.address());
    end.receive(1);
    end
}

#[test]
fn a_connection_ignores_what_is_not_its_peers_and_goes_on() {
    with_peer(|peer| {
        let end = connected(Setup::RC, &peer);
        let good = header(SEND, end.qp.number(), end.setup.psn);
        let mut garbled = peer.packet(good, b"evil");
        garbled[12] ^= 1;
        counted("wrong_icrc", || peer.send_bytes(&garbled));
        // A write that ends before its RETH.
        let write = peer.packet(header(WRITE, good.dest_qp, good.psn), b"evil");
        counted("malformed", || peer.send_bytes(&peer.seal(&write[..16])));
        counted("wrong_pkey", || peer.send(Header { pkey: 0x1234, ..good }, b"evil"));
        counted("wrong_source", || Peer::at(STRANGER).send(good, b"evil"));
        counted("wrong_service", || peer.send(header(DATAGRAM, good.dest_qp, good.psn), b"evil"));
        counted("no_such_qp", || {
            peer.send(Header { dest_qp: good.dest_qp ^ 0x1_0000, ..good }, b"evil")
        });
        counted("wrong_psn", || peer.send(Header { psn: good.psn + 9, ..good }, b"evil"));
        (0..16).for_each(|length| peer.send_bytes(&vec![0; length]));
        end.receives.expect_nothing();
        end.memory.expect_zeroes();

        peer.send(good, b"good");
        end.receives.expect_success(1);
        end.memory.expect(0, b"good");
    });
}

#[test]
fn a_wrong_key_or_length_is_refused_and_touches_nothing() {
    with_peer(|peer| {
        for (why, flip, length, nak) in
            [("remote_key", 1 << 12, 4, 0x62), ("wrong_length", 0, 2, 0x61)]
        {
            let end = connected(Setup::RC, &peer);
            let Remote { address, key } = end.memory.remote();
            let write = header(WRITE, end.qp.number(), end.setup.psn);
            counted(why, || {
                peer.send(Header { address, key: key ^ flip, length, ..write }, b"evil")
            });
            assert_eq!(peer.receive().header.acknowledgement >> 24, nak);
            end.memory.expect_zeroes();
        }
    });
}

#[test]
fn a_repeated_atomic_is_answered_again_but_runs_once() {
    with_peer(|peer| {
        let end = connected(Setup::RC, &peer);
        let Remote { address, key } = end.memory.remote();
        for _ in 0..3 {
            let add = Header { address, key, ..header(FETCH_ADD, end.qp.number(), end.setup.psn) };
            peer.send(add, [5u64, 0].map(u64::to_be_bytes).as_flattened());
            assert_eq!(peer.receive().payload, [0; 8]);
        }
        assert_eq!(end.memory.word(0), 5);
    });
}

#[test]
fn a_datagram_needs_the_q_key_and_the_hosts_own_address() {
    with_peer(|mut peer| {
        let end = connected(Setup::UD, &peer);
        let _opens_the_port = end.pd.ah(path_to(peer.address().gid)).unwrap();
        let good = Header { key: QKEY, ..header(DATAGRAM, end.qp.number(), 0) };
        counted("wrong_qkey", || peer.send(Header { key: QKEY + 1, ..good }, b"evil"));

        // Joining a group must not open a way to the queue pairs outside it.
        let (group, member) = (Ipv4Addr::new(239, 0, 0, 1), connected(Setup::UD, &peer));
        let gid = ibv_gid { raw: group.to_ipv6_mapped().octets() };
        // SAFETY: the queue pair is live.
        assert_eq!(unsafe { verbs().ibv_attach_mcast(member.qp.raw(), &gid, 0) }, 0);
        peer.reach_group(group);
        counted("malformed", || peer.send(good, b"evil"));
        end.receives.expect_nothing();

        peer.destination = HERE;
        peer.send(good, b"good");
        end.receives.expect_success(1);
        end.memory.expect(GRH, b"good");
    });
}

#[test]
fn a_listener_on_loopback_is_out_of_reach_whatever_a_request_claims() {
    with_peer(|peer| {
        let loopback = Ipv4Addr::LOCALHOST;
        let servers = [(HERE, 7001), (loopback, 7002)].map(|(address, port)| {
            let line = format!("--pdeathsig=KILL rping -s -a {address} -p {port}");
            let server =
                Command::new("setpriv").args(line.split(' ')).stderr(Stdio::null()).spawn();
            let table = |name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap();
            eventually("rping listens", || {
                table("unix").contains(&format!("/listen/{port}/"))
                    && table("udp").contains("010200C0:12B7")
            });
            server.unwrap()
        });
        let ask = |local_id, address: Ipv4Addr, port| {
            let service = ServiceId { space: RDMA_PS_TCP as u16, port }.emit();
            let mut req = Req { local_id, service, qp: PEER_QP, mtu: 3, ..Req::default() };
            (req.remote_response_timeout, req.local_response_timeout) = (22, 22);
            let claim = IpHeader { source: (AFAR, 1).into(), destination: IpAddr::from(address) };
            req.private_data[..IpHeader::SIZE].copy_from_slice(&claim.emit());
            let header = Header { key: GSI_QKEY, source_qp: GSI_QP, ..header(DATAGRAM, GSI_QP, 0) };
            peer.send(header, &Mad::new(local_id.into(), req).emit());
        };
        let answer = || Mad::parse(&peer.receive().payload).unwrap().message;
        ask(1, loopback, 7002);
        ask(2, HERE, 7002);
        ask(3, HERE, 7001);
        loop {
            match answer() {
                Message::Rep(rep) => break assert_eq!(rep.remote_id, 3),
                Message::Mra(mra) => assert_eq!(mra.remote_id, 3),
                Message::Rej(rej) => assert_eq!(rej.reason, reason::INVALID_SERVICE_ID),
                other => panic!("{other:?}"),
            }
        }
        // The first request was passed to the listener's process, which would have none of it.
        let path = std::env::var_os("VERBATIM_REPORT").unwrap();
        eventually("the request is dropped", || {
            let processes = Report::read(path.as_ref()).unwrap().processes;
            processes
                .iter()
                .any(|it| it.pid == servers[1].id() && it.drops.contains_key("port_closed"))
        });
        for mut server in servers {
            server.kill().and_then(|()| server.wait()).unwrap();
        }
    });
}
