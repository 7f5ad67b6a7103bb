//! Stand-ins for the C library's calls that take a path.
//!
//! They run in every process, signal handlers included. For a path outside the view they compare a
//! few bytes and go on to the real call: no lock, no allocation, and no change to `errno`. Nothing
//! here has a destructor, because a cancelled thread unwinds through it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libc::AT_FDCWD;

use super::{Detour, Intent};
use crate::boundary::set_errno;

type Text = *const c_char;
type Any = *mut c_void;

/// The definition of a call that ours hides.
struct Next {
    /// With its terminator.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    #[inline(always)]
    fn get(&self, ours: Any) -> Any {
        let known = self.address.load(Relaxed);
        if known.is_null() { self.find(ours) } else { known }
    }

    /// Done at load, and sooner if another library's constructor makes the call.
    #[cold]
    fn find(&self, ours: Any) -> Any {
        /// Since glibc 2.33, `__xstat` and its kin can be found only by their version.
        const VERSIONS: [&CStr; 3] = [c"GLIBC_2.2.5", c"GLIBC_2.4", c"GLIBC_2.17"];
        let (name, errno) = (self.name.as_ptr().cast(), errno());
        // Before glibc 2.36, `dlsym` gives the oldest version of these, which behaves differently.
        let current = match self.name {
            "realpath\0" => Some(c"GLIBC_2.3"),
            "glob\0" | "glob64\0" => Some(c"GLIBC_2.27"),
            _ => None,
        };
        // Unless this library is preloaded, the C library may come before it.
        let mut candidates = [libc::RTLD_NEXT, libc::RTLD_DEFAULT].into_iter().flat_map(|scope| {
            // SAFETY: the names are C strings.
            let plain = std::iter::once_with(move || unsafe { libc::dlsym(scope, name) });
            // SAFETY: as above.
            let versioned = move |it: &CStr| unsafe { libc::dlvsym(scope, name, it.as_ptr()) };
            current
                .into_iter()
                .map(versioned)
                .chain(plain)
                .chain(VERSIONS.into_iter().map(versioned))
        });
        let found = candidates.find(|address| !address.is_null() && *address != ours);
        // SAFETY: no conditions. The program must not take our failed look-ups for its own.
        unsafe { libc::dlerror() };
        set_errno(errno);
        self.address.store(found.unwrap_or_default(), Relaxed);
        found.unwrap_or_default()
    }
}

