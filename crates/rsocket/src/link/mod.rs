//! A connection's queue pair and buffers, driven by the rules of [`flow`](crate::flow).

mod mappings;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::task::Waker;

use rustix::io::Errno;
use verbatim_device::{
    Access, Action, CmId, Completion, CompletionKind, CompletionQueue, Context, ProtectionDomain,
    QpCapacity, QpOptions, QpState, QueuePair, Refusal, Remote, SendFlags, SendRequest, Service,
    Sge, Status,
};
use verbatim_wire::rsocket::{Hello, Mapping, MappingCount, Message, Order, Target};

use self::mappings::{Mapped, announced};
use crate::arena::Arena;
use crate::flow::{Inflow, OFFERS, Outflow, UPDATES};
use crate::{Sizes, explained, routine};

/// Room in both queues for the messages that take no credit: updates, a shutdown and a disconnect.
const SPARE: u32 = UPDATES + 2;

/// Ids of requests. Those of other writes are the bytes that they hold in the ring.
const UPDATE: u64 = 1 << 32;
const FAREWELL: u64 = 2 << 32;
const RECEIVE: u64 = 3 << 32;

pub struct Link {
    // Dropped before the memory that its requests name.
    qp: QueuePair,
    cq: CompletionQueue,
    /// One for each connection, so that no peer can use another's keys.
    pd: ProtectionDomain,
    outbox: Arena,
    inbox: Arena,
    table: Arena,
    inline: usize,
    own: Hello,
    /// A copy of `own` until the peer has answered.
    peer: Hello,
    /// The slot of the peer's table for the next offer.
    slot: u32,
    outflow: Outflow,
    inflow: Inflow,
    mapped: Vec<Mapped>,
    has_unannounced: bool,
    /// With their slots, the newest first.
    peer_mappings: VecDeque<(u32, Mapping)>,
    farewells_in_flight: u32,
    pub is_sending: bool,
    pub is_receiving: bool,
    /// Whether the peer has gone, or the connection has failed.
    pub has_ended: bool,
    pub failure: Option<Refusal>,
}

impl Link {
    /// `waker` hears of completions after [`Link::arm`].
    pub fn new(context: &Context, id: &CmId, sizes: &Sizes, waker: Waker) -> Result<Self, Refusal> {
        let pd = context.create_pd()?;
        let capacity = QpCapacity {
            max_send_wr: sizes.send_queue + SPARE,
            max_recv_wr: sizes.receive_queue + SPARE,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: sizes.inline.max(Mapping::LENGTH as u32),
        };
        let cq = context.create_cq(capacity.max_send_wr + capacity.max_recv_wr, None, 0)?;
        cq.notify_through(waker);
        let qp = pd.create_qp(&QpOptions {
            service: Service::Rc,
            send_cq: &cq,
            receive_cq: &cq,
            srq: None,
            capacity,
            signal_all: true,
            tag: 0,
        })?;
        let open = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let slots = OFFERS as usize * Target::LENGTH + sizes.mappings as usize * Mapping::LENGTH;
        let table = Arena::new(&pd, slots, open)?;
        let inbox = Arena::new(&pd, sizes.receive_buffer as usize, open)?;
        let own = Hello {
            order: Order::NATIVE,
            credits: sizes.receive_queue as u16,
            table: table.target(0..OFFERS),
            mappings: MappingCount::at_most(sizes.mappings),
            buffer: inbox.target(0..sizes.receive_buffer / 2),
        };
        let link = Self {
            outbox: Arena::new(&pd, sizes.send_buffer as usize, Access::empty())?,
            qp,
            cq,
            pd,
            inbox,
            table,
            inline: capacity.max_inline_data as usize,
            own,
            peer: own,
            slot: 1,
            outflow: Outflow::new(sizes),
            inflow: Inflow::new(sizes),
            mapped: Vec::new(),
            has_unannounced: false,
            peer_mappings: VecDeque::new(),
            farewells_in_flight: 0,
            is_sending: true,
            is_receiving: true,
            has_ended: false,
            failure: None,
        };
        link.qp.modify(&id.qp_change(QpState::Init)?)?;
        link.post_receives(capacity.max_recv_wr)?;
        Ok(link)
    }

    /// What the peer must learn: the queue pair's number, and the private data.
    pub fn introduction(&self) -> (u32, [u8; Hello::LENGTH]) {
        (self.qp.number(), self.own.emit())
    }

    /// Takes the peer's private data, and makes the queue pair ready.
    pub fn meet(&mut self, id: &CmId, peer: Hello) -> Result<(), Refusal> {
        self.peer = peer;
        let mut first = peer.buffer;
        self.outflow.on_credit(peer.credits, |_| std::mem::take(&mut first));
        let states = [QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend];
        states.into_iter().try_for_each(|state| {
            let mut change = id.qp_change(state)?;
            change.attributes.access |= Access::REMOTE_WRITE;
            self.qp.modify(&change)
        })
    }

