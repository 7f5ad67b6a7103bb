//! The C interface of verbatim: what `libibverbs.so.1` and `librdmacm.so.1` export.
//!
//! Each export converts its arguments, calls the device and converts the result back, inside
//! [`boundary::call`]. `symbols.rs` lists them all; the build script of the `verbatim` program links
//! them into the shared objects.
//!
//! Parameter types state what the man pages ask of a C caller: `Option<&T>` is NULL or readable,
//! [`boundary::Out`] is NULL or writable, and [`object::Handle`] is NULL or a live object.

mod address;
mod boundary;
mod channel;
mod cm;
mod context;
mod cq;
mod credentials;
mod device;
mod exit;
mod explain;
mod extended;
mod faults;
mod memory;
mod names;
mod object;
mod port;
mod post;
mod process;
mod qp;
mod qp_attributes;
mod rates;
mod rsocket;
mod srq;
mod trace;
mod unmap;
mod unsupported;
mod view;
