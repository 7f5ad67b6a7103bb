//! Windows, device memory, and what can be done with a region beyond registering it.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use verbatim_proto::{Access, Features, Refusal, Region, Sge, Span, WindowKind};

use crate::paging::KernelPager;
use crate::{Context, Device, MemoryRegion, ProtectionDomain, memory};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefetch {
    ForReading,
    ForWriting,
    /// Only pages that are present, which the device can use already.
    WithoutFaults,
}

impl Device {
    /// Whether regions can be paged on demand, which takes Linux 5.14.
    pub fn pages_on_demand(&self) -> bool {
        self.limits().features.contains(Features::ON_DEMAND) && memory::can_populate()
    }

    /// The clock of [`CompletionQueue::keep_times`](crate::CompletionQueue::keep_times).
    pub fn clock(&self) -> u64 {
        crate::system::now().0
    }

    pub(super) fn start_pager(&self) {
        self.engine().adapter.ensure_pager(|| Box::<KernelPager>::default());
    }
}

impl ProtectionDomain {
    pub fn create_window(&self, kind: WindowKind) -> Result<MemoryWindow, Refusal> {
        let key = self.context().device().engine().adapter.create_window(self.id(), kind)?;
        Ok(MemoryWindow { pd: self.clone(), key })
    }

    /// A region whose lkey reads zeros and ignores writes, at any address.
    pub fn register_null(&self) -> Result<MemoryRegion, Refusal> {
        let device = self.context().device();
        device.start_pager();
        let key = device.engine().adapter.register_null(self.id())?;
        Ok(MemoryRegion { pd: self.clone(), key, _device_memory: None, pin: None })
    }

    /// Registers `length` bytes from `offset` of device memory, which requests will name from 0 on.
    pub fn register_device_memory(
        &self,
        memory: &DeviceMemory,
        (offset, length): (u64, usize),
        access: Access,
    ) -> Result<MemoryRegion, Refusal> {
        self.context().check_same(&memory.0.context, "dm")?;
        if !access.contains(Access::ZERO_BASED) || access.contains(Access::ON_DEMAND) {
            let remedy = "add IBV_ACCESS_ZERO_BASED, and leave out IBV_ACCESS_ON_DEMAND";
            return Err(Refusal::Inapplicable {
                what: "this access",
                object: "device memory",
                remedy,
            });
        }
        let span = Span { address: memory.range(offset, length)? as u64, length };
        let region = Region { pd: self.id(), access, span, iova: 0 };
        let key = self.context().device().engine().adapter.register(region)?;
        Ok(MemoryRegion { pd: self.clone(), key, _device_memory: Some(memory.clone()), pin: None })
    }

    /// Brings in ranges of regions that are paged on demand.
    pub fn prefetch(&self, advice: Prefetch, sges: &[Sge]) -> Result<(), Refusal> {
        // Other threads' traffic gets a turn between pieces.
        const PIECE: u32 = 1 << 20;
        let (writes, faults) = (advice == Prefetch::ForWriting, advice != Prefetch::WithoutFaults);
        let fetch = |sge, faults| {
            self.context().device().engine().adapter.prefetch(self.id(), sge, writes, faults)
        };
        for &sge in sges {
            fetch(sge, false)?;
            for offset in (0..sge.length).step_by(PIECE as usize) {
                let (address, length) =
                    (sge.address + u64::from(offset), PIECE.min(sge.length - offset));
                fetch(Sge { address, length, ..sge }, faults)?;
            }
        }
        Ok(())
    }
}

impl MemoryRegion {
    pub fn pd(&self) -> &ProtectionDomain {
        &self.pd
    }

    /// Refuses while a window is bound to it.
    pub fn check_unused(&self) -> Result<(), Refusal> {
        self.pd.context().device().engine().adapter.check_region_unused(self.key)
    }

