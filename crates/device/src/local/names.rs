//! How processes on one host find each other: abstract Unix socket names.
//!
//! Binding a name claims it. The kernel arbitrates, scopes names to the network namespace, and frees
//! them when a process dies, so there is no daemon and nothing to clean up.

use std::net::IpAddr;
use std::os::fd::OwnedFd;

use rustix::io::Result;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use verbatim_proto::cm::Binding;
use verbatim_wire::mad::ServiceId;

/// A process owns queue pair numbers by blocks, each of which shares all but these low bits.
pub const BLOCK_BITS: u32 = 13;

/// The first block has the special queue pairs, and the last has the multicast number.
pub const BLOCKS: std::ops::Range<u32> = 1..(1 << (24 - BLOCK_BITS)) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    Block(u32),
    /// An id that takes connection requests.
    Listener(ServiceId, Scope),
    /// A bound port. Only ever marked.
    Port(ServiceId, Scope),
    /// A block of ephemeral ports. Only ever marked.
    Ports(u16),
    /// A process that receives multicast.
    Member(u8),
}

/// The addresses that a binding covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Address(IpAddr),
    AnyIpv4,
    AnyIpv6,
    Any,
}

impl Scope {
    pub fn of(binding: &Binding) -> Self {
        match binding.address.ip().to_canonical() {
            address if !address.is_unspecified() => Self::Address(address),
            IpAddr::V4(_) => Self::AnyIpv4,
            IpAddr::V6(_) if binding.v6_only => Self::AnyIpv6,
            IpAddr::V6(_) => Self::Any,
        }
    }

    pub fn covering(address: IpAddr) -> [Self; 3] {
        let address = address.to_canonical();
        let family = if address.is_ipv4() { Self::AnyIpv4 } else { Self::AnyIpv6 };
        [Self::Address(address), family, Self::Any]
    }
}

/// Looks for marks, which their holders do not notice.
pub struct Prober(OwnedFd);

impl Prober {
    pub fn new() -> Result<Self> {
        unix_socket(SocketType::DGRAM).map(Self)
    }

    pub fn is_marked(&self, name: Name) -> bool {
        name.address().and_then(|address| net::connect(&self.0, &address)).is_ok()
    }
}

impl Name {
    #[inline]
    pub fn of_qp(number: u32) -> Self {
        Self::Block(number >> BLOCK_BITS)
    }

    /// What the kernel finds in a packet for this name.
    pub fn steering_key(self) -> Option<u32> {
        match self {
            Self::Block(block) => Some(block),
            Self::Listener(service, _) => {
                Some(u32::from(service.space) << 16 | u32::from(service.port))
            }
            _ => None,
        }
    }

    fn address(self) -> Result<SocketAddrUnix> {
        let name = match self {
            Self::Block(block) => format!("verbatim/qp/{block:03x}"),
            Self::Listener(ServiceId { space, port }, scope) => {
                format!("verbatim/listen/{port}/{space:x}/{scope:?}")
            }
            Self::Port(ServiceId { space, port }, scope) => {
                format!("verbatim/port/{port}/{space:x}/{scope:?}")
            }
            Self::Ports(block) => format!("verbatim/ports/{block}"),
            Self::Member(number) => format!("verbatim/multicast/{number}"),
        };
        SocketAddrUnix::new_abstract_name(name.as_bytes())
    }

    /// Claims the name. `EADDRINUSE` says that another process has it.
    pub fn listen(self) -> Result<OwnedFd> {
        listen(&self.address()?)
    }

    /// Claims the name only for a [`Prober`] to find. Marks and listeners do not conflict.
    pub fn mark(self) -> Result<OwnedFd> {
        let socket = unix_socket(SocketType::DGRAM)?;
        net::bind(&socket, &self.address()?)?;
        Ok(socket)
    }

    /// Connects at once, whatever the owner is doing. `ECONNREFUSED` says that there is none.
    pub fn connect(self) -> Result<OwnedFd> {
        connect(&self.address()?)
    }
}

pub(super) fn listen(address: &SocketAddrUnix) -> Result<OwnedFd> {
    let socket = unix_socket(SocketType::SEQPACKET)?;
    net::bind(&socket, address)?;
    net::listen(&socket, 4096)?;
    Ok(socket)
}

pub(super) fn connect(address: &SocketAddrUnix) -> Result<OwnedFd> {
    let socket = unix_socket(SocketType::SEQPACKET)?;
    net::connect(&socket, address)?;
    Ok(socket)
}

pub fn unix_socket(kind: SocketType) -> Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    net::socket_with(AddressFamily::UNIX, kind, flags, None)
}
