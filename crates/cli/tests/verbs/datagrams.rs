//! Unreliable datagrams and address handles.

use std::net::Ipv6Addr;

use libc::EINVAL;
use verbatim_testkit::*;

#[test]
fn a_datagram_names_its_sender_and_follows_forty_bytes_of_header() {
    under_verbatim(|| {
        let pair = Pair::ud();
        for length in [0, 1, 333, pair.a.device.mtu()] {
            let wc = pair.deliver(1, length);
            assert_eq!((wc.src_qp, wc.qp_num), (pair.a.qp.number(), pair.b.qp.number()));
            assert_eq!(
                (wc.opcode, wc.wc_flags & (IBV_WC_GRH | IBV_WC_WITH_IMM)),
                (IBV_WC_RECV, IBV_WC_GRH)
            );
        }
    });
}

#[test]
fn over_ipv4_the_header_sits_at_offset_twenty_with_a_valid_checksum() {
    // rxe leaves the checksum unset in packets that stay on the host.
    under_verbatim_only(|| {
        let pair = Pair::ud();
        let wc = pair.deliver(1, 100);
        let header = pair.b.memory.read(20..GRH);
        let address = Ipv6Addr::from(pair.a.device.gid()).to_ipv4_mapped().unwrap().octets();
        assert_eq!((header[0], header[9]), (0x45, libc::IPPROTO_UDP as u8));
        assert_eq!(wc.sl, 2, "UCX reads the IP version here");
        assert_eq!([&header[12..16], &header[16..20]], [address; 2]);
        let words: Vec<u32> =
            header.chunks(2).map(|w| u16::from_be_bytes([w[0], w[1]]).into()).collect();
        // IP, UDP, base transport and datagram headers, the payload and the invariant CRC.
        assert_eq!(words[1], 20 + 8 + 12 + 8 + 100 + 4);
        assert_eq!(words.iter().sum::<u32>() % 0xffff, 0);
    });
}

#[test]
fn a_handle_made_from_a_completion_reaches_the_sender() {
    under_verbatim(|| {
        let pair = Pair::ud();
        let wc = pair.deliver(1, 100);
        let Pair { a, b } = pair;
        let ah = b.pd.ah_from_wc(wc, &b.memory.read(0..GRH)).unwrap();
        let answer = b.memory.part(0..50).fill(2);
        a.receive(2);
        b.complete(Work::send(2, &[b.memory.sge(0..50)]).to(&ah, wc.src_qp, QKEY));
        assert_eq!(a.receives.expect_success(2).src_qp, b.qp.number());
        a.memory.expect(GRH, &answer);
    });
}

#[test]
fn the_header_can_go_to_a_buffer_of_its_own() {
    under_verbatim(|| {
        let pair = Pair::ud();
        let (header, sent) = (pair.b.pd.region(GRH), pair.a.memory.part(0..100).fill(1));
        pair.b.qp.receive(1, &[header.sge(0..GRH), pair.b.memory.sge(0..100)]);
        pair.a.complete(pair.message(1, 100));
        pair.b.receives.expect_success(1);
        pair.b.memory.expect(0, &sent);
        header.expect(20, &[0x45]);
    });
}

#[test]
fn a_datagram_with_the_wrong_key_or_queue_pair_is_sent_and_never_received() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::ud();
        let connected = Pair::rc().b;
        let ah = a.pd.ah(path_to(b.device.gid())).unwrap();
        let gone = b.sibling().qp;
        let unused = gone.number();
        gone.destroy().unwrap();
        b.receive(1);
        connected.receive(1);
        for (qpn, qkey) in
            [(b.qp.number(), QKEY + 1), (unused, QKEY), (connected.qp.number(), QKEY)]
        {
            a.complete(Work::send(1, &[a.memory.sge(0..8)]).to(&ah, qpn, qkey));
        }
        b.receives.expect_nothing();
        connected.receives.expect_nothing();
        a.complete(Work::send(2, &[a.memory.sge(0..9)]).to(&ah, b.qp.number(), QKEY));
        assert_eq!(b.receives.expect_success(1).byte_len as usize, GRH + 9);
    });
}

#[test]
fn a_key_with_its_top_bit_set_stands_for_the_senders_own() {
    // rxe sends such a key as it is.
    under_verbatim_only(|| {
        let Pair { a, b } = Pair::ud();
        let ah = a.pd.ah(path_to(b.device.gid())).unwrap();
        b.receive(1);
        a.complete(Work::send(1, &[]).to(&ah, b.qp.number(), 1 << 31));
        b.receives.expect_success(1);
    });
}

#[test]
fn an_unreliable_message_that_finds_no_receive_is_lost() {
    under_verbatim(|| {
        for pair in [Pair::ud(), Pair::uc()] {
            // A message on another queue pair shows when the first has come and gone.
            let marker = Pair::join(pair.a.sibling(), pair.b.sibling());
            pair.a.complete(pair.message(1, 10));
            marker.deliver(2, 20);
            pair.b.receives.expect_nothing();
            pair.deliver(3, 30);
        }
    });
}

#[test]
fn a_datagram_longer_than_the_mtu_fails_and_stops_only_the_send_queue() {
    // rxe reports success and sends nothing.
    under_verbatim_only(|| {
        let pair = Pair::ud();
        pair.a.expect(pair.message(1, pair.a.device.mtu() + 1), IBV_WC_LOC_LEN_ERR);
        assert_eq!(pair.a.qp.state(), IBV_QPS_SQE);
        pair.a.expect(pair.message(2, 8), IBV_WC_WR_FLUSH_ERR);
        Pair { a: pair.b.clone(), b: pair.a.clone() }.deliver(3, 8);
        pair.a.qp.set_state(IBV_QPS_RTS);
        pair.deliver(4, 8);
    });
}

#[test]
fn a_receive_with_no_room_for_the_header_fails() {
    // rxe completes nothing.
    under_verbatim_only(|| {
        let pair = Pair::ud();
        pair.b.qp.receive(1, &[pair.b.memory.sge(0..100)]);
        pair.a.complete(pair.message(1, 100));
        pair.b.receives.expect(1, IBV_WC_LOC_LEN_ERR);
        pair.b.memory.part(100..200).expect_zeroes();
    });
}

#[test]
fn an_address_handle_needs_a_gid_a_real_port_and_a_source_in_the_table() {
    under_verbatim(|| {
        let device = Device::open();
        let (pd, good) = (device.pd(), path_to(device.gid()));
        assert_eq!(pd.ah(ibv_ah_attr { is_global: 0, ..good }).err(), Some(EINVAL));
        assert_eq!(pd.ah(ibv_ah_attr { port_num: 2, ..good }).err(), Some(EINVAL));
        let grh = ibv_global_route { sgid_index: 255, ..good.grh };
        assert!(matches!(pd.ah(ibv_ah_attr { grh, ..good }), Err(EINVAL | libc::ENODATA)));
    });
}
