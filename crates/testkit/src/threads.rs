//! Interrupting and cancelling threads that wait.

use std::ffi::c_void;
use std::os::unix::thread::JoinHandleExt;
use std::ptr::{null, null_mut};
use std::thread::JoinHandle;

use crate::{GLANCE, eventually};

/// Installs a handler for SIGUSR1 that does nothing.
pub fn catch_signal(flags: i32) {
    extern "C" fn ignore(_: i32) {}
    // SAFETY: a zeroed action is valid, and the handler is safe at any moment.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (ignore as *const () as usize, flags);
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, null_mut()), 0);
    }
}

pub fn interrupt<T>(thread: &JoinHandle<T>) {
    // SAFETY: the thread has not been joined.
    unsafe { libc::pthread_kill(thread.as_pthread_t(), libc::SIGUSR1) };
}

pub fn interrupt_until_finished<T>(thread: JoinHandle<T>) -> T {
    eventually("the waits end", || {
        interrupt(&thread);
        thread.is_finished()
    });
    thread.join().unwrap()
}

pub type ThreadBody = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

/// Starts a thread, and checks that it ends by being cancelled.
///
/// # Safety
/// `body` may be given `argument`, and its frames hold nothing to drop.
pub unsafe fn cancel_within(body: ThreadBody, argument: *mut c_void) {
    // Declared here because cancellation unwinds the thread's body.
    unsafe extern "C" {
        fn pthread_create(
            thread: *mut libc::pthread_t,
            attr: *const libc::pthread_attr_t,
            body: ThreadBody,
            argument: *mut c_void,
        ) -> i32;
    }
    let (mut thread, mut result) = (0, null_mut());
    // SAFETY: the caller's promise.
    unsafe {
        assert_eq!(pthread_create(&mut thread, null(), body, argument), 0);
        std::thread::sleep(GLANCE);
        assert_eq!(libc::pthread_cancel(thread), 0);
        assert_eq!(libc::pthread_join(thread, &mut result), 0);
    }
    assert_eq!(result.addr(), usize::MAX, "PTHREAD_CANCELED");
}
