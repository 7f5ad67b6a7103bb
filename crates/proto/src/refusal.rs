//! Why a call was refused. Each message names the field and the remedy.

use thiserror::Error;
use verbatim_wire::{Gid, Service};

use crate::{Access, AttributeMask, CompletionKind, KeyFault, QpState};

/// The class of a refusal, from which the C interface takes its `errno`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// `EINVAL`
    Invalid,
    /// `ENOMEM`
    NoRoom,
    /// `EBUSY`
    Busy,
    /// `EFAULT`
    BadAddress,
    /// `EOPNOTSUPP`
    Unsupported,
    /// `ENODATA`
    NoData,
    /// `ENETUNREACH`
    Unreachable,
    /// `EADDRINUSE`
    AddressInUse,
    /// The operating system's own number.
    Os(i32),
}

#[derive(Clone, Debug, PartialEq, Eq, Error, strum::EnumCount)]
pub enum Refusal {
    #[error("{field} is {asked}, above this device's limit; ask for at most {limit}")]
    OverLimit { field: &'static str, asked: u64, limit: u64 },
    #[error("{field} is {value}; use a value from {least} to {most}")]
    OutOfRange { field: &'static str, value: i64, least: i64, most: i64 },
    #[error(
        "{field} has the unknown value {value:#x}; use the constants of the header, and zero the structure first"
    )]
    Unknown { field: &'static str, value: u64 },
    #[error("{field} is NULL; pass a valid one")]
    Missing { field: &'static str },
    #[error("{field} was already destroyed, or its context closed; destroy each object once")]
    Destroyed { field: &'static str },
    #[error("{field} belongs to another {owner}; create both from the same one")]
    Foreign { field: &'static str, owner: &'static str },
    #[error("this device does not support {feature}; check ibv_query_device and do without it")]
    Unsupported { feature: &'static str },
    #[error("this process already has the device's limit of {limit} {objects}; destroy some first")]
    TooMany { objects: &'static str, limit: u32 },
    #[error("there is no memory for a queue of {entries} entries; ask for fewer")]
    OutOfMemory { entries: usize },
    #[error("the {object} is still used by {count} {users}; destroy or detach them first")]
    InUse { object: &'static str, count: usize, users: &'static str },
    #[error("could not {action}: {}; {remedy}", std::io::Error::from_raw_os_error(*errno))]
    System { action: &'static str, errno: i32, remedy: &'static str },
    #[error(
        "this {object} was made before a fork and stays the parent's; create a new one in the child"
    )]
    ParentsObject { object: &'static str },

    #[error(
        "access has REMOTE_WRITE or REMOTE_ATOMIC without LOCAL_WRITE; add IBV_ACCESS_LOCAL_WRITE"
    )]
    RemoteWriteWithoutLocal,
    #[error(
        "addr {address:#x} with length {length} wraps around the address space; check the length"
    )]
    RangeWraps { address: u64, length: u64 },
    #[error(
        "addr {address:#x} with length {length} is not all mapped {needed}; check the length and the mapping's protection"
    )]
    NotMapped { address: u64, length: u64, needed: &'static str },
    #[error("{field} is {asked}, but the queue holds {held} entries; ask for at least that many")]
    BelowContents { field: &'static str, asked: u32, held: usize },
    #[error(
        "the completion queue overran and cannot be used; create it with a larger cqe, or poll it sooner"
    )]
    CqOverran,

    #[error(
        "qp_state cannot go from {from} to {to}; the order is RESET, INIT, RTR, RTS, and ERR is left through RESET"
    )]
    Transition { from: QpState, to: QpState },
    #[error(
        "attr_mask lacks {missing}, which a {service} queue pair needs to go from {from} to {to}; set the field and add the bit"
    )]
    MaskLacks { missing: AttributeMask, service: Service, from: QpState, to: QpState },
    #[error(
        "attr_mask has {extra}, which a {service} queue pair does not take when going from {from} to {to}; remove it"
    )]
    MaskForbids { extra: AttributeMask, service: Service, from: QpState, to: QpState },
    #[error(
        "cur_qp_state is {claimed}, but the queue pair is in {actual}; correct it or remove IBV_QP_CUR_STATE"
    )]
    WrongCurrentState { claimed: QpState, actual: QpState },
    #[error("the send queue is still draining; wait for IBV_EVENT_SQ_DRAINED first")]
    StillDraining,
    #[error(
        "ah_attr.is_global is 0, but RoCE addresses by GID; set is_global to 1 and fill in grh.dgid and grh.sgid_index"
    )]
    NeedsGid,
    #[error("ah_attr.dlid is {lid}, which no port has; use the lid from the peer's ibv_query_port")]
    NoSuchLid { lid: u16 },
    #[error(
        "{to} is not on this port's subnet, since InfiniBand is confined to one host; use --transport roce between hosts"
    )]
    BeyondSubnet { to: Gid },
    #[error("ah_attr.port_num is {path}, but the queue pair is on port {qp}; give both the same")]
    OtherPort { path: u8, qp: u8 },
    #[error("grh.dgid is all zeros; fill in the peer's GID from its ibv_query_gid")]
    ZeroGid,
    #[error(
        "grh holds no IP header; pass the first 40 bytes of the buffer that received the datagram"
    )]
    NoGrh,
    #[error("grh.sgid_index {index} is an empty entry; use an index below {used}")]
    EmptyGid { index: u32, used: usize },
    #[error(
        "grh.sgid_index {index} is {from}, of another IP version than grh.dgid {to}; use an index of the same version (ibv_devinfo -v lists them)"
    )]
    MixedFamilies { index: u8, from: Gid, to: Gid },
    #[error(
        "grh.dgid {to} cannot be reached from {from}; check the address, the routes and grh.sgid_index"
    )]
    NoRoute { from: Gid, to: Gid },
    #[error(
        "UDP port 4791 on {address} is held by another user or by the kernel's rxe driver; run as that user, remove the rxe link and module, or use another address or network namespace"
    )]
    PortHeld { address: std::net::IpAddr },
    #[error(
        "--interface {name} names no interface that is up and has an address; choose from {known}"
    )]
    NoInterface { name: String, known: String },
    #[error("gid {gid} is not a multicast address; use one in ff00::/8 or ::ffff:224.0.0.0/100")]
    NotMulticast { gid: Gid },
    #[error("the queue pair is not attached to gid {gid}; attach it first")]
    NotAttached { gid: Gid },
    #[error("qp_type is {service}, but only UD queue pairs take part in multicast; use IBV_QPT_UD")]
    MulticastNeedsUd { service: Service },

    #[error("the queue pair is in {state}; move it to {needed} with ibv_modify_qp first")]
    NotReady { state: QpState, needed: QpState },
    #[error(
        "the send queue's {depth} slots are taken; a slot is freed when its completion or a later one is polled, so signal and poll more often, or raise cap.max_send_wr"
    )]
    SendQueueFull { depth: u32 },
    #[error(
        "the receive queue already holds its {depth} requests; post fewer, or create it deeper"
    )]
    ReceiveQueueFull { depth: u32 },
    #[error("the queue pair receives through a shared receive queue; use ibv_post_srq_recv")]
    UsesSrq,
    #[error("num_sge is {count}, but the queue was created for {limit}; raise its max_sge")]
    TooManySges { count: usize, limit: u32 },
    #[error(
        "IBV_SEND_INLINE with {length} bytes, but cap.max_inline_data is {limit}; raise it or drop the flag"
    )]
    InlineTooLong { length: usize, limit: u32 },
    #[error("IBV_SEND_INLINE applies only to sends and writes; drop the flag")]
    InlineFetch,
    #[error("opcode {kind:?} is not offered by a {service} queue pair; use RC")]
    WrongOpcode { kind: CompletionKind, service: Service },
    #[error(
        "sg_list covers {length} bytes, but an atomic returns exactly 8; give it an 8-byte buffer"
    )]
    AtomicLength { length: u64 },

    /// A failure that is routine, or that an inner call has explained already.
    #[error("{}", std::io::Error::from_raw_os_error(*errno))]
    Quiet { errno: i32 },
    #[error(transparent)]
    Connection(#[from] crate::cm::Error),
    #[error("opcode {kind:?} takes no data, but sg_list covers {length} bytes; set num_sge to 0")]
    NeedlessData { kind: CompletionKind, length: u64 },
    #[error("{what} does not apply to {object}; {remedy}")]
    Inapplicable { what: &'static str, object: &'static str, remedy: &'static str },
    #[error("{call} was called out of order; {remedy}")]
    OutOfOrder { call: &'static str, remedy: &'static str },
    #[error("{field} is {value}, which is not a multiple of {unit}; align it")]
    Unaligned { field: &'static str, value: u64, unit: u64 },
    #[error("sg_list's lkey {key:#x} {fault}")]
    Prefetch { key: u32, fault: KeyFault },
    #[error("length is {asked}, but only {left} bytes of device memory are free; free some first")]
    NoDeviceMemory { asked: u64, left: u64 },
    #[error(
        "the XRC domain has no XRC_RECV queue pair {number:#x}; check qp_num, and that its creator still holds it"
    )]
    NoSuchTarget { number: u32 },
}

