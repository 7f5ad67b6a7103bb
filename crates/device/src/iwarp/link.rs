//! Streams at the seam: a queue pair's packets out, and records from the rings in.

use verbatim_proto::iwarp::StreamMemory;
use verbatim_proto::{Full, Hop, Incoming, Offer, Outgoing, Source};
use verbatim_wire::iwarp::{Fault, Segment};

use crate::fabric::{Delivery, Fabric};
use crate::faults::StreamFate;
use crate::local::{BLOCK_BITS, Name, PAYLOAD_MOST};
use crate::memory::{self, ProgramMemory, RawPayload};
use crate::system;

impl StreamMemory for ProgramMemory {
    #[inline]
    fn lend<T>(bytes: &[u8], to: impl FnOnce(&RawPayload) -> T) -> T {
        // SAFETY: the bytes outlast the call, and no payload is kept.
        to(&unsafe { RawPayload::new(bytes.as_ptr(), bytes.len()) })
    }

    #[inline]
    fn append(&self, source: Source<'_>, length: usize, to: &mut Vec<u8>) {
        to.reserve(length);
        // SAFETY: there is room for `length` more bytes, and `gather` fills them.
        unsafe {
            memory::gather(source, to.as_mut_ptr().add(to.len()), length);
            to.set_len(to.len() + length);
        }
    }
}

impl Fabric {
    /// Each stream is a hop of its own, since one that must wait may share its ring with others.
    #[inline(never)]
    pub fn offer_on_stream(&self, qp: u32) -> Offer {
        let streams = &self.intake.streams;
        let segment = streams.by_qp.get(&qp).map(|key| streams.table[*key].segment);
        let hop = Hop(1 << (32 - BLOCK_BITS + 8) | qp);
        Offer { hop, segment: segment.unwrap_or(PAYLOAD_MOST as u32), lossy: false }
    }

    #[inline(never)]
    pub fn send_on_stream(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        let (streams, qp) = (&mut self.intake.streams, packet.header.source_qp);
        let Some(&key) = streams.by_qp.get(&qp) else { return Ok(()) };
        let stream = &mut streams.table[key];
        if let Some(impairment) = self.intake.impairment.as_mut().filter(|it| it.is_lossy) {
            let until = match stream.delayed_until {
                Some(until) => until,
                None => match impairment.judge_on_stream(&packet.header, stream.remote.ip()) {
                    StreamFate::Wait(until) => until,
                    StreamFate::End(fault) => {
                        stream.connection.doom(fault);
                        streams.make_due(key);
                        return Err(Full);
                    }
                },
            };
            stream.delayed_until = Some(until);
            if system::now() < until {
                return Err(Full);
            }
        }
        match stream.ring() {
            None => stream.connection.send(packet, &ProgramMemory)?,
            Some(peer) => {
                let mut carry = |segment: Segment, source: Source<'_>, length| {
                    let (path, header) = (packet.path, segment.to_record(qp, peer));
                    self.local.send(Name::of_qp(peer), &Outgoing { path, header, source, length })
                };
                stream.connection.send_by(packet, &mut carry)?;
            }
        }
        stream.delayed_until = None;
        streams.make_due(key);
        Ok(())
    }
}

impl Delivery<'_> {
    /// Takes a segment from a ring. Says whether it was for a connection with its sender.
    pub fn take_segment(&mut self, packet: &Incoming<'_, RawPayload>) -> bool {
        let (streams, header) = (&mut self.intake.streams, packet.header);
        let is_its = |key: &usize| streams.table[*key].ring() == Some(header.source_qp);
        let Some(key) = streams.by_qp.get(&header.dest_qp).copied().filter(is_its) else {
            return false;
        };
        let (connection, segment) =
            (&mut streams.table[key].connection, Segment::of_record(header));
        connection.receive_segment(&segment, packet.payload, self.adapter, &mut ProgramMemory);
        if connection.qp().is_none() {
            streams.make_due(key);
        }
        true
    }
}

impl super::Streams {
    /// Ends the connection of a queue pair that has failed, if it has one. Says whether it has.
    pub fn note_failure(&mut self, qp: u32) -> bool {
        let Some(&key) = self.by_qp.get(&qp) else { return false };
        self.table[key].connection.doom(Fault::LOCAL_FAILURE);
        self.make_due(key);
        true
    }
}
