//! `verbatim fault`: changes the faults of running programs.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};

use verbatim_control::{AskError, Endpoint, PATIENCE, Request, Response};
use verbatim_settings::fault::{Kind, Mistake, SEPARATOR, parse_list};

use crate::error::Error;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Only this process; may be repeated [default: all of this user's]
    #[arg(long, global = true)]
    pid: Vec<u32>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set faults, whose times count from now
    Add {
        /// As --fault takes it
        #[arg(required = true, value_name = "SPEC", value_parser = spec)]
        specs: Vec<String>,
        /// The seed of their random choices [default: each program's own]
        #[arg(long, value_name = "N")]
        seed: Option<u64>,
    },
    /// End faults, and let go the packets that they hold
    Clear {
        /// A fault's name, or its whole text [default: all]
        #[arg(value_name = "FAULT", value_parser = name)]
        names: Vec<String>,
    },
    /// Show the faults that are set, and how often each has fired
    List,
}

fn spec(text: &str) -> Result<String, Mistake> {
    parse_list(text).map(|_| text.into())
}

fn name(text: &str) -> Result<String, Mistake> {
    if let Some((first, _)) = text.split_once(SEPARATOR).filter(|(_, rest)| !rest.trim().is_empty())
    {
        let problem = "this is a list; give each fault as an argument of its own".into();
        return Err(Mistake { column: first.chars().count() + 1, problem });
    }
    match text.parse::<Kind>() {
        Ok(_) => Ok(text.into()),
        Err(_) => parse_list(text).map(|mut faults| faults.remove(0).text),
    }
}

/// Small enough to type again.
pub fn fresh_seed() -> u32 {
    RandomState::new().hash_one(()) as u32
}

pub fn run(Arguments { action, pid: pids }: Arguments) -> Result<(), Error> {
    let (request, verb) = match action {
        Action::Add { specs, seed } => (Request::AddFaults { specs, seed }, "added "),
        Action::Clear { names } => (Request::ClearFaults { names }, "cleared "),
        Action::List => (Request::ListFaults, ""),
    };
    let endpoints = Endpoint::all()
        .map_err(|cause| Error::Fault(format!("cannot read /proc/net/unix: {cause}")))?;
    let chosen = endpoints.iter().filter(|it| pids.is_empty() || pids.contains(&it.pid));
    // All at once, so that a link is cut at both ends together and stopped processes cost one wait.
    let answers: Vec<_> = std::thread::scope(|scope| {
        let asking = chosen.map(|it| scope.spawn(|| (it.pid, it.ask(&request, PATIENCE))));
        asking.collect::<Vec<_>>().into_iter().filter_map(|thread| thread.join().ok()).collect()
    });

    let (mut text, mut problems, mut reached) = (String::new(), Vec::new(), Vec::new());
    for (pid, answer) in answers {
        match answer {
            Ok(Response::Faults(faults)) => text.extend(
                faults.iter().map(|it| format!("{pid}: {verb}{}: fired {}\n", it.fault, it.fired)),
            ),
            Ok(Response::Refused(why)) => problems.push(format!("process {pid} refused: {why}")),
            Err(AskError::Gone) => continue,
            Err(error) => problems.push(format!("process {pid}: {error}")),
            #[allow(unreachable_patterns)]
            Ok(_) => problems.push(format!("process {pid}: {}", AskError::OtherVersion)),
        }
        reached.push(pid);
    }
    const UNSEEN: &str = "of this user, in this network namespace, has made a queue pair or an id \
                          under verbatim";
    let missing = pids.iter().filter(|pid| !reached.contains(pid));
    problems.extend(missing.map(|pid| format!("no process {pid} {UNSEEN}")));
    if reached.is_empty() && pids.is_empty() {
        problems.push(format!("no process {UNSEEN}"));
    }
    io::stdout().write_all(text.as_bytes()).map_err(Error::Output)?;
    if problems.is_empty() { Ok(()) } else { Err(Error::Fault(problems.join("\nverbatim: "))) }
}
