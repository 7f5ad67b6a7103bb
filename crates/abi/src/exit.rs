//! The last things that the library does in a process.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use verbatim_device::{faults, linger, record};

use crate::object;

/// The loader calls this after the program's exit handlers, and the destructors of the libraries
/// that use this one, have destroyed what they will.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn() = finish;

/// Makes the linker keep [`AT_UNLOAD`], which nothing else names.
pub fn watch() {
    std::hint::black_box(&AT_UNLOAD);
}

extern "C" fn finish() {
    faults::end();
    if record::is_kept() {
        object::record_leaks();
        record::end();
    }
}

/// The `_exit` that ours hides, which may be a sanitizer's. It is looked up at load, since `dlsym`
/// is not safe everywhere that `_exit` is.
static NEXT_EXIT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = find_next_exit;

extern "C" fn find_next_exit() {
    // SAFETY: the name is a C string.
    NEXT_EXIT.store(unsafe { libc::dlsym(libc::RTLD_NEXT, c"_exit".as_ptr()) }, Relaxed);
}

/// Runs no exit handler, so it must itself wait for the acknowledgements that peers are owed.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    std::hint::black_box(&AT_LOAD);
    linger();
    // SAFETY: the symbol, if it was found, has this type; and `exit_group` takes no pointer.
    unsafe {
        let next: Option<extern "C" fn(c_int) -> !> = std::mem::transmute(NEXT_EXIT.load(Relaxed));
        next.inspect(|next| next(status));
        loop {
            libc::syscall(libc::SYS_exit_group, status);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}
