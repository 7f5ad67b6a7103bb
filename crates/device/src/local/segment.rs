//! The memory that carries packets from one process to another, and the layout of its records.

use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::mm::{self, MapFlags, ProtFlags};
use verbatim_ring::{Apart, Control, LINE_BYTES, Line, Ring};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::direct::DirectPage;

/// The first message on a connection. Change the number with anything in this file's layouts.
pub const HELLO: &[u8] = b"verbatim local link 2";

/// Small enough to stay in a core's cache, which halves the cost of each copy.
pub const LINES: usize = 256 * 1024 / LINE_BYTES;

/// The most payload in one record.
pub const PAYLOAD_MOST: usize = 32 * 1024;

/// The words of a header or a route, which follow a record's first word.
const VALUE_WORDS: usize = 5;

/// The most payload that shares one line with its header.
pub const FIRST_LINE_PAYLOAD: usize = LINE_BYTES - payload_offset(0);

#[repr(C)]
pub struct Segment {
    control: Control,
    /// When the reader last found its rings empty while looking at them without pause.
    pub idle_at: Apart<AtomicU64>,
    /// The block by which the reader's connection manager is known, or 0.
    pub home: Apart<AtomicU64>,
    pub direct: DirectPage,
    lines: [Line; LINES + Label::Packet { length: PAYLOAD_MOST }.lines()],
}

impl Segment {
    #[inline]
    pub fn ring(&self) -> Ring<'_, LINES> {
        Ring { control: &self.control, lines: &self.lines }
    }
}

/// What a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// A `Header` and its payload.
    Packet { length: usize },
    /// The `Route` of the packets that follow.
    Route,
}

impl Label {
    #[inline]
    pub fn pack(self) -> u32 {
        match self {
            Self::Packet { length } => length as u32,
            Self::Route => u32::MAX,
        }
    }

    #[inline]
    pub fn unpack(label: u32) -> Option<Self> {
        match label {
            u32::MAX => Some(Self::Route),
            length => (length as usize <= PAYLOAD_MOST)
                .then_some(Self::Packet { length: length as usize }),
        }
    }

    #[inline]
    pub const fn lines(self) -> usize {
        match self {
            Self::Packet { length: ..=FIRST_LINE_PAYLOAD } | Self::Route => 1,
            Self::Packet { length } => (payload_offset(length) + length).div_ceil(LINE_BYTES),
        }
    }
}

/// A short payload shares the header's line; a long one is aligned, which copies faster.
#[inline]
const fn payload_offset(length: usize) -> usize {
    if length < 1024 { 8 * (1 + VALUE_WORDS) } else { LINE_BYTES }
}

/// The start of a record's `length` bytes of payload.
#[inline]
pub fn payload(record: &[Line], length: usize) -> *mut u8 {
    record.as_ptr().cast::<u8>().cast_mut().wrapping_add(payload_offset(length))
}

#[inline(always)]
pub fn store<T: IntoBytes + Immutable>(record: &[Line], value: &T) {
    const { assert!(size_of::<T>() == 8 * VALUE_WORDS) };
    for (word, bytes) in record[0].0[1..].iter().zip(value.as_bytes().as_chunks().0) {
        word.store(u64::from_ne_bytes(*bytes), Relaxed);
    }
}

/// Reads each word once: the writer may change them at any moment.
#[inline(always)]
pub fn load<T: FromBytes>(record: &[Line]) -> T {
    const { assert!(size_of::<T>() == 8 * VALUE_WORDS) };
    let words: [u64; VALUE_WORDS] =
        std::array::from_fn(|index| record[0].0[1 + index].load(Relaxed));
    T::read_from_bytes(words.as_bytes()).unwrap_or_else(|_| T::new_zeroed())
}

/// What processes can share.
///
/// # Safety
/// It is all atomics, and any bytes make a valid one.
pub unsafe trait Shareable {}

// SAFETY: as its fields show.
unsafe impl Shareable for Segment {}

pub struct Mapping<T: Shareable = Segment>(NonNull<T>);

impl<T: Shareable> std::fmt::Debug for Mapping<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

// SAFETY: the contents are all atomics, and the mapping belongs to no thread.
unsafe impl<T: Shareable> Send for Mapping<T> {}

impl<T: Shareable> Mapping<T> {
    /// A new segment, and the descriptor to pass to its reader.
    pub fn create() -> Result<(Self, OwnedFd)> {
        let fd =
            fs::memfd_create("verbatim-ring", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&fd, size_of::<T>() as u64)?;
        fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::open(&fd)?, fd))
    }

    /// Maps a segment, unless its sender could make an access to it raise `SIGBUS`.
    pub fn open(fd: impl AsFd) -> Result<Self> {
        let length = size_of::<T>();
        // The seal comes first: only then does the size hold. Huge pages can run out at any access.
        let sound = fs::fcntl_get_seals(&fd)?.contains(SealFlags::SHRINK)
            && fs::fstat(&fd)?.st_size as u64 == length as u64
            && fs::fstatfs(&fd)?.f_type as u64 == libc::TMPFS_MAGIC as u64;
        if !sound {
            return Err(Errno::PROTO);
        }
        // SAFETY: as just checked.
        unsafe { Self::of_file(fd) }
    }

    /// # Safety
    /// The file is long enough, and stays so.
    pub unsafe fn of_file(fd: impl AsFd) -> Result<Self> {
        let (length, access) = (size_of::<T>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let start =
            unsafe { mm::mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, fd, 0)? };
        NonNull::new(start.cast()).map(Self).ok_or(Errno::NOMEM)
    }
}

impl<T: Shareable> std::ops::Deref for Mapping<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: mapped until drop, and any bytes make a valid segment.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Shareable> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: our own mapping, to which no reference is left.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), size_of::<T>()) };
    }
}
