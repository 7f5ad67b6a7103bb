//! Stream sockets over RDMA, in librdmacm's protocol.
//!
//! A [`Stack`] makes [`Socket`]s, and its thread opens and closes their connections. Data moves in
//! the callers' threads. Calls give `None` where they would have to wait; [`persist`] repeats them,
//! and leaves the sleeping to the caller, who may then be interrupted or cancelled.

mod arena;
pub mod flow;
mod handshake;
mod link;
mod options;
mod socket;
mod stack;
mod wait;

pub use options::Sizes;
pub use socket::{Readiness, Socket};
pub use stack::Stack;
pub use wait::{Turn, new_descriptor, persist};

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;
use verbatim_device::Refusal;

/// A failure that is part of any socket's life, and needs no explanation.
fn routine(errno: Errno) -> Refusal {
    Refusal::Quiet { errno: errno.raw_os_error() }
}

fn explained(action: &'static str, errno: Errno, remedy: &'static str) -> Refusal {
    Refusal::System { action, errno: errno.raw_os_error(), remedy }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
