//! The socket beside each ring: it passes the ring, carries wake-ups, and reveals a death.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::segment::HELLO;

const AT_ONCE: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

#[derive(Debug)]
pub struct PeerSocket {
    fd: OwnedFd,
    /// 0 if the peer is in a pid namespace that we cannot see.
    pub pid: i32,
    pub same_user: bool,
}

pub enum Greeting {
    NotYet,
    Ring(OwnedFd),
    OtherVersion,
}

impl PeerSocket {
    pub fn new(fd: OwnedFd) -> Self {
        let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
        let mut length = size_of_val(&peer) as libc::socklen_t;
        let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
        // SAFETY: `peer` has the length given. rustix's type for it cannot hold a pid of 0.
        unsafe {
            libc::getsockopt(fd.as_raw_fd(), level, option, (&raw mut peer).cast(), &mut length)
        };
        Self { fd, pid: peer.pid, same_user: peer.uid == rustix::process::geteuid().as_raw() }
    }

    pub fn greet(&self, ring: BorrowedFd<'_>) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, rights) = (SendAncillaryBuffer::new(&mut space), [ring]);
        control.push(SendAncillaryMessage::ScmRights(&rights));
        net::sendmsg(&self.fd, &[IoSlice::new(HELLO)], &mut control, AT_ONCE).map(drop)
    }

    /// With no descriptor free it fails with `EMFILE`, and leaves the greeting for another try.
    pub fn take_greeting(&self) -> Result<Greeting> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, mut text) = (RecvAncillaryBuffer::new(&mut space), [0; 64]);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC | RecvFlags::PEEK;
        let message =
            match net::recvmsg(&self.fd, &mut [IoSliceMut::new(&mut text)], &mut control, flags) {
                Err(Errno::AGAIN) => return Ok(Greeting::NotYet),
                message => message?,
            };
        let ring = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut rights)) => rights.next(),
            _ => None,
        };
        match ring {
            _ if message.bytes == 0 => Err(Errno::CONNRESET),
            _ if &text[..message.bytes] != HELLO => Ok(Greeting::OtherVersion),
            Some(ring) => {
                net::recv(&self.fd, &mut text, RecvFlags::DONTWAIT).map(|_| Greeting::Ring(ring))
            }
            None if message.flags.contains(ReturnFlags::CTRUNC) => Err(Errno::MFILE),
            None => Err(Errno::PROTO),
        }
    }

    pub fn wake_peer(&self) {
        // With the socket full a wake-up is pending, and with the peer gone none is needed.
        let _ = net::send(&self.fd, &[0], AT_ONCE);
    }

    /// Takes a wake-up. False if the peer has gone.
    pub fn take_wake_up(&self) -> bool {
        matches!(
            net::recv(&self.fd, &mut [0; 1], RecvFlags::DONTWAIT),
            Ok((1, _)) | Err(Errno::AGAIN)
        )
    }
}

impl AsFd for PeerSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
