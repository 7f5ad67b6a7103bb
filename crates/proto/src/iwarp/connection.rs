//! One end of a stream, from its first byte to its last.

use std::collections::VecDeque;
use std::mem::take;

use verbatim_wire::iwarp::{Depths, Fault, Framing, Rdmap, Segment, Setup, Terminate};

use super::inbound::Ending;
use super::translator::Translator;
use super::{Carry, Event, PATIENCE, Refused, StreamMemory, Terms};
use crate::{Adapter, Full, Outgoing, Payload, Source, Time};

/// Segments are taken until this much waits to be written.
const BATCH: usize = 192 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    AwaitingRequest,
    Requested {
        revision: u8,
        depths: Option<Depths>,
    },
    AwaitingReply(Terms),
    Open,
    /// The last bytes are on their way, and whatever arrives is ignored.
    Closing,
    Over,
}

#[derive(Debug)]
pub struct Connection {
    pub(super) phase: Phase,
    pub(super) framing: Framing,
    pub(super) translator: Translator,
    pub(super) events: VecDeque<Event>,
    pub(super) output: Vec<u8>,
    /// How much of `output` has been written.
    written: usize,
    /// The start of a frame whose end has yet to arrive.
    partial: Vec<u8>,
    pub(super) nearby: Option<u32>,
    /// The passive end sends nothing until it has had a segment.
    pub(super) may_send: bool,
    pub(super) awaits_empty_write: bool,
    /// How many more ticks may repeat the ready message, while the peer has sent no frame.
    pub(super) reminders: u8,
    /// What it is to be terminated for, when it is next settled.
    doom: Option<Fault>,
    /// When [`Connection::on_tick`] first found the peer silent.
    silent_since: Option<Time>,
}

impl Connection {
    pub(super) fn new(phase: Phase, crc: bool) -> Self {
        Self {
            phase,
            framing: Framing { crc, until_marker: None },
            translator: Translator::default(),
            events: VecDeque::new(),
            output: Vec::new(),
            written: 0,
            partial: Vec::new(),
            nearby: None,
            may_send: false,
            awaits_empty_write: false,
            doom: None,
            reminders: 0,
            silent_since: None,
        }
    }

    /// The queue pair, while the connection is open.
    pub fn qp(&self) -> Option<u32> {
        (self.phase == Phase::Open).then_some(self.translator.qp)
    }

    /// The peer's queue pair, if it has offered shared memory and this end has not declined.
    pub fn nearby(&self) -> Option<u32> {
        self.nearby
    }

