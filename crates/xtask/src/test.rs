//! `cargo xtask test`.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use verbatim_lab::{Host, Place, Setup, Verbatim, cm, stock};

use crate::packages;
use crate::workspace::{self, cargo, root, target};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Part {
    /// Every crate's tests, with the stock programs
    Crates,
    /// The behaviour tests again, with real packets in a private network
    Wire,
    /// The model checks of the shared-memory rings
    Loom,
    /// `cargo install`, and the installed program
    Install,
    /// The example for Rust users
    Example,
}

/// Runs the parts, or all of them, going on after a failure.
pub fn run(parts: &[Part]) -> Result<()> {
    packages::install(packages::FOR_TESTS)?;
    let mut failed = Vec::new();
    for part in if parts.is_empty() { Part::value_variants() } else { parts } {
        let start = Instant::now();
        let result = match part {
            Part::Crates => workspace::run(&mut cargo("test --locked --workspace --no-fail-fast")),
            Part::Wire => wire(),
            Part::Loom => loom(),
            Part::Install => install(),
            Part::Example => example(),
        };
        match result {
            Ok(()) => eprintln!("{part:?}: passed in {:.0?}", start.elapsed()),
            Err(error) => {
                eprintln!("{part:?}: FAILED: {error:#}");
                failed.push(part);
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {failed:?}");
    Ok(())
}

fn wire() -> Result<()> {
    // Naming the workspace keeps the features, and so the build, of the part before.
    let mut test = cargo("test --locked --workspace --no-fail-fast --test verbs --test cm");
    workspace::run(test.env("TESTKIT_NAMESPACE", "1").env("TESTKIT_OPTIONS", "--wire"))
}

fn loom() -> Result<()> {
    // In the usual folder, the different flags would make each build undo the other.
    workspace::run(
        cargo("test --locked --release --package verbatim-ring")
            .env("RUSTFLAGS", "--cfg loom")
            .env("CARGO_TARGET_DIR", target()?.join("loom")),
    )
}

/// Installs as a user would, and so also tries the optimised build.
fn install() -> Result<()> {
    let folder = target()?.join("install");
    let source = folder.join("source.git");
    snapshot(&source)?;
    workspace::run(
        cargo("install --locked --force verbatim-rdma --git")
            .arg(format!("file://{}", source.display()))
            .arg("--root")
            .arg(&folder)
            .arg("--target-dir")
            .arg(folder.join("build")),
    )?;

    let verbatim = Verbatim::stage(folder.join("bin/verbatim"))?;
    let bench = verbatim.start(&Place::default(), &["bench"])?;
    print!("{}", bench.finish(verbatim_lab::PATIENCE)?.success()?.stdout);
    // rping cancels its threads as it ends, which the optimiser alone has been seen to break.
    let host = Host::loopback_only()?;
    let common = "-a {server} -p {port} -C 20 -V";
    cm::pair(&format!("rping -s {common}"), &format!("rping -c {common}"))
        .run(&Setup::both(verbatim.place().on(&host)))?;
    // With the true clock, perftest takes five seconds or more to sweep the sizes.
    let mut cases = stock::cases();
    cases.retain(|case| !case.is_sweep());
    stock::run_all(&cases, &Setup::both(verbatim.place()), stock::AT_ONCE)
}

/// The example is a workspace of its own, so it is linted here too.
fn example() -> Result<()> {
    let folder = target()?.join("example");
    let in_example = |line: &str| {
        let mut command = cargo(line);
        command.current_dir(root().join("examples/sideway")).env("CARGO_TARGET_DIR", &folder);
        workspace::run(&mut command)
    };
    ["fmt --check", "clippy --locked -- --deny warnings", "build --locked"]
        .into_iter()
        .try_for_each(in_example)?;
    workspace::run(&mut cargo("build --locked --package verbatim-rdma"))?;
    let verbatim = Verbatim::stage(target()?.join("debug/verbatim"))?;
    let program = verbatim.add(folder.join("debug/sideway-example"))?;
    let output = verbatim.place().start(&[program])?.finish(verbatim_lab::PATIENCE)?.success()?;
    ensure!(output.mentions("sent, wrote and read") && output.stderr.is_empty(), "{output}");
    Ok(())
}

/// Commits the working tree to a new repository, so that uncommitted work is tested too.
fn snapshot(repository: &Path) -> Result<()> {
    if repository.exists() {
        std::fs::remove_dir_all(repository)?;
    }
    workspace::run(Command::new("git").args(["init", "--quiet", "--bare"]).arg(repository))?;
    for step in ["add --all", "commit --quiet --message=Snapshot"] {
        let mut git = Command::new("git");
        git.args(step.split(' ')).current_dir(root()).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.env("GIT_DIR", repository).env("GIT_WORK_TREE", root()).env_remove("GIT_INDEX_FILE");
        // The same files then give the same commit, which cargo does not build again.
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "xtask").env(format!("GIT_{role}_EMAIL"), "");
            git.env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
        }
        workspace::run(&mut git)?;
    }
    Ok(())
}
