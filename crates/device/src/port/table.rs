//! One port and its GID table.

use std::collections::BTreeSet;

use verbatim_proto::Refusal;
use verbatim_settings::card::{Card, Fact};
use verbatim_settings::{PortSettings, Transport};
use verbatim_wire::{Gid, Lid, MTU_MAX};

use super::{GidEntry, PortAttributes, PortId, eui64, subnet};

/// The table is at least this long, and a `u8` indexes it.
const TABLE_LEAST: usize = 32;
const TABLE_MOST: usize = 256;

/// How a card's driver fills its table.
#[derive(Clone, Copy, Debug)]
struct Layout {
    has_roce_v1: bool,
    length: usize,
}

impl Layout {
    fn of(card: &Card) -> Self {
        let length = card.get(Fact::GidTblLen).map_or(TABLE_LEAST, |it| it.clamp(4, 1024) as usize);
        Self { has_roce_v1: card.get(Fact::RoceV1).is_some_and(|it| it != 0), length }
    }

    /// Linux starts with a link-local GID made from the MAC address, and puts v1 before v2.
    fn arrange(self, entries: &[GidEntry]) -> Vec<GidEntry> {
        let Some(first) = entries.first() else { return Vec::new() };
        let gid = Gid((0xfe80 << 112 | u128::from(eui64(first.mac))).to_be_bytes());
        let others = entries.iter().filter(|entry| entry.gid != gid).cloned();
        let both = |entry: GidEntry| {
            let older = self.has_roce_v1.then(|| GidEntry { is_roce_v1: true, ..entry.clone() });
            older.into_iter().chain([entry])
        };
        [GidEntry { gid, ..first.clone() }].into_iter().chain(others).flat_map(both).collect()
    }
}

#[derive(Debug)]
pub struct Port {
    pub id: PortId,
    pub transport: Transport,
    pub lid: Lid,
    interface: Option<String>,
    /// `None` without `--like`.
    layout: Option<Layout>,
    /// An address keeps its index for as long as the host has it.
    table: Vec<Option<GidEntry>>,
}

impl Port {
    pub fn new(
        id: PortId,
        transport: Transport,
        lid: Lid,
        settings: &PortSettings,
        card: Option<&Card>,
        host: &[GidEntry],
    ) -> Result<Self, Refusal> {
        let interface = settings.interface.clone();
        let mut port =
            Self { id, transport, lid, interface, layout: card.map(Layout::of), table: Vec::new() };
        port.follow(host);
        if let (Some(name), true) =
            (&port.interface, port.entries().all(|(_, it)| it.interface.is_empty()))
        {
            let known: BTreeSet<_> = host.iter().map(|entry| &*entry.interface).collect();
            let known = Vec::from_iter(known).join(", ");
            return Err(Refusal::NoInterface { name: name.clone(), known });
        }
        Ok(port)
    }

    /// Brings the table into line with the host's addresses.
    pub fn follow(&mut self, host: &[GidEntry]) {
        let mut entries = host.to_vec();
        entries.retain(|entry| self.interface.as_ref().is_none_or(|name| entry.interface == *name));
        if let Some(layout) = self.layout {
            entries = layout.arrange(&entries);
        }
        if self.lid != 0 {
            entries = subnet::entries(self.lid, entries);
        }
        for slot in &mut self.table {
            let kept = slot.as_ref().and_then(|old| {
                entries
                    .iter()
                    .position(|new| (new.gid, new.is_roce_v1) == (old.gid, old.is_roce_v1))
            });
            *slot = kept.map(|index| entries.remove(index));
        }
        let mut entries = entries.into_iter();
        self.table.iter_mut().filter(|slot| slot.is_none()).for_each(|slot| *slot = entries.next());
        self.table.extend(entries.map(Some));
        self.table.truncate(self.layout.map_or(TABLE_MOST, |it| it.length.min(TABLE_MOST)));
    }

    pub fn attributes(&self) -> PortAttributes {
        PortAttributes {
            lid: self.lid.into(),
            active_mtu: self.entries().next().map_or(MTU_MAX, |(_, entry)| entry.mtu),
            gid_table_length: self.layout.map_or(self.table.len().max(TABLE_LEAST), |it| it.length)
                as u32,
            is_up: !crate::faults::is_port_down(),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (u8, &GidEntry)> {
        (0..=u8::MAX).zip(&self.table).filter_map(|(index, slot)| Some((index, slot.as_ref()?)))
    }

    /// `None` for an empty entry.
    pub fn entry(&self, field: &'static str, index: i64) -> Result<Option<&GidEntry>, Refusal> {
        let length = self.attributes().gid_table_length;
        Refusal::unless_within(field, index, 0..=i64::from(length) - 1)?;
        Ok(self.table.get(index as usize).and_then(Option::as_ref))
    }

    /// The entry that `grh.sgid_index` names.
    pub fn source(&self, index: u8) -> Result<&GidEntry, Refusal> {
        let empty = Refusal::EmptyGid { index: index.into(), used: self.table.len() };
        self.entry("grh.sgid_index", index.into())?.ok_or(empty)
    }
}
