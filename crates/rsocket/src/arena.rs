//! Registered memory of a connection's own.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;

use rustix::io::Errno;
use verbatim_device::{Access, MemoryRegion, ProtectionDomain, Refusal};
use verbatim_wire::rsocket::Target;

use crate::explained;

/// The device may write it at any time, so it is only ever copied, and never borrowed.
struct Bytes(NonNull<[u8]>);

// SAFETY: it owns its allocation.
unsafe impl Send for Bytes {}

impl Drop for Bytes {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and its region has gone.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

pub struct Arena {
    // Dropped first.
    region: MemoryRegion,
    bytes: Bytes,
}

impl Arena {
    pub fn new(pd: &ProtectionDomain, length: usize, access: Access) -> Result<Self, Refusal> {
        let mut zeros = Vec::new();
        zeros.try_reserve_exact(length).map_err(|_| {
            explained("allocate a buffer", Errno::NOMEM, "lower SO_SNDBUF and SO_RCVBUF")
        })?;
        zeros.resize(length, 0);
        let bytes = Bytes(Box::leak(zeros.into_boxed_slice()).into());
        let start = bytes.0.as_ptr().cast::<u8>();
        // SAFETY: the bytes outlive the region.
        let region = unsafe { pd.register(start, length, start as u64, access) }?;
        Ok(Self { region, bytes })
    }

    #[inline]
    fn at(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset.saturating_add(length) <= self.bytes.0.len());
        self.bytes.0.as_ptr().cast::<u8>().wrapping_add(offset)
    }

    #[inline]
    pub fn target(&self, part: Range<u32>) -> Target {
        let address = self.at(part.start as usize, part.len()) as u64;
        Target { address, key: self.region.key(), length: part.len() as u32 }
    }

    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) {
        // SAFETY: the range was checked, and nothing borrows it.
        unsafe { self.at(offset, from.len()).copy_from_nonoverlapping(from.as_ptr(), from.len()) }
    }

    #[inline]
    pub fn read(&self, offset: usize, to: &mut [MaybeUninit<u8>]) {
        // SAFETY: as above.
        unsafe {
            self.at(offset, to.len()).copy_to_nonoverlapping(to.as_mut_ptr().cast(), to.len())
        }
    }

    pub fn get<const N: usize>(&self, offset: usize) -> [u8; N] {
        // SAFETY: as above.
        unsafe { self.at(offset, N).cast::<[u8; N]>().read_volatile() }
    }
}
