//! Creating, changing and destroying objects.

use verbatim_wire::{Gid, Service};

use super::Adapter;
use crate::cq::Cq;
use crate::limits::{at_most, room_for_one};
use crate::qp::Qp;
use crate::receive_queue::{ReceiveQueue, Srq};
use crate::transitions::Halves;
use crate::{
    AddressVector, AttributeMask, CqId, Event, Features, Path, PdId, QpAttributes, QpChange, QpId,
    QpSpec, QpState, Refusal, Region, SrqAttributes, SrqId, transitions,
};

#[derive(Debug, Default)]
pub(super) struct Pd {
    users: usize,
}

pub(super) fn unused(
    object: &'static str,
    count: usize,
    users: &'static str,
) -> Result<(), Refusal> {
    if count == 0 { Ok(()) } else { Err(Refusal::InUse { object, count, users }) }
}

impl Adapter {
    pub fn create_pd(&mut self) -> Result<PdId, Refusal> {
        room_for_one("protection domains", self.pds.len(), self.shared.limits.max_pd)?;
        Ok(PdId(self.pds.insert(Pd::default()) as u32))
    }

    pub fn check_pd_unused(&mut self, pd: PdId) -> Result<(), Refusal> {
        unused("protection domain", *self.pd_users(pd), "regions, queues or address handles")
    }

    pub fn destroy_pd(&mut self, pd: PdId) -> Result<(), Refusal> {
        self.check_pd_unused(pd)?;
        self.pds.remove(pd.0 as usize);
        Ok(())
    }

    pub(super) fn pd_users(&mut self, pd: PdId) -> &mut usize {
        &mut self.pds[pd.0 as usize].users
    }

    /// Returns the region's key, which serves as both lkey and rkey.
    pub fn register(&mut self, region: Region) -> Result<u32, Refusal> {
        self.check_region(&region)?;
        room_for_one("memory regions", self.shared.keys.count(), self.shared.limits.max_mr)?;
        *self.pd_users(region.pd) += 1;
        Ok(self.shared.keys.insert(region.marked(), &mut self.random))
    }

    pub fn deregister(&mut self, key: u32) {
        if let Some(entry) = self.shared.keys.remove(key) {
            *self.pd_users(entry.region.pd) -= 1;
            if entry.bound > 0 {
                self.shared.keys.unbind_from_region(key);
            }
            if entry.granted {
                self.shared.events.push_back(Event::Revoke);
            }
        }
    }

    /// Counts an address handle. Its [`Path`] is the driver's to keep.
    pub fn create_ah(&mut self, pd: PdId) -> Result<(), Refusal> {
        room_for_one("address handles", self.address_handles, self.shared.limits.max_ah)?;
        self.address_handles += 1;
        *self.pd_users(pd) += 1;
        Ok(())
    }

    pub fn destroy_ah(&mut self, pd: PdId) {
        self.address_handles -= 1;
        *self.pd_users(pd) -= 1;
    }

    fn check_cq_size(&self, entries: u32) -> Result<(), Refusal> {
        let limit = self.shared.limits.max_cqe;
        at_most("cqe", entries, limit)?;
        Refusal::unless_within("cqe", entries, 1..=limit.into())
    }

    pub fn create_cq(&mut self, entries: u32) -> Result<CqId, Refusal> {
        self.check_cq_size(entries)?;
        room_for_one("completion queues", self.shared.cqs.len(), self.shared.limits.max_cq)?;
        Ok(CqId(self.shared.cqs.insert(Cq::new(entries)?) as u32))
    }

    pub fn resize_cq(&mut self, cq: CqId, entries: u32) -> Result<(), Refusal> {
        self.check_cq_size(entries)?;
        self.cq(cq).resize(entries)
    }

    /// At least what was asked for.
    pub fn cq_capacity(&self, cq: CqId) -> u32 {
        self.shared.cqs[cq.0 as usize].capacity()
    }

    pub fn check_cq_unused(&mut self, cq: CqId) -> Result<(), Refusal> {
        unused("completion queue", self.cq(cq).users, "send or receive queues of queue pairs")
    }

    pub fn destroy_cq(&mut self, cq: CqId) -> Result<(), Refusal> {
        self.check_cq_unused(cq)?;
        self.shared.cqs.remove(cq.0 as usize);
        Ok(())
    }

    #[inline]
    pub(super) fn cq(&mut self, cq: CqId) -> &mut Cq {
        &mut self.shared.cqs[cq.0 as usize]
    }

