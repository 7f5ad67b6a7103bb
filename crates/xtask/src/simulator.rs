//! The tasks that the simulator's own program carries out, built with optimisation.

use anyhow::Result;

use crate::workspace::{self, cargo};

/// All are passed on, `--help` too.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    #[arg(allow_hyphen_values = true)]
    words: Vec<String>,
}

pub fn run(task: &str, arguments: &Arguments) -> Result<()> {
    let mut command = cargo("run --quiet --locked --profile checked --package verbatim-sim --");
    workspace::run(command.arg(task).args(&arguments.words))
}
