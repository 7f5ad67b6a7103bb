//! Pairs of queue pairs of every service, each end posting a random mix of requests to the other.

mod flow;
mod judge;
mod pool;
mod program;

use std::time::Duration;

use verbatim_proto::{
    Access, AsyncEvent, Event, QpAttributes, QpEvent, QpState, Region, Remote, Service, SrqId,
};
use verbatim_wire::GRH_LENGTH;

use self::flow::{Flow, Habits, Target};
use self::pool::{Pool, Queue, RECEIVE};
use self::program::Program;
use super::{Climate, Workload};
use crate::check::{self, Ledger, Verdict};
use crate::world::{Wake, World};
use crate::{Dice, Mark, require, setup};

/// A flow's queue pair number is its index plus this.
const FIRST_NUMBER: u32 = 100;

const REQUESTS_MAX: usize = 40;

fn peer_of(end: usize) -> usize {
    end ^ 1
}

#[derive(Debug)]
pub struct Traffic {
    dice: Dice,
    climate: Climate,
    habits: Habits,
    /// The longest that a program takes to react.
    pause_max: Duration,
    /// How often a program drains a send queue or deregisters a target.
    meddling_chance: f64,
    /// Whether every message finds a receive posted from the start.
    ample_receives: bool,
    closing: bool,
    programs: Vec<Program>,
    pools: Vec<Pool>,
    /// The two ends of a connection are neighbours.
    flows: Vec<Flow>,
}

impl Traffic {
    pub fn new(world: &mut World, climate: Climate, mut dice: Dice) -> Verdict<Self> {
        let hosts = world.hosts.len();
        let mut traffic = Self {
            climate,
            habits: Habits {
                send_max: dice.pick(&[64, 1500, 5000, 20_000]),
                target_size: dice.pick(&[64, 3000, 3000, 20_000, 20_000, 20_000, 150_000]),
                flaw_chance: dice.pick(&[0.0, 0.0, 0.03]),
                signal_chance: dice.pick(&[0.1, 0.5, 1.0]),
            },
            pause_max: Duration::from_micros(dice.pick(&[0, 20, 2000])),
            meddling_chance: dice.pick(&[0.0, 0.0, 0.1]),
            ample_receives: dice.chance(0.25),
            closing: false,
            programs: (0..hosts).map(|host| Program::new(world, host)).collect::<Verdict<_>>()?,
            pools: Vec::new(),
            flows: Vec::new(),
            dice,
        };
        for _ in 0..traffic.dice.within(1..=5) {
            traffic.connect(world)?;
        }
        for host in 0..hosts {
            if traffic.ample_receives {
                traffic.refill(world, host)?;
            }
            traffic.wake_soon(world, host);
        }
        Ok(traffic)
    }

    fn connect(&mut self, world: &mut World) -> Verdict {
        let dice = &mut self.dice;
        let service = dice.pick(&[Service::Rc, Service::Rc, Service::Rc, Service::Uc, Service::Ud]);
        let hosts = [(); 2].map(|()| dice.below(world.hosts.len()));
        let (psns, path_mtu) = ([dice.psn(), dice.psn()], 256 << dice.below(5));
        for side in 0..2 {
            let dice = &mut self.dice;
            let attributes = QpAttributes {
                path_mtu,
                sq_psn: psns[side],
                rq_psn: psns[1 - side],
                retry_count: if dice.chance(0.05) { dice.below(7) as u8 } else { 7 },
                rnr_retry: if dice.chance(0.15) { dice.skewed(6) as u8 } else { 7 },
                min_rnr_timer: dice.within(4..=16) as u8,
                max_rd_atomic: dice.pick(&[1, 2, 16]),
                ..setup::usual_attributes(FIRST_NUMBER + peer_of(self.flows.len()) as u32)
            };
            self.add_flow(world, service, (hosts[side], hosts[1 - side]), attributes)?;
        }
        Ok(())
    }

