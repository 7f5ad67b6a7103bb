//! The ports of all of a process's devices. Their GID tables follow the host's IP addresses.

mod host;
mod subnet;
mod table;

use std::time::Duration;

use verbatim_proto::{AddressVector, Medium, Path, Refusal, Time};
use verbatim_settings::{Settings, Transport};
use verbatim_wire::{Gid, LID_MOST, Lid, MASK_20, Route};

use self::table::Port;
use crate::system;

/// The only entry of the P_Key table.
pub const PKEY: u16 = 0xffff;

/// The tables are read again when asked about after this long.
const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GidEntry {
    pub gid: Gid,
    /// Empty for an InfiniBand port's own GID.
    pub interface: String,
    pub interface_index: u32,
    /// The largest path MTU that fits the interface.
    pub mtu: u16,
    pub is_loopback: bool,
    pub mac: [u8; 6],
    /// Only where `--like` asks for such entries.
    pub is_roce_v1: bool,
}

impl GidEntry {
    /// An iWARP port's only GID starts with its MAC address. Loopback has none, and gets a local one.
    pub(crate) fn of_iwarp(&self) -> Self {
        let mut gid = Gid::default();
        gid.0[..6].copy_from_slice(if self.mac == [0; 6] {
            &[2, 0, 0, 0, 0, 0]
        } else {
            &self.mac
        });
        Self { gid, ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortAttributes {
    /// In bytes.
    pub active_mtu: u16,
    pub gid_table_length: u32,
    /// 0 unless the port is InfiniBand.
    pub lid: u16,
    pub is_up: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortId {
    /// The device's place in the settings.
    pub device: usize,
    /// From 1, within the device.
    pub number: u8,
}

/// Where a GID is listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GidPlace {
    pub port: PortId,
    pub index: u8,
    pub lid: Lid,
}

#[derive(Debug)]
pub struct PortSet {
    ports: Vec<Port>,
    /// One for each device.
    pub guids: Vec<u64>,
    pub device_names: Vec<String>,
    read_at: Time,
    /// The host's addresses, those of other interfaces included.
    host: Vec<Gid>,
    pub forces_wire: bool,
}

/// The EUI-64 of a MAC address, which cards use as their GUID.
fn eui64(mac: [u8; 6]) -> u64 {
    u64::from_be_bytes([mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]])
}

/// A card's default GID is the host's even where no interface has it.
fn own_gids(host: &[GidEntry], ports: &[Port]) -> Vec<Gid> {
    let firsts = ports.iter().filter_map(|port| Some(port.entries().next()?.1));
    host.iter().chain(firsts).map(|entry| entry.gid).collect()
}

impl PortSet {
    pub fn new(settings: &Settings) -> Result<Self, Refusal> {
        let (entries, mut ports, mut guids) = (host::addresses(), Vec::new(), Vec::new());
        let mut lids = 1..=LID_MOST;
        for (device, described) in settings.devices.iter().enumerate() {
            let first = ports.len();
            for (number, port) in (1..).zip(&described.ports) {
                let id = PortId { device, number };
                let lid = if described.transport == Transport::InfiniBand {
                    lids.next()
                } else {
                    Some(0)
                };
                let lid =
                    lid.ok_or(Refusal::Unsupported { feature: "over 125 InfiniBand ports" })?;
                let card = settings.card.as_ref().filter(|_| lid == 0);
                ports.push(Port::new(id, described.transport, lid, port, card, &entries)?);
            }
            let mut addresses = ports[first].entries().filter(|(_, it)| !it.interface.is_empty());
            let mac = addresses.next().map(|(_, entry)| entry.mac);
            // Devices may share an interface, but not a GUID.
            guids.push(eui64(mac.unwrap_or_default()) ^ (device as u64) << 24);
        }
        let host = own_gids(&entries, &ports);
        let device_names = settings.devices.iter().map(|device| device.name.clone()).collect();
        Ok(Self {
            ports,
            guids,
            device_names,
            read_at: system::now(),
            host,
            forces_wire: settings.wire,
        })
    }

    /// Reads the host's addresses again, unless that was done within `age`.
    pub fn refresh(&mut self, age: Duration) {
        if system::now() - self.read_at < age {
            return;
        }
        let entries = host::addresses();
        self.ports.iter_mut().for_each(|port| port.follow(&entries));
        self.host = own_gids(&entries, &self.ports);
        self.read_at = system::now();
    }

    /// A port, up to date. `field` is where the program gave its number.
    pub fn get(&mut self, field: &'static str, id: PortId) -> Result<&Port, Refusal> {
        self.refresh(FRESH_FOR);
        let own = || self.ports.iter().filter(|port| port.id.device == id.device);
        let (value, most) = (id.number.into(), own().count() as i64);
        own().find(|port| port.id == id).ok_or(Refusal::OutOfRange { field, value, least: 1, most })
    }

    /// Those of every port but for RoCE v1, so an address that ports share comes more than once.
    pub fn entries(&self) -> impl Iterator<Item = (GidPlace, &GidEntry)> {
        self.ports.iter().flat_map(|port| {
            port.entries()
                .filter(|(_, entry)| !entry.is_roce_v1)
                .map(|(index, entry)| (GidPlace { port: port.id, index, lid: port.lid }, entry))
        })
    }

    /// The first port that has `gid`.
    pub fn place_of(&self, gid: Gid) -> Option<GidPlace> {
        self.entries().find(|(_, entry)| entry.gid == gid).map(|(place, _)| place)
    }

    pub fn is_iwarp(&self, id: PortId) -> bool {
        self.ports.iter().any(|port| port.id == id && port.transport == Transport::Iwarp)
    }

    /// The first port of an iWARP device that has `gid`.
    pub fn iwarp_place_of(&mut self, gid: Gid) -> Option<GidPlace> {
        self.refresh(if self.place_of(gid).is_some() { FRESH_FOR } else { Duration::ZERO });
        let places = self.entries().filter(|(_, entry)| entry.gid == gid).map(|(place, _)| place);
        places.into_iter().find(|place| self.is_iwarp(place.port))
    }

    /// Whether any port is an iWARP device's, and whether any is not.
    pub fn kinds(&self) -> (bool, bool) {
        let any = |iwarp| self.ports.iter().any(|it| (it.transport == Transport::Iwarp) == iwarp);
        (any(true), any(false))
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

    /// The path for an address given to a device, and the entry of its source.
    pub fn resolve(
        &mut self,
        device: usize,
        address: &AddressVector,
    ) -> Result<(Path, GidEntry), Refusal> {
        let port = self.get("ah_attr.port_num", PortId { device, number: address.port })?;
        if port.transport == Transport::Roce && !address.is_global {
            return Err(Refusal::NeedsGid);
        }
        let (index, to) = if port.lid == 0 || address.is_global {
            (address.sgid_index, address.dgid)
        } else {
            (0, subnet::destination(address)?)
        };
        let entry = port.source(index)?.clone();
        let from = entry.gid;
        if to.is_unspecified() {
            return Err(Refusal::ZeroGid);
        }
        if from.is_ipv4() != to.is_ipv4() {
            return Err(Refusal::MixedFamilies { index, from, to });
        }
        let (lid, active_mtu) = (port.lid, port.attributes().active_mtu);
        let medium = if lid == 0 { self.medium(to) } else { Medium::Local };
        let route = Route {
            source: from,
            destination: to,
            flow_label: address.flow_label & MASK_20,
            traffic_class: address.traffic_class,
            hop_limit: address.hop_limit,
            // The port's MTU is that of GID 0's interface.
            mtu: if medium == Medium::Wire { active_mtu.min(entry.mtu) } else { active_mtu },
        };
        if entry.is_roce_v1 && self.medium(to) == Medium::Wire {
            let remedy = "use the next grh.sgid_index, which is the same address in RoCE v2";
            return Err(Refusal::Inapplicable {
                what: "a RoCE v1 GID",
                object: "the wire",
                remedy,
            });
        }
        let route = match lid {
            0 => route,
            _ => subnet::route(route, lid, address.is_global, self.is_local(to))?,
        };
        Ok((Path { route, medium }, entry))
    }
}
