//! Who may write where, and when. There is no I/O here.
//!
//! A receiver offers its ring one half at a time, and limits the count of messages to the receives
//! that it has posted. A sender fills the offers in order, through a ring of its own.

use std::collections::VecDeque;
use std::ops::Range;

use verbatim_wire::rsocket::Target;

use crate::Sizes;

/// Offers that can be open at once: the halves of a ring.
pub const OFFERS: u32 = 2;

/// Updates that may be in the send queue at once.
pub const UPDATES: u32 = 4;

/// The longest write, so that the peer can read one while the next is copied.
const PIECE: u32 = 1 << 16;

/// The sending half of a connection.
#[derive(Debug)]
pub struct Outflow {
    size: u32,
    /// Where the next write starts in the ring.
    head: u32,
    /// Bytes before `head` whose writes have not completed.
    held: u32,
    depth: u32,
    in_flight: u32,
    sent: u16,
    limit: u16,
    offers: VecDeque<Target>,
    /// The slot in which the next offer will appear.
    slot: u32,
}

impl Outflow {
    pub fn new(sizes: &Sizes) -> Self {
        let (size, depth, offers) = (sizes.send_buffer, sizes.send_queue, VecDeque::new());
        Self { size, head: 0, held: 0, depth, in_flight: 0, sent: 0, limit: 0, offers, slot: 0 }
    }

    /// Takes a new limit, and the offers that `take` removes from their slots. Empty ones are none.
    pub fn on_credit(&mut self, limit: u16, mut take: impl FnMut(u32) -> Target) {
        self.limit = limit;
        while self.offers.len() < OFFERS as usize {
            let offer = take(self.slot);
            if offer.length == 0 {
                break;
            }
            self.offers.push_back(offer);
            self.slot = (self.slot + 1) % OFFERS;
        }
    }

    /// A write has completed that held `length` bytes of the ring.
    pub fn on_written(&mut self, length: u32) {
        self.in_flight -= 1;
        self.held -= length;
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    fn has_room(&self) -> bool {
        self.in_flight < self.depth && self.held < self.size
    }

    pub fn can_send(&self) -> bool {
        self.has_room() && self.sent != self.limit && !self.offers.is_empty()
    }

    /// Takes a place in the queue and up to `wanted` bytes of the ring, for a write with no message.
    pub fn reserve(&mut self, wanted: usize) -> Option<Range<u32>> {
        self.has_room().then(|| {
            let most = PIECE.min(self.size - self.held).min(self.size - self.head);
            let (start, length) = (self.head, wanted.min(most as usize) as u32);
            self.head = (start + length) % self.size;
            self.held += length;
            self.in_flight += 1;
            start..start + length
        })
    }

    /// As [`Outflow::reserve`], for the stream's next bytes. Also says where they go.
    pub fn reserve_data(&mut self, wanted: usize) -> Option<(Range<u32>, Target)> {
        let offer = *self.offers.front()?;
        let piece = self.reserve_message(wanted.min(offer.length as usize))?;
        self.offers[0] = offer.after(piece.len() as u32);
        if self.offers[0].length == 0 {
            self.offers.pop_front();
        }
        Some((piece, offer))
    }

    /// As [`Outflow::reserve`], for a write that takes one of the peer's receives.
    pub fn reserve_message(&mut self, wanted: usize) -> Option<Range<u32>> {
        let piece = (self.sent != self.limit).then(|| self.reserve(wanted))??;
        self.sent = self.sent.wrapping_add(1);
        Some(piece)
    }
}

/// What a receiver has to tell its sender.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Update {
    pub limit: u16,
    /// The part of the ring that may be filled next.
    pub offer: Option<Range<u32>>,
}

/// The peer says that it wrote more than it was offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overrun;

/// The receiving half of a connection. Its positions count bytes of the stream.
#[derive(Debug)]
pub struct Inflow {
    size: u64,
    read: u64,
    arrived: u64,
    offered: u64,
    credits: u16,
    taken: u16,
    /// `taken` at the last update.
    reported: u16,
    in_flight: u32,
}

impl Inflow {
    /// Starts with the first half of the ring offered, and a credit for each receive.
    pub fn new(sizes: &Sizes) -> Self {
        let (size, credits) = (sizes.receive_buffer.into(), sizes.receive_queue as u16);
        let offered = size / 2;
        Self { size, read: 0, arrived: 0, offered, credits, taken: 0, reported: 0, in_flight: 0 }
    }

    /// A message has come that cost a credit, and brought `length` bytes of the stream.
    pub fn on_message(&mut self, length: u32) -> Result<(), Overrun> {
        let end = Some(self.arrived + u64::from(length)).filter(|end| *end <= self.offered);
        self.arrived = end.ok_or(Overrun)?;
        self.taken = self.taken.wrapping_add(1);
        Ok(())
    }

    pub fn waiting(&self) -> usize {
        (self.arrived - self.read) as usize
    }

    /// Where in the ring up to `wanted` bytes lie, after the first `skip` that wait.
    pub fn peek(&self, skip: usize, wanted: usize) -> [Range<usize>; 2] {
        let (size, length) = (self.size as usize, self.waiting().saturating_sub(skip).min(wanted));
        let start = ((self.read + skip as u64) % self.size) as usize;
        let end = size.min(start + length);
        [start..end, 0..length - (end - start)]
    }

    /// Frees bytes that [`Inflow::peek`] has shown.
    pub fn consume(&mut self, length: usize) {
        self.read += length as u64;
    }

    fn has_free_half(&self) -> bool {
        self.offered - self.read <= self.size / 2
    }

    pub fn owes_update(&self) -> bool {
        self.has_free_half() || self.taken.wrapping_sub(self.reported) >= self.credits / 2
    }

    /// The next update to send, once the receives that messages took have been posted again.
    pub fn next_update(&mut self) -> Option<Update> {
        (self.owes_update() && self.in_flight < UPDATES).then(|| {
            let offer = self.has_free_half().then(|| {
                let start = self.offered % self.size;
                self.offered += self.size / 2;
                start as u32..(start + self.size / 2) as u32
            });
            self.in_flight += 1;
            self.reported = self.taken;
            Update { limit: self.taken.wrapping_add(self.credits), offer }
        })
    }

    pub fn on_update_sent(&mut self) {
        self.in_flight -= 1;
    }
}
