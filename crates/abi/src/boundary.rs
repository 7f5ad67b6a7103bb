//! The way into and out of the library: no panic passes, and a refusal becomes C's failure value.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use verbatim_device::{ErrorKind, Refusal, cancellable, faults, wait_for_event};

use crate::{explain, trace};

/// How a man page says that a call succeeded or failed. A failure also sets `errno`, always.
pub trait Convention {
    type Value;
    type Raw;
    /// Whether the call makes an object, and so may be tried again with less.
    const CREATES: bool = false;
    fn success(value: Self::Value) -> Self::Raw;
    fn failure(errno: c_int) -> Self::Raw;
}

macro_rules! conventions {
    ($(
        $(#[$doc:meta])*
        $name:ident: |$value:tt: $value_type:ty| $success:expr, |$errno:tt| $failure:expr => $raw:ty;
    )*) => {$(
        $(#[$doc])*
        pub struct $name;

        impl Convention for $name {
            type Value = $value_type;
            type Raw = $raw;

            #[inline(always)]
            fn success($value: $value_type) -> $raw {
                $success
            }

            fn failure($errno: c_int) -> $raw {
                $failure
            }
        }
    )*};
}

conventions! {
    /// 0, or the value of `errno`.
    Errno: |_: ()| 0, |errno| errno => c_int;
    /// 0, or -1.
    MinusOne: |_: ()| 0, |_| -1 => c_int;
    /// A count or an index, or -1.
    Count: |count: usize| count as c_int, |_| -1 => c_int;
    /// A count, or the value of `errno` negated.
    NegatedErrno: |count: usize| count as isize, |errno| -errno as isize => isize;
    /// Nothing either way.
    Void: |_: ()| (), |_| () => ();
}

/// A pointer, or NULL.
pub struct Null<T>(PhantomData<T>);

impl<T> Convention for Null<T> {
    type Value = *mut T;
    type Raw = *mut T;
    const CREATES: bool = true;

    fn success(pointer: *mut T) -> *mut T {
        pointer
    }

    fn failure(_: c_int) -> *mut T {
        std::ptr::null_mut()
    }
}

/// Runs the body of the export called `name`. Success costs nothing beyond the body.
#[inline(always)]
pub fn call<C: Convention>(
    name: &'static str,
    body: impl FnOnce() -> Result<C::Value, Refusal>,
) -> C::Raw {
    match injected_failure(name) {
        None => run::<C>(name, body),
        Some(errno) => C::failure(errno),
    }
}

#[inline(always)]
fn injected_failure(name: &'static str) -> Option<c_int> {
    let intercept = || catch_unwind(|| crate::faults::intercept(name)).ok().flatten();
    if faults::may_be_set() { intercept() } else { None }
}

#[inline(always)]
fn run<C: Convention>(
    name: &'static str,
    body: impl FnOnce() -> Result<C::Value, Refusal>,
) -> C::Raw {
    let outcome = catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || match body() {
            Ok(value) => {
                if C::CREATES {
                    explain::succeeded(name);
                }
                trace::succeeded(name);
                C::success(value)
            }
            Err(refusal) => C::failure(refuse(name, refusal, C::CREATES)),
        },
    ));
    // The panic has printed its own message.
    outcome.unwrap_or_else(|_| C::failure(set_errno(libc::EIO)))
}

/// What one attempt at a blocking call came to.
pub enum Attempt {
    Done,
    WaitOn(RawFd),
}

/// Runs a call that blocks as a read does, and returns 0 or -1. `attempt` learns whether it has
/// just been woken.
///
/// Cancelling the thread unwinds through here, so the export must be `C-unwind` and own nothing.
pub fn blocking(
    name: &'static str,
    attempt: &mut impl FnMut(bool) -> Result<Attempt, Refusal>,
) -> c_int {
    // A thread that always finds an event must still be cancellable.
    // SAFETY: the export owns nothing.
    unsafe { cancellable::pthread_testcancel() };
    if injected_failure(name).is_some() {
        return -1;
    }
    let mut woken = false;
    loop {
        let mut next = Attempt::Done;
        let status = run::<MinusOne>(name, || attempt(woken).map(|found| next = found));
        let Attempt::WaitOn(fd) = next else { return status };
        // EAGAIN and EINTR are answers, not refusals.
        if let Err(error) = wait_for_event(fd) {
            return MinusOne::failure(set_errno(error.raw_os_error().unwrap_or(libc::EIO)));
        }
        woken = true;
    }
}

