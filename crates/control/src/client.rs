//! Finding this user's processes, and asking them.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use crate::message::{GREETING, Request, Response, name_prefix};

/// How long the command line waits for a process.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// A device in a running process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    /// As the process itself knows it.
    pub pid: u32,
    /// Its abstract socket.
    pub name: String,
}

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error("it has ended")]
    Gone,
    #[error("it gave no answer in time; if it is stopped or in a debugger, let it continue")]
    TimedOut,
    #[error("it is another user's")]
    OtherUser,
    #[error("it runs another version of verbatim; use the one that started it")]
    OtherVersion,
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for AskError {
    fn from(error: io::Error) -> Self {
        use ErrorKind::*;
        match error.kind() {
            WouldBlock | TimedOut => Self::TimedOut,
            ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof => Self::Gone,
            _ => Self::Io(error),
        }
    }
}

impl Endpoint {
    /// Those of this user in this network namespace, by pid.
    pub fn all() -> io::Result<Vec<Self>> {
        let (table, prefix) = (std::fs::read("/proc/net/unix")?, name_prefix());
        let endpoint = |line: &str| {
            let name = line.split_once(" @")?.1;
            let pid = name.strip_prefix(&prefix)?.split_once('/')?.0.parse().ok()?;
            Some(Self { pid, name: name.into() })
        };
        let found: BTreeSet<_> =
            String::from_utf8_lossy(&table).lines().filter_map(endpoint).collect();
        Ok(found.into_iter().collect())
    }

    /// Gives up once the process has been silent for `patience`.
    pub fn ask(&self, request: &Request, patience: Duration) -> Result<Response, AskError> {
        let socket = self.connect(patience)?;
        // rustix's type for this cannot hold the pid 0 of a process in another pid namespace.
        let owner = getsockopt(&socket, PeerCredentials).map_err(io::Error::from)?.uid();
        if owner != rustix::process::geteuid().as_raw() {
            return Err(AskError::OtherUser);
        }
        let (mut reader, mut greeting) = (BufReader::new(&socket), Vec::new());
        reader.by_ref().take(GREETING.len() as u64).read_until(b'\n', &mut greeting)?;
        if greeting != GREETING.as_bytes() {
            return Err(if greeting.is_empty() { AskError::Gone } else { AskError::OtherVersion });
        }
        let line = serde_json::to_string(request).map_err(io::Error::from)? + "\n";
        let mut unsent = line.as_bytes();
        while !unsent.is_empty() {
            let sent = net::send(&socket, unsent, SendFlags::NOSIGNAL).map_err(io::Error::from)?;
            unsent = &unsent[sent..];
        }
        let response =
            serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_reader(reader));
        response.map_err(|error| {
            if error.is_data() { AskError::OtherVersion } else { io::Error::from(error).into() }
        })
    }

    fn connect(&self, patience: Duration) -> io::Result<UnixStream> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let socket = UnixStream::from(net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?);
        socket.set_read_timeout(Some(patience))?;
        // This also bounds `connect`, which waits while the backlog is full.
        socket.set_write_timeout(Some(patience))?;
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(self.name.as_bytes())?)?;
        Ok(socket)
    }
}