    fn add_flow(
        &mut self,
        world: &mut World,
        service: Service,
        (host, peer): (usize, usize),
        attributes: QpAttributes,
    ) -> Verdict {
        let (pd, cq, depth) =
            (self.programs[host].pd, self.programs[host].cq, self.dice.pick(&[1, 3, 8, 32]));
        // An unreliable queue pair keeps the receive of a broken message, so it could starve others.
        let shares = service != Service::Uc && !self.ample_receives && self.dice.chance(0.3);
        let srq = shares.then(|| self.shared_queue(world, host)).transpose()?;
        let (adapter, path) = (world.adapter(host), setup::path(host, peer, attributes.path_mtu));
        let number = FIRST_NUMBER + self.flows.len() as u32;
        let qp = adapter.create_qp(number, setup::spec(service, pd, cq, srq, depth as u32))?;
        setup::bring_up(adapter, qp, QpState::ReadyToSend, attributes, path)?;
        let pool = self.pool(world, host, srq.map_or(Queue::Own(qp), Queue::Shared))?;

        let model = self.dice.bytes(self.habits.target_size);
        let span = world.memories[peer].allocate(&model);
        let iova = self.dice.pick(&[span.address, 0, 1 << 63]);
        let region = Region { pd: self.programs[peer].pd, access: Access::FULL, span, iova };
        let start = Remote { address: iova, key: world.adapter(peer).register(region)? };
        self.flows.push(Flow {
            host,
            qp,
            service,
            attributes,
            path,
            depth,
            pool,
            target: Target { span, start, model, withdrawn: false },
            left_to_post: self.dice.within(0..=REQUESTS_MAX),
            requests: Vec::new(),
            ledger: Ledger::default(),
            failed: false,
            received_up_to: 0,
            received: 0,
        });
        Ok(())
    }

    /// The host's one shared receive queue.
    fn shared_queue(&mut self, world: &mut World, host: usize) -> Verdict<SrqId> {
        for pool in self.pools.iter().filter(|pool| pool.host == host) {
            if let Queue::Shared(srq) = pool.queue {
                return Ok(srq);
            }
        }
        let adapter = world.adapter(host);
        let srq = adapter.create_srq(self.programs[host].pd, 64, setup::SGES as u32)?;
        adapter.modify_srq(srq, None, Some(2))?;
        Ok(srq)
    }

    /// The index of a queue's pool, which is made on first use.
    fn pool(&mut self, world: &mut World, host: usize, queue: Queue) -> Verdict<usize> {
        if let Some(index) = self.pools.iter().position(|it| (it.host, it.queue) == (host, queue)) {
            return Ok(index);
        }
        let depth = match queue {
            _ if self.ample_receives => REQUESTS_MAX,
            Queue::Own(_) => self.dice.within(1..=6),
            // More than the messages that dead senders can leave unfinished.
            Queue::Shared(_) => 11,
        };
        let size = (depth, self.habits.send_max + GRH_LENGTH);
        self.pools.push(Pool::new(world, &mut self.programs[host], queue, size, &mut self.dice)?);
        Ok(self.pools.len() - 1)
    }

    fn wake_soon(&mut self, world: &mut World, host: usize) {
        world.set_alarm(host, world.now() + self.dice.duration(self.pause_max));
    }

    fn refill(&mut self, world: &mut World, host: usize) -> Verdict {
        for pool in self.pools.iter_mut().filter(|pool| pool.host == host) {
            let broken = |qp| world.hosts[host].adapter.query_qp(qp).state == QpState::Error;
            if !matches!(pool.queue, Queue::Own(qp) if broken(qp)) {
                pool.refill(world, &mut self.programs[host])?;
            }
        }
        Ok(())
    }

    fn run_program(&mut self, world: &mut World, host: usize) -> Verdict {
        for completion in world.poll(host, self.programs[host].cq)? {
            let end = (completion.qp_number - FIRST_NUMBER) as usize;
            if completion.id & RECEIVE == 0 {
                self.judge_send(world, end, &completion)?;
            } else {
                self.judge_receive(world, end, &completion)?;
            }
        }
        if self.closing {
            return Ok(());
        }
        let mut unfinished = !self.ample_receives && self.dice.chance(0.3);
        if !unfinished {
            self.refill(world, host)?;
        }
        for end in 0..self.flows.len() {
            if self.flows[end].host == host {
                unfinished |= self.run_flow(world, end)?;
            }
        }
        if unfinished {
            self.wake_soon(world, host);
        }
        Ok(())
    }

