//! Completion queues and their channels.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use verbatim_proto::{Adapter, Completion, CqId, Refusal};

use crate::engine::{Engine, Subject};
use crate::event_queue::EventQueue;
use crate::{Context, Device, system};

struct Channel {
    context: Context,
    key: usize,
    fd: RawFd,
    /// The completion queues that report here.
    users: AtomicUsize,
}

#[derive(Clone)]
pub struct CompletionChannel(Arc<Channel>);

struct Queue {
    /// The context's, one step nearer for polling.
    device: Device,
    id: CqId,
    context: Context,
    channel: Option<CompletionChannel>,
}

#[derive(Clone)]
pub struct CompletionQueue(Arc<Queue>);

impl Context {
    pub fn create_channel(&self) -> Result<CompletionChannel, Refusal> {
        let events = EventQueue::new()?;
        let (fd, key) = (events.fd(), self.device().engine().sinks.channels.insert(events));
        Ok(CompletionChannel(Arc::new(Channel { context: self.clone(), key, fd, users: 0.into() })))
    }

    pub fn create_cq(
        &self,
        entries: u32,
        channel: Option<&CompletionChannel>,
        tag: usize,
    ) -> Result<CompletionQueue, Refusal> {
        channel.map_or(Ok(()), |channel| self.check_same(&channel.0.context, "channel"))?;
        let mut engine = self.device().engine();
        let id = engine.adapter.create_cq(entries)?;
        engine.sinks.cqs.insert(id, (self.owner(tag), channel.map(|channel| channel.0.key)));
        channel.iter().for_each(|channel| _ = channel.0.users.fetch_add(1, Relaxed));
        let (device, context) = (self.device().clone(), self.clone());
        Ok(CompletionQueue(Arc::new(Queue { device, id, context, channel: channel.cloned() })))
    }
}

impl CompletionChannel {
    /// Readable while there is an event. See [`wait_for_event`](crate::wait_for_event).
    pub fn fd(&self) -> RawFd {
        self.0.fd
    }

    /// Hands `take` the tag of the next queue with an event; the queue cannot be destroyed meanwhile.
    /// `woken` says that the caller has just returned from [`wait_for_event`](crate::wait_for_event).
    ///
    /// A caller who would otherwise sleep spins here briefly.
    pub fn next_event<T>(&self, woken: bool, take: impl FnOnce(usize) -> T) -> Option<T> {
        let (device, key) = (self.0.context.device(), self.0.key);
        let mut engine = device.engine();
        let arrived = |engine: &Engine| !engine.sinks.channels[key].is_empty();
        if !arrived(&engine) && engine.sinks.channels[key].blocks() {
            engine.spin_for_event(arrived, || device.node.engine.is_wanted());
        }
        engine.sinks.channels[key].pop(woken).map(|(_, tag)| take(tag))
    }

    /// Makes the descriptor readable with no event, so that the next waiter learns of a removal.
    pub fn wake(&self) {
        self.0.context.device().engine().sinks.channels[self.0.key].signal();
    }

    pub fn check_unused(&self) -> Result<(), Refusal> {
        match self.0.users.load(Relaxed) {
            0 => Ok(()),
            count => Err(Refusal::InUse {
                object: "completion channel",
                count,
                users: "completion queues",
            }),
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.context.device().engine().sinks.channels.remove(self.key);
    }
}

impl CompletionQueue {
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) fn id(&self) -> CqId {
        self.0.id
    }

    pub fn handle(&self) -> u32 {
        self.id().0
    }

    /// At least what was asked for.
    pub fn capacity(&self) -> u32 {
        self.0.device.engine().adapter.cq_capacity(self.id())
    }

    pub fn resize(&self, entries: u32) -> Result<(), Refusal> {
        self.0.device.engine().adapter.resize_cq(self.id(), entries)
    }

    /// Hands `each` up to `most` completions, with their places, and returns how many.
    /// The device is locked meanwhile, so `each` must not call it.
    #[inline]
    pub fn poll(
        &self,
        most: usize,
        each: impl FnMut(usize, &Completion),
    ) -> Result<usize, Refusal> {
        self.polling(false, |adapter| adapter.poll(self.0.id, most, each))
    }

    /// Moves the next completion to `into`, and returns its time if there was one.
    /// The time is 0 before [`CompletionQueue::keep_times`].
    /// If it `follows` another of the same batch, the links are looked at only when none is left.
    #[inline(always)]
    pub fn poll_timed(&self, into: &mut Completion, follows: bool) -> Result<Option<u64>, Refusal> {
        self.polling(follows, |adapter| {
            let count = adapter.poll(self.0.id, 1, |_, completion| *into = *completion)?;
            Ok((count > 0).then(|| adapter.last_stamp(self.0.id).unwrap_or_default().0))
        })
    }

    /// Notes the time of each completion from now on, in nanoseconds of `CLOCK_MONOTONIC`.
    pub fn keep_times(&self) {
        self.0.device.engine().adapter.stamp_completions(self.id(), system::now);
    }

    #[inline(always)]
    fn polling<T>(&self, follows: bool, poll: impl FnOnce(&mut Adapter) -> T) -> T {
        let mut engine = self.0.device.engine();
        let is_at_hand = follows && engine.adapter.completions_waiting(self.0.id) > 0;
        let yields = !is_at_hand && engine.on_poll(self.0.id);
        let polled = poll(&mut engine.adapter);
        drop(engine);
        if yields {
            self.yield_core();
        }
        polled
    }

    /// The peer that is being waited for may need this very core.
    #[cold]
    fn yield_core(&self) {
        let start = system::now();
        rustix::thread::sched_yield();
        self.0.device.engine().after_yield(system::now() - start);
    }

    /// Sends the events of a queue with no channel to `waker`, which must not call the device.
    pub fn notify_through(&self, waker: Waker) {
        self.0.device.engine().sinks.wakers.insert(self.id(), waker);
    }

    /// Asks for one event at the next completion, or at the next that is solicited or an error.
    pub fn arm(&self, solicited_only: bool) {
        let mut engine = self.0.device.engine();
        engine.adapter.arm(self.id(), solicited_only);
        engine.on_arm();
    }

    pub fn check_unused(&self) -> Result<(), Refusal> {
        self.0.device.engine().adapter.check_cq_unused(self.id())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut engine = self.device.engine();
        self.channel.iter().for_each(|channel| _ = channel.0.users.fetch_sub(1, Relaxed));
        let destroyed = engine.adapter.destroy_cq(self.id);
        debug_assert!(destroyed.is_ok(), "its users keep it alive");
        engine.sinks.wakers.remove(&self.id);
        if let Some((owner, channel)) = engine.sinks.cqs.remove(&self.id) {
            engine.sinks.forget(owner, Subject::Cq);
            if let Some(channel) = channel {
                engine.sinks.channels[channel].withdraw(self.id.0);
            }
        }
    }
}
