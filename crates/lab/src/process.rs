//! A child process with a deadline and captured output.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

/// How long to wait for something that should be quick, allowing for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A running program. Dropping it kills the program.
pub struct Running {
    child: Child,
    label: String,
    // Files, unlike pipes, never fill up and need no reader to compete with a benchmark.
    stdout: File,
    stderr: File,
}

/// What a program has printed, and how it ended. It displays as a report for a failure message.
#[derive(Clone, Debug)]
pub struct Output {
    pub label: String,
    /// `None` while the program is running.
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    /// Starts `command`, which messages call `label`. Its input stays open and silent.
    pub fn start(label: String, command: &mut Command) -> Result<Self> {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdin(Stdio::piped()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self { child, label, stdout, stderr })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How the program ended, if it has.
    pub fn status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// The output so far.
    pub fn output(&mut self) -> Result<Output> {
        let status = self.status()?;
        let (stdout, stderr) = (text_of(&self.stdout)?, text_of(&self.stderr)?);
        Ok(Output { label: self.label.clone(), status, stdout, stderr })
    }

    /// Waits for `ready`, and fails if the program ends or takes too long first.
    pub fn wait_until(&mut self, what: &str, ready: impl Fn(&mut Self) -> bool) -> Result<()> {
        poll(PATIENCE, || Ok(ready(self) || self.status()?.is_some()))?;
        if !ready(self) {
            bail!("gave up waiting for {what}\n{}", self.output()?);
        }
        Ok(())
    }

    /// Waits until the program has written `text` to either stream.
    pub fn wait_for_text(&mut self, text: &str) -> Result<()> {
        self.wait_until(&format!("the text {text:?}"), |program| program.has_printed(text))
    }

    pub fn has_printed(&self, text: &str) -> bool {
        [&self.stdout, &self.stderr].into_iter().flat_map(text_of).any(|all| all.contains(text))
    }

    /// Whether a TCP listener or an unconnected UDP socket has `port`, in this program's network.
    pub fn listens_on(&self, port: u16) -> bool {
        let suffix = format!(":{port:04X}");
        [("tcp", "0A"), ("tcp6", "0A"), ("udp", "07"), ("udp6", "07")].iter().any(
            |(table, waiting)| {
                self.network_table(table).lines().any(|line| {
                    let fields: Vec<_> = line.split_whitespace().collect();
                    matches!(fields[..], [_, local, _, state, ..]
                        if local.ends_with(&suffix) && state == *waiting)
                })
            },
        )
    }

    /// A table of `/proc/net`, such as `unix`, as this program sees it; empty once it has ended.
    pub fn network_table(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/net/{name}", self.id())).unwrap_or_default()
    }

    /// Waits for the program to end, with any status.
    pub fn finish(mut self, limit: Duration) -> Result<Output> {
        let ended = poll(limit, || Ok(self.status()?.is_some()))?;
        let output = self.output()?;
        ensure!(ended, "no end after {limit:?}\n{output}");
        Ok(output)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    /// Turns an unsuccessful end into an error.
    pub fn success(self) -> Result<Self> {
        ensure!(self.succeeded(), "{self}");
        Ok(self)
    }

    /// Whether either stream holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LINES_SHOWN: usize = 40;
        let status = self.status.map_or("still running".into(), |status| status.to_string());
        writeln!(f, "$ {} ({status})", self.label)?;
        for (name, text) in [("out", &self.stdout), ("err", &self.stderr)] {
            let hidden = text.lines().count().saturating_sub(LINES_SHOWN);
            if hidden > 0 {
                writeln!(f, "  {name}| ({hidden} earlier lines)")?;
            }
            text.lines().skip(hidden).try_for_each(|line| writeln!(f, "  {name}| {line}"))?;
        }
        Ok(())
    }
}

/// Reads without moving the offset, which the child shares.
fn text_of(file: &File) -> Result<String> {
    let mut bytes = vec![0; file.metadata()?.len().try_into()?];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether `done` came true within `limit`. Pauses grow, to leave the cores to the programs.
pub(crate) fn poll(limit: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !done()? {
        if start.elapsed() > limit {
            return Ok(false);
        }
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(40)));
    }
    Ok(true)
}
