//! Ids: their making, their options and their end.

use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};

use verbatim_proto::Refusal;
use verbatim_proto::cm::{ACK_TIMEOUT_DEFAULT, Binding, Error, EventKind, Id, Transport};
use verbatim_wire::Route;

use super::{CmChannel, CmEventKind};
use crate::engine::Engine;
use crate::local::Claim;
use crate::port::{GidPlace, PortId};
use crate::{Device, system};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Idle,
    Bound,
    AddressResolved,
    RouteResolved,
    Listening(Claim),
    Connected,
    /// Its device has gone, and it can only be destroyed.
    Removed,
}

/// An id, as the engine keeps it.
pub(super) struct Entry {
    pub channel: usize,
    pub tag: usize,
    pub space: u16,
    pub transport: Transport,
    pub stage: Stage,
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    /// What it holds in the table of ports.
    pub binding: Option<Binding>,
    pub route: Route,
    /// Known once the id has a particular local address.
    pub place: Option<GidPlace>,
    pub ack_timeout: Option<u8>,
    pub reuse_address: bool,
    pub v6_only: Option<bool>,
}

impl Entry {
    fn new(channel: &CmChannel, tag: usize, space: u16, transport: Transport) -> Self {
        Self {
            channel: channel.key(),
            tag,
            space,
            transport,
            stage: Stage::Idle,
            local: None,
            remote: None,
            binding: None,
            route: Route::default(),
            place: None,
            ack_timeout: None,
            reuse_address: false,
            v6_only: None,
        }
    }

