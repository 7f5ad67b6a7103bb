//! Regions whose memory cannot simply be touched: those paged on demand, the null region, and those
//! that are torn, because the program unmapped some of their memory.
//!
//! Their spans carry a mark in the top bits of the address, which no program's memory has. Data to
//! be sent is copied aside during the key check, so links never see a marked span. A destination is
//! checked then, and stays marked for [`Memory`](crate::Memory), since it may be unmapped at any time.

use crate::keys::Keys;
use crate::{Access, Cause, KeyFault, PdId, Region, Sge, Span};

/// Marks start at this bit, so marked regions end below it.
const MARK_SHIFT: u32 = 62;

/// The mark of a torn region, which is otherwise treated as paged on demand.
const TORN: u64 = 3;

/// What lies behind an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Present = 0,
    /// It reads as zeros, and ignores writes.
    Null = 1,
    OnDemand = 2,
}

impl Backing {
    /// The backing of a span's address, and the address without its mark.
    #[inline]
    pub fn of(address: u64) -> (Self, u64) {
        match address >> MARK_SHIFT {
            0 => (Self::Present, address),
            1 => (Self::Null, 0),
            _ => (Self::OnDemand, address & ((1 << MARK_SHIFT) - 1)),
        }
    }

    /// Marks as much of `span` as can exist.
    fn mark(self, span: Span) -> Span {
        let end = (1 << MARK_SHIFT) - 1;
        let address = span.address.min(end);
        let length = span.length.min((end - address) as usize);
        Span { address: address | (self as u64) << MARK_SHIFT, length }
    }
}

/// Gets at memory that may not be mapped, without faulting. Its spans are marked.
pub trait Pager: std::fmt::Debug + Send {
    /// Brings the pages in, and says whether they all allow the access.
    fn bring_in(&self, span: Span, writable: bool) -> bool;

    /// A copy of the bytes, which lasts until `slot` is next used. Slots are below `SGE_MAX`.
    fn copy_aside(&self, span: Span, slot: usize) -> Option<Span>;
}

impl Region {
    /// Every address, as an lkey that reads zeros and ignores writes.
    pub(crate) fn null(pd: PdId) -> Self {
        let span = Backing::Null.mark(Span { address: 0, length: usize::MAX });
        Self { pd, access: Access::LOCAL_WRITE, span, iova: 0 }
    }

    /// As the key table keeps it.
    pub(crate) fn marked(self) -> Self {
        let on_demand = self.access.contains(Access::ON_DEMAND);
        if on_demand { Self { span: Backing::OnDemand.mark(self.span), ..self } } else { self }
    }

    pub(crate) fn torn(self) -> Self {
        Self { span: Span { address: self.span.address | TORN << MARK_SHIFT, ..self.span }, ..self }
    }

    pub(crate) fn is_torn(&self) -> bool {
        self.span.address >> MARK_SHIFT == TORN
    }

    pub(crate) fn is_present(&self) -> bool {
        Backing::of(self.span.address).0 == Backing::Present
    }
}

impl Keys {
    /// Makes a span that a key has opened ready to be read or written.
    #[inline]
    pub fn page_in(&self, span: Span, writes: bool, slot: usize) -> Result<Span, KeyFault> {
        if span.address >> MARK_SHIFT == 0 {
            Ok(span)
        } else {
            self.page_in_marked(span, writes, slot)
        }
    }

    #[cold]
    fn page_in_marked(&self, span: Span, writes: bool, slot: usize) -> Result<Span, KeyFault> {
        let (address, length) = (Backing::of(span.address).1, span.length as u64);
        let mut holes = self.holes.values().flatten();
        if span.address >> MARK_SHIFT == TORN
            && holes.any(|hole| address < hole.end && hole.start < address + length)
        {
            return Err(KeyFault::Unmapped { address, length });
        }
        let ready = self.pager.as_ref().and_then(|pager| {
            if writes {
                pager.bring_in(span, true).then_some(span)
            } else {
                pager.copy_aside(span, slot)
            }
        });
        ready.ok_or_else(|| not_mapped(span))
    }

    /// [`Keys::page_in`] for a piece of what a peer's request names with `key`.
    #[inline]
    pub fn reach(&self, key: u32, span: Span, writes: bool) -> Result<Span, Cause> {
        self.page_in(span, writes, 0).map_err(|fault| Cause::RemoteKey { key, fault })
    }

    /// Whether a scatter list has memory that only the pager may touch.
    #[inline]
    pub fn any_marked(&self, sges: &[Sge]) -> bool {
        let is_marked = |sge: &Sge| self.region(sge.key).is_ok_and(|region| !region.is_present());
        self.pager.is_some() && sges.iter().any(is_marked)
    }
}

pub(crate) fn not_mapped(span: Span) -> KeyFault {
    KeyFault::NotMapped { address: Backing::of(span.address).1, length: span.length as u64 }
}
