//! The file that `--report` names, which every process of a run writes its own part of.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// A process keeps this many different findings of each kind, and only counts the rest.
pub const FINDINGS_MOST: usize = 64;

/// The file lists this many processes that have ended. The rest are summed into one, with pid 0.
pub const PROCESSES_MOST: usize = 256;

/// How long to wait while no other writer finishes. The one that has the file may be stopped.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub totals: Totals,
    /// Summed over the processes.
    pub faults: Vec<FaultCount>,
    /// Those that had a fault set or something to report.
    pub processes: Vec<Process>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub faults_fired: u64,
    /// Faults that fired in no process.
    pub faults_unfired: u64,
    pub refusals: u64,
    pub error_completions: u64,
    pub violations: u64,
    pub leaks: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// Tells apart processes that had the same pid.
    pub id: String,
    pub pid: u32,
    pub program: String,
    /// False while it runs and if it was killed. Its counts may then be low, and leaks are unknown.
    pub exited: bool,
    pub seed: Option<u64>,
    pub faults: Vec<FaultCount>,
    pub refusals: Findings,
    pub error_completions: Findings,
    pub violations: Findings,
    /// Objects never destroyed, by kind.
    pub leaks: BTreeMap<String, u64>,
    /// Packets from the network that were turned away, by reason.
    pub drops: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultCount {
    pub fault: String,
    pub fired: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// The call, status or rule concerned.
    pub subject: String,
    /// The explanation of its first occurrence.
    pub message: String,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    /// Returns where it went: with one just like it, else in a new place, else with "others".
    pub fn add(&mut self, mut finding: Finding) -> usize {
        let place = |all: &[Finding], new: &Finding| {
            all.iter().position(|it| it.subject == new.subject && it.message == new.message)
        };
        if self.0.len() >= FINDINGS_MOST && place(&self.0, &finding).is_none() {
            (finding.subject, finding.message) = ("others".into(), "too many kinds to list".into());
        }
        let index = place(&self.0, &finding).unwrap_or_else(|| {
            self.0.push(Finding { count: 0, ..finding.clone() });
            self.0.len() - 1
        });
        self.0[index].count += finding.count;
        index
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|finding| finding.count).sum()
    }
}

fn add_faults(sums: &mut Vec<FaultCount>, more: &[FaultCount]) {
    for count in more {
        match sums.iter_mut().find(|sum| sum.fault == count.fault) {
            Some(sum) => sum.fired += count.fired,
            None => sums.push(count.clone()),
        }
    }
}

impl Process {
    pub fn is_empty(&self) -> bool {
        let findings = [&self.refusals, &self.error_completions, &self.violations];
        self.faults.is_empty()
            && self.leaks.is_empty()
            && self.drops.is_empty()
            && findings.iter().all(|it| it.0.is_empty())
    }

    fn absorb(&mut self, other: Self) {
        add_faults(&mut self.faults, &other.faults);
        for (sums, more) in [
            (&mut self.refusals, other.refusals),
            (&mut self.error_completions, other.error_completions),
            (&mut self.violations, other.violations),
        ] {
            for finding in more.0 {
                sums.add(finding);
            }
        }
        for (sums, more) in [(&mut self.leaks, other.leaks), (&mut self.drops, other.drops)] {
            more.into_iter().for_each(|(kind, count)| *sums.entry(kind).or_default() += count);
        }
    }
}

impl Report {
    pub fn read(path: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    }

    /// Starts the file afresh for a run with these faults. Processes that still run stay in it.
    pub fn begin(path: &Path, faults: Vec<String>) -> io::Result<()> {
        let runs = |process: &Process| {
            let pid = rustix::process::Pid::from_raw(process.pid.min(i32::MAX as u32) as i32);
            !process.exited
                && pid.is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
        };
        Self::change(path, |report| {
            report.processes.retain(runs);
            report.faults =
                faults.into_iter().map(|fault| FaultCount { fault, fired: 0 }).collect();
        })
    }

    /// Adds a process to the file, or brings it up to date.
    pub fn update(path: &Path, process: &Process) -> io::Result<()> {
        Self::change(path, |report| report.put(process.clone()))
    }

    fn put(&mut self, process: Process) {
        self.processes.retain(|other| other.id != process.id);
        if !process.exited || self.processes.len() < PROCESSES_MOST {
            return self.processes.push(process);
        }
        if self.processes[0].pid != 0 {
            let others = Process { program: "others".into(), exited: true, ..Process::default() };
            self.processes.insert(0, others);
        }
        self.processes[0].absorb(process);
    }

    fn sum_up(&mut self) {
        self.faults.iter_mut().for_each(|count| count.fired = 0);
        self.processes.iter().for_each(|process| add_faults(&mut self.faults, &process.faults));
        let sum = |count: fn(&Process) -> u64| self.processes.iter().map(count).sum();
        self.totals = Totals {
            faults_fired: self.faults.iter().map(|count| count.fired).sum(),
            faults_unfired: self.faults.iter().filter(|count| count.fired == 0).count() as u64,
            refusals: sum(|process| process.refusals.total()),
            error_completions: sum(|process| process.error_completions.total()),
            violations: sum(|process| process.violations.total()),
            leaks: sum(|process| process.leaks.values().sum()),
        };
    }

    /// The new text takes the file's place in one step, so a kill at any moment leaves it valid.
    fn change(path: &Path, edit: impl FnOnce(&mut Self)) -> io::Result<()> {
        let (mut file, mut text) = (lock(path)?, Vec::new());
        file.read_to_end(&mut text)?;
        let mut report: Self = serde_json::from_slice(&text).unwrap_or_default();
        edit(&mut report);
        report.sum_up();
        // Through a link, it is the target that is replaced.
        let path = fs::canonicalize(path)?;
        let mut draft = path.clone().into_os_string();
        draft.push(".verbatim-draft");
        let _ = fs::remove_file(&draft);
        let mut new = File::create_new(&draft)?;
        new.set_permissions(file.metadata()?.permissions())?;
        io::Write::write_all(&mut new, (serde_json::to_string_pretty(&report)? + "\n").as_bytes())?;
        fs::rename(&draft, &path)
    }
}

/// Opens the file that `path` names now, for this process alone.
fn lock(path: &Path) -> io::Result<File> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    loop {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        let start = Instant::now();
        while let Err(error) = file.try_lock() {
            match error {
                TryLockError::Error(error) => return Err(error),
                _ if start.elapsed() > LOCK_PATIENCE => {
                    return Err(io::Error::other("another process keeps it locked"));
                }
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        if fs::metadata(path)?.ino() == file.metadata()?.ino() {
            return Ok(file);
        }
    }
}
