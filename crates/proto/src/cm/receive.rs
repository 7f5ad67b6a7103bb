//! Datagrams that arrive for a connection. Nothing in them is trusted.

use verbatim_wire::Route;
use verbatim_wire::mad::{
    Drep, Dreq, Mad, Message, Mra, Rej, Rep, SidrRep, reason, sidr_status, subject,
};

use super::{CommId, Datagram, Ece, EventKind, Manager, Params, REJ_DATA, State};
use crate::Time;

const HOP_LIMIT: u8 = 64;

/// Where a message came from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub way_back: Route,
    pub transaction: u64,
    pub modifier: u32,
}

impl Manager {
    pub fn handle_datagram(&mut self, now: Time, datagram: &Datagram) {
        let Datagram { route, mad } = datagram;
        let (source, destination) = (route.destination, route.source);
        let way_back = Route { source, destination, hop_limit: HOP_LIMIT, ..*route };
        let origin = Origin { way_back, transaction: mad.transaction, modifier: mad.modifier };
        self.exchanges.counters.received += 1;
        let expected = match &mad.message {
            Message::Req(req) => return self.handle_req(now, origin, req),
            Message::SidrReq(req) => return self.handle_sidr_req(origin, req),
            Message::Mra(mra) => self.handle_mra(now, origin, mra),
            Message::Rej(rej) => self.handle_rej(now, origin, rej),
            Message::Rep(rep) => self.handle_rep(now, origin, rep),
            Message::Rtu(rtu) => (self.find(origin, rtu.remote_id, rtu.local_id))
                .filter(|&(_, state)| state == State::RepSent)
                .map(|(comm_id, _)| self.confirm(now, comm_id)),
            Message::Dreq(dreq) => self.handle_dreq(now, origin, dreq),
            Message::Drep(drep) => (self.find(origin, drep.remote_id, drep.local_id))
                .filter(|&(_, state)| state == State::DreqSent)
                .map(|(comm_id, _)| self.abort(now, comm_id, reason::CONSUMER, &[])),
            Message::SidrRep(rep) => self.handle_sidr_rep(now, origin, rep),
        };
        self.exchanges.counters.unexpected += u64::from(expected.is_none());
    }

    /// The connection that a message names, if its sender is that connection's peer. Before a
    /// reply, any of the ids at the peer's address may turn out to be the other end.
    fn find(&self, origin: Origin, own: CommId, theirs: CommId) -> Option<(CommId, State)> {
        let connection = self.connections.get(&own)?;
        let is_peer = connection.negotiated.route.destination == origin.way_back.destination
            && (connection.remote_id == theirs
                || matches!(connection.state, State::ReqSent | State::SidrSent));
        is_peer.then_some((own, connection.state))
    }

    /// Answers a message that has no connection here.
    pub(super) fn answer(&mut self, origin: Origin, message: impl Into<Message>) {
        let mad = Mad::new(origin.transaction, message);
        self.exchanges.send(Datagram { route: origin.way_back, mad });
    }

    /// A queue pair that asks for a second connection has lost its first, which must end too
    /// (12.9.8.3.1).
    pub(super) fn check_stale(&mut self, now: Time, origin: Origin, qp: u32) -> Result<(), u16> {
        let Some(&old) = self.by_remote_qp.get(&(origin.way_back.destination, qp)) else {
            return Ok(());
        };
        self.exchanges.counters.stale += 1;
        if self.connection(old).state == State::Established {
            self.hang_up(now, old);
        }
        Err(reason::STALE_CONNECTION)
    }

    fn handle_mra(&mut self, now: Time, origin: Origin, mra: &Mra) -> Option<()> {
        let (comm_id, state) = self.find(origin, mra.remote_id, mra.local_id)?;
        match (state, mra.subject) {
            (State::ReqSent, subject::REQ) => self.set_remote_id(comm_id, mra.local_id),
            (State::RepSent, subject::REP) => {}
            _ => return None,
        }
        self.exchanges.extend(now, comm_id, mra.service_timeout);
        Some(())
    }

    fn handle_rej(&mut self, now: Time, origin: Origin, rej: &Rej) -> Option<()> {
        let own = match rej.remote_id {
            0 => *self.by_remote_id.get(&(rej.local_id, origin.way_back.destination))?,
            own => own,
        };
        let (comm_id, state) = self.find(origin, own, rej.local_id)?;
        let found_nobody = state == State::ReqSent && rej.reason == reason::INVALID_SERVICE_ID;
        if !(found_nobody && self.exchanges.wait_for_listener(now, comm_id)) {
            self.abort(now, comm_id, rej.reason, &rej.private_data);
        }
        Some(())
    }

