//! A descriptor that one user's processes share under a name, for as long as any of them holds it.
//!
//! The listening socket is handed on with it. So any member can admit a newcomer, none is special,
//! and the kernel frees the name when the last has gone.

use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{SocketAddrUnix, SocketFlags, accept_with};

use super::names;
use super::socket::{Greeting, PeerSocket};

/// How long a newcomer waits for members, all of which may be stopped.
const PATIENCE: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

#[derive(Debug)]
pub struct Meeting {
    pub listener: OwnedFd,
    pub shared: OwnedFd,
}

fn address(name: &str) -> Result<SocketAddrUnix> {
    let user = rustix::process::geteuid().as_raw();
    SocketAddrUnix::new_abstract_name(format!("verbatim/{name}/{user}").as_bytes())
}

impl Meeting {
    /// `EADDRINUSE` says that there is one already.
    pub fn found(name: &str, shared: OwnedFd) -> Result<Self> {
        Ok(Self { listener: names::listen(&address(name)?)?, shared })
    }

    /// Waits for a member, which may be this process's own thread. `None` if there is no meeting.
    pub fn join(name: &str) -> Result<Option<Self>> {
        let joined = names::connect(&address(name)?).and_then(|socket| {
            let socket = PeerSocket::new(socket);
            if !socket.same_user {
                return Err(Errno::ACCESS);
            }
            Ok(Self { listener: receive(&socket)?, shared: receive(&socket)? })
        });
        match joined {
            Err(Errno::CONNREFUSED | Errno::CONNRESET) => Ok(None),
            joined => joined.map(Some),
        }
    }

    /// Serves the newcomers that are waiting.
    pub fn admit(&self) {
        let accept =
            || accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK).ok();
        for socket in std::iter::from_fn(accept).take(4096).map(PeerSocket::new) {
            if socket.same_user {
                let _ = socket.greet(self.listener.as_fd()).and(socket.greet(self.shared.as_fd()));
            }
        }
    }
}

fn receive(socket: &PeerSocket) -> Result<OwnedFd> {
    retry_on_intr(|| poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&PATIENCE)))?;
    match socket.take_greeting()? {
        Greeting::Ring(fd) => Ok(fd),
        Greeting::NotYet => Err(Errno::TIMEDOUT),
        Greeting::OtherVersion => Err(Errno::PROTO),
    }
}