    /// Returns whether it has more to do that no event will prompt.
    fn run_flow(&mut self, world: &mut World, end: usize) -> Verdict<bool> {
        if self.dice.chance(self.meddling_chance / 8.0) {
            self.withdraw_target(world, peer_of(end));
        }
        let (flow, dice) = (&mut self.flows[end], &mut self.dice);
        let attributes = world.adapter(flow.host).query_qp(flow.qp);
        let next_state = match attributes.state {
            QpState::SendError => {
                world.log.marks.note(Mark::SendQueueError);
                Some(QpState::ReadyToSend)
            }
            QpState::SendDrained if !attributes.draining => Some(QpState::ReadyToSend),
            QpState::ReadyToSend if flow.left_to_post > 0 && dice.chance(self.meddling_chance) => {
                Some(QpState::SendDrained)
            }
            _ => None,
        };
        if let Some(state) = next_state {
            setup::move_to(world.adapter(flow.host), flow.qp, state)?;
        }
        let mut posted = false;
        for _ in 0..dice.skewed(32) {
            if flow.can_post() {
                flow.post(world, &mut self.programs, &self.habits, dice)?;
                posted = true;
                if dice.chance(0.3) {
                    world.ring_doorbell(flow.host, flow.qp);
                }
            }
        }
        if posted {
            world.ring_doorbell(flow.host, flow.qp);
        }
        Ok(flow.can_post())
    }

    /// Deregisters a flow's target under it.
    fn withdraw_target(&mut self, world: &mut World, end: usize) {
        let (host, target) = (self.flows[peer_of(end)].host, &mut self.flows[end].target);
        let program = &mut self.programs[host];
        // A direct copy of this very round is in the journal, and was still allowed.
        if world.memories[host].written.is_empty()
            && world.memories[host].read.is_empty()
            && !target.withdrawn
        {
            target.withdrawn = true;
            world.deregister(host, target.start.key);
            program.writable.close_within(target.span);
            program.readable.close_within(target.span);
        }
    }

    fn check_bounds(&self, world: &mut World) -> Verdict {
        self.programs.iter().try_for_each(|program| program.check_bounds(world))
    }
}

impl Workload for Traffic {
    fn wake(&mut self, world: &mut World, host: usize, wake: Wake) -> Verdict {
        self.check_bounds(world)?;
        match wake {
            Wake::Alarm => return self.run_program(world, host),
            Wake::Event(Event::Async(AsyncEvent::Qp(_, QpEvent::Drained))) => {
                world.log.marks.note(Mark::SendQueueDrained);
            }
            Wake::Event(Event::Async(AsyncEvent::SrqLimit(_))) => {
                world.log.marks.note(Mark::SrqLimitReached);
            }
            _ => {}
        }
        self.wake_soon(world, host);
        Ok(())
    }

    fn wind_down(&mut self, world: &mut World) -> Verdict {
        self.check_bounds(world)?;
        (0..self.flows.len()).try_for_each(|end| self.judge_end(world, end))?;
        self.closing = true;
        for flow in &self.flows {
            setup::move_to(world.adapter(flow.host), flow.qp, QpState::Error)?;
        }
        Ok(())
    }

    fn finish(&mut self, world: &mut World) -> Verdict {
        self.check_bounds(world)?;
        for (end, flow) in self.flows.iter().enumerate() {
            world.adapter(flow.host).destroy_qp(flow.qp)?;
            if !flow.target.withdrawn {
                world.deregister(self.flows[peer_of(end)].host, flow.target.start.key);
            }
        }
        for pool in &self.pools {
            if let Queue::Shared(srq) = pool.queue {
                world.adapter(pool.host).destroy_srq(srq)?;
            } else if !world.hosts[pool.host].crashed {
                let left = pool.ledger.outstanding();
                require!(Once, left == 0, "{left} receives of {:?} were never flushed", pool.queue);
            }
        }
        for Program { host, pd, cq, keys, .. } in &self.programs {
            keys.iter().for_each(|key| world.deregister(*host, *key));
            if !world.hosts[*host].crashed {
                check::nothing_is_left(world.adapter(*host), *pd, *cq)?;
            }
        }
        Ok(())
    }
}
