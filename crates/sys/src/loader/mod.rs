//! Uses any libibverbs or librdmacm as a C program does: exports by symbol version, and the
//! header's inline functions through the context's tables.
//!
//! # Safety
//!
//! Each function here has the contract of the C function with its name.

#![allow(clippy::missing_safety_doc)]

use std::ffi::{CStr, CString, c_void};
use std::ptr::NonNull;

/// Declares a table of exports, with a method that calls each.
macro_rules! library {
    (
        $(#[$doc:meta])* $table:ident = $file:literal;
        $($version:literal fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)?;)*
    ) => {
        $(#[$doc])*
        pub struct $table {
            // Blocking calls are cancellation points, and cancellation unwinds.
            $(pub $name: unsafe extern "C-unwind" fn($($type),*) $(-> $result)?,)*
        }

        impl $table {
            /// Loads the library, for the rest of the process's life.
            #[allow(clippy::missing_transmute_annotations)]
            pub fn load() -> Result<Self, super::LoadError> {
                let library = super::Library::open($file)?;
                Ok(Self {$(
                    $name: {
                        let address = library.symbol(stringify!($name), $version)?;
                        // SAFETY: a symbol version fixes the function's signature.
                        unsafe { std::mem::transmute(address) }
                    },
                )*})
            }

            $(
                #[inline]
                pub unsafe fn $name(&self, $($arg: $type),*) $(-> $result)? {
                    // SAFETY: the caller keeps the C function's contract.
                    unsafe { (self.$name)($($arg),*) }
                }
            )*
        }
    };
}

mod inline;
mod rdmacm;
mod verbs;

pub use inline::*;
pub use rdmacm::Rdmacm;
pub use verbs::Verbs;

/// The dynamic linker's account of a missing library or symbol.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoadError(String);

struct Library(NonNull<c_void>);

impl Library {
    fn open(file: &CStr) -> Result<Self, LoadError> {
        // SAFETY: the name is a C string.
        found(unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_NOW) }).map(Self)
    }

    fn symbol(&self, name: &str, version: &str) -> Result<NonNull<c_void>, LoadError> {
        let [name, version] =
            [name, version].map(|text| CString::new(text).expect("symbol names hold no NUL"));
        // SAFETY: the handle is never closed, and both names are C strings.
        found(unsafe { libc::dlvsym(self.0.as_ptr(), name.as_ptr(), version.as_ptr()) })
    }
}

fn found(address: *mut c_void) -> Result<NonNull<c_void>, LoadError> {
    NonNull::new(address).ok_or_else(|| {
        // SAFETY: `dlerror` gives null or a C string that lasts until this thread's next call.
        let reason = unsafe { NonNull::new(libc::dlerror()).map(|s| CStr::from_ptr(s.as_ptr())) };
        LoadError(reason.unwrap_or(c"a symbol is null").to_string_lossy().into_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_system_libraries_have_every_symbol_at_its_version() {
        let (verbs, cm) = (Verbs::load().unwrap(), Rdmacm::load().unwrap());
        // SAFETY: both calls take any integer and return a static string.
        let names = unsafe {
            [verbs.ibv_wc_status_str(0), cm.rdma_event_str(0)].map(|name| CStr::from_ptr(name))
        };
        assert_eq!(names, [c"success", c"RDMA_CM_EVENT_ADDR_RESOLVED"]);
    }

    #[test]
    fn a_missing_symbol_is_named() {
        let library = Library::open(c"libibverbs.so.1").unwrap();
        let error = library.symbol("ibv_alloc_pd", "IBVERBS_0.1").unwrap_err();
        assert!(error.to_string().contains("ibv_alloc_pd"), "{error}");
    }
}
