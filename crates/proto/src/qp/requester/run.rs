//! Sending a run of short messages. They are most of the traffic whose speed counts, so all that
//! they share is checked once, and the link finds their way once.

use verbatim_wire::{Header, Position, Service};

use super::Requester;
use super::transmit::{PACKET_COST, header};
use crate::adapter::Shared;
use crate::keys::Keys;
use crate::qp::send_queue::SendQueue;
use crate::qp::{Context, TURN_BYTES, psn};
use crate::{Access, Action, Full, Link, Outgoing, QpState, Region, Run, SendFlags, Source};

/// The requests from `queue.sending` on that are each one packet from one piece of memory.
struct ShortMessages<'a> {
    queue: &'a mut SendQueue,
    context: &'a Context,
    keys: &'a Keys,
}

impl Run for ShortMessages<'_> {
    #[inline(always)]
    fn send_each(self, mut send: impl FnMut(&Outgoing<'_>) -> Result<(), Full>) {
        let Self { queue, context, keys } = self;
        let (mut index, mut spent) = (queue.sending, 0);
        let mut last_region: Option<(u32, &Region)> = None;
        while index != queue.posted && spent < TURN_BYTES {
            let request = queue.requests.at(index);
            let is_short = request.end_psn - request.first_psn == 1
                && matches!(request.action, Action::Send { .. } | Action::Write { .. })
                && !request.flags.contains(SendFlags::FENCE);
            if !is_short {
                break;
            }
            let length = request.length as usize;
            let mut header =
                header(request, Service::Rc, Position::ONLY, request.first_psn, context);
            header.flags |= Header::ACK_REQUEST;
            let packet = |source| Outgoing { path: &context.path, header, source, length };
            let sent = match request.sge_count {
                Some(1) => {
                    let sge = queue.sges.first(index);
                    let region = match last_region {
                        Some((key, region)) if key == sge.key => region,
                        _ => match keys.region(sge.key) {
                            Ok(region) if region.is_present() => {
                                last_region.insert((sge.key, region)).1
                            }
                            _ => break,
                        },
                    };
                    let opened =
                        region.open(context.spec.pd, sge.address, request.length, Access::empty());
                    let Ok(span) = opened else { break };
                    send(&packet(Source::Memory(&[span])))
                }
                None => send(&packet(Source::Bytes(queue.inline.row(index, length)))),
                Some(_) => break,
            };
            if sent.is_err() {
                break;
            }
            (index, spent) = (index.wrapping_add(1), spent + length + PACKET_COST);
        }
        queue.sending = index;
    }
}

impl Requester {
    /// Sends the short messages that are next, if nothing about the connection calls for more care.
    /// Whatever stops the run, an error included, is left for the general path to find.
    /// Says whether that was all there was to send.
    #[inline(always)]
    pub fn send_run(
        &mut self,
        link: &mut impl Link,
        context: &Context,
        shared: &mut Shared,
    ) -> bool {
        let (flight, queue, dest_qp) =
            (&mut self.flight, &mut self.queue, context.attributes.dest_qp);
        let (first, next) = (queue.sending, queue.requests.at(queue.sending));
        let could_go_directly =
            queue.posted.wrapping_sub(queue.completed) == 1 && next.action.is_one_sided();
        let is_plain = context.spec.service == Service::Rc
            && context.attributes.state == QpState::ReadyToSend
            && flight.next == flight.sent
            && flight.next != flight.after_direct
            && flight.next - flight.acknowledged < psn::HALF / 2
            && !could_go_directly
            && !self.watch.is_paused()
            && !link.offer(&context.path, dest_qp).lossy;
        if is_plain {
            link.send_run(
                &context.path,
                dest_qp,
                ShortMessages { queue, context, keys: &shared.keys },
            );
            flight.next += u64::from(queue.sending.wrapping_sub(first));
            flight.sent = flight.next;
            self.watch_over(context, shared);
        }
        !self.has_output()
    }
}
