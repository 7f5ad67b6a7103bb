//! Why a call on an id was refused.

use std::net::{IpAddr, SocketAddr};

use super::State;
use crate::ErrorKind;

/// Linux's number, for an error that only this interface gives.
const EADDRNOTAVAIL: i32 = 99;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::EnumCount)]
pub enum Error {
    #[error("private_data_len is {length}, but this message has room for {limit}; send less")]
    PrivateDataTooLong { length: usize, limit: usize },
    #[error("the id is already listening or has been connected; make a new one")]
    InUse,
    #[error("the id has no connection and no request; connect it, or use the id of a request")]
    NotConnected,
    #[error("the connection is {0}; follow the id's events to see what it can do next")]
    WrongState(State),
    #[error("the id {is}, which is the wrong time; this call needs {needs}")]
    OutOfOrder { is: &'static str, needs: &'static str },
    #[error("this call needs a {needs} id; create the id in another port space")]
    WrongTransport { needs: &'static str },
    #[error("another id on this host has {0}, or an address that overlaps it; choose another port")]
    AddressInUse(SocketAddr),
    #[error("{0} is not an address of this host; use one that ibv_devinfo -v lists as a GID")]
    NotOurAddress(IpAddr),
    #[error("the id is bound to {local}, of another IP version than {remote}; use one version")]
    MixedFamilies { local: SocketAddr, remote: SocketAddr },
    #[error("this host has no route to {0}; check the address and `ip route`")]
    NoRoute(IpAddr),
    #[error("the id has not joined {0}; pass the address that it joined")]
    NotJoined(IpAddr),
    #[error("every ephemeral port on this host is taken; destroy some ids, or choose a port")]
    NoPortLeft,
    #[error("two million connections are open or just closed; destroy some ids, and wait a second")]
    Exhausted,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::AddressInUse(_) => ErrorKind::AddressInUse,
            Self::NotOurAddress(_) | Self::NotJoined(_) | Self::NoPortLeft => {
                ErrorKind::Os(EADDRNOTAVAIL)
            }
            Self::NoRoute(_) => ErrorKind::Unreachable,
            Self::Exhausted => ErrorKind::NoRoom,
            _ => ErrorKind::Invalid,
        }
    }
}
