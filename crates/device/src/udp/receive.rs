//! Reading the sockets on port 4791. Nothing in a packet is trusted.

use std::time::Duration;

use verbatim_capture::Envelope;
use verbatim_proto::{Incoming, Time};
use verbatim_wire::{Header, ICRC_LENGTH, Icrc, MULTICAST_QP, Route};

use super::UdpLink;
use super::census::Probe;
use super::socket::{Arrival, UdpSocket};
use crate::fabric::{Delivery, Hold, Origin};
use crate::local::LocalLink;
use crate::memory::RawPayload;
use crate::reactor::Token;
use crate::system;

const BUFFER_BYTES: usize = 1 << 16;

/// In a stream, one visit reads until it has this much, so that few acknowledgements are sent.
const VISIT_BYTES: usize = 128 * 1024;
const READ_COST: usize = 4096;

/// Looking at a socket takes a system call, so one that is silent this long is left to the thread.
const BUSY_FOR: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Receiver {
    pub socket: UdpSocket,
    /// When it last had a packet, if that was recently enough to look at it on each step.
    pub busy_at: Option<Time>,
    /// Whether the progress thread is woken for it.
    pub watched: bool,
    /// Whether the last visit found something.
    pub streaming: bool,
}

/// What the last read brought, and how far it has been delivered.
#[derive(Debug, Default)]
pub(super) struct Inbox {
    buffer: Vec<u8>,
    /// The receiver's key, the arrival, and the offset of its next packet.
    unread: Option<(usize, Arrival, usize)>,
    hold: Hold,
}

/// Splits a packet whose ICRC is right. A group's socket leads only to the group's members.
#[inline]
fn parse<'a>(packet: &'a [u8], route: &Route) -> Option<(Header, &'a [u8])> {
    let parsed = Header::parse(&packet[..packet.len() - ICRC_LENGTH]).ok();
    parsed
        .filter(|(header, _)| (header.dest_qp == MULTICAST_QP) == route.destination.is_multicast())
}

impl UdpLink {
    /// Delivers some of what has arrived, and says whether there was any.
    #[inline]
    pub fn receive(&mut self, delivery: &mut Delivery<'_>, local: &mut LocalLink) -> bool {
        !self.busy.is_empty() && self.receive_busy(delivery, local)
    }

    fn receive_busy(&mut self, delivery: &mut Delivery<'_>, local: &mut LocalLink) -> bool {
        let mut any = self.inbox.unread.is_some();
        if any && !self.deliver_unread(delivery, local) {
            return false;
        }
        self.inbox.buffer.resize(BUFFER_BYTES, 0);
        for index in 0..self.busy.len() {
            let (key, mut spent) = (self.busy[index], 0);
            while spent < VISIT_BYTES
                && let Ok(arrival) = self.receivers[key].socket.receive(&mut self.inbox.buffer)
            {
                let now = system::now();
                delivery.adapter.set_time(now);
                self.receivers[key].busy_at = Some(now);
                self.inbox.unread = Some((key, arrival, 0));
                if !self.deliver_unread(delivery, local) {
                    return true;
                }
                spent += arrival.length + READ_COST;
                // A lone packet is not kept waiting for a second look.
                if !self.receivers[key].streaming {
                    break;
                }
            }
            self.receivers[key].streaming = spent > 0;
            any |= spent > 0;
        }
        if !any {
            self.sender.note_idle();
        }
        any
    }

