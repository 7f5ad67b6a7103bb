//! Pointers to the library's objects, and its ways of reporting failure.

use std::ffi::c_int;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use verbatim_sys::loader::Verbs;

/// A value of `errno`.
pub type Errno = c_int;

pub fn verbs() -> &'static Verbs {
    static VERBS: LazyLock<Verbs> = LazyLock::new(|| Verbs::load().unwrap());
    &VERBS
}

pub fn errno() -> Errno {
    std::io::Error::last_os_error().raw_os_error().unwrap()
}

/// The result of a call that returns zero or an errno value.
pub fn returned_errno(result: c_int) -> Result<(), Errno> {
    if result == 0 { Ok(()) } else { Err(result) }
}

/// The result of a call that returns zero, or -1 with `errno` set.
pub fn set_errno(result: c_int) -> Result<(), Errno> {
    match result {
        0 => Ok(()),
        -1 => Err(errno()),
        other => panic!("the call returned {other}, not 0 or -1"),
    }
}

/// An object of the library. Using it or a clone after its destruction panics.
pub struct Handle<T>(Arc<AtomicPtr<T>>);

impl<T: Copy> Handle<T> {
    /// Takes the result of a call that returns an object, or null with `errno` set.
    ///
    /// # Safety
    ///
    /// The object must stay alive until [`Handle::release`] frees it.
    pub unsafe fn created(object: *mut T) -> Result<Self, Errno> {
        if object.is_null() { Err(errno()) } else { Ok(Self(Arc::new(AtomicPtr::new(object)))) }
    }

    pub fn raw(&self) -> *mut T {
        let object = self.0.load(SeqCst);
        assert!(!object.is_null(), "the object was destroyed");
        object
    }

    /// The object's public fields.
    pub fn fields(&self) -> T {
        // SAFETY: `raw` returns only a live object.
        unsafe { *self.raw() }
    }

    /// Frees the object with a call that returns zero or an errno value.
    pub fn release(&self, free: impl FnOnce(*mut T) -> c_int) -> Result<(), Errno> {
        returned_errno(free(self.raw()))?;
        self.0.store(std::ptr::null_mut(), SeqCst);
        Ok(())
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

macro_rules! objects {
    ($($name:ident($type:ident, $free:ident))*) => {$(
        pub type $name = Handle<verbatim_sys::$type>;

        impl $name {
            pub fn destroy(&self) -> Result<(), Errno> {
                // SAFETY: `release` passes a live object and forgets it on success.
                self.release(|object| unsafe { verbs().$free(object) })
            }
        }
    )*};
}

objects! {
    Ah(ibv_ah, ibv_destroy_ah)
    Channel(ibv_comp_channel, ibv_destroy_comp_channel)
    Cq(ibv_cq, ibv_destroy_cq)
    Device(ibv_context, ibv_close_device)
    Mr(ibv_mr, ibv_dereg_mr)
    Pd(ibv_pd, ibv_dealloc_pd)
    Qp(ibv_qp, ibv_destroy_qp)
    Srq(ibv_srq, ibv_destroy_srq)
}
