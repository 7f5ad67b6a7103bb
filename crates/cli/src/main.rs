//! The `verbatim` program.
// Rust's own start-up ignores SIGPIPE and reopens closed standard streams. `run` must hand both to
// the program as it found them, so the C runtime calls `main` directly.
#![cfg_attr(not(test), no_main)]

mod bench;
mod config;
mod devinfo;
mod environment;
mod error;
mod fault;
mod libraries;
mod options;
mod program;
mod report;
mod run;
mod status;

use std::ffi::{OsString, c_int};
use std::io::{self, Write};

use clap::Parser;

use crate::error::Error;
use crate::options::Options;

/// Runs unmodified RDMA programs with no card, kernel module or root.
#[derive(Parser)]
#[command(name = "verbatim", version)]
enum Command {
    /// Run a program, and its children, with an RDMA device
    Run {
        #[command(flatten)]
        options: Options,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
        command: Vec<OsString>,
    },
    /// Print the same settings as shell exports: eval "$(verbatim env)"
    Env {
        #[command(flatten)]
        options: Options,
    },
    /// Change the faults of this user's running programs
    Fault(fault::Arguments),
    /// Show what this user's programs are doing, and what is stuck
    Status(status::Arguments),
    /// Show a file that --report wrote, and fail a job on what it holds
    Report(report::Arguments),
    /// Measure latency and bandwidth between two processes on this host
    Bench(bench::Arguments),
}

impl Command {
    fn execute(self) -> Result<(), Error> {
        match self {
            Self::Run { options, command } => match run::exec(&options, &command)? {},
            Self::Env { options } => environment::print_exports(&options),
            Self::Fault(arguments) => fault::run(arguments),
            Self::Status(arguments) => status::run(arguments),
            Self::Report(arguments) => report::judge(arguments),
            Self::Bench(arguments) => bench::run(&arguments),
        }
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn main() -> c_int {
    let status = Command::parse().execute().map_or_else(
        |error| {
            // With no standard error, the status is all that can be said.
            // One write keeps the line whole when several processes fail together.
            let _ = io::stderr().write_all(format!("verbatim: {error}\n").as_bytes());
            error.exit_status()
        },
        |()| 0,
    );
    // Unlike a return, this flushes standard output.
    std::process::exit(status)
}
