//! Requests that arrive for a listener.

use std::net::SocketAddr;

use verbatim_wire::mad::{
    IpHeader, Message, Rej, Req, ServiceId, SidrRep, SidrReq, reason, sidr_status, subject,
};

use super::connection::Connection;
use super::receive::Origin;
use super::{CommId, Ece, EventKind, Manager, Negotiated, Params, State, Transport};
use crate::Time;

/// What a REQ and a SIDR_REQ have in common.
struct Request<'a> {
    remote_id: CommId,
    service: u64,
    private_data: &'a [u8],
    params: Params,
    negotiated: Negotiated,
}

impl Manager {
    pub(super) fn handle_req(&mut self, now: Time, origin: Origin, req: &Req) {
        if let Err(reason) = self.consider_req(now, origin, req) {
            let remote_id = req.local_id;
            self.answer(origin, Rej { remote_id, subject: subject::REQ, reason, ..Rej::default() });
        }
    }

    fn consider_req(&mut self, now: Time, origin: Origin, req: &Req) -> Result<(), u16> {
        if self.answer_duplicate(origin, req.local_id)? {
            return Ok(());
        }
        let transport = match (req.transport, req.extended_transport) {
            (0, _) => Transport::Rc,
            (1, _) => Transport::Uc,
            (3, 1) => Transport::Xrc,
            _ => return Err(reason::INVALID_TRANSPORT),
        };
        if !(1..=5).contains(&req.mtu) {
            return Err(reason::INVALID_MTU);
        }
        self.check_stale(now, origin, req.qp)?;
        let params = Params {
            qp: req.qp,
            qkey: 0,
            responder_resources: req.initiator_depth,
            initiator_depth: req.responder_resources,
            retry_count: req.retry_count,
            rnr_retry_count: req.rnr_retry_count,
            flow_control: req.flow_control,
            srq: req.srq,
            ece: Ece { vendor: req.vendor, options: origin.modifier },
        };
        let mut route = origin.way_back;
        route.mtu = 128 << req.mtu;
        route.flow_label = req.flow_label;
        route.traffic_class = req.traffic_class;
        let negotiated = Negotiated {
            transport,
            route,
            local_qp: 0,
            remote_qp: req.qp,
            receive_psn: self.random_psn(),
            send_psn: req.starting_psn,
            responder_resources: params.responder_resources,
            initiator_depth: params.initiator_depth,
            retry_count: req.retry_count,
            rnr_retry_count: req.rnr_retry_count,
            ack_timeout: req.ack_timeout,
        };
        let Req { local_id: remote_id, service, ref private_data, .. } = *req;
        self.admit(origin, Request { remote_id, service, private_data, params, negotiated })
    }

    pub(super) fn handle_sidr_req(&mut self, origin: Origin, req: &SidrReq) {
        let SidrReq { request_id, service, ref private_data, .. } = *req;
        let negotiated =
            Negotiated { transport: Transport::Ud, route: origin.way_back, ..Default::default() };
        let params = Params::default();
        let request = Request { remote_id: request_id, service, private_data, params, negotiated };
        let outcome = match self.answer_duplicate(origin, request_id) {
            Ok(false) => self.admit(origin, request),
            other => other.map(drop),
        };
        let status = match outcome {
            Ok(()) => return,
            Err(reason::INVALID_SERVICE_ID) => sidr_status::UNSUPPORTED,
            Err(_) => sidr_status::REJECTED,
        };
        self.answer(origin, SidrRep { request_id, service, status, ..SidrRep::default() });
    }

    /// Whether the request is one that has been seen before.
    fn answer_duplicate(&mut self, origin: Origin, remote_id: CommId) -> Result<bool, u16> {
        let key = (remote_id, origin.way_back.destination);
        let Some(&comm_id) = self.by_remote_id.get(&key) else { return Ok(false) };
        let connection = self.connection(comm_id);
        if connection.transaction != origin.transaction {
            return Err(reason::STALE_CONNECTION);
        }
        let answer = match (connection.state, connection.last_word.as_deref()) {
            (State::ReqReceived, _) => Some(connection.mra(subject::REQ).into()),
            (_, Some(&last_word @ (Message::Rej(_) | Message::SidrRep(_)))) => Some(last_word),
            // The reply has its own timer.
            _ => None,
        };
        self.exchanges.counters.duplicates += 1;
        if let Some(answer) = answer {
            self.send(comm_id, answer);
        }
        Ok(true)
    }

    /// Puts a request in its listener's backlog.
    fn admit(&mut self, origin: Origin, request: Request) -> Result<(), u16> {
        let Request { remote_id, service, private_data, params, negotiated } = request;
        let parsed = ServiceId::parse(service).zip(IpHeader::parse(private_data).ok());
        let (port, (header, private_data)) = parsed.ok_or(reason::INVALID_SERVICE_ID)?;
        // The address that the request names must be the one that it came to.
        let (listener, entry) = (self.listeners.find(port, header.destination))
            .filter(|_| header.destination.to_canonical() == origin.way_back.source.ip())
            .ok_or(reason::INVALID_SERVICE_ID)?;
        let is_datagram = negotiated.transport == Transport::Ud;
        if is_datagram != (entry.transport == Transport::Ud) {
            return Err(reason::INVALID_TRANSPORT);
        }
        if entry.untaken.len() >= entry.backlog {
            self.exchanges.counters.over_backlog += 1;
            return Ok(());
        }
        let comm_id = self.free_comm_id().ok_or(reason::NO_RESOURCES)?;
        let id = self.create_id();
        let (local, remote) = (SocketAddr::new(header.destination, port.port), header.source);
        let connection = Connection {
            owner: Some(id),
            state: if is_datagram { State::SidrReceived } else { State::ReqReceived },
            local_id: comm_id,
            remote_id: 0,
            transaction: origin.transaction,
            service,
            local,
            remote,
            negotiated,
            listener: Some(listener),
            was_open: false,
            last_word: None,
        };
        self.connections.insert(comm_id, connection);
        self.comm_ids.insert(id, comm_id);
        self.set_remote_id(comm_id, remote_id);
        if !is_datagram {
            self.by_remote_qp.insert((origin.way_back.destination, params.qp), comm_id);
        }
        if let Some(entry) = self.listeners.get_mut(listener) {
            entry.untaken.insert(id);
        }
        let private_data = private_data.into();
        self.report(comm_id, EventKind::Request { listener, local, remote, params, private_data });
        Ok(())
    }
}
