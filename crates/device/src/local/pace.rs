//! Choosing how long payloads are written to a ring.
//!
//! Between cores that share a cache, an ordinary copy is twice as fast as going through memory.
//! Between cores that do not, it is half as fast. A process cannot tell which it has, least of all
//! under a hypervisor that moves it, so both ways are timed and the faster is used.

use verbatim_proto::Time;

/// Shorter payloads always go through the cache.
pub const LONG_PAYLOAD: usize = 4096;

/// A few laps of the ring.
const EPOCH_BYTES: usize = 1 << 20;

/// One epoch in this many tries the way that seemed slower.
const TRIAL_EVERY: u32 = 64;

#[derive(Debug, Default)]
pub struct Pace {
    bypasses_cache: bool,
    bytes: usize,
    started: Time,
    epochs: u32,
    /// Bytes a microsecond, through the cache and past it.
    rates: [u64; 2],
}

impl Pace {
    /// Whether a long payload of `length` bytes should bypass the cache.
    #[inline]
    pub fn bypasses_cache(&mut self, length: usize, clock: impl FnOnce() -> Time) -> bool {
        if self.bytes >= EPOCH_BYTES {
            self.end_epoch(clock());
        }
        self.bytes += length;
        self.bypasses_cache
    }

    fn end_epoch(&mut self, now: Time) {
        let measured = self.bytes as u64 * 1000 / now.0.saturating_sub(self.started.0).max(1);
        let rate = &mut self.rates[usize::from(self.bypasses_cache)];
        // A slow epoch may only mean that a side lost its core for a moment.
        *rate = measured.max(*rate / 4 * 3);
        self.epochs = self.epochs.wrapping_add(1);
        // When the program sets the pace the rates are alike, and the cache is the better default.
        let is_faster = self.rates[1] > self.rates[0] + self.rates[0] / 8;
        self.bypasses_cache = is_faster != (self.epochs % TRIAL_EVERY == 4);
        (self.bytes, self.started) = (0, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 1,000 MiB that bypasses the cache, given each way's nanoseconds for 32 KiB.
    fn percent_bypassed(pace: &mut Pace, now: &mut u64, costs: [u64; 2]) -> usize {
        let bypassed = (0..32_000).filter(|_| {
            let bypasses = pace.bypasses_cache(32 * 1024, || Time(*now));
            *now += costs[usize::from(bypasses)];
            bypasses
        });
        bypassed.count() / 320
    }

    #[test]
    fn the_faster_way_is_followed_as_the_cores_move() {
        let (mut pace, mut now) = (Pace::default(), 0);
        assert!(percent_bypassed(&mut pace, &mut now, [800, 1800]) <= 2);
        assert!(percent_bypassed(&mut pace, &mut now, [3800, 1800]) >= 95);
        assert!(percent_bypassed(&mut pace, &mut now, [800, 1800]) <= 8);
        assert!(percent_bypassed(&mut pace, &mut now, [9000, 9000]) <= 8);
    }
}
