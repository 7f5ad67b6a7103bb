//! Limits of shared and cross-process memory.

use std::hint::black_box;
use std::ptr::{copy_nonoverlapping, null_mut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use rustix::event::{EventfdFlags, eventfd};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{Pid, Signal, WaitOptions, getpid, set_parent_process_death_signal, waitpid};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::one_way_microseconds;

const KIB: usize = 1024;
const MESSAGE: usize = 64 * KIB;

/// Zeroed, page-aligned memory for the rest of the process's life.
fn map(bytes: usize, sharing: MapFlags) -> Result<*mut u8> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the address, so nothing is replaced.
    Ok(unsafe { mmap_anonymous(null_mut(), bytes, access, sharing | MapFlags::POPULATE) }?.cast())
}

/// A counter on a page of its own, which a child shares.
fn counter() -> Result<&'static AtomicU64> {
    // SAFETY: the page is aligned, zeroed, never unmapped, and used for nothing else.
    Ok(unsafe { AtomicU64::from_ptr(map(size_of::<u64>(), MapFlags::SHARED)?.cast()) })
}

fn spin_until(counter: &AtomicU64, value: u64) {
    // A pause instruction would add to the figure.
    #[allow(clippy::missing_spin_loop)]
    while counter.load(Acquire) != value {}
}

fn meet(counter: &AtomicU64) {
    counter.fetch_add(1, AcqRel);
    spin_until(counter, 2);
}

/// Runs `work(side, peer)` as side 0 here and side 1 in a child, on a core each. Gives the seconds.
fn on_two_cores(work: impl Fn(usize, Pid) -> Result<()>) -> Result<f64> {
    let [first, second, ..] = verbatim_lab::cores()?[..] else { bail!("this needs two cores") };
    let (parent, arrived, finished) = (getpid(), counter()?, counter()?);
    let timed = |side: usize, peer| -> Result<f64> {
        let mut cores = CpuSet::new();
        cores.set([first, second][side]);
        sched_setaffinity(None, &cores)?;
        meet(arrived);
        let start = Instant::now();
        work(side, peer)?;
        // Neither may end while the other still copies its memory.
        meet(finished);
        Ok(start.elapsed().as_secs_f64())
    };
    // SAFETY: this process has one thread.
    let child = unsafe { libc::fork() };
    ensure!(child >= 0, "fork: {}", std::io::Error::last_os_error());
    let Some(child) = Pid::from_raw(child) else {
        let result = set_parent_process_death_signal(Some(Signal::KILL)).map_err(Into::into);
        if let Err(error) = result.and_then(|()| timed(1, parent)) {
            eprintln!("{error:#}");
            // The parent would spin for ever.
            let _ = rustix::process::kill_process(parent, Signal::TERM);
        }
        std::process::exit(0)
    };
    let seconds = timed(0, child)?;
    waitpid(Some(child), WaitOptions::empty())?;
    Ok(seconds)
}

/// Bounces round numbers between the sides with `send(side, peer, round)` and `receive(side, round)`.
fn ping_pong(
    rounds: u64,
    send: impl Fn(usize, Pid, u64) -> Result<()>,
    receive: impl Fn(usize, u64) -> Result<()>,
) -> Result<f64> {
    let seconds = on_two_cores(|side, peer| {
        (1..rounds + 1).try_for_each(|round| match side {
            0 => send(side, peer, round).and_then(|()| receive(side, round)),
            _ => receive(side, round).and_then(|()| send(side, peer, round)),
        })
    })?;
    Ok(one_way_microseconds(seconds, rounds))
}

pub fn cache_line() -> Result<f64> {
    let inboxes = [counter()?, counter()?];
    let send = |side: usize, _, round| {
        inboxes[1 - side].store(round, Release);
        Ok(())
    };
    ping_pong(1_000_000, send, |side, round| {
        spin_until(inboxes[side], round);
        Ok(())
    })
}

fn span(start: *mut u8, bytes: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast(), iov_len: bytes }
}

