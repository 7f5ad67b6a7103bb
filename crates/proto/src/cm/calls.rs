//! What the user of an id asks for.

use std::collections::BTreeSet;

use verbatim_wire::mad::{
    Dreq, IpHeader, Message, Rep, Req, ServiceId, SidrRep, SidrReq, reason, sidr_status,
};

use super::connection::Connection;
use super::exchange::{RESPONSE_TIMEOUT, RETRIES_MAX};
use super::listeners::Listener;
use super::{
    BACKLOG_MAX, Binding, CommId, Error, EventKind, Id, Manager, Negotiated, Params, REJ_DATA,
    State, Target, Transport,
};
use crate::Time;

const DEFAULT_PKEY: u16 = 0xffff;
/// The LID of a port that has none.
const PERMISSIVE_LID: u16 = 0xffff;
const TARGET_ACK_DELAY: u8 = 15;
/// Both retry counts have three bits.
const RETRY_COUNT_MAX: u8 = 7;

/// Fills a message's room for private data with `header`, then `data`, then zeros.
fn padded<const ROOM: usize>(header: &[u8], data: &[u8]) -> Result<[u8; ROOM], Error> {
    let mut room = [0; ROOM];
    let (front, rest) = room.split_at_mut(header.len());
    let too_long = Error::PrivateDataTooLong { length: data.len(), limit: rest.len() };
    front.copy_from_slice(header);
    rest.get_mut(..data.len()).ok_or(too_long)?.copy_from_slice(data);
    Ok(room)
}

impl Manager {
    /// Starts to take requests, or changes the backlog. A backlog of 0 means the longest.
    pub fn listen(
        &mut self,
        id: Id,
        binding: Binding,
        transport: Transport,
        backlog: usize,
    ) -> Result<(), Error> {
        let backlog = if backlog == 0 { BACKLOG_MAX } else { backlog.min(BACKLOG_MAX) };
        if self.comm_ids.contains_key(&id) {
            return Err(Error::InUse);
        }
        if let Some(listener) = self.listeners.get_mut(id) {
            listener.backlog = backlog;
            return Ok(());
        }
        self.listeners
            .insert(id, Listener { binding, transport, backlog, untaken: BTreeSet::new() })
    }

    /// The user has seen this request, which frees its place in the backlog.
    pub fn take_request(&mut self, id: Id) {
        let Ok(comm_id) = self.comm_id(id) else { return };
        let listener = self.connection(comm_id).listener.take();
        if let Some(listener) = listener.and_then(|listener| self.listeners.get_mut(listener)) {
            listener.untaken.remove(&id);
        }
    }

    pub fn connect(
        &mut self,
        now: Time,
        id: Id,
        target: Target,
        params: Params,
        private_data: &[u8],
    ) -> Result<(), Error> {
        if self.comm_ids.contains_key(&id) || self.listeners.get_mut(id).is_some() {
            return Err(Error::InUse);
        }
        let comm_id = self.free_comm_id().ok_or(Error::Exhausted)?;
        let connection = Connection {
            owner: Some(id),
            state: if target.transport == Transport::Ud { State::SidrSent } else { State::ReqSent },
            local_id: comm_id,
            remote_id: 0,
            transaction: self.transaction_base | u64::from(comm_id),
            service: ServiceId { space: target.space, port: target.destination.port() }.emit(),
            local: target.source,
            remote: target.destination,
            negotiated: Negotiated {
                transport: target.transport,
                route: target.route,
                local_qp: params.qp,
                receive_psn: self.random_psn(),
                responder_resources: params.responder_resources,
                initiator_depth: params.initiator_depth,
                retry_count: params.retry_count.min(RETRY_COUNT_MAX),
                ack_timeout: target.ack_timeout,
                ..Negotiated::default()
            },
            listener: None,
            was_open: false,
            last_word: None,
        };
        let mut datagram = connection.datagram(self.request(&connection, params, private_data)?);
        datagram.mad.modifier = params.ece.options;
        self.connections.insert(comm_id, connection);
        self.comm_ids.insert(id, comm_id);
        self.exchanges.start(now, comm_id, datagram);
        Ok(())
    }