    /// Registers other memory under the same key, or changes nothing.
    ///
    /// # Safety
    /// As for [`ProtectionDomain::register`].
    pub unsafe fn reregister(
        &mut self,
        pd: &ProtectionDomain,
        (start, length): (*mut u8, usize),
        iova: u64,
        access: Access,
    ) -> Result<(), Refusal> {
        self.pd.context().check_same(pd.context(), "pd")?;
        let region = pd.prepare(start, length, iova, access)?;
        let (pin, device) = (pd.pin(&region)?, pd.context().device());
        let mut engine = device.engine();
        engine.adapter.reregister(self.key, region)?;
        engine.after_change();
        drop(engine);
        pin.iter().for_each(|pin| pin.watch(&device.node, self.key));
        (self.pd, self.pin) = (pd.clone(), pin);
        Ok(())
    }
}

/// Opens nothing until a [`Binding`](crate::Binding) is posted for it.
pub struct MemoryWindow {
    pd: ProtectionDomain,
    key: u32,
}

impl MemoryWindow {
    /// Its first key. Each binding chooses a new low byte.
    pub fn key(&self) -> u32 {
        self.key
    }
}

impl Drop for MemoryWindow {
    fn drop(&mut self) {
        self.pd.context().device().engine().adapter.destroy_window(self.key);
    }
}

struct Allocation {
    context: Context,
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the bytes are only ever copied, as a card's memory would be.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

/// Memory that the device owns, and that the program reaches only by copying.
#[derive(Clone)]
pub struct DeviceMemory(Arc<Allocation>);

impl Context {
    /// Allocates `length` bytes of zeros, aligned to `1 << log_alignment`.
    pub fn allocate(&self, length: usize, log_alignment: u32) -> Result<DeviceMemory, Refusal> {
        let (limit, asked) = (self.device().limits().max_dm_size, length as u64);
        if limit == 0 {
            return Err(Refusal::Unsupported { feature: "device memory" });
        }
        Refusal::unless_within("length", asked.min(i64::MAX as u64) as i64, 1..=limit as i64)?;
        Refusal::unless_within("log_align_req", log_alignment, 0..=12)?;
        let layout = Layout::from_size_align(length, 8 << log_alignment.saturating_sub(3));
        let layout = layout.expect("both are small");
        let used = &self.device().node.device_memory_used;
        used.fetch_update(Relaxed, Relaxed, |used| Some(used + asked).filter(|sum| *sum <= limit))
            .map_err(|used| Refusal::NoDeviceMemory { asked, left: limit - used })?;
        // SAFETY: the size is not zero.
        let Some(start) = NonNull::new(unsafe { alloc_zeroed(layout) }) else {
            used.fetch_sub(asked, Relaxed);
            return Err(Refusal::NoDeviceMemory { asked, left: 0 });
        };
        Ok(DeviceMemory(Arc::new(Allocation { context: self.clone(), start, layout })))
    }
}

impl DeviceMemory {
    fn range(&self, offset: u64, length: usize) -> Result<*mut u8, Refusal> {
        let end = offset.saturating_add(length as u64).min(i64::MAX as u64) as i64;
        Refusal::unless_within("dm_offset plus length", end, 0..=self.0.layout.size() as i64)?;
        Ok(self.0.start.as_ptr().wrapping_add(offset as usize))
    }

    /// Cards copy whole words, so code that works here works there.
    fn words(&self, offset: u64, length: usize) -> Result<*mut u8, Refusal> {
        for (field, value) in [("dm_offset", offset), ("length", length as u64)] {
            if !value.is_multiple_of(4) {
                return Err(Refusal::Unaligned { field, value, unit: 4 });
            }
        }
        self.range(offset, length)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Refusal> {
        // SAFETY: the range was checked, and no reference to the allocation exists.
        unsafe { self.words(offset, bytes.len())?.copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Refusal> {
        // SAFETY: as above.
        unsafe { self.words(offset, bytes.len())?.copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn check_unused(&self) -> Result<(), Refusal> {
        match Arc::strong_count(&self.0) - 1 {
            0 => Ok(()),
            count => {
                Err(Refusal::InUse { object: "device memory", count, users: "memory regions" })
            }
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.context.device().node.device_memory_used.fetch_sub(self.layout.size() as u64, Relaxed);
        // SAFETY: allocated with this layout, and its regions have gone.
        unsafe { dealloc(self.start.as_ptr(), self.layout) };
    }
}
