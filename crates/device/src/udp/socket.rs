//! UDP sockets, with the batching and the header fields that RoCEv2 needs.

use std::mem::size_of;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET, SOL_UDP};
use rustix::io::Result;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use verbatim_wire::{Gid, ROCE_PORT, Route};

use crate::system;

/// Asked for; the kernel gives at most `net.core.rmem_max` or `wmem_max`.
const BUFFER_BYTES: usize = 4 << 20;

/// Without it IPv6 packets with no UDP checksum, as RoCE devices send them, are dropped.
const UDP_NO_CHECK6_RX: i32 = 102;

/// One control message with an `int`, or with a shorter value.
#[derive(Clone, Copy)]
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    value: [u8; size_of::<usize>()],
}

impl Control {
    fn new(level: i32, kind: i32, bytes: &[u8]) -> Self {
        let cmsg_len = size_of::<libc::cmsghdr>() + bytes.len();
        let mut value = [0; size_of::<usize>()];
        value[..bytes.len()].copy_from_slice(bytes);
        Self { header: libc::cmsghdr { cmsg_len, cmsg_level: level, cmsg_type: kind }, value }
    }

    fn int(&self) -> i32 {
        i32::from_ne_bytes([self.value[0], self.value[1], self.value[2], self.value[3]])
    }
}

/// What one receive brought: packets of `segment` bytes, of which the last may be shorter.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub route: Route,
    pub source_port: u16,
    pub length: usize,
    pub segment: usize,
}

#[derive(Debug)]
pub struct UdpSocket {
    fd: OwnedFd,
    /// What it is bound to.
    pub address: Gid,
    pub interface: u32,
    pub port: u16,
}

