//! `ibv_pd` and `ibv_mr`.

use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use verbatim_device::{Access, MemoryRegion, ProtectionDomain, Refusal};
use verbatim_sys::*;

use crate::boundary::{Null, call, only_flags};
use crate::context::ContextHandle;
use crate::extended::domains::Parents;
use crate::object::{self, Handle, Public};

pub struct Pd {
    pub domain: ProtectionDomain,
    pub parents: Parents,
    /// Empty unless it is a parent domain.
    pub made_from: Vec<Parents>,
}

impl Pd {
    pub fn is_parent(&self) -> bool {
        !self.made_from.is_empty()
    }
}

impl Deref for Pd {
    type Target = ProtectionDomain;

    fn deref(&self) -> &ProtectionDomain {
        &self.domain
    }
}

impl Public for ibv_pd {
    type Inner = Pd;
    const NAME: &'static str = "pd";

    fn check_unused(pd: &Pd) -> Result<(), Refusal> {
        pd.parents.check_none("protection domain")?;
        // What was made with a parent domain belongs to the protection domain under it.
        if pd.is_parent() { Ok(()) } else { pd.check_unused() }
    }
}

pub struct Registration {
    pub region: MemoryRegion,
    /// Its iova and access, if it can be registered again.
    pub terms: Option<(u64, Access)>,
}

pub struct Mr(Mutex<Registration>);

impl Mr {
    pub fn lock(&self) -> MutexGuard<'_, Registration> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Public for ibv_mr {
    type Inner = Mr;
    const NAME: &'static str = "mr";

    fn check_unused(mr: &Mr) -> Result<(), Refusal> {
        mr.lock().region.check_unused()
    }
}

impl Handle<ibv_pd> {
    pub fn context(self) -> Result<*mut ibv_context, Refusal> {
        self.read(|pd| pd.context)
    }

    pub fn check_context(self, context: *mut ibv_context) -> Result<(), Refusal> {
        if self.context()? == context {
            Ok(())
        } else {
            Err(Refusal::Foreign { field: "pd", owner: "context" })
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_alloc_pd(context: ContextHandle) -> *mut ibv_pd {
    call::<Null<_>>("ibv_alloc_pd", || {
        object::create(context.pointer(), |_| {
            let domain = context.get()?.create_pd()?;
            let public = ibv_pd { context: context.pointer(), handle: domain.handle() };
            Ok((public, Pd { domain, parents: Parents::default(), made_from: Vec::new() }))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_dealloc_pd(pd: Handle<ibv_pd>) -> c_int {
    pd.destroy("ibv_dealloc_pd")
}

pub fn access(flags: u32) -> Result<Access, Refusal> {
    /// These are hints, and need nothing of the device.
    const HARMLESS: u32 = IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
    only_flags("access", flags, Access::all().bits() | HARMLESS)?;
    Ok(Access::from_bits_truncate(flags))
}

pub fn create_region(
    pd: Handle<ibv_pd>,
    (addr, length): (*mut c_void, usize),
    registration: Registration,
) -> Result<*mut ibv_mr, Refusal> {
    let (context, pd, key) = (pd.context()?, pd.pointer(), registration.region.key());
    let public = ibv_mr { context, pd, addr, length, handle: key, lkey: key, rkey: key };
    object::create(context, |_| Ok((public, Mr(Mutex::new(registration)))))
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
        let access = access(flags)?;
        // SAFETY: the caller lends the memory to the device until `ibv_dereg_mr`.
        let region = unsafe { pd.get()?.register(addr.cast(), length, iova, access)? };
        create_region(pd, (addr, length), Registration { region, terms: Some((iova, access)) })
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
