//! Explanations on standard error: one line each, and not too many.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rustc_hash::FxBuildHasher;

use crate::system;

/// A topic gets this many lines at once, then one each `INTERVAL` nanoseconds.
const BURST: u64 = 3;
const INTERVAL: u64 = 2_000_000_000;

const TOPICS: usize = 509;

#[derive(Debug, Default)]
struct Topic {
    /// When the allowance will be whole again.
    rested_at: AtomicU64,
    withheld: AtomicU64,
    said_once: AtomicBool,
}

/// It takes no lock, so it works from any thread and after a fork.
#[derive(Debug)]
pub struct Reporter {
    quiet: bool,
    topics: Box<[Topic]>,
}

impl Reporter {
    pub fn new(quiet: bool) -> Self {
        Self { quiet, topics: (0..TOPICS).map(|_| Topic::default()).collect() }
    }

    /// Prints `verbatim: ` and the message, unless the same `topic` has had too many lines lately.
    pub fn say(&self, topic: impl Hash, message: fmt::Arguments<'_>) {
        if let Some(line) = self.line(topic, message, system::now().0) {
            system::write_to_stderr(&line);
        }
    }

    /// Prints a message only the first time that its `topic` comes up.
    pub fn say_once(&self, topic: impl Hash, message: fmt::Arguments<'_>) {
        if !self.topic(&topic).said_once.swap(true, Relaxed) {
            self.say(topic, message);
        }
    }

    fn topic(&self, topic: impl Hash) -> &Topic {
        &self.topics[FxBuildHasher.hash_one(topic) as usize % TOPICS]
    }

    fn line(&self, topic: impl Hash, message: fmt::Arguments<'_>, now: u64) -> Option<String> {
        if self.quiet {
            return None;
        }
        let topic = self.topic(topic);
        let spend = |rested_at: u64| {
            (rested_at <= now + (BURST - 1) * INTERVAL).then(|| rested_at.max(now) + INTERVAL)
        };
        if topic.rested_at.fetch_update(Relaxed, Relaxed, spend).is_err() {
            topic.withheld.fetch_add(1, Relaxed);
            return None;
        }
        Some(match topic.withheld.swap(0, Relaxed) {
            0 => format!("verbatim: {message}\n"),
            count => format!("verbatim: {message} (and {count} more like it)\n"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gives_a_few_lines_and_then_a_count() {
        let reporter = Reporter::new(false);
        let line = |topic, now| reporter.line(topic, format_args!("no"), now);
        assert_eq!((0..100).filter_map(|_| line("flood", 5)).count(), 3);
        assert_eq!(line("other", 5).unwrap(), "verbatim: no\n");
        assert_eq!(line("flood", 5 + INTERVAL).unwrap(), "verbatim: no (and 97 more like it)\n");
    }

    #[test]
    fn quiet_gives_none() {
        assert_eq!(Reporter::new(true).line("any", format_args!("no"), 5), None);
    }
}
