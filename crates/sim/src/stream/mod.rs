//! Two ends of an iWARP connection, whose every byte passes through the caller's hands.

mod traffic;

use verbatim_proto::iwarp::{Connection, Event, Options, StreamMemory, Terms};
use verbatim_proto::{
    Access, Action, Adapter, Completion, CqId, Full, Hop, Link, Offer, Outgoing, Path, QpChange,
    QpId, QpState, Refusal, Remote, SendFlags, SendRequest, Service, Sge, Source,
};

pub use self::traffic::run;
use crate::pair::NUMBER;
use crate::world::{Arena, span_of};
use crate::{Dice, setup};

/// The size of each end's buffer.
pub const BUFFER: usize = 256 << 10;

impl StreamMemory for Arena {
    fn lend<T>(bytes: &[u8], to: impl FnOnce(&[u8]) -> T) -> T {
        to(bytes)
    }

    fn append(&self, source: Source<'_>, _length: usize, to: &mut Vec<u8>) {
        match source {
            Source::Bytes(bytes) => to.extend(bytes),
            Source::Memory(spans) => spans.iter().for_each(|span| to.extend(self.view(*span))),
        }
    }
}

#[derive(Debug)]
pub struct Socket {
    pub connection: Connection,
    pub memory: Arena,
    /// The most payload in a frame.
    pub segment: u32,
}

impl Link for Socket {
    fn offer(&mut self, _: &Path, _: u32) -> Offer {
        Offer { hop: Hop(0), segment: self.segment, lossy: false }
    }

    fn send(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        self.connection.send(packet, &self.memory)
    }
}

#[derive(Debug)]
pub struct End {
    pub adapter: Adapter,
    pub socket: Socket,
    cq: CqId,
    pub qp: QpId,
    /// Random bytes, registered with full access.
    pub buffer: Sge,
}

pub const TERMS: Terms =
    Terms { qp: NUMBER, responder_resources: 4, initiator_depth: 4, nearby: false };

/// An active end and a passive one, which have exchanged nothing.
pub fn ends(options: Options, dice: &mut Dice) -> Result<[End; 2], Refusal> {
    let active = Connection::initiate(options, TERMS, b"hello")?;
    let passive = Connection::await_request(Options { crc: false, ..options });
    Ok([End::new(active, dice)?, End::new(passive, dice)?])
}

/// The same, once the active end has had its reply.
pub fn connect(options: Options, dice: &mut Dice) -> Result<[End; 2], Refusal> {
    let [mut active, mut passive] = ends(options, dice)?;
    passive.hear(&active.say(usize::MAX));
    passive.socket.connection.accept(TERMS, b"welcome", &mut passive.adapter)?;
    active.hear(&passive.say(usize::MAX));
    passive.hear(&active.say(usize::MAX));
    Ok([active, passive])
}

impl End {
    fn new(connection: Connection, dice: &mut Dice) -> Result<Self, Refusal> {
        let (mut adapter, mut memory) = (setup::adapter(dice), Arena::default());
        let (pd, cq) = (adapter.create_pd()?, adapter.create_cq(1000)?);
        let span = memory.allocate(&dice.bytes(4099).repeat(BUFFER / 4096)[..BUFFER]);
        let buffer = setup::register(&mut adapter, pd, span, Access::FULL)?;
        let qp = adapter.create_qp(NUMBER, setup::spec(Service::Rc, pd, cq, None, 64))?;
        let mut change =
            QpChange { mask: verbatim_proto::AttributeMask::STATE, ..Default::default() };
        change.attributes.state = QpState::Init;
        adapter.modify_stream_qp(qp, &change)?;
        let socket = Socket { connection, memory, segment: 100 + dice.skewed(60_000) as u32 };
        Ok(Self { adapter, socket, cq, qp, buffer })
    }

    pub fn part(&self, offset: usize, length: usize) -> Sge {
        Sge { address: self.buffer.address + offset as u64, length: length as u32, ..self.buffer }
    }

    pub fn remote(&self, offset: usize) -> Remote {
        Remote { address: self.part(offset, 0).address, key: self.buffer.key }
    }

    pub fn contents(&self, sge: Sge) -> &[u8] {
        self.socket.memory.view(span_of(&sge))
    }

    pub fn post(&mut self, id: u64, action: Action, sge: Sge) -> Result<(), Refusal> {
        let request = SendRequest { id, action, flags: SendFlags::SIGNALED, to: None };
        self.adapter.post(self.qp).send(&request, &[sge])?;
        self.adapter.ring_doorbell(self.qp, &mut self.socket);
        Ok(())
    }

    /// Takes up to `most` bytes from the output, as TCP would.
    pub fn say(&mut self, most: usize) -> Vec<u8> {
        while self.adapter.transmit(&mut self.socket) {}
        let Socket { connection, memory, .. } = &mut self.socket;
        let bytes = connection.output()[..most.min(connection.output().len())].to_vec();
        connection.note_written(bytes.len());
        connection.settle(&mut self.adapter, memory);
        bytes
    }

    pub fn hear(&mut self, bytes: &[u8]) {
        self.socket.connection.receive(bytes, &mut self.adapter, &mut self.socket.memory);
    }

    pub fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.socket.connection.poll_event()).collect()
    }

    pub fn completions(&mut self) -> Result<Vec<Completion>, Refusal> {
        let mut all = Vec::new();
        self.adapter.poll(self.cq, usize::MAX, |_, completion| all.push(*completion))?;
        Ok(all)
    }
}
