//! The 40 bytes that come before a received datagram: its IP header, where InfiniBand has a GRH.

use std::net::{IpAddr, Ipv4Addr};

use crate::{Gid, Route};

pub const GRH_LENGTH: usize = 40;

/// An IPv4 header fills the end of the area.
pub(crate) const IPV4_OFFSET: usize = 20;
const UDP: u8 = 17;

/// The UDP header, BTH, DETH and ICRC around a datagram's payload.
const DATAGRAM_OVERHEAD: usize = 8 + 12 + 8 + 4;

/// The area for a datagram of `length` bytes.
pub fn grh(route: &Route, length: usize, with_immediate: bool) -> [u8; GRH_LENGTH] {
    let udp_length =
        DATAGRAM_OVERHEAD + 4 * usize::from(with_immediate) + length.next_multiple_of(4);
    ip_header(route, udp_length as u16, 0)
}

/// The IP header of a RoCEv2 packet, at the end of a GRH's area.
pub fn ip_header(route: &Route, udp_length: u16, identification: u16) -> [u8; GRH_LENGTH] {
    let mut area = [0; GRH_LENGTH];
    if let (IpAddr::V4(source), IpAddr::V4(destination)) =
        (route.source.ip(), route.destination.ip())
    {
        let header = &mut area[IPV4_OFFSET..];
        header[..2].copy_from_slice(&[0x45, route.traffic_class]);
        header[2..4].copy_from_slice(&udp_length.wrapping_add(20).to_be_bytes());
        header[4..6].copy_from_slice(&identification.to_be_bytes());
        // Don't fragment.
        header[6] = 0x40;
        header[8..10].copy_from_slice(&[route.hop_limit, UDP]);
        header[12..16].copy_from_slice(&source.octets());
        header[16..].copy_from_slice(&destination.octets());
        let checksum = checksum(header);
        header[10..12].copy_from_slice(&checksum.to_be_bytes());
    } else {
        let first = 6 << 28 | u32::from(route.traffic_class) << 20 | route.flow_label & 0xf_ffff;
        area[..4].copy_from_slice(&first.to_be_bytes());
        area[4..6].copy_from_slice(&udp_length.to_be_bytes());
        area[6..8].copy_from_slice(&[UDP, route.hop_limit]);
        area[8..24].copy_from_slice(&route.source.0);
        area[24..].copy_from_slice(&route.destination.0);
    }
    area
}

/// The route that a received area describes, if it holds a header.
pub fn parse_grh(area: &[u8; GRH_LENGTH]) -> Option<Route> {
    let ipv4 = &area[IPV4_OFFSET..];
    // The bytes before an IPv4 header are undefined, so its checksum decides.
    if ipv4[0] == 0x45 && checksum(ipv4) == 0 {
        let address = |at: usize| {
            Gid::from(IpAddr::V4(Ipv4Addr::new(ipv4[at], ipv4[at + 1], ipv4[at + 2], ipv4[at + 3])))
        };
        let (source, destination) = (address(12), address(16));
        let (traffic_class, hop_limit) = (ipv4[1], ipv4[8]);
        return Some(Route { source, destination, traffic_class, hop_limit, ..Route::default() });
    }
    let first = u32::from_be_bytes(*area.first_chunk()?);
    Some(Route {
        source: Gid(*area[8..].first_chunk()?),
        destination: Gid(*area.last_chunk()?),
        flow_label: first & 0xf_ffff,
        traffic_class: (first >> 20) as u8,
        hop_limit: area[7],
        mtu: 0,
    })
    .filter(|_| first >> 28 == 6)
}

/// The Internet checksum (RFC 1071).
fn checksum(header: &[u8]) -> u16 {
    let sum: u32 =
        header.as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    !((folded & 0xffff) + (folded >> 16)) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(source: &str, destination: &str, flow_label: u32) -> Route {
        let gid = |text: &str| Gid::from(text.parse::<IpAddr>().unwrap());
        let (source, destination) = (gid(source), gid(destination));
        Route { source, destination, flow_label, traffic_class: 0x68, hop_limit: 9, mtu: 0 }
    }

    #[test]
    fn both_ip_versions_come_back_whole() {
        for route in [route("192.0.2.1", "192.0.2.9", 0), route("fd00::1", "ff0e::7", 0xabcde)] {
            assert_eq!(parse_grh(&grh(&route, 5, true)), Some(route));
        }
        assert_eq!(parse_grh(&[0; GRH_LENGTH]), None);
    }

    #[test]
    fn the_checksum_is_the_one_of_rfc_1071s_example() {
        assert_eq!(checksum(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]), !0xddf2);
    }
}
