//! `verbatim bench`.

use std::fs;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use verbatim_lab::{PATIENCE, Place, Running, cores};

use crate::verbatim;

/// The numbers on the line that starts with `name`.
fn figures(report: &str, name: &str) -> Vec<f64> {
    let line = report.lines().find(|line| line.starts_with(name)).unwrap_or_default();
    line.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn the_bench_reports_every_operation_even_on_one_core_with_only_the_ring() -> Result<()> {
    let verbatim = verbatim()?;
    let confined = Place { core: cores()?.pop(), no_cross_memory: true, ..Place::default() };
    let (plain, extended) = (["bench", "--name", "test0"], ["bench", "--name=test0", "--extended"]);
    for (place, line) in
        [(Place::default(), plain), (confined, plain), (Place::default(), extended)]
    {
        let bench = verbatim.start(&place, &line)?;
        let output = bench.finish(PATIENCE)?.success()?;
        assert!(output.stdout.starts_with("test0") && output.stderr.is_empty(), "{output}");
        for (operation, count) in [("send", 3), ("write", 3), ("read", 3), ("atomic", 2)] {
            let figures = figures(&output.stdout, operation);
            assert!(figures.len() == count && figures[0] > 0.0, "{output}");
            assert!(figures.iter().all(|figure| figure.is_finite()), "{output}");
        }
    }
    Ok(())
}

#[test]
fn idle_connections_take_under_8_kib_each_and_a_hundredth_of_a_core_together() -> Result<()> {
    let verbatim = verbatim()?;
    let bench = verbatim.start(&Place::default(), &["bench", "--idle"])?;
    let output = bench.finish(PATIENCE)?.success()?;
    assert!(figures(&output.stdout, "CPU")[0] < 1.0, "{output}");
    assert!(figures(&output.stdout, "memory")[0] < 8.0, "{output}");
    Ok(())
}

/// The bench's child that plays `side`.
fn child(bench: &Running, side: &str) -> Option<Pid> {
    let is_wanted = |id: &i32| {
        let read = |file| fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
        read("status").contains(&format!("\nPPid:\t{}\n", bench.id()))
            && read("cmdline").contains(&format!("--side\0{side}\0"))
    };
    let processes = fs::read_dir("/proc").ok()?.flatten();
    let mut ids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.find(is_wanted).and_then(Pid::from_raw)
}

#[test]
fn the_death_of_either_side_is_named() -> Result<()> {
    let verbatim = verbatim()?;
    for side in ["server", "client"] {
        let mut bench = verbatim.start(&Place::default(), &["bench"])?;
        bench.wait_for_text("latency")?;
        kill_process(child(&bench, side).context("the side is not running")?, Signal::KILL)?;
        let output = bench.finish(PATIENCE)?;
        assert!(!output.succeeded() && !output.mentions("Data checked"), "{output}");
        assert!(output.mentions(&format!("{side} process ended early (signal: 9")), "{output}");
    }
    Ok(())
}
