//! The ring on which this process sends to one other.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use verbatim_proto::{Access, Direct, Full, Outgoing, Remote, Source, Time};
use verbatim_ring::Writer;
use verbatim_wire::{Header, Opcode, Route};

use super::direct::Copier;
use super::names::Name;
use super::pace::{LONG_PAYLOAD, Pace};
use super::segment::{self, Label, Mapping};
use super::socket::PeerSocket;
use crate::{memory, system};

/// Lines that only acknowledgements may take.
const RESERVED_LINES: usize = 128;

/// How far ahead lines are fetched from the reader's cache, so that writing them does not wait.
const LINES_AHEAD: usize = 8;

/// A reader that has freed no room for this long loses unreliable packets, in place of delaying them.
const STALLED_AFTER: Duration = Duration::from_millis(500);

/// A reader that claims to poll is woken if it leaves a request alone for this long.
const NEGLECTED_AFTER: Duration = Duration::from_micros(10);

/// A message needs the reader's program anyway, so it is given this many times as long.
const MESSAGE_PATIENCE: u32 = 20;

/// A reader that found its rings empty this recently will see a record sooner than a direct copy lands.
const ATTENTIVE_FOR: Duration = Duration::from_micros(2);

/// Requests sent on the strength of one such sighting.
const TRUST: u8 = 16;

/// A request this soon after a direct copy is part of a stream, which the ring carries far faster.
const STREAM_GAP: Duration = Duration::from_nanos(400);

#[inline(always)]
fn spare(is_acknowledgement: bool) -> usize {
    if is_acknowledgement { 0 } else { RESERVED_LINES }
}

/// What a look at the reader's progress found.
#[derive(Clone, Copy, Debug, Default)]
struct Look {
    at: Time,
    consumed: u64,
    /// How many looks in a row found it there, with requests waiting.
    stuck: u32,
}

#[derive(Debug)]
pub struct Outbound {
    pub name: Name,
    pub socket: PeerSocket,
    segment: Mapping,
    writer: Writer,
    route: Route,
    /// Where the last record that is not an acknowledgement ends.
    requests_end: u64,
    /// Whether records were published since the reader was last checked on.
    unannounced: bool,
    /// The reader's position when the ring was found full, and since when it has been that.
    full: Option<(u64, Time)>,
    last_look: Look,
    pace: Pace,
    copier: Copier,
    trust: u8,
    /// Whether the reader seemed attentive and then had to be woken.
    distrust: bool,
    copied_at: Time,
    /// Whether a lone write or read may be waiting in the ring.
    is_urgent: bool,
}

impl Outbound {
    /// Passes a new ring to the holder of `name`.
    pub fn offer(name: Name, socket: PeerSocket) -> rustix::io::Result<Self> {
        let (segment, fd) = Mapping::create()?;
        socket.greet(fd.as_fd())?;
        let mut copier = Copier::default();
        // Only x86 keeps the pieces of one copy in order, so that the last word lands last.
        copier.impossible = !socket.same_user || !cfg!(target_arch = "x86_64");
        Ok(Self {
            name,
            socket,
            segment,
            writer: Writer::default(),
            route: Route::default(),
            requests_end: 0,
            unannounced: false,
            full: None,
            last_look: Look::default(),
            pace: Pace::default(),
            copier,
            trust: 0,
            distrust: false,
            copied_at: Time::default(),
            is_urgent: false,
        })
    }

    #[inline(always)]
    pub fn leads_to(&self, block: u32) -> bool {
        matches!(self.name, Name::Block(its) if its == block)
    }

    /// Puts the ring's `key` on the list of those to announce, unless it is there.
    #[inline(always)]
    pub fn note_use(&mut self, key: usize, unannounced: &mut Vec<usize>) {
        if !self.unannounced {
            self.unannounced = true;
            unannounced.push(key);
        }
    }

    /// Whether the reader takes the next packet to be on `route`.
    #[inline(always)]
    pub fn is_on(&self, route: &Route) -> bool {
        let words = |route: &Route| -> [u64; 5] { zerocopy::transmute!(*route) };
        let (own, given) = (words(&self.route), words(route));
        (0..5).fold(0, |differences, index| differences | own[index] ^ given[index]) == 0
    }

    #[inline(always)]
    pub fn send(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        let is_acknowledgement = packet.header.opcode.is_acknowledgement();
        if !self.is_on(&packet.path.route)
            && !self.set_route(&packet.path.route, is_acknowledgement)
        {
            return self.no_room(packet.header.opcode);
        }
        self.write(packet, is_acknowledgement)
    }

    /// Sends a packet on the route that the ring is on.
    #[inline(always)]
    pub fn write(&mut self, packet: &Outgoing<'_>, is_acknowledgement: bool) -> Result<(), Full> {
        let &Outgoing { ref header, source, length, .. } = packet;
        if length <= segment::FIRST_LINE_PAYLOAD {
            // The same as below, but compiled knowing that the record is one line.
            return self.write_record(
                header,
                length,
                is_acknowledgement,
                #[inline(always)]
                |_, to| {
                    // SAFETY: the record has room for the payload.
                    unsafe { memory::gather(source, to, length) }
                },
            );
        }
        // SAFETY: the record has room for the payload.
        self.write_record(
            header,
            length,
            is_acknowledgement,
            #[inline(always)]
            |pace, to| unsafe {
                let past_cache = length >= LONG_PAYLOAD && pace.bypasses_cache(length, system::now);
                match source {
                    Source::Memory(&[span]) if past_cache => {
                        memory::copy_past_cache(span, to, length)
                    }
                    _ => memory::gather(source, to, length),
                }
            },
        )
    }

