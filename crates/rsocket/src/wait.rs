//! Waiting for sockets. Each thread sleeps on a descriptor of its own, so none takes another's signal.

use std::cell::RefCell;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, Weak};
use std::task::Wake;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use verbatim_device::Refusal;

use crate::{Socket, explained, lock};

/// How long a call keeps trying before it sleeps. Polling offers the core to others meanwhile.
const SPIN: Duration = Duration::from_micros(100);

/// A descriptor that is readable once it has been written.
pub fn new_descriptor() -> Result<OwnedFd, Refusal> {
    let remedy = "close some descriptors or raise `ulimit -n`";
    eventfd(0, EventfdFlags::CLOEXEC).map_err(|errno| explained("open a descriptor", errno, remedy))
}

pub(crate) struct Bell {
    fd: OwnedFd,
    /// A forked child needs a bell of its own.
    process: u32,
}

impl Bell {
    fn of_this_thread() -> Result<Arc<Self>, Refusal> {
        thread_local!(static BELL: RefCell<Option<Arc<Bell>>> = const { RefCell::new(None) });
        let process = std::process::id();
        let kept = BELL.try_with(|kept| kept.borrow().clone()).ok().flatten();
        if let Some(bell) = kept.filter(|bell| bell.process == process) {
            return Ok(bell);
        }
        let bell = Arc::new(Self { fd: new_descriptor()?, process });
        if BELL.try_with(|kept| kept.replace(Some(bell.clone()))).is_err() {
            // The thread is ending, and has nowhere to keep it open.
            std::mem::forget(bell.clone());
        }
        Ok(bell)
    }
}

/// The threads to wake at a socket's next change. One that has stopped waiting wakes once in vain.
#[derive(Default)]
pub(crate) struct Sleepers(Mutex<Vec<Weak<Bell>>>);

impl Sleepers {
    pub fn add(&self, bell: &Arc<Bell>) {
        let mut bells = lock(&self.0);
        bells.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(bell));
        bells.push(Arc::downgrade(bell));
    }
}

impl Wake for Sleepers {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        for bell in lock(&self.0).drain(..).filter_map(|bell| bell.upgrade()) {
            // It fails only if the program has closed the descriptor.
            let _ = rustix::io::write(&bell.fd, &1u64.to_ne_bytes());
        }
    }
}

pub enum Turn<T> {
    Done(T),
    /// Read eight bytes from this descriptor, which blocks, and try again.
    Sleep(RawFd),
}

/// Repeats `attempt` for a short while, then arranges a wake-up for any change to `sockets`.
#[inline]
pub fn persist<'a, T>(
    sockets: impl IntoIterator<Item = &'a Socket>,
    mut attempt: impl FnMut() -> Result<Option<T>, Refusal>,
) -> Result<Turn<T>, Refusal> {
    let mut start = None;
    loop {
        if let Some(value) = attempt()? {
            return Ok(Turn::Done(value));
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            break;
        }
    }
    let bell = Bell::of_this_thread()?;
    sockets.into_iter().for_each(|socket| socket.watch(&bell));
    Ok(attempt()?.map_or(Turn::Sleep(bell.fd.as_raw_fd()), Turn::Done))
}

/// Waits for `is_done`, through any signal, and says whether it came within `limit`.
pub(crate) fn wait_until(socket: &Socket, limit: Duration, is_done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while let Ok(Turn::Sleep(_)) = persist([socket], || Ok(is_done().then_some(()))) {
        let left = limit.checked_sub(start.elapsed()).and_then(|it| Timespec::try_from(it).ok());
        let Some((left, bell)) = left.zip(Bell::of_this_thread().ok()) else { break };
        if poll(&mut [PollFd::new(&bell.fd, PollFlags::IN)], Some(&left)) == Ok(1) {
            let _ = rustix::io::read(&bell.fd, &mut [0; 8]);
        }
    }
    is_done()
}
