//! Queue pairs.

use verbatim_proto::{
    AttributeMask, Posting, QpAttributes, QpCapacity, QpChange, QpId, QpSpec, QpState, Refusal,
    Service,
};
use verbatim_wire::Gid;

use crate::engine::{Engine, Subject, resolve};
use crate::lock::Guard;
use crate::{CompletionQueue, Device, ProtectionDomain, SharedReceiveQueue, system};

#[derive(Clone, Copy)]
pub struct QpOptions<'a> {
    pub service: Service,
    pub send_cq: &'a CompletionQueue,
    pub receive_cq: &'a CompletionQueue,
    pub srq: Option<&'a SharedReceiveQueue>,
    pub capacity: QpCapacity,
    pub signal_all: bool,
    pub tag: usize,
}

pub struct QueuePair {
    device: Device,
    id: QpId,
    /// The engine's when the queue pair was made.
    generation: u32,
    number: u32,
    spec: QpSpec,
    _uses: (ProtectionDomain, [CompletionQueue; 2], Option<SharedReceiveQueue>),
}

impl ProtectionDomain {
    pub fn create_qp(&self, options: &QpOptions<'_>) -> Result<QueuePair, Refusal> {
        let &QpOptions { service, send_cq, receive_cq, srq, capacity, signal_all, tag } = options;
        let (context, device) = (self.context(), self.context().device());
        context.check_same(send_cq.context(), "send_cq")?;
        context.check_same(receive_cq.context(), "recv_cq")?;
        srq.map_or(Ok(()), |srq| context.check_same(srq.pd().context(), "srq"))?;
        if service != Service::Rc {
            device.unless_iwarp("queue pairs other than RC, as it is iWARP")?;
        }
        let spec = QpSpec {
            service,
            pd: self.id(),
            send_cq: send_cq.id(),
            receive_cq: receive_cq.id(),
            srq: srq.map(SharedReceiveQueue::id),
            capacity,
            signal_all,
        };

        let engine = &mut *device.engine();
        device.node.start(engine)?;
        if service == Service::Ud {
            // It may be sent to before it has any address handle.
            let (wire, ports) = (device.settings().wire, &device.description().ports);
            let is_named = |name| ports.iter().any(|port| port.interface.as_ref() == Some(&name));
            engine.expose(|entry| wire || is_named(entry.interface.clone()))?;
        }
        let number = engine.numbers.take(&mut engine.fabric.local, &mut engine.random)?;
        let id = engine
            .adapter
            .create_qp(number, spec)
            .inspect_err(|_| engine.numbers.give_back(number))?;
        engine.sinks.qps.insert(id, context.owner(tag));
        engine.after_change();
        Ok(QueuePair {
            device: device.clone(),
            id,
            generation: engine.generation,
            number,
            spec: *engine.adapter.qp_spec(id),
            _uses: (self.clone(), [send_cq.clone(), receive_cq.clone()], srq.cloned()),
        })
    }
}

impl QueuePair {
    #[inline]
    fn engine(&self) -> Result<Guard<'_, Engine>, Refusal> {
        let engine = self.device.engine();
        if engine.generation != self.generation {
            return Err(Refusal::ParentsObject { object: "queue pair" });
        }
        Ok(engine)
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn handle(&self) -> u32 {
        self.id.0
    }

    #[inline]
    pub fn service(&self) -> Service {
        self.spec.service
    }

    /// What was granted.
    #[inline]
    pub fn capacity(&self) -> &QpCapacity {
        &self.spec.capacity
    }

    pub fn signals_all(&self) -> bool {
        self.spec.signal_all
    }

    pub fn query(&self) -> Result<QpAttributes, Refusal> {
        Ok(self.engine()?.adapter.query_qp(self.id))
    }

    /// Changes all of the attributes in the mask, or none.
    pub fn modify(&self, change: &QpChange) -> Result<(), Refusal> {
        self.device.check_change(change)?;
        let engine = &mut *self.engine()?;
        if change.mask.contains(AttributeMask::STATE) && change.attributes.state == QpState::Error {
            // A card has read the acknowledgements that have arrived, and flushes only the rest.
            engine.step();
        }
        if self.device.is_iwarp() {
            engine.adapter.modify_stream_qp(self.id, change)?;
            engine.fabric.intake.streams.note_change(self.number);
            engine.after_change();
            return Ok(());
        }
        engine.adapter.modify_qp(self.id, change, |address| {
            resolve(&mut engine.port, &mut engine.fabric, self.device.index(), address)
        })?;
        engine.after_change();
        Ok(())
    }

    /// Lets `post` add any number of requests, then sends those that it added, even if it failed.
    /// The device is locked meanwhile, so `post` must not call it.
    #[inline]
    pub fn post_sends(
        &self,
        post: impl FnOnce(&mut Posting<'_>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut engine = self.engine()?;
        let posted = post(&mut engine.adapter.post(self.id));
        engine.ring_doorbell(self.id);
        posted
    }

    /// As [`QueuePair::post_sends`], for receives alone.
    #[inline]
    pub fn post_receives(
        &self,
        post: impl FnOnce(&mut Posting<'_>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut engine = self.engine()?;
        let posted = post(&mut engine.adapter.post(self.id));
        if engine.adapter.has_events() {
            engine.after_change();
        }
        posted
    }

    pub fn attach(&self, group: Gid) -> Result<(), Refusal> {
        let mut engine = self.engine()?;
        engine.adapter.attach(self.id, group)?;
        let source = engine.cm.group_sources.get(&group).copied();
        engine.join_on_wire(group, source);
        let joined = engine.fabric.local.join_multicast();
        drop(engine);
        let known_at = joined.inspect_err(|_| drop(self.detach(group)))?;
        system::without_cancellation(|| std::thread::sleep(known_at - system::now()));
        Ok(())
    }

    pub fn detach(&self, group: Gid) -> Result<(), Refusal> {
        let mut engine = self.device.engine();
        engine.adapter.detach(self.id, group)?;
        if engine.adapter.groups().all(|(other, _)| other != group) {
            engine.fabric.udp.leave(group);
            engine.cm.group_sources.remove(&group);
        }
        Ok(())
    }

    /// Refuses while it is attached to a multicast group.
    pub fn check_unused(&self) -> Result<(), Refusal> {
        self.device.engine().adapter.check_qp_unused(self.id)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        let groups: Vec<Gid> = (self.device.engine().adapter.groups())
            .filter_map(|(group, members)| members.contains(&self.id).then_some(group))
            .collect();
        groups.into_iter().for_each(|group| drop(self.detach(group)));

        let mut engine = self.device.engine();
        let destroyed = engine.adapter.destroy_qp(self.id);
        debug_assert!(destroyed.is_ok(), "it has left its groups");
        if let Some(owner) = engine.sinks.qps.remove(&self.id) {
            engine.sinks.forget(owner, Subject::Qp);
        }
        if engine.generation == self.generation {
            engine.numbers.give_back(self.number);
            engine.fabric.intake.streams.note_change(self.number);
        }
        engine.after_change();
    }
}
