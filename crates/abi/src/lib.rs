//! The C interface of verbatim: what `libibverbs.so.1` and `librdmacm.so.1` export.
//!
//! Each export converts its arguments, calls the device and converts the result back. `symbols.rs`
//! lists them all; the build script of the `verbatim` program links them into the shared objects.

mod rsocket;
mod unsupported;
