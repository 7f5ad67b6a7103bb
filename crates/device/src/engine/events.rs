//! Taking the adapter's events to the queues that the program reads.

use std::task::Waker;

use rustc_hash::FxHashMap;
use slab::Slab;
use verbatim_proto::{AsyncEvent, CqId, Event, QpEvent, QpId, SrqId};

use super::Engine;
use crate::DeviceEvent;
use crate::event_queue::{About, EventQueue};

/// Where an object's events go, and the program's tag for it.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub context: usize,
    pub tag: usize,
}

/// What an asynchronous event is about, by its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Qp(usize),
    Cq(usize),
    Srq(usize),
    Device,
}

impl About for DeviceEvent {
    type Subject = Subject;

    fn subject(&self) -> Subject {
        match *self {
            Self::Qp(tag, _) => Subject::Qp(tag),
            Self::CqOverran(tag) => Subject::Cq(tag),
            Self::SrqLimit(tag) => Subject::Srq(tag),
            Self::PortDown(_) | Self::PortUp(_) | Self::Removed => Subject::Device,
        }
    }
}

impl About for (CqId, usize) {
    type Subject = u32;

    fn subject(&self) -> u32 {
        self.0.0
    }
}

#[derive(Debug, Default)]
pub struct Sinks {
    pub contexts: Slab<EventQueue<DeviceEvent>>,
    /// How many ports the device of each context has.
    pub port_counts: FxHashMap<usize, u8>,
    /// Each holds the tags of completion queues.
    pub channels: Slab<EventQueue<(CqId, usize)>>,
    /// With the channel of each.
    pub cqs: FxHashMap<CqId, (Owner, Option<usize>)>,
    /// For completion queues that wake someone in place of a channel.
    pub wakers: FxHashMap<CqId, Waker>,
    pub srqs: FxHashMap<SrqId, Owner>,
    pub qps: FxHashMap<QpId, Owner>,
}

impl Sinks {
    /// Drops the events of a destroyed object that the program has not taken.
    pub fn forget(&mut self, owner: Owner, kind: fn(usize) -> Subject) {
        self.contexts[owner.context].withdraw(kind(owner.tag));
    }

    pub(super) fn part_from_parent(&mut self) {
        self.wakers.clear();
        self.contexts.iter_mut().for_each(|(_, queue)| queue.part_from_parent());
        self.channels.iter_mut().for_each(|(_, queue)| queue.part_from_parent());
    }

    fn raise(&mut self, event: AsyncEvent) -> Option<()> {
        let (owner, event) = match event {
            AsyncEvent::Qp(id, event) => {
                self.qps.get(&id).map(|it| (it, DeviceEvent::Qp(it.tag, event)))?
            }
            AsyncEvent::CqOverran(id) => {
                self.cqs.get(&id).map(|(it, _)| (it, DeviceEvent::CqOverran(it.tag)))?
            }
            AsyncEvent::SrqLimit(id) => {
                self.srqs.get(&id).map(|it| (it, DeviceEvent::SrqLimit(it.tag)))?
            }
        };
        self.contexts[owner.context].push(event);
        Some(())
    }
}

impl Engine {
    fn fail_stream(&mut self, qp: u32) {
        if self.fabric.intake.streams.note_failure(qp) {
            self.duty.wake_for(Some(crate::system::now()));
        }
    }

    #[inline(never)]
    pub fn dispatch_events(&mut self) {
        while let Some(event) = self.adapter.next_event() {
            match event {
                Event::Notify(cq) => {
                    if let Some(&(owner, Some(channel))) = self.sinks.cqs.get(&cq)
                        && !self.loses_interrupt()
                    {
                        self.sinks.channels[channel].push((cq, owner.tag));
                    } else if let Some(waker) = self.sinks.wakers.get(&cq) {
                        waker.wake_by_ref();
                    }
                }
                Event::Async(event) => {
                    if let AsyncEvent::Qp(id, QpEvent::Fatal) = event {
                        self.fail_stream(self.adapter.qp_number(id));
                    }
                    if let AsyncEvent::CqOverran(cq) = event {
                        self.explain_overrun(cq);
                    }
                    if let (None, AsyncEvent::Qp(agent, event)) = (self.sinks.raise(event), event) {
                        for Owner { context, tag } in self.xrc.holders(agent) {
                            self.sinks.contexts[context].push(DeviceEvent::Qp(tag, event));
                        }
                    }
                }
                Event::Failed(failure) => {
                    self.fail_stream(failure.qp_number);
                    self.explain_failure(&failure);
                }
                Event::Revoke => self.fabric.local.revoke(),
            }
        }
    }
}
