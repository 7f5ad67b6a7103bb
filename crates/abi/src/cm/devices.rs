//! The context and protection domain that the ids on a device share. They last as long as the process, and
//! work in a forked child.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use verbatim_device::{DEVICES_MOST, Refusal};
use verbatim_sys::*;

use super::made;
use crate::boundary::Out;
use crate::context::{ContextHandle, ibv_close_device, ibv_open_device};
use crate::device::List;
use crate::object::Handle;
use crate::{device, memory};

/// Makes the object once. It takes no lock, so that a fork cannot leave one held.
fn once<T>(
    cell: &AtomicPtr<T>,
    make: impl FnOnce() -> Result<*mut T, Refusal>,
    discard: impl FnOnce(*mut T) -> c_int,
) -> Result<*mut T, Refusal> {
    if cell.load(Acquire).is_null() {
        let object = make()?;
        if cell.compare_exchange(null_mut(), object, AcqRel, Acquire).is_err() {
            discard(object);
        }
    }
    Ok(cell.load(Acquire))
}

type ByDevice<T> = [AtomicPtr<T>; DEVICES_MOST];

static CONTEXTS: ByDevice<ibv_context> = [const { AtomicPtr::new(null_mut()) }; _];

/// Whether ids share this context, and `rdma_get_devices` will return it again.
pub fn is_shared(context: *mut ibv_context) -> bool {
    !context.is_null() && CONTEXTS.iter().any(|shared| shared.load(Acquire) == context)
}

pub fn context(index: usize) -> Result<ContextHandle, Refusal> {
    // SAFETY: each pointer is that of an open context, and only one that lost a race is closed.
    let handle = |context| unsafe { ContextHandle::new(context) };
    let open =
        || made(ibv_open_device(device::listed()?[index])).inspect(|it| handle(*it).whole().keep());
    once(&CONTEXTS[index], open, |spare| ibv_close_device(handle(spare))).map(handle)
}

pub fn default_pd(index: usize) -> Result<*mut ibv_pd, Refusal> {
    static PDS: ByDevice<ibv_pd> = [const { AtomicPtr::new(null_mut()) }; _];
    // SAFETY: each domain was just made, and nobody else has it.
    let handle = |pd| unsafe { Handle::new(pd) };
    let make = || made(memory::ibv_alloc_pd(context(index)?)).inspect(|pd| handle(*pd).keep());
    once(&PDS[index], make, |spare| memory::ibv_dealloc_pd(handle(spare)))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_devices(count: Out<'_, c_int>) -> *mut List<ibv_context> {
    device::list("rdma_get_devices", count, || {
        (0..device::listed()?.len()).map(|index| Ok(context(index)?.pointer())).collect()
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_free_devices(_list: Option<Box<List<ibv_context>>>) {}
