//! The rsocket calls that also take ordinary descriptors. No rsocket exists, so all are ordinary.

use libc::{c_int, fd_set, nfds_t, pollfd, timeval};

// Cancellation points: cancelling a thread unwinds through them.
unsafe extern "C-unwind" {
    fn poll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int;
    fn select(n: c_int, r: *mut fd_set, w: *mut fd_set, e: *mut fd_set, t: *mut timeval) -> c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rpoll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int {
    // SAFETY: rpoll has the contract of poll.
    unsafe { poll(fds, count, timeout) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rselect(
    count: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: *mut timeval,
) -> c_int {
    // SAFETY: rselect has the contract of select.
    unsafe { select(count, read, write, except, timeout) }
}
