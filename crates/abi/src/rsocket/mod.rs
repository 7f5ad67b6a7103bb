//! Stream rsockets.
//!
//! The calls that wait can be cancelled there, so they are `C-unwind`, own nothing, and look their
//! socket up afresh after each sleep.

mod connection;
mod options;
mod poll;
mod table;
mod transfer;

use std::ffi::c_int;

use verbatim_device::Refusal;
use verbatim_rsocket::{Turn, persist};

use self::table::Descriptor;
use crate::boundary::{Attempt, blocking};

fn routine(errno: c_int) -> Refusal {
    Refusal::Quiet { errno }
}

/// Repeats `attempt` until it gives a value, and returns 0 or -1. If the call may not wait,
/// its `None` becomes the error `hurried`.
fn wait_for(
    name: &'static str,
    (fd, flags): (c_int, c_int),
    hurried: c_int,
    attempt: &mut impl FnMut(&Descriptor) -> Result<Option<()>, Refusal>,
) -> c_int {
    let mut serial = None;
    blocking(name, &mut |_| {
        let descriptor = table::find(fd)?;
        if *serial.get_or_insert(descriptor.socket.serial()) != descriptor.socket.serial() {
            // It was closed during the sleep, and another socket has its number.
            return Err(routine(libc::EBADF));
        }
        if flags & libc::MSG_DONTWAIT != 0 || !descriptor.blocks() {
            return attempt(&descriptor)?.map(|()| Attempt::Done).ok_or(routine(hurried));
        }
        Ok(match persist([&*descriptor.socket], || attempt(&descriptor))? {
            Turn::Done(()) => Attempt::Done,
            Turn::Sleep(bell) => Attempt::WaitOn(bell),
        })
    })
}
