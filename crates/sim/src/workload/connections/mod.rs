//! Hosts that connect, reject, exchange a message, disconnect and destroy, all at once.

mod ends;
mod events;

use std::net::SocketAddr;
use std::time::Duration;

use verbatim_proto::cm::{self, Binding, Id, Target, Transport};
use verbatim_proto::{AsyncEvent, CqId, Event, PdId, QpEvent, Time};
use verbatim_wire::mad::reason;

use self::ends::End;
use super::{Climate, Workload};
use crate::check::{self, Verdict};
use crate::world::{Agenda, Wake, World};
use crate::{Dice, Mark, require, setup};

const SPACE: u16 = 0x106;
const PORT: u16 = 7;

/// One wish to connect. Its index travels as private data, and as each end's message.
#[derive(Debug)]
struct Attempt {
    hosts: [usize; 2],
    /// Whether a program has done something that may make it fail.
    disturbed: bool,
    /// Whether the client and the server have had each other's message.
    heard: [bool; 2],
}

/// What a program has resolved to do, for an attempt or to an end.
#[derive(Clone, Copy, Debug)]
enum Deed {
    Connect { attempt: usize },
    Answer { end: usize },
    Confirm { end: usize },
    Disconnect { end: usize },
    Destroy { end: usize },
    Abandon { end: usize },
}

#[derive(Debug)]
struct Program {
    pd: PdId,
    cq: CqId,
    listener: Id,
    deeds: Agenda<Deed>,
}

#[derive(Debug)]
pub struct Connections {
    dice: Dice,
    climate: Climate,
    pause_max: Duration,
    /// Of each chance to reject or to give up.
    whim_chance: f64,
    programs: Vec<Program>,
    attempts: Vec<Attempt>,
    ends: Vec<End>,
}

fn address(host: usize, port: u16) -> SocketAddr {
    SocketAddr::new(setup::gid(host).ip(), port)
}

impl Connections {
    pub fn new(world: &mut World, climate: Climate, mut dice: Dice) -> Verdict<Self> {
        let (hosts, signal_loss) = (world.hosts.len(), dice.pick(&[0.0, 0.01, 0.1]));
        let mut programs = Vec::new();
        for host in 0..hosts {
            world.start_manager(host, signal_loss);
            let (pd, cq) = (world.adapter(host).create_pd()?, world.adapter(host).create_cq(2000)?);
            let (manager, address) = (world.manager(host), address(host, PORT));
            let (listener, binding) =
                (manager.create_id(), Binding { space: SPACE, address, v6_only: false });
            manager.listen(listener, binding, Transport::Rc, dice.pick(&[0, 0, 8]))?;
            programs.push(Program { pd, cq, listener, deeds: Agenda::default() });
        }
        let count = if dice.chance(0.02) { 300 } else { dice.within(1..=20) };
        let mut connections = Self {
            climate,
            pause_max: Duration::from_micros(dice.pick(&[0, 100, 50_000])),
            whim_chance: dice.pick(&[0.0, 0.15]),
            programs,
            attempts: Vec::new(),
            ends: Vec::new(),
            dice,
        };
        for attempt in 0..count {
            let hosts = [(); 2].map(|()| connections.dice.below(hosts));
            connections.attempts.push(Attempt { hosts, disturbed: false, heard: [false; 2] });
            connections.plan(world, hosts[0], Deed::Connect { attempt });
        }
        Ok(connections)
    }

    fn plan(&mut self, world: &mut World, host: usize, deed: Deed) {
        let at = world.now() + self.dice.duration(self.pause_max);
        self.plan_at(world, host, at, deed);
    }

    fn plan_at(&mut self, world: &mut World, host: usize, at: Time, deed: Deed) {
        self.programs[host].deeds.add(at, deed);
        world.set_alarm(host, at);
    }

    fn on_a_whim(&mut self) -> bool {
        self.dice.chance(self.whim_chance)
    }

    /// A rejection is sent once, so the client may never hear of it, and must give up by itself.
    fn disturb(&mut self, world: &mut World, attempt: usize) {
        self.attempts[attempt].disturbed = true;
        if let Some(end) = self.ends.iter().position(|end| end.attempt == attempt) {
            let at = world.now() + cm::PATIENCE * 2;
            self.plan_at(world, self.ends[end].host, at, Deed::Destroy { end });
        }
    }

    fn may_fail(&self, world: &World, attempt: usize) -> bool {
        let Attempt { hosts, disturbed, .. } = &self.attempts[attempt];
        *disturbed || self.climate.harsh || hosts.iter().any(|host| world.hosts[*host].crashed)
    }

    fn connect(&mut self, world: &mut World, attempt: usize) -> Verdict {
        let ([client, server], now) = (self.attempts[attempt].hosts, world.now());
        let id = world.manager(client).create_id();
        let end = self.add_end(world, client, id, attempt, true)?;
        let port = PORT + u16::from(self.on_a_whim());
        if port != PORT {
            self.disturb(world, attempt);
        }
        let target = Target {
            transport: Transport::Rc,
            space: SPACE,
            source: address(client, 10_000 + attempt as u16),
            destination: address(server, port),
            route: setup::path(client, server, 1024).route,
            ack_timeout: 14,
        };
        let End { params, .. } = self.ends[end];
        Ok(world.manager(client).connect(now, id, target, params, &self.ends[end].greeting())?)
    }

