//! Everything behind the device's lock, and the step that moves it all forward.

mod attention;
mod events;
mod explain;

use std::sync::Arc;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use verbatim_proto::{Adapter, Limits, QpId, Refusal, Time};

pub use self::attention::{Duty, LEASE, Pulse};
pub use self::events::{Owner, Sinks};
use crate::cm::Cm;
use crate::fabric::{Delivery, Fabric, TurnedAway};
use crate::local::Numbers;
use crate::port::Port;
use crate::reactor::{Reactor, Token};
use crate::report::Reporter;
use crate::system;

pub struct Engine {
    pub adapter: Adapter,
    pub fabric: Fabric,
    pub cm: Cm,
    pub duty: Duty,
    pub sinks: Sinks,
    pub port: Port,
    pub numbers: Numbers,
    pub random: ChaCha8Rng,
    pub reporter: Arc<Reporter>,
    /// How many forks lie between this process and the one that made the engine.
    pub generation: u32,
    turned_away: Vec<TurnedAway>,
}

impl Engine {
    pub fn new(
        limits: Limits,
        reporter: Arc<Reporter>,
        pulse: Arc<Pulse>,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            adapter: Adapter::new(limits, system::random_seed()?),
            fabric: Fabric::default(),
            cm: Cm::default(),
            duty: Duty::new(pulse),
            sinks: Sinks::default(),
            port: Port::new(),
            numbers: Numbers::default(),
            random: ChaCha8Rng::from_seed(system::random_seed()?),
            reporter,
            generation: 0,
            turned_away: Vec::new(),
        })
    }

    /// Called once the progress thread exists.
    pub fn start(&mut self, reactor: Arc<Reactor>) {
        self.fabric.local.start(reactor.clone());
        self.duty.start(reactor);
    }

    /// Receives and sends what can be at once. Says whether another step may find more to do.
    #[inline]
    pub fn step(&mut self) -> bool {
        let mut delivery = Delivery {
            adapter: &mut self.adapter,
            cm: &mut self.cm,
            turned_away: &mut self.turned_away,
        };
        let received = self.fabric.receive(&mut delivery);
        if received && self.cm.has_input {
            self.drive_cm();
        }
        if !self.turned_away.is_empty() {
            self.explain_turned_away();
        }
        (received || self.adapter.has_output()) && (self.settle() | received)
    }

    /// Follows up on anything done to the adapter. Says whether there is more that could be sent now.
    #[inline]
    pub fn settle(&mut self) -> bool {
        // Before the peer hears of an error, direct copies are shut out.
        if self.adapter.has_events() {
            self.dispatch_events();
        }
        let unfinished = self.adapter.has_output() && self.adapter.transmit(&mut self.fabric);
        self.finish_sending();
        unfinished
    }

    #[inline]
    fn finish_sending(&mut self) {
        self.fabric.flush();
        if self.adapter.needs_time() {
            self.start_timers();
        }
        if self.adapter.has_events() {
            self.dispatch_events();
        }
    }

    #[cold]
    fn start_timers(&mut self) {
        self.adapter.advance(system::now());
        self.duty.wake_for(self.adapter.deadline());
    }

    fn run_timers(&mut self, now: Time) {
        if self.cm.deadline.is_some_and(|deadline| deadline <= now) {
            self.drive_cm();
        }
        if self.adapter.deadline().is_some_and(|deadline| deadline <= now) {
            self.adapter.advance(now);
            self.settle();
            self.duty.wake_for(self.adapter.deadline());
        }
    }

    /// Sends what was posted to a queue pair.
    #[inline]
    pub fn ring_doorbell(&mut self, qp: QpId) {
        self.adapter.ring_doorbell(qp, &mut self.fabric);
        self.finish_sending();
        self.mind_backlog();
    }

    /// Follows up on a call of the program's that changed an object.
    pub fn after_change(&mut self) {
        self.settle();
        self.mind_backlog();
    }

    /// Attends to a descriptor. To be called on the progress thread.
    pub fn on_ready(&mut self, token: Token) {
        let local = &mut self.fabric.local;
        match token {
            Token::Timer => {}
            Token::Listener(key) => local.on_listener(key, &self.reporter),
            Token::Inbound(key) => local.on_inbound(key, &mut self.random, &self.reporter),
            Token::Outbound(key) => {
                local.on_outbound(key).into_iter().for_each(|name| self.cm.note_gone(name))
            }
        }
    }

    /// Lets go of all that is the parent's, without touching any of it. The child builds its own
    /// thread and names when it first needs them.
    pub fn part_from_parent(&mut self) {
        self.generation += 1;
        self.fabric = Fabric::default();
        self.numbers = Numbers::default();
        self.cm.part_from_parent();
        self.duty.part_from_parent();
        for qp in self.sinks.qps.keys() {
            self.adapter.disown_qp(*qp);
        }
        while self.adapter.next_event().is_some() {}
        self.sinks.part_from_parent();
        if let (Ok(keys), Ok(others)) = (system::random_seed(), system::random_seed()) {
            self.adapter.reseed(keys);
            self.random = ChaCha8Rng::from_seed(others);
        }
    }
}
