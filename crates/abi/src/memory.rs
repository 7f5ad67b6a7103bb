//! `ibv_pd` and `ibv_mr`.

use std::ffi::{c_int, c_void};

use verbatim_device::{Access, MemoryRegion, ProtectionDomain, Refusal};
use verbatim_sys::*;

use crate::boundary::{Null, call, only_flags};
use crate::context::ContextHandle;
use crate::object::{self, Handle, Public};

impl Public for ibv_pd {
    type Inner = ProtectionDomain;
    const NAME: &'static str = "pd";

    fn check_unused(pd: &ProtectionDomain) -> Result<(), Refusal> {
        pd.check_unused()
    }
}

impl Public for ibv_mr {
    type Inner = MemoryRegion;
    const NAME: &'static str = "mr";
}

impl Handle<ibv_pd> {
    pub fn context(self) -> Result<*mut ibv_context, Refusal> {
        self.read(|pd| pd.context)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_alloc_pd(context: ContextHandle) -> *mut ibv_pd {
    call::<Null<_>>("ibv_alloc_pd", || {
        object::create(context.pointer(), |_| {
            let pd = context.get()?.create_pd()?;
            Ok((ibv_pd { context: context.pointer(), handle: pd.handle() }, pd))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_dealloc_pd(pd: Handle<ibv_pd>) -> c_int {
    pd.destroy("ibv_dealloc_pd")
}

fn access(flags: u32) -> Result<Access, Refusal> {
    /// `IBV_ACCESS_FLUSH_GLOBAL` and `IBV_ACCESS_FLUSH_PERSISTENT` of newer headers.
    const FLUSH: u32 = 0b11 << 8;
    /// These permit or hint at things, and need nothing of the device.
    const HARMLESS: u32 = IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
    if flags & IBV_ACCESS_ON_DEMAND != 0 {
        return Err(Refusal::Unsupported { feature: "IBV_ACCESS_ON_DEMAND" });
    }
    if flags & FLUSH != 0 {
        return Err(Refusal::Unsupported { feature: "flush access" });
    }
    only_flags("access", flags, Access::all().bits() | IBV_ACCESS_ZERO_BASED | HARMLESS)?;
    Ok(Access::from_bits_truncate(flags))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: Handle<ibv_pd>,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    flags: u32,
) -> *mut ibv_mr {
    // The header's `ibv_reg_mr` comes here too, so that is the name that users know.
    call::<Null<_>>("ibv_reg_mr", || {
        let context = pd.context()?;
        let iova = if flags & IBV_ACCESS_ZERO_BASED == 0 { iova } else { 0 };
        object::create(context, |_| {
            // SAFETY: the caller lends the memory to the device until `ibv_dereg_mr`.
            let region = unsafe { pd.get()?.register(addr.cast(), length, iova, access(flags)?)? };
            let (pd, key) = (pd.pointer(), region.key());
            Ok((ibv_mr { context, pd, addr, length, handle: key, lkey: key, rkey: key }, region))
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova(
    pd: Handle<ibv_pd>,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    flags: u32,
) -> *mut ibv_mr {
    // SAFETY: the contract is the same.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, iova, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    pd: Handle<ibv_pd>,
    addr: *mut c_void,
    length: usize,
    flags: u32,
) -> *mut ibv_mr {
    // SAFETY: the contract is the same.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, addr as u64, flags) }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(mr: Handle<ibv_mr>) -> c_int {
    mr.destroy("ibv_dereg_mr")
}
