//! iWARP as a link: it turns a queue pair's packets into DDP segments, and segments into packets.
//!
//! A queue pair on a stream has a path MTU of one byte, so its sequence numbers count bytes and a
//! segment may have any length. They never leave the process: what the stream has taken is
//! acknowledged here.
//!
//! A driver hands a [`Connection`] what arrives and what its queue pair sends. After either, it
//! writes out [`Connection::output`], calls [`Connection::settle`] and takes the [`Event`]s.

mod connection;
mod inbound;
mod opening;
mod outbound;
mod translator;

use std::time::Duration;

use verbatim_wire::iwarp::Fault;

pub use self::connection::Connection;
pub use self::opening::{Options, Terms};
pub use self::outbound::Carry;
use crate::cm::PrivateData;
use crate::{Cause, Memory, Source};

/// How long a peer may stay silent in the middle of a frame, or of opening or closing.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// The program's memory, for a link that keeps its bytes in buffers of its own.
pub trait StreamMemory: Memory {
    /// Lends `bytes` as the payload of a packet.
    fn lend<T>(bytes: &[u8], to: impl FnOnce(&Self::Payload) -> T) -> T;

    /// Adds the `length` bytes of `source` to `to`.
    fn append(&self, source: Source<'_>, length: usize, to: &mut Vec<u8>);
}

/// What the peer offers. Its read depths are already as this end should use them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub private_data: PrivateData,
}

/// Why a connection did not open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refused {
    Rejected(PrivateData),
    /// The stream ended before the reply.
    Closed,
    TimedOut,
    /// The reply made no sense, or the queue pair had gone.
    Invalid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Answer with `accept` or `reject`.
    Requested(Greeting),
    /// The queue pair is ready to send. The initiator gets the peer's reply.
    Established(Option<Greeting>),
    Refused(Refused),
    /// A terminate message was sent, with what more is known here, or one arrived.
    Terminated {
        fault: Fault,
        by_peer: bool,
        cause: Option<Cause>,
    },
    /// An established connection is over, and its queue pair is in the error state.
    Closed,
}
