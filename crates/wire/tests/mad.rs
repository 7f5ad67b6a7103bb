//! Management datagrams against the bytes that Linux sends.

mod pcap;

use proptest::prelude::*;
use verbatim_wire::mad::*;

/// The base and datagram transport headers.
const HEADERS: usize = 20;

fn datagrams(capture: &str) -> Vec<Vec<u8>> {
    let packets = pcap::ip_packets(capture);
    let payloads = packets.iter().filter_map(|packet| pcap::roce_payload(packet));
    let managed = payloads.filter(|payload| payload[5..8] == GSI_QP.to_be_bytes()[1..]);
    managed.map(|payload| payload[HEADERS..][..MAD_SIZE].to_vec()).collect()
}

fn messages(capture: &str) -> Vec<Message> {
    datagrams(capture).iter().map(|bytes| Mad::parse(bytes).unwrap().message).collect()
}

#[test]
fn every_message_from_linux_is_emitted_again_byte_for_byte() {
    for capture in ["rxe-rping", "rxe-rping-ipv6", "rxe-reject", "rxe-udaddy", "rds-rxe-race"] {
        let datagrams = datagrams(capture);
        assert!(datagrams.len() >= 2, "{capture}");
        for bytes in datagrams {
            assert_eq!(Mad::parse(&bytes).unwrap().emit()[..], bytes, "{capture}");
        }
    }
}

#[test]
fn a_connection_has_the_values_that_rping_asked_for() {
    use Message::*;
    let [Req(req), Rep(rep), Rtu(rtu), Dreq(dreq), Drep(drep)] = messages("rxe-rping")[..] else {
        panic!("not a whole connection");
    };
    assert_eq!(ServiceId::parse(req.service), Some(ServiceId { space: 0x106, port: 7174 }));
    assert_eq!((req.qp, req.responder_resources, req.initiator_depth), (0x11, 1, 1));
    assert_eq!((req.retry_count, req.rnr_retry_count, req.cm_retries_max), (7, 7, 15));
    assert_eq!((req.remote_response_timeout, req.local_response_timeout), (20, 20));
    assert_eq!((req.mtu, req.hop_limit, req.ack_timeout), (3, 64, 17));
    assert_eq!(req.remote_gid.ip().to_string(), "203.0.113.11");
    assert_eq!((rep.remote_id, rep.qp, rep.rnr_retry_count), (req.local_id, 0x15, 7));
    assert_eq!((rtu.remote_id, dreq.remote_qp, drep.remote_id), (rep.local_id, 0x15, req.local_id));
}

#[test]
fn the_starting_sequence_number_is_the_one_that_its_sender_receives_first() {
    let Message::Rep(rep) = messages("rxe-rping")[1] else { panic!("not a reply") };
    let packets = pcap::ip_packets("rxe-rping");
    let mut payloads = packets.iter().filter_map(|packet| pcap::roce_payload(packet));
    let first = payloads.find(|payload| payload[5..8] == rep.qp.to_be_bytes()[1..]).unwrap();
    assert_eq!(first[9..12], rep.starting_psn.to_be_bytes()[1..]);
}

#[test]
fn requests_carry_addresses_of_either_family() {
    for (capture, source, destination) in [
        ("rxe-rping", "203.0.113.12:34833", "203.0.113.11"),
        ("rxe-rping-ipv6", "[2001:db8:1::12]:55880", "2001:db8:1::11"),
    ] {
        let Message::Req(req) = messages(capture)[0] else { panic!("not a request") };
        let (header, rest) = IpHeader::parse(&req.private_data).unwrap();
        assert_eq!(header.source, source.parse().unwrap());
        assert_eq!(header.destination.to_string(), destination);
        assert_eq!(header.emit(), req.private_data[..IpHeader::SIZE]);
        assert_eq!(rest, [0; 56]);
    }
}

#[test]
fn a_port_with_no_listener_is_an_invalid_service() {
    let Message::Rej(rej) = messages("rxe-reject")[1] else { panic!("not a rejection") };
    assert_eq!((rej.local_id, rej.subject), (0, subject::REQ));
    assert_eq!((rej.reason, rej.private_data), (reason::INVALID_SERVICE_ID, [0; 148]));
}

#[test]
fn a_datagram_service_names_its_queue_pair_and_key() {
    let Message::SidrRep(rep) = messages("rxe-udaddy")[1] else { panic!("not a reply") };
    assert_eq!((rep.status, rep.qp, rep.qkey), (sidr_status::SUCCESS, 0x17, 0x0123_4567));
}

#[test]
fn a_refusal_names_the_field() {
    let mut bytes = Mad::new(1, Rtu::default()).emit();
    assert_eq!(Mad::parse(&bytes[1..]), Err(MadError::Length(255)));
    bytes[1] = 4;
    assert_eq!(
        Mad::parse(&bytes),
        Err(MadError::Unsupported { field: "management class", value: 4 })
    );
}

proptest! {
    #[test]
    fn any_body_survives_a_round_trip(attribute in 0x10..=0x18u8, body in any::<[u8; 232]>()) {
        let mut bytes = Mad::new(1, Rtu::default()).emit();
        bytes[17] = attribute;
        bytes[24..].copy_from_slice(&body);
        let mad = Mad::parse(&bytes).unwrap();
        prop_assert_eq!(Mad::parse(&mad.emit()), Ok(mad));
    }
}
