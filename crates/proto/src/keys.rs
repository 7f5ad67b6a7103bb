//! Memory regions, and the checks that stand between a key and memory.

use std::collections::hash_map::Entry;
use std::fmt;

use arrayvec::ArrayVec;
use bitflags::bitflags;
use rand_chacha::rand_core::RngCore;
use rustc_hash::FxHashMap;

use crate::attributes::write_flags;
use crate::{Cause, KeyFault, Refusal, Remote, SGE_MAX, Sge, Span};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PdId(pub u32);

bitflags! {
    /// The values are those of `enum ibv_access_flags`. Local reads are always allowed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_flags(f, "IBV_ACCESS_", self.iter_names().map(|(name, _)| name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub pd: PdId,
    pub access: Access,
    pub span: Span,
    /// The address by which requests name the start of `span`.
    pub iova: u64,
}

impl Region {
    pub fn check(&self) -> Result<(), Refusal> {
        let remote_changes = self.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        if remote_changes && !self.access.contains(Access::LOCAL_WRITE) {
            return Err(Refusal::RemoteWriteWithoutLocal);
        }
        let length = self.span.length as u64;
        let address = self.span.address.max(self.iova);
        address.checked_add(length).map(drop).ok_or(Refusal::RangeWraps { address, length })
    }
}

#[derive(Debug)]
pub(crate) struct Registration {
    key: u32,
    pub region: Region,
    /// Whether a peer may be copying to or from it directly.
    pub granted: bool,
}

pub(crate) type Spans = ArrayVec<Span, SGE_MAX>;

/// Regions by the top 24 bits of their keys. The low byte is the part that programs may vary.
#[derive(Debug, Default)]
pub(crate) struct Keys(FxHashMap<u32, Registration>);

impl Keys {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, region: Region, random: &mut impl RngCore) -> u32 {
        loop {
            // Programs use zero and all ones for "no key".
            let key = random.next_u32().clamp(0x100, !0x100);
            if let Entry::Vacant(slot) = self.0.entry(key >> 8) {
                slot.insert(Registration { key, region, granted: false });
                return key;
            }
        }
    }

    pub fn remove(&mut self, key: u32) -> Option<Registration> {
        self.0.remove(&(key >> 8))
    }

    pub fn get_mut(&mut self, key: u32) -> Option<&mut Registration> {
        self.0.get_mut(&(key >> 8)).filter(|entry| entry.key == key)
    }

    #[inline]
    fn open(&self, pd: PdId, at: Remote, length: u32, access: Access) -> Result<Span, KeyFault> {
        let entry = self.0.get(&(at.key >> 8)).filter(|entry| entry.key == at.key);
        let region = &entry.ok_or(KeyFault::Unknown)?.region;
        if region.pd != pd {
            return Err(KeyFault::OtherDomain);
        }
        if !region.access.contains(access) {
            return Err(KeyFault::Lacks(access));
        }
        let (size, length) = (region.span.length as u64, u64::from(length));
        let offset = at.address.wrapping_sub(region.iova);
        if offset > size || length > size - offset {
            let (start, end) = (region.iova, region.iova + size);
            return Err(KeyFault::Outside { start, end, address: at.address, length });
        }
        Ok(Span { address: region.span.address + offset, length: length as usize })
    }

    /// The memory that a peer's request names. A request for no bytes needs no key.
    #[inline]
    pub fn remote(&self, pd: PdId, at: Remote, length: u32, access: Access) -> Result<Span, Cause> {
        if length == 0 {
            return Ok(Span { address: 0, length: 0 });
        }
        self.open(pd, at, length, access).map_err(|fault| Cause::RemoteKey { key: at.key, fault })
    }

    /// Adds to `spans` the `length` bytes from `offset` of a scatter list.
    ///
    /// At offset 0 every entry is checked whole, so that a bad one stops the message before it starts.
    #[inline]
    pub fn local(
        &self,
        pd: PdId,
        sges: &[Sge],
        (mut offset, mut length): (usize, usize),
        access: Access,
        spans: &mut Spans,
    ) -> Result<(), Cause> {
        let check_all = offset == 0;
        for sge in sges {
            if offset >= sge.length as usize {
                offset -= sge.length as usize;
                continue;
            }
            if length == 0 && !check_all {
                break;
            }
            let whole = self
                .open(pd, Remote { address: sge.address, key: sge.key }, sge.length, access)
                .map_err(|fault| Cause::LocalKey { key: sge.key, fault })?;
            let taken = length.min(whole.length - offset);
            if taken > 0 {
                spans.push(Span { address: whole.address + offset as u64, length: taken });
            }
            (offset, length) = (0, length - taken);
        }
        Ok(())
    }
}

/// The bytes that a scatter list covers.
#[inline]
pub(crate) fn total_length(sges: &[Sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.length)).sum()
}
