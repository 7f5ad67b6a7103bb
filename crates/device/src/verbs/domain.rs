//! Protection domains, and the regions and address handles in them.

use std::sync::Arc;

use verbatim_proto::{Access, AddressVector, Destination, Path, PdId, Refusal, Region, Span};

use crate::engine::resolve;
use crate::pin::Pin;
use crate::{Context, DeviceMemory, memory};

struct Domain {
    context: Context,
    id: PdId,
}

#[derive(Clone)]
pub struct ProtectionDomain(Arc<Domain>);

impl Context {
    pub fn create_pd(&self) -> Result<ProtectionDomain, Refusal> {
        let id = self.device().engine().adapter.create_pd()?;
        Ok(ProtectionDomain(Arc::new(Domain { context: self.clone(), id })))
    }
}

impl ProtectionDomain {
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    #[inline]
    pub(crate) fn id(&self) -> PdId {
        self.0.id
    }

    pub fn handle(&self) -> u32 {
        self.id().0
    }

    pub fn check_unused(&self) -> Result<(), Refusal> {
        self.context().device().engine().adapter.check_pd_unused(self.id())
    }

    /// Registers `length` bytes at `start`, which requests will name from `iova` on.
    ///
    /// # Safety
    /// The memory stays mapped, unless paged on demand, until the region is dropped. Until then the device reads it, and
    /// writes it as far as `access` allows, at any time and from any thread.
    pub unsafe fn register(
        &self,
        start: *mut u8,
        length: usize,
        iova: u64,
        access: Access,
    ) -> Result<MemoryRegion, Refusal> {
        let region = self.prepare(start, length, iova, access)?;
        self.enter(region, self.pin(&region)?)
    }

    pub(super) fn pin(&self, region: &Region) -> Result<Option<Pin>, Refusal> {
        let is_pinned = !region.access.contains(Access::ON_DEMAND);
        is_pinned.then(|| Pin::new(&self.context().device().node, region.span)).transpose()
    }

    /// Gives a prepared region its key.
    pub(super) fn enter(&self, region: Region, pin: Option<Pin>) -> Result<MemoryRegion, Refusal> {
        let device = self.context().device();
        let key = device.engine().adapter.register(region)?;
        pin.iter().for_each(|pin| pin.watch(&device.node, key));
        Ok(MemoryRegion { pd: self.clone(), key, _device_memory: None, pin })
    }

    /// Checks memory that is to be registered, and brings it in unless that is left until its use.
    pub(super) fn prepare(
        &self,
        start: *mut u8,
        length: usize,
        iova: u64,
        access: Access,
    ) -> Result<Region, Refusal> {
        let iova = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
        let span = Span { address: start as u64, length };
        let region = Region { pd: self.id(), access, span, iova };
        region.check()?;
        Refusal::unless_within("length", length.min(1) as i64, 1..=i64::MAX)?;
        if !access.contains(Access::ON_DEMAND) {
            memory::check_mapped(span, access.contains(Access::LOCAL_WRITE))?;
        } else if memory::can_populate() {
            self.context().device().start_pager();
        } else {
            return Err(Refusal::Unsupported { feature: "on-demand paging before Linux 5.14" });
        }
        Ok(region)
    }

    pub fn create_ah(&self, address: &AddressVector) -> Result<AddressHandle, Refusal> {
        let device = self.context().device();
        device.unless_iwarp("address handles, as it is iWARP")?;
        let engine = &mut *device.engine();
        device.node.start(engine)?;
        let path = resolve(&mut engine.port, &mut engine.fabric, device.index(), address)?;
        engine.after_change();
        engine.adapter.create_ah(self.id())?;
        Ok(AddressHandle { pd: self.clone(), path })
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        let destroyed = self.context.device().engine().adapter.destroy_pd(self.id);
        debug_assert!(destroyed.is_ok(), "its users keep it alive");
    }
}

/// Once it is dropped, neither the device nor any peer touches its memory.
pub struct MemoryRegion {
    pub(super) pd: ProtectionDomain,
    pub(super) key: u32,
    pub(super) _device_memory: Option<DeviceMemory>,
    pub(super) pin: Option<Pin>,
}

impl MemoryRegion {
    /// Both its lkey and its rkey.
    pub fn key(&self) -> u32 {
        self.key
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        let device = self.pd.context().device();
        self.pin.iter().for_each(|pin| pin.check_still_mapped(&device.node));
        let mut engine = device.engine();
        engine.adapter.deregister(self.key);
        engine.after_change();
    }
}

pub struct AddressHandle {
    pd: ProtectionDomain,
    path: Path,
}

impl AddressHandle {
    #[inline]
    pub fn to(&self, qp_number: u32, qkey: u32) -> Destination<'_> {
        let qp_number = qp_number & verbatim_wire::MASK_24;
        Destination { path: &self.path, pd: self.pd.id(), qp_number, qkey }
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        self.pd.context().device().engine().adapter.destroy_ah(self.pd.id());
    }
}
