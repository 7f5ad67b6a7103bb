//! Runs real programs for tests and benchmarks: as chosen users, on chosen cores, in private namespaces.
//!
//! A [`Place`] says where and as whom a program runs. A [`Pair`] is a server and its client, and a
//! [`Setup`] gives each of them a place. [`Host`] and [`Lan`] are private networks, and a
//! [`Guest`] on one runs Linux's own RDMA stack. [`stock`] lists
//! the distribution's RDMA programs and what each must print.
//!
//! Everything that is started ends when its handle is dropped, or when the thread that started it ends.
#![deny(unsafe_code)]

pub mod cm;
mod guest;
pub mod iwarp;
pub mod mpi;
mod network;
mod pair;
mod place;
mod port;
mod process;
mod seccomp;
mod stage;
pub mod stock;
pub mod ucx;

pub use guest::Guest;
pub use network::{Host, Lan};
pub use pair::{Outcome, Pair, Setup};
pub use place::{Place, User, cores};
pub use port::Port;
pub use process::{Output, PATIENCE, Running};
pub use stage::Verbatim;

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Splits one of our own command lines, which need no quoting.
pub fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}
