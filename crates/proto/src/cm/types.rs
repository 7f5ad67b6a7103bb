//! What goes into and comes out of the connection manager.

use std::net::SocketAddr;
use std::ops::{Deref, RangeInclusive};

use verbatim_wire::Route;
use verbatim_wire::mad::Mad;

use super::State;

/// The room for private data in a rejection.
pub(super) const REJ_DATA: usize = 148;

/// The local ACK time-out that Linux gives a RoCE path: about half a second.
pub const ACK_TIMEOUT_DEFAULT: u8 = 17;

/// A listener or one end of a connection. A manager never gives out the same id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u64);

#[derive(Clone, Debug)]
pub struct Config {
    pub guid: u64,
    /// The communication ids that this manager may use. No other on the host may share them.
    pub comm_ids: RangeInclusive<u32>,
    pub seed: u64,
}

/// A management datagram with its addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    pub route: Route,
    pub mad: Mad,
}

/// The kind of queue pair at the two ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    #[default]
    Rc,
    Uc,
    Xrc,
    /// No connection: the exchange only names a queue pair.
    Ud,
}

/// Whom to connect to.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub transport: Transport,
    /// The port space, such as 0x0106 for TCP's.
    pub space: u16,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// From this end to the other, with the path MTU.
    pub route: Route,
    pub ack_timeout: u8,
}

/// Enhanced connection establishment: options that only the vendor understands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ece {
    pub vendor: u32,
    pub options: u32,
}

/// What one end offers. In an event, the read depths are already as the receiver should use them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Params {
    pub qp: u32,
    /// Datagrams only.
    pub qkey: u32,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    /// For the other end's queue pair.
    pub rnr_retry_count: u8,
    pub flow_control: bool,
    pub srq: bool,
    pub ece: Ece,
}

/// The attributes for this end's queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Negotiated {
    pub transport: Transport,
    pub route: Route,
    pub local_qp: u32,
    pub remote_qp: u32,
    pub receive_psn: u32,
    pub send_psn: u32,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub ack_timeout: u8,
}

/// The peer's private data. The wire has no length for it, so it fills its message's room.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrivateData(pub(super) Box<[u8]>);

impl From<&[u8]> for PrivateData {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl Deref for PrivateData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub id: Id,
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// The event's id is new. It takes a place in the backlog until `take_request`.
    Request {
        listener: Id,
        local: SocketAddr,
        remote: SocketAddr,
        params: Params,
        private_data: PrivateData,
    },
    /// The peer accepted. Answer with `establish` or `reject`.
    Response {
        params: Params,
        private_data: PrivateData,
    },
    /// The passive side's connection is complete.
    Established,
    /// The answer to a request for datagrams. Status 0 is success.
    Resolved {
        status: u8,
        qp: u32,
        qkey: u32,
        private_data: PrivateData,
    },
    Rejected {
        reason: u16,
        private_data: PrivateData,
    },
    /// A request or a reply was never answered.
    TimedOut,
    Disconnected {
        timed_out: bool,
    },
    /// The queue pair may be used again.
    TimeWaitExit,
}

/// A connection, for display.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// `None` once destroyed.
    pub id: Option<Id>,
    pub state: State,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub negotiated: Negotiated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub sent: u64,
    pub resent: u64,
    /// Not sent, because the general services queue pair had long stopped taking any.
    pub discarded: u64,
    pub received: u64,
    pub duplicates: u64,
    /// Received for no connection, from the wrong address, or in the wrong state.
    pub unexpected: u64,
    /// Requests left for their senders to repeat.
    pub over_backlog: u64,
    pub stale: u64,
}
