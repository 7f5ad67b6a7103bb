//! A capture file. It only grows, by whole blocks, however many processes write and however they end.
//!
//! Nothing here is a cancellation point, or changes `errno`.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rustix::fs::{FileType, FlockOperation, Mode, OFlags, fcntl_lock, fstat, ftruncate, open};
use rustix::io::{Errno, Result, pread, retry_on_intr, write};
use rustix::thread::{Timespec, nanosleep};

use crate::block;

/// The holder of the lock may be stopped, so the wait for it ends after about 0.2 s.
const LOCK_TRIES: u32 = 2000;
const LOCK_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000 };

#[derive(Debug, thiserror::Error)]
#[error("cannot capture to {}: {cause}", path.display())]
pub struct CaptureError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    System(#[from] Errno),
    #[error("it is not a regular file")]
    Irregular,
    #[error("it holds something other than a capture of verbatim's; remove it or name another")]
    Foreign,
}

#[derive(Debug)]
pub struct CaptureFile {
    path: PathBuf,
    fd: OwnedFd,
    /// Where a block is known to end.
    whole_to: AtomicU64,
    /// Whether the last wait for the lock was in vain.
    impatient: AtomicBool,
}

/// The right to append. Without the lock each write is still atomic, but nothing is mended.
pub struct Turn<'a> {
    file: &'a CaptureFile,
    locked: bool,
    size: u64,
}

impl CaptureFile {
    /// Opens a capture to add to, or creates one that only its owner can read.
    pub fn open(path: &Path) -> std::result::Result<Self, CaptureError> {
        Self::open_checked(path).map_err(|cause| CaptureError { path: path.into(), cause })
    }

    fn open_checked(path: &Path) -> std::result::Result<Self, Cause> {
        let access = OFlags::RDWR | OFlags::APPEND | OFlags::CREATE;
        let flags = access | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
        let fd = open(path, flags, Mode::RUSR | Mode::WUSR)?;
        if FileType::from_raw_mode(fstat(&fd)?.st_mode) != FileType::RegularFile {
            return Err(Cause::Irregular);
        }
        let preamble = block::preamble();
        let mut start = vec![0; preamble.len()];
        let length = pread(&fd, &mut start, 0)?;
        if !preamble.starts_with(&start[..length]) {
            return Err(Cause::Foreign);
        }
        let file = Self { path: path.into(), fd, whole_to: 0.into(), impatient: false.into() };
        file.turn()?.append(&[])?;
        Ok(file)
    }

    pub(crate) fn error(&self, errno: Errno) -> CaptureError {
        CaptureError { path: self.path.clone(), cause: errno.into() }
    }

    pub(crate) fn turn(&self) -> Result<Turn<'_>> {
        let mut turn = Turn { file: self, locked: self.lock(), size: 0 };
        turn.size = fstat(&self.fd)?.st_size as u64;
        if turn.locked && turn.size != self.whole_to.load(Relaxed) {
            turn.mend()?;
        }
        Ok(turn)
    }

    fn lock(&self) -> bool {
        let mut tries = if self.impatient.load(Relaxed) { 0 } else { LOCK_TRIES };
        loop {
            match fcntl_lock(&self.fd, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::AGAIN | Errno::ACCESS) if tries > 0 => tries -= 1,
                outcome => {
                    self.impatient.store(outcome.is_err(), Relaxed);
                    return outcome.is_ok();
                }
            }
            let _ = nanosleep(&LOCK_PAUSE);
        }
    }

    fn read_at<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (pread(&self.fd, &mut bytes, offset) == Ok(N)).then_some(bytes)
    }

    fn ends_with_a_block(&self, end: u64) -> Option<bool> {
        let length = u32::from_le_bytes(self.read_at(end.checked_sub(4)?)?).into();
        Some(block::length(self.read_at(end.checked_sub(length)?)?)? == length)
    }
}

impl Turn<'_> {
    /// Removes the part of a block that a killed process or a full disk left.
    fn mend(&mut self) -> Result<()> {
        let file = self.file;
        if file.ends_with_a_block(self.size) != Some(true) {
            // Someone may have emptied the file meanwhile.
            let known = Some(file.whole_to.load(Relaxed));
            let mut end = known.filter(|it| file.ends_with_a_block(*it) == Some(true)).unwrap_or(0);
            while let Some(length) = file.read_at(end).and_then(block::length)
                && end + length <= self.size
            {
                end += length;
            }
            ftruncate(&file.fd, end)?;
            self.size = end;
        }
        file.whole_to.store(self.size, Relaxed);
        Ok(())
    }

    /// Reads the last `most` bytes.
    pub fn read_tail(&self, most: usize, into: &mut Vec<u8>) -> Result<()> {
        let length = self.size.min(most as u64);
        into.resize(length as usize, 0);
        pread(&self.file.fd, &mut into[..], self.size - length).map(|read| into.truncate(read))
    }

    pub fn append(&mut self, blocks: &[u8]) -> Result<()> {
        let preamble = if self.size == 0 { block::preamble() } else { Vec::new() };
        for mut rest in [&preamble[..], blocks] {
            while !rest.is_empty() {
                match retry_on_intr(|| write(&self.file.fd, rest)) {
                    Ok(written) => rest = &rest[written..],
                    Err(errno) if self.locked => {
                        return ftruncate(&self.file.fd, self.size).and(Err(errno));
                    }
                    Err(errno) => return Err(errno),
                }
            }
        }
        self.size += (preamble.len() + blocks.len()) as u64;
        if self.locked {
            self.file.whole_to.store(self.size, Relaxed);
        }
        Ok(())
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.locked {
            let _ = fcntl_lock(&self.file.fd, FlockOperation::NonBlockingUnlock);
        }
    }
}
