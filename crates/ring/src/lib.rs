//! A ring of variable-length records, with one writer and one reader in different processes.
//!
//! A record is one or more cache lines. Its first word holds a label and a tag made from its
//! position, so the reader waits on the very line that brings the data. A record never wraps: it
//! runs on into slack after the ring's end. Each side keeps its position privately, so whatever the
//! other writes here can spoil records but not send an access outside the ring.
#![forbid(unsafe_code)]

#[cfg(not(loom))]
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*, fence};

#[cfg(loom)]
use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering::*, fence};

pub const LINE_BYTES: usize = 64;

/// The first word of a record's first line is the ring's; all the rest is the caller's.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Line(pub [AtomicU64; 8]);

/// Keeps a value out of the way of its neighbours, and of prefetchers that take lines in pairs.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

/// The words that the two sides share besides the records. All zeros is the starting state.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Control {
    /// Written by the reader: the lines before this position are free.
    consumed: Apart<AtomicU64>,
    /// An [`Attention`]. Written by the reader, and by a writer that wakes it.
    attention: Apart<AtomicU32>,
    /// Set by a writer that sleeps for lack of room, and cleared by the reader that wakes it.
    room_wanted: Apart<AtomicU32>,
}

/// What the reader is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attention {
    /// It will look at the ring before it sleeps.
    Awake = 0,
    /// It sleeps until woken.
    Asleep = 1,
    /// It looks again and again, so the writer skips its memory fence. A record written as the
    /// reader leaves this state may wake nobody: the reader must look once more, a while later.
    Polling = 2,
}

/// A view of a ring's shared memory. `LINES` is a power of two.
#[derive(Clone, Copy, Debug)]
pub struct Ring<'a, const LINES: usize> {
    pub control: &'a Control,
    /// `LINES`, and then as many as the longest record has.
    pub lines: &'a [Line],
}

impl<'a, const LINES: usize> Ring<'a, LINES> {
    #[inline(always)]
    fn record(self, position: u64, lines: usize) -> Option<&'a [Line]> {
        self.lines[position as usize % LINES..].get(..lines)
    }

    #[inline]
    fn first_word(self, position: u64) -> &'a AtomicU64 {
        &self.lines[position as usize % LINES].0[0]
    }
}

/// Never zero, and different for the same line on any nearby lap.
#[inline]
fn tag(position: u64) -> u32 {
    position as u32 | 1 << 31
}

#[derive(Debug, Default)]
pub struct Writer {
    position: u64,
    /// The reader's position when last looked at.
    consumed: u64,
    /// Lines before this position may start with old payload, which could pass for a tag.
    dirty_until: u64,
}

impl Writer {
    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Looks at how far the reader has come.
    #[inline]
    pub fn consumed<const LINES: usize>(&mut self, ring: Ring<'_, LINES>) -> u64 {
        // Acquire: the reader has finished with those lines before they are written again.
        self.consumed = ring.control.consumed.0.load(Acquire).clamp(self.consumed, self.position);
        self.consumed
    }

    /// The lines of the next record, if they are free and `spare` more besides.
    #[inline(always)]
    pub fn reserve<'a, const LINES: usize>(
        &mut self,
        ring: Ring<'a, LINES>,
        lines: usize,
        spare: usize,
    ) -> Option<&'a [Line]> {
        // One more, since `publish` may clear the line that follows.
        let needed = (self.position + (lines + spare + 1) as u64).saturating_sub(LINES as u64);
        if self.consumed < needed && self.consumed(ring) < needed {
            return None;
        }
        ring.record(self.position, lines)
    }

    /// The line that lies `lines` beyond the next record's first.
    #[inline]
    pub fn line_ahead<'a, const LINES: usize>(
        &self,
        ring: Ring<'a, LINES>,
        lines: usize,
    ) -> &'a Line {
        &ring.lines[(self.position as usize + lines) % LINES]
    }

    /// Hands the reserved record to the reader.
    #[inline(always)]
    pub fn publish<const LINES: usize>(&mut self, ring: Ring<'_, LINES>, lines: usize, label: u32) {
        let (start, end) = (self.position, self.position + lines as u64);
        if end < self.dirty_until {
            ring.first_word(end).store(0, Relaxed);
        }
        if lines > 1 {
            self.dirty_until = end + LINES as u64;
        }
        // Release: the record, and the clearing of the next, are visible before the tag is.
        ring.first_word(start).store(u64::from(tag(start)) << 32 | u64::from(label), Release);
        self.position = end;
    }

    /// Whether the caller must wake the reader for what it has published. True once for each sleep.
    #[inline(always)]
    pub fn must_wake<const LINES: usize>(&self, ring: Ring<'_, LINES>) -> bool {
        let attention = &ring.control.attention.0;
        if attention.load(Relaxed) == Attention::Polling as u32 {
            return false;
        }
        // Pairs with the fence in `announce`: either it sees the record or this sees it asleep.
        fence(SeqCst);
        let (asleep, awake) = (Attention::Asleep as u32, Attention::Awake as u32);
        attention.load(Relaxed) == asleep
            && attention.compare_exchange(asleep, awake, Relaxed, Relaxed).is_ok()
    }

    pub fn reader_is_polling<const LINES: usize>(&self, ring: Ring<'_, LINES>) -> bool {
        ring.control.attention.0.load(Relaxed) == Attention::Polling as u32
    }

    /// Asks to be woken when the reader frees lines. The reader uses no fence to see this, so a
    /// writer that sleeps on it needs a time-out.
    pub fn ask_for_room<const LINES: usize>(&self, ring: Ring<'_, LINES>) {
        ring.control.room_wanted.0.store(1, SeqCst);
    }
}

#[derive(Debug, Default)]
pub struct Reader {
    position: u64,
}

impl Reader {
    /// The label of the next record, if it has arrived.
    #[inline(always)]
    pub fn peek<const LINES: usize>(&self, ring: Ring<'_, LINES>) -> Option<u32> {
        let word = ring.first_word(self.position).load(Acquire);
        ((word >> 32) as u32 == tag(self.position)).then_some(word as u32)
    }

    /// The next record, unless the length taken from its label is impossible.
    #[inline(always)]
    pub fn record<'a, const LINES: usize>(
        &self,
        ring: Ring<'a, LINES>,
        lines: usize,
    ) -> Option<&'a [Line]> {
        ring.record(self.position, lines)
    }

    #[inline]
    pub fn advance(&mut self, lines: usize) {
        self.position += lines as u64;
    }

    /// Frees the lines passed so far. Returns whether the caller must wake the writer.
    #[inline]
    pub fn release<const LINES: usize>(&self, ring: Ring<'_, LINES>) -> bool {
        ring.control.consumed.0.store(self.position, Release);
        let wanted = &ring.control.room_wanted.0;
        wanted.load(Relaxed) != 0 && wanted.swap(0, Relaxed) != 0
    }

    /// Tells the writer what to expect. After announcing sleep, `peek` once more before sleeping.
    pub fn announce<const LINES: usize>(&self, ring: Ring<'_, LINES>, attention: Attention) {
        // A swap, so that it is ordered with the writer's compare-and-exchange on the same word.
        ring.control.attention.0.swap(attention as u32, Relaxed);
        fence(SeqCst);
    }
}
