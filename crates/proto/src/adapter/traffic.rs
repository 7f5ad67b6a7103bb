//! Packets in, packets out, and timers.

use std::collections::VecDeque;

use verbatim_wire::{Header, MULTICAST_QP, Opcode, Operation, Position, Service};

use super::Adapter;
use crate::qp::Turn;
use crate::{Access, Cause, Grant, Hop, Incoming, Link, Memory, Outgoing, QpId, Source, Time};

/// One call to `transmit` gives each hop this many turns, so that it never runs long.
const TURNS_PER_CALL: usize = 16;

const ANY_OPCODE: u8 = 0xff;

impl Adapter {
    /// Handles a packet, or says why it was turned away. Replies leave with the next `transmit`.
    ///
    /// An unreliable packet that finds [`Cause::NoReceive`] leaves no trace, and may be offered again.
    #[inline(always)]
    pub fn receive<M: Memory>(
        &mut self,
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
    ) -> Result<(), Cause> {
        // The same code, compiled apart for the commonest packets with all that they imply known.
        match packet.header.opcode {
            Opcode::ACKNOWLEDGE => self.receive_as::<M, { Opcode::ACKNOWLEDGE.0 }>(packet, memory),
            Opcode::SEND_ONLY => self.receive_as::<M, { Opcode::SEND_ONLY.0 }>(packet, memory),
            Opcode::WRITE_ONLY => self.receive_as::<M, { Opcode::WRITE_ONLY.0 }>(packet, memory),
            _ => self.receive_as::<M, ANY_OPCODE>(packet, memory),
        }
    }

    #[inline(never)]
    fn receive_as<M: Memory, const OPCODE: u8>(
        &mut self,
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
    ) -> Result<(), Cause> {
        let opcode = if OPCODE == ANY_OPCODE { packet.header.opcode } else { Opcode(OPCODE) };
        let (Some(meaning), Some(&id)) =
            (opcode.meaning(), self.numbers.get(packet.header.dest_qp))
        else {
            return self.receive_unusual(packet, memory);
        };
        let qp = &mut self.qps[id.0 as usize];
        let result = qp.receive(meaning, packet, memory, &mut self.shared);
        if !qp.touched && (qp.responder.has_output() || qp.requester.has_output()) {
            qp.touched = true;
            self.touched.push(id);
        }
        result
    }

    #[cold]
    fn receive_unusual<M: Memory>(
        &mut self,
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
    ) -> Result<(), Cause> {
        let (opcode, number) = (packet.header.opcode, packet.header.dest_qp);
        let nobody = Cause::NoSuchQp { number };
        match opcode.meaning() {
            Some(meaning @ (Service::Ud, ..)) if number == MULTICAST_QP => {
                self.receive_multicast(meaning, packet, memory).then_some(()).ok_or(nobody)
            }
            Some(_) => Err(nobody),
            None if opcode == Opcode::CONGESTION => {
                let id = self.find_qp(number).ok_or(nobody)?;
                let qp = &mut self.qps[id.0 as usize];
                let (actual, expected) = (packet.route.source, qp.context.path.route.destination);
                if actual != expected {
                    return Err(Cause::WrongSource { actual, expected });
                }
                qp.requester.on_congestion();
                Ok(())
            }
            None => Err(Cause::UnknownOpcode { opcode: opcode.0 }),
        }
    }

    /// Whether any member took the datagram.
    fn receive_multicast<M: Memory>(
        &mut self,
        meaning: (Service, Operation, Position),
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
    ) -> bool {
        let mut taken = false;
        for id in self.groups.get(&packet.route.destination).into_iter().flatten() {
            let member = &mut self.qps[id.0 as usize];
            taken |= member.receive(meaning, packet, memory, &mut self.shared).is_ok();
        }
        taken
    }

    /// How many completions the program has yet to poll where a queue pair's receives complete.
    pub fn receive_backlog(&self, number: u32) -> usize {
        self.find_qp(number).map_or(0, |id| self.completions_waiting(self.qp_spec(id).receive_cq))
    }

    /// Tells the peer of a connected queue pair that its packets meet congestion.
    pub fn notify_congestion(&self, number: u32, link: &mut impl Link) {
        let Some(context) = self.find_qp(number).map(|id| &self.qps[id.0 as usize].context) else {
            return;
        };
        if context.spec.service != Service::Ud {
            let header = context.header(Operation::Acknowledge, Position::ONLY, 0);
            let header = Header { opcode: Opcode::CONGESTION, ..header };
            let (source, length) = (Source::Bytes(&[0; 16]), 16);
            // The next marked packet brings another chance.
            let _ = link.send(&Outgoing { path: &context.path, header, source, length });
        }
    }

    /// Keeps what the peer said about turning a request away, for the error that may follow.
    pub fn explain(&mut self, number: u32, peer_qp: u32, explanation: String) {
        if let Some(id) = self.find_qp(number) {
            let context = &mut self.qps[id.0 as usize].context;
            if context.attributes.dest_qp == peer_qp {
                // The first refusal is the cause; those that follow are its effects.
                context.explanation.get_or_insert(explanation);
            }
        }
    }

    /// Lets the peer of a queue pair copy to and from a region by itself, as far as requests
    /// could, until [`Event::Revoke`](crate::Event::Revoke).
    pub fn grant(&mut self, number: u32, key: u32) -> Option<Grant> {
        let id = self.find_qp(number)?;
        let qp = &mut self.qps[id.0 as usize];
        let (attributes, entry) = (&qp.context.attributes, self.shared.keys.get_mut(key)?);
        let region = entry.region;
        let plain = entry.window.is_none() && region.is_present();
        if !plain || !attributes.state.receives() || region.pd != qp.context.spec.pd {
            return None;
        }
        let mut access = attributes.access & region.access;
        if attributes.max_dest_rd_atomic == 0 {
            access -= Access::REMOTE_READ;
        }
        let source_qp = attributes.dest_qp;
        (entry.granted, qp.context.granted) = (true, true);
        qp.responder.note_granted();
        Some(Grant { source_qp, access, iova: region.iova, span: region.span })
    }

