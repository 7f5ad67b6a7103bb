//! What the programs make of the manager's events, and which events may come when.

use verbatim_proto::cm::{Event, EventKind};

use super::{Connections, Deed};
use crate::check::{Verdict, same_data};
use crate::world::World;
use crate::{Mark, require};

impl Connections {
    pub(super) fn on_event(
        &mut self,
        world: &mut World,
        host: usize,
        Event { id, kind }: Event,
    ) -> Verdict {
        if let EventKind::Request { private_data, .. } = &kind {
            let attempt = u64::from_le_bytes(std::array::from_fn(|at| private_data[at])) as usize;
            let is_ours = self.attempts.get(attempt).is_some_and(|it| it.hosts[1] == host);
            require!(Data, is_ours, "host {host} has a request that nobody made");
            // Once a connection is forgotten, a late copy of its request counts as new.
            let is_repeat = self.ends.iter().any(|end| end.attempt == attempt && !end.is_client);
            require!(
                Once,
                !is_repeat || self.may_fail(world, attempt),
                "request {attempt} came twice"
            );
            let end = self.add_end(world, host, id, attempt, false)?;
            self.plan(world, host, Deed::Answer { end });
            return Ok(());
        }
        let end = self.ends.iter().position(|end| (end.host, end.id) == (host, id));
        require!(Status, end.is_some(), "{kind:?} came for the unknown {id:?}");
        let end = end.unwrap_or_default();
        let state = self.ends[end];
        if state.destroyed {
            return Ok(());
        }
        let is_late = kind == EventKind::TimeWaitExit;
        require!(Order, state.is_over == is_late, "{kind:?} came out of turn for {state:?}");
        let may_fail = self.may_fail(world, state.attempt);
        match kind {
            EventKind::Response { private_data, .. } => {
                same_data("private data", &state.greeting(), &private_data[..8])?;
                self.plan(world, host, Deed::Confirm { end });
                return Ok(());
            }
            EventKind::Established => return self.ends[end].greet(world),
            EventKind::Disconnected { timed_out } => {
                require!(Progress, may_fail || !timed_out, "{id:?} of host {host} hung up unheard");
                state.disconnect(world)?;
                if state.was_opened && self.dice.chance(0.3) {
                    // It waits for the end of time-wait.
                    self.ends[end].is_over = true;
                    return Ok(());
                }
            }
            EventKind::Rejected { reason, .. } => {
                require!(
                    Status,
                    may_fail,
                    "{id:?} of host {host} was rejected for reason {reason}"
                );
                world.log.marks.note(Mark::ConnectionRejected);
            }
            EventKind::TimedOut => {
                require!(Progress, may_fail, "{id:?} of host {host} timed out");
                world.log.marks.note(Mark::ConnectionTimedOut);
            }
            EventKind::TimeWaitExit => world.log.marks.note(Mark::TimeWaitLeft),
            EventKind::Request { .. } | EventKind::Resolved { .. } => {
                require!(Status, false, "a connection was told {kind:?}");
            }
        }
        self.ends[end].is_over = true;
        self.plan(world, host, Deed::Destroy { end });
        Ok(())
    }
}
