//! A packet on its way, with its own copy of the payload.

use std::fmt;

use verbatim_proto::{Adapter, Cause, Incoming, Outgoing};
use verbatim_wire::mad::{GSI_QP, Mad};
use verbatim_wire::{Header, Operation, PacketError, Route, Syndrome};

use super::Arena;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Packet {
    pub route: Route,
    pub header: Header,
    pub payload: Vec<u8>,
}

impl Packet {
    pub fn copy_of(outgoing: &Outgoing<'_>, memory: &mut Arena) -> Self {
        let payload = memory.gather(outgoing.source);
        assert_eq!(payload.len(), outgoing.length, "the pieces of a payload add up to its length");
        Self { route: outgoing.path.route, header: outgoing.header, payload }
    }

    /// The bytes between the UDP header and the ICRC.
    pub fn emit(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.header.wire_length()];
        self.header.emit(self.payload.len(), &mut bytes);
        bytes.extend_from_slice(&self.payload);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }

    pub fn parse(route: Route, bytes: &[u8]) -> Result<Self, PacketError> {
        let (header, payload) = Header::parse(bytes)?;
        Ok(Self { route: Route { mtu: 0, ..route }, header, payload: payload.to_vec() })
    }

    /// What is left of it after a trip as RoCEv2.
    pub fn on_the_wire(&self) -> Self {
        Self::parse(self.route, &self.emit()).expect("an adapter sends only what it can parse")
    }

    pub fn incoming(&self) -> Incoming<'_, [u8]> {
        Incoming { route: &self.route, header: &self.header, payload: &self.payload }
    }

    pub fn deliver(&self, adapter: &mut Adapter, memory: &mut Arena) -> Result<(), Cause> {
        adapter.receive(&self.incoming(), memory)
    }

    pub fn operation(&self) -> Option<Operation> {
        self.header.opcode.meaning().map(|(_, operation, _)| operation)
    }

    /// What it says, if it is an acknowledgement.
    pub fn syndrome(&self) -> Option<Syndrome> {
        Syndrome::of(self.header.acknowledgement)
            .filter(|_| self.operation() == Some(Operation::Acknowledge))
    }
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Header { opcode, dest_qp, psn, flags, .. } = self.header;
        write!(f, "qp {dest_qp} psn {psn:#08x} ")?;
        if let (GSI_QP, Ok(mad)) = (dest_qp, Mad::parse(&self.payload)) {
            return write!(f, "{} {:#x}", mad.message.name(), mad.transaction);
        }
        match (self.syndrome(), opcode.meaning()) {
            (Some(syndrome), _) => write!(f, "{syndrome:?}"),
            (_, Some((service, operation, at))) => {
                let place = ["middle", "last", "first", "only"];
                let place = place[usize::from(at.first) * 2 + usize::from(at.last)];
                write!(
                    f,
                    "{service} {operation:?} {place}, {} B, flags {flags:#x}",
                    self.payload.len()
                )
            }
            _ => write!(f, "opcode {:#04x}", opcode.0),
        }
    }
}
