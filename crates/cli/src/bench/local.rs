//! Starts both sides on this host, and watches them.

use std::env;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{Failure, Side};
use crate::options::Variables;

/// How long the survivor of a failure has to give its own account.
const GRACE: Duration = Duration::from_secs(2);

struct Process(Side, Child);

impl Process {
    /// Runs this same command again, as one side.
    fn start(side: Side, socket: UnixStream, variables: &Variables) -> Result<Self, Failure> {
        let program = env::current_exe().map_err(Failure::of("finding this program"))?;
        let mut command = Command::new(program);
        command.args(["bench", "--side", side.name()]).args(env::args_os().skip(2));
        let child = command.envs(variables).stdin(OwnedFd::from(socket)).spawn();
        Ok(Self(side, child.map_err(Failure::of("starting a process"))?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.1.kill().is_ok() {
            let _ = self.1.wait();
        }
    }
}

pub fn run_both(variables: &Variables) -> Result<(), Failure> {
    let (one, other) = UnixStream::pair().map_err(Failure::of("socketpair"))?;
    let mut running = vec![
        Process::start(Side::Server, one, variables)?,
        Process::start(Side::Client, other, variables)?,
    ];
    let mut failures = Vec::new();
    let mut first_failure: Option<Instant> = None;
    while !running.is_empty() && first_failure.is_none_or(|time| time.elapsed() < GRACE) {
        sleep(Duration::from_millis(50));
        for index in (0..running.len()).rev() {
            let status = running[index].1.try_wait().map_err(Failure::of("waitpid"))?;
            let Some(status) = status else { continue };
            let side = running.remove(index).0;
            if !status.success() {
                first_failure.get_or_insert_with(Instant::now);
                failures.push((side, status));
            }
        }
    }
    // A side that exits has explained itself; one that a signal ended could not.
    let cause = failures.into_iter().min_by_key(|(_, status)| status.signal().is_none());
    cause.map_or(Ok(()), |(side, status)| Err(Failure::Ended { side, status }))
}
