//! Transport headers and the ICRC, against what Linux sends.

mod pcap;

use std::net::IpAddr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use verbatim_wire::*;

const CAPTURES: [&str; 8] = [
    "rxe-rping",
    "rxe-rping-ipv6",
    "rxe-udaddy",
    "rxe-rc-pingpong",
    "rxe-atomic-cmp-swap",
    "rxe-atomic-fetch-add",
    "rxe-read-bw",
    "rxe-write-bw",
];

/// Each RoCE packet of a capture, with the CRC of its outer headers and its IP identification.
fn packets(name: &str) -> Vec<(Icrc, u16, Vec<u8>)> {
    let found = pcap::ip_packets(name).into_iter().filter_map(|ip| {
        let packet = pcap::roce_payload(&ip)?.to_vec();
        let (header, udp) = ip.split_at(ip.len() - packet.len() - 8);
        let mut area = [0; GRH_LENGTH];
        area[GRH_LENGTH - header.len()..].copy_from_slice(header);
        let (route, word) =
            (parse_grh(&area).unwrap(), |bytes: &[u8]| u16::from_be_bytes([bytes[0], bytes[1]]));
        let identification = if route.source.is_ipv4() { word(&ip[4..]) } else { 0 };
        Some((Icrc::new(&route, word(udp), packet.len()), identification, packet))
    });
    found.collect()
}

fn parse(packet: &[u8]) -> (Header, &[u8]) {
    Header::parse(&packet[..packet.len() - ICRC_LENGTH]).unwrap()
}

#[test]
fn linuxs_packets_are_rebuilt_byte_for_byte() {
    for name in CAPTURES {
        let packets = packets(name);
        assert!(packets.len() >= 8, "{name}");
        for (icrc, identification, packet) in packets {
            let (header, payload) = parse(&packet);
            let mut rebuilt = vec![0; header.wire_length()];
            header.emit(payload.len(), &mut rebuilt);
            // Linux leaves MigReq clear, where cards set it.
            rebuilt[1] &= !0x40;
            rebuilt.extend(payload);
            rebuilt.resize(rebuilt.len().next_multiple_of(4) + ICRC_LENGTH, 0);
            icrc.seal(identification, &mut rebuilt);
            assert_eq!(rebuilt, packet, "{name}");
        }
    }
}

#[test]
fn the_identification_is_recovered_from_the_icrc() {
    for (icrc, identification, mut packet) in CAPTURES.into_iter().flat_map(packets) {
        assert_eq!(icrc.check(0, &mut packet), Some(identification));
    }
}

#[test]
fn a_flipped_bit_fails_the_check() {
    for name in ["rxe-rping", "rxe-rping-ipv6"] {
        let (icrc, _, mut packet) = packets(name).remove(0);
        for bit in (0..8 * packet.len()).filter(|bit| bit / 8 != 4) {
            packet[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(icrc.check(0, &mut packet), None, "{name}, bit {bit}");
            packet[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

#[test]
fn fields_have_the_values_that_perftest_used() {
    let first = |name, opcode| {
        let found = packets(name).into_iter().find(|(_, _, packet)| packet[0] == opcode).unwrap().2;
        let (header, payload) = parse(&found);
        (header.length, header.pkey, payload.to_vec())
    };
    assert_eq!(first("rxe-read-bw", 0x0c), (4096, 0xffff, vec![]));
    assert_eq!(first("rxe-atomic-fetch-add", 0x14).2, [1u64.to_be_bytes(), [0; 8]].concat());
}

#[test]
fn the_xrceth_and_the_feth_come_before_the_reth() {
    let fields = Header {
        address: 1,
        key: 2,
        length: 3,
        immediate: 0x11,
        acknowledgement: 4,
        ..Header::default()
    };
    let extensions = |opcode| {
        let header = Header { opcode: Opcode(opcode), ..fields };
        let mut bytes = vec![0; header.wire_length()];
        header.emit(0, &mut bytes);
        bytes.as_chunks().0[3..].iter().map(|word| u32::from_be_bytes(*word)).collect::<Vec<_>>()
    };
    assert_eq!(extensions(0x1c), [0x11, 0, 1, 2, 3], "flush");
    assert_eq!(extensions(0x1d), [0, 1, 2, 3], "atomic write");
    assert_eq!(extensions(0xa1), [4], "XRC send, middle");
    assert_eq!(extensions(0xab), [4, 0, 1, 2, 3, 0x11], "XRC write with immediate");
    assert_eq!(extensions(0xb7), [4, 0x11], "XRC send with invalidate");
    assert_eq!(extensions(0xb1), [4], "XRC acknowledgement, with its AETH alone");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn whatever_parses_is_emitted_to_the_same_header(
        opcode in 0..0xc0u8,
        padding in 0..4u8,
        rest in prop::collection::vec(any::<[u8; 4]>(), 0..12),
    ) {
        let packet = [&[opcode, padding << 4, 0xff, 0xff], rest.as_flattened()].concat();
        if let Ok((header, payload)) = Header::parse(&packet) {
            let mut again = packet.clone();
            header.emit(payload.len(), &mut again[..header.wire_length()]);
            prop_assert_eq!(Header::parse(&again), Ok((header, payload)));
        }
    }

    #[test]
    fn any_identification_is_found_from_any_guess(used: u16, guess: u16, words in 4..1100usize) {
        let source = Gid::from(IpAddr::from([192, 0, 2, 1]));
        let icrc = Icrc::new(&Route { source, destination: source, ..Route::default() }, 50_000, 4 * words);
        let mut packet = vec![0x5a; 4 * words];
        icrc.seal(used, &mut packet);
        prop_assert_eq!(icrc.check(guess, &mut packet), Some(used));
    }
}