fn errno() -> c_int {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

/// What a call returns when it fails.
trait Failure {
    const FAILURE: Self;
}

impl Failure for c_int {
    const FAILURE: Self = -1;
}

impl Failure for isize {
    const FAILURE: Self = -1;
}

impl Failure for Any {
    const FAILURE: Self = std::ptr::null_mut();
}

/// Whether a path may be in the view.
#[inline(always)]
unsafe fn is_near_view(path: Text) -> bool {
    let starts_with = |root: &str| {
        // SAFETY: comparing stops at the first difference, so at the terminator at the latest.
        root.bytes().enumerate().all(|(at, byte)| unsafe { *path.add(at) } as u8 == byte)
    };
    !path.is_null() && (starts_with(super::CLASS) || starts_with(super::NODES))
}

/// Whether a relative path may name a counter, as it does for `grep -r` or after `cd`.
#[inline(always)]
unsafe fn is_near_counter(path: Text) -> bool {
    // SAFETY: a path that is not NULL is a C string.
    !path.is_null() && unsafe { *path as u8 != b'/' && super::names_counter(CStr::from_ptr(path)) }
}

/// Makes `call` with what stands for `path`, or with `None` if nothing does.
#[cold]
#[inline(never)]
unsafe fn divert<R>(path: Text, intent: Intent, call: impl FnOnce(Option<&Detour>) -> R) -> R {
    let before = errno();
    // SAFETY: the path has been found not to be NULL.
    let detour = std::mem::ManuallyDrop::new(Detour::plan(unsafe { CStr::from_ptr(path) }, intent));
    set_errno(before);
    let Some(stand_in) = detour.as_ref() else { return call(None) };
    let result = verbatim_device::without_cancellation(|| call(Some(stand_in)));
    let after = errno();
    drop(std::mem::ManuallyDrop::into_inner(detour));
    set_errno(after);
    result
}

/// `glob` calls the C library's own `opendir` and `stat`, unless it is given others.
unsafe fn lend_hooks_to_glob(found: Any) {
    #[repr(C)]
    struct Glob {
        results: [usize; 4],
        calls: [*const (); 5],
    }
    let calls = [
        libc::closedir as _,
        libc::readdir as _,
        opendir::hook as _,
        lstat::hook as _,
        stat::hook as _,
    ];
    // SAFETY: this is the layout of `glob_t`, whose last fields are there for the caller to set.
    unsafe { (*found.cast::<Glob>()).calls = calls };
}

macro_rules! treat {
    ($real:expr, open($at:expr, $path:ident $(, $flags:ident)?)) => {
        if is_near_view($path) || is_near_counter($path) {
            divert($path, Intent::Open { at: $at }, |stand_in| {
                // The way to a file's fresh contents is through a link.
                $(let $flags = if stand_in.is_some_and(|it| it.contents.is_some()) { $flags & !libc::O_NOFOLLOW } else { $flags };)?
                let $path = stand_in.map_or($path, |it| it.path().as_ptr());
                $real
            })
        } else {
            $real
        }
    };
    ($real:expr, look($path:ident)) => {
        if is_near_view($path) {
            divert($path, Intent::Look, |stand_in| {
                let $path = stand_in.map_or($path, |it| it.path().as_ptr());
                $real
            })
        } else {
            $real
        }
    };
    ($real:expr, resolve($path:ident)) => {{
        let (is_ours, resolved) = (is_near_view($path), treat!($real, look($path)));
        if is_ours && !resolved.is_null() {
            let length = libc::strlen(resolved.cast()) + 1;
            crate::view::snapshot::hide_place(std::slice::from_raw_parts_mut(resolved.cast(), length));
        }
        resolved
    }};
    ($real:expr, glob($pattern:ident, $flags:ident, $found:ident)) => {{
        let lend = is_near_view($pattern) && !$found.is_null() && $flags & libc::GLOB_ALTDIRFUNC == 0;
        let $flags = if lend {
            lend_hooks_to_glob($found);
            $flags | libc::GLOB_ALTDIRFUNC
        } else {
            $flags
        };
        $real
    }};
}

macro_rules! path_calls {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty => $how:ident $which:tt;)*) => {
        $(mod $name {
            use super::*;

            pub static NEXT: Next = Next {
                name: concat!(stringify!($name), "\0"),
                address: AtomicPtr::new(std::ptr::null_mut()),
            };

            // The linker gives it the real name. The compiler assumes things of functions so named.
            #[unsafe(export_name = concat!("verbatim_hook_", stringify!($name)))]
            pub unsafe extern "C-unwind" fn hook($($argument: $type),*) -> $result {
                type Real = unsafe extern "C-unwind" fn($($type),*) -> $result;
                // SAFETY: the real call has this signature, and gets the caller's own arguments but
                // for a path that outlives it.
                unsafe {
                    let Some(real) = std::mem::transmute::<Any, Option<Real>>(NEXT.get(hook as Any)) else {
                        set_errno(libc::ENOSYS);
                        return Failure::FAILURE;
                    };
                    treat!(real($($argument),*), $how $which)
                }
            }
        })*

        /// Looking a symbol up is not safe in a signal handler, so it is done at load.
        #[unsafe(no_mangle)]
        extern "C" fn verbatim_hook_load() {
            $($name::NEXT.get($name::hook as Any);)*
        }
    };
}
include!("calls.rs");