    /// False if a packet must wait for a receive to be posted.
    fn deliver_unread(&mut self, delivery: &mut Delivery<'_>, local: &mut LocalLink) -> bool {
        let Some((key, arrival, mut offset)) = self.inbox.unread.take() else { return true };
        let Arrival { route, source_port, length, segment } = arrival;
        if route.source == route.destination
            && let Some(probe) = Probe::parse(&self.inbox.buffer[..length.min(segment)])
        {
            self.answer(key, &probe, source_port, local);
            return true;
        }
        let (mut usual, mut guess) = (None, 0);
        while offset < length {
            let packet = &mut self.inbox.buffer[offset..length.min(offset + segment)];
            let outer = || Icrc::new(&route, source_port, packet.len());
            let icrc =
                if packet.len() == segment { *usual.get_or_insert_with(outer) } else { outer() };
            let identification = icrc.check(guess, packet);
            guess = identification.unwrap_or(guess).wrapping_add(1);
            let parsed = identification.map(|_| parse(packet, &route));
            let owner = match &parsed {
                Some(Some((header, payload))) => local.owner_elsewhere(header, payload),
                _ => None,
            };
            if let (Some(owner), Some(Some((header, payload)))) = (owner, &parsed)
                && local.forward(owner, &route, header, payload)
            {
                // The kernel steers by queue pair, which for XRC is the best it can do.
                self.misdelivered |= !header.opcode.is_xrc_request();
                offset += segment;
                continue;
            }
            if let Some(tap) = &mut delivery.intake.tap
                && !self.inbox.hold.is_holding()
            {
                let identification = identification.unwrap_or_default();
                tap.received_from_wire(
                    Envelope { route: &route, source_port, identification },
                    packet,
                );
            }
            match parsed {
                None => delivery.drop_garbled(route.source),
                Some(None) => delivery.count_from_wire("malformed"),
                Some(Some(_)) if owner.is_some() => delivery.count_from_wire("no_such_qp"),
                Some(Some((header, payload))) => {
                    // SAFETY: the buffer outlives the delivery.
                    let raw = unsafe { RawPayload::new(payload.as_ptr(), payload.len()) };
                    let packet = Incoming { route: &route, header: &header, payload: &raw };
                    if delivery.offer(&packet, Origin::Wire, &mut self.inbox.hold).is_none() {
                        self.inbox.unread = Some((key, arrival, offset));
                        return false;
                    }
                }
            }
            offset += segment;
        }
        true
    }

    /// Whether each step looks at a socket.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Whether the last step found packets.
    pub fn is_streaming(&self) -> bool {
        self.busy.iter().any(|key| self.receivers[*key].streaming)
    }

    /// The progress thread found a socket readable.
    pub fn on_readable(&mut self, key: u32) {
        if let Some(receiver) = self.receivers.get_mut(key as usize)
            && receiver.busy_at.replace(system::now()).is_none()
        {
            self.busy.push(key as usize);
        }
    }

    /// Leaves silent sockets to the thread. While someone `polls` the busy ones, they wake nobody.
    pub fn review(&mut self, polls: bool, now: Time) {
        self.polled = polls;
        let (receivers, held) = (&mut self.receivers, self.inbox.unread.is_some());
        self.busy.retain(|&key| {
            let receiver = &mut receivers[key];
            // One that was not read to the end would raise no new event.
            let finished = !held && !receiver.streaming;
            let busy = receiver.busy_at.take_if(|at| finished && now - *at > BUSY_FOR).is_none();
            let watch = !(busy && polls);
            if let Some(reactor) = self.reactor.as_ref().filter(|_| watch != receiver.watched) {
                receiver.watched =
                    watch && reactor.watch_edges(&receiver.socket, Token::Udp(key as u32)).is_ok();
                if !watch {
                    reactor.unwatch(&receiver.socket);
                }
            }
            busy
        });
    }

    /// Whether something is left over that no wake-up will announce.
    pub fn needs_tick(&self) -> bool {
        self.inbox.unread.is_some() || self.sender.has_output()
    }

    pub(super) fn close(&mut self, key: usize) {
        let receiver = self.receivers.remove(key);
        self.reactor.iter().for_each(|reactor| reactor.unwatch(&receiver.socket));
        self.busy.retain(|busy| *busy != key);
        self.inbox.unread.take_if(|(unread, ..)| *unread == key);
    }
}
