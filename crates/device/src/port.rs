//! The device's port. Its GID table follows the host's IP addresses.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use nix::net::if_::InterfaceFlags;
use verbatim_proto::{AddressVector, Medium, Path, Refusal, Time};
use verbatim_settings::Settings;
use verbatim_wire::{Gid, MTU_MAX, Route};

use crate::system;

/// The only entry of the P_Key table.
pub const PKEY: u16 = 0xffff;

/// The table is at least this long, and a `u8` indexes it.
const TABLE_LEAST: usize = 32;
const TABLE_MOST: usize = 256;

/// The table is read again when asked about after this long.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// The IPv6, UDP and longest transport headers, and the ICRC, as Linux counts them.
const HEADROOM: u32 = 40 + 8 + 12 + 4 + 28 + 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GidEntry {
    pub gid: Gid,
    pub interface: String,
    pub interface_index: u32,
    /// The largest path MTU that fits the interface.
    pub mtu: u16,
    pub is_loopback: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortAttributes {
    /// In bytes.
    pub active_mtu: u16,
    pub gid_table_length: u32,
}

#[derive(Debug)]
pub struct Port {
    /// An address keeps its index for as long as the host has it.
    table: Vec<Option<GidEntry>>,
    read_at: Time,
    pub guid: u64,
    interface: Option<String>,
    /// The host's addresses, those of other interfaces included.
    host: Vec<Gid>,
    pub forces_wire: bool,
}

impl Port {
    pub fn new(settings: &Settings) -> Result<Self, Refusal> {
        let interface = settings.interface.clone();
        let (mut entries, mac) = read_host(interface.as_deref());
        let host = entries.iter().map(|entry| entry.gid).collect();
        if let Some(name) = &interface {
            let known: BTreeSet<_> = entries.iter().map(|entry| entry.interface.clone()).collect();
            entries.retain(|entry| entry.interface == *name);
            if entries.is_empty() {
                let known = Vec::from_iter(known).join(", ");
                return Err(Refusal::NoInterface { name: name.clone(), known });
            }
        }
        let table = entries.into_iter().take(TABLE_MOST).map(Some).collect();
        // An EUI-64, as cards make theirs from the MAC address.
        let guid =
            u64::from_be_bytes([mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]]);
        Ok(Self {
            table,
            read_at: system::now(),
            guid,
            interface,
            host,
            forces_wire: settings.wire,
        })
    }

    /// Reads the host's addresses again, unless that was done within `age`.
    pub fn refresh(&mut self, age: Duration) {
        if system::now() - self.read_at < age {
            return;
        }
        let (mut entries, _) = read_host(self.interface.as_deref());
        self.host = entries.iter().map(|entry| entry.gid).collect();
        entries.retain(|entry| self.interface.as_ref().is_none_or(|name| entry.interface == *name));
        for slot in &mut self.table {
            let kept =
                slot.as_ref().and_then(|old| entries.iter().position(|new| new.gid == old.gid));
            *slot = kept.map(|index| entries.remove(index));
        }
        let mut entries = entries.into_iter();
        self.table.iter_mut().filter(|slot| slot.is_none()).for_each(|slot| *slot = entries.next());
        self.table.extend(entries.map(Some));
        self.table.truncate(TABLE_MOST);
        self.read_at = system::now();
    }

    pub fn attributes(&mut self) -> PortAttributes {
        self.refresh(FRESH_FOR);
        PortAttributes {
            active_mtu: self.entries().next().map_or(MTU_MAX, |(_, entry)| entry.mtu),
            gid_table_length: self.table.len().max(TABLE_LEAST) as u32,
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (u8, &GidEntry)> {
        (0..=u8::MAX).zip(&self.table).filter_map(|(index, slot)| Some((index, slot.as_ref()?)))
    }

    /// `None` for an empty entry.
    pub fn entry(&mut self, field: &'static str, index: i64) -> Result<Option<&GidEntry>, Refusal> {
        let length = self.attributes().gid_table_length;
        Refusal::unless_within(field, index, 0..=i64::from(length) - 1)?;
        Ok(self.table.get(index as usize).and_then(Option::as_ref))
    }

    pub fn index_of(&self, gid: Gid) -> Option<u8> {
        self.entries().find(|(_, entry)| entry.gid == gid).map(|(index, _)| index)
    }

    /// Whether `gid` is this host's.
    pub fn is_local(&self, gid: Gid) -> bool {
        gid.ip().is_loopback() || self.host.contains(&gid)
    }

    /// The kind of link that leads to `gid`.
    pub fn medium(&self, gid: Gid) -> Medium {
        let is_near = self.is_local(gid) || gid.is_multicast();
        if is_near && !self.forces_wire { Medium::Local } else { Medium::Wire }
    }

    /// The path for an address, and the entry of its source.
    pub fn resolve(&mut self, address: &AddressVector) -> Result<(Path, GidEntry), Refusal> {
        Refusal::unless_within("ah_attr.port_num", address.port, 1..=1)?;
        if !address.is_global {
            return Err(Refusal::NeedsGid);
        }
        let (index, to) = (address.sgid_index, address.dgid);
        let used = self.table.len();
        let from = self.entry("grh.sgid_index", index.into())?;
        let entry = from.ok_or(Refusal::EmptyGid { index: index.into(), used })?.clone();
        let from = entry.gid;
        if to.is_unspecified() {
            return Err(Refusal::ZeroGid);
        }
        if from.is_ipv4() != to.is_ipv4() {
            return Err(Refusal::MixedFamilies { index, from, to });
        }
        let route = Route {
            source: from,
            destination: to,
            flow_label: address.flow_label & 0xf_ffff,
            traffic_class: address.traffic_class,
            hop_limit: address.hop_limit,
            mtu: self.attributes().active_mtu,
        };
        Ok((Path { route, medium: self.medium(to) }, entry))
    }
}

/// The host's addresses in the order of a new table, and the MAC address of the first one's interface.
fn read_host(preferred: Option<&str>) -> (Vec<GidEntry>, [u8; 6]) {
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
        let other = preferred.is_some_and(|name| entry.interface != name);
        (
            other,
            !entry.gid.is_ipv4(),
            entry.is_loopback,
            link_local,
            Some(&*entry.interface) != default,
        )
    });
    let mac = (addresses.iter())
        .filter(|found| found.interface_name == entries[0].interface)
        .find_map(|found| found.address.as_ref()?.as_link_addr()?.addr());
    (entries, mac.unwrap_or_default())
}

fn entry(gid: Gid, interface: &str, is_loopback: bool) -> GidEntry {
    let (interface_index, mtu) =
        system::interface_index_and_mtu(interface).unwrap_or((0, u32::MAX));
    GidEntry { gid, interface: interface.into(), interface_index, mtu: path_mtu(mtu), is_loopback }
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
