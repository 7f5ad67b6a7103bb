//! What went wrong in this process, for `--report`. It outlives any one device.
//!
//! The file is written when something new is found, now and then as counts grow, and at exit, so a
//! process that is killed still leaves its findings. Nothing here takes another lock, so any
//! holder of an engine may call it.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};
use verbatim_control::report::{FINDINGS_MOST, FaultCount, Finding, Findings, Process, Report};
use verbatim_proto::{Refusal, Time};
use verbatim_settings::Settings;

use crate::{Reporter, fork, system};

/// Counts that merely grow are written this often at most.
const WRITE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Refusal,
    ErrorCompletion,
    Violation,
}

#[derive(Default)]
pub(crate) struct Record {
    path: PathBuf,
    process: Process,
    /// Where each topic is counted.
    places: FxHashMap<u64, usize>,
    written_at: Time,
    has_complained: bool,
}

/// `None` without `--report`.
static RECORD: Mutex<Option<Record>> = Mutex::new(None);

static IS_KEPT: AtomicBool = AtomicBool::new(false);

/// Whether `--report` was given.
pub fn is_kept() -> bool {
    IS_KEPT.load(Relaxed)
}

pub(crate) fn lock() -> MutexGuard<'static, Option<Record>> {
    RECORD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the record, if the settings ask for one and it has not been started.
pub(crate) fn begin(settings: &Settings) {
    fork::install_handlers();
    if let Some(path) = &settings.report {
        let mut record = lock();
        if !IS_KEPT.swap(true, Relaxed) {
            *record = Some(Record::new(path.clone()));
        }
    }
}

/// A call was refused. Those with the same `topic` are counted together, under the first message.
pub fn refusal(call: &str, topic: impl Hash, message: fmt::Arguments<'_>) {
    note(Kind::Refusal, call, topic, message);
}

/// A request ended with `status`, other than by a flush.
pub fn error_completion(status: &str, topic: impl Hash, message: fmt::Arguments<'_>) {
    note(Kind::ErrorCompletion, status, topic, message);
}

/// The program did what would fail on Linux with a card. Says so once for each `rule`, a short
/// fixed name such as "locked-memory".
pub fn violation(reporter: &Reporter, rule: &'static str, message: fmt::Arguments<'_>) {
    reporter.say_once(rule, message);
    note(Kind::Violation, rule, (), message);
}

/// A [`violation`] that Linux refuses with `errno`, as `--strict` does.
pub fn would_fail(
    reporter: &Reporter,
    is_strict: bool,
    rule: &'static str,
    errno: i32,
    message: fmt::Arguments<'_>,
) -> Result<(), Refusal> {
    let error = rustix::io::Errno::from_raw_os_error(errno);
    let here =
        if is_strict { "and so does --strict" } else { "but it works here without --strict" };
    violation(reporter, rule, format_args!("{message}. Linux with a card gives {error}, {here}"));
    if is_strict { Err(Refusal::Quiet { errno }) } else { Ok(()) }
}

/// Objects that the program never destroyed.
pub fn leaked(kinds: impl IntoIterator<Item = &'static str>) {
    if let Some(record) = &mut *lock() {
        let mut any = false;
        for kind in kinds {
            *record.process.leaks.entry(kind.into()).or_default() += 1;
            any = true;
        }
        if any {
            record.write();
        }
    }
}

/// A packet from the network was turned away.
pub(crate) fn dropped(reason: &str) {
    if let Some(record) = &mut *lock() {
        let count = record.process.drops.entry(reason.into()).or_default();
        *count += 1;
        let is_news = *count == 1;
        record.write_if(is_news);
    }
}

/// How often each fault has fired. `is_news` has it written at once.
pub(crate) fn faults(seed: Option<u64>, counts: impl FnOnce() -> Vec<FaultCount>, is_news: bool) {
    if let Some(record) = &mut *lock() {
        (record.process.seed, record.process.faults) = (seed, counts());
        record.write_if(is_news);
    }
}

/// The process is exiting, and nothing more is recorded.
pub fn end() {
    if let Some(mut record) = lock().take() {
        record.process.exited = true;
        record.write();
    }
}

fn note(kind: Kind, subject: &str, topic: impl Hash, message: fmt::Arguments<'_>) {
    let Some(record) = &mut *lock() else { return };
    let findings: &mut Findings = match kind {
        Kind::Refusal => &mut record.process.refusals,
        Kind::ErrorCompletion => &mut record.process.error_completions,
        Kind::Violation => &mut record.process.violations,
    };
    let (key, known) = (FxBuildHasher.hash_one((kind, subject, topic)), findings.0.len());
    if let Some(place) = record.places.get(&key) {
        findings.0[*place].count += 1;
    } else {
        let finding = Finding { subject: subject.into(), message: message.to_string(), count: 1 };
        let place = findings.add(finding);
        if record.places.len() < 16 * FINDINGS_MOST {
            record.places.insert(key, place);
        }
    }
    let is_news = findings.0.len() > known;
    record.write_if(is_news);
}

impl Record {
    fn new(path: PathBuf) -> Self {
        let pid = std::process::id();
        let program = system::without_cancellation(|| std::fs::read_to_string("/proc/self/comm"));
        let program = program.unwrap_or_default();
        let id = format!("{pid}-{:x}", system::now().0);
        let process = Process { id, pid, program: program.trim_end().into(), ..Process::default() };
        Self { path, process, ..Self::default() }
    }

    /// A forked child has findings of its own.
    pub(crate) fn part_from_parent(&mut self) {
        *self = Self::new(std::mem::take(&mut self.path));
    }

    fn write_if(&mut self, is_news: bool) {
        if is_news || !self.has_complained && system::now() - self.written_at > WRITE_INTERVAL {
            self.write();
        }
    }

    fn write(&mut self) {
        if self.process.is_empty() {
            return;
        }
        let written = system::without_cancellation(|| Report::update(&self.path, &self.process));
        self.written_at = system::now();
        if let Err(error) = written
            && !std::mem::replace(&mut self.has_complained, true)
        {
            let path = self.path.display();
            system::write_to_stderr(&format!(
                "verbatim: cannot write the report {path}: {error}\n"
            ));
        }
    }
}
