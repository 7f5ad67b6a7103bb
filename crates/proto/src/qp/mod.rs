//! A queue pair: its state, and the requester and responder that work for it.

mod psn;
mod requester;
mod responder;
mod send_queue;
mod stream;

use verbatim_wire::{Header, MASK_24, Opcode, Operation, Position, Route, Service};

pub use self::requester::Sabotage;
pub(crate) use self::requester::{Data, Requester};
pub(crate) use self::responder::Responder;
pub(crate) use self::stream::STREAM_PATH;
use crate::adapter::Shared;
use crate::{
    AsyncEvent, AttributeMask, Cause, CompletionKind, Event, Failure, Hop, Incoming, Link, Memory,
    Path, PdId, QpAttributes, QpEvent, QpSpec, QpState, Refusal, Status, Time,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QpId(pub u32);

/// The default partition, the only one.
pub(crate) const PKEY: u16 = 0xffff;

/// A turn ends after this many payload bytes.
const TURN_BYTES: usize = 64 * 1024;

/// How a turn at sending ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// Nothing more can be sent until a post, a reply or a timer.
    Done,
    Spent(Hop),
    Blocked(Hop),
}

/// What the requester and the responder both go by.
#[derive(Debug)]
pub(crate) struct Context {
    pub id: QpId,
    pub number: u32,
    pub spec: QpSpec,
    pub attributes: QpAttributes,
    pub path: Path,
    /// Whether a peer may be copying directly on this connection.
    pub granted: bool,
    /// What the peer last said about a request that it turned away.
    pub explanation: Option<String>,
    /// The last that was reported since a reset.
    pub failure: Option<Box<Cause>>,
}

/// The connection broke, and the queue pair must enter the error state.
pub(crate) struct Broken;

impl Context {
    #[inline]
    fn mtu(&self) -> psn::Mtu {
        psn::Mtu::new(self.attributes.path_mtu)
    }

    #[inline]
    fn is_reliable(&self) -> bool {
        self.spec.service.is_reliable()
    }

    #[inline]
    pub fn is_stream(&self) -> bool {
        self.path.medium == crate::Medium::Stream
    }

    /// What a key is checked against.
    #[inline]
    fn holder(&self) -> (PdId, QpId) {
        (self.spec.pd, self.id)
    }

    #[inline(always)]
    pub fn header(&self, operation: Operation, position: Position, psn: u64) -> Header {
        Header {
            opcode: Opcode::new(self.spec.service, operation, position),
            pkey: PKEY,
            dest_qp: self.attributes.dest_qp,
            source_qp: self.number,
            psn: psn as u32 & MASK_24,
            ..Header::default()
        }
    }

    fn raise(&self, event: QpEvent, shared: &mut Shared) {
        shared.events.push_back(Event::Async(AsyncEvent::Qp(self.id, event)));
    }

    #[cold]
    fn report(
        &mut self,
        request: Option<(u64, CompletionKind, Status)>,
        cause: Cause,
        shared: &mut Shared,
    ) {
        self.failure = Some(Box::new(cause));
        let from_peer = matches!(cause, Cause::Refused | Cause::NoAnswer { .. });
        shared.events.push_back(Event::Failed(Box::new(Failure {
            qp_number: self.number,
            request,
            cause,
            explanation: self.explanation.take().filter(|_| from_peer),
            path: self.path,
            dest_qp: self.attributes.dest_qp,
        })));
    }

    pub fn revoke(&mut self, shared: &mut Shared) {
        if std::mem::take(&mut self.granted) {
            shared.events.push_back(Event::Revoke);
        }
    }

