//! The calls that wait behave like `read` on their descriptor.

use std::ffi::c_void;
use std::os::unix::thread::JoinHandleExt;
use std::ptr::null_mut;

use libc::{EAGAIN, EINTR};
use verbatim_testkit::*;

/// Installs a handler for SIGUSR1 that does nothing.
fn catch_signal(flags: i32) {
    extern "C" fn ignore(_: i32) {}
    // SAFETY: a zeroed action is valid, and the handler is safe at any moment.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (ignore as *const () as usize, flags);
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, null_mut()), 0);
    }
}

fn interrupt<T>(thread: &std::thread::JoinHandle<T>) {
    // SAFETY: the thread has not been joined.
    unsafe { libc::pthread_kill(thread.as_pthread_t(), libc::SIGUSR1) };
}

#[test]
fn non_blocking_descriptors_give_eagain_until_there_is_an_event() {
    under_verbatim(|| {
        let pair = Pair::new(Setup { shared: true, ..Setup::RC });
        let End { device, channel, receives, qp, .. } = &pair.b;
        set_nonblocking(channel.fields().fd);
        set_nonblocking(device.fields().async_fd);
        let nothing_waits = || {
            assert_eq!(channel.try_event(), Err(EAGAIN));
            assert_eq!(device.try_event().err(), Some(EAGAIN));
        };
        nothing_waits();
        receives.arm();
        pair.deliver(1, 8);
        channel.expect_event(receives);
        qp.set_state(IBV_QPS_ERR);
        device.expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, qp);
        nothing_waits();
    });
}

#[test]
fn a_signal_interrupts_a_wait_for_either_kind_of_event() {
    under_verbatim(|| {
        catch_signal(0);
        let end = End::new(Setup::RC);
        let waiter = std::thread::spawn(move || {
            [end.channel.try_event().err(), end.device.try_event().err()]
        });
        eventually("both waits end", || {
            interrupt(&waiter);
            waiter.is_finished()
        });
        assert_eq!(waiter.join().unwrap(), [Some(EINTR); 2]);
    });
}

#[test]
fn a_signal_that_restarts_calls_leaves_the_wait_alone() {
    under_verbatim(|| {
        catch_signal(libc::SA_RESTART);
        let pair = Pair::rc();
        let channel = pair.b.channel.clone();
        let waiter = std::thread::spawn(move || channel.try_event().err());
        std::thread::sleep(GLANCE);
        interrupt(&waiter);
        pair.b.receives.arm();
        pair.deliver(1, 8);
        assert_eq!(waiter.join().unwrap(), None);
    });
}

type ThreadBody = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

unsafe extern "C-unwind" fn wait_for_completion_event(channel: *mut c_void) -> *mut c_void {
    // SAFETY: the creator passes a live channel.
    unsafe { verbs().ibv_get_cq_event(channel.cast(), &mut null_mut(), &mut null_mut()) };
    null_mut()
}

unsafe extern "C-unwind" fn wait_for_async_event(context: *mut c_void) -> *mut c_void {
    // SAFETY: the creator passes an open context.
    unsafe { verbs().ibv_get_async_event(context.cast(), &mut ibv_async_event::default()) };
    null_mut()
}

#[test]
fn a_thread_waiting_for_an_event_can_be_cancelled() {
    // Declared here because cancellation unwinds the thread's body.
    unsafe extern "C" {
        fn pthread_create(
            thread: *mut libc::pthread_t,
            attr: *const libc::pthread_attr_t,
            body: ThreadBody,
            argument: *mut c_void,
        ) -> i32;
    }
    under_verbatim(|| {
        let pair = Pair::rc();
        let waits: [(ThreadBody, *mut c_void); 2] = [
            (wait_for_completion_event, pair.b.channel.raw().cast()),
            (wait_for_async_event, pair.b.device.raw().cast()),
        ];
        for (body, argument) in waits {
            let (mut thread, mut result) = (0, null_mut());
            // SAFETY: the argument outlives the thread, whose frames hold nothing to drop.
            unsafe {
                assert_eq!(pthread_create(&mut thread, std::ptr::null(), body, argument), 0);
                std::thread::sleep(GLANCE);
                assert_eq!(libc::pthread_cancel(thread), 0);
                assert_eq!(libc::pthread_join(thread, &mut result), 0);
            }
            assert_eq!(result.addr(), usize::MAX, "PTHREAD_CANCELED");
        }
        pair.b.receives.arm();
        pair.deliver(1, 8);
        pair.b.channel.expect_event(&pair.b.receives);
        pair.b.close();
    });
}

#[test]
fn threads_of_the_library_take_none_of_the_programs_signals() {
    under_verbatim(|| {
        let tasks =
            || std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
        let ours: Vec<_> = tasks().collect();
        Pair::rc().deliver(1, 8);
        for task in tasks().filter(|task| !ours.contains(task)) {
            let status = std::fs::read_to_string(task.join("status")).unwrap();
            let blocked = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
            let blocked = u64::from_str_radix(blocked.trim(), 16).unwrap();
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGALRM, libc::SIGUSR1, libc::SIGCHLD]
            {
                assert_ne!(blocked & (1 << (signal - 1)), 0, "signal {signal}");
            }
        }
    });
}
