//! The buffers of one receive queue, shared or not.

use verbatim_proto::{Access, Completion, QpId, Sge, SrqId};

use super::program::Program;
use crate::Dice;
use crate::check::{Ledger, Verdict};
use crate::world::{World, span_of};

/// Set in the ids of receives.
pub(super) const RECEIVE: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    Own(QpId),
    Shared(SrqId),
}

#[derive(Debug)]
pub(super) struct Pool {
    pub host: usize,
    pub queue: Queue,
    pub ledger: Ledger,
    /// Buffers to post again.
    pub idle: Vec<Vec<Sge>>,
    posted: Vec<Vec<Sge>>,
}

impl Pool {
    pub fn new(
        world: &mut World,
        program: &mut Program,
        queue: Queue,
        (depth, room): (usize, usize),
        dice: &mut Dice,
    ) -> Verdict<Self> {
        let blank = vec![0; room];
        let idle = (0..depth).map(|_| program.scatter(world, &blank, Access::LOCAL_WRITE, dice));
        let idle = idle.collect::<Verdict<_>>()?;
        Ok(Self { host: program.host, queue, ledger: Ledger::default(), idle, posted: Vec::new() })
    }

    pub fn refill(&mut self, world: &mut World, program: &mut Program) -> Verdict {
        for sges in self.idle.drain(..) {
            let (id, adapter) = (RECEIVE | self.ledger.post(true) as u64, world.adapter(self.host));
            match self.queue {
                Queue::Own(qp) => adapter.post(qp).receive(id, &sges)?,
                Queue::Shared(srq) => adapter.post_shared(srq, id, &sges)?,
            }
            sges.iter().for_each(|sge| program.writable.open(span_of(sge)));
            self.posted.push(sges);
        }
        Ok(())
    }

    /// Takes a receive back, and returns all that its buffer holds.
    pub fn complete(
        &mut self,
        world: &World,
        program: &mut Program,
        completion: &Completion,
    ) -> Verdict<Vec<u8>> {
        let index = (completion.id & !RECEIVE) as usize;
        match self.queue {
            Queue::Own(_) => self.ledger.complete(index, completion.status).map(drop)?,
            Queue::Shared(_) => self.ledger.complete_unordered(index, completion.status)?,
        }
        let sges = std::mem::take(&mut self.posted[index]);
        sges.iter().for_each(|sge| program.writable.close(span_of(sge)));
        let contents = world.memories[self.host].view_all(&sges);
        self.idle.push(sges);
        Ok(contents)
    }
}
