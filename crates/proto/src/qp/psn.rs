//! Packet sequence numbers. The wire has 24 bits of them; inside they are counters that never wrap.

use verbatim_wire::MASK_24;

/// At most this many may be unacknowledged, so that old and new can be told apart.
pub(super) const HALF: u64 = 1 << 23;

/// The counter for a first sequence number, high enough to have a past.
pub(super) fn first(psn: u32) -> u64 {
    (1 << 24) + u64::from(psn)
}

pub(super) fn on_wire(counter: u64) -> u32 {
    counter as u32 & MASK_24
}

/// The counter nearest to `near` that ends in `psn`.
#[inline]
pub(super) fn widen(psn: u32, near: u64) -> u64 {
    let distance = (psn.wrapping_sub(near as u32) << 8) as i32 >> 8;
    near.wrapping_add_signed(distance.into())
}

/// A path MTU, as its logarithm.
#[derive(Clone, Copy)]
pub(super) struct Mtu(u32);

impl Mtu {
    #[inline]
    pub fn new(bytes: u16) -> Self {
        Self(bytes.trailing_zeros())
    }

    /// The sequence numbers that `length` bytes take.
    #[inline]
    pub fn packets(self, length: usize) -> u64 {
        (length.saturating_sub(1) as u64 >> self.0) + 1
    }

    #[inline]
    pub fn bytes(self, packets: u64) -> usize {
        (packets << self.0) as usize
    }

    /// Whether `length` is one or more full packets.
    #[inline]
    pub fn fills(self, length: usize) -> bool {
        length != 0 && length.trailing_zeros() >= self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_widen_across_the_wrap_in_both_directions() {
        let near = first(MASK_24);
        assert_eq!(widen(1, near), near + 2);
        assert_eq!(widen(MASK_24 - 1, near + 2), near - 1);
        assert_eq!(widen(on_wire(near + HALF - 1), near), near + HALF - 1);
        assert_eq!(widen(on_wire(near + HALF), near), near - HALF);
    }

    #[test]
    fn an_empty_message_takes_one_packet() {
        assert_eq!([0, 1, 1024, 1025].map(|length| Mtu::new(1024).packets(length)), [1, 1, 1, 2]);
    }
}
