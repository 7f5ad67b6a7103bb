//! The blocks of pcapng (draft-ietf-opsawg-pcapng), in little-endian order.

use std::time::{SystemTime, UNIX_EPOCH};

use verbatim_wire::{ICRC_LENGTH, Route, UDP_LENGTH, ip_header, udp_header};

const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const PACKET: u32 = 6;

/// A block's type, and its length at both ends.
pub const FRAMING: usize = 12;

/// Packets start with their IPv4 or IPv6 header.
const LINKTYPE_RAW: u8 = 101;

/// The values of `epb_flags`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In = 1,
    Out = 2,
}

fn push(out: &mut Vec<u8>, kind: u32, parts: &[&[u8]]) {
    let length = (FRAMING + parts.iter().map(|part| part.len()).sum::<usize>()) as u32;
    out.extend([kind, length].map(u32::to_le_bytes).as_flattened());
    parts.iter().for_each(|part| out.extend(*part));
    out.extend(length.to_le_bytes());
}

/// What a file starts with. It may come again, where it starts a new section.
pub fn preamble() -> Vec<u8> {
    const END: &[u8] = &[0; 4];
    let (byte_order, version, unknown_length) = (0x1a2b_3c4du32, [1, 0, 0, 0], [0xff; 8]);
    let (application, name, nanoseconds) =
        (b"\x04\0\x08\0verbatim", b"\x02\0\x08\0verbatim", [9, 0, 1, 0, 9, 0, 0, 0]);
    let mut out = Vec::new();
    let section = [&byte_order.to_le_bytes()[..], &version, &unknown_length, application, END];
    push(&mut out, SECTION, &section);
    push(&mut out, INTERFACE, &[&[LINKTYPE_RAW, 0, 0, 0, 0, 0, 0, 0], name, &nanoseconds, END]);
    out
}

/// The length of the block that starts so, if one may.
pub fn length(start: [u8; 8]) -> Option<u64> {
    let both = u64::from_le_bytes(start);
    let (kind, length) = (both as u32, both >> 32);
    let sound = length >= FRAMING as u64 && length.is_multiple_of(4);
    (sound && [SECTION, INTERFACE, PACKET].contains(&kind)).then_some(length)
}

/// What a datagram travels in.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    pub route: &'a Route,
    pub source_port: u16,
    /// IPv4's.
    pub identification: u16,
}

fn options(direction: Direction) -> [u8; 12] {
    [2, 0, 4, 0, direction as u8, 0, 0, 0, 0, 0, 0, 0]
}

pub fn push_packet(out: &mut Vec<u8>, envelope: Envelope<'_>, packet: &[u8], direction: Direction) {
    let Envelope { route, source_port, identification } = envelope;
    let udp_length = (UDP_LENGTH + packet.len()) as u16;
    let area = ip_header(route, udp_length, identification);
    let ip = &area[if route.source.is_ipv4() { 20 } else { 0 }..];
    push_parts(out, [ip, &udp_header(source_port, udp_length), packet], direction);
}

/// Adds a packet, given as its IP header, its transport's header and the rest.
pub fn push_parts(out: &mut Vec<u8>, [ip, transport, packet]: [&[u8]; 3], direction: Direction) {
    let length = (ip.len() + transport.len() + packet.len()) as u32;
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    let fields = [0, (time >> 32) as u32, time as u32, length, length].map(u32::to_le_bytes);
    let padding = &[0; 3][..packet.len().wrapping_neg() % 4];
    push(
        out,
        PACKET,
        &[fields.as_flattened(), ip, transport, packet, padding, &options(direction)],
    );
}

/// Whether `blocks` has this packet, going in `direction` if one is given. Its ICRC is not
/// compared, since a process that got the packet second-hand does not know what it was.
pub fn holds(blocks: &[u8], packet: &[u8], direction: Option<Direction>) -> bool {
    let body = &packet[..packet.len().saturating_sub(ICRC_LENGTH)];
    memchr::memmem::find_iter(blocks, body).any(|at| {
        let rest = blocks.get(at + packet.len().next_multiple_of(4)..).unwrap_or_default();
        let ways = direction.map_or([Direction::In, Direction::Out], |it| [it; 2]);
        ways.iter().any(|way| rest.starts_with(&options(*way)))
    })
}