    /// Whether the stream should be shut for writing once the output has gone.
    pub fn is_closing(&self) -> bool {
        self.phase == Phase::Closing
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// Its state, and what it waits for if that is not routine.
    pub fn describe(&self) -> (&'static str, Option<&'static str>) {
        match self.phase {
            Phase::AwaitingRequest => ("opening", Some("the peer has sent no MPA request")),
            Phase::Requested { .. } => {
                ("requested", Some("the program has neither accepted nor rejected it"))
            }
            Phase::AwaitingReply(_) => ("opening", Some("the peer has not answered the request")),
            Phase::Open if !self.may_send => {
                ("established", Some("on iWARP the end that connected must send first"))
            }
            Phase::Open => ("established", None),
            Phase::Closing | Phase::Over => ("closing", None),
        }
    }

    /// The bytes held for this connection.
    pub fn buffered(&self) -> usize {
        self.output.len() + self.partial.len()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// What is to be written to the stream next.
    pub fn output(&self) -> &[u8] {
        &self.output[self.written..]
    }

    pub fn note_written(&mut self, count: usize) {
        self.written += count;
        if self.written == self.output.len() {
            self.output.clear();
            self.written = 0;
        }
    }

    /// Takes a packet of the queue pair's into the output.
    pub fn send(&mut self, packet: &Outgoing<'_>, memory: &impl StreamMemory) -> Result<(), Full> {
        // Once a write has fallen short, the output must empty for its requests to complete.
        if self.written > 0 || self.output.len() >= BATCH {
            return Err(Full);
        }
        let (mut framing, mut output) = (self.framing, take(&mut self.output));
        let sent = self.send_by(packet, &mut |segment, source: Source<'_>, length| {
            framing.emit(&segment, &mut output, |to| memory.append(source, length, to));
            Ok(())
        });
        (self.framing, self.output) = (framing, output);
        sent
    }

    /// Sends a packet of the queue pair's by another way than the stream.
    pub fn send_by(&mut self, packet: &Outgoing<'_>, carry: &mut impl Carry) -> Result<(), Full> {
        match self.phase {
            Phase::Open if self.may_send && self.doom.is_none() => {
                self.translator.send(packet, carry)
            }
            Phase::Open => Err(Full),
            _ => Ok(()),
        }
    }

    /// Completes what has left the process, and closes if the queue pair has stopped.
    pub fn settle(&mut self, adapter: &mut Adapter, memory: &mut impl StreamMemory) {
        let Some(qp) = self.qp() else { return };
        if self.output.is_empty() {
            self.translator.taken = self.translator.sent.psn;
        }
        self.translator.acknowledge(self.translator.taken, adapter, memory);
        if let Some(fault) = self.doom {
            self.abort(fault, adapter);
        } else if !adapter.is_on_stream(qp) {
            self.close(adapter);
        }
    }

    /// Takes bytes from the stream.
    pub fn receive<M: StreamMemory>(
        &mut self,
        mut bytes: &[u8],
        adapter: &mut Adapter,
        memory: &mut M,
    ) {
        // A trickle of bytes must not keep an opening or a closing going for ever.
        if self.phase == Phase::Open {
            (self.silent_since, self.reminders) = (None, 0);
        }
        while !bytes.is_empty() && !matches!(self.phase, Phase::Closing | Phase::Over) {
            if let Err(fault) = self.take_piece(&mut bytes, adapter, memory) {
                self.terminate(fault.into(), None, adapter);
            }
        }
    }

    /// The length of the frame that starts with `bytes`, as far as they tell.
    fn frame_length(&self, bytes: &[u8]) -> Result<usize, Fault> {
        match self.phase {
            Phase::Open => Ok(Framing::length(bytes)),
            Phase::Requested { .. } => Err(Fault::BAD_SETUP),
            phase => Setup::length(bytes, phase == Phase::AwaitingRequest),
        }
    }

    /// Takes a frame from the front of `bytes`, or a part of one.
    fn take_piece<M: StreamMemory>(
        &mut self,
        bytes: &mut &[u8],
        adapter: &mut Adapter,
        memory: &mut M,
    ) -> Result<(), Fault> {
        if self.partial.is_empty()
            && let Some(frame) = bytes.split_off(..self.frame_length(bytes)?)
        {
            return self.take_frame(frame, adapter, memory);
        }
        let missing = self.frame_length(&self.partial)? - self.partial.len();
        let piece = bytes.split_off(..missing.min(bytes.len())).unwrap_or_default();
        self.partial.extend_from_slice(piece);
        if self.partial.len() == self.frame_length(&self.partial)? {
            let frame = take(&mut self.partial);
            self.take_frame(&frame, adapter, memory)?;
            self.partial = frame;
            self.partial.clear();
        }
        Ok(())
    }

    fn take_frame<M: StreamMemory>(
        &mut self,
        bytes: &[u8],
        adapter: &mut Adapter,
        memory: &mut M,
    ) -> Result<(), Fault> {
        if self.phase != Phase::Open {
            self.silent_since = None;
            return self.take_setup(bytes, adapter);
        }
        let frame = self.framing.parse(bytes)?;
        let is_empty_write =
            frame.payload.is_empty() && frame.segment.meaning() == Ok(Rdmap::Write);
        self.may_send = true;
        // Segments in shared memory can overtake it, so it must leave no trace.
        if !(take(&mut self.awaits_empty_write) && is_empty_write) {
            M::lend(frame.payload, |it| self.receive_segment(&frame.segment, it, adapter, memory));
        }
        Ok(())
    }

    /// Takes a segment that came by another way than the stream.
    pub fn receive_segment<M: StreamMemory>(
        &mut self,
        segment: &Segment,
        payload: &M::Payload,
        adapter: &mut Adapter,
        memory: &mut M,
    ) {
        self.may_send = true;
        if self.phase == Phase::Open
            && let Err(ending) = self.translator.receive(segment, payload, adapter, memory)
        {
            self.translator.acknowledge(self.translator.taken, adapter, memory);
            self.terminate(ending, Some((*segment, payload.length())), adapter);
        }
    }

    /// As [`Connection::abort`], for a caller in the middle of the adapter's work.
    pub fn doom(&mut self, fault: Fault) {
        self.doom.get_or_insert(fault);
    }

    /// Ends the connection because of `fault`, and tells the peer.
    pub fn abort(&mut self, fault: Fault, adapter: &mut Adapter) {
        if !matches!(self.phase, Phase::Closing | Phase::Over) {
            self.terminate(fault.into(), None, adapter);
        }
    }

    fn terminate(&mut self, why: Ending, culprit: Option<(Segment, usize)>, adapter: &mut Adapter) {
        let (fault, by_peer, cause) = match why {
            Ending::Here(fault, cause) => (fault, false, cause),
            Ending::AtPeer(fault) => (fault, true, None),
        };
        // Before its reply, the passive end has no frames in which to say why.
        if !by_peer && matches!(self.phase, Phase::Open | Phase::AwaitingReply(_)) {
            let segment = Segment { sequence: 1, ..Segment::new(Rdmap::Terminate, true) };
            let message = Terminate { fault, culprit }.emit();
            self.framing.emit(&segment, &mut self.output, |to| to.extend(message));
        }
        self.events.push_back(Event::Terminated { fault, by_peer, cause });
        self.qp().into_iter().for_each(|qp| adapter.leave_stream(qp, true));
        self.end(Refused::Invalid);
    }

    /// Closes in good order, in any phase.
    pub fn close(&mut self, adapter: &mut Adapter) {
        self.qp().into_iter().for_each(|qp| adapter.leave_stream(qp, false));
        self.end(Refused::Closed);
    }

    /// `why` is for an initiator that has had no reply.
    pub(super) fn end(&mut self, why: Refused) {
        match self.phase {
            Phase::Closing | Phase::Over => return,
            Phase::Open => self.events.push_back(Event::Closed),
            Phase::AwaitingReply(_) => self.events.push_back(Event::Refused(why)),
            Phase::AwaitingRequest | Phase::Requested { .. } => {}
        }
        (self.phase, self.silent_since, self.partial) = (Phase::Closing, None, Vec::new());
    }

    /// Nothing more will arrive. The driver may still try to write the output.
    pub fn on_end_of_stream(&mut self, adapter: &mut Adapter) {
        if self.phase == Phase::Open && !self.partial.is_empty() {
            self.abort(Fault::STREAM_LOST, adapter);
        }
        self.close(adapter);
        self.phase = Phase::Over;
    }

    /// Whether the peer owes bytes, so that [`Connection::on_tick`] should be called now and then.
    pub fn is_waiting(&self) -> bool {
        match self.phase {
            Phase::Open => !self.partial.is_empty() || self.reminders > 0,
            Phase::Requested { .. } | Phase::Over => false,
            _ => true,
        }
    }

    /// Gives up on a peer that has been silent for [`PATIENCE`].
    pub fn on_tick(&mut self, now: Time, adapter: &mut Adapter) {
        if self.phase == Phase::Open && self.reminders > 0 {
            self.reminders -= 1;
            if self.translator.sent.offset == 0 {
                self.say_ready();
            }
        } else if self.is_waiting() && now - *self.silent_since.get_or_insert(now) >= PATIENCE {
            if self.phase != Phase::Open {
                self.end(Refused::TimedOut);
            }
            self.on_end_of_stream(adapter);
        }
    }
}
