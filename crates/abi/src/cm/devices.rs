//! The context and protection domain that all ids share. They last as long as the process, and
//! work in a forked child.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use verbatim_device::Refusal;
use verbatim_sys::*;

use super::made;
use crate::boundary::{Null, Out, call};
use crate::context::{ContextHandle, ibv_close_device, ibv_open_device};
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

pub fn context() -> Result<ContextHandle, Refusal> {
    static CONTEXT: AtomicPtr<ibv_context> = AtomicPtr::new(null_mut());
    // SAFETY: each pointer is that of an open context, and only one that lost a race is closed.
    let handle = |context| unsafe { ContextHandle::new(context) };
    let open = || made(ibv_open_device(device::listed()?));
    once(&CONTEXT, open, |spare| ibv_close_device(handle(spare))).map(handle)
}

pub fn default_pd() -> Result<*mut ibv_pd, Refusal> {
    static PD: AtomicPtr<ibv_pd> = AtomicPtr::new(null_mut());
    // SAFETY: the spare domain was just made, and nobody else has it.
    let discard = |spare| memory::ibv_dealloc_pd(unsafe { Handle::new(spare) });
    once(&PD, || made(memory::ibv_alloc_pd(context()?)), discard)
}

type List = [*mut ibv_context; 2];

#[unsafe(no_mangle)]
extern "C" fn rdma_get_devices(count: Out<'_, c_int>) -> *mut List {
    let list = call::<Null<_>>("rdma_get_devices", || {
        Ok(Box::into_raw(Box::new([context()?.pointer(), null_mut()])))
    });
    count.map(|count| count.write((!list.is_null()).into()));
    list
}

#[unsafe(no_mangle)]
extern "C" fn rdma_free_devices(_list: Option<Box<List>>) {}
