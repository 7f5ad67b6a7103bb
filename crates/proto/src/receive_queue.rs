//! Posted receives, of one queue pair or shared among many.

use crate::ring::Ring;
use crate::{PdId, Refusal, Sge};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SrqId(pub u32);

#[derive(Debug)]
pub(crate) struct ReceiveQueue {
    /// The domain that its keys must belong to.
    pub pd: PdId,
    pub depth: u32,
    pub max_sge: u32,
    /// Each request's id and number of scatter entries.
    requests: Ring<(u64, usize)>,
    sges: Ring<Sge>,
    taken: u32,
    posted: u32,
}

impl ReceiveQueue {
    pub fn new(pd: PdId, depth: u32, max_sge: u32) -> Result<Self, Refusal> {
        let requests = Ring::new(depth, 1, (0, 0))?;
        let sges = Ring::new(depth, max_sge, Sge::default())?;
        Ok(Self { pd, depth, max_sge, requests, sges, taken: 0, posted: 0 })
    }

    /// How many requests have ever been used. It wraps.
    pub fn taken(&self) -> u32 {
        self.taken
    }

    #[inline]
    pub fn count(&self) -> u32 {
        self.posted.wrapping_sub(self.taken)
    }

    #[inline(always)]
    pub fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), Refusal> {
        if self.count() >= self.depth {
            return Err(Refusal::ReceiveQueueFull { depth: self.depth });
        }
        if sges.len() > self.max_sge as usize {
            return Err(Refusal::TooManySges { count: sges.len(), limit: self.max_sge });
        }
        *self.requests.at_mut(self.posted) = (id, sges.len());
        self.sges.store(self.posted, sges);
        self.posted = self.posted.wrapping_add(1);
        Ok(())
    }

    /// Removes the oldest request.
    #[inline(always)]
    pub fn take(&mut self) -> Option<(u64, &[Sge])> {
        if self.count() == 0 {
            return None;
        }
        let index = self.taken;
        self.taken = index.wrapping_add(1);
        let &(id, count) = self.requests.at(index);
        Some((id, self.sges.row(index, count)))
    }

    pub fn clear(&mut self) {
        self.taken = self.posted;
    }

    pub fn resize(&mut self, depth: u32) -> Result<(), Refusal> {
        if depth < self.count() {
            let held = self.count() as usize;
            return Err(Refusal::BelowContents { field: "max_wr", asked: depth, held });
        }
        let mut resized = Self::new(self.pd, depth, self.max_sge)?;
        while let Some((id, sges)) = self.take() {
            resized.post(id, sges)?;
        }
        *self = resized;
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Srq {
    pub queue: ReceiveQueue,
    pub limit: u32,
    pub users: usize,
}
