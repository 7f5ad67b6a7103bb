//! Another card's limits and features, for `--like`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use strum::VariantNames;

use crate::device::port_count;
use crate::spelling;

/// Something about a card. Those that `ibv_devinfo -v` prints have its names for them.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub enum Fact {
    PhysPortCnt,
    MaxQp,
    MaxQpWr,
    MaxSge,
    MaxInlineData,
    MaxCq,
    MaxCqe,
    MaxMr,
    MaxMrSize,
    MaxPd,
    MaxAh,
    MaxQpRdAtom,
    MaxQpInitRdAtom,
    MaxSrq,
    MaxSrqWr,
    MaxSrqSge,
    MaxMcastGrp,
    MaxMcastQpAttach,
    MaxMsgSz,
    MaxDmSize,
    GidTblLen,
    // The rest are 0 for no.
    AtomicCap,
    Uc,
    Xrc,
    MemWindow,
    SrqResize,
    Odp,
    Flush,
    /// Whether each address has a RoCE v1 GID before its v2 one.
    RoceV1,
}

/// docs/cards.md says where the numbers come from.
const KNOWN: &[(&str, &str)] = &[
    (
        "connectx3",
        "phys_port_cnt=2 max_qp=131000 max_qp_wr=16351 max_sge=32 max_inline_data=928 max_cq=65408
         max_cqe=4194303 max_mr=524032 max_pd=32764 max_ah=2147483647 max_qp_rd_atom=16
         max_qp_init_rd_atom=128 max_srq=65472 max_srq_wr=16383 max_srq_sge=31 max_mcast_grp=8192
         max_mcast_qp_attach=248 max_msg_sz=0x40000000 max_dm_size=0 gid_tbl_len=128
         srq_resize=0 odp=0 flush=0 roce_v1=1",
    ),
    (
        "connectx6",
        "max_qp=262144 max_qp_wr=32768 max_sge=30 max_inline_data=828 max_cq=16777216
         max_cqe=4194303 max_mr=16777216 max_pd=16777216 max_ah=2147483647 max_qp_rd_atom=16
         max_qp_init_rd_atom=16 max_srq=8388608 max_srq_wr=32767 max_srq_sge=31
         max_mcast_grp=2097152 max_mcast_qp_attach=240 max_msg_sz=0x40000000 max_dm_size=131072
         gid_tbl_len=255 srq_resize=0 flush=0 roce_v1=1",
    ),
    (
        "e810",
        "max_qp=4092 max_qp_wr=4063 max_sge=13 max_inline_data=101 max_cq=8189 max_cqe=1048574
         max_mr=4194301 max_mr_size=0x200000000000 max_pd=262141 max_ah=131072 max_qp_rd_atom=127
         max_qp_init_rd_atom=255 max_srq=0 max_srq_wr=0 max_srq_sge=0 max_mcast_grp=4096
         max_mcast_qp_attach=8 max_msg_sz=0x7fffffff max_dm_size=0 gid_tbl_len=32
         atomic_cap=0 uc=0 xrc=0 srq_resize=0 odp=0 flush=0",
    ),
    (
        "x722",
        "max_sge=3 max_inline_data=48 max_cqe=1048574 max_qp_rd_atom=63 max_qp_init_rd_atom=127
         max_srq=0 max_srq_wr=0 max_srq_sge=0 max_msg_sz=0x7fffffff max_dm_size=0
         atomic_cap=0 uc=0 xrc=0 srq_resize=0 odp=0 flush=0",
    ),
    (
        "rxe",
        "max_qp=1048560 max_qp_wr=1048576 max_sge=32 max_inline_data=512 max_cq=1048576
         max_cqe=32767 max_mr=524287 max_pd=1048576 max_ah=32767 max_qp_rd_atom=128
         max_qp_init_rd_atom=128 max_srq=917503 max_srq_wr=1048576 max_srq_sge=27
         max_mcast_grp=8192 max_mcast_qp_attach=56 max_msg_sz=0x80000000 max_dm_size=0
         gid_tbl_len=1024 xrc=0 odp=0",
    ),
];

/// The name that starts from no facts at all.
const ANY: &str = "card";

/// Written as a name, then `,FACT=NUMBER` for each difference from the card of that name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    name: &'static str,
    changes: BTreeMap<Fact, u64>,
}

impl Default for Card {
    fn default() -> Self {
        Self { name: ANY, changes: BTreeMap::new() }
    }
}

/// Decimal, or hexadecimal after `0x`.
pub fn number(text: &str) -> Option<u64> {
    let hexadecimal = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    hexadecimal.map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

fn fact(text: &str) -> Result<(Fact, u64), String> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    let unknown = |_| spelling::unknown(key, "a fact about a card", Fact::VARIANTS.iter().copied());
    let fact = key.trim().parse().map_err(unknown)?;
    Ok((fact, number(value.trim()).ok_or(format!("{fact} takes a number, as in {fact}=1"))?))
}

impl Card {
    pub fn names() -> impl Iterator<Item = &'static str> {
        KNOWN.iter().map(|(name, _)| *name)
    }

    /// Case and hyphens do not count, so `ConnectX-6` is found.
    pub fn named(name: &str) -> Option<Self> {
        let plain = name.replace('-', "").to_ascii_lowercase();
        let name = Self::names().chain([ANY]).find(|known| *known == plain)?;
        Some(Self { name, ..Self::default() })
    }

    /// Whether the card speaks nothing but iWARP.
    pub fn is_iwarp(&self) -> bool {
        self.name == "x722"
    }

    /// `None` where the device's own holds.
    pub fn get(&self, wanted: Fact) -> Option<u64> {
        let known = KNOWN.iter().filter(|(name, _)| *name == self.name);
        let mut facts = known.flat_map(|(_, facts)| facts.split_whitespace().flat_map(fact));
        self.changes.get(&wanted).copied().or_else(|| Some(facts.find(|it| it.0 == wanted)?.1))
    }

    pub fn set(&mut self, fact: Fact, value: u64) -> Result<(), String> {
        if fact == Fact::PhysPortCnt {
            port_count(&value.to_string())?;
        }
        self.changes.insert(fact, value);
        Ok(())
    }

    pub fn port_count(&self) -> usize {
        self.get(Fact::PhysPortCnt).unwrap_or(1) as usize
    }
}

impl FromStr for Card {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',');
        let name = parts.next().unwrap_or_default();
        let mut card =
            Self::named(name).ok_or_else(|| spelling::unknown(name, "a card", Self::names()))?;
        for part in parts {
            let (fact, value) = fact(part)?;
            card.set(fact, value)?;
        }
        Ok(card)
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        self.changes.iter().try_for_each(|(fact, value)| write!(f, ",{fact}={value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fact_of_every_known_card_is_well_formed() {
        for word in KNOWN.iter().flat_map(|(_, facts)| facts.split_whitespace()) {
            fact(word).unwrap();
        }
    }

    #[test]
    fn a_change_wins_over_its_card_and_survives_being_written() {
        let card: Card = "E810,max_sge=0x6".parse().unwrap();
        assert_eq!(
            [Fact::MaxSge, Fact::MaxInlineData].map(|it| card.get(it)),
            [Some(6), Some(101)]
        );
        assert_eq!(card.to_string().parse(), Ok(card));
    }
}