    pub fn arm(&self) {
        self.cq.arm(false);
    }

    fn post_receives(&self, count: u32) -> Result<(), Refusal> {
        self.qp.post_receives(|queue| (0..count).try_for_each(|_| queue.receive(RECEIVE, &[])))
    }

    /// Posts a write of `data`, which if it is long goes through `piece` of the ring.
    fn post(&mut self, id: u64, piece: Range<u32>, data: &[u8], to: Target, say: Option<Message>) {
        let remote = Remote { address: to.address, key: to.key };
        let action = Action::Write { remote, immediate: say.map(Message::emit) };
        let request = SendRequest { id, action, flags: SendFlags::empty(), to: None };
        let posted = if data.len() <= self.inline {
            self.qp.post_sends(|queue| queue.send_inline(&request, [data].into_iter()))
        } else {
            self.outbox.write(piece.start as usize, data);
            let Target { address, key, length } = self.outbox.target(piece);
            self.qp.post_sends(|queue| queue.send(&request, &[Sge { address, length, key }]))
        };
        posted.unwrap_or_else(|refusal| self.fail(refusal));
    }

    /// Posts the part of `data` that fits in `piece`, and says how much that is.
    fn post_piece(&mut self, piece: Range<u32>, data: &[u8], to: Target, is_stream: bool) -> usize {
        let length = piece.len();
        let message = is_stream.then_some(Message::Data(length as u32));
        self.post(length as u64, piece, &data[..length], to, message);
        length
    }

    fn post_to_table(&mut self, id: u64, offset: u64, entry: &[u8], message: Message) {
        let address = self.peer.table.address.wrapping_add(offset);
        self.post(id, 0..0, entry, Target { address, ..self.peer.table }, Some(message));
    }

