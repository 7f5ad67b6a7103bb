//! A card pins registered pages, and this device does not. So it counts them against the
//! locked-memory limit itself, and lets go of any that the program unmaps.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError, Weak};

use rustix::mm::{MsyncFlags, msync};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, Timespec, capabilities, nanosleep};
use verbatim_proto::{Refusal, Span};

use crate::node::Node;
use crate::paging::KernelPager;
use crate::{record, system};

/// The order of magnitude of a range's length comes first, which bounds the search for overlaps.
type Place = (u32, u64, u64);

pub(crate) struct Pinned {
    end: u64,
    node: Weak<Node>,
    key: u32,
}

/// Every pinned range of the process. Its holder takes no other lock.
static RANGES: Mutex<BTreeMap<Place, Pinned>> = Mutex::new(BTreeMap::new());

/// Their bytes. As on Linux, a page counts once for each region over it.
static TOTAL: AtomicU64 = AtomicU64::new(0);

pub(crate) type Ranges = MutexGuard<'static, BTreeMap<Place, Pinned>>;

pub(crate) fn ranges() -> Ranges {
    RANGES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The pages of one region.
pub struct Pin {
    pages: Range<u64>,
    serial: u64,
}

fn pages(address: u64, length: usize) -> Range<u64> {
    let page = rustix::param::page_size() as u64;
    let end = address.saturating_add(length as u64).checked_next_multiple_of(page);
    address - address % page..end.unwrap_or(u64::MAX)
}

/// The capability counts only in the first user namespace.
fn may_pass_limit() -> bool {
    let map = || system::without_cancellation(|| std::fs::read_to_string("/proc/self/uid_map"));
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && map().map_or(true, |map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

impl Pin {
    /// `span` is mapped, and not empty.
    pub fn new(node: &Node, span: Span) -> Result<Self, Refusal> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let pages = pages(span.address, span.length);
        let pin = Self { pages, serial: SERIAL.fetch_add(1, Relaxed) };
        let total = TOTAL.fetch_add(pin.bytes(), Relaxed) + pin.bytes();
        let limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
        if total > limit && !may_pass_limit() {
            let errno = if limit == 0 { libc::EPERM } else { libc::ENOMEM };
            let (total, limit) = (total / 1024, limit / 1024);
            let message = format_args!(
                "ibv_reg_mr: {total} KiB would be registered, above the locked-memory limit of {limit} KiB; raise `ulimit -l`, or register less"
            );
            record::would_fail(
                &node.reporter,
                node.settings.strict,
                "locked-memory",
                errno,
                message,
            )?;
        }
        Ok(pin)
    }

    fn bytes(&self) -> u64 {
        self.pages.end - self.pages.start
    }

    fn place(&self) -> Place {
        (self.bytes().ilog2(), self.pages.start, self.serial)
    }

    /// From now on, unmapping any of the pages tears the region that has `key`.
    pub fn watch(&self, node: &Arc<Node>, key: u32) {
        let pinned = Pinned { end: self.pages.end, node: Arc::downgrade(node), key };
        ranges().insert(self.place(), pinned);
    }

    /// Names memory that went without [`before_unmapping`], as large blocks given to `free` do.
    pub fn check_still_mapped(&self, node: &Node) {
        // SAFETY: with this flag the call only looks at the mappings.
        let looked =
            unsafe { msync(self.pages.start as *mut _, self.bytes() as usize, MsyncFlags::ASYNC) };
        if looked == Err(rustix::io::Errno::NOMEM) {
            name_unmapped(node, &self.pages);
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        TOTAL.fetch_sub(self.bytes(), Relaxed);
        ranges().remove(&self.place());
    }
}

fn name_unmapped(node: &Node, Range { start, end }: &Range<u64>) {
    let message = format_args!(
        "the region at {start:#x}..{end:#x} was unmapped while registered; a card would go on using the old pages, unseen, and here access to them fails; call ibv_dereg_mr before munmap or free"
    );
    record::violation(&node.reporter, "unmapped-region", message);
}

/// The regions over `hole`. An allocator may unmap while the table's holder, even this thread, is
/// allocating, so this gives up rather than wait for ever.
fn overlapping(hole: &Range<u64>) -> Vec<(Weak<Node>, u32, Range<u64>)> {
    const TRIES: usize = 2000;
    let attempt = |_| match RANGES.try_lock() {
        Ok(ranges) => Some(ranges),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => {
            let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 50_000 });
            None
        }
    };
    let (Some(ranges), mut found) = ((0..TRIES).find_map(attempt), Vec::new()) else {
        return Vec::new();
    };
    let mut least = 0;
    while let Some((&(order, ..), _)) = ranges.range((least, 0, 0)..).next() {
        let near = (order, hole.start.saturating_sub(2 << order), 0)..(order, hole.end, 0);
        let over = ranges.range(near).filter(|(_, it)| it.end > hole.start);
        found.extend(over.map(|(place, it)| (it.node.clone(), it.key, place.1..it.end)));
        least = order + 1;
    }
    found
}

/// Whether any of these bytes' pages is in a region that a card would have pinned.
pub fn is_pinned(address: u64, length: usize) -> bool {
    TOTAL.load(Relaxed) != 0 && length > 0 && !overlapping(&pages(address, length)).is_empty()
}

/// Keeps the device and its peers away from pages that are about to go.
pub fn before_unmapping(address: u64, length: usize) {
    if TOTAL.load(Relaxed) == 0 || length == 0 {
        return;
    }
    let hole = pages(address, length);
    for (node, key, region) in overlapping(&hole) {
        let Some(node) = node.upgrade() else { continue };
        let mut engine = node.engine.lock();
        engine.adapter.ensure_pager(|| Box::<KernelPager>::default());
        engine.adapter.tear(key, hole.start.max(region.start)..hole.end.min(region.end));
        engine.after_change();
        name_unmapped(&node, &region);
    }
}
