//! Why a packet was turned away, or a request completed in error.

use thiserror::Error;
use verbatim_wire::{Gid, Service};

use crate::{Access, QpState};

/// Why a key does not open a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, strum::EnumCount)]
pub enum KeyFault {
    #[error("names no registered region; check that it is current and not yet deregistered")]
    Unknown,
    #[error("belongs to another protection domain; register the memory in the queue pair's")]
    OtherDomain,
    #[error("was registered without {0}; add that to its access flags")]
    Lacks(Access),
    #[error(
        "covers {start:#x}..{end:#x}, and not {length} bytes at {address:#x}; check the address and the length"
    )]
    Outside { start: u64, end: u64, address: u64, length: u64 },
    #[error(
        "is paged on demand, and {length} bytes at {address:#x} are not all mapped for this access; map them first"
    )]
    NotMapped { address: u64, length: u64 },
    #[error(
        "covers {length} bytes at {address:#x} that were unmapped while registered; deregister memory before freeing it"
    )]
    Unmapped { address: u64, length: u64 },
    #[error("names a memory window, which has no lkey; use the key of its region")]
    Window,
    #[error("names a window that is not bound, or was invalidated; bind it first")]
    Unbound,
    #[error(
        "names a type 2 window that is bound to another queue pair; use that connection, or a type 1 window"
    )]
    OtherQp,
    #[error("names a type 2 window that is still bound; invalidate it first")]
    StillBound,
    #[error(
        "names no type 2 window, and nothing else can be invalidated; bind a type 1 window with length 0, or deregister a region"
    )]
    NotInvalidatable,
    #[error(
        "names a zero-based region, to which no window can be bound; register it without IBV_ACCESS_ZERO_BASED"
    )]
    ZeroBased,
}

/// As a `&str` it is the name under which such packets are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, strum::EnumCount, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    #[error(
        "there is no queue pair {number:#x}; check dest_qp_num, and that the peer has not destroyed it"
    )]
    NoSuchQp { number: u32 },
    #[error(
        "queue pair {number:#x} is not ready: it is in {state}; move it to RTR before the peer sends"
    )]
    NotReady { number: u32, state: QpState },
    #[error(
        "opcode {opcode:#04x} is not one that this device knows; have the peer do without that operation"
    )]
    UnknownOpcode { opcode: u8 },
    #[error("a {packet} packet reached a {qp} queue pair; create both ends with the same qp_type")]
    WrongService { packet: Service, qp: Service },
    #[error("P_Key {pkey:#06x} is not in the default partition; use pkey_index 0")]
    WrongPkey { pkey: u16 },
    #[error("the datagram's Q_Key {qkey:#x} is not the queue pair's; check wr.ud.remote_qkey")]
    WrongQkey { qkey: u32 },
    #[error(
        "the packet came from GID {actual}, but the receiver's grh.dgid is {expected}; make them agree"
    )]
    WrongSource { actual: Gid, expected: Gid },
    #[error(
        "the packet went to GID {actual}, but the receiver's grh.sgid_index names {expected}; make them agree"
    )]
    WrongDestination { actual: Gid, expected: Gid },
    #[error(
        "the packet came from queue pair {actual:#x}, but the receiver's dest_qp_num is {expected:#x}; connect the two to each other"
    )]
    WrongPeer { actual: u32, expected: u32 },
    #[error(
        "wrong PSN: {actual:#x} arrived where {expected:#x} was expected; sq_psn must equal the peer's rq_psn"
    )]
    WrongPsn { actual: u32, expected: u32 },
    #[error("the packet repeats one that was already handled")]
    Duplicate,
    #[error(
        "the packet does not continue the message in progress; check that only one queue pair sends to this one"
    )]
    OutOfPlace,
    #[error(
        "a packet of {length} bytes does not fit its headers and the path MTU of {mtu}; give both ends the same path_mtu"
    )]
    WrongLength { length: usize, mtu: u16 },
    #[error(
        "the sender's path_mtu is {sender} and the receiver's {receiver}; give both ends the same"
    )]
    WrongMtu { sender: u16, receiver: u16 },
    #[error("no receive was posted; post receives before the peer sends, or set rnr_retry to 7")]
    NoReceive,
    #[error(
        "a message of {length} bytes or more does not fit the {room} bytes of the posted receive; post a larger one (UD needs 40 more)"
    )]
    ReceiveTooSmall { length: u64, room: u64 },
    #[error(
        "the message has {length} bytes, and at most {limit} can be sent (on UD, the port's MTU); split it"
    )]
    MessageTooLong { length: u64, limit: u32 },
    #[error("lkey {key:#x} {fault}")]
    LocalKey { key: u32, fault: KeyFault },
    #[error("rkey {key:#x} {fault}")]
    RemoteKey { key: u32, fault: KeyFault },
    #[error(
        "the target's XRC domain has no shared receive queue {number:#x}; check remote_srqn against ibv_get_srq_num"
    )]
    NoSuchSrq { number: u32 },
    #[error(
        "the XRC domain of shared receive queue {srq:#x} has no queue pair {number:#x}; check remote_srqn and dest_qp_num"
    )]
    NoSuchTarget { number: u32, srq: u32 },
    #[error(
        "queue pair {number:#x} is of type XRC_SEND, and receives nothing; set dest_qp_num to the peer's XRC_RECV"
    )]
    NotXrcTarget { number: u32 },
    #[error(
        "the flush has the unknown placement type or selectivity level {feth:#x}; use IBV_FLUSH_GLOBAL, on a range or a region"
    )]
    UnknownFlush { feth: u32 },
    #[error("the target's qp_access_flags lack {0}; add it when moving to INIT")]
    QpLacks(Access),
    #[error("the target's max_dest_rd_atomic is 0; raise it to serve reads and atomics")]
    NoReadResources,
    #[error(
        "more reads and atomics arrived than the device can queue; lower the sender's max_rd_atomic"
    )]
    TooManyReads,
    #[error("the atomic's address {address:#x} is not a multiple of 8; align it")]
    Misaligned { address: u64 },
    #[error(
        "the address handle belongs to another protection domain; create it in the queue pair's"
    )]
    ForeignAddressHandle,
    #[error("the peer's reply does not match the request; give both ends the same path_mtu")]
    BadResponse,
    #[error("the peer refused the request; check its keys, ranges, access flags and receive sizes")]
    Refused,
    #[error("the peer did not answer in {tries} tries")]
    NoAnswer { tries: u8 },
    #[error(
        "the injected fault {fault} is stopping its packets; end it with `verbatim fault clear`"
    )]
    Injected { fault: &'static str },
    #[error("the injected fault fail-completion chose this request; run without it")]
    Doomed,
}
