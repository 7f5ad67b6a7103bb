//! rdma-core's own test suite, unedited, and its XRC example.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use verbatim_lab::{Host, Lan, PATIENCE, Pair, Setup, words};

use crate::verbatim;

/// Where Debian's python3-pyverbs puts the suite.
const SUITE: &str = "/usr/share/doc/rdma-core/tests";
const MANUAL: &str = include_str!("../../../../docs/verbs.md");
const PASSES_LEAST: usize = 135;

/// Copies the suite, less the tests of vendors' hardware, and unpacks what Debian compressed.
fn unpack(into: &Path) -> Result<()> {
    fs::create_dir(into)?;
    for entry in fs::read_dir(SUITE)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !["test_mlx5", "test_efa", "test_cuda"].iter().any(|vendor| name.starts_with(vendor)) {
            fs::copy(entry.path(), into.join(name))?;
        }
    }
    ensure!(Command::new("gunzip").arg("--recursive").arg(into).status()?.success());
    ensure!(Command::new("chmod").args(["-R", "a+rX"]).arg(into).status()?.success());
    Ok(())
}

/// Each test's full name, and whether it was skipped, from the report of `unittest --verbose`.
fn outcomes(report: &str) -> impl Iterator<Item = (&str, bool)> {
    let entries = report.split(" (tests.").skip(1);
    entries
        .filter_map(|entry| entry.split_once(')'))
        .map(|(name, rest)| (name, rest.contains("skipped ")))
}

#[test]
fn rdma_cores_suite_passes_and_the_manual_explains_each_skip() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    let tests = folder.path().join("tests");
    unpack(&tests)?;
    let script = tests.join("run_tests.py");
    let line = ["/usr/bin/python3".as_ref(), "-B".as_ref(), script.as_os_str(), "-v".as_ref()];
    let place = verbatim()?.place().on(&Host::alone(1500)?);
    let output = place.start(&line)?.finish(4 * PATIENCE)?;
    ensure!(output.succeeded(), "{}", output.stderr);

    let (skipped, passed): (Vec<_>, Vec<_>) =
        outcomes(&output.stderr).partition(|(_, skipped)| *skipped);
    for (name, _) in &skipped {
        // The manual names a test, its class or its module.
        let explained = name.split('.').any(|part| MANUAL.contains(&format!("`{part}`")));
        ensure!(explained, "docs/verbs.md gives no reason for skipping {name}");
    }
    ensure!(passed.len() >= PASSES_LEAST, "only {} tests passed\n{output}", passed.len());
    Ok(())
}

#[test]
fn the_xrc_pingpong_passes_on_one_host_and_between_two() -> Result<()> {
    let (local, lan) = (Setup::both(verbatim()?.place()), Lan::new(2, 1500)?);
    for setup in
        [local.between(&lan.hosts[0], &lan.hosts[0]), local.between(&lan.hosts[0], &lan.hosts[1])]
    {
        for options in ["", "-e", "-o"] {
            let outcome =
                Pair::symmetric(words(&format!("ibv_xsrq_pingpong -g 0 -n 20 {options}")))
                    .run(&setup)?;
            for side in [&outcome.server, &outcome.client] {
                ensure!(side.mentions("success") && !side.mentions("verbatim"), "{outcome}");
            }
        }
    }
    Ok(())
}
