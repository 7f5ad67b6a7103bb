//! A packet's headers as values, the same on every link.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Gid, Opcode};

/// Queue pair numbers and packet sequence numbers have 24 bits.
pub const MASK_24: u32 = 0xff_ffff;

/// The destination queue pair of every multicast datagram.
pub const MULTICAST_QP: u32 = MASK_24;

/// The largest path MTU, in bytes.
pub const MTU_MAX: u16 = 4096;

/// The network layer of a packet: its IP header or GRH.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Route {
    pub source: Gid,
    pub destination: Gid,
    /// In the low 20 bits; see [`Route::with_lid`] for the rest.
    pub flow_label: u32,
    pub traffic_class: u8,
    pub hop_limit: u8,
    /// The connection's path MTU in bytes. Not on the wire, where a link reports 0.
    pub mtu: u16,
}

impl Route {
    /// What tells a packet's flow from others: the flow label, or else the queue pairs.
    #[inline]
    pub fn entropy(&self, header: &Header) -> u32 {
        if self.flow_label != 0 { self.flow_label } else { header.source_qp ^ header.dest_qp }
    }

    /// `None` leaves it to the system. Programs written for one InfiniBand subnet pass 0 or 1, and
    /// Linux routes them all the same.
    #[inline]
    pub fn chosen_hop_limit(&self) -> Option<u8> {
        Some(self.hop_limit).filter(|limit| *limit > u8::from(!self.destination.is_multicast()))
    }
}

/// The base transport header and its extensions, in host byte order.
///
/// The opcode says which fields mean something. The operands of an atomic request (swap or add,
/// then compare) and the value in its reply count as payload, in network byte order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub opcode: Opcode,
    pub flags: u8,
    pub pkey: u16,
    pub dest_qp: u32,
    pub psn: u32,
    /// From the DETH. Shared memory carries it for connections too; the wire then reports 0.
    pub source_qp: u32,
    /// The virtual address of a RETH or an AtomicETH.
    pub address: u64,
    /// The R_Key of a RETH or an AtomicETH, or the Q_Key of a DETH.
    pub key: u32,
    /// The DMA length of a RETH.
    pub length: u32,
    /// Immediate data, the R_Key of an IETH, or an FETH.
    pub immediate: u32,
    /// An AETH: the syndrome in the top byte, above the message sequence number.
    /// Requests have none, so XRC's keep their XRCETH here: see [`Header::xrc_srq`].
    pub acknowledgement: u32,
}

impl Header {
    pub const SOLICITED: u8 = 1;
    pub const ACK_REQUEST: u8 = 1 << 1;
    /// Shared memory only: the sequence numbers before this one went to direct copies.
    pub const AFTER_DIRECT: u8 = 1 << 2;
    /// Shared memory only: the requester would like to copy such requests itself.
    pub const WANTS_GRANT: u8 = 1 << 3;
    /// Shared memory only: it came from the wire, by way of a process that shares the UDP port.
    pub const FORWARDED: u8 = 1 << 4;
    /// Streams only: the send that this packet is a part of ends by invalidating a key.
    pub const INVALIDATES: u8 = 1 << 7;

    /// The number of the shared receive queue that an XRC request is for.
    #[inline]
    pub fn xrc_srq(&self) -> Option<u32> {
        self.opcode.is_xrc_request().then_some(self.acknowledgement & MASK_24)
    }

    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}
