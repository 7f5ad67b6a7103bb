//! Thread domains and parent domains.
//!
//! Both let a card's driver drop locks and place its queues. Here a thread that works alone pays
//! for no lock anyway, and queues need no special memory, so they only have to behave as objects.

use std::ffi::c_int;
use std::sync::Arc;

use verbatim_device::Refusal;
use verbatim_sys::*;

use crate::boundary::{Null, call, only_flags, required};
use crate::context::ContextHandle;
use crate::memory::Pd;
use crate::object::{self, Handle, Public};

/// Counts the parent domains made from an object: each holds a clone.
#[derive(Clone, Default)]
pub struct Parents(Arc<()>);

impl Parents {
    pub fn check_none(&self, object: &'static str) -> Result<(), Refusal> {
        match Arc::strong_count(&self.0) - 1 {
            0 => Ok(()),
            count => Err(Refusal::InUse { object, count, users: "parent domains" }),
        }
    }
}

impl Public for ibv_td {
    type Inner = Parents;
    const NAME: &'static str = "td";

    fn check_unused(parents: &Parents) -> Result<(), Refusal> {
        parents.check_none("thread domain")
    }
}

pub unsafe extern "C" fn allocate_thread(
    context: *mut ibv_context,
    init: *mut ibv_td_init_attr,
) -> *mut ibv_td {
    // SAFETY: the caller passes an open context and its own struct.
    call::<Null<_>>("ibv_alloc_td", || unsafe {
        ContextHandle::new(context).get()?;
        only_flags("comp_mask", required(init.as_ref(), "init_attr")?.comp_mask, 0)?;
        object::create(context, |_| Ok((ibv_td { context }, Parents::default())))
    })
}

pub unsafe extern "C" fn deallocate_thread(td: *mut ibv_td) -> c_int {
    // SAFETY: destroying takes any pointer.
    unsafe { Handle::new(td) }.destroy("ibv_dealloc_td")
}

pub unsafe extern "C" fn allocate_parent(
    context: *mut ibv_context,
    init: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    const KNOWN: u32 =
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    // SAFETY: the caller names live objects. An older caller's struct ends after `comp_mask`.
    call::<Null<_>>("ibv_alloc_parent_domain", || unsafe {
        required(std::ptr::NonNull::new(init), "attr")?;
        only_flags("comp_mask", (*init).comp_mask, KNOWN)?;
        let (pd, td) = (Handle::new((*init).pd), Handle::new((*init).td));
        pd.check_context(context)?;
        let made_from =
            [Some(&pd.get()?.parents), td.optional()].into_iter().flatten().cloned().collect();
        let parent = Pd { domain: (*pd.get()?).clone(), parents: Parents::default(), made_from };
        object::create(context, |_| Ok((pd.read(|pd| *pd)?, parent)))
    })
}
