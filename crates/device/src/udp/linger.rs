//! Keeping a process alive until the packets that it has put off are sent.

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::thread::{Timespec, nanosleep};

static LINGERING: AtomicUsize = AtomicUsize::new(0);

/// While one exists, the process should not end.
#[derive(Debug)]
pub struct Lingering(());

impl Lingering {
    pub fn new() -> Self {
        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler is a function of this library, which is never unloaded.
        AT_EXIT.call_once(|| unsafe {
            libc::atexit(linger);
        });
        LINGERING.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        LINGERING.fetch_sub(1, Relaxed);
    }
}

/// Gives the progress thread, which takes over within milliseconds, time to send what peers are
/// owed. It is safe in a signal handler.
pub extern "C" fn linger() {
    for _ in 0..200 {
        if LINGERING.load(Relaxed) == 0 {
            return;
        }
        let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 500_000 });
    }
}
