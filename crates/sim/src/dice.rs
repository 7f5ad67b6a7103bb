//! Every choice in a run comes from here, and so from its seed.

use std::ops::RangeInclusive;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// Dice whose throws do not disturb these.
    pub fn fork(&mut self) -> Self {
        Self(self.0.fork())
    }

    pub fn word(&mut self) -> u64 {
        self.0.u64(..)
    }

    pub fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        self.0.u64(*range.start() as u64..=*range.end() as u64) as usize
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.within(0..=end - 1)
    }

    /// Up to `most`, with every order of magnitude equally likely.
    pub fn skewed(&mut self, most: usize) -> usize {
        let bits = self.within(0..=(usize::BITS - most.leading_zeros()) as usize);
        self.within(0..=most.min(1 << bits))
    }

    /// Up to `most`, with every order of magnitude equally likely.
    pub fn duration(&mut self, most: Duration) -> Duration {
        Duration::from_nanos(self.skewed(most.as_nanos() as usize) as u64)
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.0.f64() < probability
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.fill(&mut bytes);
        bytes
    }

    /// A first sequence number, often just short of the wrap.
    pub fn psn(&mut self) -> u32 {
        let mask = verbatim_wire::MASK_24;
        if self.chance(0.5) { mask - self.below(40) as u32 } else { self.word() as u32 & mask }
    }
}
