//! The distribution's pingpongs and perftests: what to run, and what a good run prints.
//!
//! The table says nothing of where the two sides are, so it serves any [`Setup`].

use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use crate::{Outcome, Pair, Setup, words};

/// One command line, given to both the server and the client.
#[derive(Clone, Debug)]
pub struct Case {
    pub line: String,
}

/// Options with which a family of programs is run: every program with every variant.
const TABLE: &[(&[&str], &str, &[&str])] = &[
    (
        &["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong", "ibv_srq_pingpong"],
        "-g 0 -c",
        &["-n 40", "-n 600 -e"],
    ),
    // A polling latency test costs a time slice a hop on one core, so these stay short.
    (&["ib_send_lat", "ib_write_lat", "ib_read_lat"], "-F", &["-n 20", "-n 5 -a"]),
    (&["ib_send_lat"], "-F -n 20", &["-e", "--use-srq", "-c UC", "-c UD"]),
    (&["ib_write_lat"], "-F -n 20", &["-c UC"]),
    (&["ib_read_lat"], "-F -n 20", &["-e"]),
    (&["ib_atomic_lat"], "-F -n 20", &["", "-e", "-A CMP_AND_SWAP"]),
    (&["ib_send_bw", "ib_write_bw", "ib_read_bw"], "-F", &["-n 5 -a"]),
    (
        &["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"],
        "-F",
        &["-n 600", "-n 200 -b", "-n 200 -q 4", "-l 16 -n 1600"],
    ),
    (&["ib_send_bw"], "-F -n 200", &["-e", "--use-srq", "-c UC", "-c UD"]),
    (&["ib_write_bw"], "-F -n 200", &["-c UC"]),
    (&["ib_read_bw"], "-F -n 200", &["-e"]),
    (&["ib_atomic_bw"], "-F -n 200", &["-e", "-A CMP_AND_SWAP"]),
];

/// Every case.
pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (programs, common, variants) in TABLE {
        for program in *programs {
            let case = |variant| Case { line: format!("{program} {common} {variant}") };
            cases.extend(variants.iter().map(case));
        }
    }
    cases
}

impl Case {
    /// Whether the transport recovers lost packets.
    pub fn is_reliable(&self) -> bool {
        !["_uc_", "_ud_", "-c UC", "-c UD"].iter().any(|mark| self.line.contains(mark))
    }

    /// Whether it runs every size from 2 B to 8 MiB.
    pub fn is_sweep(&self) -> bool {
        self.line.split(' ').any(|word| word == "-a")
    }

    /// Runs both sides and checks their reports.
    pub fn run(&self, setup: &Setup) -> Result<()> {
        let mut pair = Pair::symmetric(words(&self.line));
        for (line, place) in [(&mut pair.server, &setup.server), (&mut pair.client, &setup.client)]
        {
            if place.guest.is_some() {
                // rxe's GID 0 is link-local.
                line.extend(words(if self.line.contains("pingpong") { "-g 1" } else { "-x 1" }));
            }
        }
        let outcome = pair.run(setup)?;
        self.check(&outcome).with_context(|| outcome.to_string())
    }

    fn check(&self, outcome: &Outcome) -> Result<()> {
        for side in [&outcome.server, &outcome.client] {
            ensure!(!complains(side), "a correct program drew a complaint");
            // A pingpong that finds wrong data says so, and still exits with 0.
            ensure!(!side.mentions("invalid data"), "the data was wrong");
        }
        if self.line.contains("pingpong") {
            ensure!(outcome.client.mentions(" iters in "), "the client reported no result");
            return Ok(());
        }
        let sizes = if self.is_sweep() { 23 } else { 1 };
        let reported = perftest_rows(&outcome.client.stdout).len();
        ensure!(reported == sizes, "the client reported {reported} sizes, not {sizes}");
        Ok(())
    }
}

/// Whether verbatim said anything. The largest sizes register more than the usual `ulimit -l`, which
/// is not the program's doing.
pub(crate) fn complains(side: &crate::Output) -> bool {
    side.stderr.lines().any(|line| line.contains("verbatim") && !line.contains("locked-memory"))
}

/// The numbers in each result line of a perftest report.
pub fn perftest_rows(report: &str) -> Vec<Vec<f64>> {
    let numbers = |line: &str| line.split_whitespace().map(|word| word.parse().ok()).collect();
    report.lines().filter_map(numbers).filter(|row: &Vec<f64>| row.len() >= 4).collect()
}

/// Some overlap hides start-up; more would make polling programs wait for each other's cores.
pub const AT_ONCE: usize = 2;

/// Runs the cases, `at_once` at a time, and reports the failures together.
pub fn run_all(cases: &[Case], setup: &Setup, at_once: usize) -> Result<()> {
    // When everything hangs, more time-outs would tell nothing new.
    const FAILURES_MAX: usize = 3;
    ensure!(!cases.is_empty(), "there is no case to run");
    let (waiting, failures) = (Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next = || {
        let go_on = failures.lock().unwrap().len() < FAILURES_MAX;
        waiting.lock().unwrap().next().filter(|_| go_on)
    };
    std::thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some(case) = next() {
                    let start = Instant::now();
                    let result = case.run(setup);
                    eprintln!("{:5.1} s  {}", start.elapsed().as_secs_f64(), case.line);
                    if let Err(error) = result {
                        failures.lock().unwrap().push(format!("{}: {error:#}", case.line));
                    }
                }
            });
        }
    });
    match &failures.into_inner().unwrap()[..] {
        [] => Ok(()),
        failures => bail!("{}", failures.join("\n\n")),
    }
}
