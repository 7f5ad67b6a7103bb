//! Reads the captures beside the tests: little-endian pcap holding Ethernet frames.

const FILE_HEADER: usize = 24;
const RECORD_HEADER: usize = 16;
const ETHERNET_HEADER: usize = 14;
const UDP_HEADER: usize = 8;

/// The IP packets of the capture `name`.
pub fn ip_packets(name: &str) -> Vec<Vec<u8>> {
    let path = format!("{}/tests/captures/{name}.pcap", env!("CARGO_MANIFEST_DIR"));
    let file = std::fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    let mut rest = &file[FILE_HEADER..];
    let mut packets = Vec::new();
    while !rest.is_empty() {
        let length = u32::from_le_bytes(rest[8..12].try_into().unwrap()) as usize;
        let (frame, after) = rest[RECORD_HEADER..].split_at(length);
        packets.push(frame[ETHERNET_HEADER..].to_vec());
        rest = after;
    }
    packets
}

/// What a RoCEv2 packet carries after its UDP header, ICRC included.
pub fn roce_payload(packet: &[u8]) -> Option<&[u8]> {
    let (protocol, udp) = match packet[0] >> 4 {
        4 => (packet[9], &packet[20..]),
        _ => (packet[6], &packet[40..]),
    };
    (protocol == 17 && udp[2..4] == 4791u16.to_be_bytes()).then(|| &udp[UDP_HEADER..])
}
