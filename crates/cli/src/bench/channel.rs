//! The socket over which the two sides agree on things, and by which each notices the other's end.

use std::os::fd::BorrowedFd;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::{Failure, Side};

const STALL: Duration = Duration::from_secs(30);

/// How often to look before offering the core to the other side, which on one core needs it at once.
static SPINS: LazyLock<u32> = LazyLock::new(|| {
    if thread::available_parallelism().is_ok_and(|cores| cores.get() > 1) { 2000 } else { 1 }
});

#[derive(Clone, Copy)]
pub struct Channel<'a> {
    socket: BorrowedFd<'a>,
    pub side: Side,
}

impl<'a> Channel<'a> {
    pub fn new(socket: BorrowedFd<'a>, side: Side) -> Self {
        Self { socket, side }
    }

    /// Sends our numbers, and sleeps until the other side's arrive.
    pub fn exchange<const N: usize>(self, ours: [u64; N]) -> Result<[u64; N], Failure> {
        let failure = |errno| match errno {
            Errno::PIPE | Errno::CONNRESET => Failure::PeerGone,
            _ => Failure::of("talking to the other process")(errno),
        };
        let mut numbers = ours.map(u64::to_be_bytes);
        let bytes = numbers.as_flattened_mut();
        let mut done = 0;
        while done < bytes.len() {
            done += retry_on_intr(|| send(self.socket, &bytes[done..], SendFlags::NOSIGNAL))
                .map_err(failure)?;
        }
        done = 0;
        while done < bytes.len() {
            if !self.has(PollFlags::IN, STALL)? {
                return Err(Failure::Stalled(STALL));
            }
            let received =
                retry_on_intr(|| recv(self.socket, &mut bytes[done..], RecvFlags::empty()));
            match received.map_err(failure)? {
                (0, _) => return Err(Failure::PeerGone),
                (count, _) => done += count,
            }
        }
        Ok(numbers.map(u64::from_be_bytes))
    }

    /// Returns once both sides have called it.
    pub fn meet(self) -> Result<(), Failure> {
        self.exchange([0]).map(drop)
    }

    /// Busy-waits for `done`, unless the other side ends or nothing happens for long.
    pub fn spin_until(
        self,
        mut done: impl FnMut() -> Result<bool, Failure>,
    ) -> Result<(), Failure> {
        const YIELDS_BETWEEN_CHECKS: u32 = 64;
        let mut start = None;
        loop {
            for _ in 0..YIELDS_BETWEEN_CHECKS {
                for _ in 0..*SPINS {
                    if done()? {
                        return Ok(());
                    }
                }
                thread::yield_now();
            }
            if self.has(PollFlags::RDHUP, Duration::ZERO)? {
                return Err(Failure::PeerGone);
            }
            if start.get_or_insert_with(Instant::now).elapsed() > STALL {
                return Err(Failure::Stalled(STALL));
            }
        }
    }

    fn has(self, event: PollFlags, within: Duration) -> Result<bool, Failure> {
        let limit = Timespec::try_from(within).ok();
        let ready = retry_on_intr(|| poll(&mut [PollFd::new(&self.socket, event)], limit.as_ref()));
        Ok(ready.map_err(Failure::of("poll"))? > 0)
    }
}
