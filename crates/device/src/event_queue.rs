//! Events for the program, behind a descriptor that is readable while there are any.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{fcntl_getfl, fcntl_setfl};
use rustix::io::{DupFlags, ReadWriteFlags, dup3, preadv2};
use verbatim_proto::Refusal;

use crate::{cancellable, system};

/// An event, which goes when the object that it is about does.
pub trait About {
    type Subject: Copy + Ord;

    fn subject(&self) -> Self::Subject;
}

/// The descriptor is written when the queue stops being empty and read when it empties, so a burst
/// of events costs two system calls.
#[derive(Debug)]
pub struct EventQueue<T: About> {
    /// By number, so that an object's can leave from the middle of a long queue.
    events: BTreeMap<u64, T>,
    numbers: BTreeSet<(T::Subject, u64)>,
    last_number: u64,
    fd: OwnedFd,
}

impl<T: About> EventQueue<T> {
    pub fn new() -> Result<Self, Refusal> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC)
            .map_err(system::refusal("create an event descriptor"))?;
        Ok(Self { events: BTreeMap::new(), numbers: BTreeSet::new(), last_number: 0, fd })
    }

    pub fn fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// Whether the program has left the descriptor blocking.
    pub fn blocks(&self) -> bool {
        fcntl_getfl(&self.fd).is_ok_and(|flags| !flags.contains(rustix::fs::OFlags::NONBLOCK))
    }

    pub fn push(&mut self, event: T) {
        self.last_number += 1;
        self.numbers.insert((event.subject(), self.last_number));
        self.events.insert(self.last_number, event);
        if self.events.len() == 1 {
            self.signal();
        }
    }

    /// `woken` says that the caller has just returned from [`wait_for_event`], which took the signal.
    pub fn pop(&mut self, woken: bool) -> Option<T> {
        let (number, event) = self.events.pop_first()?;
        self.numbers.remove(&(event.subject(), number));
        match (self.events.is_empty(), woken) {
            (true, _) => self.clear_signal(),
            (false, true) => self.signal(),
            (false, false) => {}
        }
        Some(event)
    }

    /// Takes out the events about `subject`, in order.
    pub fn withdraw(&mut self, subject: T::Subject) -> Vec<T> {
        let mut withdrawn = Vec::new();
        while let Some(&entry) = self.numbers.range((subject, 0)..=(subject, u64::MAX)).next() {
            self.numbers.remove(&entry);
            withdrawn.extend(self.events.remove(&entry.1));
        }
        if !withdrawn.is_empty() && self.events.is_empty() {
            self.clear_signal();
        }
        withdrawn
    }

    /// Gives a forked child an empty queue of its own, under the same descriptor number.
    pub fn part_from_parent(&mut self) {
        self.events.clear();
        self.numbers.clear();
        if let (Ok(fresh), Ok(flags)) = (eventfd(0, EventfdFlags::CLOEXEC), fcntl_getfl(&self.fd)) {
            let _ = fcntl_setfl(&fresh, flags)
                .and_then(|()| dup3(fresh, &mut self.fd, DupFlags::CLOEXEC));
        }
    }

    /// Wakes a waiter.
    pub fn signal(&self) {
        // It fails only if the program has closed the descriptor, and so is not listening.
        let _ = rustix::io::write(&self.fd, &1u64.to_ne_bytes());
    }

    fn clear_signal(&self) {
        // The descriptor may be blocking, and a waiter may have taken the signal already.
        let mut count = [0; 8];
        let _ =
            preadv2(&self.fd, &mut [IoSliceMut::new(&mut count)], u64::MAX, ReadWriteFlags::NOWAIT);
    }
}

/// Waits until an event queue's descriptor is signalled, as a read of a real one would: it gives
/// `EINTR` and `EAGAIN`, and the thread may be cancelled here. A cancellation unwinds, so the
/// callers must hold no lock, have nothing to drop and not be inside `catch_unwind`.
pub fn wait_for_event(fd: RawFd) -> io::Result<()> {
    let mut count = 0u64;
    // SAFETY: the buffer has the eight bytes asked for.
    let read = unsafe { cancellable::read(fd, (&raw mut count).cast(), 8) };
    if read < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl About for (u8, u8) {
        type Subject = u8;

        fn subject(&self) -> u8 {
            self.0
        }
    }

    #[test]
    fn withdrawing_takes_one_subjects_events_and_keeps_the_order_of_the_rest() {
        let mut queue = EventQueue::<(u8, u8)>::new().unwrap();
        fcntl_setfl(&queue.fd, rustix::fs::OFlags::NONBLOCK).unwrap();
        [(2, 0), (3, 1), (2, 2), (1, 3), (2, 4), (3, 5)].into_iter().for_each(|it| queue.push(it));
        assert_eq!(queue.pop(false), Some((2, 0)));
        assert_eq!(queue.withdraw(2), [(2, 2), (2, 4)]);
        assert_eq!([queue.pop(false), queue.pop(false)], [Some((3, 1)), Some((1, 3))]);
        assert_eq!(queue.withdraw(3), [(3, 5)]);
        assert!(queue.numbers.is_empty() && wait_for_event(queue.fd()).is_err());
    }
}
