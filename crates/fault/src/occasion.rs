//! The things that happen, on which a fault may fire.

use std::net::IpAddr;

use verbatim_proto::CompletionKind;
use verbatim_proto::cm::Signal;
use verbatim_settings::fault::{Direction, Fault, Kind, PACKETS, QpChoice};
use verbatim_wire::mad::{GSI_QP, Mad};
use verbatim_wire::{Header, Opcode, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum What {
    /// Its direction is `In` or `Out`.
    Packet(Direction),
    /// One is about to leave on an iWARP stream.
    Segment,
    Signal(Signal),
    ConnectionRequest,
    Call(&'static str),
    /// One was posted to a send queue.
    Request,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occasion {
    pub what: What,
    /// The number of this end's queue pair, if there is one in particular.
    pub qp: Option<u32>,
    /// From [`packet_name`] or [`request_name`].
    pub packet: &'static str,
    pub peer: Option<IpAddr>,
}

impl From<What> for Occasion {
    fn from(what: What) -> Self {
        Self { what, qp: None, packet: "", peer: None }
    }
}

impl Occasion {
    /// Whether the fault is about such occasions, whatever the time and the count.
    pub(crate) fn concerns(&self, Fault { kind, selector, .. }: &Fault) -> bool {
        let takes =
            |way| kind.is_for_packets() && [way, Direction::Both].contains(&selector.direction);
        let is_its_kind = match self.what {
            What::Packet(way) => takes(way),
            // TCP would repair these.
            What::Segment => {
                takes(Direction::Out)
                    && !matches!(kind, Kind::Drop | Kind::Duplicate | Kind::Reorder | Kind::Hold)
            }
            What::Signal(Signal::Doorbell) => *kind == Kind::LoseDoorbell,
            What::Signal(Signal::Interrupt) => *kind == Kind::LoseInterrupt,
            What::Signal(Signal::Completion) => *kind == Kind::LoseCompletion,
            What::ConnectionRequest => *kind == Kind::Reject,
            What::Call(name) => selector.call == Some(name),
            What::Request => *kind == Kind::FailCompletion,
        };
        let is_its_qp = |choice| match choice {
            QpChoice::Gsi => self.qp == Some(GSI_QP),
            QpChoice::Data => self.qp != Some(GSI_QP),
            QpChoice::Number(number) => self.qp == Some(number),
        };
        let is_its_packet =
            |name| self.packet == name || self.packet.split('.').next() == Some(name);
        is_its_kind
            && selector.qp.is_none_or(is_its_qp)
            && selector.packet.is_none_or(is_its_packet)
            && selector.peer.is_none_or(|peer| self.peer.map(|it| it.to_canonical()) == Some(peer))
    }
}

/// What `packet=` calls a packet. Only for queue pair 1 is the payload needed.
pub fn packet_name(header: &Header, payload: &[u8]) -> &'static str {
    use Operation::*;
    if header.dest_qp == GSI_QP {
        let message = Mad::parse(payload).ok().map(|mad| mad.message.name());
        let is_it = |name: &&str| message.is_some() && name.strip_prefix("cm.") == message;
        return PACKETS.iter().copied().find(is_it).unwrap_or("cm");
    }
    match header.opcode.meaning().map(|(_, operation, _)| operation) {
        Some(Send | SendWithImmediate | SendWithInvalidate) => "send",
        Some(Write | WriteWithImmediate) => "write",
        Some(ReadRequest) => "read.request",
        Some(ReadResponse) => "read.response",
        Some(CompareSwap | FetchAdd | AtomicWrite) => "atomic.request",
        Some(AtomicAcknowledge) => "atomic.response",
        Some(Flush) => "flush",
        // The syndrome of an ACK has zeros in the two bits below its top one.
        Some(Acknowledge) if header.acknowledgement >> 29 & 3 == 0 => "ack",
        Some(Acknowledge) => "nak",
        None if header.opcode == Opcode::CONGESTION => "cnp",
        None => "",
    }
}

/// What `packet=` calls a request of a send queue.
pub fn request_name(kind: CompletionKind) -> &'static str {
    use CompletionKind::*;
    match kind {
        Send => "send",
        Write => "write",
        Read => "read",
        CompareSwap | FetchAdd | AtomicWrite => "atomic",
        Flush => "flush",
        _ => "",
    }
}

impl std::fmt::Display for Occasion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let packet = self.packet;
        let (subject, toward) = match self.what {
            What::Packet(Direction::In) => (format!("an incoming {packet} packet"), "from"),
            What::Packet(_) | What::Segment => (format!("an outgoing {packet} packet"), "to"),
            What::Signal(signal) => (format!("the {signal}"), ""),
            What::ConnectionRequest => ("a connection request".into(), "from"),
            What::Call(name) => (name.into(), ""),
            What::Request => (format!("a posted {packet} request"), "to"),
        };
        f.write_str(&subject)?;
        self.qp.map_or(Ok(()), |qp| write!(f, " of queue pair {qp:#x}"))?;
        self.peer.map_or(Ok(()), |peer| write!(f, " {toward} {peer}"))
    }
}