pub fn cross_memory_write() -> Result<f64> {
    static INBOX: AtomicU64 = AtomicU64::new(0);
    let send = |_, peer: Pid, mut round: u64| {
        let (from, to) = (span((&raw mut round).cast(), 8), span(INBOX.as_ptr().cast(), 8));
        // SAFETY: `from` is a live local, and the peer is a fork, with `INBOX` at the same address.
        let bytes = unsafe { libc::process_vm_writev(peer.as_raw_pid(), &from, 1, &to, 1, 0) };
        ensure!(bytes == 8, "process_vm_writev: {}", std::io::Error::last_os_error());
        Ok(())
    };
    ping_pong(100_000, send, |_, round| {
        spin_until(&INBOX, round);
        Ok(())
    })
}

pub fn wake_up() -> Result<f64> {
    let bells = [eventfd(0, EventfdFlags::empty())?, eventfd(0, EventfdFlags::empty())?];
    ping_pong(
        20_000,
        |side, _, _| Ok(rustix::io::write(&bells[1 - side], &1u64.to_ne_bytes()).map(drop)?),
        |side, _| Ok(rustix::io::read(&bells[side], &mut [0u8; 8]).map(drop)?),
    )
}

pub fn one_copy() -> Result<f64> {
    const COPIES: usize = 50_000;
    let (from, to) = (map(MESSAGE, MapFlags::PRIVATE)?, map(MESSAGE, MapFlags::SHARED)?);
    let start = Instant::now();
    for _ in 0..COPIES {
        // SAFETY: these are two mappings of that size.
        unsafe { copy_nonoverlapping(black_box(from), black_box(to), black_box(MESSAGE)) };
    }
    Ok((MESSAGE * COPIES) as f64 / start.elapsed().as_secs_f64() / 1e9)
}

/// Messages cross a 256 KiB ring in 16 KiB pieces: one core copies in, and the other out.
pub fn ring() -> Result<f64> {
    const PIECE: usize = 16 * KIB;
    const SLOTS: usize = 16;
    const PIECES: usize = 200_000;
    const PER_MESSAGE: usize = MESSAGE / PIECE;
    let (ring, done) = (map(PIECE * SLOTS, MapFlags::SHARED)?, [counter()?, counter()?]);
    let seconds = on_two_cores(|side, _| {
        let (buffer, writing) = (map(MESSAGE, MapFlags::PRIVATE)?, side == 0);
        let mut allowed = 0;
        for piece in 0..PIECES {
            while piece >= allowed {
                allowed = done[1 - side].load(Acquire) as usize + if writing { SLOTS } else { 0 };
            }
            let slot = ring.wrapping_add(piece % SLOTS * PIECE);
            let own = buffer.wrapping_add(piece % PER_MESSAGE * PIECE);
            let (from, to) = if writing { (own, slot) } else { (slot, own) };
            // SAFETY: both pieces lie inside their mappings, and the counters give us the slot.
            unsafe { copy_nonoverlapping(black_box(from), black_box(to), black_box(PIECE)) };
            if writing || (piece + 1) % PER_MESSAGE == 0 {
                done[side].store(piece as u64 + 1, Release);
            }
        }
        Ok(())
    })?;
    Ok((PIECE * PIECES) as f64 / seconds / 1e9)
}

/// Eight messages to a system call: the sender writes each first half, and the receiver reads the rest.
pub fn both_copy() -> Result<f64> {
    const HALF: usize = MESSAGE / 2;
    const BATCH: usize = 8;
    const CALLS: usize = 6000;
    let buffer = map(MESSAGE, MapFlags::PRIVATE)?;
    let seconds = on_two_cores(|side, peer| {
        // SAFETY: the mapping has that size. Writing gives each side its own pages after the fork.
        unsafe { buffer.write_bytes(1, MESSAGE) };
        let halves = [span(buffer.wrapping_add(side * HALF), HALF); BATCH];
        let (list, count) = (halves.as_ptr(), BATCH as _);
        let copy = [libc::process_vm_writev, libc::process_vm_readv][side];
        for _ in 0..CALLS {
            // SAFETY: the spans lie inside the buffer, which both processes have at one address.
            let bytes = unsafe { copy(peer.as_raw_pid(), list, count, list, count, 0) };
            ensure!(bytes == (HALF * BATCH) as isize, "{}", std::io::Error::last_os_error());
        }
        Ok(())
    })?;
    Ok((MESSAGE * BATCH * CALLS) as f64 / seconds / 1e9)
}
