//! Making, connecting and closing rsockets, and their addresses.

use std::ffi::{c_int, c_void};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};

use libc::{AF_INET, AF_INET6, sockaddr_in, sockaddr_in6, socklen_t};
use verbatim_device::{Refusal, without_cancellation};
use verbatim_rsocket::{Socket, new_descriptor};

use super::table::{self, Descriptor, Remembered};
use super::{routine, wait_for};
use crate::boundary::{Count, MinusOne, call, required, store_sized};
use crate::cm::{Address, store_address};

/// Where a caller wants a value: NULL, or as many writable bytes as the length says.
pub struct Place<'a>(pub *mut c_void, pub Option<&'a mut socklen_t>);

impl Place<'_> {
    /// Stores as much as fits of the first `size` bytes of `value`, and reports that size.
    pub fn store<T>(&mut self, value: &T, size: usize) -> Result<(), Refusal> {
        let length = required(self.1.as_deref_mut(), "the length")?;
        let room = std::mem::replace(length, size as socklen_t) as usize;
        // SAFETY: as the type says.
        unsafe { store_sized(self.0.cast(), room.min(size), "the place for the result", value) }
    }

    fn store_address(&mut self, address: SocketAddr) -> Result<(), Refusal> {
        // SAFETY: all zeros is an address of no family.
        let mut storage = unsafe { std::mem::zeroed() };
        store_address(address, &mut storage);
        self.store(&storage, size_in_c(address))
    }

    fn store_peer(&mut self, socket: &Socket) -> Result<(), Refusal> {
        let peer = socket.addresses()?.remote.filter(|_| socket.is_connected());
        self.store_address(peer.ok_or(routine(libc::ENOTCONN))?)
    }

    pub fn store_peer_if_wanted(&mut self, socket: &Socket) -> Result<(), Refusal> {
        if self.0.is_null() || self.1.is_none() { Ok(()) } else { self.store_peer(socket) }
    }
}

fn size_in_c(address: SocketAddr) -> usize {
    if address.is_ipv4() { size_of::<sockaddr_in>() } else { size_of::<sockaddr_in6>() }
}

fn read_address(address: Address, length: socklen_t) -> Result<SocketAddr, Refusal> {
    let check = |least: usize| Refusal::unless_within("addrlen", length, least as i64..=128);
    check(size_of::<sockaddr_in>())?;
    let address = address.read("addr")?;
    check(size_in_c(address)).map(|()| address)
}

#[unsafe(no_mangle)]
extern "C" fn rsocket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    call::<Count>("rsocket", || {
        let is_stream = kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) == libc::SOCK_STREAM;
        if !is_stream || !matches!((family, protocol), (AF_INET | AF_INET6, 0 | libc::IPPROTO_TCP))
        {
            let feature = "rsockets other than streams of AF_INET or AF_INET6";
            return Err(Refusal::Unsupported { feature });
        }
        let socket = table::stack()?.socket()?;
        let descriptor = Descriptor::new(socket, family, kind, Remembered::new());
        Ok(table::insert(new_descriptor()?, descriptor) as usize)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rbind(fd: c_int, address: Address, length: socklen_t) -> c_int {
    call::<MinusOne>("rbind", || table::find(fd)?.socket.bind(read_address(address, length)?))
}

fn wildcard(family: c_int) -> SocketAddr {
    match family {
        AF_INET => (Ipv4Addr::UNSPECIFIED, 0).into(),
        _ => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn rlisten(fd: c_int, backlog: c_int) -> c_int {
    call::<MinusOne>("rlisten", || {
        let Descriptor { socket, family, .. } = &*table::find(fd)?;
        if socket.addresses()?.local.is_none() {
            socket.bind(wildcard(*family))?;
        }
        socket.listen(backlog as usize)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn raccept(
    fd: c_int,
    address: *mut c_void,
    length: Option<&mut socklen_t>,
) -> c_int {
    let (mut place, mut accepted) = (Place(address, length), -1);
    wait_for("raccept", (fd, 0), libc::EAGAIN, &mut |listener| {
        let Some((fd, socket)) = listener.socket.accept(new_descriptor)? else { return Ok(None) };
        place.store_peer_if_wanted(&socket)?;
        let remembered = listener.remembered().clone();
        accepted = table::insert(fd, Descriptor::new(socket, listener.family, 0, remembered));
        Ok(Some(()))
    });
    accepted
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rconnect(fd: c_int, address: Address, length: socklen_t) -> c_int {
    let mut has_started = false;
    wait_for("rconnect", (fd, 0), libc::EINPROGRESS, &mut |descriptor| {
        if std::mem::replace(&mut has_started, true) {
            return descriptor.socket.connected();
        }
        descriptor.socket.connect(read_address(address, length)?).map(|()| None)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rshutdown(fd: c_int, how: c_int) -> c_int {
    call::<MinusOne>("rshutdown", || {
        table::find(fd)?.socket.shut_down(match how {
            libc::SHUT_RD => Shutdown::Read,
            libc::SHUT_WR => Shutdown::Write,
            libc::SHUT_RDWR => Shutdown::Both,
            _ => return Err(Refusal::Unknown { field: "how", value: how as u64 }),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn rclose(fd: c_int) -> c_int {
    call::<MinusOne>("rclose", || without_cancellation(|| table::remove(fd)?.0.socket.close()))
}

#[unsafe(no_mangle)]
extern "C" fn rgetsockname(
    fd: c_int,
    address: *mut c_void,
    length: Option<&mut socklen_t>,
) -> c_int {
    call::<MinusOne>("rgetsockname", || {
        let Descriptor { socket, family, .. } = &*table::find(fd)?;
        Place(address, length).store_address(socket.addresses()?.local.unwrap_or(wildcard(*family)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rgetpeername(
    fd: c_int,
    address: *mut c_void,
    length: Option<&mut socklen_t>,
) -> c_int {
    call::<MinusOne>("rgetpeername", || Place(address, length).store_peer(&table::find(fd)?.socket))
}
