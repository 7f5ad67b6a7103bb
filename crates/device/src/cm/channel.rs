//! Event channels.

use std::os::fd::RawFd;
use std::sync::Arc;

use verbatim_proto::cm::{Event, EventKind, Id, Params, PrivateData};
use verbatim_proto::{AddressVector, Refusal};

use super::{Cm, CmId};
use crate::Device;
use crate::engine::Engine;
use crate::event_queue::{About, EventQueue};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CmEventKind {
    AddressResolved,
    AddressError(Refusal),
    RouteResolved,
    DeviceRemoved,
    Connection(EventKind),
    /// An iWARP connection is complete, and its queue pair is in RTS.
    StreamOpened {
        params: Params,
        private_data: PrivateData,
    },
    /// An iWARP connection did not open.
    StreamRefused {
        errno: i32,
        private_data: PrivateData,
    },
    /// The address of a multicast group, and the number given to [`CmId::join`].
    Joined(AddressVector, usize),
    /// From [`CmId::post`].
    Posted {
        event: u32,
        status: i32,
        argument: u64,
    },
}

pub struct CmEvent {
    /// The tag of the id, or for a request that of its listener.
    pub tag: usize,
    pub kind: CmEventKind,
    /// The new id of a request. It starts with its listener's channel and tag.
    pub request: Option<CmId>,
}

pub(super) struct Queued {
    owner: Id,
    request: Option<Id>,
    kind: CmEventKind,
}

impl About for Queued {
    type Subject = Id;

    fn subject(&self) -> Id {
        self.owner
    }
}

pub(super) type Channel = EventQueue<Queued>;

impl Cm {
    pub(super) fn dispatch(&mut self, Event { id, kind }: Event) {
        let (owner, request) = match kind {
            EventKind::Request { listener, .. } => (listener, Some(id)),
            _ => (id, None),
        };
        self.enqueue(Queued { owner, request, kind: CmEventKind::Connection(kind) });
    }

    pub(super) fn raise(&mut self, owner: Id, kind: CmEventKind) {
        self.enqueue(Queued { owner, request: None, kind });
    }

    fn enqueue(&mut self, event: Queued) {
        if let Some(entry) = self.ids.get(&event.owner) {
            self.channels[entry.channel].push(event);
        }
    }

    /// Takes the events of an id that the program has not seen out of their channel.
    fn withdraw(&mut self, id: Id) -> Vec<Queued> {
        self.ids.get(&id).map_or_else(Vec::new, |entry| self.channels[entry.channel].withdraw(id))
    }

    /// Drops those of an id's waiting events that are `unwanted`.
    pub(super) fn discard(&mut self, id: Id, unwanted: impl Fn(&CmEventKind) -> bool) {
        let kept = self.withdraw(id).into_iter().filter(|event| !unwanted(&event.kind));
        kept.for_each(|event| self.enqueue(event));
    }

    pub(super) fn migrate(&mut self, id: Id, to: &CmChannel) {
        let events = self.withdraw(id);
        self.ids.entry(id).and_modify(|entry| entry.channel = to.key());
        events.into_iter().for_each(|event| self.enqueue(event));
    }
}

struct Opened {
    device: Device,
    key: usize,
    fd: RawFd,
}

/// Where ids report. Each keeps its channel open.
#[derive(Clone)]
pub struct CmChannel(Arc<Opened>);

impl Device {
    pub fn create_cm_channel(&self) -> Result<CmChannel, Refusal> {
        let channel = Channel::new()?;
        let (fd, key) = (channel.fd(), self.engine().cm.channels.insert(channel));
        Ok(CmChannel(Arc::new(Opened { device: self.clone(), key, fd })))
    }
}

impl CmChannel {
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    pub(super) fn key(&self) -> usize {
        self.0.key
    }

    /// Readable while there is an event. See [`wait_for_event`](crate::wait_for_event).
    pub fn fd(&self) -> RawFd {
        self.0.fd
    }

    /// Takes the next event, first showing `seen` its tag, during which its id cannot be closed.
    /// `woken` says that the caller has just returned from [`wait_for_event`](crate::wait_for_event).
    pub fn next_event(&self, woken: bool, seen: impl FnOnce(usize)) -> Option<CmEvent> {
        let (device, key) = (self.device(), self.key());
        let engine = &mut *device.engine();
        let arrived = |engine: &Engine| !engine.cm.channels[key].is_empty();
        if !arrived(engine) && engine.cm.channels[key].blocks() {
            engine.spin_for_event(arrived, || device.node.engine.is_wanted());
        }
        let Queued { owner, request, kind } = engine.cm.channels[key].pop(woken)?;
        let tag = engine.cm.ids.get(&owner)?.tag;
        seen(tag);
        let request = request.map(|id| CmId::adopt(self, engine, (owner, id), &kind));
        Some(CmEvent { tag, kind, request })
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.device.engine().cm.channels.remove(self.key);
    }
}
