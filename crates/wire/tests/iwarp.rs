//! iWARP's formats, against Linux's siw and the examples of RFC 5044.

#[allow(dead_code)]
mod pcap;

use verbatim_wire::iwarp::{Fault, Framing, Rdmap, Segment, Setup, SetupKind, Terminate};

const SEND: Rdmap = Rdmap::Send { solicited: false, invalidates: false };

/// What the client sent, and what the server did.
fn streams(capture: &str) -> [Vec<u8>; 2] {
    let mut streams = [Vec::new(), Vec::new()];
    for packet in pcap::ip_packets(capture).iter().filter(|it| it[0] == 0x45 && it[9] == 6) {
        let tcp = &packet[20..u16::from_be_bytes([packet[2], packet[3]]).into()];
        let from_server = tcp[..2] == 7174u16.to_be_bytes();
        streams[usize::from(from_server)].extend(&tcp[usize::from(tcp[12] >> 4) * 4..]);
    }
    streams
}

#[test]
fn all_that_siw_sends_is_understood_and_comes_back_the_same() {
    for (capture, rounds) in [("siw-rping", 3), ("siw-rping-4000", 2)] {
        let mut messages = Vec::new();
        for (stream, is_client) in streams(capture).iter().zip([true, false]) {
            let (first, mut rest) = stream.split_at(Setup::length(stream, is_client).unwrap());
            let (setup, mut again) = (Setup::parse(first).unwrap(), Vec::new());
            assert_eq!(setup.kind == SetupKind::Request, is_client);
            assert_eq!(setup.depths.map(|it| (it.inbound, it.outbound)), Some((1, 1)));
            setup.emit(&mut again);
            while let Some(bytes) = rest.split_off(..Framing::length(rest)) {
                let frame = Framing::default().parse(bytes).unwrap();
                let meaning = frame.segment.meaning().unwrap();
                messages.extend(frame.segment.is_last().then_some(meaning));
                Framing::default().emit(&frame.segment, &mut again, |to| to.extend(frame.payload));
            }
            assert_eq!(&again, stream);
        }
        let count = |kind| messages.iter().filter(|it| **it == kind).count();
        let counts = [SEND, Rdmap::ReadRequest, Rdmap::ReadResponse, Rdmap::Write].map(count);
        assert_eq!(counts, [4 * rounds, rounds, rounds, rounds]);
    }
}

#[test]
fn markers_and_crcs_are_those_of_the_rfcs_figures() {
    let frame = |sequence, until_marker| {
        let (mut framing, mut bytes) = (Framing { crc: true, until_marker }, Vec::new());
        let segment = Segment { sequence, ..Segment::new(SEND, true) };
        framing.emit(&segment, &mut bytes, |to| to.extend([0; 24]));
        (bytes, framing.until_marker)
    };
    let (first, left) = frame(1, Some(0));
    assert_eq!((&first[..8], left), (&[0, 0, 0, 0, 0, 0x2a, 0x41, 0x43][..], Some(512 - 52)));
    assert_eq!(first[48..], [0x52, 0x23, 0x99, 0x83]);
    let (second, _) = frame(2, Some(0x200 - 0x1ec));
    assert_eq!(second[20..24], [0, 0, 0, 0x14]);
    assert_eq!(second[48..], [0x84, 0x92, 0x58, 0x98]);
}

#[test]
fn a_crc_catches_any_one_bit() {
    let (mut framing, mut bytes) = (Framing { crc: true, until_marker: None }, Vec::new());
    framing.emit(&Segment::new(Rdmap::Write, true), &mut bytes, |to| to.extend([1, 2, 3]));
    assert_eq!(framing.parse(&bytes).unwrap().payload, [1, 2, 3]);
    for bit in 0..8 * bytes.len() {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(framing.parse(&damaged).err(), Some(Fault::CRC));
    }
}

#[test]
fn a_terminate_message_quotes_the_segment_at_fault() {
    let segment = Segment { tag: 7, offset: 9, ..Segment::new(Rdmap::Write, true) };
    let message = Terminate { fault: Fault::SINK_BOUNDS, culprit: Some((segment, 100)) };
    assert_eq!(message.emit()[..8], [0x11, 0x01, 0xc0, 0, 0, 114, 0xc1, 0x40]);
    assert_eq!(Terminate::parse(&message.emit()), Some(message));
}