    fn request(&self, from: &Connection, params: Params, data: &[u8]) -> Result<Message, Error> {
        let header = IpHeader { source: from.local, destination: from.remote.ip() }.emit();
        let Negotiated { route, .. } = from.negotiated;
        let (transport, extended_transport) = match from.negotiated.transport {
            Transport::Rc => (0, 0),
            Transport::Uc => (1, 0),
            Transport::Xrc => (3, 1),
            Transport::Ud => {
                return Ok(Message::SidrReq(SidrReq {
                    request_id: from.local_id,
                    pkey: DEFAULT_PKEY,
                    service: from.service,
                    private_data: padded(&header, data)?,
                }));
            }
        };
        Ok(Message::Req(Req {
            local_id: from.local_id,
            vendor: params.ece.vendor,
            service: from.service,
            guid: self.config.guid,
            qp: params.qp,
            responder_resources: params.responder_resources,
            initiator_depth: params.initiator_depth,
            remote_response_timeout: RESPONSE_TIMEOUT,
            transport,
            flow_control: params.flow_control,
            starting_psn: from.negotiated.receive_psn,
            local_response_timeout: RESPONSE_TIMEOUT,
            retry_count: from.negotiated.retry_count,
            pkey: DEFAULT_PKEY,
            mtu: (route.mtu.clamp(256, 4096).ilog2() - 7) as u8,
            rnr_retry_count: params.rnr_retry_count.min(RETRY_COUNT_MAX),
            cm_retries_max: RETRIES_MAX,
            srq: params.srq,
            extended_transport,
            local_lid: PERMISSIVE_LID,
            remote_lid: PERMISSIVE_LID,
            local_gid: route.source,
            remote_gid: route.destination,
            flow_label: route.flow_label,
            traffic_class: route.traffic_class,
            hop_limit: route.hop_limit,
            ack_timeout: from.negotiated.ack_timeout,
            private_data: padded(&header, data)?,
            ..Req::default()
        }))
    }

    /// Accepts a request. The queue pair must already be able to receive.
    pub fn accept(
        &mut self,
        now: Time,
        id: Id,
        params: Params,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let comm_id = self.comm_id(id)?;
        let guid = self.config.guid;
        let connection = self.connection(comm_id);
        match connection.state {
            State::ReqReceived => {
                let [_, vendor_high, vendor_middle, vendor_low] = params.ece.vendor.to_be_bytes();
                let mut datagram = connection.datagram(Rep {
                    local_id: comm_id,
                    remote_id: connection.remote_id,
                    qp: params.qp,
                    vendor_high,
                    vendor_middle,
                    vendor_low,
                    starting_psn: connection.negotiated.receive_psn,
                    responder_resources: params.responder_resources,
                    initiator_depth: params.initiator_depth,
                    target_ack_delay: TARGET_ACK_DELAY,
                    failover: 0,
                    flow_control: params.flow_control,
                    rnr_retry_count: params.rnr_retry_count.min(RETRY_COUNT_MAX),
                    srq: params.srq,
                    guid,
                    private_data: padded(&[], private_data)?,
                });
                datagram.mad.modifier = params.ece.options;
                connection.state = State::RepSent;
                connection.was_open = true;
                connection.negotiated.local_qp = params.qp;
                connection.negotiated.responder_resources = params.responder_resources;
                connection.negotiated.initiator_depth = params.initiator_depth;
                self.exchanges.start(now, comm_id, datagram);
            }
            State::SidrReceived => {
                let Params { qp, qkey, .. } = params;
                let private_data = padded(&[], private_data)?;
                let reply = connection.sidr_rep(sidr_status::SUCCESS);
                self.send_last_word(now, comm_id, SidrRep { qp, qkey, private_data, ..reply });
            }
            state => return Err(Error::WrongState(state)),
        }
        self.take_request(id);
        Ok(())
    }