    fn handle_rep(&mut self, now: Time, origin: Origin, rep: &Rep) -> Option<()> {
        let Some((comm_id, state)) = self.find(origin, rep.remote_id, rep.local_id) else {
            self.refuse_rep(origin, rep, reason::INVALID_COMMUNICATION_ID);
            return None;
        };
        if state == State::ReqSent {
            self.take_rep(now, comm_id, origin, rep);
            return Some(());
        }
        self.exchanges.counters.duplicates += 1;
        let connection = self.connection(comm_id);
        let answer: Message = match (state, connection.last_word.as_deref()) {
            (State::RepReceived, _) => connection.mra(subject::REP).into(),
            (State::Established | State::DreqSent, _) => connection.rtu().into(),
            (_, Some(&last_word @ Message::Rej(_))) => last_word,
            (State::TimeWait | State::Closed, _) => {
                connection.rej(reason::STALE_CONNECTION, [0; REJ_DATA]).into()
            }
            _ => return None,
        };
        self.send(comm_id, answer);
        Some(())
    }

    fn refuse_rep(&mut self, origin: Origin, rep: &Rep, reason: u16) {
        let (local_id, remote_id) = (rep.remote_id, rep.local_id);
        let rej = Rej { local_id, remote_id, subject: subject::REP, reason, ..Rej::default() };
        self.answer(origin, rej);
    }

    fn take_rep(&mut self, now: Time, comm_id: CommId, origin: Origin, rep: &Rep) {
        self.exchanges.finish(now, comm_id);
        self.set_remote_id(comm_id, rep.local_id);
        if let Err(reason) = self.check_stale(now, origin, rep.qp) {
            self.refuse_rep(origin, rep, reason);
            return self.abort(now, comm_id, reason, &[]);
        }
        self.by_remote_qp.insert((origin.way_back.destination, rep.qp), comm_id);
        let vendor = u32::from_be_bytes([0, rep.vendor_high, rep.vendor_middle, rep.vendor_low]);
        let params = Params {
            qp: rep.qp,
            responder_resources: rep.initiator_depth,
            initiator_depth: rep.responder_resources,
            rnr_retry_count: rep.rnr_retry_count,
            flow_control: rep.flow_control,
            srq: rep.srq,
            ece: Ece { vendor, options: origin.modifier },
            ..Params::default()
        };
        let connection = self.connection(comm_id);
        connection.state = State::RepReceived;
        let negotiated = &mut connection.negotiated;
        negotiated.remote_qp = rep.qp;
        negotiated.send_psn = rep.starting_psn;
        negotiated.responder_resources = params.responder_resources;
        negotiated.initiator_depth = params.initiator_depth;
        negotiated.rnr_retry_count = rep.rnr_retry_count;
        let private_data = rep.private_data.as_slice().into();
        self.report(comm_id, EventKind::Response { params, private_data });
    }

    fn handle_dreq(&mut self, now: Time, origin: Origin, dreq: &Dreq) -> Option<()> {
        let drep = Drep { local_id: dreq.remote_id, remote_id: dreq.local_id };
        let Some((comm_id, state)) = self.find(origin, dreq.remote_id, dreq.local_id) else {
            self.answer(origin, drep);
            return None;
        };
        if self.connection(comm_id).negotiated.local_qp != dreq.remote_qp {
            return None;
        }
        match state {
            State::RepSent | State::RepReceived | State::Established => {
                // Only an established peer disconnects, so its RTU was lost.
                if state == State::RepSent {
                    self.confirm(now, comm_id);
                }
                self.connection(comm_id).state = State::DreqReceived;
                self.report(comm_id, EventKind::Disconnected { timed_out: false });
            }
            // The two requests crossed, and each answers the other.
            State::DreqSent => {
                self.answer(origin, drep);
                self.abort(now, comm_id, reason::CONSUMER, &[]);
            }
            State::TimeWait | State::Closed => self.answer(origin, drep),
            State::DreqReceived => self.exchanges.counters.duplicates += 1,
            _ => return None,
        }
        Some(())
    }

    fn handle_sidr_rep(&mut self, now: Time, origin: Origin, rep: &SidrRep) -> Option<()> {
        let found = self.find(origin, rep.request_id, 0);
        let (comm_id, _) = found.filter(|&(_, state)| state == State::SidrSent)?;
        let SidrRep { status, qp, qkey, .. } = *rep;
        if status == sidr_status::UNSUPPORTED && self.exchanges.wait_for_listener(now, comm_id) {
            return Some(());
        }
        let private_data = rep.private_data.as_slice().into();
        self.report(comm_id, EventKind::Resolved { status, qp, qkey, private_data });
        self.enter_time_wait(now, comm_id);
        Some(())
    }
}
