//! Why a command failed, and the exit status that says so.

use std::io;
use std::path::PathBuf;

use verbatim_settings::InvalidSetting;

use crate::libraries::NoFolder;
use crate::program::Unreachable;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    #[error("{0}")]
    Config(String),
    #[error("cannot list programs from /proc/net/unix: {0}")]
    Listing(io::Error),
    #[error(transparent)]
    Capture(#[from] verbatim_capture::CaptureError),
    #[error(transparent)]
    NoFolder(#[from] NoFolder),
    #[error("{}: command not found", .0.display())]
    NotFound(PathBuf),
    #[error("{}: {cause}", program.display())]
    Exec { program: PathBuf, cause: io::Error },
    #[error("{}: its interpreter {interpreter:?} does not exist", program.display())]
    NoInterpreter { program: PathBuf, interpreter: PathBuf },
    #[error(transparent)]
    Unreachable(#[from] Unreachable),
    #[error("cannot write to standard output: {0}")]
    Output(io::Error),
    #[error("cannot {action} the report {}: {cause}", file.display())]
    Report { action: &'static str, file: PathBuf, cause: io::Error },
    #[error("{0}")]
    Fault(String),
    #[error("the report has {0}")]
    Findings(String),
    #[error(transparent)]
    Bench(#[from] crate::bench::Failure),
}

impl Error {
    /// 126 and 127 mean what they do in a shell, and 125 what it does for `env` and `timeout`.
    pub fn exit_status(&self) -> i32 {
        match self {
            Self::Bench(_) | Self::Findings(_) | Self::Fault(_) => 1,
            Self::Setting(_) | Self::Config(_) | Self::Report { .. } => 2,
            Self::NotFound(_) | Self::NoInterpreter { .. } => 127,
            Self::Exec { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            Self::Exec { .. } | Self::Unreachable(_) => 126,
            Self::Capture(_) | Self::Listing(_) | Self::NoFolder(_) | Self::Output(_) => 125,
        }
    }
}
