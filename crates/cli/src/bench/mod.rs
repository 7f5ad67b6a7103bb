//! `verbatim bench`: measures a device through the C interface, as any program would.
//!
//! The two [`Side`]s follow one script, in step over a [`Channel`]. They need only a connected
//! socket and a libibverbs; `local` provides both for two processes on this host.

mod channel;
mod connection;
mod extended;
mod failure;
mod idle;
mod local;
mod measure;
mod verbs;

use std::io::{self, Write};
use std::os::fd::AsFd;

use self::channel::Channel;
use self::connection::{Connection, Operation};
pub use self::failure::Failure;
use self::measure::{Shape, WORD};
use self::verbs::{Adapter, MESSAGE_MAX};
use crate::environment;
use crate::error::Error;
use crate::options::Options;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Measure what idle connections cost instead
    #[arg(long)]
    idle: bool,
    /// Post with ibv_wr_* and poll with ibv_start_poll
    #[arg(long)]
    extended: bool,
    /// Be one side, with a socket to the other as standard input
    #[arg(long, hide = true)]
    side: Option<Side>,
}

/// The client makes the requests, keeps the time and prints the results.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Server => "server",
        }
    }

    fn print(self, line: &str) -> Result<(), Failure> {
        match self {
            Self::Client => writeln!(io::stdout(), "{line}").map_err(Failure::of("printing")),
            Self::Server => Ok(()),
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<(), Error> {
    let Some(side) = arguments.side else {
        return Ok(local::run_both(&environment::for_child(&arguments.options)?)?);
    };
    let stdin = io::stdin();
    let channel = Channel::new(stdin.as_fd(), side);
    let adapter = Adapter::open(arguments.extended)?;
    let script = if arguments.idle { idle::print_costs } else { print_speeds };
    Ok(script(&adapter, channel)?)
}

fn print_speeds(adapter: &Adapter, channel: Channel) -> Result<(), Failure> {
    const DEPTH: u32 = 256;
    let print_row = |[name, latency, rate, bandwidth]: [&str; 4]| {
        channel.side.print(format!("{name:<8}{latency:>14}{rate:>14}{bandwidth:>20}").trim_end())
    };
    let mut connection = Connection::open(adapter, channel, DEPTH)?;
    print_row([&adapter.name, "8 B latency", "8 B rate", "64 KiB bandwidth"])?;
    for operation in Operation::ALL {
        let mut seconds = |shape| measure::seconds_each(&mut connection, operation, shape);
        let latency = format!("{:.2} us", seconds(Shape::OneByOne)? * 1e6);
        let rate = format!("{:.2} M/s", 1e-6 / seconds(Shape::Stream(WORD))?);
        let bandwidth = if operation == Operation::Atomic {
            String::new()
        } else {
            format!("{:.2} GB/s", MESSAGE_MAX as f64 / seconds(Shape::Stream(MESSAGE_MAX))? / 1e9)
        };
        print_row([operation.name(), &latency, &rate, &bandwidth])?;
    }
    channel.meet()?;
    channel
        .side
        .print("\nData checked. Latency is one way for send and write, a round trip for the rest.")
}
