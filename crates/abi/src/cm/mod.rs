//! librdmacm, apart from [rsockets](crate::rsocket).
//!
//! A call on a synchronous id waits for its event, and can be cancelled there. Those exports are
//! `C-unwind` and go through [`id::synchronous`].

mod address;
mod addrinfo;
mod channel;
mod connection;
mod devices;
mod endpoint;
mod event;
mod id;
mod multicast;
mod queues;

use std::ptr::NonNull;

use verbatim_device::Refusal;

pub use self::address::{Address, store as store_address};
pub use self::channel::Channels;
pub use self::devices::is_shared;

pub fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
}

/// The result of a verbs call, which has explained its own failure.
fn made<T>(object: *mut T) -> Result<*mut T, Refusal> {
    NonNull::new(object).map(NonNull::as_ptr).ok_or_else(|| Refusal::Quiet { errno: errno() })
}
