//! Sending what the responder owes: read data, atomic results and acknowledgements.

use verbatim_wire::{Header, Nak, Operation, Position, Syndrome};

use super::Responder;
use crate::adapter::Shared;
use crate::qp::{Broken, Context, TURN_BYTES, Turn};
use crate::{Access, Full, Link, Outgoing, QpEvent, QpState, Remote, Source};

#[derive(Clone, Copy, Debug)]
pub(super) struct Reply {
    /// Of its next packet.
    pub psn: u64,
    pub data: ReplyData,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum ReplyData {
    Read { next: Remote, left: u32, first: bool, repeated: bool },
    Atomic { original: u64 },
}

impl Responder {
    #[inline]
    pub fn has_output(&self) -> bool {
        self.sequence.acknowledgement.is_some() || !self.sequence.replies.is_empty()
    }

    /// Whether a read's data has gone out in part.
    pub fn is_in_reply(&self) -> bool {
        let oldest = self.sequence.replies.front();
        matches!(oldest, Some(Reply { data: ReplyData::Read { first: false, .. }, .. }))
    }

    /// The sequence number of the data to be sent next.
    #[inline]
    pub fn next_reply(&self) -> Option<u64> {
        self.sequence.replies.front().map(|reply| reply.psn)
    }

    #[inline(always)]
    pub(in crate::qp) fn transmit(
        &mut self,
        link: &mut impl Link,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<Turn, Broken> {
        if !self.sequence.replies.is_empty() {
            let turn = self.send_data(link, context, shared)?;
            if turn != Turn::Done {
                return Ok(turn);
            }
        }
        if self.acknowledge(link, context).is_err() {
            return Ok(Turn::Blocked(link.offer(&context.path, context.attributes.dest_qp).hop));
        }
        Ok(Turn::Done)
    }

    /// Sends the acknowledgement that is due, unless data must go before it.
    #[inline(always)]
    pub fn acknowledge(&mut self, link: &mut impl Link, context: &Context) -> Result<(), Full> {
        let sequence = &mut self.sequence;
        let Some((psn, syndrome)) = sequence.acknowledgement else { return Ok(()) };
        if sequence.replies.is_empty() {
            let header = Header {
                acknowledgement: syndrome.with_msn(sequence.msn),
                ..context.header(Operation::Acknowledge, Position::ONLY, psn)
            };
            let source = Source::Bytes(&[]);
            link.send(&Outgoing { path: &context.path, header, source, length: 0 })?;
            sequence.acknowledgement = None;
        }
        Ok(())
    }

    #[inline(never)]
    fn send_data(
        &mut self,
        link: &mut impl Link,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<Turn, Broken> {
        let offer = link.offer(&context.path, context.attributes.dest_qp);
        let acknowledgement = Syndrome::Ack.with_msn(self.sequence.msn);
        let mut spent = 0;
        while let Some(Reply { psn, data }) = self.sequence.replies.front_mut() {
            if spent >= TURN_BYTES {
                return Ok(Turn::Spent(offer.hop));
            }
            let mut send = |operation, position, source, length| {
                let header =
                    Header { acknowledgement, ..context.header(operation, position, *psn) };
                link.send(&Outgoing { path: &context.path, header, source, length })
            };
            match data {
                ReplyData::Atomic { original } => {
                    let bytes = original.to_be_bytes();
                    let operation = Operation::AtomicAcknowledge;
                    if send(operation, Position::ONLY, Source::Bytes(&bytes), 8).is_err() {
                        return Ok(Turn::Blocked(offer.hop));
                    }
                }
                ReplyData::Read { next, left, first, repeated } => {
                    let length = offer.segment.min(*left);
                    // The region may have gone since the request was checked.
                    let keys = &shared.keys;
                    let opened = keys.remote(context.holder(), *next, length, Access::REMOTE_READ);
                    let span = match opened.and_then(|span| keys.reach(next.key, span, false)) {
                        Ok(span) => [span],
                        Err(_) if *repeated || context.attributes.state == QpState::Error => {
                            self.sequence.replies.pop_front();
                            continue;
                        }
                        Err(cause) => {
                            let nak = (*psn, Syndrome::Nak(Nak::RemoteAccess));
                            self.sequence.replies.clear();
                            self.sequence.acknowledgement = Some(nak);
                            context.raise(QpEvent::AccessViolation, shared);
                            context.report(None, cause, shared);
                            return Err(Broken);
                        }
                    };
                    let position = Position { first: *first, last: length == *left };
                    let source = Source::Memory(&span[..usize::from(length > 0)]);
                    if send(Operation::ReadResponse, position, source, length as usize).is_err() {
                        return Ok(Turn::Blocked(offer.hop));
                    }
                    spent += length as usize;
                    if !position.last {
                        *psn += context.mtu().packets(length as usize);
                        next.address += u64::from(length);
                        (*left, *first) = (*left - length, false);
                        continue;
                    }
                }
            }
            self.sequence.replies.pop_front();
        }
        Ok(Turn::Done)
    }
}