    /// Starts sending what was posted to a queue pair.
    #[inline]
    pub fn ring_doorbell(&mut self, id: QpId, link: &mut impl Link) {
        // Short messages leave here, without the cost of a whole turn.
        let qp = &mut self.qps[id.0 as usize];
        if self.turns.is_empty() && qp.requester.send_run(link, &qp.context, &mut self.shared) {
            return;
        }
        self.serve(id, link);
        if !self.turns.is_empty() {
            self.take_turns(link);
        }
    }

    /// Whether `transmit` has anything to try.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.touched.is_empty() || !self.turns.is_empty()
    }

    /// Sends what the links have room for. Returns whether some is left that was not for lack of room.
    #[inline(always)]
    pub fn transmit(&mut self, link: &mut impl Link) -> bool {
        for index in 0..self.touched.len() {
            let id = self.touched[index];
            if let Some(qp) = self.qps.get_mut(id.0 as usize) {
                qp.touched = false;
                // Most often an acknowledgement is all there is, and it never waits in line.
                let _ = qp.responder.acknowledge(link, &qp.context);
                if qp.responder.has_output() || qp.requester.has_output() {
                    self.serve(id, link);
                }
            }
        }
        self.touched.clear();
        !self.turns.is_empty() && self.take_turns(link)
    }

    pub(super) fn touch(&mut self, id: QpId) {
        if !std::mem::replace(&mut self.qps[id.0 as usize].touched, true) {
            self.touched.push(id);
        }
    }

    /// Gives a queue pair a turn now, unless others wait for its hop.
    #[inline(never)]
    fn serve(&mut self, id: QpId, link: &mut impl Link) {
        let qp = &mut self.qps[id.0 as usize];
        let context = &qp.context;
        if !self.turns.is_empty() && context.spec.service != Service::Ud {
            let hop = link.offer(&context.path, context.attributes.dest_qp).hop;
            if self.turns.iter().any(|(busy, _)| *busy == hop) {
                qp.requester.watch_over(context, &mut self.shared);
                if qp.responder.has_output() || qp.requester.has_output() {
                    self.line_up(id, hop);
                }
                return;
            }
        }
        if let Turn::Spent(hop) | Turn::Blocked(hop) = qp.transmit(link, &mut self.shared) {
            self.line_up(id, hop);
        }
    }

    fn line_up(&mut self, id: QpId, hop: Hop) {
        if std::mem::replace(&mut self.qps[id.0 as usize].queued, true) {
            return;
        }
        match self.turns.iter_mut().find(|(busy, _)| *busy == hop) {
            Some((_, line)) => line.push_back(id),
            None => self.turns.push((hop, VecDeque::from([id]))),
        }
    }

    #[inline(never)]
    fn take_turns(&mut self, link: &mut impl Link) -> bool {
        let mut unfinished = false;
        for index in 0..self.turns.len() {
            unfinished |= self.take_turns_at(index, link);
        }
        self.turns.retain(|(_, line)| !line.is_empty());
        unfinished
    }

    /// Returns whether the line stopped with room left on its hop.
    fn take_turns_at(&mut self, index: usize, link: &mut impl Link) -> bool {
        let mut spent = 0;
        while let Some(id) = self.turns[index].1.pop_front() {
            let Some(qp) = self.qps.get_mut(id.0 as usize).filter(|qp| qp.queued) else { continue };
            qp.queued = false;
            let (turn, before) = (qp.transmit(link, &mut self.shared), self.turns[index].0);
            match turn {
                Turn::Done => {}
                Turn::Spent(hop) => {
                    self.line_up(id, hop);
                    spent += 1;
                    if spent == TURNS_PER_CALL {
                        return true;
                    }
                }
                // It goes to the back, or one long message would keep the hop to itself.
                Turn::Blocked(hop) => {
                    self.line_up(id, hop);
                    if hop == before {
                        return false;
                    }
                }
            }
        }
        false
    }

    /// Tells the time without running timers. Lossy links need it fresh, to time round trips.
    #[inline]
    pub fn set_time(&mut self, now: Time) {
        self.shared.now = now;
    }

    /// Whether [`Adapter::advance`] is due now, whatever the time.
    #[inline]
    pub fn needs_time(&self) -> bool {
        !self.shared.timers_to_run.is_empty()
    }

    /// Runs the timers that are due. Call `transmit` after it.
    pub fn advance(&mut self, now: Time) {
        self.set_time(now);
        while let Some(id) = self.shared.timers_to_run.pop() {
            self.run_timer(id);
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(deadline, _)| *deadline <= now) {
            self.run_timer(id);
        }
    }

    fn run_timer(&mut self, id: QpId) {
        let Some(qp) = self.qps.get_mut(id.0 as usize) else { return };
        if let Some(deadline) = qp.deadline {
            self.timers.remove(&(deadline, id));
        }
        qp.deadline = qp.on_timer(&mut self.shared);
        self.timers.extend(qp.deadline.map(|deadline| (deadline, id)));
        if qp.requester.has_output() {
            self.touch(id);
        }
    }

    /// When to call [`Adapter::advance`] next.
    pub fn deadline(&self) -> Option<Time> {
        if self.needs_time() {
            return Some(self.shared.now);
        }
        self.timers.first().map(|(deadline, _)| *deadline).filter(|time| time.0 != u64::MAX)
    }
}