    fn check_srq_size(&self, max_wr: u32) -> Result<(), Refusal> {
        let limit = self.shared.limits.max_srq_wr;
        at_most("attr.max_wr", max_wr, limit)?;
        Refusal::unless_within("attr.max_wr", max_wr, 1..=limit.into())
    }

    pub fn create_srq(&mut self, pd: PdId, max_wr: u32, max_sge: u32) -> Result<SrqId, Refusal> {
        let limits = &self.shared.limits;
        if limits.max_srq == 0 {
            return Err(Refusal::Unsupported { feature: "shared receive queues" });
        }
        self.check_srq_size(max_wr)?;
        at_most("attr.max_sge", max_sge, limits.max_srq_sge)?;
        room_for_one("shared receive queues", self.shared.srqs.len(), limits.max_srq)?;
        let queue = ReceiveQueue::new(pd, max_wr, max_sge.max(1))?;
        *self.pd_users(pd) += 1;
        Ok(SrqId(self.shared.srqs.insert(Srq { queue, limit: 0, users: 0 }) as u32))
    }

    pub fn modify_srq(
        &mut self,
        id: SrqId,
        max_wr: Option<u32>,
        limit: Option<u32>,
    ) -> Result<(), Refusal> {
        if let Some(max_wr) = max_wr {
            self.shared.limits.features.need(Features::SRQ_RESIZE)?;
            self.check_srq_size(max_wr)?;
        }
        let srq = self.srq(id);
        let limit = limit.unwrap_or(srq.limit);
        Refusal::unless_within("srq_limit", limit, 0..=max_wr.unwrap_or(srq.queue.depth).into())?;
        max_wr.map_or(Ok(()), |max_wr| srq.queue.resize(max_wr))?;
        srq.limit = limit;
        Ok(())
    }

    pub fn query_srq(&self, id: SrqId) -> SrqAttributes {
        let Srq { queue, limit, .. } = &self.shared.srqs[id.0 as usize];
        SrqAttributes { max_wr: queue.depth, max_sge: queue.max_sge, limit: *limit }
    }

    pub fn check_srq_unused(&mut self, id: SrqId) -> Result<(), Refusal> {
        unused("shared receive queue", self.srq(id).users, "queue pairs")
    }

    pub fn destroy_srq(&mut self, id: SrqId) -> Result<(), Refusal> {
        self.check_srq_unused(id)?;
        let pd = self.shared.srqs.remove(id.0 as usize).queue.pd;
        *self.pd_users(pd) -= 1;
        Ok(())
    }

    #[inline]
    pub(super) fn srq(&mut self, id: SrqId) -> &mut Srq {
        &mut self.shared.srqs[id.0 as usize]
    }

    /// Creates a queue pair with a `number` that no other here has.
    pub fn create_qp(&mut self, number: u32, mut spec: QpSpec) -> Result<QpId, Refusal> {
        let (limits, capacity) = (&self.shared.limits, &mut spec.capacity);
        match spec.service {
            Service::Uc => limits.features.need(Features::UC)?,
            Service::Xrc => limits.features.need(Features::XRC)?,
            Service::Rc | Service::Ud => {}
        }
        if spec.srq.is_some() || spec.service == Service::Xrc {
            (capacity.max_recv_wr, capacity.max_recv_sge) = (0, 0);
        } else {
            capacity.max_recv_sge = capacity.max_recv_sge.max(1);
        }
        capacity.max_send_sge = capacity.max_send_sge.max(1);
        at_most("cap.max_send_wr", capacity.max_send_wr, limits.max_qp_wr)?;
        at_most("cap.max_recv_wr", capacity.max_recv_wr, limits.max_qp_wr)?;
        at_most("cap.max_send_sge", capacity.max_send_sge, limits.max_sge)?;
        at_most("cap.max_recv_sge", capacity.max_recv_sge, limits.max_sge)?;
        at_most("cap.max_inline_data", capacity.max_inline_data, limits.max_inline_data)?;
        room_for_one("queue pairs", self.qps.len(), limits.max_qp)?;

        let id = QpId(self.qps.vacant_key() as u32);
        self.qps.insert(Box::new(Qp::new(id, number, spec, self.shared.next_epoch())?));
        self.numbers.insert(number, id);
        self.count_uses(&spec, |users| *users += 1);
        Ok(id)
    }

    fn count_uses(&mut self, spec: &QpSpec, change: impl Fn(&mut usize)) {
        change(self.pd_users(spec.pd));
        change(&mut self.cq(spec.send_cq).users);
        change(&mut self.cq(spec.receive_cq).users);
        if let Some(srq) = spec.srq {
            change(&mut self.srq(srq).users);
        }
    }

