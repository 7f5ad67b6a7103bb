//! Ports, wildcards and resolution. Each test has a network of its own, with only loopback.

use std::net::SocketAddr;

use crate::meeting::*;

fn isolated(body: impl FnOnce()) {
    if !on_system() {
        Run::new().isolated().explanations(body);
    }
}

fn at(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn bind(space: u32, address: &str) -> Result<CmId, Errno> {
    let id = CmChannel::open().id(space);
    id.bind(at(address)).map(|()| id)
}

/// Whether a request to `address` comes to `server` rather than being rejected.
fn reaches(server: &CmChannel, address: &str) -> bool {
    let client = CmChannel::open();
    client.routed(RDMA_PS_TCP, at(address)).with_qp().connect(offer(&[])).unwrap();
    let is_ready = |channel: &CmChannel| readable_within(channel.fields().fd, GLANCE);
    eventually("an answer", || is_ready(server) || is_ready(&client));
    is_ready(server) && server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id.local().port() == 7000
}

#[test]
fn ports_conflict_as_tcps_do_within_a_process_and_between_two() {
    isolated(|| {
        let check = || {
            for taken in ["127.0.0.1:7000", "0.0.0.0:7000", "127.0.0.1:7001", "0.0.0.0:7001"] {
                assert_eq!(bind(RDMA_PS_TCP, taken).err(), Some(EADDRINUSE), "{taken}");
            }
            for (space, free) in [(RDMA_PS_UDP, "127.0.0.1:7000"), (RDMA_PS_TCP, "[::1]:7000")] {
                bind(space, free).unwrap().destroy();
            }
        };
        let held = ["127.0.0.1:7000", "0.0.0.0:7001"].map(|address| bind(RDMA_PS_TCP, address));
        check();
        Child::fork(|_| check()).join();
        held.into_iter().for_each(|id| id.unwrap().destroy());
        bind(RDMA_PS_TCP, "0.0.0.0:7000").unwrap();
    });
}

#[test]
fn ids_that_reuse_an_address_share_it_until_one_listens() {
    isolated(|| {
        let [first, second] = [(); 2].map(|()| {
            let id = CmChannel::open().id(RDMA_PS_TCP);
            id.set_option(RDMA_OPTION_ID_REUSEADDR, 1).unwrap();
            id.bind(at("127.0.0.1:7000")).unwrap();
            id
        });
        assert_eq!(first.listen(1), Err(EADDRINUSE));
        second.destroy();
        first.listen(1).unwrap();
    });
}

#[test]
fn ephemeral_ports_differ_between_ids_and_processes_and_are_kept_from_others() {
    isolated(|| {
        let ports = || (0..300).map(|_| bind(RDMA_PS_TCP, "0.0.0.0:0").unwrap().local().port());
        let mut all: Vec<u16> = ports().collect();
        let taken = format!("127.0.0.1:{}", all[0]);
        assert_eq!(bind(RDMA_PS_TCP, &taken).err(), Some(EADDRINUSE));
        let child = Child::fork(|line| ports().for_each(|port| line.tell(port.into())));
        all.extend((0..300).map(|_| child.line.hear() as u16));
        child.join();
        all.sort_unstable();
        all.dedup();
        assert!(all.len() == 600 && all[0] >= 1024);
    });
}

#[test]
fn only_an_address_of_this_host_can_be_bound_and_it_brings_the_device() {
    isolated(|| {
        assert_eq!(bind(RDMA_PS_TCP, "192.0.2.77:7000").err(), Some(EADDRNOTAVAIL));
        assert!(bind(RDMA_PS_TCP, "0.0.0.0:7000").unwrap().fields().verbs.is_null());
        let id = bind(RDMA_PS_TCP, "127.0.0.1:7001").unwrap();
        // SAFETY: the list ends in null, and is freed once.
        unsafe {
            let devices = rdmacm().rdma_get_devices(std::ptr::null_mut());
            assert_eq!((id.fields().verbs, id.fields().port_num), (*devices, PORT));
            rdmacm().rdma_free_devices(devices);
        }
    });
}

#[test]
fn each_wildcard_takes_its_families() {
    isolated(|| {
        for (wildcard, v6_only, expected) in [
            ("0.0.0.0:7000", 0, [true, false]),
            ("[::]:7000", 0, [true, true]),
            ("[::]:7000", 1, [false, true]),
        ] {
            let server = CmChannel::open();
            let listener = server.id(RDMA_PS_TCP);
            listener.set_option(RDMA_OPTION_ID_AFONLY, v6_only).unwrap();
            listener.bind(at(wildcard)).unwrap();
            listener.listen(0).unwrap();
            let reached = ["127.0.0.1:7000", "[::1]:7000"].map(|to| reaches(&server, to));
            assert_eq!(reached, expected, "{wildcard} {v6_only}");
            listener.destroy();
        }
    });
}

#[test]
fn listening_without_a_bind_takes_a_port_and_the_wildcard_leads_to_this_host() {
    isolated(|| {
        let (server, client) = (CmChannel::open(), CmChannel::open());
        let listener = server.id(RDMA_PS_TCP);
        listener.listen(0).unwrap();
        assert!(listener.local().ip().is_unspecified());
        client.routed(RDMA_PS_TCP, listener.local()).with_qp().connect(offer(&[])).unwrap();
        server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
    });
}

#[test]
fn an_address_with_no_route_is_an_error_event_and_the_id_can_try_another() {
    isolated(|| {
        let channel = CmChannel::open();
        let id = channel.id(RDMA_PS_TCP);
        id.resolve_address(at("192.0.2.77:7000")).unwrap();
        assert_eq!(channel.expect(RDMA_CM_EVENT_ADDR_ERROR).raw.status, -libc::ENETUNREACH);
        id.resolve_address(at("127.0.0.1:7000")).unwrap();
        channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
        id.resolve_route().unwrap();
        channel.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
        assert_eq!(id.fields().route.num_paths, 1);
    });
}
