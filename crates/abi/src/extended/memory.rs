//! `ibv_dm`, the null region, re-registration and prefetching.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use verbatim_device::{DeviceMemory, Prefetch, Refusal};
use verbatim_sys::*;

use crate::boundary::{Errno, Null, call, only_flags, required};
use crate::context::ContextHandle;
use crate::memory::{Registration, access, create_region};
use crate::object::{self, Handle, Public};

impl Public for ibv_dm {
    type Inner = DeviceMemory;
    const NAME: &'static str = "dm";

    fn check_unused(memory: &DeviceMemory) -> Result<(), Refusal> {
        memory.check_unused()
    }
}

pub unsafe extern "C" fn allocate(
    context: *mut ibv_context,
    attr: *mut ibv_alloc_dm_attr,
) -> *mut ibv_dm {
    // SAFETY: the caller passes an open context and its own struct.
    let (opened, attr) = unsafe { (ContextHandle::new(context), attr.as_ref()) };
    call::<Null<_>>("ibv_alloc_dm", || {
        let attr = required(attr, "attr")?;
        only_flags("comp_mask", attr.comp_mask, 0)?;
        object::create(context, |_| {
            let memory = opened.get()?.allocate(attr.length, attr.log_align_req)?;
            let public = ibv_dm {
                context,
                memcpy_to_dm: Some(copy_in),
                memcpy_from_dm: Some(copy_out),
                ..Default::default()
            };
            Ok((public, memory))
        })
    })
}

pub unsafe extern "C" fn free(dm: *mut ibv_dm) -> c_int {
    // SAFETY: destroying takes any pointer.
    unsafe { Handle::new(dm) }.destroy("ibv_free_dm")
}

unsafe extern "C" fn copy_in(
    dm: *mut ibv_dm,
    offset: u64,
    from: *const c_void,
    length: usize,
) -> c_int {
    // SAFETY: the caller passes live memory, and `length` readable bytes.
    call::<Errno>("ibv_memcpy_to_dm", || unsafe {
        let from = required(NonNull::new(from.cast_mut()), "host_addr")?.cast().as_ptr();
        Handle::new(dm).get()?.write(offset, slice::from_raw_parts(from, length))
    })
}

unsafe extern "C" fn copy_out(
    to: *mut c_void,
    dm: *mut ibv_dm,
    offset: u64,
    length: usize,
) -> c_int {
    // SAFETY: the caller passes live memory, and `length` writable bytes.
    call::<Errno>("ibv_memcpy_from_dm", || unsafe {
        let to = required(NonNull::new(to), "host_addr")?.cast().as_ptr();
        Handle::new(dm).get()?.read(offset, slice::from_raw_parts_mut(to, length))
    })
}

pub unsafe extern "C" fn register_allocated(
    pd: *mut ibv_pd,
    dm: *mut ibv_dm,
    offset: u64,
    length: usize,
    flags: u32,
) -> *mut ibv_mr {
    // SAFETY: the caller names live objects.
    let (pd, dm) = unsafe { (Handle::new(pd), Handle::new(dm)) };
    call::<Null<_>>("ibv_reg_dm_mr", || {
        let region =
            pd.get()?.register_device_memory(dm.get()?, (offset, length), access(flags)?)?;
        create_region(pd, (ptr::null_mut(), length), Registration { region, terms: None })
    })
}

pub unsafe extern "C" fn register_null(pd: *mut ibv_pd) -> *mut ibv_mr {
    // SAFETY: the caller passes a live domain.
    let pd = unsafe { Handle::new(pd) };
    call::<Null<_>>("ibv_alloc_null_mr", || {
        let region = pd.get()?.register_null()?;
        create_region(pd, (ptr::null_mut(), usize::MAX), Registration { region, terms: None })
    })
}

/// A refusal leaves the region as it was, so it is always `IBV_REREG_MR_ERR_INPUT`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_rereg_mr(
    mr: Handle<ibv_mr>,
    changes: u32,
    pd: Handle<ibv_pd>,
    addr: *mut c_void,
    length: usize,
    flags: u32,
) -> c_int {
    let status = call::<Errno>("ibv_rereg_mr", || {
        Refusal::unless_within("flags", changes, 1..=IBV_REREG_MR_FLAGS_SUPPORTED.into())?;
        let changes = |what: u32| changes & what != 0;
        let (mut public, mut registration) = (mr.read(|mr| *mr)?, mr.get()?.lock());
        let (mut iova, mut rights) = registration.terms.ok_or(Refusal::Inapplicable {
            what: "re-registration",
            object: "device memory or a null region",
            remedy: "deregister it and register anew",
        })?;
        let mut domain = registration.region.pd().clone();
        if changes(IBV_REREG_MR_CHANGE_TRANSLATION) {
            (public.addr, public.length, iova) = (addr, length, addr as u64);
        }
        if changes(IBV_REREG_MR_CHANGE_PD) {
            (public.pd, domain) = (pd.pointer(), (*pd.get()?).clone());
        }
        if changes(IBV_REREG_MR_CHANGE_ACCESS) {
            rights = access(flags)?;
        }
        let memory = (public.addr.cast(), public.length);
        // SAFETY: the caller lends the memory to the device until `ibv_dereg_mr`.
        unsafe { registration.region.reregister(&domain, memory, iova, rights)? };
        registration.terms = Some((iova, rights));
        mr.update(|mr| *mr = public)
    });
    if status == 0 { 0 } else { IBV_REREG_MR_ERR_INPUT }
}

/// It always waits, which a program that did not ask for `IBV_ADVISE_MR_FLAG_FLUSH` cannot tell.
pub unsafe extern "C" fn advise(
    pd: *mut ibv_pd,
    advice: u32,
    flags: u32,
    list: *mut ibv_sge,
    count: u32,
) -> c_int {
    // SAFETY: the caller passes a live domain and `count` entries, which are laid out as `Sge`.
    call::<Errno>("ibv_advise_mr", || unsafe {
        let advice = match advice {
            IBV_ADVISE_MR_ADVICE_PREFETCH => Prefetch::ForReading,
            IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE => Prefetch::ForWriting,
            IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => Prefetch::WithoutFaults,
            _ => return Err(Refusal::Unsupported { feature: "advice other than prefetching" }),
        };
        only_flags("flags", flags, IBV_ADVISE_MR_FLAG_FLUSH)?;
        let list = required(NonNull::new(list), "sg_list")?.cast().as_ptr();
        Handle::new(pd).get()?.prefetch(advice, slice::from_raw_parts(list, count as usize))
    })
}
