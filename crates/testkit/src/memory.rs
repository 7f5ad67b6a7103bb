//! Buffers that a device may write at any time, and the regions over them.

use std::ops::{Deref, Range};

use crate::*;

pub const FULL_ACCESS: u32 = IBV_ACCESS_LOCAL_WRITE
    | IBV_ACCESS_REMOTE_WRITE
    | IBV_ACCESS_REMOTE_READ
    | IBV_ACCESS_REMOTE_ATOMIC;

/// Bytes that differ with `seed`, have no short period, and are never zero.
pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut state = seed;
    let mut bytes = Vec::with_capacity(length + 8);
    while bytes.len() < length {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        bytes.extend_from_slice(&((state ^ (state >> 32)) | 0x0101_0101_0101_0101).to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}

/// Zeroed pages that stay mapped for the life of the process.
#[derive(Clone, Copy)]
pub struct Buffer {
    start: usize,
    length: usize,
}

impl Buffer {
    pub fn new(length: usize) -> Self {
        let (rights, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), length, rights, kind, -1, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        Self { start: start as usize, length }
    }

    pub fn part(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.length);
        Self { start: self.start + range.start, length: range.len() }
    }

    pub fn address(&self) -> u64 {
        self.start as u64
    }

    pub fn length(&self) -> usize {
        self.length
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let target = self.part(offset..offset + bytes.len());
        // SAFETY: `part` checked the bounds, and no reference into the mapping exists.
        unsafe { (target.start as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        let source = self.part(range);
        let mut bytes = vec![0; source.length];
        // SAFETY: `part` checked the bounds.
        unsafe { bytes.as_mut_ptr().copy_from(source.start as *const u8, source.length) };
        bytes
    }

    pub fn contents(&self) -> Vec<u8> {
        self.read(0..self.length)
    }

    pub fn word(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.read(offset..offset + 8).try_into().unwrap())
    }

    /// Fills the buffer with the [`pattern`] of `seed`, and returns that.
    pub fn fill(&self, seed: u64) -> Vec<u8> {
        let bytes = pattern(seed, self.length);
        self.write(0, &bytes);
        bytes
    }

    /// Checks that the buffer holds `expected` at `offset`.
    #[track_caller]
    pub fn expect(&self, offset: usize, expected: &[u8]) {
        let found = self.read(offset..offset + expected.len());
        if found != expected {
            let at = found.iter().zip(expected).position(|(a, b)| a != b).unwrap();
            panic!("byte {} is {:#04x}, not {:#04x}", offset + at, found[at], expected[at]);
        }
    }

    #[track_caller]
    pub fn expect_zeroes(&self) {
        self.expect(0, &vec![0; self.length]);
    }
}

/// A place in a peer's region.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

impl Remote {
    pub fn at(self, offset: usize) -> Self {
        Self { address: self.address + offset as u64, ..self }
    }
}

/// A registered buffer.
#[derive(Clone)]
pub struct Region {
    pub buffer: Buffer,
    pub mr: Mr,
}

impl Deref for Region {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl Region {
    /// A scatter/gather entry. The range is not checked, so that a test can overstep.
    pub fn sge(&self, range: Range<usize>) -> ibv_sge {
        let addr = self.address() + range.start as u64;
        ibv_sge { addr, length: range.len() as u32, lkey: self.mr.fields().lkey }
    }

    pub fn remote(&self) -> Remote {
        Remote { address: self.address(), key: self.mr.fields().rkey }
    }
}

impl Pd {
    /// Registers a new buffer with every access right.
    pub fn region(&self, length: usize) -> Region {
        self.register(Buffer::new(length), FULL_ACCESS).unwrap()
    }

    pub fn register(&self, buffer: Buffer, access: u32) -> Result<Region, Errno> {
        let start = buffer.start as *mut _;
        // SAFETY: the domain is live, and the buffer is never unmapped.
        let mr =
            unsafe { Mr::created(verbs().ibv_reg_mr(self.raw(), start, buffer.length, access)) };
        Ok(Region { buffer, mr: mr? })
    }

    /// Registers `buffer` so that requests reach its first byte at address `iova`.
    pub fn register_at(&self, buffer: Buffer, iova: u64, access: u32) -> Result<Mr, Errno> {
        let (start, length) = (buffer.start as *mut _, buffer.length);
        // SAFETY: the domain is live, and the buffer is never unmapped.
        unsafe { Mr::created(verbs().ibv_reg_mr_iova2(self.raw(), start, length, iova, access)) }
    }
}
