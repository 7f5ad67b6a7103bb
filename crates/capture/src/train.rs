//! The packets that a record in shared memory stands for.

use verbatim_wire::{
    Header, ICRC_LENGTH, Icrc, MASK_24, MTU_MAX, Opcode, Position, Route, Service,
};

/// What the network would have carried of a record: its UDP source port, and packets with ICRCs.
pub fn packets(route: &Route, header: &Header, payload: &[u8]) -> (u16, Vec<Vec<u8>>) {
    let source_port = verbatim_wire::source_port(route.entropy(header));
    let splits = header.opcode.meaning().filter(|(service, ..)| *service != Service::Ud);
    // The MTU is the sender's word.
    let mtu = splits.map_or(usize::MAX, |_| route.mtu.clamp(256, MTU_MAX).into());
    let count = payload.len().div_ceil(mtu).max(1);
    let pieces = payload.chunks(mtu).chain(payload.is_empty().then_some(payload));
    let packets = pieces.enumerate().map(|(index, piece)| {
        let mut header = *header;
        if let Some((service, operation, whole)) = splits.filter(|_| count > 1) {
            let ends = index + 1 == count;
            let at = Position { first: whole.first && index == 0, last: whole.last && ends };
            header.opcode = Opcode::new(service, operation, at);
            header.psn = header.psn.wrapping_add(index as u32) & MASK_24;
            header.flags = if ends { header.flags } else { 0 };
        }
        let headers = header.wire_length();
        let mut packet = vec![0; headers + piece.len().next_multiple_of(4) + ICRC_LENGTH];
        header.emit(piece.len(), &mut packet[..headers]);
        packet[headers..][..piece.len()].copy_from_slice(piece);
        Icrc::new(route, source_port, packet.len()).seal(0, &mut packet);
        packet
    });
    (source_port, packets.collect())
}
