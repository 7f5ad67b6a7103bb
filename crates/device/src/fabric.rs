//! The seam between the protocol and the links. Every packet passes it, in each direction.

mod delivery;
mod tap;

use verbatim_proto::{
    Access, Adapter, Direct, Full, Hop, Link, Medium, Offer, Outgoing, Path, Remote, Run, Source,
};
use verbatim_wire::{Header, MULTICAST_QP, Opcode};

pub use self::delivery::{Delivery, Hold, Intake, Origin, TurnedAway};
pub use self::tap::Tap;
use crate::cm::Cm;
use crate::counters::Direction::{Received, Sent};
use crate::local::{BLOCK_BITS, LocalLink, Name, PAYLOAD_MOST};
use crate::udp::UdpLink;
use crate::xrc::Xrc;

/// All of the wire is one hop: its only queue is the kernel's.
const WIRE: Hop = Hop(u32::MAX);

#[derive(Debug, Default)]
pub struct Fabric {
    pub local: LocalLink,
    pub udp: UdpLink,
    pub intake: Intake,
}

impl Fabric {
    /// Finishes sending what the links have been given.
    #[inline(always)]
    pub fn flush(&mut self) {
        self.local.flush();
        self.udp.flush();
    }

    /// Delivers some of what has arrived, and says whether there was any.
    #[inline(always)]
    pub fn receive(&mut self, adapter: &mut Adapter, cm: &mut Cm, xrc: &mut Xrc) -> bool {
        let mut delivery = Delivery { adapter, cm, xrc, intake: &mut self.intake };
        self.local.receive(&mut delivery) | self.udp.receive(&mut delivery, &mut self.local)
    }

    /// Sends to a chosen process of this host.
    #[inline]
    pub fn send_to(&mut self, name: Name, packet: &Outgoing<'_>) -> Result<(), Full> {
        self.send_impaired(Some(name), packet)
    }

    /// Gives a packet that is past the faults to its link, `to` a process or as its header says.
    #[inline]
    pub fn transmit(&mut self, to: Option<Name>, packet: &Outgoing<'_>) -> Result<(), Full> {
        match (packet.path.medium, packet.header.dest_qp) {
            (Medium::Wire, _) => self.udp.sender.send(packet),
            (Medium::Stream, _) => self.send_on_stream(packet),
            (Medium::Local, MULTICAST_QP) => self.send_to_group(packet),
            (Medium::Local, _) => {
                let name = to.unwrap_or_else(|| self.local.recipient(&packet.header));
                self.send_local(name, packet)
            }
        }
    }

    /// Whether capture or faults must see each packet, so that none may take a short cut.
    #[inline(always)]
    fn is_watched(&self) -> bool {
        self.intake.tap.is_some() | self.intake.impairment.is_some()
    }

    #[inline]
    fn is_lossy(&self) -> bool {
        self.intake.impairment.as_ref().is_some_and(|impairment| impairment.is_lossy)
    }

    #[inline]
    fn send_local(&mut self, name: Name, packet: &Outgoing<'_>) -> Result<(), Full> {
        match &mut self.intake.tap {
            None => self.local.send(name, packet),
            Some(tap) => tap.send_local(packet, || self.local.send(name, packet)),
        }
    }

    #[inline(never)]
    fn send_anywhere(&mut self, packet: Outgoing<'_>) -> Result<(), Full> {
        match self.intake.impairment {
            None => self.transmit(None, &packet),
            Some(_) if packet.path.medium == Medium::Stream => self.send_on_stream(&packet),
            Some(_) => self.send_impaired(None, &packet),
        }
    }

    /// Members on this host get it through shared memory, and others from the network.
    #[inline(never)]
    fn send_to_group(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        match &mut self.intake.tap {
            None => self.local.send_multicast(packet)?,
            Some(tap) => tap.send_local(packet, || self.local.send_multicast(packet))?,
        }
        if !packet.path.route.source.ip().is_loopback() {
            // Offering it again would repeat it here, so with no room it is lost.
            let _ = self.udp.sender.send(packet);
        }
        Ok(())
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
    fn offer(&mut self, path: &Path, dest_qp: u32) -> Offer {
        match path.medium {
            Medium::Local if self.is_lossy() => Offer {
                hop: Hop(dest_qp >> BLOCK_BITS),
                segment: path.route.mtu.into(),
                lossy: true,
            },
            Medium::Local => Offer {
                hop: Hop(dest_qp >> BLOCK_BITS),
                segment: PAYLOAD_MOST as u32,
                lossy: false,
            },
            Medium::Wire => Offer { hop: WIRE, segment: path.route.mtu.into(), lossy: true },
            Medium::Stream => self.offer_on_stream(dest_qp),
        }
    }

    /// Inlined, so that the usual packet goes from registers to its ring.
    #[inline(always)]
    fn send(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        if packet.path.medium == Medium::Local
            && !self.is_watched()
            && !packet.header.opcode.is_xrc()
            && packet.header.dest_qp != MULTICAST_QP
        {
            return match self.local.ring_to(packet.header.dest_qp >> BLOCK_BITS) {
                Some(ring) => {
                    ring.send(packet).map(|()| self.intake.counters.add(Sent, packet.length))
                }
                None => Ok(()),
            };
        }
        self.send_anywhere(*packet).map(|()| self.intake.counters.add(Sent, packet.length))
    }

    #[inline(always)]
    fn send_run(&mut self, path: &Path, dest_qp: u32, run: impl Run) {
        // Without a ring that is on its route, the first message goes the long way and sees to that.
        if path.medium == Medium::Local
            && !self.is_watched()
            && let Some(ring) = self.local.ring_to(dest_qp >> BLOCK_BITS)
            && ring.is_on(&path.route)
        {
            run.send_each(
                #[inline(always)]
                |packet| {
                    ring.write(packet, false)
                        .map(|()| self.intake.counters.add(Sent, packet.length))
                },
            );
        }
    }

    #[inline]
    fn copy_directly(
        &mut self,
        path: &Path,
        qps: (u32, u32),
        access: Access,
        remote: Remote,
        local: Source<'_>,
    ) -> Direct {
        match path.medium {
            Medium::Local if self.intake.tap.is_none() && !self.is_lossy() => {
                let outcome = self.local.copy_directly(qps, (access, remote), local);
                if outcome == Direct::Done {
                    // The peer does not hear of it, so its share is counted here.
                    let mut length = 0;
                    crate::memory::for_each_piece(local, |_, piece| length += piece);
                    self.intake.counters.add(Sent, length);
                    self.intake.counters.add(Received, length);
                }
                outcome
            }
            _ => Direct::Declined,
        }
    }
}
