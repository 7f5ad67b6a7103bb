//! Packet faults, at the seam between the protocol and the links.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use verbatim_fault::{Direction, Fault, Kind, Occasion, Siding, Wait, What, packet_name};
use verbatim_proto::{Cause, Full, Incoming, Medium, Outgoing, Path, Source, Time};
use verbatim_wire::mad::GSI_QP;
use verbatim_wire::{Header, Opcode, iwarp};

use crate::fabric::{Delivery, Fabric, Hold, Origin};
use crate::local::Name;
use crate::memory::{self, RawPayload};
use crate::reactor::Alarm;
use crate::system;
use crate::udp::Damage;
use crate::udp::Lingering;

/// The tables by queue pair start again at this size, so those of destroyed ones do not pile up.
const NOTES_MOST: usize = 1 << 16;

/// How soon a kept packet is offered again to a link that was full.
const RETRY: Duration = Duration::from_micros(500);

#[derive(Debug)]
struct Kept<Way> {
    way: Way,
    path: Path,
    header: Header,
    payload: Vec<u8>,
}

/// What a fabric has once any fault has been set.
#[derive(Debug)]
pub struct Impairment {
    /// Wakes the progress thread when a kept packet is due, or a fault starts or ends.
    pub(super) alarm: Alarm,
    /// Whether a packet fault was ever set. It stays, because a read that was asked for in pieces
    /// must be repeated in the same pieces.
    pub is_lossy: bool,
    pub(super) is_port_down: bool,
    pub(super) is_removed: bool,
    /// Each with the process that it is for, if its header does not say.
    outgoing: Siding<Kept<Option<Name>>>,
    incoming: Siding<Kept<Origin>>,
    /// Packets that the faults let pass and a full link refused, which do not count again.
    refused: FxHashMap<(u32, bool), Header>,
    /// The fault that last lost a packet of each queue pair that has heard nothing since.
    culprits: FxHashMap<u32, Kind>,
    /// Held while a delayed packet has yet to leave.
    lingering: Option<Lingering>,
}

enum Fate {
    Pass,
    Twice,
    Lost(Kind),
    Kept(Wait),
}

/// What becomes of a segment on an iWARP stream.
pub enum StreamFate {
    Wait(Time),
    End(iwarp::Fault),
}

fn is_reply(header: &Header) -> bool {
    header.opcode.meaning().is_some_and(|(_, operation, _)| operation.is_reply())
}

impl Impairment {
    pub(super) fn new(alarm: Alarm) -> Self {
        Self {
            alarm,
            is_lossy: false,
            is_port_down: false,
            is_removed: false,
            outgoing: Siding::default(),
            incoming: Siding::default(),
            refused: FxHashMap::default(),
            culprits: FxHashMap::default(),
            lingering: None,
        }
    }

    /// Why a queue pair hears nothing, if a fault of this process's is to blame.
    pub fn blame(&mut self, qp: u32) -> Option<Cause> {
        self.culprits.remove(&qp).map(|kind| Cause::Injected { fault: kind.into() })
    }

    pub(super) fn release(&mut self, is_over: impl Fn(&Fault) -> bool) {
        self.outgoing.release(&is_over);
        self.incoming.release(&is_over);
    }

    fn judge(&mut self, what: What, qp: u32, packet: &'static str, peer: IpAddr) -> Fate {
        let occasion = Occasion { what, qp: Some(qp), packet, peer: Some(peer) };
        let fate = match self.is_port_down {
            true => Fate::Lost(Kind::PortDown),
            false => super::choose(&occasion).map_or(Fate::Pass, fate),
        };
        if self.culprits.len() >= NOTES_MOST {
            self.culprits.clear();
        }
        match fate {
            Fate::Lost(kind) => self.culprits.insert(qp, kind),
            Fate::Kept(Wait::While(_)) => self.culprits.insert(qp, Kind::Hold),
            _ if what == What::Packet(Direction::In) => self.culprits.remove(&qp),
            _ => None,
        };
        fate
    }

