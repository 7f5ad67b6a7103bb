//! The seam between the protocol and the links. Every packet passes it, in each direction.

use verbatim_proto::{
    Access, Adapter, Cause, Direct, Full, Hop, Incoming, Link, Offer, Outgoing, Path, Payload,
    Remote, Source,
};
use verbatim_wire::mad::GSI_QP;
use verbatim_wire::{Header, MULTICAST_QP, Opcode};

use crate::cm::Cm;
use crate::local::{BLOCK_BITS, LocalLink, Name, PAYLOAD_MOST};
use crate::memory::{ProgramMemory, RawPayload};

/// The longest explanation taken from a peer.
const EXPLANATION_MOST: usize = 400;

/// The most packets of one batch whose fate is told.
const TURNED_AWAY_MOST: usize = 8;

#[derive(Debug, Default)]
pub struct Fabric {
    pub local: LocalLink,
}

impl Fabric {
    /// Finishes sending what the links have been given.
    #[inline]
    pub fn flush(&mut self) {
        self.local.flush();
    }

    /// Delivers some of what has arrived, and says whether there was any.
    #[inline]
    pub fn receive(&mut self, delivery: &mut Delivery<'_>) -> bool {
        self.local.receive(delivery)
    }

    /// Sends to a chosen process of this host.
    #[inline]
    pub fn send_to(&mut self, name: Name, packet: &Outgoing<'_>) -> Result<(), Full> {
        self.local.send(name, packet)
    }

    /// Tells a local sender why its request was turned away, if it is of this user: the reason may
    /// name addresses and ranges.
    pub fn explain(&mut self, about: &Header, explanation: &str) {
        let name = Name::of_qp(about.source_qp);
        if self.local.probe(name) == Ok(true) {
            let (dest_qp, source_qp) = (about.source_qp, about.dest_qp);
            let header =
                Header { opcode: Opcode::EXPLANATION, dest_qp, source_qp, ..Header::default() };
            let (source, length) = (Source::Bytes(explanation.as_bytes()), explanation.len());
            let _ =
                self.local.send(name, &Outgoing { path: &Path::default(), header, source, length });
        }
    }
}

impl Link for Fabric {
    #[inline]
    fn offer(&mut self, _path: &Path, dest_qp: u32) -> Offer {
        Offer { hop: Hop(dest_qp >> BLOCK_BITS), segment: PAYLOAD_MOST as u32, lossy: false }
    }

    #[inline]
    fn send(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        match packet.header.dest_qp {
            MULTICAST_QP => self.local.send_multicast(packet),
            number => self.send_to(Name::of_qp(number), packet),
        }
    }

    #[inline]
    fn copy_directly(
        &mut self,
        _path: &Path,
        qps: (u32, u32),
        access: Access,
        remote: Remote,
        local: Source<'_>,
    ) -> Direct {
        self.local.copy_directly(qps, (access, remote), local)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Local { same_user: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct TurnedAway {
    pub cause: Cause,
    pub header: Header,
    pub origin: Origin,
}

/// Where the links hand what they receive.
pub struct Delivery<'a> {
    pub adapter: &'a mut Adapter,
    pub cm: &'a mut Cm,
    pub turned_away: &'a mut Vec<TurnedAway>,
}

impl Delivery<'_> {
    /// A link that will not offer the packet again passes an error on to [`Delivery::turn_away`].
    #[inline]
    pub fn deliver(
        &mut self,
        packet: &Incoming<'_, RawPayload>,
        origin: Origin,
    ) -> Result<(), Cause> {
        if packet.header.opcode == Opcode::EXPLANATION
            && origin == (Origin::Local { same_user: true })
        {
            self.take_explanation(packet);
            return Ok(());
        }
        if packet.header.dest_qp == GSI_QP {
            return self.cm.receive(packet);
        }
        self.adapter.receive(packet, &mut ProgramMemory)
    }

    #[cold]
    fn take_explanation(&mut self, packet: &Incoming<'_, RawPayload>) {
        if packet.payload.length() <= EXPLANATION_MOST {
            // It will be printed, so it may hold nothing that a terminal would act on.
            let printable = |byte: &u8| byte.is_ascii_graphic() || *byte == b' ';
            let text =
                packet.payload.to_vec().into_iter().filter(printable).map(char::from).collect();
            self.adapter.explain(packet.header.dest_qp, packet.header.source_qp, text);
        }
    }

    #[cold]
    pub fn turn_away(&mut self, cause: Cause, header: &Header, origin: Origin) {
        let same_qp = |earlier: &TurnedAway| earlier.header.dest_qp == header.dest_qp;
        if cause != Cause::Duplicate
            && self.turned_away.len() < TURNED_AWAY_MOST
            && !self.turned_away.iter().any(same_qp)
        {
            self.turned_away.push(TurnedAway { cause, header: *header, origin });
        }
    }
}
