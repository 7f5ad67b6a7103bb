//! `munmap` and `mremap`, wrapped so that the device hears of registered memory before it goes.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::sync::OnceLock;

use verbatim_device::{before_unmapping, is_pinned};

type Unmap = unsafe extern "C" fn(*mut c_void, usize) -> c_int;
type Remap = unsafe extern "C" fn(*mut c_void, usize, usize, c_int, ...) -> *mut c_void;

/// The definitions that these hide, which may be a sanitizer's or patched by UCX.
static NEXT: OnceLock<(Option<Unmap>, Option<Remap>)> = OnceLock::new();

/// They are looked up at loading, because an allocator may hold a lock when it unmaps.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = find_next;

extern "C" fn find_next() {
    // SAFETY: the name is a C string.
    let find = |name: &CStr| unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
    // SAFETY: each is NULL, or a function of that type.
    NEXT.get_or_init(|| unsafe {
        (
            transmute::<*mut c_void, Option<Unmap>>(find(c"munmap")),
            transmute::<*mut c_void, Option<Remap>>(find(c"mremap")),
        )
    });
}

/// The kernel refuses a range that does not start a page, and then nothing goes.
fn warn(address: *mut c_void, length: usize) {
    // This makes the linker keep it.
    std::hint::black_box(&AT_LOAD);
    if is_pinned(address as u64, length) && address.addr().is_multiple_of(page_size()) {
        let _ = std::panic::catch_unwind(|| before_unmapping(address as u64, length));
    }
}

fn page_size() -> usize {
    // SAFETY: always safe to call.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(address: *mut c_void, length: usize) -> c_int {
    warn(address, length);
    // SAFETY: the caller's arguments are passed on as they came.
    unsafe {
        match NEXT.get().and_then(|next| next.0) {
            Some(next) => next(address, length),
            None => libc::syscall(libc::SYS_munmap, address, length) as c_int,
        }
    }
}

/// C declares the last parameter with an ellipsis. It arrives in a register all the same, and is
/// looked at only with the flags that need it.
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    from: *mut c_void,
    old: usize,
    new: usize,
    flags: c_int,
    to: *mut c_void,
) -> *mut c_void {
    // SAFETY: the caller's arguments are passed on, at most without leave to move.
    let remap = |flags: c_int| unsafe {
        match NEXT.get().and_then(|next| next.1) {
            Some(next) => next(from, old, new, flags, to),
            None => libc::syscall(libc::SYS_mremap, from, old, new, flags, to) as *mut c_void,
        }
    };
    if flags & libc::MREMAP_FIXED != 0 {
        warn(to, new);
    }
    if flags & !libc::MREMAP_MAYMOVE != 0 {
        warn(from, old);
    } else if (1..old).contains(&new) && is_pinned(from as u64, old) {
        let kept = new.checked_next_multiple_of(page_size()).unwrap_or(old);
        warn(from.wrapping_byte_add(kept), old.saturating_sub(kept));
    } else if flags != 0 && new > old && is_pinned(from as u64, old) {
        // Memory that grows where it is stays registered.
        match remap(0) {
            libc::MAP_FAILED => warn(from, old),
            in_place => return in_place,
        }
    }
    remap(flags)
}
