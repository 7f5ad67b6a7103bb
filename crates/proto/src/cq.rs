//! Completion queues.

use std::collections::VecDeque;

use crate::ring::Ring;
use crate::{AsyncEvent, Completion, Event, QpId, Refusal, Status, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CqId(pub u32);

/// Send-queue slots that polling a completion frees: all before `end`. Cards work the same way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slots {
    pub qp: QpId,
    /// Tells the queue from a later one with the same id, or from itself after a reset.
    pub epoch: u32,
    pub end: u32,
}

/// Which completion raises the next notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Armed {
    No,
    Solicited,
    Any,
}

/// The times of completions, kept apart so that other queues do not pay for them.
#[derive(Debug)]
struct Stamps {
    clock: fn() -> Time,
    /// The last is that of the newest completion. Those of polled ones go when the next one comes.
    times: VecDeque<Time>,
}

impl Stamps {
    #[inline(never)]
    fn add(&mut self, unpolled: usize) {
        self.keep_newest(unpolled);
        self.times.push_back((self.clock)());
    }

    fn keep_newest(&mut self, count: usize) {
        self.times.drain(..self.times.len().saturating_sub(count));
    }
}

#[derive(Debug)]
pub(crate) struct Cq {
    entries: Ring<(Completion, Option<Slots>)>,
    /// Where the unpolled entries start, and how many there are.
    first: u32,
    count: usize,
    capacity: usize,
    armed: Armed,
    stamps: Option<Box<Stamps>>,
    pub overran: bool,
    /// Queue pairs that complete into it, each counted once for each of its queues.
    pub users: usize,
}

impl Cq {
    pub fn new(entries: u32) -> Result<Self, Refusal> {
        let mut cq = Self {
            entries: Ring::new(0, 0, Default::default())?,
            first: 0,
            count: 0,
            capacity: 0,
            armed: Armed::No,
            stamps: None,
            overran: false,
            users: 0,
        };
        cq.resize(entries)?;
        Ok(cq)
    }

    pub fn resize(&mut self, asked: u32) -> Result<(), Refusal> {
        let held = self.count;
        if held > asked as usize {
            return Err(Refusal::BelowContents { field: "cqe", asked, held });
        }
        // Cards round up like this, and programs have come to lean on the slack.
        let capacity = (asked as usize + 1).next_power_of_two() - 1;
        let mut entries = Ring::new(capacity as u32, 1, Default::default())?;
        (0..)
            .zip(std::iter::from_fn(|| self.pop().copied()))
            .for_each(|(index, entry)| *entries.at_mut(index) = entry);
        (self.entries, self.first, self.count, self.capacity) = (entries, 0, held, capacity);
        Ok(())
    }

    pub fn capacity(&self) -> u32 {
        self.capacity as u32
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// Drops the completions of one queue pair.
    pub fn purge(&mut self, qp_number: u32) {
        let stays = |entry: &(Completion, _)| entry.0.qp_number != qp_number;
        let places = (0..self.count as u32).map(|index| self.first.wrapping_add(index));
        if let Some(stamps) = &mut self.stamps {
            let mut fates = places.clone().map(|place| stays(self.entries.at(place)));
            stamps.keep_newest(self.count);
            stamps.times.retain(|_| fates.next() == Some(true));
        }
        self.count = 0;
        for place in places {
            let entry = *self.entries.at(place);
            if stays(&entry) {
                *self.entries.at_mut(self.first.wrapping_add(self.count as u32)) = entry;
                self.count += 1;
            }
        }
    }

    pub fn stamp_with(&mut self, clock: fn() -> Time) {
        self.stamps = Some(Box::new(Stamps { clock, times: VecDeque::new() }));
    }

    #[inline]
    pub fn last_stamp(&self) -> Option<Time> {
        self.stamps.as_ref()?.times.iter().nth_back(self.count).copied()
    }

    pub fn arm(&mut self, solicited_only: bool) {
        self.armed = self.armed.max(if solicited_only { Armed::Solicited } else { Armed::Any });
    }

    #[inline(always)]
    pub fn push(
        &mut self,
        id: CqId,
        entry: (Completion, Option<Slots>),
        solicited: bool,
        events: &mut VecDeque<Event>,
    ) {
        if self.count == self.capacity || self.overran {
            if !std::mem::replace(&mut self.overran, true) {
                events.push_back(Event::Async(AsyncEvent::CqOverran(id)));
            }
            return;
        }
        let urgent = solicited || entry.0.status != Status::Success;
        if let Some(stamps) = &mut self.stamps {
            stamps.add(self.count);
        }
        *self.entries.at_mut(self.first.wrapping_add(self.count as u32)) = entry;
        self.count += 1;
        if self.armed != Armed::No && (urgent || self.armed == Armed::Any) {
            self.armed = Armed::No;
            events.push_back(Event::Notify(id));
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<&(Completion, Option<Slots>)> {
        self.count = self.count.checked_sub(1)?;
        let entry = self.entries.at(self.first);
        // Starting over keeps a large, shallowly used queue within a few cache lines.
        self.first = if self.count == 0 { 0 } else { self.first.wrapping_add(1) };
        Some(entry)
    }
}
