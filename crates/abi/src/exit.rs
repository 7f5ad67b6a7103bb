//! The last things that the library does in a process.

use verbatim_device::{faults, record};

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
