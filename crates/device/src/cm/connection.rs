//! The calls that open and close an id's connection. The caller moves the queue pair.

use verbatim_proto::cm::{
    ACK_TIMEOUT_DEFAULT, Error, Manager, Negotiated, Params, State, Target, Transport,
    datagram_change,
};
use verbatim_proto::{Access, AddressVector, QpChange, QpState, Refusal, Time};

use super::CmId;
use super::address::address_vector;
use super::id::{Entry, Stage};
use crate::port::GidPlace;
use crate::system;

/// The Q_Key of every datagram service: `RDMA_UDP_QKEY`.
pub const DATAGRAM_QKEY: u32 = 0x0123_4567;

impl CmId {
    fn manage(
        &self,
        call: impl FnOnce(&mut Manager, Time) -> Result<(), Error>,
    ) -> Result<(), Refusal> {
        self.with(|engine| {
            call(engine.cm.manager(), system::now())?;
            engine.drive_cm();
            Ok(())
        })
    }

    pub fn connect(&self, params: Params, private_data: &[u8]) -> Result<(), Refusal> {
        self.with(|engine| {
            let entry = self.entry(engine);
            entry.check(entry.stage == Stage::RouteResolved, "rdma_resolve_route just before")?;
            let &mut Entry { transport, space, route, .. } = entry;
            let (source, destination) = entry.local.zip(entry.remote).ok_or(Error::NotConnected)?;
            let ack_timeout = entry.ack_timeout.unwrap_or(ACK_TIMEOUT_DEFAULT);
            let target = Target { transport, space, source, destination, route, ack_timeout };
            engine.cm.manager().connect(system::now(), self.id, target, params, private_data)?;
            self.entry(engine).stage = Stage::Connected;
            engine.drive_cm();
            Ok(())
        })
    }

    /// Accepts a request. The queue pair must already be able to receive.
    pub fn accept(&self, params: Params, private_data: &[u8]) -> Result<(), Refusal> {
        let params = Params { qkey: DATAGRAM_QKEY, ..params };
        self.manage(|manager, now| manager.accept(now, self.id, params, private_data))
    }

    /// Confirms a response. The queue pair must already be ready to send.
    pub fn establish(&self) -> Result<(), Refusal> {
        self.manage(|manager, _| manager.establish(self.id))
    }

    /// Says that data has arrived, so the connection is complete whatever became of the RTU.
    pub fn notify_established(&self) -> Result<(), Refusal> {
        self.manage(|manager, now| manager.notify_established(now, self.id))
    }

    pub fn reject(&self, reason: u16, private_data: &[u8]) -> Result<(), Refusal> {
        self.manage(|manager, now| manager.reject(now, self.id, reason, private_data))
    }

    pub fn disconnect(&self) -> Result<(), Refusal> {
        self.manage(|manager, now| manager.disconnect(now, self.id))
    }

    /// The way to the other end.
    pub fn peer_address(&self) -> Result<AddressVector, Refusal> {
        self.with(|engine| {
            let &mut Entry { route, place, .. } = self.entry(engine);
            Ok(address_vector(place.ok_or(Error::NotConnected)?, &route))
        })
    }

    /// The change that takes the id's queue pair to `state`.
    pub fn qp_change(&self, state: QpState) -> Result<QpChange, Refusal> {
        self.with(|engine| {
            let manager = engine.cm.manager();
            let connection = manager.state(self.id).zip(manager.negotiated(self.id));
            let entry = self.entry(engine);
            entry.check(entry.place.is_some(), "a particular address; resolve or bind one")?;
            let GidPlace { port, index, lid } = entry.place.unwrap_or_default();
            let change: Result<_, Refusal> = match connection {
                _ if entry.transport == Transport::Ud => Ok(datagram_change(state, DATAGRAM_QKEY)),
                Some((stage @ State::ReqSent, _)) if state != QpState::Init => {
                    Err(Error::WrongState(stage).into())
                }
                Some((_, negotiated)) => {
                    let ack_timeout = entry.ack_timeout.unwrap_or(negotiated.ack_timeout);
                    Ok(Negotiated { ack_timeout, ..negotiated }.change(state, index))
                }
                None if state != QpState::Init => Err(Error::NotConnected.into()),
                // Nobody has been let in yet.
                None => {
                    let mut change = Negotiated::default().change(state, index);
                    change.attributes.access = Access::empty();
                    Ok(change)
                }
            };
            let mut change = change?;
            (change.attributes.port, change.attributes.address.port) = (port.number, port.number);
            change.attributes.address.dlid = lid.into();
            Ok(change)
        })
    }
}