impl UdpSocket {
    /// A socket that is not bound yet.
    pub fn new(address: Gid, interface: u32) -> Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        Ok(Self {
            fd: net::socket_with(family, SocketType::DGRAM, flags, None)?,
            address,
            interface,
            port: 0,
        })
    }

    /// `gid` and `port` as seen from this socket's interface.
    pub fn endpoint(&self, gid: Gid, port: u16) -> SocketAddr {
        match gid.ip() {
            IpAddr::V4(ip) => (ip, port).into(),
            // The kernel looks at the scope only where the address needs one.
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, self.interface).into(),
        }
    }

    pub fn bind(&mut self, port: u16) -> Result<()> {
        net::bind(&self.fd, &self.endpoint(self.address, port))?;
        self.port = SocketAddr::try_from(net::getsockname(&self.fd)?)?.port();
        Ok(())
    }

    /// Finds out, without sending anything, whether there is a route to `destination`.
    pub fn check_route(mut self, destination: Gid) -> Result<()> {
        self.bind(0)?;
        net::connect(&self.fd, &self.endpoint(destination, ROCE_PORT))
    }

    /// Binds port 4791 of the socket's address, beside this user's other processes.
    pub fn listen(mut self) -> Result<Self> {
        if self.address.is_multicast() {
            // Every member gets a copy, so other users may share it. On a unicast address this
            // option would let them take our packets.
            sockopt::set_socket_reuseaddr(&self.fd, true)?;
            if self.address.is_ipv4() {
                // Otherwise it also gets the group from networks where only others have joined.
                self.set(IPPROTO_IP, libc::IP_MULTICAST_ALL, &0)?;
            }
        } else {
            sockopt::set_socket_reuseport(&self.fd, true)?;
        }
        sockopt::set_socket_recv_buffer_size(&self.fd, BUFFER_BYTES)?;
        // Older kernels lack it, and deliver packets singly.
        let _ = self.set(SOL_UDP, libc::UDP_GRO, &1);
        let options: &[_] = if self.address.is_ipv4() {
            &[(IPPROTO_IP, libc::IP_RECVTOS), (IPPROTO_IP, libc::IP_RECVTTL)]
        } else {
            &[
                (IPPROTO_IPV6, libc::IPV6_RECVTCLASS),
                (IPPROTO_IPV6, libc::IPV6_RECVHOPLIMIT),
                (SOL_UDP, UDP_NO_CHECK6_RX),
            ]
        };
        options.iter().try_for_each(|&(level, option)| self.set(level, option, &1))?;
        self.bind(ROCE_PORT).map(|()| self)
    }

    /// Joins the group that the socket is bound to, on one interface.
    pub fn join(&self, interface: u32) -> Result<()> {
        match self.address.ip() {
            IpAddr::V4(group) => {
                let any = std::net::Ipv4Addr::UNSPECIFIED;
                sockopt::set_ip_add_membership_with_ifindex(&self.fd, &group, &any, interface)
            }
            IpAddr::V6(group) => sockopt::set_ipv6_add_membership(&self.fd, &group, interface),
        }
    }

    /// Prepares a socket that only sends. It stays unconnected and never fragments, because then
    /// the kernel numbers the IPv4 packets of each call from 0, which the ICRC must foresee.
    pub fn for_sending(self, loops_multicast: bool) -> Result<Self> {
        let loops = i32::from(loops_multicast);
        if self.address.is_ipv4() {
            self.set(IPPROTO_IP, libc::IP_MTU_DISCOVER, &libc::IP_PMTUDISC_DO)?;
            self.set(IPPROTO_IP, libc::IP_MULTICAST_LOOP, &loops)?;
        } else {
            self.set(IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, &libc::IPV6_PMTUDISC_DO)?;
            self.set(IPPROTO_IPV6, libc::IPV6_MULTICAST_LOOP, &loops)?;
            self.set(IPPROTO_IPV6, libc::IPV6_MULTICAST_IF, &self.interface)?;
        }
        sockopt::set_socket_send_buffer_size(&self.fd, BUFFER_BYTES)?;
        sockopt::set_socket_recv_buffer_size(&self.fd, 0)?;
        Ok(self)
    }

    /// Has `program` choose which socket of the port gets each packet.
    pub fn steer(&self, program: &[libc::sock_filter]) -> Result<()> {
        let program =
            libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
        self.set(SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, &program)
    }

    fn set<T>(&self, level: i32, option: i32, value: &T) -> Result<()> {
        let arguments = [
            self.raw(),
            level as usize,
            option as usize,
            &raw const *value as usize,
            size_of::<T>(),
            0,
        ];
        // SAFETY: the kernel only reads `value`, whose size is given, and what it points to.
        unsafe { system::call(libc::SYS_setsockopt, arguments) }.map(drop)
    }

    fn raw(&self) -> usize {
        self.fd.as_raw_fd() as usize
    }

    /// Sends `packets`, cut at every `segment` bytes, to port 4791.
    pub fn send(&self, route: &Route, packets: &[u8], segment: usize) -> Result<()> {
        let (level, class, hops) = if self.address.is_ipv4() {
            (IPPROTO_IP, libc::IP_TOS, libc::IP_TTL)
        } else {
            (IPPROTO_IPV6, libc::IPV6_TCLASS, libc::IPV6_HOPLIMIT)
        };
        let mut controls = arrayvec::ArrayVec::<Control, 3>::new();
        if packets.len() > segment {
            controls.push(Control::new(
                SOL_UDP,
                libc::UDP_SEGMENT,
                &(segment as u16).to_ne_bytes(),
            ));
        }
        if route.traffic_class != 0 {
            controls.push(Control::new(
                level,
                class,
                &i32::from(route.traffic_class).to_ne_bytes(),
            ));
        }
        if let Some(limit) = route.chosen_hop_limit() {
            controls.push(Control::new(level, hops, &i32::from(limit).to_ne_bytes()));
        }
        let mut piece =
            libc::iovec { iov_base: packets.as_ptr().cast_mut().cast(), iov_len: packets.len() };
        // SAFETY: the message points only to live values, with their sizes, which the kernel reads.
        unsafe {
            self.endpoint(route.destination, ROCE_PORT).with_sockaddr(|name, length| {
                let message = message((name.cast_mut().cast(), length), &mut piece, &mut controls);
                system::call(
                    libc::SYS_sendmsg,
                    [self.raw(), &raw const message as usize, 0, 0, 0, 0],
                )
            })
        }
        .map(drop)
    }

    pub fn receive(&self, buffer: &mut [u8]) -> Result<Arrival> {
        let mut piece = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let (mut controls, mut name) =
            ([Control::new(0, 0, &[]); 3], [0u8; size_of::<libc::sockaddr_in6>()]);
        let mut message =
            message((name.as_mut_ptr().cast(), name.len() as u32), &mut piece, &mut controls);
        // SAFETY: the message points only to live buffers, with their sizes.
        let length = unsafe {
            system::call(libc::SYS_recvmsg, [self.raw(), &raw mut message as usize, 0, 0, 0, 0])
        }?;

        // Both kinds of address have the port at byte 2; the IP address is at 4 or at 8.
        let source = if self.address.is_ipv4() {
            IpAddr::from([name[4], name[5], name[6], name[7]])
        } else {
            IpAddr::V6(Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|index| name[8 + index])))
        };
        let mut route =
            Route { source: source.into(), destination: self.address, ..Route::default() };
        let mut segment = length;
        for control in &controls {
            match (control.header.cmsg_level, control.header.cmsg_type) {
                (SOL_UDP, libc::UDP_GRO) => segment = control.int() as usize,
                (IPPROTO_IP, libc::IP_TOS) => route.traffic_class = control.value[0],
                (IPPROTO_IPV6, libc::IPV6_TCLASS) => route.traffic_class = control.int() as u8,
                (IPPROTO_IP, libc::IP_TTL) | (IPPROTO_IPV6, libc::IPV6_HOPLIMIT) => {
                    route.hop_limit = control.int() as u8
                }
                _ => {}
            }
        }
        Ok(Arrival {
            route,
            source_port: u16::from_be_bytes([name[2], name[3]]),
            length,
            segment: segment.max(1),
        })
    }
}

fn message(
    name: (*mut libc::c_void, u32),
    piece: &mut libc::iovec,
    controls: &mut [Control],
) -> libc::msghdr {
    libc::msghdr {
        msg_name: name.0,
        msg_namelen: name.1,
        msg_iov: piece,
        msg_iovlen: 1,
        msg_control: controls.as_mut_ptr().cast(),
        msg_controllen: size_of_val(controls),
        msg_flags: 0,
    }
}

impl AsFd for UdpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
