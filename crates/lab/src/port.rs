//! Port numbers that no other test is using.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

// Below the ephemeral range, so no outgoing connection takes a port before its server does.
const FIRST: u16 = 20_000;
const COUNT: u32 = 12_000;

/// A free port, kept from other users of this crate in any process until it is dropped.
pub struct Port {
    pub number: u16,
    _claim: UnixDatagram,
}

impl Port {
    pub fn claim() -> Result<Self> {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let start = std::process::id() * 101;
        (0..COUNT)
            .map(|_| start.wrapping_add(TRIED.fetch_add(1, Ordering::Relaxed)) % COUNT)
            .find_map(|offset| Self::claim_number(FIRST + offset as u16).ok())
            .context("no port is free")
    }

    fn claim_number(number: u16) -> std::io::Result<Self> {
        let name = SocketAddr::from_abstract_name(format!("verbatim-lab/port/{number}"))?;
        let claim = UnixDatagram::bind_addr(&name)?;
        probe(number)?;
        Ok(Self { number, _claim: claim })
    }
}

/// Binds without listening: a child that another thread is starting holds a copy of the socket
/// for a moment, and a listener would pass for the server and keep it from the port.
fn probe(number: u16) -> std::io::Result<()> {
    use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
    let socket =
        net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    net::sockopt::set_socket_reuseaddr(&socket, true)?;
    Ok(net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, number))?)
}
