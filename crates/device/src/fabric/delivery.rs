//! Where the links hand what they receive.

use std::collections::BTreeMap;
use std::time::Duration;

use verbatim_proto::{Adapter, Cause, Incoming, Payload, Time};
use verbatim_wire::mad::GSI_QP;
use verbatim_wire::{Gid, Header, Opcode};

use super::Tap;
use crate::cm::Cm;
use crate::counters::{Counters, Direction};
use crate::faults::Impairment;
use crate::iwarp::Streams;
use crate::memory::{ProgramMemory, RawPayload};
use crate::xrc::Xrc;
use crate::{record, system};

/// The longest explanation taken from a peer.
const EXPLANATION_MOST: usize = 400;

/// The most packets of one batch that are followed up, for each reason to.
const NOTES_MOST: usize = 8;

/// The two ECN bits of the traffic class, as a congested router leaves them.
const CONGESTED: u8 = 3;

/// With this many completions unpolled, a program that has no receive posted is merely behind.
const BEHIND: usize = 8;

/// An unreliable packet waits this long for such a program, as a lossless fabric would make it.
/// Then it is dropped, and the link's other queue pairs go undisturbed for `RESPITE`.
const HOLD: Duration = Duration::from_millis(100);
const RESPITE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Local { same_user: bool },
    Wire,
}

#[derive(Clone, Copy, Debug)]
pub struct TurnedAway {
    pub cause: Cause,
    pub header: Header,
    pub origin: Origin,
}

/// What is known about arrivals besides what the adapter made of them.
#[derive(Debug, Default)]
pub struct Intake {
    /// The addresses on which this process takes packets from the wire.
    pub exposed: Vec<Gid>,
    /// Packets dropped so far, by reason.
    pub drops: BTreeMap<&'static str, u64>,
    /// Whether any of the following waits to be followed up.
    pub has_notes: bool,
    pub turned_away: Vec<TurnedAway>,
    /// Queue pairs whose packets were marked as having met congestion.
    pub congested: Vec<u32>,
    /// The sender of a packet with a wrong ICRC.
    pub garbled_from: Option<Gid>,
    /// An address to expose, since an XRC target of another process's is connected through it.
    pub to_expose: Option<Gid>,
    pub tap: Option<Box<Tap>>,
    pub streams: Streams,
    pub impairment: Option<Box<Impairment>>,
    pub counters: Counters,
}

/// A link's record of making its next packet wait for a receive.
#[derive(Debug, Default)]
pub struct Hold {
    since: Option<Time>,
    not_before: Time,
}

impl Hold {
    pub fn is_holding(&self) -> bool {
        self.since.is_some()
    }

    fn goes_on(&mut self) -> bool {
        let now = system::now();
        if now - *self.since.get_or_insert(now) > HOLD {
            self.not_before = now + RESPITE;
        }
        now >= self.not_before
    }
}

pub struct Delivery<'a> {
    pub adapter: &'a mut Adapter,
    pub cm: &'a mut Cm,
    pub xrc: &'a mut Xrc,
    pub intake: &'a mut Intake,
}

impl Delivery<'_> {
    /// Says whether the packet was taken, or `None` if the link should offer it again later.
    #[inline(always)]
    pub fn offer(
        &mut self,
        packet: &Incoming<'_, RawPayload>,
        origin: Origin,
        hold: &mut Hold,
    ) -> Option<bool> {
        match self.intake.impairment {
            None => self.deliver(packet, origin, hold),
            Some(_) => self.offer_impaired(packet, origin, hold),
        }
    }

    /// As [`Delivery::offer`], for a packet that is past the faults.
    #[inline(always)]
    pub fn deliver(
        &mut self,
        packet: &Incoming<'_, RawPayload>,
        origin: Origin,
        hold: &mut Hold,
    ) -> Option<bool> {
        let header = packet.header;
        let from_wire = origin == Origin::Wire || header.has(Header::FORWARDED);
        if from_wire
            && origin != Origin::Wire
            && !self.intake.exposed.contains(&packet.route.destination)
        {
            self.count_from_wire("port_closed");
            if self.xrc.expects(packet) {
                (self.intake.to_expose, self.intake.has_notes) =
                    (Some(packet.route.destination), true);
            }
            hold.since = None;
            return Some(false);
        }
        let origin = if from_wire { Origin::Wire } else { origin };
        let outcome = match header.dest_qp {
            GSI_QP => self.cm.receive(packet),
            _ => self.adapter.receive(packet, &mut ProgramMemory),
        };
        let taken = match outcome {
            Ok(()) => true,
            Err(cause) => self.turn_away(cause, packet, origin, hold)?,
        };
        if from_wire && taken && packet.route.traffic_class & CONGESTED == CONGESTED {
            self.note_congestion(header);
        }
        self.intake.counters.add(Direction::Received, packet.payload.length());
        hold.since = None;
        Some(taken)
    }

    #[cold]
    fn turn_away(
        &mut self,
        mut cause: Cause,
        packet: &Incoming<'_, RawPayload>,
        origin: Origin,
        hold: &mut Hold,
    ) -> Option<bool> {
        let header = *packet.header;
        if header.opcode == Opcode::SEGMENT && origin != Origin::Wire {
            // One that follows its connection's end is routine.
            return Some(self.take_segment(packet));
        }
        // XRC targets are in no table of the adapter's, so other traffic pays nothing for them.
        if let (Cause::NoSuchQp { .. }, Some(srq)) = (cause, header.xrc_srq()) {
            match self.xrc.deliver(srq, packet, self.adapter) {
                Ok(()) => return Some(true),
                Err(refused) => cause = refused,
            }
        }
        if header.opcode == Opcode::EXPLANATION && origin == (Origin::Local { same_user: true }) {
            self.take_explanation(packet);
            return Some(false);
        }
        let could_wait = cause == Cause::NoReceive && !header.opcode.is_reliable();
        if could_wait && self.adapter.receive_backlog(header.dest_qp) >= BEHIND && hold.goes_on() {
            return None;
        }
        self.note_turned_away(cause, header, origin);
        Some(false)
    }

    pub fn note_turned_away(&mut self, cause: Cause, header: Header, origin: Origin) {
        match origin {
            Origin::Wire => self.count_from_wire(cause.into()),
            Origin::Local { .. } => self.count(cause.into()),
        }
        let noted = &mut self.intake.turned_away;
        let is_new = noted.iter().all(|earlier| earlier.header.dest_qp != header.dest_qp);
        if cause != Cause::Duplicate && noted.len() < NOTES_MOST && is_new {
            noted.push(TurnedAway { cause, header, origin });
            self.intake.has_notes = true;
        }
    }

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
    fn note_congestion(&mut self, header: &Header) {
        let congested = &mut self.intake.congested;
        if header.opcode != Opcode::CONGESTION
            && congested.len() < NOTES_MOST
            && !congested.contains(&header.dest_qp)
        {
            congested.push(header.dest_qp);
            self.intake.has_notes = true;
        }
    }

    #[cold]
    pub fn count(&mut self, reason: &'static str) {
        *self.intake.drops.entry(reason).or_default() += 1;
    }

    #[cold]
    pub fn count_from_wire(&mut self, reason: &'static str) {
        self.count(reason);
        record::dropped(reason);
    }

    #[cold]
    pub fn drop_garbled(&mut self, source: Gid) {
        self.count_from_wire("wrong_icrc");
        (self.intake.garbled_from, self.intake.has_notes) = (Some(source), true);
    }
}
