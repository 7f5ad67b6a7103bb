//! Rsockets with safe calls, whose failures are values of `errno`.

use std::net::{Ipv4Addr, SocketAddr};
use std::ptr::null_mut;

use libc::{c_int, c_short, sockaddr, socklen_t};
use socket2::SockAddr;
use verbatim_testkit::*;

pub fn checked(result: impl TryInto<usize>) -> Result<usize, c_int> {
    result.try_into().map_err(|_| std::io::Error::last_os_error().raw_os_error().unwrap())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rsocket(pub c_int);

type Naming = unsafe extern "C-unwind" fn(c_int, *mut sockaddr, *mut socklen_t) -> c_int;

impl Rsocket {
    pub fn new(flags: c_int) -> Self {
        // SAFETY: it takes no pointer.
        let fd = unsafe { rdmacm().rsocket(libc::AF_INET, libc::SOCK_STREAM | flags, 0) };
        Self(checked(fd).unwrap() as c_int)
    }

    /// On a free port of loopback.
    pub fn listener() -> Self {
        let (socket, any) =
            (Self::new(0), SockAddr::from(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))));
        // SAFETY: the address is as long as it says.
        unsafe {
            assert_eq!(rdmacm().rbind(socket.0, any.as_ptr(), any.len()), 0);
            assert_eq!(rdmacm().rlisten(socket.0, 1), 0);
        }
        socket
    }

    /// A client and its server.
    pub fn pair() -> [Self; 2] {
        let (listener, client) = (Self::listener(), Self::new(0));
        client.connect(listener.local()).unwrap();
        let server = listener.accept().unwrap();
        listener.close();
        [client, server]
    }

    pub fn connect(self, to: SocketAddr) -> Result<usize, c_int> {
        let to = SockAddr::from(to);
        // SAFETY: the address is as long as it says.
        checked(unsafe { rdmacm().rconnect(self.0, to.as_ptr(), to.len()) })
    }

    pub fn accept(self) -> Result<Self, c_int> {
        // SAFETY: no address is asked for.
        checked(unsafe { rdmacm().raccept(self.0, null_mut(), null_mut()) }).map(|fd| Self(fd as _))
    }

    fn name(self, call: Naming) -> SocketAddr {
        // SAFETY: the call fills in the storage and its length.
        let named = unsafe { SockAddr::try_init(|to, length| Ok(call(self.0, to.cast(), length))) };
        named.unwrap().1.as_socket().unwrap()
    }

    pub fn local(self) -> SocketAddr {
        self.name(rdmacm().rgetsockname)
    }

    pub fn peer(self) -> SocketAddr {
        self.name(rdmacm().rgetpeername)
    }

    pub fn send(self, data: &[u8], flags: c_int) -> Result<usize, c_int> {
        // SAFETY: the length is the buffer's.
        checked(unsafe { rdmacm().rsend(self.0, data.as_ptr().cast(), data.len(), flags) })
    }

    pub fn receive(self, most: usize, flags: c_int) -> Result<Vec<u8>, c_int> {
        let mut data = vec![0; most];
        // SAFETY: the length is the buffer's.
        let length = unsafe { rdmacm().rrecv(self.0, data.as_mut_ptr().cast(), most, flags) };
        data.truncate(checked(length)?);
        Ok(data)
    }

    pub fn poll(self, events: c_short, timeout: c_int) -> Result<c_short, c_int> {
        let mut entry = libc::pollfd { fd: self.0, events, revents: 0 };
        // SAFETY: one entry is passed.
        checked(unsafe { rdmacm().rpoll(&mut entry, 1, timeout) }).map(|_| entry.revents)
    }

    pub fn set(self, (level, name): (c_int, c_int), value: c_int) -> Result<usize, c_int> {
        // SAFETY: the length is the value's.
        checked(unsafe { rdmacm().rsetsockopt(self.0, level, name, (&raw const value).cast(), 4) })
    }

    pub fn get(self, (level, name): (c_int, c_int)) -> Result<c_int, c_int> {
        let mut value = -1;
        // SAFETY: the length is the value's.
        let status =
            unsafe { rdmacm().rgetsockopt(self.0, level, name, (&raw mut value).cast(), &mut 4) };
        checked(status).map(|_| value)
    }

    pub fn shut_down(self, how: c_int) {
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { rdmacm().rshutdown(self.0, how) }, 0);
    }

    pub fn close(self) {
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { rdmacm().rclose(self.0) }, 0);
    }
}

/// Bytes with a period that no buffer's size shares.
pub fn noise(length: usize) -> Vec<u8> {
    (0..=250).collect::<Vec<u8>>().repeat(length / 251 + 1)[..length].to_vec()
}
