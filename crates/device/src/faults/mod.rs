//! Injected faults. They belong to the process, and outlive any one device.
//!
//! This file keeps the process's [`Injector`] and tells of what fires. Its lock may be taken with
//! an engine's, and only the record's is taken inside it.

mod engine;
mod packets;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use verbatim_control::report::FaultCount;
use verbatim_fault::{Armed, FAULTS_MOST, Fault, Injector, Kind, Occasion, What, parse_list};
use verbatim_proto::{Refusal, Time};
use verbatim_settings::Settings;

pub(crate) use self::engine::rejection;
pub(crate) use self::packets::{Impairment, StreamFate};
use crate::{Reporter, record, system};

pub(crate) struct Faults {
    injector: Injector,
    seed: Option<u64>,
    reporter: Reporter,
    is_removed: bool,
    /// A child that only exits has no news of its parent's faults.
    is_forked: bool,
}

/// `None` until the settings are known.
static FAULTS: Mutex<Option<Faults>> = Mutex::new(None);

/// False only once the settings are known, and until a fault is set.
static MAY_BE_SET: AtomicBool = AtomicBool::new(true);

pub(crate) fn lock() -> MutexGuard<'static, Option<Faults>> {
    FAULTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with<T>(action: impl FnOnce(&mut Faults, Time) -> T) -> Option<T> {
    lock().as_mut().map(|faults| action(faults, system::now()))
}

/// Sets the faults of the process's first settings, and starts its record.
pub fn begin(settings: &Settings) {
    record::begin(settings);
    let mut faults = lock();
    if faults.is_none() {
        let (injector, reporter) = (Injector::default(), Reporter::new(settings.quiet));
        let fresh =
            Faults { injector, seed: settings.seed, reporter, is_removed: false, is_forked: false };
        MAY_BE_SET.store(false, Relaxed);
        // The settings hold no more than there is room for.
        let _ = faults.insert(fresh).add(settings.faults.clone());
    }
}

/// While this is false, no other function here need be called.
#[inline(always)]
pub fn may_be_set() -> bool {
    MAY_BE_SET.load(Relaxed)
}

/// The `errno` with which a fault makes this call fail.
pub fn fail_call(name: &'static str) -> Option<i32> {
    choose(&What::Call(name).into()).map(|fault| fault.errno)
}

/// Whether `remove-device` has fired. Nothing brings the device back.
pub fn is_removed() -> bool {
    may_be_set() && with(Faults::is_removed) == Some(true)
}

/// What a call gets once the device has been removed.
pub fn removed(errno: i32) -> Refusal {
    let remedy = "the fault remove-device has taken it away; destroy its objects and close it";
    Refusal::System { action: "use the device", errno, remedy }
}

pub(crate) fn is_port_down() -> bool {
    let is_down = |fault: &Fault| fault.kind == Kind::PortDown;
    may_be_set() && with(|faults, now| faults.injector.is_on(now, is_down)) == Some(true)
}

/// Says how often each fault fired, as the process exits.
pub fn end() {
    if may_be_set() {
        with(|faults, _| faults.sum_up());
    }
}

fn choose(occasion: &Occasion) -> Option<Arc<Fault>> {
    with(|faults, now| {
        let Armed { fault, fired, .. } = faults.injector.choose(now, occasion)?;
        let (fault, fired) = (fault.clone(), *fired);
        faults.tell(&fault, fired, Some(occasion));
        Some(fault)
    })?
}

fn count(armed: &Armed) -> FaultCount {
    FaultCount { fault: armed.fault.text.clone(), fired: armed.fired }
}

pub(crate) fn add(specs: &[String], seed: Option<u64>) -> Result<Vec<FaultCount>, String> {
    let lists: Result<Vec<_>, _> = specs.iter().map(|spec| parse_list(spec)).collect();
    let new = lists.map_err(|mistake| mistake.to_string())?.concat();
    let added = with(|faults, _| {
        faults.seed = seed.or(faults.seed);
        faults.add(new)
    });
    added.unwrap_or(Ok(Vec::new()))
}

pub(crate) fn clear(names: &[String]) -> Vec<FaultCount> {
    let named = |fault: &Fault| names.is_empty() || names.iter().any(|name| fault.is_called(name));
    let cleared = with(|faults, _| {
        faults.record(true);
        faults.injector.clear(named).into_iter().map(count).collect()
    });
    cleared.unwrap_or_default()
}

pub(crate) fn list() -> Vec<FaultCount> {
    let set = |faults: &mut Faults, _| {
        faults.injector.faults().iter().filter(|armed| !armed.is_cleared).map(count).collect()
    };
    with(set).unwrap_or_default()
}

impl Faults {
    fn add(&mut self, new: Vec<Fault>) -> Result<Vec<FaultCount>, String> {
        if new.is_empty() {
            return Ok(Vec::new());
        }
        let set = self.injector.faults().iter().filter(|armed| !armed.is_cleared);
        if set.count() + new.len() > FAULTS_MOST {
            return Err(format!("at most {FAULTS_MOST} faults can be set; clear some"));
        }
        let now = system::now();
        let seed = *self.seed.get_or_insert_with(|| {
            let seed = u64::from(now.0 as u32);
            self.reporter.say("seed", format_args!("repeat these faults with --seed {seed}"));
            seed
        });
        MAY_BE_SET.store(true, Relaxed);
        let added = new.into_iter().filter_map(|it| self.injector.add(it, seed, now).map(count));
        let added = added.collect();
        self.record(true);
        Ok(added)
    }

    fn is_removed(&mut self, now: Time) -> bool {
        self.is_removed = self.is_removed || self.enter(Kind::RemoveDevice, now);
        self.is_removed
    }

    fn enter(&mut self, kind: Kind, now: Time) -> bool {
        let entered = self.injector.enter(kind, now).map(|it| (it.fault.clone(), it.fired));
        entered.inspect(|(fault, fired)| self.tell(fault, *fired, None)).is_some()
    }

    fn tell(&self, fault: &Fault, fired: u64, occasion: Option<&Occasion>) {
        let text = &fault.text;
        match occasion {
            Some(on) => self.reporter.say(text, format_args!("fault {text} fired on {on}")),
            None => self.reporter.say(text, format_args!("fault {text} fired")),
        }
        self.record(fired == 1);
    }

    fn record(&self, is_news: bool) {
        let counts = || self.injector.faults().iter().map(count).collect();
        record::faults(self.seed, counts, is_news);
    }

    fn sum_up(&self) {
        let all = self.injector.faults();
        if self.is_forked && all.iter().all(|armed| armed.fired == 0) {
            return;
        }
        for Armed { fault, fired, .. } in all {
            let (text, topic) = (&fault.text, ("total", &fault.text));
            match fired {
                0 => self.reporter.say(topic, format_args!("fault {text} never fired")),
                1 => {}
                _ => self.reporter.say(topic, format_args!("fault {text} fired {fired} times")),
            }
        }
        self.record(true);
    }

    pub(crate) fn part_from_parent(&mut self) {
        self.injector.forget_firings();
        self.is_forked = true;
    }
}
