//! `verbatim run`: becomes the program, so that its pid, signals and exit status are its own.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::error::Error;
use crate::options::Options;
use crate::{environment, program};

/// `command` is the program's name, then its arguments.
pub fn exec(options: &Options, command: &[OsString]) -> Result<Infallible, Error> {
    let (name, arguments) = command.split_first().expect("clap requires a program");
    let program = program::find(name).ok_or_else(|| Error::NotFound(name.into()))?;
    program::check(&program)?;
    let mut command = Command::new(&program);
    command.arg0(name).args(arguments).envs(environment::for_child(options)?);
    keep_sigpipe(&mut command);
    let cause = command.exec();
    Err(match program::interpreter(&program).filter(|it| !it.exists()) {
        Some(interpreter) if cause.kind() == ErrorKind::NotFound => {
            Error::NoInterpreter { program, interpreter }
        }
        _ => Error::Exec { program, cause },
    })
}

/// `Command` resets SIGPIPE to its default, even if our own parent chose to ignore it.
fn keep_sigpipe(command: &mut Command) {
    // SAFETY: this process has one thread and no handler, so the disposition is SIG_DFL or SIG_IGN,
    // and `signal` is async-signal-safe.
    unsafe {
        let inherited = libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        command.pre_exec(move || {
            libc::signal(libc::SIGPIPE, inherited);
            Ok(())
        });
    }
}
