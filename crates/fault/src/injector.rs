//! The faults that are set, and the seeded choice of when each fires.

use std::sync::Arc;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use verbatim_proto::Time;

use crate::{FAULTS_MOST, Fault, Kind, Occasion};

#[derive(Debug)]
pub struct Armed {
    pub fault: Arc<Fault>,
    pub fired: u64,
    pub is_cleared: bool,
    start: Time,
    seen: u64,
    /// Its own stream, so that setting another fault does not change this one's choices.
    random: ChaCha8Rng,
}

impl Armed {
    fn end(&self) -> Option<Time> {
        self.fault.selector.lasts.map(|lasts| self.start + lasts)
    }

    /// Whether its time has come and not passed.
    pub fn is_on(&self, now: Time) -> bool {
        !self.is_cleared && self.start <= now && self.end().is_none_or(|end| now < end)
    }

    fn wants(&mut self, now: Time, occasion: &Occasion) -> bool {
        if !self.is_on(now) || !occasion.concerns(&self.fault) {
            return false;
        }
        self.seen += 1;
        let (selector, draw) = (&self.fault.selector, self.random.next_u32());
        selector.nth.contains(&self.seen) && f64::from(draw) / 2f64.powi(32) < selector.rate
    }
}

#[derive(Debug, Default)]
pub struct Injector {
    faults: Vec<Armed>,
}

impl Injector {
    /// Sets a fault, whose times count from `now`. One with the same text starts again.
    /// `None` says that there is no room.
    pub fn add(&mut self, fault: Fault, seed: u64, now: Time) -> Option<&Armed> {
        let same = self.faults.iter().position(|armed| armed.fault.text == fault.text);
        let fired = same.map_or(0, |index| self.faults.remove(index).fired);
        if self.faults.len() == FAULTS_MOST {
            self.faults.remove(self.faults.iter().position(|armed| armed.is_cleared)?);
        }
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        // Unlike the standard library's hashes, this is the same in every build.
        let mix = |sum: u64, byte| sum.wrapping_mul(257).wrapping_add(u64::from(byte));
        random.set_stream(fault.text.bytes().fold(0, mix));
        let (start, fault) = (now + fault.selector.after, Arc::new(fault));
        self.faults.push(Armed { fault, fired, is_cleared: false, start, seen: 0, random });
        self.faults.last()
    }

    /// Clears the faults that are `chosen`, and returns them.
    pub fn clear(&mut self, chosen: impl Fn(&Fault) -> bool) -> Vec<&Armed> {
        let faults = self.faults.iter_mut().filter(|it| !it.is_cleared && chosen(&it.fault));
        faults
            .map(|armed| {
                armed.is_cleared = true;
                &*armed
            })
            .collect()
    }

    /// Cleared ones are remembered while there is room.
    pub fn faults(&self) -> &[Armed] {
        &self.faults
    }

    /// The one fault that fires on this occasion. Each counts it, whichever that is.
    pub fn choose(&mut self, now: Time, occasion: &Occasion) -> Option<&Armed> {
        let willing = self.faults.iter_mut().filter_map(|it| it.wants(now, occasion).then_some(it));
        // A loss goes before a delay, and a chosen packet before chance. Equals take turns.
        let rank = |it: &Armed| {
            let (kind, selector) = (it.fault.kind, &it.fault.selector);
            let is_harmless = matches!(kind, Kind::Delay | Kind::Duplicate | Kind::Reorder);
            (kind != Kind::Partition, is_harmless, *selector.nth.end() == u64::MAX, it.fired)
        };
        let chosen = willing.min_by_key(|armed| rank(armed))?;
        chosen.fired += 1;
        Some(chosen)
    }

    /// Counts a firing of the fault that puts the device in the state `kind` now, if one does.
    pub fn enter(&mut self, kind: Kind, now: Time) -> Option<&Armed> {
        let armed = self.faults.iter_mut().find(|it| it.fault.kind == kind && it.is_on(now))?;
        armed.fired += 1;
        Some(armed)
    }

    pub fn is_on(&self, now: Time, chosen: impl Fn(&Fault) -> bool) -> bool {
        self.faults.iter().any(|armed| armed.is_on(now) && chosen(&armed.fault))
    }

    /// When a fault next starts or ends.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        let set = self.faults.iter().filter(|armed| !armed.is_cleared);
        set.flat_map(|it| [Some(it.start), it.end()]).flatten().filter(|time| *time > now).min()
    }

    /// A forked child goes on with its parent's choices, but reports only its own firings.
    pub fn forget_firings(&mut self) {
        self.faults.iter_mut().for_each(|armed| armed.fired = 0);
    }
}
