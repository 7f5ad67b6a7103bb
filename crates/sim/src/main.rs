//! The program behind `cargo xtask sim` and `cargo xtask fuzz`.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant, UNIX_EPOCH};

use clap::{Parser, ValueEnum};
use verbatim_sim::fuzz::Target;
use verbatim_sim::world::Bug;
use verbatim_sim::{Mark, Scenario, stream};

/// A run stops after this many failures.
const FAILURES_MAX: usize = 10;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the protocol on many hosts, under virtual time and seeded faults
    Sim {
        /// How many seeds to run
        #[arg(long, default_value_t = 10_000)]
        seeds: u64,
        /// The first of them
        #[arg(long, default_value_t = 0)]
        from: u64,
        /// Run this seed alone, and print every step
        #[arg(long, conflicts_with_all = ["seeds", "from"])]
        seed: Option<u64>,
        /// Plant a mistake in the hosts, for the checkers to find
        #[arg(long)]
        bug: Option<Bug>,
    },
    /// Feed arbitrary bytes to the parsers, live queue pairs, the connection manager and iWARP
    Fuzz {
        /// Run only these [default: all]
        targets: Vec<Target>,
        /// For how long
        #[arg(long, default_value_t = 60)]
        seconds: u64,
        /// Run this seed alone [default: many, from one that the clock picks]
        #[arg(long, conflicts_with = "seconds")]
        seed: Option<u64>,
    },
}

fn main() -> ExitCode {
    let passed = match Task::parse() {
        Task::Sim { seed: Some(seed), bug, .. } => replay(seed, bug),
        Task::Sim { seeds, from, bug, .. } => simulate(from..from.saturating_add(seeds), bug),
        Task::Fuzz { targets, seconds, seed } => {
            let targets = if targets.is_empty() { Target::value_variants() } else { &targets };
            let clock = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
            fuzz(
                targets,
                seed.map_or(clock..=u64::MAX, |seed| seed..=seed),
                Duration::from_secs(seconds),
            )
        }
    };
    u8::from(!passed).into()
}

fn replay(seed: u64, bug: Option<Bug>) -> bool {
    let mut scenario = Scenario::new(seed);
    (scenario.bug, scenario.trace) = (bug, true);
    println!("{scenario:?}");
    let verdict = scenario.run().verdict.and_then(|()| stream::run(seed));
    match &verdict {
        Ok(()) => println!("seed {seed} passed"),
        Err(violation) => println!("seed {seed}: {violation}"),
    }
    verdict.is_ok()
}

fn simulate(seeds: std::ops::Range<u64>, bug: Option<Bug>) -> bool {
    let mut reached: BTreeMap<_, _> = Mark::ALL.iter().map(|mark| (*mark, 0)).collect();
    let (start, mut passed, mut failed, mut packets) = (Instant::now(), 0, 0, 0);
    for seed in seeds {
        let mut scenario = Scenario::new(seed);
        scenario.bug = bug;
        let outcome = scenario.run();
        outcome.log.marks.iter().for_each(|mark| *reached.entry(mark).or_default() += 1);
        packets += outcome.log.packets_delivered;
        let Err(violation) = outcome.verdict.and_then(|()| stream::run(seed)) else {
            passed += 1;
            continue;
        };
        println!("seed {seed}: {violation}\n    replay: {}", scenario.replay_command());
        failed += 1;
        if failed == FAILURES_MAX {
            break;
        }
    }
    println!("seeds that reached each mark:");
    reached.iter().for_each(|(mark, count)| println!("{count:>8}  {mark:?}"));
    println!(
        "{passed} seeds passed and {failed} failed: {packets} packets in {:.1?}",
        start.elapsed()
    );
    failed == 0
}

fn fuzz(targets: &[Target], seeds: std::ops::RangeInclusive<u64>, duration: Duration) -> bool {
    let (start, mut passed) = (Instant::now(), 0);
    for seed in seeds.take_while(|_| start.elapsed() < duration) {
        for target in targets {
            if let Err(violation) = target.run(seed) {
                println!("seed {seed}: {violation}\n    replay: {}", target.replay_command(seed));
                return false;
            }
        }
        passed += 1;
    }
    println!("{passed} seeds passed in each of {targets:?}");
    true
}
