//! The C interface of libibverbs and librdmacm as of rdma-core 44, under its C names.
//!
//! - Enums are integer constants, because a C caller can pass any value.
//! - An anonymous union appears as its largest member: `imm_data` also holds `invalidate_rkey`.
//! - A nested type with no tag is named after its place: `ibv_send_wr_rdma`.
//! - A field named like a Rust keyword ends in an underscore.
//! - Fields that C declares `__be16`, `__be32` or `__be64` hold network byte order.
//!
//! A test holds every size, offset and value to the system's headers.

#![allow(non_camel_case_types, non_snake_case)]

#[macro_use]
mod declare;

mod cm;
mod context;
mod cq;
mod device;
#[cfg(test)]
mod header_check;
pub mod loader;
mod memory;
mod newer;
mod opaque;
mod path;
mod port;
mod qp;
mod srq;
mod work;

pub use self::{
    cm::*, context::*, cq::*, device::*, memory::*, newer::*, opaque::*, path::*, port::*, qp::*,
    srq::*, work::*,
};
