//! iWARP's TCP sockets. None of them ever blocks.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::Result;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use verbatim_proto::cm::{BACKLOG_MAX, Binding};
use verbatim_wire::iwarp::FRAME_OVERHEAD;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// The most payload in a frame. Its length, and a marker's distance, have 16 bits.
pub const SEGMENT_MOST: u32 = 60 * 1024;

/// An idle peer is probed after this long, again as often, and given up at the third probe.
const PROBE_AFTER: Duration = Duration::from_secs(10);

fn socket(like: SocketAddr) -> Result<OwnedFd> {
    let family = if like.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
    // Accepted sockets inherit all of these.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
    sockopt::set_tcp_keepintvl(&socket, PROBE_AFTER)?;
    sockopt::set_tcp_keepcnt(&socket, 3)?;
    Ok(socket)
}

pub fn listen(binding: &Binding) -> Result<OwnedFd> {
    let socket = socket(binding.address)?;
    if binding.address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, binding.v6_only)?;
    }
    net::bind(&socket, &binding.address)?;
    net::listen(&socket, BACKLOG_MAX as i32).map(|()| socket)
}

/// The next connection, with its local and remote addresses.
pub fn accept(listener: &OwnedFd) -> Result<(OwnedFd, SocketAddr, SocketAddr)> {
    let (socket, remote) = net::acceptfrom_with(listener, FLAGS)?;
    let remote = remote.ok_or(rustix::io::Errno::CONNABORTED)?.try_into()?;
    let local = local_address(&socket)?;
    Ok((socket, local, canonical(remote)))
}

/// Starts to connect, from another port if TCP has `local`'s in use.
pub fn connect(mut local: SocketAddr, remote: SocketAddr, traffic_class: u8) -> Result<OwnedFd> {
    let from = |local: SocketAddr| {
        let socket = socket(remote)?;
        if remote.is_ipv4() {
            sockopt::set_ip_tos(&socket, traffic_class)?;
        } else {
            sockopt::set_ipv6_tclass(&socket, traffic_class.into())?;
        }
        net::bind(&socket, &local)?;
        match net::connect(&socket, &remote) {
            Ok(()) | Err(rustix::io::Errno::INPROGRESS) => Ok(socket),
            Err(errno) => Err(errno),
        }
    };
    from(local).or_else(|_| {
        local.set_port(0);
        from(local)
    })
}

fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

pub fn local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    net::getsockname(socket)?.try_into().map(canonical)
}

/// The payload with which a frame and its markers fit one TCP segment, as cards expect.
pub fn segment_size(socket: &OwnedFd) -> u32 {
    let (mut size, mut length) = (0u32, size_of::<u32>() as libc::socklen_t);
    let (level, option) = (libc::IPPROTO_TCP, libc::TCP_MAXSEG);
    // SAFETY: `size` has the length given.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, option, (&raw mut size).cast(), &mut length)
    };
    let overhead = FRAME_OVERHEAD as u32 + 4 * size.div_ceil(512);
    (size.saturating_sub(overhead) & !3).clamp(128, SEGMENT_MOST)
}