    pub fn judge_on_stream(&mut self, header: &Header, peer: IpAddr) -> StreamFate {
        let fate = match header.opcode.is_acknowledgement() {
            true => Fate::Pass,
            false => self.judge(What::Segment, header.source_qp, packet_name(header, &[]), peer),
        };
        match fate {
            Fate::Lost(Kind::Corrupt) => StreamFate::End(iwarp::Fault::CRC),
            Fate::Lost(_) => StreamFate::End(iwarp::Fault::STREAM_LOST),
            Fate::Kept(Wait::Until(time)) => StreamFate::Wait(time),
            _ => StreamFate::Wait(Time::default()),
        }
    }

    fn set_alarm(&mut self) {
        self.alarm.by(self.outgoing.deadline());
        self.alarm.by(self.incoming.deadline());
        self.lingering = self.outgoing.deadline().map(|_| Lingering::new());
    }
}

fn fate(fault: Arc<Fault>) -> Fate {
    match fault.kind {
        Kind::Duplicate => Fate::Twice,
        Kind::Delay => Fate::Kept(Wait::Until(system::now() + fault.time)),
        Kind::Reorder => Fate::Kept(Wait::Overtaken(system::now() + fault.time)),
        Kind::Hold => Fate::Kept(Wait::While(fault)),
        kind => Fate::Lost(kind),
    }
}

fn park<Way>(siding: &mut Siding<Kept<Way>>, packet: Kept<Way>, wait: Wait) {
    let length = packet.payload.len();
    if !siding.park(packet, length, wait) {
        let most = verbatim_fault::SIDING_BYTES >> 20;
        let message = format_args!("faults keep {most} MiB of packets back, and lose any more");
        super::with(|faults, _| faults.reporter.say("siding", message));
    }
}

impl Fabric {
    /// Sends a packet as the faults see fit, `to` a chosen process or where its header says.
    #[cold]
    pub fn send_impaired(&mut self, to: Option<Name>, packet: &Outgoing<'_>) -> Result<(), Full> {
        let Some(mut impairment) = self.intake.impairment.take_if(|it| it.is_lossy) else {
            return self.transmit(to, packet);
        };
        let sent = self.impair(&mut impairment, to, packet);
        self.intake.impairment = Some(impairment);
        sent
    }

    fn impair(
        &mut self,
        impairment: &mut Impairment,
        to: Option<Name>,
        packet: &Outgoing<'_>,
    ) -> Result<(), Full> {
        let (&path, header) = (packet.path, packet.header);
        let sender = (header.source_qp, is_reply(&header));
        let bytes = if let Source::Bytes(bytes) = packet.source { bytes } else { &[] };
        let fate = if impairment.refused.remove(&sender) == Some(header) {
            Fate::Pass
        } else {
            let (name, peer) = (packet_name(&header, bytes), path.route.destination.ip());
            impairment.judge(What::Packet(Direction::Out), header.source_qp, name, peer)
        };
        match fate {
            Fate::Pass | Fate::Twice => {
                if self.transmit(to, packet).is_err() {
                    if impairment.refused.len() >= NOTES_MOST {
                        impairment.refused.clear();
                    }
                    impairment.refused.insert(sender, header);
                    return Err(Full);
                }
                if matches!(fate, Fate::Twice) {
                    let _ = self.transmit(to, packet);
                }
                impairment.outgoing.overtake();
            }
            Fate::Lost(kind) => self.lose(kind, packet),
            Fate::Kept(wait) => {
                let payload = memory::to_vec(packet);
                park(&mut impairment.outgoing, Kept { way: to, path, header, payload }, wait);
            }
        }
        self.send_due(impairment, Time::default());
        Ok(())
    }

