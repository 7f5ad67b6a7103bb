//! Waiting for rsockets and ordinary descriptors together.

use std::cell::RefCell;
use std::ffi::{c_int, c_short, c_ulong};
use std::ptr::null;
use std::time::{Duration, Instant};

use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, fd_set, nfds_t, pollfd, timeval};
use verbatim_device::{Refusal, cancellable, wait_for_event};
use verbatim_rsocket::{Readiness, Turn, persist};

use super::{routine, table};
use crate::boundary::{MinusOne, call};

thread_local! {
    // A frame that may be cancelled can own nothing, so its lists are kept here.
    /// The kernel's share of a wait: the caller's list without its rsockets, and then a bell.
    static ORDINARY: RefCell<Vec<pollfd>> = const { RefCell::new(Vec::new()) };
    /// The sets of `rselect`, as a list.
    static SELECTED: RefCell<Vec<pollfd>> = const { RefCell::new(Vec::new()) };
}

fn events(it: Readiness) -> c_short {
    [
        (it.readable, POLLIN | libc::POLLRDNORM),
        (it.writable, POLLOUT | libc::POLLWRNORM),
        (it.peer_is_done, libc::POLLRDHUP),
        (it.hung_up, POLLHUP),
        (it.failed, POLLERR),
    ]
    .into_iter()
    .fold(0, |all, (holds, events)| if holds { all | events } else { all })
}

/// A poll that neither waits nor can be cancelled.
fn glance(list: &mut [pollfd]) -> Result<(), Refusal> {
    let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let (start, count) = (list.as_mut_ptr(), list.len());
    // SAFETY: the list has that many entries, and there is no signal mask.
    match unsafe { libc::syscall(libc::SYS_ppoll, start, count, &at_once, null::<u8>(), 0usize) } {
        0.. => Ok(()),
        _ => Err(routine(crate::cm::errno())),
    }
}

/// Counts the entries that are ready. If there are none and it `may_wait`, says what to sleep on.
fn look(
    list: &mut [pollfd],
    may_wait: bool,
    ordinary: &mut Vec<pollfd>,
) -> Result<Turn<usize>, Refusal> {
    let sockets: Vec<_> = list.iter().map(|entry| table::get(entry.fd)).collect();
    let hide = |(entry, socket): (&pollfd, &Option<_>)| pollfd {
        fd: if socket.is_some() { -1 } else { entry.fd },
        revents: 0,
        ..*entry
    };
    ordinary.clear();
    ordinary.extend(list.iter().zip(&sockets).map(hide));
    let has_ordinary = ordinary.iter().any(|entry| entry.fd >= 0);
    let turn = persist(sockets.iter().flatten().map(|it| &*it.socket), || {
        if has_ordinary {
            glance(ordinary)?;
        }
        for ((entry, socket), other) in list.iter_mut().zip(&sockets).zip(&*ordinary) {
            let wanted = entry.events | POLLHUP | POLLERR;
            entry.revents =
                socket.as_ref().map_or(other.revents, |it| events(it.socket.readiness()) & wanted);
        }
        let ready = list.iter().filter(|entry| entry.revents != 0).count();
        Ok((ready > 0 || !may_wait).then_some(ready))
    })?;
    if let Turn::Sleep(fd) = turn {
        ordinary.push(pollfd { fd, events: POLLIN, revents: 0 });
    }
    Ok(turn)
}

/// Works as `poll` does, until the `deadline` if there is one. The thread may be cancelled here.
fn wait(name: &'static str, list: &mut [pollfd], deadline: Option<Instant>) -> c_int {
    // SAFETY: no frame of ours holds anything.
    unsafe { cancellable::pthread_testcancel() };
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let (mut turn, mut sleep_on) = (Turn::Done(0), std::ptr::null_mut());
        let status = call::<MinusOne>(name, || {
            ORDINARY.with_borrow_mut(|ordinary| {
                turn = look(list, left != Some(Duration::ZERO), ordinary)?;
                sleep_on = ordinary.as_mut_ptr();
                Ok(())
            })
        });
        let bell = match turn {
            _ if status != 0 => return status,
            Turn::Done(ready) => return ready as c_int,
            Turn::Sleep(bell) => bell,
        };
        let milliseconds = |left: Duration| left.as_micros().div_ceil(1000).min(c_int::MAX as u128);
        let timeout = left.map_or(-1, |left| milliseconds(left) as c_int);
        // SAFETY: `look` left so many entries there, the bell's last.
        let has_rung = unsafe {
            if cancellable::poll(sleep_on, list.len() as nfds_t + 1, timeout) < 0 {
                return -1;
            }
            (*sleep_on.add(list.len())).revents != 0
        };
        if has_rung && wait_for_event(bell).is_err() {
            return -1;
        }
    }
}

