//! One process's share of a device: the engine, its lock and its thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{Builder, JoinHandle};

use rustix::io::Errno;
use verbatim_proto::{Limits, Refusal, Time};
use verbatim_settings::Settings;

use crate::engine::Engine;
use crate::lock::Lock;
use crate::reactor::Reactor;
use crate::report::Reporter;
use crate::{progress, system};

pub struct Node {
    pub engine: Lock<Engine>,
    pub stopping: AtomicBool,
    pub settings: Settings,
    pub limits: Limits,
    pub reporter: Arc<Reporter>,
    pub device_memory_used: AtomicU64,
    /// Taken only with the engine's lock, so a fork never finds it held.
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Node {
    pub fn new(settings: Settings) -> Result<Self, Refusal> {
        crate::faults::begin(&settings);
        let limits = settings.card.as_ref().map_or_else(Limits::default, crate::card::limits);
        let reporter = Arc::new(Reporter::new(settings.quiet));
        let engine = Lock::new(Engine::new(&settings, limits.clone(), reporter.clone())?);
        Ok(Self {
            engine,
            stopping: false.into(),
            settings,
            limits,
            reporter,
            device_memory_used: 0.into(),
            thread: Mutex::default(),
        })
    }

    /// Starts the progress thread, unless it runs. Nothing can be sent or received before.
    pub fn start(self: &Arc<Self>, engine: &mut Engine) -> Result<(), Refusal> {
        if engine.duty.reactor().is_some() {
            return Ok(());
        }
        self.engine.allow_residents();
        let reactor = Arc::new(Reactor::new()?);
        let (node, its_reactor) = (self.clone(), reactor.clone());
        // The thread inherits the mask, so none of the program's signals ever goes to it.
        let thread = system::with_signal_blocked(None, |_| {
            Builder::new().name("verbatim".into()).spawn(move || progress::run(&node, &its_reactor))
        });
        let thread = thread.map_err(|error| {
            let errno = Errno::from_io_error(&error).unwrap_or(Errno::AGAIN);
            system::refusal("start the progress thread")(errno)
        })?;
        *self.thread() = Some(thread);
        engine.start(reactor);
        Ok(())
    }

    pub fn stop(&self) {
        let mut engine = self.engine.lock();
        engine.send_delayed_packets();
        self.stopping.store(true, Relaxed);
        let (thread, reactor) = (self.thread().take(), engine.duty.reactor().cloned());
        drop(engine);
        if let (Some(thread), Some(reactor)) = (thread, reactor) {
            // Its last round of work may set the timer again, but then it looks at `stopping`.
            reactor.wake_at(Time::default());
            let _ = system::without_cancellation(|| thread.join());
        }
    }

    pub fn part_from_parent(&self, engine: &mut Engine) {
        // The handle names a thread that does not exist here.
        std::mem::forget(self.thread().take());
        self.engine.forget_waiters();
        engine.part_from_parent();
    }

    fn thread(&self) -> std::sync::MutexGuard<'_, Option<JoinHandle<()>>> {
        self.thread.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
