//! Programs that meet through the connection manager.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::{Output, PATIENCE, Pair, Port, Running, Setup, words};

impl Running {
    /// Whether an id of verbatim's connection manager listens on `port`, in this program's network.
    pub fn listens_for_connections(&self, port: u16) -> bool {
        self.network_table("unix").contains(&format!("/listen/{port}/"))
    }
}

/// A server that listens through the connection manager, and its client.
pub fn pair(server: &str, client: &str) -> Pair {
    Pair { ready: Running::listens_for_connections, ..Pair::new(words(server), words(client)) }
}

/// Runs `cmtime` with 1024 descriptors. Gives the sum of its steps, unless one of them failed.
pub fn cmtime(setup: &Setup, connections: usize) -> Result<Duration> {
    let line = format!("prlimit --nofile=1024 cmtime -c {connections} -p {{port}}");
    let pair = pair(&format!("{line} -b {{server}}"), &format!("{line} -s {{server}}"));
    let port = Port::claim()?;
    let [mut server, client] = pair.start(setup, &port)?;
    let client = client.finish(PATIENCE)?.success()?;
    // The server never ends by itself, and the client exits with 0 whatever happened.
    let server = server.output()?;
    let failed = |word| client.mentions(word) || server.mentions(word);
    let is_clean = server.status.is_none() && !failed("failure") && !failed("error");
    ensure!(is_clean, "a step failed\n{server}{client}");
    let (_, table) = client.stdout.split_once("us / conn").context(client.to_string())?;
    let total = |line: &str| line.split_once(':')?.1.split_whitespace().next()?.parse::<f64>().ok();
    let milliseconds: Vec<_> = table.lines().filter_map(total).collect();
    ensure!(milliseconds.len() >= 7, "steps are missing\n{client}");
    Ok(Duration::from_secs_f64(milliseconds.iter().sum::<f64>() / 1e3))
}

/// Runs `rstream` or `riostream` with options that make one custom test, and has it check each byte.
pub fn verify_stream(setup: &Setup, line: &str) -> Result<()> {
    let line = format!("{line} -T v -p {{port}}");
    let pair = pair(&format!("{line} -b {{server}}"), &format!("{line} -s {{server}}"));
    let outcome = pair.run(setup)?;
    // A side prints its result only if all was well, but may exit with 0 anyway.
    let passed = |side: &Output| side.mentions("custom") && side.stderr.is_empty();
    ensure!(passed(&outcome.server) && passed(&outcome.client), "{outcome}");
    Ok(())
}
