//! Big-endian bit fields, placed as the specification's tables place them.

use crate::Gid;

/// A value that takes `width` bits, from bit `start`, with the most significant bit first.
pub(super) trait Field: Sized {
    const ZERO: Self;

    fn read(bytes: &[u8], start: usize, width: usize) -> Self;

    /// The bits must be zero beforehand.
    fn write(&self, bytes: &mut [u8], start: usize, width: usize);
}

/// The bytes that a field touches, and how many bits follow it in the last.
fn span(start: usize, width: usize) -> (std::ops::Range<usize>, usize) {
    let end = (start + width).div_ceil(8);
    (start / 8..end, end * 8 - start - width)
}

impl Field for u64 {
    const ZERO: Self = 0;

    #[inline]
    fn read(bytes: &[u8], start: usize, width: usize) -> Self {
        let (range, spare) = span(start, width);
        let word = bytes[range].iter().fold(0, |word, &byte| word << 8 | Self::from(byte));
        word >> spare & Self::MAX >> (64 - width)
    }

    #[inline]
    fn write(&self, bytes: &mut [u8], start: usize, width: usize) {
        let (range, spare) = span(start, width);
        let word = (self & Self::MAX >> (64 - width)) << spare;
        for (byte, bits) in bytes[range].iter_mut().rev().zip(word.to_le_bytes()) {
            *byte |= bits;
        }
    }
}

macro_rules! narrow_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            const ZERO: Self = 0;

            #[inline]
            fn read(bytes: &[u8], start: usize, width: usize) -> Self {
                u64::read(bytes, start, width) as Self
            }

            #[inline]
            fn write(&self, bytes: &mut [u8], start: usize, width: usize) {
                u64::from(*self).write(bytes, start, width);
            }
        }
    )*};
}
narrow_fields!(u8, u16, u32);

impl Field for bool {
    const ZERO: Self = false;

    fn read(bytes: &[u8], start: usize, width: usize) -> Self {
        u64::read(bytes, start, width) != 0
    }

    fn write(&self, bytes: &mut [u8], start: usize, width: usize) {
        u64::from(*self).write(bytes, start, width);
    }
}

impl<const N: usize> Field for [u8; N] {
    const ZERO: Self = [0; N];

    fn read(bytes: &[u8], start: usize, _: usize) -> Self {
        let mut array = Self::ZERO;
        array.copy_from_slice(&bytes[start / 8..][..N]);
        array
    }

    fn write(&self, bytes: &mut [u8], start: usize, _: usize) {
        bytes[start / 8..][..N].copy_from_slice(self);
    }
}

impl Field for Gid {
    const ZERO: Self = Self([0; 16]);

    fn read(bytes: &[u8], start: usize, width: usize) -> Self {
        Self(Field::read(bytes, start, width))
    }

    fn write(&self, bytes: &mut [u8], start: usize, width: usize) {
        self.0.write(bytes, start, width);
    }
}
