//! One end of a connection, and the messages that name it.

use std::fmt;
use std::net::SocketAddr;

use verbatim_wire::mad::{Drep, Mad, Message, Mra, Rej, Rtu, SidrRep, reason, subject};

use super::{CommId, Datagram, Id, Negotiated, REJ_DATA, Summary};

/// How long an MRA asks the peer to wait: about a minute, as on Linux.
const SERVICE_TIMEOUT: u8 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    ReqSent,
    ReqReceived,
    RepSent,
    RepReceived,
    Established,
    DreqSent,
    DreqReceived,
    SidrSent,
    SidrReceived,
    TimeWait,
    Closed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ReqSent | Self::SidrSent => "waiting for the peer to accept",
            Self::ReqReceived | Self::SidrReceived => "waiting for this end to accept",
            Self::RepSent => "accepted, and waiting for the peer to confirm",
            Self::RepReceived => "accepted, and waiting for this end to confirm",
            Self::Established => "established",
            Self::DreqSent => "waiting for the peer to disconnect",
            Self::DreqReceived => "disconnected by the peer",
            Self::TimeWait | Self::Closed => "over: rejected, abandoned or disconnected",
        })
    }
}

pub(super) struct Connection {
    /// `None` once the id is destroyed and the connection is closing by itself.
    pub owner: Option<Id>,
    pub state: State,
    pub local_id: CommId,
    /// 0 until the peer has named itself.
    pub remote_id: CommId,
    pub transaction: u64,
    pub service: u64,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub negotiated: Negotiated,
    /// The listener in whose backlog it waits.
    pub listener: Option<Id>,
    /// Whether the queue pairs may have exchanged packets.
    pub was_open: bool,
    /// The answer to repeat during time-wait.
    pub last_word: Option<Box<Message>>,
}

impl Connection {
    pub fn datagram(&self, message: impl Into<Message>) -> Datagram {
        Datagram { route: self.negotiated.route, mad: Mad::new(self.transaction, message) }
    }

    pub fn summary(&self) -> Summary {
        let &Self { owner: id, state, local, remote, negotiated, .. } = self;
        Summary { id, state, local, remote, negotiated }
    }

    pub fn mra(&self, subject: u8) -> Mra {
        let &Self { local_id, remote_id, .. } = self;
        Mra { local_id, remote_id, subject, service_timeout: SERVICE_TIMEOUT }
    }

    pub fn rtu(&self) -> Rtu {
        Rtu { local_id: self.local_id, remote_id: self.remote_id }
    }

    pub fn drep(&self) -> Drep {
        Drep { local_id: self.local_id, remote_id: self.remote_id }
    }

    pub fn rej(&self, reason: u16, private_data: [u8; REJ_DATA]) -> Rej {
        let subject = match self.state {
            State::ReqReceived => subject::REQ,
            State::RepReceived => subject::REP,
            _ => subject::OTHER,
        };
        let &Self { local_id, remote_id, .. } = self;
        Rej { local_id, remote_id, subject, reason, private_data, ..Rej::default() }
    }

    /// Withdraws a request. The peer finds it by this end's GUID and id, as its own may be unknown.
    pub fn withdrawal(&self, guid: u64) -> Rej {
        let mut rej = self.rej(reason::TIMEOUT, [0; REJ_DATA]);
        rej.information[..8].copy_from_slice(&guid.to_be_bytes());
        Rej { information_length: 8, ..rej }
    }

    pub fn sidr_rep(&self, status: u8) -> SidrRep {
        SidrRep { request_id: self.remote_id, service: self.service, status, ..SidrRep::default() }
    }
}
