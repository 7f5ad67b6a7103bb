//! Handing out queue pair numbers from the blocks that this process owns.

use std::collections::VecDeque;

use rand::Rng;
use rand::seq::SliceRandom;
use rustix::io::Errno;
use verbatim_proto::Refusal;

use super::LocalLink;
use super::names::{BLOCK_BITS, BLOCKS, Name};
use crate::system;

/// A freed number waits behind at least this many others, so that stray packets find nobody.
const QUARANTINE: usize = 1024;

#[derive(Debug, Default)]
pub struct Numbers {
    free: VecDeque<u32>,
}

impl Numbers {
    pub fn take(&mut self, link: &mut LocalLink, random: &mut impl Rng) -> Result<u32, Refusal> {
        if self.free.len() <= QUARANTINE {
            let first = claim_block(link, random)? << BLOCK_BITS;
            let mut block: Vec<u32> = (first..first + (1 << BLOCK_BITS)).collect();
            block.shuffle(random);
            block.into_iter().for_each(|number| self.free.push_front(number));
        }
        Ok(self.free.pop_front().expect("a block was just added"))
    }

    pub fn give_back(&mut self, number: u32) {
        self.free.push_back(number);
    }
}

fn claim_block(link: &mut LocalLink, random: &mut impl Rng) -> Result<u32, Refusal> {
    let start = random.random_range(BLOCKS);
    for block in (start..BLOCKS.end).chain(BLOCKS.start..start) {
        match link.claim(Name::Block(block)) {
            Ok(_) => return Ok(block),
            Err(Errno::ADDRINUSE) => {}
            Err(errno) => return Err(system::refusal("claim queue pair numbers")(errno)),
        }
    }
    Err(Refusal::System {
        action: "claim queue pair numbers",
        errno: libc::ENOMEM,
        remedy: "2,046 processes on this host have them all, so end some",
    })
}