    /// On shared memory a damaged packet just goes, as a wrong ICRC would make it.
    fn lose(&mut self, kind: Kind, packet: &Outgoing<'_>) {
        let header = packet.header;
        match (packet.path.medium, kind) {
            (Medium::Wire, Kind::Corrupt) => self.udp.sender.send_damaged(packet, Damage::Flip),
            (Medium::Wire, Kind::Truncate) => self.udp.sender.send_damaged(packet, Damage::Cut),
            (Medium::Local, _) if is_reply(&header) => {
                let (source_qp, dest_qp) = (header.dest_qp, header.source_qp);
                let cause = Cause::Injected { fault: kind.into() };
                self.explain(&Header { source_qp, dest_qp, ..header }, &cause.to_string());
            }
            _ => {}
        }
    }

    fn send_due(&mut self, impairment: &mut Impairment, now: Time) {
        let is_port_down = impairment.is_port_down;
        let mut send = |Kept { way, path, header, payload }: &Kept<Option<Name>>| {
            let (source, length) = (Source::Bytes(payload), payload.len());
            let packet = Outgoing { path, header: *header, source, length };
            // What its sender will repeat is not worth holding up the packets of others for.
            is_port_down || self.transmit(*way, &packet).is_ok() || header.opcode.is_reliable()
        };
        while let Some(taken) = impairment.outgoing.offer_due(now, &mut send) {
            if !taken {
                return impairment.alarm.by(Some(system::now() + RETRY));
            }
        }
        impairment.set_alarm();
    }

    /// Sends the kept packets that are due. Call [`Fabric::flush`] after it.
    pub(super) fn send_kept(&mut self, now: Time) {
        if let Some(mut impairment) = self.intake.impairment.take() {
            self.send_due(&mut impairment, now);
            self.intake.impairment = Some(impairment);
        }
    }
}

impl Delivery<'_> {
    /// As [`Delivery::offer`]. No packet counts as taken, so none earns its sender a grant.
    #[cold]
    pub fn offer_impaired(
        &mut self,
        packet: &Incoming<'_, RawPayload>,
        origin: Origin,
        hold: &mut Hold,
    ) -> Option<bool> {
        let (&route, &header) = (packet.route, packet.header);
        let Some(impairment) = self.intake.impairment.as_mut().filter(|it| it.is_lossy) else {
            return self.deliver(packet, origin, hold);
        };
        self.adapter.set_time(system::now());
        let fate = if hold.is_holding()
            || [Opcode::EXPLANATION, Opcode::SEGMENT].contains(&header.opcode)
        {
            Fate::Pass
        } else {
            let bytes = if header.dest_qp == GSI_QP { packet.payload.to_vec() } else { Vec::new() };
            let name = packet_name(&header, &bytes);
            impairment.judge(What::Packet(Direction::In), header.dest_qp, name, route.source.ip())
        };
        match fate {
            Fate::Pass | Fate::Twice => {
                impairment.incoming.overtake();
                self.deliver(packet, origin, hold)?;
                if matches!(fate, Fate::Twice) {
                    self.deliver(packet, origin, &mut Hold::default());
                }
            }
            Fate::Lost(kind) => {
                self.note_turned_away(Cause::Injected { fault: kind.into() }, header, origin)
            }
            Fate::Kept(wait) => {
                let (path, payload) = (Path { route, ..Path::default() }, packet.payload.to_vec());
                park(&mut impairment.incoming, Kept { way: origin, path, header, payload }, wait);
            }
        }
        self.deliver_kept(Time::default());
        Some(false)
    }

    /// Delivers the kept packets that are due.
    pub(super) fn deliver_kept(&mut self, now: Time) {
        let Some(mut impairment) = self.intake.impairment.take() else { return };
        let mut deliver = |Kept { way, path, header, payload }: &Kept<Origin>| {
            // SAFETY: the payload outlives the delivery.
            let payload = &unsafe { RawPayload::new(payload.as_ptr(), payload.len()) };
            if !impairment.is_port_down {
                let packet = Incoming { route: &path.route, header, payload };
                self.deliver(&packet, *way, &mut Hold::default());
            }
            true
        };
        while impairment.incoming.offer_due(now, &mut deliver).is_some() {}
        if let Some(due) = impairment.incoming.deadline() {
            impairment.alarm.by(Some(due));
        }
        self.intake.impairment = Some(impairment);
    }
}
