//! A socket's calls. None of them waits, except those that close it.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::sync::{Arc, Mutex, Weak};
use std::task::Wake;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbatim_device::{CmAddresses, CmId, CmOption, Refusal};

use crate::link::Link;
use crate::wait::{Bell, Sleepers, wait_until};
use crate::{Sizes, Stack, explained, lock, routine};

/// How long closing waits for the peer's device to take what was sent.
const LINGER: Duration = Duration::from_secs(30);

/// Connections that the program has not taken.
#[derive(Default)]
pub(crate) struct Backlog {
    pub limit: usize,
    /// By their tags.
    pub opening: FxHashMap<usize, Arc<Socket>>,
    pub open: VecDeque<Arc<Socket>>,
}

pub(crate) enum Stage {
    Idle,
    Listening(Backlog),
    Resolving,
    Opening(Box<Link>),
    Open(Box<Link>),
    /// The attempt to connect failed. Holds the reason until the program has heard it.
    Failed(Option<Refusal>),
    Closed,
}

pub(crate) struct State {
    pub stage: Stage,
    pub sizes: Sizes,
    /// Who is waiting for this connection to open.
    pub listener: Weak<Socket>,
}

/// What `poll` would say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Readiness {
    pub readable: bool,
    pub writable: bool,
    pub peer_is_done: bool,
    pub hung_up: bool,
    pub failed: bool,
}

pub struct Socket {
    pub(crate) id: CmId,
    /// A listener's may be held while its connections' are taken, but not the other way round.
    pub(crate) state: Mutex<State>,
    pub(crate) sleepers: Arc<Sleepers>,
    pub(crate) stack: Arc<Stack>,
    pub(crate) tag: usize,
}

impl Socket {
    pub(crate) fn new(stack: Arc<Stack>, id: CmId, tag: usize, sizes: Sizes) -> Self {
        let state = Mutex::new(State { stage: Stage::Idle, sizes, listener: Weak::new() });
        Self { id, state, sleepers: Arc::default(), stack, tag }
    }

    pub(crate) fn watch(&self, bell: &Arc<Bell>) {
        self.sleepers.add(bell);
        if let Stage::Open(link) = &lock(&self.state).stage {
            link.arm();
        }
    }

    /// No other socket of its stack ever has the same.
    pub fn serial(&self) -> usize {
        self.tag
    }

    pub fn sizes(&self) -> Sizes {
        lock(&self.state).sizes
    }

    /// Changes the sizes, and says so, unless a connection already has them.
    pub fn resize(&self, change: impl FnOnce(&mut Sizes)) -> bool {
        let state = &mut *lock(&self.state);
        let is_early = matches!(state.stage, Stage::Idle | Stage::Listening(_));
        if is_early {
            change(&mut state.sizes);
            state.sizes = state.sizes.workable();
        }
        is_early
    }

    pub fn set_option(&self, option: CmOption) -> Result<(), Refusal> {
        self.id.set_option(option)
    }

    pub fn addresses(&self) -> Result<CmAddresses, Refusal> {
        self.id.addresses()
    }

    pub fn bind(&self, address: SocketAddr) -> Result<(), Refusal> {
        self.id.bind(address)
    }

    pub fn listen(&self, backlog: usize) -> Result<(), Refusal> {
        let stage = &mut lock(&self.state).stage;
        self.id.listen(0)?;
        // A request beyond the limit is refused, where TCP's would wait, so the limit is generous.
        let limit = backlog.clamp(128, 4096);
        match stage {
            Stage::Listening(backlog) => backlog.limit = limit,
            _ => *stage = Stage::Listening(Backlog { limit, ..Backlog::default() }),
        }
        Ok(())
    }

    /// Takes a connection, once `prepare` has made what the caller needs to keep it.
    pub fn accept<T>(
        &self,
        prepare: impl FnOnce() -> Result<T, Refusal>,
    ) -> Result<Option<(T, Arc<Self>)>, Refusal> {
        match &mut lock(&self.state).stage {
            Stage::Listening(backlog) if backlog.open.is_empty() => Ok(None),
            Stage::Listening(backlog) => Ok(Some(prepare()?).zip(backlog.open.pop_front())),
            Stage::Closed => Err(routine(Errno::BADF)),
            _ => Err(explained("accept", Errno::INVAL, "call rlisten first")),
        }
    }

    /// Starts to connect. [`Socket::connected`] says how that ends.
    pub fn connect(&self, to: SocketAddr) -> Result<(), Refusal> {
        let stage = &mut lock(&self.state).stage;
        match stage {
            Stage::Idle => self.id.resolve_address(None, to).map(|()| *stage = Stage::Resolving),
            Stage::Resolving | Stage::Opening(_) => Err(routine(Errno::ALREADY)),
            Stage::Open(_) | Stage::Listening(_) => Err(routine(Errno::ISCONN)),
            Stage::Failed(reason) => Err(reason.take().unwrap_or_else(|| {
                explained("connect again", Errno::CONNABORTED, "close the socket and make another")
            })),
            Stage::Closed => Err(routine(Errno::BADF)),
        }
    }

