//! What the progress thread sleeps on: the links' sockets and one timer.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use verbatim_proto::{Refusal, Time};

use crate::system;

/// Why a descriptor is watched. The number is its owner's key for it, which may be stale on arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Timer,
    Listener(u32),
    Inbound(u32),
    Outbound(u32),
    XrcDomain(u32),
    Udp(u32),
    Stream(u32),
    StreamListener(u32),
    Control(u32),
    Faults,
}

impl Token {
    fn pack(self) -> u64 {
        let (kind, key) = match self {
            Self::Timer => (0, 0),
            Self::Listener(key) => (1, key),
            Self::Inbound(key) => (2, key),
            Self::Outbound(key) => (3, key),
            Self::XrcDomain(key) => (16, key),
            Self::Udp(key) => (9, key),
            Self::Stream(key) => (40, key),
            Self::StreamListener(key) => (41, key),
            Self::Control(key) => (20, key),
            Self::Faults => (27, 0),
        };
        kind << 32 | u64::from(key)
    }

    fn unpack(data: u64) -> Self {
        match (data >> 32, data as u32) {
            (1, key) => Self::Listener(key),
            (2, key) => Self::Inbound(key),
            (3, key) => Self::Outbound(key),
            (9, key) => Self::Udp(key),
            (40, key) => Self::Stream(key),
            (41, key) => Self::StreamListener(key),
            (16, key) => Self::XrcDomain(key),
            (20, key) => Self::Control(key),
            (27, _) => Self::Faults,
            _ => Self::Timer,
        }
    }
}

#[derive(Debug)]
pub struct Reactor {
    epoll: OwnedFd,
    timer: OwnedFd,
}

impl Reactor {
    pub fn new() -> Result<Self, Refusal> {
        let create = || {
            let reactor = Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, timer: timer()? };
            reactor.watch_edges(&reactor.timer, Token::Timer).map(|()| reactor)
        };
        create().map_err(system::refusal("create the progress thread's descriptors"))
    }

    /// Closes a forked child's copies. The parent's thread, which does not exist here, holds a
    /// reference that will never be dropped, and so they are not closed a second time.
    pub fn close_in_child(&self) {
        for fd in [&self.epoll, &self.timer] {
            // SAFETY: as above; the child uses this reactor no more.
            unsafe { rustix::io::close(fd.as_raw_fd()) };
        }
    }

    /// Reports `fd` for as long as it is readable.
    pub fn watch(&self, fd: impl AsFd, token: Token) -> rustix::io::Result<()> {
        epoll::add(&self.epoll, fd, EventData::new_u64(token.pack()), EventFlags::IN)
    }

    /// Reports `fd` each time that something new arrives.
    pub fn watch_edges(&self, fd: impl AsFd, token: Token) -> rustix::io::Result<()> {
        epoll::add(
            &self.epoll,
            fd,
            EventData::new_u64(token.pack()),
            EventFlags::IN | EventFlags::ET,
        )
    }

    /// Reports `fd` each time that something new arrives, or it has room again.
    pub fn watch_both_ways(&self, fd: impl AsFd, token: Token) -> rustix::io::Result<()> {
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.epoll, fd, EventData::new_u64(token.pack()), flags)
    }

    /// Closing is not enough while a child that has yet to `exec` holds a copy.
    pub fn unwatch(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.epoll, fd);
    }

    /// Ends the next or present wait at `time`, in place of any time set before.
    pub fn wake_at(&self, time: Time) {
        set_timer(&self.timer, time);
    }

    /// Waits, and adds what is ready to `tokens`. False if the program has closed our descriptors.
    pub fn wait(&self, timeout: Option<Duration>, tokens: &mut Vec<Token>) -> bool {
        let mut events = [std::mem::MaybeUninit::uninit(); 64];
        match epoll::wait(&self.epoll, &mut events, timeout.map(timespec).as_ref()) {
            Ok((ready, _)) => {
                tokens.extend(ready.iter().map(|event| Token::unpack(event.data.u64())))
            }
            Err(errno) => return errno == rustix::io::Errno::INTR,
        }
        true
    }
}

/// A further timer, which wakes the thread whoever holds the lease.
#[derive(Debug)]
pub struct Alarm {
    timer: OwnedFd,
    set_for: Option<Time>,
}

impl Alarm {
    pub fn new(reactor: &Reactor, token: Token) -> rustix::io::Result<Self> {
        let timer = timer()?;
        reactor.watch_edges(&timer, token).map(|()| Self { timer, set_for: None })
    }

    /// Has it go off no later than `deadline`.
    pub fn by(&mut self, deadline: Option<Time>) {
        if let Some(time) = deadline.filter(|time| self.set_for.is_none_or(|set| *time < set)) {
            self.set_for = deadline;
            set_timer(&self.timer, time);
        }
    }

    /// Forgets the deadlines so far, as it must once it has gone off.
    pub fn reset(&mut self) {
        self.set_for = None;
    }
}

fn timer() -> rustix::io::Result<OwnedFd> {
    let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
    rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)
}

fn set_timer(timer: &OwnedFd, time: Time) {
    let value = timespec(Duration::from_nanos(time.0.max(1)));
    let setting = Itimerspec { it_interval: Timespec::default(), it_value: value };
    let _ = rustix::time::timerfd_settime(timer, TimerfdTimerFlags::ABSTIME, &setting);
}

fn timespec(time: Duration) -> Timespec {
    Timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() }
}
