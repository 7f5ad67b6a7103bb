//! Which bytes an adapter may touch.

use verbatim_proto::Span;

use super::Verdict;
use crate::require;

/// Spans that are open at present. One that was opened twice must be closed twice.
#[derive(Debug, Default)]
pub struct Bounds(Vec<Span>);

fn holds(outer: Span, inner: Span) -> bool {
    let end = |span: Span| span.address + span.length as u64;
    outer.address <= inner.address && end(inner) <= end(outer)
}

impl Bounds {
    pub fn open(&mut self, span: Span) {
        self.0.push(span);
    }

    pub fn close(&mut self, span: Span) {
        if let Some(index) = self.0.iter().position(|open| *open == span) {
            self.0.swap_remove(index);
        }
    }

    pub fn close_within(&mut self, region: Span) {
        self.0.retain(|open| !holds(region, *open));
    }

    /// Empties a journal of accesses, each of which must lie within one open span.
    pub fn check(&self, verb: &str, journal: &mut Vec<Span>) -> Verdict {
        for span in journal.drain(..) {
            let granted = span.length == 0 || self.0.iter().any(|open| holds(*open, span));
            require!(Bounds, granted, "the adapter {verb} {span:x?}, which is not granted");
        }
        Ok(())
    }
}