    fn carry_out(&mut self, world: &mut World, deed: Deed) -> Verdict {
        let end = match deed {
            Deed::Connect { attempt } => return self.connect(world, attempt),
            Deed::Answer { end }
            | Deed::Confirm { end }
            | Deed::Disconnect { end }
            | Deed::Destroy { end }
            | Deed::Abandon { end } => end,
        };
        let (End { host, id, attempt, params, .. }, now) = (self.ends[end], world.now());
        let Some(state) = world.manager(host).state(id) else { return Ok(()) };
        world.log.say(now, format_args!("host {host}: {deed:?} on {id:?}, which is {state:?}"));
        world.manager(host).take_request(id);
        let is_waiting = matches!(state, cm::State::ReqReceived | cm::State::RepReceived);
        match deed {
            Deed::Answer { .. } | Deed::Confirm { .. } if !is_waiting => {
                self.destroy(world, end)?
            }
            Deed::Answer { .. } | Deed::Confirm { .. } if self.on_a_whim() => {
                self.disturb(world, attempt);
                world.manager(host).reject(now, id, reason::CONSUMER, &[])?;
                self.plan(world, host, Deed::Destroy { end });
            }
            Deed::Answer { .. } => {
                self.ends[end].make_ready(world, verbatim_proto::QpState::ReadyToReceive)?;
                world.manager(host).accept(now, id, params, &self.ends[end].greeting())?;
            }
            Deed::Confirm { .. } => {
                self.ends[end].make_ready(world, verbatim_proto::QpState::ReadyToReceive)?;
                world.manager(host).establish(id)?;
                self.ends[end].greet(world)?;
            }
            Deed::Disconnect { .. } => self.ends[end].disconnect(world)?,
            Deed::Abandon { .. } => {
                if state != cm::State::Established {
                    world.log.marks.note(Mark::DestroyedWhileConnecting);
                }
                self.disturb(world, attempt);
                self.destroy(world, end)?;
            }
            Deed::Connect { .. } | Deed::Destroy { .. } => self.destroy(world, end)?,
        }
        Ok(())
    }
}

impl Workload for Connections {
    fn wake(&mut self, world: &mut World, host: usize, wake: Wake) -> Verdict {
        self.poll(world, host)?;
        match wake {
            Wake::Connection(event) => self.on_event(world, host, event)?,
            Wake::Event(Event::Async(AsyncEvent::Qp(qp, QpEvent::Established))) => {
                let (now, ends) = (world.now(), self.ends.iter());
                for end in ends.filter(|end| (end.host, end.qp) == (host, qp) && !end.destroyed) {
                    if world.manager(host).notify_established(now, end.id).is_ok() {
                        world.log.marks.note(Mark::DataBeforeRtu);
                    }
                }
            }
            Wake::Event(_) => {}
            Wake::Alarm => {
                while let Some(at) = self.programs[host].deeds.next_time() {
                    if at > world.now() {
                        world.set_alarm(host, at);
                        break;
                    } else if let Some((_, deed)) = self.programs[host].deeds.pop() {
                        self.carry_out(world, deed)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn wind_down(&mut self, world: &mut World) -> Verdict {
        for (index, Attempt { heard, .. }) in self.attempts.iter().enumerate() {
            let done = *heard == [true; 2] || self.may_fail(world, index);
            require!(Progress, done, "the ends of attempt {index} heard only {heard:?}");
        }
        for index in 0..self.ends.len() {
            let End { host, id, attempt, destroyed, .. } = self.ends[index];
            if !destroyed {
                let (state, hosts) = (world.manager(host).state(id), self.attempts[attempt].hosts);
                let cut_off = self.climate.harsh || hosts.iter().any(|it| world.hosts[*it].crashed);
                require!(Progress, cut_off, "{id:?} of host {host} is stuck in {state:?}");
                self.destroy(world, index)?;
            }
        }
        for (host, program) in self.programs.iter().enumerate() {
            let now = world.now();
            world.manager(host).destroy(now, program.listener);
        }
        Ok(())
    }

    fn finish(&mut self, world: &mut World) -> Verdict {
        for (host, program) in self.programs.iter().enumerate() {
            let machine = &mut world.hosts[host];
            let Some(gsi) = machine.gsi.as_ref().filter(|_| !machine.crashed) else { continue };
            require!(Progress, gsi.stall().is_none(), "host {host} waits for a {:?}", gsi.stall());
            require!(Leaks, gsi.manager.is_empty(), "host {host} remembers connections");
            let (counters, outstanding) = (gsi.counters(), gsi.outstanding() as u64);
            let balanced = counters.posted == counters.completed + outstanding;
            require!(Once, balanced, "host {host} has {counters:?}, and {outstanding} outstanding");
            check::nothing_is_left(&mut machine.adapter, program.pd, program.cq)?;
        }
        Ok(())
    }
}
