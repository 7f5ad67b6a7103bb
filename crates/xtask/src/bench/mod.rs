//! `cargo xtask bench`.
//!
//! A machine's speed drifts, and a hypervisor moves its cores apart and together. So each row's
//! programs run back to back, the order alternates between rounds, and ratios are taken per round.

mod probe;
mod report;
mod rows;

use anyhow::{Context, Result, ensure};

use self::probe::Bench;
use self::rows::Row;
use crate::packages;
use crate::workspace::{self, cargo};

#[derive(clap::Args)]
pub struct Arguments {
    /// Run the rows whose names contain this, such as `sweep/` [default: those with a floor]
    filter: Option<String>,
    /// How often each row is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Print the rows' names instead
    #[arg(long)]
    list: bool,
    /// Use an unoptimised build, to try the benchmark itself
    #[arg(long)]
    debug: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut rows = rows::all();
    rows.retain(|row| match &arguments.filter {
        Some(filter) => row.name.contains(filter),
        None => arguments.list || row.has_floor(),
    });
    ensure!(!rows.is_empty(), "no row's name contains that; see --list");
    if arguments.list {
        rows.iter().for_each(|row| println!("{}", row.name));
        return Ok(());
    }

    packages::install(packages::FOR_BENCHMARKS)?;
    let (profile, folder) = if arguments.debug { ("dev", "debug") } else { ("release", "release") };
    let mut build = cargo("build --locked --package verbatim-rdma --package xtask --profile");
    workspace::run(build.arg(profile))?;
    let bench = Bench::new(&workspace::target()?.join(folder))?;

    let mut figures = vec![Vec::new(); rows.len()];
    for round in 1..=arguments.rounds {
        eprintln!("Round {round} of {}", arguments.rounds);
        for (row, figures) in rows.iter().zip(&mut figures) {
            let measured = measure(&bench, row, round % 2 == 0);
            figures.push(measured.with_context(|| row.name.clone())?);
        }
    }

    println!("{}\n", bench.describe()?);
    let lines: Vec<_> =
        rows.iter().zip(&figures).flat_map(|(row, rounds)| report::lines(row, rounds)).collect();
    print!("{}", report::table(&lines));
    let missed = lines.iter().filter(|line| line.misses_floor).count();
    ensure!(missed == 0, "floors missed: {missed}");
    Ok(())
}

/// One round of a row: the subject's figure, then each yardstick's.
fn measure(bench: &Bench, row: &Row, backwards: bool) -> Result<Vec<f64>> {
    let yardsticks = row.comparisons.iter().map(|comparison| &comparison.yardstick);
    let probes = std::iter::once(&row.subject).chain(yardsticks);
    let measure = |probe| bench.measure(probe, row.unit, row.conditions);
    if !backwards {
        return probes.map(measure).collect();
    }
    let mut figures = probes.rev().map(measure).collect::<Result<Vec<_>>>()?;
    figures.reverse();
    Ok(figures)
}