    /// Whether a packet is meant for this queue pair as it stands.
    #[inline(always)]
    fn admit(&self, service: Service, route: &Route, header: &Header) -> Result<(), Cause> {
        let (attributes, own) = (&self.attributes, &self.path.route);
        if service != self.spec.service {
            return Err(Cause::WrongService { packet: service, qp: self.spec.service });
        }
        if !attributes.state.receives() {
            return Err(Cause::NotReady { number: self.number, state: attributes.state });
        }
        if header.pkey | 0x8000 != PKEY {
            return Err(Cause::WrongPkey { pkey: header.pkey });
        }
        if service == Service::Ud {
            let matches = header.key == attributes.qkey;
            return if matches { Ok(()) } else { Err(Cause::WrongQkey { qkey: header.key }) };
        }
        if header.source_qp != attributes.dest_qp && header.source_qp != 0 {
            return Err(Cause::WrongPeer {
                actual: header.source_qp,
                expected: attributes.dest_qp,
            });
        }
        if route.source != own.destination {
            return Err(Cause::WrongSource { actual: route.source, expected: own.destination });
        }
        if route.destination != own.source {
            return Err(Cause::WrongDestination {
                actual: route.destination,
                expected: own.source,
            });
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Qp {
    pub context: Context,
    pub requester: Requester,
    pub responder: Responder,
    /// Whether it is in the adapter's list of those with something new to send.
    pub touched: bool,
    /// Whether it waits for a turn.
    pub queued: bool,
    /// Whether replies had the last room on the link. A long read must not keep it from requests.
    requests_first: bool,
    /// Its entry in the adapter's timers.
    pub deadline: Option<Time>,
    /// The multicast groups that it is attached to.
    pub groups: usize,
}

impl Qp {
    pub fn new(id: QpId, number: u32, spec: QpSpec, epoch: u32) -> Result<Self, Refusal> {
        Ok(Self {
            requester: Requester::new(&spec, epoch)?,
            responder: Responder::new(&spec)?,
            context: Context {
                id,
                number,
                spec,
                attributes: QpAttributes::default(),
                path: Path::default(),
                granted: false,
                explanation: None,
                failure: None,
            },
            touched: false,
            queued: false,
            requests_first: false,
            deadline: None,
            groups: 0,
        })
    }

    pub fn query(&self) -> QpAttributes {
        let attributes = self.context.attributes;
        QpAttributes {
            current_state: attributes.state,
            draining: attributes.state == QpState::SendDrained && self.requester.is_draining(),
            sq_psn: self.requester.next_psn(),
            rq_psn: self.responder.expected_psn(),
            ..attributes
        }
    }

    /// Takes on attributes that have passed their checks.
    pub fn modify(
        &mut self,
        mask: AttributeMask,
        attributes: QpAttributes,
        path: Option<Path>,
        shared: &mut Shared,
    ) {
        let before = self.context.attributes.state;
        self.context.revoke(shared);
        self.context.attributes = attributes;
        if let Some(path) = path {
            self.context.path = path;
            self.context.path.route.mtu = attributes.path_mtu;
        }
        if mask.contains(AttributeMask::RQ_PSN) {
            self.responder.start(attributes.rq_psn);
        }
        if mask.contains(AttributeMask::SQ_PSN) {
            self.requester.start(attributes.sq_psn);
        }
        match attributes.state {
            QpState::Reset => {
                self.context.attributes = QpAttributes::default();
                (self.context.explanation, self.context.failure) = (None, None);
                if self.requester.has_bound_windows() {
                    shared.keys.unbind_from_qp(self.context.id);
                }
                self.requester.reset(shared.next_epoch());
                self.responder.reset();
            }
            QpState::Error if before != QpState::Error => {
                self.responder.abandon_replies();
                self.enter_error(shared);
            }
            _ => self.requester.note_drained(&mut self.context, shared),
        }
    }

    #[cold]
    pub fn enter_error(&mut self, shared: &mut Shared) {
        self.context.attributes.state = QpState::Error;
        self.context.revoke(shared);
        self.requester.flush(&self.context, shared);
        self.responder.flush(&self.context, shared);
        if self.context.spec.srq.is_some() && self.context.spec.service != Service::Xrc {
            self.context.raise(QpEvent::LastReceive, shared);
        }
    }

    /// Enters the error state for a reason that no completion reports.
    pub fn fail(&mut self, shared: &mut Shared) {
        if !matches!(self.context.attributes.state, QpState::Reset | QpState::Error) {
            self.context.raise(QpEvent::Fatal, shared);
            self.enter_error(shared);
        }
    }

    #[inline(always)]
    pub fn receive<M: Memory>(
        &mut self,
        (service, operation, position): (Service, Operation, Position),
        packet: &Incoming<'_, M::Payload>,
        memory: &mut M,
        shared: &mut Shared,
    ) -> Result<(), Cause> {
        self.context.admit(service, packet.route, packet.header)?;
        let context = &mut self.context;
        if operation.is_reply() {
            if self.requester.reply(operation, packet, memory, context, shared).is_err() {
                self.enter_error(shared);
            }
            return Ok(());
        }
        let Err(violation) =
            self.responder.request(operation, position, packet, memory, context, shared)
        else {
            return Ok(());
        };
        if self.responder.turn_away(&violation, context, shared).is_err() {
            self.enter_error(shared);
        }
        Err(violation.cause)
    }

    /// Sends replies, then requests, for one turn.
    #[inline]
    pub fn transmit(&mut self, link: &mut impl Link, shared: &mut Shared) -> Turn {
        let mut replies = Turn::Done;
        if self.responder.has_output() {
            if self.context.is_stream() {
                return self.transmit_on_stream(link, shared);
            }
            if self.requests_first
                && let Some(blocked) = self.let_requests_pass(link, shared)
            {
                return blocked;
            }
            let owed = self.responder.next_reply();
            replies = match self.responder.transmit(link, &mut self.context, shared) {
                Ok(turn) => turn,
                Err(Broken) => {
                    self.enter_error(shared);
                    return self.transmit(link, shared);
                }
            };
            self.requests_first = replies != Turn::Done && self.responder.next_reply() != owed;
        }
        match self.requester.transmit(link, &mut self.context, shared) {
            Ok(Turn::Done) => replies,
            Ok(unfinished) => unfinished,
            Err(Broken) => {
                self.enter_error(shared);
                replies
            }
        }
    }

    /// Gives requests the next room on the link. Returns their turn while they still wait for it.
    #[cold]
    fn let_requests_pass(&mut self, link: &mut impl Link, shared: &mut Shared) -> Option<Turn> {
        let before = self.requester.position();
        match self.requester.transmit(link, &mut self.context, shared) {
            Ok(turn @ Turn::Blocked(_)) if self.requester.position() == before => {
                return Some(turn);
            }
            Ok(_) => {}
            Err(Broken) => self.enter_error(shared),
        }
        self.requests_first = false;
        None
    }

    /// Runs the requester's timer, and says when to run it next.
    pub fn on_timer(&mut self, shared: &mut Shared) -> Option<Time> {
        self.requester.on_timer(&mut self.context, shared).unwrap_or_else(|Broken| {
            self.enter_error(shared);
            None
        })
    }
}
