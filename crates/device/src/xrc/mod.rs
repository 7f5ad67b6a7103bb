//! The receiving end of XRC, across processes.
//!
//! A shared receive queue is numbered like a queue pair, so a request goes straight to the process
//! that has the queue it names, and the memory too. There an agent handles it in the target's name,
//! going by the domain's shared [`Table`].

mod record;
mod table;

use rustc_hash::FxHashMap;
use slab::Slab;
use verbatim_proto::{Adapter, Cause, CqId, Incoming, Medium, QpId, SrqId};

pub use self::record::Record;
use self::table::Version;
pub use self::table::{Table, reopen};
use crate::engine::Owner;
use crate::local::Meeting;
use crate::memory::{ProgramMemory, RawPayload};

/// One opening of a domain.
#[derive(Debug)]
pub struct Member {
    pub table: Table,
    /// `None` if no file names the domain.
    pub meeting: Option<Meeting>,
    /// By slot, the program's handles on each target.
    pub holders: FxHashMap<usize, Slab<Owner>>,
}

#[derive(Clone, Copy, Debug)]
struct Agent {
    id: QpId,
    slot: usize,
    version: Version,
    reset_in: u64,
}

#[derive(Debug)]
struct Queue {
    member: usize,
    srq: SrqId,
    cq: CqId,
    /// By their targets' numbers.
    agents: FxHashMap<u32, Agent>,
}

#[derive(Debug, Default)]
pub struct Xrc {
    pub members: Slab<Member>,
    /// By number.
    queues: FxHashMap<u32, Queue>,
}

impl Xrc {
    pub fn add_queue(&mut self, number: u32, member: usize, srq: SrqId, cq: CqId) {
        self.queues.insert(number, Queue { member, srq, cq, agents: FxHashMap::default() });
    }

    pub fn remove_queue(&mut self, number: u32, adapter: &mut Adapter) {
        let agents = self.queues.remove(&number).into_iter().flat_map(|queue| queue.agents);
        agents.for_each(|(_, agent)| adapter.destroy_agent(agent.id));
    }

    pub fn part_from_parent(&mut self, adapter: &mut Adapter) {
        let numbers: Vec<u32> = self.queues.keys().copied().collect();
        numbers.into_iter().for_each(|number| self.remove_queue(number, adapter));
        self.members.clear();
    }

    pub fn on_listener(&self, member: u32) {
        let meeting = self.members.get(member as usize).and_then(|member| member.meeting.as_ref());
        meeting.into_iter().for_each(Meeting::admit);
    }

    /// The handles that hear of an agent's events.
    pub fn holders(&self, id: QpId) -> impl Iterator<Item = Owner> {
        let holders = self.queues.values().find_map(|queue| {
            let agent = queue.agents.values().find(|agent| agent.id == id)?;
            self.members[queue.member].holders.get(&agent.slot)
        });
        holders.into_iter().flatten().map(|(_, owner)| *owner)
    }

    /// Whether a packet from the wire is for a queue here, on a target connected through its address.
    #[cold]
    pub fn expects(&self, packet: &Incoming<'_, RawPayload>) -> bool {
        let queue = packet.header.xrc_srq().and_then(|number| self.queues.get(&number));
        let path = queue.and_then(|queue| {
            let table = &self.members[queue.member].table;
            Some(table.read(table.find(packet.header.dest_qp)?).1.path)
        });
        path.is_some_and(|it| {
            it.medium == Medium::Wire && it.route.source == packet.route.destination
        })
    }

    /// Handles a request for the shared receive queue `srq_number`.
    #[inline(never)]
    pub fn deliver(
        &mut self,
        srq_number: u32,
        packet: &Incoming<'_, RawPayload>,
        adapter: &mut Adapter,
    ) -> Result<(), Cause> {
        let queue =
            self.queues.get_mut(&srq_number).ok_or(Cause::NoSuchSrq { number: srq_number })?;
        let (table, number) = (&self.members[queue.member].table, packet.header.dest_qp);
        let mut agent = match queue.agents.get(&number) {
            Some(agent) if table.number(agent.slot) == number => *agent,
            _ => queue
                .appoint(number, table, adapter)
                .ok_or(Cause::NoSuchTarget { number, srq: srq_number })?,
        };
        if table.version(agent.slot) != agent.version {
            let (version, Record { reset_in, attributes, path }) = table.read(agent.slot);
            adapter.brief_agent(agent.id, attributes, path, reset_in != agent.reset_in);
            agent = Agent { version, reset_in, ..agent };
            queue.agents.insert(number, agent);
        }
        let before = table.position(agent.slot);
        let (mut after, mut failed) = (before, false);
        let result = adapter.receive_as_agent(
            agent.id,
            (&mut after, &mut failed),
            packet,
            &mut ProgramMemory,
        );
        table.advance(agent.slot, before, after);
        if failed {
            table.fail(agent.slot, agent.version);
        }
        result
    }
}

impl Queue {
    /// Makes an agent for a target, and dismisses those whose targets have gone.
    #[cold]
    fn appoint(&mut self, number: u32, table: &Table, adapter: &mut Adapter) -> Option<Agent> {
        let slot = table.find(number)?;
        let gone = self.agents.extract_if(|number, agent| table.number(agent.slot) != *number);
        gone.for_each(|(_, agent)| adapter.destroy_agent(agent.id));
        let id = adapter.create_agent(number, self.srq, self.cq).ok()?;
        let agent = Agent { id, slot, version: Version::default(), reset_in: 0 };
        self.agents.insert(number, agent).into_iter().for_each(|old| adapter.destroy_agent(old.id));
        Some(agent)
    }
}
