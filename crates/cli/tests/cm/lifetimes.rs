//! Destroying, dying, forking, and doing it all many times.

use std::net::SocketAddr;
use std::ptr::null_mut;

use crate::meeting::*;

#[test]
fn a_channel_is_readable_exactly_while_it_has_events() {
    under_verbatim(|| {
        let channel = CmChannel::open();
        set_nonblocking(channel.fields().fd);
        let ids = [(); 3].map(|()| channel.id(RDMA_PS_TCP));
        ids.iter().for_each(|id| id.resolve_address((own_address(), 7).into()).unwrap());
        channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
        assert!(readable_within(channel.fields().fd, PATIENCE));
        ids.iter().for_each(CmId::destroy);
        channel.expect_nothing();
        assert_eq!(channel.try_event().err(), Some(EAGAIN));
        channel.close();
    });
}

#[test]
fn destroying_an_id_waits_until_its_event_is_acknowledged() {
    under_verbatim(|| {
        let channel = CmChannel::open();
        let id = channel.id(RDMA_PS_TCP);
        id.resolve_address((own_address(), 7).into()).unwrap();
        let mut event = null_mut();
        // SAFETY: the channel is live.
        set_errno(unsafe { rdmacm().rdma_get_cm_event(channel.raw(), &mut event) }).unwrap();
        let destroying = std::thread::spawn(move || id.destroy());
        std::thread::sleep(GLANCE);
        assert!(!destroying.is_finished());
        // SAFETY: the event is acknowledged once.
        unsafe { rdmacm().rdma_ack_cm_event(event) };
        destroying.join().unwrap();
    });
}

#[test]
fn a_destroyed_listener_rejects_waiting_requests_and_spares_connections() {
    under_verbatim(|| {
        let meeting = Meeting::tcp();
        let (active, passive) = meeting.establish();
        meeting.routed().connect(offer(&[])).unwrap();
        assert!(readable_within(meeting.server.fields().fd, PATIENCE));
        meeting.listener.destroy();
        assert_eq!(meeting.client.expect(RDMA_CM_EVENT_REJECTED).raw.status, 28);
        meeting.server.expect_nothing();
        deliver(&active, &passive);
        active.destroy();
        meeting.server.expect(RDMA_CM_EVENT_DISCONNECTED);
    });
}

#[test]
fn a_clients_next_request_never_overtakes_its_last_confirmation() {
    under_verbatim(|| {
        const CONNECTIONS: usize = 200;
        let channel = CmChannel::open();
        let address = channel.listener(RDMA_PS_TCP).local();
        let client = Child::fork(|line| {
            let channel = CmChannel::open();
            let ids = [(); CONNECTIONS].map(|()| channel.routed(RDMA_PS_TCP, address).with_qp());
            for id in ids {
                id.connect(offer(&[])).unwrap();
                channel.expect(RDMA_CM_EVENT_ESTABLISHED);
            }
            line.meet();
        });
        for _ in 0..CONNECTIONS {
            channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id.with_qp().accept(offer(&[])).unwrap();
            channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        }
        client.line.meet();
        client.join();
    });
}

/// A process that accepts one connection, takes one more request, and then waits.
fn server() -> (Child, SocketAddr) {
    let child = Child::fork(|line| {
        let channel = CmChannel::open();
        line.tell(channel.listener(RDMA_PS_TCP).local().port().into());
        channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id.with_qp().accept(offer(&[])).unwrap();
        channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        line.meet();
        line.hear();
    });
    let address = (own_address(), child.line.hear() as u16).into();
    (child, address)
}

/// One id that is connected to [`server`], and one that waits for its answer.
fn clients(server: &Child, address: SocketAddr) -> [(CmChannel, CmId); 2] {
    let clients = [true, false].map(|is_accepted| {
        let channel = CmChannel::open();
        let id = channel.routed(RDMA_PS_TCP, address).with_qp();
        id.connect(offer(&[])).unwrap();
        if is_accepted {
            channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        }
        (channel, id)
    });
    server.line.meet();
    clients
}

