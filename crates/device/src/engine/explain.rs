//! Telling the user why work failed, with what only the other end knows when that end is local.

use std::mem::discriminant;

use rustix::io::Errno;
use verbatim_proto::{Cause, CqId, Failure, Medium};
use verbatim_wire::Header;

use super::Engine;
use crate::fabric::{Origin, TurnedAway};
use crate::local::Name;
use crate::system;
use crate::udp::Unsent;

impl Engine {
    #[cold]
    pub(super) fn follow_up_arrivals(&mut self) {
        if let Some(address) = self.fabric.intake.to_expose.take()
            && let Err(refusal) = self.expose(|entry| entry.gid == address)
        {
            self.reporter
                .say("expose", format_args!("XRC requests from the wire are lost: {refusal}"));
        }
        self.fabric.intake.has_notes = false;
        while let Some(number) = self.fabric.intake.congested.pop() {
            self.adapter.notify_congestion(number, &mut self.fabric);
        }
        if let Some(source) = self.fabric.intake.garbled_from.take() {
            self.reporter.say("icrc", format_args!("dropped a packet from {} with a wrong ICRC; unless a fault damaged it, note that it covers addresses and ports, so RoCE cannot cross NAT or a published container port: use host networking or a routed network", source.ip()));
        }
        self.explain_turned_away();
    }

    #[cold]
    pub(super) fn explain_unsent(&mut self) {
        let Some(Unsent { route, length, errno }) = self.fabric.udp.sender.unsent.take() else {
            return;
        };
        let remedy = match errno {
            Errno::MSGSIZE => "lower path_mtu, or raise the MTU of the interface and the path",
            _ => "check the interface and the routes",
        };
        let (from, to) = (route.source.ip(), route.destination.ip());
        self.reporter.say(
            ("unsent", errno),
            format_args!(
                "could not send a packet of {length} bytes from {from} to {to}: {errno}; {remedy}"
            ),
        );
    }

    fn explain_turned_away(&mut self) {
        while let Some(TurnedAway { cause, header, origin }) = self.fabric.intake.turned_away.pop()
        {
            let is_reply =
                header.opcode.meaning().is_some_and(|(_, operation, _)| operation.is_reply());
            let reliable = header.opcode.is_reliable();
            let sender = match origin {
                Origin::Local { same_user } => same_user.then_some(header.source_qp),
                Origin::Wire => self.peer_on_this_host(header.dest_qp),
            };
            if let Some(source_qp) = sender
                && reliable
                && !is_reply
                && cause != Cause::NoReceive
            {
                self.fabric.explain(&Header { source_qp, ..header }, &self.describe(cause));
            }
            // These are part of starting, stopping and recovering; the rest are mistakes.
            let routine = matches!(
                cause,
                Cause::NoSuchQp { .. }
                    | Cause::NotReady { .. }
                    | Cause::NoReceive
                    | Cause::Injected { .. }
                    | Cause::WrongPsn { .. }
            );
            let misaddressed =
                matches!(cause, Cause::WrongSource { .. } | Cause::WrongDestination { .. });
            if misaddressed
                || !reliable && !routine && !matches!(cause, Cause::ReceiveTooSmall { .. })
            {
                let (number, why) = (header.dest_qp, self.describe(cause));
                let topic = ("dropped", discriminant(&cause));
                self.reporter
                    .say(topic, format_args!("queue pair {number:#x} dropped a packet: {why}"));
            }
        }
        self.fabric.flush();
    }

    /// The wire does not name a packet's sender, but its queue pair knows whom it is connected to.
    fn peer_on_this_host(&self, number: u32) -> Option<u32> {
        let attributes = self.adapter.query_qp(self.adapter.find_qp(number)?);
        self.port.is_local(attributes.address.dgid).then_some(attributes.dest_qp)
    }

    /// The cause, and for a GID of this host's the index that would have worked.
    fn describe(&self, cause: Cause) -> String {
        let remedy = match cause {
            Cause::WrongSource { expected, .. } => self.port.place_of(expected).zip(Some("sender")),
            Cause::WrongDestination { actual, .. } => {
                self.port.place_of(actual).zip(Some("receiver"))
            }
            _ => None,
        };
        match remedy {
            Some((place, side)) => {
                format!("{cause}: set the {side}'s grh.sgid_index to {}", place.index)
            }
            None => cause.to_string(),
        }
    }

    #[cold]
    pub(super) fn explain_failure(&mut self, failure: &Failure) {
        let (number, cause) = (failure.qp_number, failure.cause);
        let why = match (cause, &failure.explanation) {
            (Cause::NoAnswer { .. }, said) => {
                format!("{cause}: {}", self.silence(failure, said.as_deref()))
            }
            (_, Some(said)) => format!("at the peer, {said}"),
            (_, None) => cause.to_string(),
        };
        let topic = ("failed", discriminant(&cause));
        match failure.request {
            Some((id, kind, status)) => {
                let status = status.name();
                let message = format_args!(
                    "{status} for wr_id {id:#x} ({kind:?}) on queue pair {number:#x}: {why}"
                );
                self.reporter.say(topic, message);
                crate::record::error_completion(status, topic, message);
            }
            None => self.reporter.say(
                topic,
                format_args!(
                    "queue pair {number:#x} refused its peer's request and is now in ERR: {why}"
                ),
            ),
        }
    }

    /// Why a peer gave no answer.
    fn silence(&mut self, failure: &Failure, said: Option<&str>) -> String {
        let impairment = self.fabric.intake.impairment.as_mut();
        if let Some(cause) = impairment.and_then(|it| it.blame(failure.qp_number)) {
            return cause.to_string();
        }
        let (number, gid) = (failure.dest_qp, failure.path.route.destination);
        let is_gone = self.port.is_local(gid)
            && self.fabric.local.probe(Name::of_qp(number)) == Err(Errno::CONNREFUSED);
        if failure.path.medium == Medium::Wire && !is_gone && said.is_none() {
            return format!(
                "check that {gid} is up, has queue pair {number:#x} in RTR or RTS, and can get UDP port 4791"
            );
        }
        match (self.fabric.local.probe(Name::of_qp(number)), said) {
            (Err(Errno::CONNREFUSED), _) => {
                format!(
                    "no process on this host has queue pair {number:#x}; its process is gone, or dest_qp_num is wrong"
                )
            }
            (Err(errno), _) => system::refusal("reach its process")(errno).to_string(),
            (Ok(_), Some(said)) => said.to_owned(),
            (Ok(true), None) => {
                "its process is alive, but stopped or starved of CPU; raise timeout and retry_cnt"
                    .into()
            }
            (Ok(false), None) => {
                format!(
                    "its process is another user's; check that queue pair {number:#x} is in RTR or RTS, and its PSN and GIDs"
                )
            }
        }
    }

    #[cold]
    pub(super) fn explain_overrun(&self, cq: CqId) {
        let entries = self.adapter.cq_capacity(cq);
        self.reporter.say(
            "overrun",
            format_args!("IBV_EVENT_CQ_ERR: a completion queue of {entries} entries overran, and its queue pairs are now in ERR; poll it sooner, or create it with a larger cqe"),
        );
    }
}
