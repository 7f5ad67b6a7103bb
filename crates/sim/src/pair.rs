//! Two connected queue pairs whose every packet passes through the caller's hands.

use verbatim_proto::{
    Access, Action, Adapter, Completion, CqId, Destination, Full, Hop, Link, Offer, Outgoing, Path,
    PdId, QpAttributes, QpId, QpState, Refusal, Remote, SendFlags, SendRequest, Service, Sge, Time,
};

use crate::world::{Arena, Packet, span_of};
use crate::{Dice, setup};

/// The number of both queue pairs.
pub const NUMBER: u32 = 2;

/// The size of each side's buffer.
pub const BUFFER: usize = 256 << 10;

/// A link that keeps what it is given.
#[derive(Debug, Default)]
pub struct Capture {
    pub memory: Arena,
    pub sent: Vec<Packet>,
    /// Trains of this size on a lossless link, in place of the wire.
    pub segment: Option<u32>,
    /// How many packets it holds.
    pub room: Option<usize>,
}

impl Link for Capture {
    fn offer(&mut self, path: &Path, _dest_qp: u32) -> Offer {
        let segment = self.segment.unwrap_or(path.route.mtu.into());
        Offer { hop: Hop(0), segment, lossy: self.segment.is_none() }
    }

    fn send(&mut self, outgoing: &Outgoing<'_>) -> Result<(), Full> {
        if self.room.is_some_and(|room| self.sent.len() >= room) {
            return Err(Full);
        }
        let packet = Packet::copy_of(outgoing, &mut self.memory);
        self.sent.push(if self.segment.is_none() { packet.on_the_wire() } else { packet });
        Ok(())
    }
}

#[derive(Debug)]
pub struct Side {
    pub adapter: Adapter,
    pub link: Capture,
    pub now: Time,
    pub pd: PdId,
    pub cq: CqId,
    pub qp: QpId,
    pub path: Path,
    /// Random bytes, registered with full access.
    pub buffer: Sge,
}

/// Both ends, in RTS with the same `attributes`, on the wire.
pub fn connect(
    service: Service,
    attributes: QpAttributes,
    dice: &mut Dice,
) -> Result<[Side; 2], Refusal> {
    let mut side = |host| -> Result<Side, Refusal> {
        let (mut adapter, mut link) = (setup::adapter(dice), Capture::default());
        let (pd, cq) = (adapter.create_pd()?, adapter.create_cq(1000)?);
        let span = link.memory.allocate(&dice.bytes(4099).repeat(BUFFER / 4096)[..BUFFER]);
        let buffer = setup::register(&mut adapter, pd, span, Access::FULL)?;
        let qp = adapter.create_qp(NUMBER, setup::spec(service, pd, cq, None, 64))?;
        let path = setup::path(host, 1 - host, attributes.path_mtu);
        setup::bring_up(&mut adapter, qp, QpState::ReadyToSend, attributes, path)?;
        Ok(Side { adapter, link, now: Time(0), pd, cq, qp, path, buffer })
    };
    Ok([side(0)?, side(1)?])
}

impl Side {
    /// The start of the buffer, as the peer names it.
    pub fn remote(&self) -> Remote {
        Remote { address: self.buffer.address, key: self.buffer.key }
    }

    pub fn front(&self, length: usize) -> Sge {
        Sge { length: length as u32, ..self.buffer }
    }

    pub fn contents(&self, length: usize) -> &[u8] {
        self.link.memory.view(span_of(&self.front(length)))
    }

    /// Posts a signalled request on the first `length` bytes of the buffer.
    pub fn post(&mut self, action: Action, length: usize) -> Result<(), Refusal> {
        let to = Some(Destination {
            path: &self.path,
            pd: self.pd,
            qp_number: NUMBER,
            qkey: setup::QKEY,
        });
        let (request, sge) =
            (SendRequest { id: 0, action, flags: SendFlags::SIGNALED, to }, self.front(length));
        self.adapter.post(self.qp).send(&request, &[sge])?;
        self.adapter.ring_doorbell(self.qp, &mut self.link);
        Ok(())
    }

    pub fn post_receive(&mut self, length: usize) -> Result<(), Refusal> {
        let sge = self.front(length);
        self.adapter.post(self.qp).receive(0, &[sge])
    }

    /// Runs the timers that are due, and takes all that can be sent.
    pub fn output(&mut self) -> Vec<Packet> {
        self.adapter.advance(self.now);
        while self.adapter.transmit(&mut self.link) {}
        self.adapter.advance(self.now);
        std::mem::take(&mut self.link.sent)
    }

    /// Hands in packets, whatever becomes of them, and takes the answers.
    pub fn answer(&mut self, packets: &[Packet]) -> Vec<Packet> {
        self.adapter.set_time(self.now);
        for packet in packets {
            let _ = packet.deliver(&mut self.adapter, &mut self.link.memory);
        }
        self.output()
    }

    /// Lets time pass until a timer sends something, or none is left.
    pub fn wait(&mut self) -> Vec<Packet> {
        while let Some(deadline) = self.adapter.deadline() {
            self.now = self.now.max(deadline);
            let sent = self.output();
            if !sent.is_empty() {
                return sent;
            }
        }
        Vec::new()
    }

    pub fn completions(&mut self) -> Result<Vec<Completion>, Refusal> {
        let mut all = Vec::new();
        self.adapter.poll(self.cq, usize::MAX, |_, completion| all.push(*completion))?;
        Ok(all)
    }
}
