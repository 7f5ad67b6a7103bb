//! Queue pair 1 as its driver sees it. It has an adapter and buffers of its own, so it takes none
//! of the program's objects and no key of the program's opens its memory.

use verbatim_wire::mad::{GSI_QKEY, GSI_QP, MAD_SIZE, Mad};
use verbatim_wire::{GRH_LENGTH, Route, parse_grh};

use crate::cm::{Datagram, datagram_change};
use crate::{
    Access, Action, Adapter, Atomic, Cause, Completion, CqId, Destination, Event, Incoming, Limits,
    Link, Medium, Memory, Path, PdId, QpCapacity, QpId, QpSpec, QpState, Refusal, Region,
    SendFlags, SendRequest, Service, Sge, Span,
};

/// Of each queue. Linux's receive queue is as deep.
pub(super) const DEPTH: usize = 512;
const SLOT: usize = GRH_LENGTH + MAD_SIZE;
const WELL_FORMED: &str = "the general services queue pair keeps within its own limits";

/// The receive buffers. Addresses are offsets.
struct Buffers(Vec<u8>);

impl Memory for Buffers {
    type Payload = [u8];

    fn place(&mut self, to: Span, from: &[u8], offset: usize) {
        self.write(to.address, &from[offset..][..to.length]);
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.0[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn update(&mut self, _: u64, _: Atomic) -> u64 {
        unreachable!("datagrams carry no atomics")
    }
}

pub(super) struct QueuePair {
    adapter: Adapter,
    buffers: Buffers,
    pd: PdId,
    cq: CqId,
    id: QpId,
    key: u32,
}

fn slot_address(number: u64) -> usize {
    (number % DEPTH as u64) as usize * SLOT
}

impl QueuePair {
    pub fn new() -> Self {
        let mut qp = Self::create().expect(WELL_FORMED);
        qp.start();
        qp
    }

    fn create() -> Result<Self, Refusal> {
        // Its one key is local, so the seed need not be secret.
        let mut adapter = Adapter::new(Limits::default(), [0; 32]);
        let (pd, cq) = (adapter.create_pd()?, adapter.create_cq(2 * DEPTH as u32)?);
        let span = Span { address: 0, length: DEPTH * SLOT };
        let key = adapter.register(Region { pd, access: Access::LOCAL_WRITE, span, iova: 0 })?;
        let capacity = QpCapacity {
            max_send_wr: DEPTH as u32,
            max_recv_wr: DEPTH as u32,
            max_inline_data: MAD_SIZE as u32,
            ..QpCapacity::default()
        };
        let (service, send_cq, receive_cq) = (Service::Ud, cq, cq);
        let spec =
            QpSpec { service, pd, send_cq, receive_cq, srq: None, capacity, signal_all: true };
        let id = adapter.create_qp(GSI_QP, spec)?;
        Ok(Self { adapter, buffers: Buffers(vec![0; span.length]), pd, cq, id, key })
    }

    fn move_to(&mut self, state: QpState) {
        let change = datagram_change(state, GSI_QKEY);
        self.adapter.modify_qp(self.id, &change, |_| Ok(Path::default())).expect(WELL_FORMED);
    }

    /// From any state to ready, with empty queues and the interrupt asked for.
    pub fn start(&mut self) {
        for state in [QpState::Reset, QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend]
        {
            self.move_to(state);
        }
        self.take_interrupt();
        self.arm();
    }

    /// Flushes both queues.
    pub fn fail(&mut self) {
        self.move_to(QpState::Error);
    }

    pub fn post_send(&mut self, number: u64, datagram: &Datagram, medium: Medium) {
        let path = Path { route: Route { mtu: MAD_SIZE as u16, ..datagram.route }, medium };
        let request = SendRequest {
            id: number,
            action: Action::Send { immediate: None },
            flags: SendFlags::SIGNALED,
            to: Some(Destination { path: &path, pd: self.pd, qp_number: GSI_QP, qkey: GSI_QKEY }),
        };
        let bytes = datagram.mad.emit();
        let mut posting = self.adapter.post(self.id);
        posting.send_inline(&request, std::iter::once(&bytes[..])).expect(WELL_FORMED);
    }

    pub fn post_receive(&mut self, number: u64) {
        let sge = Sge { address: slot_address(number) as u64, length: SLOT as u32, key: self.key };
        self.adapter.post(self.id).receive(number, &[sge]).expect(WELL_FORMED);
    }

    pub fn ring_doorbell(&mut self, link: &mut impl Link) {
        self.adapter.ring_doorbell(self.id, link);
        while self.adapter.transmit(link) {}
    }

    pub fn is_blocked(&self) -> bool {
        self.adapter.has_output()
    }

    pub fn receive(&mut self, packet: &Incoming<'_, [u8]>) -> Result<(), Cause> {
        self.adapter.receive(packet, &mut self.buffers)
    }

    /// What a completed receive holds, if it is a connection manager's message.
    pub fn received(&self, number: u64) -> Option<Datagram> {
        let (grh, bytes) = self.buffers.0[slot_address(number)..][..SLOT].split_first_chunk()?;
        Some(Datagram { route: parse_grh(grh)?, mad: Mad::parse(bytes).ok()? })
    }

    pub fn arm(&mut self) {
        self.adapter.arm(self.cq, false);
    }

    pub fn take_interrupt(&mut self) -> bool {
        let events = std::iter::from_fn(|| self.adapter.next_event());
        events.filter(|event| matches!(event, Event::Notify(_))).count() > 0
    }

    pub fn has_completions(&self) -> bool {
        self.adapter.completions_waiting(self.cq) > 0
    }

    pub fn poll(&mut self) -> Option<Completion> {
        let mut taken = None;
        self.adapter.poll(self.cq, 1, |_, completion| taken = Some(*completion)).ok()?;
        taken
    }
}
