//! Defines the calls that `symbols.rs` marks as not implemented.
//!
//! They declare no parameters: in the C calling convention a callee may ignore its arguments.

use std::sync::atomic::AtomicBool;

use verbatim_device::Refusal;

use crate::boundary::{Errno, call};

fn refuse(name: &'static str) {
    call::<Errno>(name, || Err(Refusal::Unsupported { feature: "this call" }));
}

macro_rules! stub {
    ($name:ident, inert) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> usize {
            0
        }
    };
    ($name:ident, errno) => {
        stub!($name, libc::EOPNOTSUPP as isize);
    };
    ($name:ident, minus_one) => {
        stub!($name, -1);
    };
    ($name:ident, null) => {
        stub!($name, 0);
    };
    ($name:ident, $failure:expr) => {
        // A whole register, so that it reads the same as an int, an ssize_t or a pointer.
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> isize {
            refuse(stringify!($name));
            $failure
        }
    };
}

macro_rules! symbols {
    ($($version:literal { $($name:ident $(=> $convention:ident)?,)* })*) => {
        $($($(stub!($name, $convention);)?)*)*
    };
}

include!("symbols.rs");

/// The one variable that vendor libraries import.
#[unsafe(export_name = "verbs_allow_disassociate_destroy")]
static ALLOW_DISASSOCIATE_DESTROY: AtomicBool = AtomicBool::new(false);
