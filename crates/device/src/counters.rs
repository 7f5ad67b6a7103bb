//! Traffic counters that outlast the processes that add to them, as a port's do.
//!
//! A user's processes in one network namespace share a file of tallies. Each adds to a tally that it
//! holds a lock on, so the data path needs no atomic addition, and none is ever reset.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{self, FallocateFlags, Mode, OFlags};

use crate::local::{Mapping, Shareable};
use crate::system;

/// As Linux names them. The `data` counters are in units of four bytes.
pub const COUNTER_NAMES: [&str; 4] =
    ["port_xmit_data", "port_xmit_packets", "port_rcv_data", "port_rcv_packets"];

/// The traffic of further processes at one time goes uncounted.
const TALLIES: usize = 1024;

#[repr(C, align(64))]
struct Tally([AtomicU64; COUNTER_NAMES.len()]);

#[repr(C)]
struct Tallies([Tally; TALLIES]);

// SAFETY: it is all atomics, and padding.
unsafe impl Shareable for Tallies {}

#[derive(Clone, Copy)]
pub enum Direction {
    Sent = 0,
    Received = 2,
}

/// This process's tally.
#[derive(Debug, Default)]
pub struct Counters(Option<(Mapping<Tallies>, usize)>);

/// Whether a folder is this user's. After a change of user, the launcher's is not.
pub fn is_own(folder: &Path) -> bool {
    fs::stat(folder).is_ok_and(|found| found.st_uid == rustix::process::geteuid().as_raw())
}

fn file_in(folder: &Path) -> Option<PathBuf> {
    let network = fs::stat("/proc/thread-self/ns/net").ok()?.st_ino;
    Some(folder.join(format!("counters-{network}")))
}

/// The lock goes with the last use of the open file, which is the mapping.
fn try_lock(file: &OwnedFd, index: usize) -> bool {
    let (l_type, l_start) = (libc::F_WRLCK as _, index as _);
    let lock = libc::flock { l_type, l_whence: 0, l_start, l_len: 1, l_pid: 0 };
    let arguments =
        [file.as_raw_fd() as usize, libc::F_OFD_SETLK as usize, &raw const lock as usize, 0, 0, 0];
    // SAFETY: the kernel only reads `lock`.
    unsafe { system::call(libc::SYS_fcntl, arguments) }.is_ok()
}

impl Counters {
    /// Without a folder that can be written, nothing is counted.
    pub fn open(folder: Option<&Path>) -> Self {
        Self(folder.filter(|folder| is_own(folder)).and_then(|folder| {
            let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOFOLLOW;
            let file = fs::open(file_in(folder)?, flags, Mode::RUSR | Mode::WUSR).ok()?;
            let length = size_of::<Tallies>() as u64;
            // Growing a file past this limit would raise `SIGXFSZ`.
            let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
            limit.is_none_or(|limit| limit >= length).then_some(())?;
            fs::fallocate(&file, FallocateFlags::empty(), 0, length).ok()?;
            let index = (0..TALLIES).find(|&index| try_lock(&file, index))?;
            // SAFETY: the file has its blocks, and only this user could shorten it.
            Some((unsafe { Mapping::of_file(&file) }.ok()?, index))
        }))
    }

    /// Counts a payload. In shared memory one packet may stand for several, and is counted once.
    #[inline(always)]
    pub fn add(&mut self, direction: Direction, length: usize) {
        if let Some((tallies, index)) = &self.0 {
            let counts = &tallies.0[index % TALLIES].0[direction as usize..];
            for (count, more) in counts.iter().zip([length.div_ceil(4), 1]) {
                count.store(count.load(Relaxed).wrapping_add(more as u64), Relaxed);
            }
        }
    }
}

/// The sums over all processes, live or gone, in the order of [`COUNTER_NAMES`].
pub fn counter_totals(folder: &Path) -> [u64; COUNTER_NAMES.len()] {
    let bytes = file_in(folder).and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
    let mut totals = [0u64; COUNTER_NAMES.len()];
    for tally in bytes.chunks(size_of::<Tally>()) {
        for (total, count) in totals.iter_mut().zip(tally.as_chunks().0) {
            *total = total.wrapping_add(u64::from_ne_bytes(*count));
        }
    }
    totals
}