    /// Refuses a call that `is_allowed` only at other stages, saying what it `needs`.
    pub fn check(&self, is_allowed: bool, needs: &'static str) -> Result<(), Refusal> {
        let is = match self.stage {
            Stage::Idle => "has no address",
            Stage::Bound => "is bound",
            Stage::AddressResolved => "has resolved an address",
            Stage::RouteResolved => "has resolved a route",
            Stage::Listening(_) => "is listening",
            Stage::Removed => "has lost its device",
            Stage::Connected => "has been used for a connection",
        };
        if is_allowed { Ok(()) } else { Err(Error::OutOfOrder { is, needs }.into()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmOption {
    TrafficClass(u8),
    ReuseAddress(bool),
    V6Only(bool),
    AckTimeout(u8),
}

/// What is known of an id's two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CmAddresses {
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    /// `None` until the id has a particular local address, and with it the device.
    pub route: Option<(Route, PortId)>,
    pub ack_timeout: u8,
}

/// A listener or one end of a connection.
pub struct CmId {
    device: Device,
    pub(super) id: Id,
    /// The engine's when the id was made.
    generation: u32,
    /// Taken only with the engine's lock, so a fork never finds it held.
    channel: Mutex<CmChannel>,
}

impl CmChannel {
    /// Makes an id in a port space, such as 0x0106 for TCP's. Its events carry `tag`.
    pub fn create_id(&self, space: u16, transport: Transport, tag: usize) -> Result<CmId, Refusal> {
        let engine = &mut *self.device().engine();
        self.device().node.start(engine)?;
        engine.start_cm()?;
        let id = engine.cm.manager().create_id();
        Ok(CmId::new(self, engine, id, Entry::new(self, tag, space, transport)))
    }
}

impl CmId {
    fn new(channel: &CmChannel, engine: &mut Engine, id: Id, entry: Entry) -> Self {
        engine.cm.ids.insert(id, entry);
        let (device, generation) = (channel.device().clone(), engine.generation);
        Self { device, id, generation, channel: Mutex::new(channel.clone()) }
    }

    /// Makes the id of a request that the program is taking from `listener`.
    pub(super) fn adopt(
        channel: &CmChannel,
        engine: &mut Engine,
        (listener, id): (Id, Id),
        request: &CmEventKind,
    ) -> Self {
        let Entry { tag, space, transport, .. } = engine.cm.ids[&listener];
        let mut entry = Entry::new(channel, tag, space, transport);
        let manager = engine.cm.manager();
        manager.take_request(id);
        entry.stage = Stage::Connected;
        let route = manager.negotiated(id).map(|it| it.route);
        entry.route = route.unwrap_or_default();
        entry.place = engine.port.place_of(entry.route.source);
        if let CmEventKind::Connection(EventKind::Request { local, remote, .. }) = request {
            (entry.local, entry.remote) = (Some(*local), Some(*remote));
            if route.is_none() {
                (entry.route.source, entry.route.destination) =
                    (local.ip().into(), remote.ip().into());
                entry.place = engine.port.iwarp_place_of(entry.route.source);
                engine.take_stream_request(id);
            }
        }
        Self::new(channel, engine, id, entry)
    }

    /// Runs `call` under the lock, if the id is open and this process's.
    pub(super) fn with<T>(
        &self,
        call: impl FnOnce(&mut Engine) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.even_if_removed(|engine| match self.entry(engine).stage {
            Stage::Removed => Err(crate::faults::removed(libc::ENXIO)),
            _ => call(engine),
        })
    }

    fn even_if_removed<T>(
        &self,
        call: impl FnOnce(&mut Engine) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let mut engine = self.device.engine();
        if engine.generation != self.generation {
            return Err(Refusal::ParentsObject { object: "id" });
        }
        if !engine.cm.ids.contains_key(&self.id) {
            return Err(Error::OutOfOrder { is: "is being destroyed", needs: "a live id" }.into());
        }
        call(&mut engine)
    }

    /// Within [`CmId::with`].
    pub(super) fn entry<'a>(&self, engine: &'a mut Engine) -> &'a mut Entry {
        engine.cm.ids.get_mut(&self.id).expect("the id was just found")
    }

    pub fn set_tag(&self, tag: usize) -> Result<(), Refusal> {
        self.with(|engine| {
            self.entry(engine).tag = tag;
            Ok(())
        })
    }

    pub fn addresses(&self) -> Result<CmAddresses, Refusal> {
        self.with(|engine| {
            let agreed = engine.cm.manager().negotiated(self.id).map(|it| it.ack_timeout);
            let &mut Entry { local, remote, route, place, ack_timeout, .. } = self.entry(engine);
            let ack_timeout = ack_timeout.or(agreed).unwrap_or(ACK_TIMEOUT_DEFAULT);
            Ok(CmAddresses { local, remote, route: place.map(|it| (route, it.port)), ack_timeout })
        })
    }

    pub fn set_option(&self, option: CmOption) -> Result<(), Refusal> {
        self.with(|engine| {
            let entry = self.entry(engine);
            let (is_idle, is_listening) =
                (entry.stage == Stage::Idle, matches!(entry.stage, Stage::Listening(_)));
            match option {
                CmOption::TrafficClass(class) => entry.route.traffic_class = class,
                CmOption::ReuseAddress(on) => {
                    entry.check(is_idle || on && !is_listening, "an id that is not yet bound")?;
                    entry.reuse_address = on;
                }
                CmOption::V6Only(on) => {
                    let is_early = is_idle || entry.stage == Stage::Bound;
                    entry.check(is_early, "an id that is at most bound")?;
                    entry.v6_only = Some(on);
                }
                CmOption::AckTimeout(_) if entry.transport == Transport::Ud => {
                    return Err(Error::WrongTransport { needs: "connected" }.into());
                }
                CmOption::AckTimeout(timeout) => {
                    Refusal::unless_within("the ACK time-out", timeout, 0..=31)?;
                    entry.ack_timeout = Some(timeout);
                }
            }
            Ok(())
        })
    }

    /// Moves the id, with the events and requests that wait for it, to another channel.
    pub fn migrate(&self, to: &CmChannel) -> Result<(), Refusal> {
        // The old channel is dropped outside the lock.
        self.with(|engine| {
            engine.cm.migrate(self.id, to);
            let mut channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
            Ok(std::mem::replace(&mut *channel, to.clone()))
        })
        .map(drop)
    }

    /// Queues an event of the program's own.
    pub fn post(&self, event: u32, status: i32, argument: u64) -> Result<(), Refusal> {
        self.with(|engine| {
            engine.cm.raise(self.id, CmEventKind::Posted { event, status, argument });
            Ok(())
        })
    }

    /// Ends the id at once, in any state, as dropping it does. It gets no more events.
    pub fn close(&self) {
        let _ = self.even_if_removed(|engine| {
            engine.cm.discard(self.id, |_| true);
            engine.end_id(self.id);
            engine.cm.ids.remove(&self.id);
            engine.drive_cm();
            Ok(())
        });
    }
}

impl Engine {
    /// Gives up an id's port and its connection.
    pub(super) fn end_id(&mut self, id: Id) {
        let Entry { stage, binding, .. } = self.cm.ids[&id];
        match stage {
            Stage::Removed => return,
            Stage::Listening(claim) => self.fabric.local.release(claim),
            _ => {}
        }
        binding.into_iter().for_each(|binding| self.cm.ports.release(id, binding));
        self.cm.manager().destroy(system::now(), id);
        self.end_streams_of(id);
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        self.close();
    }
}
