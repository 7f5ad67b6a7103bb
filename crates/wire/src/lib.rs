//! Byte formats of RDMA transports. Nothing here keeps state.
#![forbid(unsafe_code)]

mod gid;
mod grh;
mod header;
mod icrc;
pub mod iwarp;
pub mod mad;
mod opcode;
mod packet;
pub mod rsocket;
mod sender;
mod syndrome;

pub use gid::Gid;
pub use grh::{GRH_LENGTH, grh, ip_header, parse_grh};
pub use header::{Header, MASK_24, MTU_MAX, MULTICAST_QP, Route};
pub use icrc::{ICRC_LENGTH, Icrc};
pub use opcode::{Opcode, Operation, Position, Service};
pub use packet::{BTH_LENGTH, PacketError, ROCE_PORT, UDP_LENGTH, source_port, udp_header};
pub use sender::{LID_MOST, Lid, MASK_20, Sender};
pub use syndrome::{Nak, Syndrome};
