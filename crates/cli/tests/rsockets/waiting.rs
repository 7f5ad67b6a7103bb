//! Waits end for data, time, signals, closing and cancellation.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::thread::{sleep, spawn};

use libc::{EBADF, EINTR, POLLIN, c_int, c_void, fd_set, pollfd, timeval};
use verbatim_testkit::*;

use crate::fixture::{Rsocket, checked};

/// Which of `fds` a call of `rselect` finds readable.
fn select(fds: [c_int; 2], limit: Option<timeval>) -> [bool; 2] {
    // SAFETY: the descriptors are small, and an empty set is all zeros.
    unsafe {
        let (mut set, mut limit): (fd_set, _) = (std::mem::zeroed(), limit);
        fds.into_iter().for_each(|fd| libc::FD_SET(fd, &mut set));
        let limit = limit.as_mut().map_or(null_mut(), std::ptr::from_mut);
        let ready =
            rdmacm().rselect(fds[0].max(fds[1]) + 1, &mut set, null_mut(), null_mut(), limit);
        let found = fds.map(|fd| libc::FD_ISSET(fd, &set));
        assert_eq!(checked(ready), Ok(found.iter().filter(|found| **found).count()));
        found
    }
}

#[test]
fn rselect_waits_for_rsockets_and_pipes_together() {
    under_verbatim_only(|| {
        let ([client, server], (pipe, mut writer)) = (Rsocket::pair(), std::io::pipe().unwrap());
        let fds = [server.0, pipe.as_raw_fd()];
        assert_eq!(select(fds, Some(timeval { tv_sec: 0, tv_usec: 20_000 })), [false; 2]);
        let after = |action: &mut dyn FnMut()| {
            let waiter = spawn(move || select(fds, None));
            sleep(GLANCE);
            action();
            waiter.join().unwrap()
        };
        assert_eq!(after(&mut || assert_eq!(client.send(b"x", 0), Ok(1))), [true, false]);
        server.receive(1, 0).unwrap();
        assert_eq!(after(&mut || writer.write_all(b"x").unwrap()), [false, true]);
    });
}

#[test]
fn a_signal_interrupts_each_wait() {
    under_verbatim_only(|| {
        catch_signal(0);
        let ([client, _], listener) = (Rsocket::pair(), Rsocket::listener());
        let waiter = spawn(move || {
            [client.receive(1, 0).err(), client.poll(POLLIN, -1).err(), listener.accept().err()]
        });
        assert_eq!(interrupt_until_finished(waiter), [Some(EINTR); 3]);
    });
}

#[test]
fn closing_a_listener_wakes_the_thread_that_accepts() {
    under_verbatim_only(|| {
        let listener = Rsocket::listener();
        let waiter = spawn(move || listener.accept());
        sleep(GLANCE);
        listener.close();
        assert_eq!(waiter.join().unwrap(), Err(EBADF));
    });
}

extern "C-unwind" fn in_rrecv(fd: *mut c_void) -> *mut c_void {
    // SAFETY: the length is the buffer's.
    unsafe { rdmacm().rrecv(fd as c_int, [0u8].as_mut_ptr().cast(), 1, 0) };
    null_mut()
}

extern "C-unwind" fn in_rpoll(fd: *mut c_void) -> *mut c_void {
    // SAFETY: one entry is passed.
    unsafe { rdmacm().rpoll(&mut pollfd { fd: fd as c_int, events: POLLIN, revents: 0 }, 1, -1) };
    null_mut()
}

extern "C-unwind" fn in_rselect(fd: *mut c_void) -> *mut c_void {
    select([fd as c_int; 2], None);
    null_mut()
}

#[test]
fn a_waiting_thread_can_be_cancelled() {
    under_verbatim_only(|| {
        let ([client, server], (pipe, _writer)) = (Rsocket::pair(), std::io::pipe().unwrap());
        let (socket, pipe) = (server.0 as *mut c_void, pipe.as_raw_fd() as *mut c_void);
        let waits: [(ThreadBody, _); 5] = [
            (in_rrecv, socket),
            (in_rpoll, socket),
            (in_rselect, socket),
            (in_rpoll, pipe),
            (in_rselect, pipe),
        ];
        // SAFETY: the arguments are only numbers, and the bodies hold nothing to drop.
        waits.into_iter().for_each(|(body, argument)| unsafe { cancel_within(body, argument) });
        client.send(b"x", 0).unwrap();
        assert_eq!(server.receive(1, 0).unwrap(), b"x");
    });
}
