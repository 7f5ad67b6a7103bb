//! The ring on which one other process sends to this one. Nothing in it is trusted.

use std::sync::atomic::Ordering::Relaxed;

use verbatim_proto::{Adapter, Incoming, Time};
use verbatim_ring::{Attention, Reader};
use verbatim_wire::{Header, Route};

use super::direct::Target;
use super::segment::{self, Label, Mapping};
use super::socket::PeerSocket;
use crate::fabric::{Delivery, Hold, Origin};
use crate::memory::RawPayload;

/// One visit takes records until they cost this much, so that replies leave in good time.
const VISIT_BYTES: usize = 64 * 1024;
const RECORD_COST: usize = 1024;

/// The writer broke the ring's rules.
pub struct Corrupt;

#[derive(Debug)]
pub struct Inbound {
    pub socket: PeerSocket,
    segment: Mapping,
    reader: Reader,
    route: Route,
    target: Option<Target>,
    hold: Hold,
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
            hold: Hold::default(),
        }
    }

    #[inline]
    pub fn has_record(&self) -> bool {
        self.reader.peek(self.segment.ring()).is_some()
    }

    pub fn is_held(&self) -> bool {
        self.hold.is_holding()
    }

    /// Delivers some records, and says whether there were any.
    #[inline(never)]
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
                    if let Some(tap) = &mut delivery.intake.tap
                        && !self.hold.is_holding()
                    {
                        tap.received_local(&packet);
                    }
                    let Some(taken) = delivery.offer(&packet, origin, &mut self.hold) else {
                        break;
                    };
                    if taken && header.has(Header::WANTS_GRANT) && delivery.intake.tap.is_none() {
                        self.grant(&header, delivery.adapter);
                    }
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

    pub fn tell_home(&self, block: u32) {
        self.segment.home.0.store(block.into(), Relaxed);
    }

    pub fn announce(&self, attention: Attention) {
        self.reader.announce(self.segment.ring(), attention);
    }

    #[inline]
    pub fn note_idle(&self, now: Time) {
        self.segment.idle_at.0.store(now.0, Relaxed);
    }
}
