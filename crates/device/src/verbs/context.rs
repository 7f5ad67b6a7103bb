//! An open device, and its asynchronous events.

use std::os::fd::RawFd;
use std::sync::Arc;

use verbatim_proto::{QpEvent, Refusal};

use crate::Device;
use crate::engine::Owner;
use crate::event_queue::EventQueue;

/// An asynchronous event, with the tag of its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceEvent {
    Qp(usize, QpEvent),
    CqOverran(usize),
    SrqLimit(usize),
    /// With the number of the port.
    PortDown(u8),
    PortUp(u8),
    Removed,
}

struct Opened {
    device: Device,
    key: usize,
    fd: RawFd,
}

#[derive(Clone)]
pub struct Context(Arc<Opened>);

impl Context {
    pub(super) fn new(device: &Device) -> Result<Self, Refusal> {
        let events = EventQueue::new()?;
        let (fd, key) = (events.fd(), device.engine().sinks.contexts.insert(events));
        device.engine().sinks.port_counts.insert(key, device.port_count());
        let context = Self(Arc::new(Opened { device: device.clone(), key, fd }));
        if crate::faults::may_be_set() {
            // Their events come whether or not the program makes a queue pair.
            device.start()?;
        }
        Ok(context)
    }

    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Readable while there is an event. See [`wait_for_event`](crate::wait_for_event).
    pub fn event_fd(&self) -> RawFd {
        self.0.fd
    }

    /// Hands the next event to `take`, during which its object cannot be destroyed.
    /// `woken` says that the caller has just returned from [`wait_for_event`](crate::wait_for_event).
    pub fn next_event<T>(&self, woken: bool, take: impl FnOnce(DeviceEvent) -> T) -> Option<T> {
        self.device().engine().sinks.contexts[self.0.key].pop(woken).map(take)
    }

    pub(super) fn owner(&self, tag: usize) -> Owner {
        Owner { context: self.0.key, tag }
    }

    /// Refuses a `field` made from another context.
    pub(super) fn check_same(&self, other: &Self, field: &'static str) -> Result<(), Refusal> {
        if Arc::ptr_eq(&self.0, &other.0) {
            Ok(())
        } else {
            Err(Refusal::Foreign { field, owner: "context" })
        }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.device.engine().sinks.contexts.remove(self.key);
    }
}
