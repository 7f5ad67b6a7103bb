//! The ring on which one other process sends to this one. Nothing in it is trusted.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use verbatim_proto::{Adapter, Cause, Incoming, Time};
use verbatim_ring::{Attention, Reader};
use verbatim_wire::{Header, Route};

use super::direct::Target;
use super::segment::{self, Label, Mapping};
use super::socket::PeerSocket;
use crate::fabric::{Delivery, Origin};
use crate::memory::RawPayload;
use crate::system;

/// One visit takes records until they cost this much, so that replies leave in good time.
const VISIT_BYTES: usize = 64 * 1024;
const RECORD_COST: usize = 1024;

/// With this many completions unpolled, a program that has no receive posted is merely behind.
const BEHIND: usize = 8;

/// An unreliable packet waits this long for such a program, as a lossless fabric would make it.
/// Then it is dropped, and the ring's other queue pairs go undisturbed for `RESPITE`.
const HOLD: Duration = Duration::from_millis(100);
const RESPITE: Duration = Duration::from_secs(2);

/// The writer broke the ring's rules.
pub struct Corrupt;

#[derive(Debug)]
pub struct Inbound {
    pub socket: PeerSocket,
    segment: Mapping,
    reader: Reader,
    route: Route,
    target: Option<Target>,
    /// Since when the next record has been waiting for a receive.
    held_since: Option<Time>,
    no_hold_before: Time,
}

impl Inbound {
    pub fn new(socket: PeerSocket, segment: Mapping, cookie: u64) -> Self {
        let target = socket.same_user.then(|| Target::new(&segment.direct, cookie));
        Self {
            socket,
            segment,
            reader: Reader::default(),
            route: Route::default(),
            target,
            held_since: None,
            no_hold_before: Time::default(),
        }
    }

    #[inline]
    pub fn has_record(&self) -> bool {
        self.reader.peek(self.segment.ring()).is_some()
    }

    pub fn is_held(&self) -> bool {
        self.held_since.is_some()
    }

    /// Delivers some records, and says whether there were any.
    #[inline]
    pub fn visit(&mut self, delivery: &mut Delivery<'_>) -> Result<bool, Corrupt> {
        let mut spent = 0;
        while let Some(label) = self.reader.peek(self.segment.ring()) {
            let label = Label::unpack(label).ok_or(Corrupt)?;
            let record = self.reader.record(self.segment.ring(), label.lines()).ok_or(Corrupt)?;
            match label {
                Label::Route => self.route = segment::load(record),
                Label::Packet { length } => {
                    let header: Header = segment::load(record);
                    // SAFETY: the record covers the payload, and stays mapped for this visit.
                    let payload =
                        unsafe { RawPayload::new(segment::payload(record, length), length) };
                    let packet =
                        Incoming { route: &self.route, header: &header, payload: &payload };
                    let origin = Origin::Local { same_user: self.socket.same_user };
                    match delivery.deliver(&packet, origin) {
                        Ok(()) if header.has(Header::WANTS_GRANT) => {
                            self.grant(&header, delivery.adapter)
                        }
                        Ok(()) => {}
                        Err(cause) if self.holds(&cause, &header, delivery.adapter) => break,
                        Err(cause) => delivery.turn_away(cause, &header, origin),
                    }
                    self.held_since = None;
                    spent += length;
                }
            }
            self.reader.advance(label.lines());
            spent += RECORD_COST;
            if spent >= VISIT_BYTES {
                break;
            }
            if label.lines() > 64 {
                self.release();
            }
        }
        if spent > 0 {
            self.release();
        }
        Ok(spent > 0)
    }

    #[inline]
    fn release(&self) {
        if self.reader.release(self.segment.ring()) {
            self.socket.wake_peer();
        }
    }

    #[cold]
    fn holds(&mut self, cause: &Cause, header: &Header, adapter: &Adapter) -> bool {
        let unreliable = *cause == Cause::NoReceive && !header.opcode.is_reliable();
        if !unreliable || adapter.receive_backlog(header.dest_qp) < BEHIND {
            return false;
        }
        let now = system::now();
        if now - *self.held_since.get_or_insert(now) > HOLD {
            self.no_hold_before = now + RESPITE;
        }
        now >= self.no_hold_before
    }

    #[cold]
    fn grant(&mut self, header: &Header, adapter: &mut Adapter) {
        if let Some(target) = &mut self.target
            && let Some(grant) = adapter.grant(header.dest_qp, header.key)
        {
            target.grant(&self.segment.direct, &self.socket, header.dest_qp, header.key, grant);
        }
    }

    pub fn revoke(&mut self) {
        if let Some(target) = &mut self.target {
            target.revoke(&self.segment.direct, &self.socket);
        }
    }

    pub fn announce(&self, attention: Attention) {
        self.reader.announce(self.segment.ring(), attention);
    }

    #[inline]
    pub fn note_idle(&self, now: Time) {
        self.segment.idle_at.0.store(now.0, Relaxed);
    }
}
