//! The program's memory. Spans come from the key table, and so from registrations whose callers
//! vouched for them; nothing else in the crate touches the program's bytes.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use rustix::io::Errno;
use rustix::mm::{Advice, MsyncFlags, madvise, msync};
use verbatim_proto::{Atomic, Backing, Memory, Payload, Refusal, Source, Span};

use crate::paging;

/// Bytes in a link's buffer. A peer may still be writing them, so they are only ever copied.
#[derive(Clone, Copy, Debug)]
pub struct RawPayload {
    start: *const u8,
    length: usize,
}

impl RawPayload {
    /// # Safety
    /// The bytes stay readable for as long as the value is used.
    #[inline]
    pub unsafe fn new(start: *const u8, length: usize) -> Self {
        Self { start, length }
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = vec![0; self.length];
        self.read(&mut bytes);
        bytes
    }
}

impl Payload for RawPayload {
    #[inline]
    fn length(&self) -> usize {
        self.length
    }

    #[inline]
    fn read(&self, into: &mut [u8]) {
        assert!(into.len() <= self.length);
        // SAFETY: in bounds, as just checked.
        unsafe { ptr::copy_nonoverlapping(self.start, into.as_mut_ptr(), into.len()) };
    }
}

/// Copies `length` bytes. The last word is stored whole and after the rest: programs poll on it.
///
/// # Safety
/// Both ranges are valid, and apart.
#[inline(always)]
unsafe fn copy_in_order(from: *const u8, to: *mut u8, length: usize) {
    #[inline(always)]
    unsafe fn with_last<W>(from: *const u8, to: *mut u8, length: usize) {
        let body = length - size_of::<W>();
        // SAFETY: the caller's ranges hold `body` bytes and one `W`.
        unsafe {
            if body > 0 {
                ptr::copy_nonoverlapping(from, to, body);
            }
            fence(Release);
            to.add(body).cast::<W>().write_unaligned(from.add(body).cast::<W>().read_unaligned());
        }
    }
    // SAFETY: each arm's length is at least its word's.
    unsafe {
        match length {
            8.. => with_last::<u64>(from, to, length),
            4.. => with_last::<u32>(from, to, length),
            2.. => with_last::<u16>(from, to, length),
            1 => with_last::<u8>(from, to, length),
            0 => {}
        }
    }
}

/// [`copy_in_order`] to an address that passed a key check, and may be marked.
///
/// # Safety
/// `from` is valid for `length` bytes.
#[inline]
unsafe fn copy_to_program(from: *const u8, address: u64, length: usize) {
    // SAFETY: the caller's promise, and the key check.
    unsafe {
        match Backing::of(address) {
            (Backing::Present, _) => copy_in_order(from, address as *mut u8, length),
            (Backing::OnDemand, address) => paging::place(from, address, length),
            (Backing::Null, _) => {}
        }
    }
}

pub struct ProgramMemory;

impl Memory for ProgramMemory {
    type Payload = RawPayload;

    #[inline(always)]
    fn place(&mut self, to: Span, from: &RawPayload, offset: usize) {
        assert!(offset + to.length <= from.length);
        // SAFETY: the span passed a key check, and the payload's bounds were just checked.
        unsafe { copy_to_program(from.start.add(offset), to.address, to.length) };
    }

    #[inline]
    fn write(&mut self, address: u64, bytes: &[u8]) {
        // SAFETY: the range passed a key check.
        unsafe { copy_to_program(bytes.as_ptr(), address, bytes.len()) };
    }

    fn update(&mut self, address: u64, atomic: Atomic) -> u64 {
        // SAFETY: the word passed a key check and an alignment check.
        let word = unsafe { AtomicU64::from_ptr(Backing::of(address).1 as *mut u64) };
        match atomic {
            Atomic::FetchAdd { add } => word.fetch_add(add, SeqCst),
            Atomic::Write { value } => word.swap(value, SeqCst),
            Atomic::CompareSwap { compare, swap } => {
                word.compare_exchange(compare, swap, SeqCst, SeqCst).unwrap_or_else(|held| held)
            }
        }
    }
}

/// Calls `each` with the start and length of every piece of a payload to be sent.
#[inline(always)]
pub fn for_each_piece(source: Source<'_>, mut each: impl FnMut(*const u8, usize)) {
    match source {
        Source::Bytes(bytes) => each(bytes.as_ptr(), bytes.len()),
        Source::Memory(spans) => {
            for span in spans {
                each(span.address as *const u8, span.length);
            }
        }
    }
}

/// A copy of a packet's payload.
pub fn to_vec(packet: &verbatim_proto::Outgoing<'_>) -> Vec<u8> {
    let mut payload = vec![0; packet.length];
    // SAFETY: `payload` has the payload's length.
    unsafe { gather(packet.source, payload.as_mut_ptr(), packet.length) };
    payload
}