fn has_rsocket(list: &[pollfd]) -> bool {
    list.iter().any(|entry| table::get(entry.fd).is_some())
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rpoll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int {
    // SAFETY: rpoll has the contract of poll.
    unsafe {
        if fds.is_null() || !has_rsocket(std::slice::from_raw_parts(fds, count as usize)) {
            return cancellable::poll(fds, count, timeout);
        }
        let deadline =
            u64::try_from(timeout).ok().map(|it| Instant::now() + Duration::from_millis(it));
        wait("rpoll", std::slice::from_raw_parts_mut(fds, count as usize), deadline)
    }
}

/// For each of the three sets, what to ask `poll`, and which of its answers count.
const SETS: [(c_short, c_short); 3] =
    [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];

/// The word and the bit of a descriptor. A set may be longer than `FD_SETSIZE`.
fn bit_of(set: *mut fd_set, fd: c_int) -> (*mut c_ulong, c_ulong) {
    let (word, bit) = (fd as u32 / c_ulong::BITS, fd as u32 % c_ulong::BITS);
    (set.cast::<c_ulong>().wrapping_add(word as usize), 1 << bit)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rselect(
    count: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: *mut timeval,
) -> c_int {
    let sets = || [read, write, except].into_iter().zip(SETS).filter(|(set, _)| !set.is_null());
    let entry = |fd| {
        let events = sets().fold(0, |events, (set, (asked, _))| {
            let (word, bit) = bit_of(set, fd);
            // SAFETY: each set has `count` bits.
            if unsafe { *word } & bit != 0 { events | asked } else { events }
        });
        (events != 0).then_some(pollfd { fd, events, revents: 0 })
    };
    if !(0..count).filter_map(entry).any(|entry| has_rsocket(&[entry])) {
        // SAFETY: rselect has the contract of select.
        return unsafe { cancellable::select(count, read, write, except, timeout) };
    }
    let (mut list, mut deadline): (*mut [pollfd], _) = (&mut [], None);
    let status = call::<MinusOne>("rselect", || {
        // SAFETY: it is NULL or readable.
        if let Some(&timeval { tv_sec, tv_usec }) = unsafe { timeout.as_ref() } {
            Refusal::unless_within("the time-out", tv_sec.min(tv_usec), 0..=i64::MAX)?;
            let limit = Duration::from_secs(tv_sec as u64) + Duration::from_micros(tv_usec as u64);
            deadline = Instant::now().checked_add(limit);
        }
        SELECTED.with_borrow_mut(|selected| {
            *selected = (0..count).filter_map(entry).collect();
            list = selected.as_mut_slice();
        });
        Ok(())
    });
    // SAFETY: the list stays in place until this thread's next call.
    let list = unsafe { &mut *list };
    let counts = |entry: &pollfd, (asked, answers)| {
        entry.events & asked != 0 && entry.revents & answers != 0
    };
    loop {
        let ready = if status == 0 { wait("rselect", list, deadline) } else { status };
        if ready < 0 {
            return ready;
        }
        if list.iter().any(|entry| entry.revents & POLLNVAL != 0) {
            return call::<MinusOne>("rselect", || Err(routine(libc::EBADF)));
        }
        if ready == 0 || list.iter().any(|entry| SETS.into_iter().any(|set| counts(entry, set))) {
            break;
        }
        // Only hang-ups that no set reports. They would end each wait, so `poll` is to skip them.
        list.iter_mut().filter(|entry| entry.revents != 0).for_each(|entry| entry.fd = !entry.fd);
    }
    let mut ready = 0;
    for (entry, (set, kind)) in list.iter().flat_map(|entry| sets().map(move |set| (entry, set))) {
        let (word, bit) = bit_of(set, entry.fd.max(!entry.fd));
        ready += c_int::from(counts(entry, kind));
        // SAFETY: each set has `count` bits.
        unsafe { *word &= if counts(entry, kind) { !0 } else { !bit } };
    }
    ready
}