#[test]
fn a_killed_process_disconnects_or_rejects_its_peers_and_frees_its_port() {
    under_verbatim(|| {
        let (server, address) = server();
        let [(connected, _), (waiting, _)] = clients(&server, address);
        server.kill();
        connected.expect(RDMA_CM_EVENT_DISCONNECTED);
        waiting.expect(RDMA_CM_EVENT_REJECTED);
        waiting.id(RDMA_PS_TCP).bind(address).unwrap();
    });
}

#[test]
fn a_stopped_peer_holds_up_neither_destroying_nor_other_connections() {
    under_verbatim(|| {
        let (server, address) = server();
        let clients = clients(&server, address);
        server.stop();
        clients[0].1.disconnect().unwrap();
        let channel = CmChannel::open();
        let flood: Vec<_> = (0..1500).map(|_| channel.routed(RDMA_PS_TCP, address)).collect();
        for (id, qp_num) in flood.iter().zip(1000..) {
            id.connect(rdma_conn_param { qp_num, ..offer(&[]) }).unwrap();
        }
        Meeting::tcp().establish();
        clients.iter().map(|(_, id)| id).chain(&flood).for_each(CmId::destroy);
        server.kill();
    });
}

#[test]
fn a_forked_child_connects_with_its_parents_device_list_and_leaves_its_ids_alone() {
    under_verbatim_only(|| {
        let meeting = Meeting::tcp();
        let (active, passive) = meeting.establish();
        let child = Child::fork(|_| {
            active.device().attributes();
            let channel = CmChannel::open();
            let id = channel.routed(RDMA_PS_TCP, meeting.listener.local()).with_qp();
            assert_eq!(id.device().raw(), active.device().raw());
            assert_eq!(passive.disconnect(), Err(EINVAL));
            [&active, &meeting.listener].into_iter().for_each(CmId::destroy);
            id.connect(offer(&[])).unwrap();
            channel.expect(RDMA_CM_EVENT_ESTABLISHED);
        });
        let request = meeting.server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id.with_qp();
        request.accept(offer(&[])).unwrap();
        child.join();
        meeting.server.expect(RDMA_CM_EVENT_ESTABLISHED);
        assert_eq!(meeting.server.expect(RDMA_CM_EVENT_DISCONNECTED).id.raw(), request.raw());
        deliver(&active, &passive);
    });
}

fn heap_in_use() -> usize {
    // SAFETY: it has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

fn stays_flat_through(count: usize) {
    under_verbatim_only(|| {
        let meeting = Meeting::tcp();
        let cycles = |count| {
            for _ in 0..count {
                let (active, passive) = meeting.establish();
                active.disconnect().unwrap();
                meeting.server.expect(RDMA_CM_EVENT_DISCONNECTED);
                passive.destroy();
                meeting.client.expect(RDMA_CM_EVENT_DISCONNECTED);
                active.destroy();
            }
            // The time-waits end in order, so all are over when this one is.
            let (active, passive) = meeting.establish();
            passive.destroy();
            active.disconnect().unwrap();
            meeting.client.expect(RDMA_CM_EVENT_DISCONNECTED);
            meeting.client.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
            active.destroy();
            (heap_in_use(), open_descriptors())
        };
        // On the wire each of the eight source ports is opened by the first flow to use it.
        let (heap_before, descriptors_before) = cycles(if on_the_wire() { 300 } else { 10 });
        let (heap, descriptors) = cycles(count);
        assert_eq!(descriptors, descriptors_before);
        // Room for tables that have grown, but not for the smallest allocation in each cycle.
        assert!(heap < heap_before + (96 << 10), "{heap_before} grew to {heap}");
    });
}

#[test]
fn four_thousand_cycles_leave_memory_and_descriptors_flat() {
    stays_flat_through(4_000);
}

#[test]
#[ignore = "a soak test: run it with --ignored"]
fn a_hundred_thousand_cycles_leave_memory_and_descriptors_flat() {
    stays_flat_through(100_000);
}