    /// Runs `call` on the connection, unless it is still being opened.
    #[inline]
    fn with_link<T>(
        &self,
        call: impl FnOnce(&mut Link) -> Result<Option<T>, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        match &mut lock(&self.state).stage {
            Stage::Open(link) => call(link),
            Stage::Resolving | Stage::Opening(_) => Ok(None),
            Stage::Failed(reason) => Err(reason.take().unwrap_or(routine(Errno::NOTCONN))),
            Stage::Idle | Stage::Listening(_) => Err(routine(Errno::NOTCONN)),
            Stage::Closed => Err(routine(Errno::BADF)),
        }
    }

    fn with_open_link<T>(
        &self,
        call: impl FnOnce(&mut Link) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.with_link(|link| call(link).map(Some))?.ok_or(routine(Errno::NOTCONN))
    }

    pub fn connected(&self) -> Result<Option<()>, Refusal> {
        self.with_link(|_| Ok(Some(())))
    }

    pub fn is_connected(&self) -> bool {
        matches!(lock(&self.state).stage, Stage::Open(_))
    }

    /// Sends as much as there is room for.
    pub fn send(&self, data: &[u8]) -> Result<Option<usize>, Refusal> {
        self.with_link(|link| link.send(data))
    }

    /// Gives 0 at the stream's end. With `peek`, leaves the data, and starts so many bytes into it.
    pub fn receive(
        &self,
        into: &mut [MaybeUninit<u8>],
        peek: Option<usize>,
    ) -> Result<Option<usize>, Refusal> {
        self.with_link(|link| link.receive(into, peek))
    }

    /// Writes to the memory that the peer has mapped at `offset`.
    pub fn write(&self, data: &[u8], offset: u64) -> Result<Option<usize>, Refusal> {
        self.with_link(|link| link.write(data, offset))
    }

    /// Registers memory, which if `is_open` the peer may write at `offset`.
    ///
    /// # Safety
    /// The memory stays mapped, and may change at any time, until it is unmapped or the socket closed.
    pub unsafe fn map(
        &self,
        memory: (*mut u8, u32),
        offset: u64,
        is_open: bool,
    ) -> Result<(), Refusal> {
        // SAFETY: the caller's promise.
        self.with_open_link(|link| unsafe { link.map(memory, offset, is_open) })
    }

    pub fn unmap(&self, address: u64, length: usize) -> Result<(), Refusal> {
        self.with_open_link(|link| link.unmap(address, length))
    }

    /// A hang-up or a failure shows only once the data before it has been read.
    pub fn readiness(&self) -> Readiness {
        let idle = Readiness::default();
        let over = Readiness { readable: true, writable: true, hung_up: true, ..idle };
        match &mut lock(&self.state).stage {
            Stage::Open(link) => {
                link.pump();
                Readiness {
                    readable: link.is_readable(),
                    writable: link.is_writable(),
                    peer_is_done: !link.is_receiving || link.has_ended,
                    hung_up: link.is_spent(),
                    failed: link.is_spent() && link.failure.is_some(),
                }
            }
            Stage::Listening(backlog) => Readiness { readable: !backlog.open.is_empty(), ..idle },
            Stage::Idle | Stage::Resolving | Stage::Opening(_) => idle,
            Stage::Failed(reason) => Readiness { failed: reason.is_some(), ..over },
            Stage::Closed => over,
        }
    }

    /// What `SO_ERROR` reports, once.
    pub fn take_error(&self) -> Option<Refusal> {
        match &mut lock(&self.state).stage {
            Stage::Failed(reason) => reason.take(),
            Stage::Open(link) => link.failure.take(),
            _ => None,
        }
    }

    /// Waits until the peer's device has what was sent, since that dies with this process.
    pub fn shut_down(&self, how: Shutdown) -> Result<(), Refusal> {
        self.with_open_link(|link| {
            link.shut_down(how != Shutdown::Write, how != Shutdown::Read);
            Ok(())
        })?;
        self.sleepers.wake_by_ref();
        let is_flushed = |link: &mut Link| {
            link.pump();
            Ok(link.is_flushed())
        };
        if how == Shutdown::Read
            || wait_until(self, LINGER, || self.with_open_link(is_flushed).unwrap_or(true))
        {
            return Ok(());
        }
        Err(explained("deliver the last data", Errno::TIMEDOUT, "check that the peer is running"))
    }

    /// Ends the socket, even if other threads are waiting for it. It fails if data may be lost.
    pub fn close(&self) -> Result<(), Refusal> {
        let flushed = if self.is_connected() { self.shut_down(Shutdown::Both) } else { Ok(()) };
        let stage = std::mem::replace(&mut lock(&self.state).stage, Stage::Closed);
        self.id.close();
        drop(stage);
        self.sleepers.wake_by_ref();
        flushed
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.stack.forget(self.tag);
    }
}