impl Refusal {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::TooMany { .. }
            | Self::OutOfMemory { .. }
            | Self::NoDeviceMemory { .. }
            | Self::SendQueueFull { .. }
            | Self::ReceiveQueueFull { .. } => ErrorKind::NoRoom,
            Self::InUse { .. } => ErrorKind::Busy,
            Self::Prefetch {
                fault: KeyFault::Lacks(Access::ON_DEMAND) | KeyFault::Window, ..
            } => ErrorKind::Invalid,
            Self::NotMapped { .. } | Self::Prefetch { .. } => ErrorKind::BadAddress,
            Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::EmptyGid { .. } => ErrorKind::NoData,
            Self::NoRoute { .. } | Self::BeyondSubnet { .. } => ErrorKind::Unreachable,
            Self::PortHeld { .. } => ErrorKind::AddressInUse,
            Self::System { errno, .. } | Self::Quiet { errno } => ErrorKind::Os(*errno),
            Self::Connection(error) => error.kind(),
            _ => ErrorKind::Invalid,
        }
    }

    /// Refuses a `field` outside `range`.
    pub fn unless_within(
        field: &'static str,
        value: impl Into<i64>,
        range: std::ops::RangeInclusive<i64>,
    ) -> Result<(), Self> {
        let value = value.into();
        if range.contains(&value) {
            return Ok(());
        }
        Err(Self::OutOfRange { field, value, least: *range.start(), most: *range.end() })
    }
}
