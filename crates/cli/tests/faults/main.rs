//! Injected faults, the commands that change them, and the report.

mod commands;
mod recipes;
mod verbs;

use anyhow::Result;
use verbatim_lab::{Host, Output, PATIENCE, Place, Verbatim};

/// Runs a script with `verbatim` on its path, in a folder, a network and a pid namespace of its
/// own. So `verbatim fault` reaches only what the script started, and all of that ends with it.
fn script(text: &str) -> Result<Output> {
    let verbatim = Verbatim::stage(env!("CARGO_BIN_EXE_verbatim"))?;
    let place = Place { own_pid_namespace: true, ..verbatim.place().on(&Host::loopback_only()?) };
    let text = format!("cd \"$HOME\"; PATH=\"$(dirname \"$0\"):$PATH\"; exec 2>&1\n{text}");
    let program = verbatim.program().display().to_string();
    place.start(&["sh", "-ec", &text, &program])?.finish(2 * PATIENCE)?.success()
}

/// Fails unless each line of `expected` is like some line of the output. `...` stands for anything.
fn check(output: &Output, expected: &str) -> Result<()> {
    for pattern in expected.lines().map(str::trim) {
        let is_like = |line: &str| {
            let mut pieces = pattern.split("...");
            let rest = pieces.next().and_then(|first| line.trim().strip_prefix(first));
            let last = pattern.rsplit("...").next().unwrap_or_default();
            let found =
                rest.and_then(|it| pieces.try_fold(it, |it, piece| Some(it.split_once(piece)?.1)));
            found.is_some() && line.trim().ends_with(last)
        };
        anyhow::ensure!(output.stdout.lines().any(is_like), "no line like {pattern:?}\n{output}");
    }
    Ok(())
}
