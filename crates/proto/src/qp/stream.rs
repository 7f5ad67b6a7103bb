//! Sending on an iWARP stream, where one message ends before the next begins.

use verbatim_wire::{Gid, Route};

use super::{Broken, Qp, Turn};
use crate::adapter::Shared;
use crate::{Full, Link, Medium, Offer, Outgoing, Path, Run};

/// The path of every queue pair on a stream. Its MTU makes sequence numbers count bytes.
pub(crate) const STREAM_PATH: Path = Path {
    route: Route {
        source: Gid([0; 16]),
        destination: Gid([0; 16]),
        flow_label: 0,
        traffic_class: 0,
        hop_limit: 0,
        mtu: 1,
    },
    medium: Medium::Stream,
};

/// A link that has no room for a new message.
struct Finishing<'a, L>(&'a mut L);

impl<L: Link> Link for Finishing<'_, L> {
    fn offer(&mut self, path: &Path, dest_qp: u32) -> Offer {
        self.0.offer(path, dest_qp)
    }

    fn send(&mut self, packet: &Outgoing<'_>) -> Result<(), Full> {
        let begins = packet.header.opcode.meaning().is_some_and(|(.., position)| position.first);
        if begins { Err(Full) } else { self.0.send(packet) }
    }

    fn send_run(&mut self, _: &Path, _: u32, _: impl Run) {}
}

impl Qp {
    /// Gives requests and replies turns of whole messages.
    #[inline(never)]
    pub(super) fn transmit_on_stream(&mut self, link: &mut impl Link, shared: &mut Shared) -> Turn {
        self.alternate(link, shared).unwrap_or_else(|Broken| {
            self.responder.abandon_replies();
            self.enter_error(shared);
            Turn::Done
        })
    }

    fn alternate(&mut self, link: &mut impl Link, shared: &mut Shared) -> Result<Turn, Broken> {
        if let Some(requests) = self.unfinished() {
            let turn = self.transmit_half(requests, &mut Finishing(link), shared)?;
            if self.unfinished().is_some() {
                return Ok(turn);
            }
            self.requests_first = !requests;
        }
        for requests in [self.requests_first, !self.requests_first] {
            let turn = self.transmit_half(requests, link, shared)?;
            if turn != Turn::Done || self.unfinished().is_some() {
                self.requests_first = !requests;
                return Ok(turn);
            }
        }
        Ok(Turn::Done)
    }

    /// If a message is partly sent, whether it is a request.
    fn unfinished(&self) -> Option<bool> {
        let request = self.requester.is_in_message();
        (request || self.responder.is_in_reply()).then_some(request)
    }

    fn transmit_half(
        &mut self,
        requests: bool,
        link: &mut impl Link,
        shared: &mut Shared,
    ) -> Result<Turn, Broken> {
        if requests {
            self.requester.transmit(link, &mut self.context, shared)
        } else {
            self.responder.transmit(link, &mut self.context, shared)
        }
    }
}
