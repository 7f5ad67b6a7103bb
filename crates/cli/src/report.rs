//! Starting the file of `--report`, and `verbatim report`, which judges it.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::ValueEnum;
use verbatim_control::report::{Findings, Process, Report, Totals};

use crate::error::Error;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file that --report wrote
    file: PathBuf,
    /// Exit with status 1 if the report has any of these
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    fail_on: Vec<Kind>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    /// Faults that never fired, so the run did not test what it meant to
    Unfired,
    Refusals,
    ErrorCompletions,
    Violations,
    Leaks,
    /// All of the above
    Any,
}

impl Kind {
    fn counts(totals: &Totals) -> [(Self, &'static str, u64); 5] {
        [
            (Self::Unfired, "unfired faults", totals.faults_unfired),
            (Self::Refusals, "refusals", totals.refusals),
            (Self::ErrorCompletions, "error completions", totals.error_completions),
            (Self::Violations, "violations", totals.violations),
            (Self::Leaks, "leaks", totals.leaks),
        ]
    }
}

pub fn begin(file: PathBuf, faults: Vec<String>) -> Result<(), Error> {
    Report::begin(&file, faults).map_err(|cause| Error::Report { action: "write", file, cause })
}

pub fn judge(Arguments { file, fail_on }: Arguments) -> Result<(), Error> {
    let report =
        Report::read(&file).map_err(|cause| Error::Report { action: "read", file, cause })?;
    let (mut text, mut failures) = (String::new(), Vec::new());
    for count in &report.faults {
        let _ = writeln!(text, "fault {}: fired {} times", count.fault, count.fired);
    }
    report.processes.iter().for_each(|process| describe(process, &mut text));
    for (kind, name, count) in Kind::counts(&report.totals) {
        let _ = writeln!(text, "{name}: {count}");
        if count > 0 && (fail_on.contains(&kind) || fail_on.contains(&Kind::Any)) {
            failures.push(name);
        }
    }
    io::stdout().write_all(text.as_bytes()).map_err(Error::Output)?;
    if failures.is_empty() { Ok(()) } else { Err(Error::Findings(failures.join(", "))) }
}

fn describe(process: &Process, text: &mut String) {
    let who = format!("{} (pid {})", process.program.escape_debug(), process.pid);
    let all = [&process.refusals, &process.error_completions, &process.violations];
    for finding in all.into_iter().flat_map(|Findings(findings)| findings) {
        let _ = writeln!(text, "{who}: {} x {}", finding.count, finding.message);
    }
    for (kind, count) in &process.leaks {
        let _ = writeln!(text, "{who}: {count} x {kind} never destroyed");
    }
    for (reason, count) in &process.drops {
        let _ = writeln!(text, "{who}: {count} x packet dropped: {reason}");
    }
    if !process.exited {
        let _ = writeln!(text, "{who}: killed or still running, so its counts may be low");
    }
}
