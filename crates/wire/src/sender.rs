//! What a receive's completion tells of the packet's outer headers.

use crate::Route;

/// The bits of a flow label.
pub const MASK_20: u32 = 0xf_ffff;

/// An InfiniBand port's local identifier. 0 is none, as on Ethernet.
pub type Lid = u8;

/// The highest LID. It keeps a [`Sender`] to one byte, and so a completion to half a cache line.
pub const LID_MOST: Lid = 125;

const GRH: u8 = 0x80;
const IPV6: u8 = LID_MOST + 1;
const IPV4: u8 = LID_MOST + 2;

/// Whether there was a GRH, and the source's LID or else the IP version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sender(u8);

impl Route {
    /// The same route from an InfiniBand port. What its local route header adds travels above the
    /// flow label.
    pub fn with_lid(self, source: Lid, has_grh: bool) -> Self {
        let mark = source | if has_grh { 0 } else { GRH };
        Self { flow_label: self.flow_label & MASK_20 | u32::from(mark) << 24, ..self }
    }
}

impl Sender {
    /// Of a message on a connection, whose buffer never holds a GRH.
    #[inline]
    pub fn of_message(route: &Route) -> Self {
        Self((route.flow_label >> 24) as u8 & !GRH)
    }

    #[inline]
    pub fn of_datagram(route: &Route) -> Self {
        Self(match (route.flow_label >> 24) as u8 {
            0 if route.source.is_ipv4() => GRH | IPV4,
            0 => GRH | IPV6,
            mark => mark ^ GRH,
        })
    }

    /// Whether the buffer starts with a GRH.
    #[inline]
    pub fn has_grh(self) -> bool {
        self.0 & GRH != 0
    }

    #[inline]
    pub fn lid(self) -> Lid {
        if self.0 & !GRH > LID_MOST { 0 } else { self.0 & !GRH }
    }

    /// 1 for RoCEv2 over IPv6, 2 over IPv4, and otherwise 0. ConnectX cards put this in a
    /// completion's service level, and UCX 1.13 drops IPv4 datagrams without it.
    #[inline]
    pub fn packet_type(self) -> u8 {
        (self.0 & !GRH).saturating_sub(LID_MOST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_lid_arrives_with_or_without_a_grh() {
        for (lid, has_grh) in (1..=LID_MOST).flat_map(|lid| [(lid, false), (lid, true)]) {
            let route = Route { flow_label: MASK_20, ..Route::default() }.with_lid(lid, has_grh);
            let seen = |it: Sender| (it.lid(), it.has_grh(), it.packet_type());
            assert_eq!(seen(Sender::of_datagram(&route)), (lid, has_grh, 0));
            assert_eq!(seen(Sender::of_message(&route)), (lid, false, 0));
        }
    }
}
