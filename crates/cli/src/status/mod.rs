//! `verbatim status`: what this user's programs are doing, and what holds them up.

mod view;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use serde::Serialize;
use verbatim_control::status::{Rates, Status};
use verbatim_control::{AskError, Endpoint, Request, Response};

use crate::error::Error;

/// What makes no progress between two looks this far apart is stuck.
const INTERVAL: Duration = Duration::from_millis(500);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(1);

/// This many processes are asked at once, so that stopped ones are waited for together.
const AT_ONCE: usize = 64;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only these processes
    #[arg(value_name = "PID")]
    pids: Vec<u32>,
    /// Keep the view up to date, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Print JSON, with every object; with --watch, a line each second
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Process {
    pid: u32,
    stuck: Vec<String>,
    /// `None` if it gave no answer.
    #[serde(flatten)]
    status: Option<Status>,
}

#[derive(Serialize)]
struct Overview {
    processes: Vec<Process>,
}

type Look = BTreeMap<Endpoint, Result<Status, String>>;

fn look(pids: &[u32]) -> Result<Look, Error> {
    let mut endpoints = Endpoint::all().map_err(Error::Listing)?;
    endpoints.retain(|endpoint| pids.is_empty() || pids.contains(&endpoint.pid));
    let ask = |endpoint: &Endpoint| {
        let answer = match endpoint.ask(&Request::Status, PATIENCE) {
            Ok(Response::Status(status)) => Ok(*status),
            Err(AskError::Gone | AskError::OtherUser) => return None,
            Ok(_) => Err(AskError::OtherVersion.to_string()),
            Err(error) => Err(error.to_string()),
        };
        Some((endpoint.clone(), answer))
    };
    let mut look = Look::new();
    for group in endpoints.chunks(AT_ONCE) {
        thread::scope(|scope| {
            let asking: Vec<_> = group.iter().map(|it| scope.spawn(move || ask(it))).collect();
            look.extend(asking.into_iter().filter_map(|thread| thread.join().ok()?));
        });
    }
    Ok(look)
}

/// Fills in the rates, and says what has waited since `before` without progress.
fn compare(before: &Status, now: &mut Status) -> Vec<String> {
    let seconds = now.nanoseconds.saturating_sub(before.nanoseconds).max(1) as f64 / 1e9;
    let earlier: HashMap<_, _> = before.queue_pairs.iter().map(|qp| (qp.number, qp)).collect();
    let mut stuck = Vec::from_iter(now.waiting.clone().filter(|_| before.waiting.is_some()));
    for qp in &mut now.queue_pairs {
        let Some(then) = earlier.get(&qp.number) else { continue };
        // A step back is a reset.
        let rate =
            |now: u32, then: u32| f64::from((now.wrapping_sub(then) as i32).max(0)) / seconds;
        qp.rates = Rates {
            sends_per_second: rate(qp.sends_completed, then.sends_completed),
            receives_per_second: rate(qp.receives_used, then.receives_used),
            bytes_per_second: qp.bytes_posted.saturating_sub(then.bytes_posted) as f64 / seconds,
        };
        if let (Some(why), Some(_)) = (&qp.waiting, &then.waiting)
            && qp.sends_completed == then.sends_completed
        {
            stuck.push(format!("queue pair {:#x}: {why}", qp.number));
        }
    }
    let earlier: HashSet<_> = before.connections.iter().collect();
    for connection in now.connections.iter().filter(|it| earlier.contains(it)) {
        let line = |why| format!("connection with {}: {why}", connection.remote);
        stuck.extend(connection.waiting.as_ref().map(line));
    }
    for cq in now.completion_queues.iter().filter(|cq| cq.overran) {
        stuck.push(format!("a completion queue of {} entries has overrun", cq.capacity));
    }
    stuck
}

fn overview(before: &Look, now: &Look) -> Overview {
    let process = |(endpoint, answer): (&Endpoint, &Result<Status, String>)| {
        let mut status = answer.clone();
        let stuck = match (before.get(endpoint), &mut status) {
            (_, Err(why)) => vec![why.clone()],
            (Some(Ok(before)), Ok(now)) => compare(before, now),
            _ => Vec::new(),
        };
        Process { pid: endpoint.pid, stuck, status: status.ok() }
    };
    Overview { processes: now.iter().map(process).collect() }
}

pub fn run(Arguments { pids, watch, json }: Arguments) -> Result<(), Error> {
    let is_live = watch && !json && io::stdout().is_terminal();
    let (mut before, mut interval) = (look(&pids)?, INTERVAL);
    loop {
        if !before.is_empty() || interval != INTERVAL {
            thread::sleep(interval);
        }
        let now = look(&pids)?;
        let overview = overview(&before, &now);
        let text = if json {
            serde_json::to_string(&overview).map_err(|error| Error::Output(error.into()))? + "\n"
        } else if is_live {
            view::screen(&overview)
        } else {
            view::page(&overview)
        };
        let mut out = io::stdout();
        match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                return Err(Error::Output(error));
            }
            Ok(()) if watch => (before, interval) = (now, WATCH_INTERVAL),
            _ => return Ok(()),
        }
    }
}
