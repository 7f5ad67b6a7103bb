//! A map from random numbers, such as keys, that finds those used lately without hashing.

use std::cell::Cell;

use rustc_hash::FxHashMap;
use slab::Slab;

const HINTS: usize = 64;

#[derive(Debug)]
pub(crate) struct Table<V> {
    entries: Slab<(u32, V)>,
    slots: FxHashMap<u32, u32>,
    /// By a number's low bits, the slot where such a number was last found. Always checked.
    hints: [Cell<u32>; HINTS],
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self {
            entries: Slab::new(),
            slots: FxHashMap::default(),
            hints: [const { Cell::new(0) }; HINTS],
        }
    }
}

impl<V> Table<V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> Option<&V> {
        match self.entries.get(self.hints[number as usize % HINTS].get() as usize) {
            Some((held, value)) if *held == number => Some(value),
            _ => self.find(number),
        }
    }

    #[inline(never)]
    fn find(&self, number: u32) -> Option<&V> {
        let slot = *self.slots.get(&number)?;
        self.hints[number as usize % HINTS].set(slot);
        Some(&self.entries[slot as usize].1)
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut V> {
        Some(&mut self.entries[*self.slots.get(&number)? as usize].1)
    }

    pub fn insert(&mut self, number: u32, value: V) {
        self.remove(number);
        self.slots.insert(number, self.entries.insert((number, value)) as u32);
    }

    pub fn remove(&mut self, number: u32) -> Option<V> {
        Some(self.entries.remove(self.slots.remove(&number)? as usize).1)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.iter_mut().map(|(_, (_, value))| value)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.iter().map(|(_, (_, value))| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_hint_finds_neither_the_old_value_nor_its_successor() {
        let mut table = Table::default();
        table.insert(5, "old");
        assert_eq!(table.get(5), Some(&"old"));
        table.remove(5);
        table.insert(5 + HINTS as u32, "new");
        assert_eq!((table.get(5), table.get(5 + HINTS as u32)), (None, Some(&"new")));
    }
}
