//! An id with its queue pair, and the one message that it sends and receives.

use verbatim_proto::cm::{Id, Params, State};
use verbatim_proto::{
    Access, Action, Medium, Path, QpId, QpState, SendFlags, SendRequest, Service, Sge, Status,
};

use super::{Connections, Deed};
use crate::check::{Verdict, same_data};
use crate::world::{World, span_of};
use crate::{require, setup};

/// An end's queue pair number is its index plus this.
const FIRST_NUMBER: u32 = 100;

#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub host: usize,
    pub id: Id,
    pub attempt: usize,
    pub is_client: bool,
    pub qp: QpId,
    pub params: Params,
    buffer: Sge,
    /// Requests that have not completed.
    outstanding: usize,
    pub was_opened: bool,
    /// Whether the manager has said that the connection is over.
    pub is_over: bool,
    pub destroyed: bool,
}

impl End {
    pub fn greeting(&self) -> [u8; 8] {
        (self.attempt as u64).to_le_bytes()
    }

    /// Moves the queue pair on, with what the managers have agreed.
    pub fn make_ready(&self, world: &mut World, state: QpState) -> Verdict {
        let agreed = world.manager(self.host).negotiated(self.id).unwrap_or_default();
        let path = Path { route: agreed.route, medium: Medium::default() };
        Ok(world.adapter(self.host).modify_qp(self.qp, &agreed.change(state, 0), |_| Ok(path))?)
    }

    pub fn greet(&mut self, world: &mut World) -> Verdict {
        require!(Once, !self.was_opened, "{:?} was established twice", self.id);
        self.was_opened = true;
        if world.adapter(self.host).query_qp(self.qp).state != QpState::Error {
            self.make_ready(world, QpState::ReadyToSend)?;
        }
        let action = Action::Send { immediate: None };
        let request = SendRequest { id: 0, action, flags: SendFlags::SIGNALED, to: None };
        world
            .adapter(self.host)
            .post(self.qp)
            .send_inline(&request, [&self.greeting()[..]].into_iter())?;
        world.ring_doorbell(self.host, self.qp);
        self.outstanding += 1;
        Ok(())
    }

    pub fn disconnect(&self, world: &mut World) -> Verdict {
        let now = world.now();
        setup::move_to(world.adapter(self.host), self.qp, QpState::Error)?;
        Ok(world.manager(self.host).disconnect(now, self.id)?)
    }
}

impl Connections {
    pub(super) fn add_end(
        &mut self,
        world: &mut World,
        host: usize,
        id: Id,
        attempt: usize,
        is_client: bool,
    ) -> Verdict<usize> {
        let (end, program) = (self.ends.len(), &self.programs[host]);
        let (number, span) = (FIRST_NUMBER + end as u32, world.memories[host].allocate(&[0xff; 8]));
        let adapter = world.adapter(host);
        let buffer = setup::register(adapter, program.pd, span, Access::LOCAL_WRITE)?;
        let qp =
            adapter.create_qp(number, setup::spec(Service::Rc, program.pd, program.cq, None, 1))?;
        setup::bring_up(adapter, qp, QpState::Init, setup::usual_attributes(0), Path::default())?;
        adapter.post(qp).receive(1, &[buffer])?;
        let params = Params { qp: number, retry_count: 7, rnr_retry_count: 7, ..Params::default() };
        let (was_opened, is_over, destroyed) = (false, false, false);
        self.ends.push(End {
            host,
            id,
            attempt,
            is_client,
            qp,
            params,
            buffer,
            outstanding: 1,
            was_opened,
            is_over,
            destroyed,
        });
        if self.on_a_whim() {
            let at =
                world.now() + self.dice.duration(world.network.links.latency * 4 + self.pause_max);
            self.plan_at(world, host, at, Deed::Abandon { end });
        }
        Ok(end)
    }

    pub(super) fn poll(&mut self, world: &mut World, host: usize) -> Verdict {
        for completion in world.poll(host, self.programs[host].cq)? {
            let index = (completion.qp_number - FIRST_NUMBER) as usize;
            let end = &mut self.ends[index];
            require!(Once, end.outstanding > 0, "{completion:?} is one too many");
            end.outstanding -= 1;
            let failed = completion.status != Status::Success;
            if completion.id == 1 && !failed {
                same_data(
                    "a greeting",
                    &end.greeting(),
                    world.memories[host].view(span_of(&end.buffer)),
                )?;
                self.attempts[end.attempt].heard[usize::from(!end.is_client)] = true;
            }
            // A server may leave it to the client to hang up.
            let hangs_up = end.is_client || self.dice.chance(0.5);
            let is_open = world.manager(host).state(end.id) == Some(State::Established);
            if is_open && end.was_opened && (failed || end.outstanding == 0 && hangs_up) {
                let end = index;
                let deed = self.dice.pick(&[Deed::Disconnect { end }, Deed::Destroy { end }]);
                self.plan(world, host, deed);
            }
        }
        Ok(())
    }

    pub(super) fn destroy(&mut self, world: &mut World, end: usize) -> Verdict {
        let (End { host, id, qp, buffer, .. }, now) = (self.ends[end], world.now());
        world.manager(host).destroy(now, id);
        setup::move_to(world.adapter(host), qp, QpState::Error)?;
        self.poll(world, host)?;
        let left = self.ends[end].outstanding;
        require!(Once, left == 0, "{left} requests of {id:?} were never flushed");
        world.adapter(host).destroy_qp(qp)?;
        world.deregister(host, buffer.key);
        self.ends[end].destroyed = true;
        Ok(())
    }
}
