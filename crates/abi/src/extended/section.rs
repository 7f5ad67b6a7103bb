//! A critical section that one C call opens and another closes.

use std::cell::UnsafeCell;

use verbatim_device::{Guard, Lock};

pub struct Section<T: 'static> {
    /// Touched only by the thread that holds the lock. It is dropped before the lock is.
    guard: UnsafeCell<Option<Guard<'static, T>>>,
    lock: Lock<T>,
}

impl<T> Section<T> {
    pub fn new(value: T) -> Box<Self> {
        let lock = Lock::new(value);
        lock.allow_residents();
        Box::new(Self { guard: UnsafeCell::new(None), lock })
    }

    /// Waits until no other thread is inside.
    #[inline(always)]
    pub fn enter(&self) {
        // SAFETY: the section is boxed and outlives its guard, whose place the lock makes ours.
        unsafe {
            let lock = &raw const self.lock;
            let guard = (*lock).lock();
            self.guard.get().write(Some(guard));
        }
    }

    /// The value, unless the section is not open.
    ///
    /// # Safety
    /// No other thread is inside, and the result of an earlier call is no longer in use.
    #[inline(always)]
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn value(&self) -> Option<&mut T> {
        // SAFETY: the caller says so.
        unsafe { (*self.guard.get()).as_deref_mut() }
    }

    /// # Safety
    /// As for [`Section::value`].
    #[inline(always)]
    pub unsafe fn leave(&self) {
        // SAFETY: the caller says so. The place is empty before the lock is released.
        let guard = unsafe { (*self.guard.get()).take() };
        drop(guard);
    }
}
