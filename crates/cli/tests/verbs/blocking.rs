//! The calls that wait behave like `read` on their descriptor.

use std::ffi::c_void;
use std::ptr::null_mut;

use libc::{EAGAIN, EINTR};
use verbatim_testkit::*;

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
        assert_eq!(interrupt_until_finished(waiter), [Some(EINTR); 2]);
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
    under_verbatim(|| {
        let pair = Pair::rc();
        let waits: [(ThreadBody, *mut c_void); 2] = [
            (wait_for_completion_event, pair.b.channel.raw().cast()),
            (wait_for_async_event, pair.b.device.raw().cast()),
        ];
        for (body, argument) in waits {
            // SAFETY: the argument outlives the thread, whose frames hold nothing to drop.
            unsafe { cancel_within(body, argument) };
        }
        pair.b.receives.arm();
        pair.deliver(1, 8);
        pair.b.channel.expect_event(&pair.b.receives);
        pair.b.close();
    });
}

#[test]
fn a_cancellation_stays_pending_through_calls_that_do_not_wait() {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: i32, old: *mut i32) -> i32;
    }
    const DISABLE: i32 = 1;
    under_verbatim_only(|| {
        // Loading is the test's own business, and has cancellation points.
        let _ = (verbs(), rdmacm());
        let thread = std::thread::spawn(|| {
            // SAFETY: nothing below is a cancellation point, so the thread never unwinds.
            unsafe { libc::pthread_cancel(libc::pthread_self()) };
            let pair = Pair::rc();
            pair.b.receive(1);
            pair.a.qp.post(pair.message(1, 8));
            while pair.b.receives.poll(1).is_empty() {}
            [pair.a, pair.b].into_iter().for_each(End::close);
            let channel = CmChannel::open();
            channel.listener(RDMA_PS_TCP).destroy();
            channel.close();
            // SAFETY: it changes only this thread's state.
            unsafe { pthread_setcancelstate(DISABLE, &mut 0) }
        });
        assert_eq!(thread.join().unwrap(), 0);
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
