//! The receiving end of XRC.
//!
//! A target queue pair serves shared receive queues of many processes, so it is no object of one
//! adapter. The driver keeps its attributes and its place in the sequence, and gives each queue that
//! it serves an *agent*: a responder that acts for the target while requests name that queue.

use verbatim_wire::Service;

use super::Adapter;
use crate::qp::Qp;
use crate::transitions::{self, Halves};
use crate::{
    AttributeMask, Cause, CqId, Incoming, Memory, Path, QpAttributes, QpCapacity, QpChange, QpId,
    QpSpec, QpState, Refusal, SrqId,
};

/// Where a target stands in its sequence: the next sequence number, below the count of messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct XrcPosition(pub u64);

impl XrcPosition {
    pub fn new(psn: u32, msn: u32) -> Self {
        Self(u64::from(msn) << 32 | u64::from(psn))
    }

    pub fn psn(self) -> u32 {
        self.0 as u32 & verbatim_wire::MASK_24
    }

    pub(crate) fn msn(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

impl Adapter {
    /// The attributes that `change` would leave a target with.
    pub fn change_target(
        &self,
        before: &QpAttributes,
        change: &QpChange,
    ) -> Result<QpAttributes, Refusal> {
        let after =
            transitions::apply((Service::Xrc, Halves::TARGET), before, change, self.limits())?;
        Ok(if after.state == QpState::Reset { QpAttributes::default() } else { after })
    }

    /// Counts an XRC shared receive queue among the users of `cq`, or no longer.
    pub fn hold_cq(&mut self, cq: CqId, held: bool) {
        let users = &mut self.cq(cq).users;
        *users = if held { *users + 1 } else { *users - 1 };
    }

    /// An agent of target `number`. It must be destroyed before `srq` and `cq` are.
    pub fn create_agent(&mut self, number: u32, srq: SrqId, cq: CqId) -> Result<QpId, Refusal> {
        let spec = QpSpec {
            service: Service::Xrc,
            pd: self.srq(srq).queue.pd,
            send_cq: cq,
            receive_cq: cq,
            srq: Some(srq),
            capacity: QpCapacity::default(),
            signal_all: false,
        };
        let id = QpId(self.qps.vacant_key() as u32);
        self.qps.insert(Box::new(Qp::new(id, number, spec, self.shared.next_epoch())?));
        Ok(id)
    }

    pub fn destroy_agent(&mut self, id: QpId) {
        self.disown_qp(id);
        self.qps.remove(id.0 as usize);
    }

    /// Gives an agent its target's attributes. `restarted` says that it has been through RESET.
    pub fn brief_agent(&mut self, id: QpId, attributes: QpAttributes, path: Path, restarted: bool) {
        let qp = &mut self.qps[id.0 as usize];
        if restarted {
            qp.modify(AttributeMask::STATE, QpAttributes::default(), None, &mut self.shared);
            qp.responder.start(0);
        }
        qp.modify(AttributeMask::STATE, attributes, Some(path), &mut self.shared);
    }

    /// Has an agent handle a request. It moves `position` on, and `failed` says that it broke.
    pub fn receive_as_agent<M: Memory>(
        &mut self,
        id: QpId,
        (position, failed): (&mut XrcPosition, &mut bool),
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
    ) -> Result<(), Cause> {
        let opcode = packet.header.opcode;
        let meaning = opcode.meaning().ok_or(Cause::UnknownOpcode { opcode: opcode.0 })?;
        let qp = &mut self.qps[id.0 as usize];
        qp.responder.take_over_at(*position);
        let result = qp.receive(meaning, packet, memory, &mut self.shared);
        *position = qp.responder.position();
        *failed = qp.context.attributes.state == QpState::Error;
        self.touch(id);
        result
    }
}