    /// Changes all of the attributes or none. `resolve` is called if the change has an address.
    pub fn modify_qp(
        &mut self,
        id: QpId,
        change: &QpChange,
        resolve: impl FnOnce(&AddressVector) -> Result<Path, Refusal>,
    ) -> Result<(), Refusal> {
        let qp = &mut self.qps[id.0 as usize];
        let (service, before) = (qp.context.spec.service, qp.query());
        let mut after = transitions::apply(
            (service, Halves::of(service)),
            &before,
            change,
            &self.shared.limits,
        )?;
        if before.draining && !matches!(after.state, QpState::Reset | QpState::Error) {
            return Err(Refusal::StillDraining);
        }
        after.draining = false;
        let has_address = change.mask.contains(AttributeMask::AV);
        let path = has_address.then(|| resolve(&after.address)).transpose()?;
        qp.modify(change.mask, after, path, &mut self.shared);
        if after.state == QpState::Reset && before.state != QpState::Reset {
            // Cards do this, and programs that reconnect count on it.
            self.purge_completions(id);
        }
        self.touch(id);
        Ok(())
    }

    pub fn query_qp(&self, id: QpId) -> QpAttributes {
        self.qps[id.0 as usize].query()
    }

    /// With the capacity that was granted.
    pub fn qp_spec(&self, id: QpId) -> &QpSpec {
        &self.qps[id.0 as usize].context.spec
    }

    pub fn qp_number(&self, id: QpId) -> u32 {
        self.qps[id.0 as usize].context.number
    }

    pub fn find_qp(&self, number: u32) -> Option<QpId> {
        self.numbers.get(number).copied()
    }

    /// Makes a queue pair unreachable and silent, without completing its requests. For a forked
    /// child, to which they mean nothing.
    pub fn disown_qp(&mut self, id: QpId) {
        let qp = &mut self.qps[id.0 as usize];
        let reset = QpAttributes::default();
        qp.modify(AttributeMask::STATE, reset, None, &mut self.shared);
        if self.numbers.get(qp.context.number) == Some(&id) {
            self.numbers.remove(qp.context.number);
        }
        if let Some(deadline) = qp.deadline.take() {
            self.timers.remove(&(deadline, id));
        }
    }

    fn purge_completions(&mut self, id: QpId) {
        let context = &self.qps[id.0 as usize].context;
        for cq in [context.spec.send_cq, context.spec.receive_cq] {
            self.shared.cqs[cq.0 as usize].purge(context.number);
        }
    }

    pub fn check_qp_unused(&self, id: QpId) -> Result<(), Refusal> {
        unused("queue pair", self.qps[id.0 as usize].groups, "multicast groups")
    }

    pub fn destroy_qp(&mut self, id: QpId) -> Result<(), Refusal> {
        self.check_qp_unused(id)?;
        // As on cards. libfabric would follow any that remained into memory that it has freed.
        self.purge_completions(id);
        self.disown_qp(id);
        let spec = self.qps.remove(id.0 as usize).context.spec;
        self.count_uses(&spec, |users| *users -= 1);
        Ok(())
    }

    /// Attaching twice is the same as once.
    pub fn attach(&mut self, id: QpId, gid: Gid) -> Result<(), Refusal> {
        let (qp, limits) = (&mut self.qps[id.0 as usize], &self.shared.limits);
        if qp.context.spec.service != Service::Ud {
            return Err(Refusal::MulticastNeedsUd { service: qp.context.spec.service });
        }
        if !gid.is_multicast() {
            return Err(Refusal::NotMulticast { gid });
        }
        match self.groups.get(&gid) {
            Some(members) if members.contains(&id) => return Ok(()),
            Some(members) => {
                room_for_one("members of a group", members.len(), limits.max_mcast_qp_attach)?;
            }
            None => room_for_one("multicast groups", self.groups.len(), limits.max_mcast_grp)?,
        }
        self.groups.entry(gid).or_default().push(id);
        qp.groups += 1;
        Ok(())
    }

    pub fn detach(&mut self, id: QpId, gid: Gid) -> Result<(), Refusal> {
        let members = self.groups.get_mut(&gid).filter(|members| members.contains(&id));
        let members = members.ok_or(Refusal::NotAttached { gid })?;
        members.retain(|member| *member != id);
        if members.is_empty() {
            self.groups.remove(&gid);
        }
        self.qps[id.0 as usize].groups -= 1;
        Ok(())
    }

    /// The groups that have a member here, each with its members.
    pub fn groups(&self) -> impl Iterator<Item = (Gid, &[QpId])> {
        self.groups.iter().map(|(gid, members)| (*gid, members.as_slice()))
    }
}
