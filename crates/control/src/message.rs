//! What passes over the control channel.

use serde::{Deserialize, Serialize};

use crate::report::FaultCount;
use crate::status::Status;

/// A caller waits for this before it asks, so a stopped process never acts on a stale request.
pub const GREETING: &str = concat!("verbatim ", env!("CARGO_PKG_VERSION"), "\n");

/// The longest request, in bytes.
pub const REQUEST_MOST: usize = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Each is written as `--fault` takes it.
    AddFaults {
        specs: Vec<String>,
        seed: Option<u64>,
    },
    /// Each is a fault's name or its whole text. With none, all are cleared.
    ClearFaults {
        names: Vec<String>,
    },
    ListFaults,
    Status,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    /// The faults that were added, cleared or listed.
    Faults(Vec<FaultCount>),
    Status(Box<Status>),
    Refused(String),
}

pub(crate) fn name_prefix() -> String {
    format!("verbatim/control/{}/", rustix::process::geteuid().as_raw())
}

/// A name for this process's socket. A secret `nonce` keeps others from taking it first.
pub fn socket_name(nonce: u64) -> String {
    format!("{}{}/{nonce:016x}", name_prefix(), std::process::id())
}
