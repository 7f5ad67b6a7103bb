//! A host's memory, with a journal of what the adapter did to it.

use std::ops::Range;

use verbatim_proto::{Atomic, Memory, Sge, Source, Span};

use super::Bug;

const BASE: u64 = 0x7000_0000;

/// Bytes left between allocations.
const GAP: usize = 16;

#[derive(Debug, Default)]
pub struct Arena {
    bytes: Vec<u8>,
    /// What the adapter has written and read since a checker last took these.
    pub written: Vec<Span>,
    pub read: Vec<Span>,
    pub(super) bug: Option<Bug>,
}

pub fn span_of(sge: &Sge) -> Span {
    Span { address: sge.address, length: sge.length as usize }
}

fn range(span: Span) -> Range<usize> {
    let start = (span.address - BASE) as usize;
    start..start + span.length
}

impl Arena {
    /// New memory that holds `contents`, aligned for atomics.
    pub fn allocate(&mut self, contents: &[u8]) -> Span {
        let start = self.bytes.len().next_multiple_of(8);
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(contents);
        self.bytes.extend_from_slice(&[0; GAP]);
        Span { address: BASE + start as u64, length: contents.len() }
    }

    /// The program's own view, which the journal leaves out.
    pub fn view(&self, span: Span) -> &[u8] {
        &self.bytes[range(span)]
    }

    pub fn view_all(&self, sges: &[Sge]) -> Vec<u8> {
        sges.iter().map(|sge| self.view(span_of(sge))).collect::<Vec<_>>().concat()
    }

    /// Copies out a payload, for a link.
    pub fn gather(&mut self, source: Source<'_>) -> Vec<u8> {
        match source {
            Source::Bytes(bytes) => bytes.to_vec(),
            Source::Memory(spans) => {
                self.read.extend_from_slice(spans);
                spans.iter().map(|span| self.view(*span)).collect::<Vec<_>>().concat()
            }
        }
    }
}

impl Memory for Arena {
    type Payload = [u8];

    fn place(&mut self, to: Span, from: &[u8], offset: usize) {
        self.write(to.address, &from[offset..][..to.length]);
        if self.bug == Some(Bug::WritesPastTheEnd) {
            self.write(to.address + to.length as u64, &[0]);
        }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        let span = Span { address, length: bytes.len() };
        self.written.push(span);
        self.bytes[range(span)].copy_from_slice(bytes);
    }

    fn update(&mut self, address: u64, atomic: Atomic) -> u64 {
        assert!(address.is_multiple_of(8), "an atomic at {address:#x} is not aligned");
        let mut word = [0; 8];
        word.copy_from_slice(self.view(Span { address, length: 8 }));
        let mut before = u64::from_ne_bytes(word);
        if self.bug == Some(Bug::RunsAtomicsTwice) {
            before = after_atomic(before, atomic);
        }
        self.write(address, &after_atomic(before, atomic).to_ne_bytes());
        before
    }
}

pub fn after_atomic(before: u64, atomic: Atomic) -> u64 {
    match atomic {
        Atomic::FetchAdd { add } => before.wrapping_add(add),
        Atomic::CompareSwap { compare, swap } if compare == before => swap,
        Atomic::CompareSwap { .. } => before,
        Atomic::Write { value } => value,
    }
}
