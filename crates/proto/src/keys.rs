//! Memory regions, and the checks that stand between a key and memory.

use std::fmt;
use std::ops::Range;

use arrayvec::ArrayVec;
use bitflags::bitflags;
use rand_chacha::rand_core::RngCore;
use rustc_hash::FxHashMap;

use crate::attributes::write_flags;
use crate::table::Table;
use crate::window::Window;
use crate::{Cause, KeyFault, Pager, QpId, Refusal, Remote, SGE_MAX, Sge, Span};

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
        const MW_BIND = 1 << 4;
        const ZERO_BASED = 1 << 5;
        const ON_DEMAND = 1 << 6;
        const FLUSH_GLOBAL = 1 << 8;
        const FLUSH_PERSISTENT = 1 << 9;
    }
}

impl Access {
    /// Every kind of read and write.
    pub const FULL: Self = Self::from_bits_retain(0xf);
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
        if self.access.contains(Access::FLUSH_PERSISTENT) {
            return Err(Refusal::Unsupported { feature: "IBV_ACCESS_FLUSH_PERSISTENT" });
        }
        let length = self.span.length as u64;
        let address = self.span.address.max(self.iova);
        address.checked_add(length).map(drop).ok_or(Refusal::RangeWraps { address, length })
    }

    /// The memory of the `length` bytes at `address`, if they may be used for `access`.
    #[inline(always)]
    pub(crate) fn open(
        &self,
        pd: PdId,
        address: u64,
        length: u64,
        access: Access,
    ) -> Result<Span, KeyFault> {
        if self.pd != pd {
            return Err(KeyFault::OtherDomain);
        }
        if !self.access.contains(access) {
            return Err(KeyFault::Lacks(access - self.access));
        }
        let (size, offset) = (self.span.length as u64, address.wrapping_sub(self.iova));
        if offset > size || length > size - offset {
            let (start, end) = (self.iova, self.iova + size);
            return Err(KeyFault::Outside { start, end, address, length });
        }
        Ok(Span { address: self.span.address + offset, length: length as usize })
    }
}

#[derive(Debug)]
pub(crate) struct Registration {
    pub key: u32,
    /// A window's is the part of a region that it is bound to.
    pub region: Region,
    /// Whether a peer may be copying to or from it directly.
    pub granted: bool,
    pub window: Option<Box<Window>>,
    /// How many windows are bound to it.
    pub bound: u32,
}

pub(crate) type Spans = ArrayVec<Span, SGE_MAX>;

/// Regions and windows by the top 24 bits of their keys. The low byte is the part that programs may vary.
#[derive(Debug, Default)]
pub(crate) struct Keys {
    pub entries: Table<Registration>,
    pub windows: usize,
    pub pager: Option<Box<dyn Pager>>,
    /// What the program has unmapped of each torn region.
    pub holes: FxHashMap<u32, Vec<Range<u64>>>,
}

impl Keys {
    /// Of regions.
    pub fn count(&self) -> usize {
        self.entries.len() - self.windows
    }

    pub fn insert(&mut self, region: Region, random: &mut impl RngCore) -> u32 {
        loop {
            // Programs use zero and all ones for "no key".
            let key = random.next_u32().clamp(0x100, !0x100);
            if self.entries.get(key >> 8).is_none() {
                self.entries.insert(
                    key >> 8,
                    Registration { key, region, granted: false, window: None, bound: 0 },
                );
                return key;
            }
        }
    }

    pub fn remove(&mut self, key: u32) -> Option<Registration> {
        self.holes.remove(&key);
        self.entries.remove(key >> 8)
    }

    pub fn get_mut(&mut self, key: u32) -> Option<&mut Registration> {
        self.entries.get_mut(key >> 8).filter(|entry| entry.key == key)
    }

    #[inline(always)]
    pub fn get(&self, key: u32) -> Result<&Registration, KeyFault> {
        self.entries.get(key >> 8).filter(|entry| entry.key == key).ok_or(KeyFault::Unknown)
    }

    /// The region that an lkey names.
    #[inline(always)]
    pub fn region(&self, key: u32) -> Result<&Region, KeyFault> {
        let entry = self.get(key)?;
        if entry.window.is_some() { Err(KeyFault::Window) } else { Ok(&entry.region) }
    }

    /// The memory that a request to queue pair `qp` names. A request for no bytes needs no key.
    /// Each piece must pass [`Keys::reach`] before it is used.
    #[inline(always)]
    pub fn remote(
        &self,
        (pd, qp): (PdId, QpId),
        at: Remote,
        length: u32,
        access: Access,
    ) -> Result<Span, Cause> {
        if length == 0 {
            return Ok(Span { address: 0, length: 0 });
        }
        let blame = |fault| Cause::RemoteKey { key: at.key, fault };
        let entry = self.get(at.key).map_err(blame)?;
        if let Some(window) = &entry.window {
            window.admit(qp).map_err(blame)?;
        }
        entry.region.open(pd, at.address, length.into(), access).map_err(blame)
    }

    /// Adds to `spans` the `length` bytes from `offset` of a scatter list.
    ///
    /// At offset 0 every entry is checked whole, so that a bad one stops the message before it starts.
    #[inline(always)]
    pub fn local(
        &self,
        pd: PdId,
        sges: &[Sge],
        (mut offset, mut length): (usize, usize),
        access: Access,
        spans: &mut Spans,
    ) -> Result<(), Cause> {
        if let [sge] = sges
            && length > 0
        {
            return self.piece(pd, sge, (offset, length), access, spans).map(drop);
        }
        let check_all = offset == 0;
        for sge in sges {
            if offset >= sge.length as usize {
                offset -= sge.length as usize;
                continue;
            }
            if length == 0 && !check_all {
                break;
            }
            length -= self.piece(pd, sge, (offset, length), access, spans)?;
            offset = 0;
        }
        Ok(())
    }

    /// Checks one entry, adds up to `length` bytes from `offset` of it, and says how many.
    #[inline(always)]
    fn piece(
        &self,
        pd: PdId,
        sge: &Sge,
        (offset, length): (usize, usize),
        access: Access,
        spans: &mut Spans,
    ) -> Result<usize, Cause> {
        let blame = |fault| Cause::LocalKey { key: sge.key, fault };
        let region = self.region(sge.key).map_err(blame)?;
        let whole = region.open(pd, sge.address, sge.length.into(), access).map_err(blame)?;
        let taken = length.min(whole.length.saturating_sub(offset));
        if taken > 0 {
            let piece = Span { address: whole.address + offset as u64, length: taken };
            spans.push(self.page_in(piece, !access.is_empty(), spans.len()).map_err(blame)?);
        }
        Ok(taken)
    }
}

/// The bytes that a scatter list covers.
#[inline]
pub(crate) fn total_length(sges: &[Sge]) -> u64 {
    match sges {
        [only] => only.length.into(),
        _ => sges.iter().map(|sge| u64::from(sge.length)).sum(),
    }
}
