//! The host's interfaces and addresses.

use std::net::{IpAddr, Ipv4Addr};

use nix::net::if_::InterfaceFlags;
use verbatim_wire::{Gid, MTU_MAX};

use super::GidEntry;
use crate::system;

/// The IPv6, UDP and longest transport headers, and the ICRC, as Linux counts them.
const HEADROOM: u32 = 40 + 8 + 12 + 4 + 28 + 4;

/// The host's addresses, in the order of a new table.
pub fn addresses() -> Vec<GidEntry> {
    let (addresses, routes) = system::without_cancellation(|| {
        let addresses: Vec<_> = nix::ifaddrs::getifaddrs().into_iter().flatten().collect();
        (addresses, std::fs::read_to_string("/proc/thread-self/net/route").unwrap_or_default())
    });
    let mut entries: Vec<GidEntry> = Vec::new();
    for found in addresses.iter().filter(|found| found.flags.contains(InterfaceFlags::IFF_UP)) {
        let Some(address) = &found.address else { continue };
        let v4 = address.as_sockaddr_in().map(|address| IpAddr::V4(address.ip()));
        let v6 = address.as_sockaddr_in6().map(|address| IpAddr::V6(address.ip()));
        if let Some(gid) = v4.or(v6).map(Gid::from)
            && entries.iter().all(|entry| entry.gid != gid)
        {
            // An address's label, such as eth0:1, starts with its interface's name.
            let name = found.interface_name.split(':').next().unwrap_or_default();
            entries.push(entry(gid, name, found.flags.contains(InterfaceFlags::IFF_LOOPBACK)));
        }
    }
    // Shared memory needs no interface, so the device works even where loopback is down.
    if !entries.iter().any(|entry| entry.gid.is_ipv4()) {
        entries.push(entry(IpAddr::V4(Ipv4Addr::LOCALHOST).into(), "lo", true));
    }
    let default = default_interface(&routes);
    entries.sort_by_key(|entry| {
        let link_local = matches!(entry.gid.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
        (!entry.gid.is_ipv4(), entry.is_loopback, link_local, Some(&*entry.interface) != default)
    });
    for entry in &mut entries {
        let mac = (addresses.iter())
            .filter(|found| found.interface_name == entry.interface)
            .find_map(|found| found.address.as_ref()?.as_link_addr()?.addr());
        entry.mac = mac.unwrap_or_default();
    }
    entries
}

fn entry(gid: Gid, interface: &str, is_loopback: bool) -> GidEntry {
    let (interface_index, mtu) =
        system::interface_index_and_mtu(interface).unwrap_or((0, u32::MAX));
    GidEntry {
        gid,
        interface: interface.into(),
        interface_index,
        mtu: path_mtu(mtu),
        is_loopback,
        mac: [0; 6],
        is_roce_v1: false,
    }
}

fn path_mtu(interface_mtu: u32) -> u16 {
    1 << interface_mtu.saturating_sub(HEADROOM).clamp(256, MTU_MAX.into()).ilog2()
}

/// The interface of the IPv4 default route with the lowest metric.
fn default_interface(routes: &str) -> Option<&str> {
    let defaults =
        routes.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "00000000", _, _, _, _, metric, "00000000", ..] => {
                Some((metric.parse::<u32>().ok()?, name))
            }
            _ => None,
        });
    defaults.min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_mtu_leaves_room_for_headers() {
        assert_eq!(
            [68, 1119, 1120, 1500, 4200, 65536].map(path_mtu),
            [256, 512, 1024, 1024, 4096, 4096]
        );
    }

    #[test]
    fn the_default_route_with_the_lowest_metric_wins() {
        let routes = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n\
            wlan0\t00000000\t010200C0\t0003\t0\t0\t600\t00000000\t0\n\
            eth1\t000200C0\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\n\
            eth0\t00000000\t010200C0\t0003\t0\t0\t100\t00000000\t0\n";
        assert_eq!(default_interface(routes), Some("eth0"));
    }
}
