//! Shared receive queues.

use std::sync::Arc;

use verbatim_proto::{Refusal, Sge, SrqAttributes, SrqId};

use crate::ProtectionDomain;
use crate::engine::{Engine, Subject};
use crate::lock::Guard;

struct Queue {
    pd: ProtectionDomain,
    id: SrqId,
}

#[derive(Clone)]
pub struct SharedReceiveQueue(Arc<Queue>);

impl ProtectionDomain {
    pub fn create_srq(
        &self,
        max_wr: u32,
        max_sge: u32,
        tag: usize,
    ) -> Result<SharedReceiveQueue, Refusal> {
        let mut engine = self.context().device().engine();
        let id = engine.adapter.create_srq(self.id(), max_wr, max_sge)?;
        engine.sinks.srqs.insert(id, self.context().owner(tag));
        Ok(SharedReceiveQueue(Arc::new(Queue { pd: self.clone(), id })))
    }
}

impl SharedReceiveQueue {
    #[inline]
    fn engine(&self) -> Guard<'_, Engine> {
        self.pd().context().device().engine()
    }

    #[inline]
    pub fn pd(&self) -> &ProtectionDomain {
        &self.0.pd
    }

    #[inline]
    pub(crate) fn id(&self) -> SrqId {
        self.0.id
    }

    pub fn handle(&self) -> u32 {
        self.id().0
    }

    pub fn query(&self) -> SrqAttributes {
        self.engine().adapter.query_srq(self.id())
    }

    pub fn modify(&self, max_wr: Option<u32>, limit: Option<u32>) -> Result<(), Refusal> {
        self.engine().adapter.modify_srq(self.id(), max_wr, limit)
    }

    #[inline]
    pub fn post(&self, id: u64, sges: &[Sge]) -> Result<(), Refusal> {
        self.engine().adapter.post_shared(self.id(), id, sges)
    }

    pub fn check_unused(&self) -> Result<(), Refusal> {
        self.engine().adapter.check_srq_unused(self.id())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut engine = self.pd.context().device().engine();
        let destroyed = engine.adapter.destroy_srq(self.id);
        debug_assert!(destroyed.is_ok(), "its users keep it alive");
        if let Some(owner) = engine.sinks.srqs.remove(&self.id) {
            engine.sinks.forget(owner, Subject::Srq);
        }
    }
}
