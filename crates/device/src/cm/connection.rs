//! The calls that open and close an id's connection. The caller moves the queue pair.

use verbatim_proto::cm::{
    ACK_TIMEOUT_DEFAULT, Error, Manager, Negotiated, Params, State, Target, Transport,
    datagram_change,
};
use verbatim_proto::{Access, AddressVector, QpChange, QpState, Refusal, Time};

use super::CmId;
use super::address::address_vector;
use super::id::{Entry, Stage};
use crate::engine::Engine;
use crate::port::GidPlace;
use crate::system;

/// The Q_Key of every datagram service: `RDMA_UDP_QKEY`.
pub const DATAGRAM_QKEY: u32 = 0x0123_4567;

impl CmId {
    /// Makes the first call on an iWARP device, and the second on any other.
    fn manage(
        &self,
        on_stream: impl FnOnce(&mut Engine) -> Result<(), Refusal>,
        call: impl FnOnce(&mut Manager, Time) -> Result<(), Error>,
    ) -> Result<(), Refusal> {
        self.with(|engine| {
            if engine.is_stream(self.id) {
                return on_stream(engine);
            }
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
            if engine.is_stream(self.id) {
                if transport != Transport::Rc {
                    return Err(Error::WrongTransport { needs: "reliably connected" }.into());
                }
                let ends = (source, destination, route.traffic_class);
                engine.connect_stream(self.id, ends, params, private_data)?;
                self.entry(engine).stage = Stage::Connected;
                return Ok(());
            }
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
        self.manage(
            |engine| engine.accept_stream(self.id, params, private_data),
            |manager, now| manager.accept(now, self.id, params, private_data),
        )
    }

    /// Confirms a response. The queue pair must already be ready to send.
    pub fn establish(&self) -> Result<(), Refusal> {
        self.manage(|_| Ok(()), |manager, _| manager.establish(self.id))
    }

    /// Says that data has arrived, so the connection is complete whatever became of the RTU.
    pub fn notify_established(&self) -> Result<(), Refusal> {
        self.manage(|_| Ok(()), |manager, now| manager.notify_established(now, self.id))
    }

    pub fn reject(&self, reason: u16, private_data: &[u8]) -> Result<(), Refusal> {
        self.manage(
            |engine| engine.reject_stream(self.id, private_data),
            |manager, now| manager.reject(now, self.id, reason, private_data),
        )
    }

    pub fn disconnect(&self) -> Result<(), Refusal> {
        let close = |engine: &mut Engine| {
            let entry = self.entry(engine);
            entry.check(entry.stage == Stage::Connected, "a connection")?;
            engine.close_stream(self.id);
            Ok(())
        };
        self.manage(close, |manager, now| manager.disconnect(now, self.id))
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
            let is_stream = engine.is_stream(self.id);
            let manager = engine.cm.manager();
            let connection = manager.state(self.id).zip(manager.negotiated(self.id));
            let entry = self.entry(engine);
            entry.check(entry.place.is_some(), "a particular address; resolve or bind one")?;
            let GidPlace { port, index, lid } = entry.place.unwrap_or_default();
            if is_stream {
                return Ok(super::stream::qp_change(state, port.number));
            }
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
