//! Everything behind the device's lock, and the step that moves it all forward.

mod attention;
mod events;
mod explain;
mod status;
mod wire;

use std::sync::Arc;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use verbatim_capture::CaptureFile;
use verbatim_proto::{Adapter, Limits, QpId, Refusal, Time};
use verbatim_settings::Settings;

pub use self::attention::Duty;
pub use self::events::{Owner, Sinks, Subject};
pub use self::wire::resolve;
use crate::cm::Cm;
use crate::control::Control;
use crate::counters::Counters;
use crate::fabric::{Fabric, Tap};
use crate::local::Numbers;
use crate::port::PortSet;
use crate::reactor::{Reactor, Token};
use crate::report::Reporter;
use crate::system;
use crate::xrc::Xrc;

pub struct Engine {
    pub adapter: Adapter,
    pub fabric: Fabric,
    pub cm: Cm,
    pub control: Option<Control>,
    pub duty: Duty,
    pub sinks: Sinks,
    pub port: PortSet,
    pub numbers: Numbers,
    pub xrc: Xrc,
    pub random: ChaCha8Rng,
    pub reporter: Arc<Reporter>,
    pub capture: Option<Arc<CaptureFile>>,
    pub mpa: verbatim_proto::iwarp::Options,
    folder: Option<std::path::PathBuf>,
    /// How many forks lie between this process and the one that made the engine.
    pub generation: u32,
}

impl Engine {
    pub fn new(
        settings: &Settings,
        limits: Limits,
        reporter: Arc<Reporter>,
    ) -> Result<Self, Refusal> {
        let capture = settings.capture.as_deref().and_then(|path| {
            let complain = |error: &_| reporter.say("capture", format_args!("{error}"));
            CaptureFile::open(path).inspect_err(complain).ok().map(Arc::new)
        });
        Ok(Self {
            capture,
            mpa: crate::iwarp::options(settings),
            folder: settings.folder.clone(),
            adapter: Adapter::new(limits, system::random_seed()?),
            fabric: Fabric::default(),
            cm: Cm::new(settings.watchdog),
            control: None,
            duty: Duty::default(),
            sinks: Sinks::default(),
            port: PortSet::new(settings)?,
            numbers: Numbers::default(),
            xrc: Xrc::default(),
            random: ChaCha8Rng::from_seed(system::random_seed()?),
            reporter,
            generation: 0,
        })
    }

    /// Called once the progress thread exists.
    pub fn start(&mut self, reactor: Arc<Reactor>) {
        let tap = || self.capture.as_ref().map(|file| Tap::new(file, &self.reporter));
        (self.fabric.intake.tap, self.fabric.udp.sender.tap) = (tap(), tap());
        self.fabric.intake.counters = Counters::open(self.folder.as_deref());
        self.fabric.local.start(reactor.clone(), self.reporter.clone());
        self.fabric.udp.start(reactor.clone());
        self.fabric.intake.streams.reactor = Some(reactor.clone());
        self.open_control(reactor.clone());
        self.duty.start(reactor);
        self.follow_faults();
    }

    /// Receives and sends what can be at once. Says whether another step may find more to do.
    #[inline]
    pub fn step(&mut self) -> bool {
        let mut received = self.fabric.receive(&mut self.adapter, &mut self.cm, &mut self.xrc);
        if self.fabric.intake.streams.is_busy() | self.fabric.intake.streams.has_due() {
            received |= self.step_streams();
        }
        if received && self.cm.has_input {
            self.drive_cm();
        }
        if self.fabric.intake.has_notes {
            self.follow_up_arrivals();
        }
        (received || self.adapter.has_output() || self.fabric.udp.sender.has_output())
            && (self.settle() | received)
    }

    /// Follows up on anything done to the adapter. Says whether there is more that could be sent now.
    #[inline(always)]
    pub fn settle(&mut self) -> bool {
        // Before the peer hears of an error, direct copies are shut out.
        if self.adapter.has_events() {
            self.dispatch_events();
        }
        let unfinished = self.adapter.has_output() && self.adapter.transmit(&mut self.fabric);
        self.finish_sending();
        unfinished
    }

    #[inline(always)]
    fn finish_sending(&mut self) {
        self.fabric.flush();
        if self.fabric.intake.streams.has_due() {
            self.settle_streams();
        }
        if self.fabric.udp.sender.unsent.is_some() {
            self.explain_unsent();
        }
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
        if self.fabric.udp.census_due().is_some_and(|due| due <= now) {
            self.take_census();
        }
        if self.fabric.intake.streams.deadline.is_some_and(|deadline| deadline <= now) {
            self.tick_streams(now);
        }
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
    #[inline(always)]
    pub fn ring_doorbell(&mut self, qp: QpId) {
        if self.fabric.udp.is_open() | self.fabric.intake.impairment.is_some() {
            let now = system::now();
            self.adapter.set_time(now);
            // Posts make system calls, so a burst of them can outlast a lease.
            self.duty.renew(now);
            if self.fabric.intake.impairment.is_some() && !self.hears_doorbell(qp) {
                return;
            }
        }
        self.adapter.ring_doorbell(qp, &mut self.fabric);
        self.finish_sending();
        self.mind_backlog();
    }

    /// Follows up on a call of the program's that changed an object.
    pub fn after_change(&mut self) {
        self.settle();
        self.settle_wire();
        self.mind_backlog();
    }

    /// Attends to a descriptor. To be called on the progress thread.
    pub fn on_ready(&mut self, token: Token) {
        let local = &mut self.fabric.local;
        match token {
            Token::Timer => {}
            Token::XrcDomain(key) => self.xrc.on_listener(key),
            Token::Listener(key) => local.on_listener(key, &self.reporter),
            Token::Inbound(key) => local.on_inbound(key, &mut self.random, &self.reporter),
            Token::Outbound(key) => {
                if let Some(name) = local.on_outbound(key) {
                    self.cm.note_gone(name);
                    self.fabric.udp.on_departure(name);
                }
            }
            Token::Control(key) => self.on_control(key),
            Token::Faults => self.follow_faults(),
            Token::Stream(key) => self.on_stream(key as usize),
            Token::StreamListener(key) => self.on_stream_listener(key as usize),
            Token::Udp(key) => self.fabric.udp.on_readable(key),
        }
    }

    /// Lets go of all that is the parent's, without touching any of it. The child builds its own
    /// thread and names when it first needs them.
    pub fn part_from_parent(&mut self) {
        self.generation += 1;
        self.fabric = Fabric::default();
        self.numbers = Numbers::default();
        self.control = None;
        self.cm.part_from_parent();
        self.duty.part_from_parent();
        for qp in self.sinks.qps.keys() {
            self.adapter.disown_qp(*qp);
        }
        self.xrc.part_from_parent(&mut self.adapter);
        while self.adapter.next_event().is_some() {}
        self.sinks.part_from_parent();
        if let (Ok(keys), Ok(others)) = (system::random_seed(), system::random_seed()) {
            self.adapter.reseed(keys);
            self.random = ChaCha8Rng::from_seed(others);
        }
    }
}
