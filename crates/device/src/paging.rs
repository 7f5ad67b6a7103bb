//! Memory that is paged on demand, which the program may unmap at any moment. The kernel does each
//! copy, so a missing page is an error and never a signal.

use std::cell::RefCell;
use std::os::fd::AsRawFd;

use libc::iovec;
use rustix::fs::{MemfdFlags, memfd_create};
use verbatim_proto::{Backing, Pager, SGE_MAX, Span};

use crate::local::copy_across;
use crate::{memory, system};

#[derive(Debug, Default)]
pub struct KernelPager {
    aside: RefCell<[Vec<u8>; SGE_MAX]>,
}

impl Pager for KernelPager {
    fn bring_in(&self, span: Span, writable: bool) -> bool {
        match Backing::of(span.address) {
            (Backing::Null, _) => true,
            (_, address) => memory::check_mapped(Span { address, ..span }, writable).is_ok(),
        }
    }

    fn copy_aside(&self, span: Span, slot: usize) -> Option<Span> {
        let copy = &mut self.aside.borrow_mut()[slot];
        copy.clear();
        copy.resize(span.length, 0);
        let copied = match Backing::of(span.address) {
            (Backing::Null, _) => true,
            // SAFETY: the destination is our own buffer, of that length.
            (_, from) => unsafe { try_copy(from as *const u8, copy.as_mut_ptr(), span.length) },
        };
        copied.then_some(Span { address: copy.as_ptr() as u64, ..span })
    }
}

/// Fills a range that was just seen to be writable; the last word lands last. If the program has
/// unmapped it since, the bytes are lost, as they would be had they come a moment sooner.
///
/// # Safety
/// The range at `address` passed a key check.
#[cold]
pub unsafe fn place(from: *const u8, address: u64, length: usize) {
    let (to, body) = (address as *mut u8, length.saturating_sub(8));
    // SAFETY: the caller's promise.
    let _ = unsafe {
        try_copy(from, to, body)
            && try_copy(from.wrapping_add(body), to.wrapping_add(body), length - body)
    };
}

/// Copies within this process, and says whether both ranges were mapped.
///
/// # Safety
/// Whatever is mapped at `to` may be overwritten.
unsafe fn try_copy(from: *const u8, to: *mut u8, length: usize) -> bool {
    let from = iovec { iov_base: from.cast_mut().cast(), iov_len: length };
    let to = iovec { iov_base: to.cast(), iov_len: length };
    let thread = rustix::thread::gettid().as_raw_nonzero().get();
    // SAFETY: the caller's promise; the kernel checks both ranges.
    unsafe {
        length == 0
            || copy_across(libc::SYS_process_vm_readv, thread, &[to], &from) == length
            || copy_through_file(from, to)
    }
}

/// For sandboxes that forbid `process_vm_readv`.
///
/// # Safety
/// As for [`try_copy`].
unsafe fn copy_through_file(from: iovec, to: iovec) -> bool {
    let Ok(file) = memfd_create("verbatim-copy", MemfdFlags::CLOEXEC) else { return false };
    // SAFETY: the caller's promise; the kernel checks both ranges. `errno` is this thread's own.
    system::without_cancellation(|| unsafe {
        let errno = *libc::__errno_location();
        let copied = libc::pwrite(file.as_raw_fd(), from.iov_base, from.iov_len, 0) > 0
            && libc::pread(file.as_raw_fd(), to.iov_base, to.iov_len, 0) == to.iov_len as isize;
        drop(file);
        *libc::__errno_location() = errno;
        copied
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_of_copying_move_bytes_and_survive_a_hole() {
        let (from, hole) = ([7u8; 100], 64 as *mut u8);
        let piece = |start: *const u8| iovec { iov_base: start.cast_mut().cast(), iov_len: 100 };
        // SAFETY: each destination is a local array, or not mapped.
        let ways: [&dyn Fn(*const u8, *mut u8) -> bool; 2] = unsafe {
            [&|from, to| try_copy(from, to, 100), &|from, to| {
                copy_through_file(piece(from), piece(to))
            }]
        };
        for copy in ways {
            let mut to = [0u8; 100];
            assert!(!copy(hole, to.as_mut_ptr()) && !copy(from.as_ptr(), hole));
            assert!(copy(from.as_ptr(), to.as_mut_ptr()));
            assert_eq!(to, from);
        }
    }
}
