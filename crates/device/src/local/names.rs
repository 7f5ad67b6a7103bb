//! How processes on one host find each other: abstract Unix socket names.
//!
//! Binding a name claims it. The kernel arbitrates, scopes names to the network namespace, and frees
//! them when a process dies, so there is no daemon and nothing to clean up.

use std::os::fd::OwnedFd;

use rustix::io::Result;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// A process owns queue pair numbers by blocks, each of which shares all but these low bits.
pub const BLOCK_BITS: u32 = 13;

/// The first block has the special queue pairs, and the last has the multicast number.
pub const BLOCKS: std::ops::Range<u32> = 1..(1 << (24 - BLOCK_BITS)) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    Block(u32),
}

impl Name {
    #[inline]
    pub fn of_qp(number: u32) -> Self {
        Self::Block(number >> BLOCK_BITS)
    }

    fn address(self) -> Result<SocketAddrUnix> {
        let name = match self {
            Self::Block(block) => format!("verbatim/qp/{block:03x}"),
        };
        SocketAddrUnix::new_abstract_name(name.as_bytes())
    }

    /// Claims the name. `EADDRINUSE` says that another process has it.
    pub fn listen(self) -> Result<OwnedFd> {
        let socket = socket()?;
        net::bind(&socket, &self.address()?)?;
        net::listen(&socket, 4096)?;
        Ok(socket)
    }

    /// Connects at once, whatever the owner is doing. `ECONNREFUSED` says that there is none.
    pub fn connect(self) -> Result<OwnedFd> {
        let socket = socket()?;
        net::connect(&socket, &self.address()?)?;
        Ok(socket)
    }
}

fn socket() -> Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)
}