/// The linker sends this library's own calls of `close` here. libc's is a cancellation point, and
/// descriptors are dropped in the middle of calls, where unwinding would abort the process.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_close(fd: c_int) -> c_int {
    // SAFETY: the caller owns the descriptor.
    unsafe { libc::syscall(libc::SYS_close, fd) as c_int }
}

#[cold]
#[inline(never)]
pub fn refuse(name: &'static str, refusal: Refusal, creates: bool) -> c_int {
    let errno = match refusal.kind() {
        ErrorKind::Invalid => libc::EINVAL,
        ErrorKind::NoRoom => libc::ENOMEM,
        ErrorKind::Busy => libc::EBUSY,
        ErrorKind::BadAddress => libc::EFAULT,
        ErrorKind::Unsupported => libc::EOPNOTSUPP,
        ErrorKind::NoData => libc::ENODATA,
        ErrorKind::Unreachable => libc::ENETUNREACH,
        ErrorKind::AddressInUse => libc::EADDRINUSE,
        ErrorKind::Os(errno) => errno,
    };
    trace::refused(name, errno, &refusal);
    explain::refused(name, refusal, creates);
    // Last, because printing may change it.
    set_errno(errno)
}

pub fn set_errno(errno: c_int) -> c_int {
    // SAFETY: the location of errno is valid for as long as this thread lives.
    unsafe { *libc::__errno_location() = errno };
    errno
}

/// A place for a result, whose old contents are never read.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Refuses a NULL argument.
#[inline(always)]
pub fn required<T>(argument: Option<T>, field: &'static str) -> Result<T, Refusal> {
    argument.ok_or(Refusal::Missing { field })
}

/// Stores a result, or refuses a NULL place.
pub fn store<T>(place: Out<'_, T>, field: &'static str, value: T) -> Result<(), Refusal> {
    required(place, field)?.write(value);
    Ok(())
}

/// Stores a struct that has grown over the years: a newer caller gets zeros in the fields that we do
/// not know, and an older one only the fields that it knows.
///
/// # Safety
/// `place` is NULL or has `size` writable bytes.
pub unsafe fn store_sized<T>(
    place: *mut T,
    size: usize,
    field: &'static str,
    value: &T,
) -> Result<(), Refusal> {
    let place = required(std::ptr::NonNull::new(place), field)?.cast::<u8>().as_ptr();
    // SAFETY: neither write goes past `size`, nor the read past `value`.
    unsafe {
        place.write_bytes(0, size);
        place.copy_from_nonoverlapping((&raw const *value).cast(), size.min(size_of::<T>()));
    }
    Ok(())
}

/// Refuses flags outside `known`.
pub fn only_flags(field: &'static str, flags: u32, known: u32) -> Result<(), Refusal> {
    if flags & !known == 0 { Ok(()) } else { Err(Refusal::Unknown { field, value: flags.into() }) }
}

/// A C string in an array, cut short if need be.
pub fn c_text<const N: usize>(text: &str) -> [std::ffi::c_char; N] {
    let mut array = [0; N];
    array[..N - 1].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as _);
    array
}

#[cfg(test)]
mod tests {
    use super::*;

    fn errno() -> Option<c_int> {
        std::io::Error::last_os_error().raw_os_error()
    }

    #[test]
    fn a_panic_is_a_failure_in_each_convention() {
        assert_eq!(call::<Errno>("test", || panic!("a bug")), libc::EIO);
        assert_eq!(call::<Count>("test", || panic!("a bug")), -1);
        set_errno(0);
        assert!(call::<Null<u8>>("test", || panic!("a bug")).is_null());
        assert_eq!(errno(), Some(libc::EIO));
    }

    #[test]
    fn a_sized_result_fills_exactly_the_callers_size() {
        for (size, expected) in [(1, [1, 9, 9, 9]), (3, [1, 2, 0, 9])] {
            let mut place = [9u8; 4];
            // SAFETY: the place has four bytes.
            unsafe { store_sized(place.as_mut_ptr().cast(), size, "attr", &[1u8, 2]) }.unwrap();
            assert_eq!(place, expected);
        }
    }
}