    /// Confirms a response. The queue pair must already be ready to send.
    pub fn establish(&mut self, id: Id) -> Result<(), Error> {
        let comm_id = self.comm_id(id)?;
        let connection = self.connection(comm_id);
        if connection.state != State::RepReceived {
            return Err(Error::WrongState(connection.state));
        }
        connection.state = State::Established;
        connection.was_open = true;
        let rtu = connection.rtu();
        self.send(comm_id, rtu);
        Ok(())
    }

    /// Data arrived before the RTU, which proves that the peer has the reply.
    pub fn notify_established(&mut self, now: Time, id: Id) -> Result<(), Error> {
        let comm_id = self.comm_id(id)?;
        match self.connection(comm_id).state {
            State::RepSent => self.confirm(now, comm_id),
            state => return Err(Error::WrongState(state)),
        }
        Ok(())
    }

    pub(super) fn confirm(&mut self, now: Time, comm_id: CommId) {
        self.exchanges.finish(now, comm_id);
        self.connection(comm_id).state = State::Established;
        self.report(comm_id, EventKind::Established);
    }

    /// Refuses a request or a response, or backs out of a connection that is not yet complete.
    pub fn reject(
        &mut self,
        now: Time,
        id: Id,
        reason: u16,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let comm_id = self.comm_id(id)?;
        let connection = self.connection(comm_id);
        let message: Message = match connection.state {
            State::ReqSent | State::ReqReceived | State::RepSent | State::RepReceived => {
                connection.rej(reason, padded(&[], private_data)?).into()
            }
            State::SidrReceived => {
                let private_data = padded(&[], private_data)?;
                SidrRep { private_data, ..connection.sidr_rep(sidr_status::REJECTED) }.into()
            }
            state => return Err(Error::WrongState(state)),
        };
        self.send_last_word(now, comm_id, message);
        self.take_request(id);
        Ok(())
    }

    /// Asks to disconnect, or confirms the peer's wish to. In any other state it does nothing.
    pub fn disconnect(&mut self, now: Time, id: Id) -> Result<(), Error> {
        let comm_id = self.comm_id(id)?;
        self.hang_up(now, comm_id);
        Ok(())
    }

    pub(super) fn hang_up(&mut self, now: Time, comm_id: CommId) {
        let connection = self.connection(comm_id);
        match connection.state {
            State::Established => {
                connection.state = State::DreqSent;
                let datagram = connection.datagram(Dreq {
                    local_id: comm_id,
                    remote_id: connection.remote_id,
                    remote_qp: connection.negotiated.remote_qp,
                });
                self.exchanges.start(now, comm_id, datagram);
            }
            State::DreqReceived => {
                let drep = connection.drep();
                self.send_last_word(now, comm_id, drep);
            }
            _ => {}
        }
    }

    /// Ends an id at once, in any state. What remains of its connection closes by itself. A
    /// listener takes its untaken requests with it.
    pub fn destroy(&mut self, now: Time, id: Id) {
        for request in self.listeners.remove(id).into_iter().flat_map(|gone| gone.untaken) {
            self.destroy(now, request);
        }
        self.take_request(id);
        let Some(comm_id) = self.comm_ids.remove(&id) else { return };
        let (guid, unsent) = (self.config.guid, self.exchanges.is_unsent(comm_id));
        let connection = self.connection(comm_id);
        connection.owner = None;
        let last_word: Message = match connection.state {
            State::ReqSent if !unsent => connection.withdrawal(guid).into(),
            State::ReqSent | State::SidrSent => return self.enter_time_wait(now, comm_id),
            State::ReqReceived | State::RepSent | State::RepReceived => {
                connection.rej(reason::CONSUMER, [0; REJ_DATA]).into()
            }
            State::SidrReceived => connection.sidr_rep(sidr_status::REJECTED).into(),
            State::Established | State::DreqReceived => return self.hang_up(now, comm_id),
            State::DreqSent | State::TimeWait => return,
            State::Closed => return drop(self.connections.remove(&comm_id)),
        };
        self.send_last_word(now, comm_id, last_word);
    }

    fn comm_id(&self, id: Id) -> Result<CommId, Error> {
        self.comm_ids.get(&id).copied().ok_or(Error::NotConnected)
    }
}