    fn fail(&mut self, refusal: Refusal) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.failure = Some(refusal);
        }
    }

    /// Takes the completions, and sends what the peer is owed.
    pub fn pump(&mut self) {
        const BATCH: usize = 32;
        let mut batch = [const { MaybeUninit::uninit() }; BATCH];
        // At most a queueful, so that a peer who never pauses cannot keep the caller here.
        let QpCapacity { max_send_wr, max_recv_wr, .. } = *self.qp.capacity();
        for _ in (0..max_send_wr + max_recv_wr).step_by(BATCH) {
            let polled = self.cq.poll(BATCH, |index, done| {
                // The device is locked, so it is not in the middle of writing the table.
                batch[index].write((*done, announced(done, &self.own, &self.table)));
                if let Some(Message::Credit(limit)) = message_of(done) {
                    self.outflow.on_credit(limit, |slot| take_offer(&self.own, &self.table, slot));
                }
            });
            let count = polled.unwrap_or_else(|refusal| (self.fail(refusal), 0).1);
            let mut receives = 0;
            for entry in &batch[..count] {
                // SAFETY: the poll has filled in so many.
                let (done, notice) = unsafe { entry.assume_init_ref() };
                receives += u32::from(done.id == RECEIVE);
                self.on_completion(done, *notice).unwrap_or_else(|refusal| self.fail(refusal));
            }
            if receives > 0 && !self.has_ended {
                self.post_receives(receives).unwrap_or_else(|refusal| self.fail(refusal));
            }
            if count < BATCH || self.has_ended {
                break;
            }
        }
        self.send_updates();
        self.announce_mappings();
    }

    fn on_completion(&mut self, done: &Completion, notice: Option<Mapping>) -> Result<(), Refusal> {
        if done.status != Status::Success {
            return Err(routine(Errno::CONNRESET));
        }
        match done.id {
            RECEIVE if self.has_ended => {}
            RECEIVE => self.on_message(message_of(done), notice).ok_or_else(|| {
                let remedy = "it sent a message that rsockets do not allow; check what it runs";
                explained("follow the peer", Errno::PROTO, remedy)
            })?,
            UPDATE => self.inflow.on_update_sent(),
            FAREWELL => self.farewells_in_flight -= 1,
            held => self.outflow.on_written(held as u32),
        }
        Ok(())
    }

    /// `None` if the peer broke the protocol.
    fn on_message(&mut self, message: Option<Message>, notice: Option<Mapping>) -> Option<()> {
        match message? {
            Message::Data(length) => self.inflow.on_message(length).ok()?,
            Message::Mapping(slot) => {
                self.inflow.on_message(0).ok()?;
                self.peer_mappings.retain(|(other, _)| *other != slot);
                self.peer_mappings.push_front((slot, notice?));
            }
            Message::Credit(_) | Message::KeepAlive => {}
            Message::Shutdown => self.is_receiving = false,
            Message::Disconnect => self.has_ended = true,
        }
        Some(())
    }

    fn is_open(&self) -> bool {
        !self.has_ended && (self.is_sending || self.is_receiving)
    }

    fn send_updates(&mut self) {
        while self.is_open()
            && let Some(update) = self.inflow.next_update()
        {
            let offer = update.offer.map(|part| self.inbox.target(part).emit(self.peer.order));
            let place = self.peer.buffer_slot(self.slot);
            self.slot = (self.slot + u32::from(offer.is_some())) % self.peer.table.length;
            let entry = offer.as_ref().map_or(&[][..], |offer| offer);
            self.post_to_table(UPDATE, place, entry, Message::Credit(update.limit));
        }
    }

    /// Whether a receive would not wait.
    pub fn is_readable(&self) -> bool {
        self.inflow.waiting() > 0 || !self.is_receiving || self.has_ended
    }

    /// Whether a send would not wait.
    pub fn is_writable(&self) -> bool {
        self.outflow.can_send() && !self.has_unannounced || !self.is_sending || self.has_ended
    }

    /// Whether there is nothing more to send or to read.
    pub fn is_spent(&self) -> bool {
        !self.is_open() && self.inflow.waiting() == 0
    }

    /// Whether the peer has everything that was sent, or never will.
    pub fn is_flushed(&self) -> bool {
        self.has_ended || self.outflow.is_idle() && self.farewells_in_flight == 0
    }

    /// Lets `post` send pieces of `data`, given their offsets, for as long as it finds room.
    fn send_pieces(
        &mut self,
        data: &[u8],
        mut post: impl FnMut(&mut Self, usize) -> Result<Option<usize>, Refusal>,
    ) -> Result<Option<usize>, Refusal> {
        let (mut sent, mut has_looked) = (0, false);
        loop {
            let posted = match (self.is_sending, self.has_ended) {
                (false, _) => Err(routine(Errno::PIPE)),
                (_, true) => Err(self.failure.clone().unwrap_or(routine(Errno::CONNRESET))),
                _ if sent == data.len() => return Ok(Some(sent)),
                // A mapping must reach the peer before the data that speaks of it.
                _ if self.has_unannounced => Ok(None),
                _ => post(self, sent),
            };
            match posted {
                Ok(Some(length)) => (sent, has_looked) = (sent + length, false),
                _ if !std::mem::replace(&mut has_looked, true) => self.pump(),
                _ if sent > 0 => return Ok(Some(sent)),
                outcome => return outcome,
            }
        }
    }

    pub fn send(&mut self, data: &[u8]) -> Result<Option<usize>, Refusal> {
        self.send_pieces(data, |link, sent| {
            let reserved = link.outflow.reserve_data(data.len() - sent);
            Ok(reserved.map(|(piece, to)| link.post_piece(piece, &data[sent..], to, true)))
        })
    }

    /// With `peek`, leaves the data in place, and starts so many bytes into it.
    pub fn receive(
        &mut self,
        into: &mut [MaybeUninit<u8>],
        peek: Option<usize>,
    ) -> Result<Option<usize>, Refusal> {
        let skip = peek.unwrap_or(0);
        if self.inflow.waiting() < skip.saturating_add(into.len()) {
            self.pump();
        }
        let mut length = 0;
        for part in self.inflow.peek(skip, into.len()) {
            self.inbox.read(part.start, &mut into[length..][..part.len()]);
            length += part.len();
        }
        if length == 0 && !into.is_empty() {
            let is_at_end = !self.is_receiving || self.has_ended;
            return self.failure.clone().map_or(Ok(is_at_end.then_some(0)), Err);
        }
        if peek.is_none() {
            self.inflow.consume(length);
            self.send_updates();
            if self.inflow.owes_update() {
                self.pump();
            }
        }
        Ok(Some(length))
    }

    /// Stops either direction or both, and tells the peer what it needs to know.
    pub fn shut_down(&mut self, receiving: bool, sending: bool) {
        self.pump();
        let (was_open, was_sending) = (self.is_open(), self.is_sending);
        self.is_receiving &= !receiving;
        self.is_sending &= !sending;
        if was_open && (!self.is_open() || was_sending != self.is_sending) {
            let message = if self.is_open() { Message::Shutdown } else { Message::Disconnect };
            self.farewells_in_flight += 1;
            self.post_to_table(FAREWELL, 0, &[], message);
        }
    }
}

fn message_of(done: &Completion) -> Option<Message> {
    let is_write = done.status == Status::Success && done.kind == CompletionKind::ReceiveWrite;
    Message::parse(done.immediate.filter(|_| is_write)?)
}

fn take_offer(own: &Hello, table: &Arena, slot: u32) -> Target {
    let place = own.buffer_slot(slot) as usize;
    let offer = Target::parse(&table.get(place), own.order);
    table.write(place, &[0; Target::LENGTH]);
    offer
}
