//! What is to happen, in order of time and then of arrival.

use std::collections::BTreeMap;

use verbatim_proto::Time;

#[derive(Debug)]
pub struct Agenda<T> {
    entries: BTreeMap<(Time, u64), T>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    pub fn add(&mut self, at: Time, entry: T) {
        self.added += 1;
        self.entries.insert((at, self.added), entry);
    }

    pub fn next_time(&self) -> Option<Time> {
        self.entries.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn pop(&mut self) -> Option<(Time, T)> {
        self.entries.pop_first().map(|((at, _), entry)| (at, entry))
    }
}
