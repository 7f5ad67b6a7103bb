//! Waiting, and what the operating system says of this process.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

/// How long to wait for what must happen. Generous, as the machine may be loaded.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How long to watch for what must not happen.
pub const GLANCE: Duration = Duration::from_millis(40);

/// Repeats `attempt` until it gives a value or `limit` has passed.
pub fn within<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        match attempt() {
            None if waited < Duration::from_micros(200) => std::thread::yield_now(),
            None if waited < limit => std::thread::sleep(Duration::from_micros(200)),
            outcome => return outcome,
        }
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    assert!(within(PATIENCE, || holds().then_some(())).is_some(), "never happened: {what}");
}

pub fn readable_within(fd: RawFd, limit: Duration) -> bool {
    let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: one entry is passed.
    let ready = unsafe { libc::poll(&mut entry, 1, limit.as_millis() as i32) };
    ready == 1 && entry.revents == libc::POLLIN
}

pub fn set_nonblocking(fd: RawFd) {
    // SAFETY: neither command takes a pointer.
    let result = unsafe {
        libc::fcntl(fd, libc::F_SETFL, libc::fcntl(fd, libc::F_GETFL) | libc::O_NONBLOCK)
    };
    assert_eq!(result, 0);
}

pub fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Gives the loopback interface another address. Only for an [isolated](crate::Run::isolated) test.
pub fn add_loopback_address(address: &str) {
    let added =
        std::process::Command::new("ip").args(["address", "add", address, "dev", "lo"]).status();
    assert!(added.unwrap().success());
}
