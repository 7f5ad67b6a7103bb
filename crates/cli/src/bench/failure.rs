//! Why a benchmark stopped.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use verbatim_sys::loader::LoadError;

use super::Side;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot load libibverbs: {0}")]
    Load(#[from] LoadError),
    #[error("libibverbs lists no device")]
    NoDevice,
    #[error("{what} failed: {cause}")]
    Call { what: &'static str, cause: io::Error },
    #[error("a request completed with \"{0}\"")]
    Completion(String),
    #[error("{operation} moved wrong data: {found:#x} in place of {expected:#x}")]
    Data { operation: &'static str, found: u64, expected: u64 },
    #[error("a message of {expected} bytes arrived with {found}")]
    Length { found: u32, expected: usize },
    #[error("the other process has gone")]
    PeerGone,
    #[error("nothing happened for {0:?}")]
    Stalled(Duration),
    #[error("the benchmark's {} process ended early ({status})", side.name())]
    Ended { side: Side, status: ExitStatus },
}

impl Failure {
    /// For `map_err`: names what failed.
    pub fn of<E: Into<io::Error>>(what: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::Call { what, cause: cause.into() }
    }
}
