//! Seeded fuzz targets. Each starts from real traffic and damages it, so as to get past the first checks.

mod manager;
mod parsers;
mod queue_pairs;
mod stream;

use clap::ValueEnum;

use crate::Dice;
use crate::check::{self, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Target {
    /// RoCEv2 packets, the ICRC, GRHs and management datagrams
    Parsers,
    /// The responder and the requester of live queue pairs
    QueuePairs,
    /// The connection manager, with connections in every state
    Manager,
    /// iWARP's stream, from its first byte
    Stream,
}

impl Target {
    pub fn run(self, seed: u64) -> Verdict {
        let dice = &mut Dice::new(seed).fork();
        check::without_panic(|| match self {
            Self::Parsers => parsers::run(dice),
            Self::QueuePairs => queue_pairs::run(dice),
            Self::Manager => manager::run(dice),
            Self::Stream => stream::run(dice),
        })
    }

    pub fn replay_command(self, seed: u64) -> String {
        format!("cargo xtask fuzz {} --seed {seed}", crate::name_of(&self))
    }
}

/// Changes a few bytes, the early ones most often.
fn damage(bytes: &mut [u8], dice: &mut Dice) {
    for _ in 0..dice.within(1..=4).min(bytes.len()) {
        let last = bytes.len() - 1;
        let byte =
            &mut bytes[if dice.chance(0.5) { dice.skewed(last) } else { dice.within(0..=last) }];
        let choices = [0, 0xff, dice.word() as u8, *byte ^ 1 << dice.below(8)];
        *byte = dice.pick(&choices);
    }
}
