//! Whether the requests of one queue complete in order, each exactly once.

use std::ops::Range;

use verbatim_proto::Status;

use super::Verdict;
use crate::require;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Entry {
    Signaled,
    Unsignaled,
    Completed,
}

/// Requests are known by their place in the order of posting.
#[derive(Debug, Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    /// The first that has not ended.
    next: usize,
}

impl Ledger {
    pub fn post(&mut self, signaled: bool) -> usize {
        self.entries.push(if signaled { Entry::Signaled } else { Entry::Unsignaled });
        self.entries.len() - 1
    }

    /// How many have not ended, in a queue that completes in order.
    pub fn outstanding(&self) -> usize {
        self.entries.len() - self.next
    }

    /// For a shared receive queue, whose requests complete in any order.
    pub fn complete_unordered(&mut self, index: usize, status: Status) -> Verdict {
        let entry = self.entries.get(index).copied();
        let due = entry == Some(Entry::Signaled)
            || entry == Some(Entry::Unsignaled) && status != Status::Success;
        require!(Once, due, "request {index} completed with {status:?}, and it is {entry:?}");
        self.entries[index] = Entry::Completed;
        Ok(())
    }

    /// Returns the unsignalled requests that this completion shows to have succeeded.
    pub fn complete(&mut self, index: usize, status: Status) -> Verdict<Range<usize>> {
        self.complete_unordered(index, status)?;
        let passed = self.next..index;
        let in_order =
            index >= self.next && !self.entries[passed.clone()].contains(&Entry::Signaled);
        require!(Order, in_order, "request {index} completed where {} was next", self.next);
        self.next = index + 1;
        Ok(passed)
    }
}
