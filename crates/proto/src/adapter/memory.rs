//! Windows, re-registration, and regions that are paged on demand.

use std::ops::Range;

use super::Adapter;
use super::objects::unused;
use crate::limits::{at_most, room_for_one};
use crate::paging::not_mapped;
use crate::{Access, Event, Features, Pager, PdId, Refusal, Region, Sge, WindowKind, window};

impl Adapter {
    /// Returns the window's first key.
    pub fn create_window(&mut self, pd: PdId, kind: WindowKind) -> Result<u32, Refusal> {
        self.shared.limits.features.need(Features::WINDOWS)?;
        let keys = &mut self.shared.keys;
        room_for_one("memory windows", keys.windows, self.shared.limits.max_mw)?;
        let key = keys.insert(window::nothing(pd), &mut self.random);
        keys.make_window(key, kind);
        *self.pd_users(pd) += 1;
        Ok(key)
    }

    /// Takes any key that the window has had.
    pub fn destroy_window(&mut self, key: u32) {
        self.shared.keys.unbind(key);
        self.shared.keys.windows -= 1;
        self.deregister(key);
    }

    pub fn check_region_unused(&self, key: u32) -> Result<(), Refusal> {
        let bound = self.shared.keys.get(key).map_or(0, |entry| entry.bound);
        unused("memory region", bound as usize, "bound memory windows")
    }

    /// Makes `key` name another region. Requests under way meet the new one from their next packet.
    pub fn reregister(&mut self, key: u32, region: Region) -> Result<(), Refusal> {
        self.check_region(&region)?;
        self.check_region_unused(key)?;
        self.shared.keys.holes.remove(&key);
        let entry = self.shared.keys.get_mut(key).expect("a live region");
        let before = std::mem::replace(&mut entry.region, region.marked());
        if std::mem::take(&mut entry.granted) {
            self.shared.events.push_back(Event::Revoke);
        }
        *self.pd_users(before.pd) -= 1;
        *self.pd_users(region.pd) += 1;
        Ok(())
    }

    /// Makes every access to a `hole` in a region's memory fail from now on, whatever is mapped there
    /// later. The rest goes through the pager.
    pub fn tear(&mut self, key: u32, hole: Range<u64>) {
        let keys = &mut self.shared.keys;
        let Some(entry) = keys.get_mut(key) else { return };
        entry.region = entry.region.torn();
        if std::mem::take(&mut entry.granted) {
            self.shared.events.push_back(Event::Revoke);
        }
        if entry.bound > 0 {
            let is_on_it = |window: &window::Window| window.is_bound_to(key);
            for entry in
                keys.entries.values_mut().filter(|it| it.window.as_deref().is_some_and(is_on_it))
            {
                entry.region = entry.region.torn();
            }
        }
        keys.holes.entry(key).or_default().push(hole);
    }

    pub(super) fn check_region(&self, region: &Region) -> Result<(), Refusal> {
        region.check()?;
        if region.access.contains(Access::ON_DEMAND) {
            self.shared.limits.features.need(Features::ON_DEMAND)?;
        }
        at_most("length", region.span.length as u64, self.shared.limits.max_mr_size)
    }

    /// Must come before the first region that is null or paged on demand is used.
    pub fn ensure_pager(&mut self, create: impl FnOnce() -> Box<dyn Pager>) {
        self.shared.keys.pager.get_or_insert_with(create);
    }

    /// Returns an lkey that reads zeros and ignores writes, at any address.
    pub fn register_null(&mut self, pd: PdId) -> Result<u32, Refusal> {
        self.register(Region::null(pd))
    }

    /// Checks a range of an on-demand region, and with `faults` brings its pages in.
    pub fn prefetch(&self, pd: PdId, sge: Sge, writes: bool, faults: bool) -> Result<(), Refusal> {
        let (keys, mut access) = (&self.shared.keys, Access::ON_DEMAND);
        access.set(Access::LOCAL_WRITE, writes);
        let fetched = keys.region(sge.key).and_then(|region| {
            let span = region.open(pd, sge.address, sge.length.into(), access)?;
            let fails = faults && keys.pager.as_ref().is_none_or(|it| !it.bring_in(span, writes));
            if fails { Err(not_mapped(span)) } else { Ok(()) }
        });
        fetched.map_err(|fault| Refusal::Prefetch { key: sge.key, fault })
    }
}