    /// `fill` gets the place for `length` bytes of payload.
    #[inline(always)]
    fn write_record(
        &mut self,
        header: &Header,
        length: usize,
        is_acknowledgement: bool,
        fill: impl FnOnce(&mut Pace, *mut u8),
    ) -> Result<(), Full> {
        let (ring, label) = (self.segment.ring(), Label::Packet { length });
        let Some(record) = self.writer.reserve(ring, label.lines(), spare(is_acknowledgement))
        else {
            return self.no_room(header.opcode);
        };
        fill(&mut self.pace, segment::payload(record, length));
        segment::store(record, header);
        self.writer.publish(ring, label.lines(), label.pack());
        memory::prepare_to_write(self.writer.line_ahead(ring, LINES_AHEAD));
        if !is_acknowledgement {
            self.requests_end = self.writer.position();
        }
        Ok(())
    }

    #[inline(never)]
    fn set_route(&mut self, route: &Route, is_acknowledgement: bool) -> bool {
        let ring = self.segment.ring();
        let Some(record) = self.writer.reserve(ring, 1, spare(is_acknowledgement)) else {
            return false;
        };
        segment::store(record, route);
        self.writer.publish(ring, 1, Label::Route.pack());
        self.route = *route;
        true
    }

    #[inline(never)]
    fn no_room(&mut self, opcode: Opcode) -> Result<(), Full> {
        if opcode.is_reliable() {
            return Err(Full);
        }
        let (consumed, now) = (self.writer.consumed(self.segment.ring()), system::now());
        let since = self.full.filter(|(at, _)| *at == consumed).map_or(now, |(_, since)| since);
        self.full = Some((consumed, since));
        if now - since > STALLED_AFTER { Ok(()) } else { Err(Full) }
    }

    #[inline]
    pub fn announce(&mut self) {
        self.unannounced = false;
        if self.writer.must_wake(self.segment.ring()) {
            self.socket.wake_peer();
        }
    }

    /// The reader's block, once it has told it and read all that was sent here.
    pub fn home(&mut self) -> Option<Name> {
        let block = self.segment.home.0.load(Relaxed) as u32;
        let is_drained = self.writer.consumed(self.segment.ring()) == self.writer.position();
        (block != 0 && is_drained).then_some(Name::Block(block))
    }

    pub fn ask_for_room(&mut self) {
        if self.writer.consumed(self.segment.ring()) < self.writer.position() {
            self.writer.ask_for_room(self.segment.ring());
        }
    }

    /// Wakes the progress thread of a reader whose program has stopped polling without saying so.
    #[inline]
    pub fn check_neglect(&mut self, now: Time) {
        let last = self.last_look;
        if last.consumed >= self.requests_end || now - last.at < NEGLECTED_AFTER {
            return;
        }
        let ring = self.segment.ring();
        let consumed = self.writer.consumed(ring);
        let before = if consumed == last.consumed { last.stuck } else { 0 };
        let stuck = before.saturating_add((consumed < self.requests_end).into());
        self.last_look = Look { at: now, consumed, stuck };
        self.is_urgent &= stuck > 0;
        if stuck == if self.is_urgent { 2 } else { MESSAGE_PATIENCE } {
            (self.trust, self.distrust) = (0, true);
            if self.writer.reader_is_polling(ring) {
                self.socket.wake_peer();
            }
        }
    }

    /// Carries out a lone write or read by itself, if the reader would be slow to.
    #[inline]
    pub fn copy_directly(
        &mut self,
        qps: (u32, u32),
        wanted: (Access, Remote),
        local: Source<'_>,
    ) -> Direct {
        self.is_urgent = true;
        if self.copier.impossible || self.trust > 0 {
            self.trust = self.trust.saturating_sub(1);
            return Direct::Declined;
        }
        self.copy_unless_attentive(qps, wanted, local)
    }

    fn copy_unless_attentive(
        &mut self,
        qps: (u32, u32),
        wanted: (Access, Remote),
        local: Source<'_>,
    ) -> Direct {
        let now = system::now();
        let idle_at = Time(self.segment.idle_at.0.load(Relaxed));
        if !std::mem::take(&mut self.distrust) && now - idle_at < ATTENTIVE_FOR {
            self.trust = TRUST;
            return Direct::Declined;
        }
        let landed = self.writer.consumed(self.segment.ring()) >= self.requests_end;
        if !landed || now - self.copied_at < STREAM_GAP {
            return Direct::Declined;
        }
        let outcome =
            self.copier.copy((&self.segment.direct, &self.socket), qps, wanted, local, now);
        if outcome == Direct::Done {
            self.copied_at = system::now();
        }
        outcome
    }
}
