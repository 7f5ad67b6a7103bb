//! Byte formats of RDMA transports. Nothing here keeps state.
#![forbid(unsafe_code)]

mod gid;
mod header;
pub mod mad;
mod opcode;
mod syndrome;

pub use gid::Gid;
pub use header::{Header, MASK_24, MULTICAST_QP, Route};
pub use opcode::{Opcode, Operation, Position, Service};
pub use syndrome::{Nak, Syndrome};
