//! MPA's exchange: who may read how much, CRCs, markers, and who may send first.

use verbatim_wire::iwarp::{Depths, Fault, Rdmap, Ready, Segment, Setup, SetupKind};

use super::connection::{Connection, Phase};
use super::{Event, Greeting, Refused};
use crate::cm::Error;
use crate::{Adapter, Refusal};

/// librdmacm counts private data in one byte.
const PRIVATE_DATA_MOST: usize = u8::MAX as usize;

/// What the user has chosen for every connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Whether to ask for CRCs. They are used if either end asks.
    pub crc: bool,
    /// The revision of requests. A reply has its request's.
    pub revision: u8,
}

/// What this end offers on one connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub qp: u32,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    /// Whether segments may go through shared memory, if the peer says the same.
    pub nearby: bool,
}

fn checked(private_data: &[u8]) -> Result<&[u8], Error> {
    let (length, limit) = (private_data.len(), PRIVATE_DATA_MOST);
    if length > limit { Err(Error::PrivateDataTooLong { length, limit }) } else { Ok(private_data) }
}

/// A peer of revision 1 names no depths, and counts as able to do as much as `limit`.
fn greeting(setup: &Setup<'_>, limit: u8) -> Greeting {
    let depth =
        |pick: fn(Depths) -> u16| setup.depths.map_or(limit, |it| pick(it).min(limit.into()) as u8);
    let length = setup.private_data.len().min(PRIVATE_DATA_MOST);
    Greeting {
        responder_resources: depth(|it| it.outbound),
        initiator_depth: depth(|it| it.inbound),
        private_data: setup.private_data[..length].into(),
    }
}

impl Connection {
    /// The active end, with its request ready to be written.
    pub fn initiate(options: Options, terms: Terms, private_data: &[u8]) -> Result<Self, Error> {
        let mut connection = Self::new(Phase::AwaitingReply(terms), options.crc);
        let depths = Depths {
            inbound: terms.responder_resources.into(),
            outbound: terms.initiator_depth.into(),
            ready: Some(Ready { write: true, ..Ready::default() }),
        };
        let request = Setup {
            kind: SetupKind::Request,
            revision: options.revision,
            markers: false,
            crc: options.crc,
            depths: (options.revision > 1).then_some(depths),
            nearby: terms.nearby.then_some(terms.qp),
            private_data: checked(private_data)?,
        };
        request.emit(&mut connection.output);
        Ok(connection)
    }

    /// Offers shared memory in a request of which nothing has been written.
    pub fn offer_nearby(&mut self) {
        let unsent = self.output.clone();
        if let (Phase::AwaitingReply(terms), Some(request)) =
            (&mut self.phase, Setup::parse(&unsent))
        {
            terms.nearby = true;
            self.output.clear();
            Setup { nearby: Some(terms.qp), ..request }.emit(&mut self.output);
        }
    }

    /// The passive end.
    pub fn await_request(options: Options) -> Self {
        Self::new(Phase::AwaitingRequest, options.crc)
    }

    pub(super) fn take_setup(&mut self, bytes: &[u8], adapter: &mut Adapter) -> Result<(), Fault> {
        let setup = Setup::parse(bytes).ok_or(Fault::BAD_SETUP)?;
        let limit = adapter.limits().max_qp_rd_atom;
        let greeting = greeting(&setup, limit);
        self.framing.crc |= setup.crc;
        self.framing.until_marker = setup.markers.then_some(0);
        self.nearby = setup.nearby;
        let Phase::AwaitingReply(terms) = self.phase else {
            self.phase = Phase::Requested { revision: setup.revision, depths: setup.depths };
            self.events.push_back(Event::Requested(greeting));
            return Ok(());
        };
        if setup.kind == SetupKind::Rejection {
            self.end(Refused::Rejected(greeting.private_data));
            return Ok(());
        }
        let Depths { outbound, ready, .. } = setup.depths.unwrap_or_default();
        // The largest value says that the programs will agree on the depth by themselves.
        if outbound > limit.into() && outbound != 0x3fff {
            return Err(Fault::TOO_FEW_READS);
        }
        if ready.is_some_and(|ready| !ready.write) {
            return Err(Fault::NO_READY_MESSAGE);
        }
        self.open(terms, greeting.initiator_depth, adapter).map_err(|_| Fault::LOCAL_FAILURE)?;
        if ready.is_some() {
            self.say_ready();
        }
        self.may_send = true;
        self.events.push_back(Event::Established(Some(greeting)));
        Ok(())
    }

    pub(super) fn say_ready(&mut self) {
        // Some cards treat tag 0 specially, even in an empty write.
        let empty = Segment { tag: 1, ..Segment::new(Rdmap::Write, true) };
        self.framing.emit(&empty, &mut self.output, |_| ());
    }

    /// Has an initiator that hears nothing send a few more empty writes. Linux's siw sends its reply
    /// before it listens for frames, and overlooks any that come between until more arrive.
    pub fn remind_peer(&mut self) {
        self.reminders = 4;
    }

    /// Takes the queue pair to RTS, with no more reads than the peer can serve.
    fn open(&mut self, terms: Terms, served: u8, adapter: &mut Adapter) -> Result<(), Refusal> {
        let depths = (terms.responder_resources, terms.initiator_depth.min(served));
        adapter.join_stream(terms.qp, depths)?;
        self.nearby = self.nearby.filter(|_| terms.nearby);
        (self.translator.qp, self.phase) = (terms.qp, Phase::Open);
        Ok(())
    }

    /// A reply to the request, and the depths in that.
    fn reply<'a>(&self, kind: SetupKind, data: &'a [u8]) -> Result<Setup<'a>, Error> {
        let Phase::Requested { revision, depths } = self.phase else {
            let (is, needs) = ("has no request waiting, or its peer has gone", "one that waits");
            return Err(Error::OutOfOrder { is, needs });
        };
        let (crc, private_data) = (self.framing.crc, checked(data)?);
        Ok(Setup { kind, revision, markers: false, crc, depths, nearby: None, private_data })
    }

    pub fn accept(
        &mut self,
        terms: Terms,
        private_data: &[u8],
        adapter: &mut Adapter,
    ) -> Result<(), Refusal> {
        let mut reply = self.reply(SetupKind::Acceptance, private_data)?;
        let served = reply.depths.map_or(u8::MAX, |it| it.inbound.min(u8::MAX.into()) as u8);
        self.open(terms, served, adapter)?;
        if let Some(depths) = &mut reply.depths {
            depths.inbound = terms.responder_resources.into();
            depths.outbound = terms.initiator_depth.min(served).into();
            // An empty send would use up one of the program's receives.
            depths.ready = depths.ready.map(|offered| {
                let read = offered.read && !offered.write;
                Ready { send: false, write: !read, read }
            });
            self.awaits_empty_write = depths.ready.is_some_and(|ready| ready.write);
        }
        reply.nearby = self.nearby.map(|_| terms.qp);
        reply.emit(&mut self.output);
        self.events.push_back(Event::Established(None));
        Ok(())
    }

    pub fn reject(&mut self, private_data: &[u8]) -> Result<(), Error> {
        self.reply(SetupKind::Rejection, private_data)?.emit(&mut self.output);
        self.end(Refused::Closed);
        Ok(())
    }
}