/// Copies a payload of `length` bytes to `to`.
///
/// # Safety
/// `to` has room for `length` bytes.
#[inline(always)]
pub unsafe fn gather(source: Source<'_>, to: *mut u8, length: usize) {
    let (from, whole) = match source {
        Source::Bytes(bytes) => (bytes.as_ptr(), bytes.len()),
        Source::Memory(&[span]) => (span.address as *const u8, span.length),
        // SAFETY: the caller's promise.
        Source::Memory(spans) => return unsafe { gather_many(spans, to, length) },
    };
    assert!(whole == length);
    // SAFETY: the bytes passed a key check or are a slice, and `to` has room for them.
    unsafe {
        match length {
            0 => {}
            // Two words that may overlap are quicker than a call.
            8..=16 => {
                ptr::copy_nonoverlapping(from, to, 8);
                ptr::copy_nonoverlapping(from.add(length - 8), to.add(length - 8), 8);
            }
            _ => ptr::copy_nonoverlapping(from, to, length),
        }
    }
}

/// # Safety
/// `to` has room for `length` bytes.
#[inline(never)]
unsafe fn gather_many(spans: &[Span], mut to: *mut u8, mut length: usize) {
    for span in spans {
        length = length.checked_sub(span.length).expect("the pieces add up to the length");
        // SAFETY: the span passed a key check, and fits what is left of `to`.
        unsafe {
            ptr::copy_nonoverlapping(span.address as *const u8, to, span.length);
            to = to.add(span.length);
        }
    }
}

/// Copies a span to memory and not to this core's cache, where the processor can.
///
/// # Safety
/// `to` has room for `length` bytes.
#[inline(never)]
pub unsafe fn copy_past_cache(span: Span, to: *mut u8, length: usize) {
    assert!(span.length == length);
    let (from, mut done) = (span.address as *const u8, 0);
    // SAFETY: the span passed a key check, and `to` has room for it. The fence puts the weakly
    // ordered stores before whatever publishes them.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if to.addr().is_multiple_of(16) {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
            while done + 16 <= length {
                _mm_stream_si128(to.add(done).cast(), _mm_loadu_si128(from.add(done).cast()));
                done += 16;
            }
            _mm_sfence();
        }
        ptr::copy_nonoverlapping(from.add(done), to.add(done), length - done);
    }
}

/// Starts to take a cache line from other cores.
#[inline(always)]
pub fn prepare_to_write<T>(place: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a hint, which changes nothing and cannot fault.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
    }
    let _ = place;
}

/// Before Linux 5.14 the advice is unknown, and only holes can be found.
pub fn can_populate() -> bool {
    static CAN: OnceLock<bool> = OnceLock::new();
    // SAFETY: the range is empty.
    *CAN.get_or_init(|| unsafe { madvise(ptr::null_mut(), 0, Advice::LinuxPopulateRead) }.is_ok())
}

/// Brings a range's pages in, as a card's driver does, and refuses one that cannot be used.
pub fn check_mapped(span: Span, writable: bool) -> Result<(), Refusal> {
    let page = rustix::param::page_size() as u64;
    let start = span.address - span.address % page;
    let length = (span.address - start) as usize + span.length;
    let advice = if writable { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    // SAFETY: none of these calls changes what any memory holds.
    let outcome = unsafe {
        if can_populate() {
            rustix::io::retry_on_intr(|| madvise(start as *mut _, length, advice))
        } else {
            msync(start as *mut _, length, MsyncFlags::ASYNC)
        }
    };
    outcome.map_err(|errno| Refusal::NotMapped {
        address: span.address,
        length: span.length as u64,
        needed: if writable && errno != Errno::NOMEM { "for writing" } else { "for reading" },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_past_the_cache_is_exact_at_any_alignment() {
        let from: Vec<u8> = (1..=100).collect();
        for (start, length) in (0..17).flat_map(|start| (60..80).map(move |length| (start, length)))
        {
            let mut to = [0u128; 6];
            let span = Span { address: from[start..].as_ptr() as u64, length };
            // SAFETY: `to` has 96 bytes.
            unsafe { copy_past_cache(span, to.as_mut_ptr().cast(), length) };
            let to = zerocopy::IntoBytes::as_bytes(&to[..]);
            assert_eq!((&to[..length], to[length]), (&from[start..start + length], 0));
        }
    }

    #[test]
    fn every_short_length_is_copied_exactly() {
        let from: Vec<u8> = (1..=40).collect();
        for length in 0..=40 {
            let mut to = [0u8; 42];
            ProgramMemory.write(to[1..].as_mut_ptr() as u64, &from[..length]);
            assert_eq!(to[1..=length], from[..length]);
            assert_eq!((to[0], to[length + 1]), (0, 0));
        }
    }
}
