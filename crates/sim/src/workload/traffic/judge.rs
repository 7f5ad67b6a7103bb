//! Holding completions to what the requests should have done.

use verbatim_proto::{Action, Completion, CompletionKind, QpState, Service, Status};
use verbatim_wire::GRH_LENGTH;

use super::flow::{Flow, Request};
use super::{Traffic, peer_of};
use crate::check::{Verdict, same_data};
use crate::world::World;
use crate::{Mark, require};

impl Flow {
    /// Whether the program has given its connection a reason to break.
    fn invites_trouble(&self) -> bool {
        self.has_flaw()
            || self.target.withdrawn
            || self.attributes.rnr_retry < 7
            || self.attributes.retry_count < 7
    }

    /// Checks the bytes that a write has put in the target, unless others may have replaced them.
    fn check_written(&self, world: &World, peer_host: usize, index: usize) -> Verdict {
        let write = &self.requests[index];
        let may_come_later = |other| other > index || other < index && !self.is_reliable();
        let replaced = (self.requests.iter().enumerate()).any(|(other, it)| {
            may_come_later(other) && it.changes_target() && it.overlaps(&write.range)
        });
        if replaced {
            return Ok(());
        }
        let held = world.memories[peer_host].view(self.target.part(&write.range));
        same_data("the target of a write", &write.data, held)
    }
}

/// Whether a receive's completion and the `message` in its buffer are what `request` would give.
fn delivers(request: &Request, completion: &Completion, message: &[u8]) -> bool {
    match request.action {
        Action::Send { immediate } => {
            (completion.kind, completion.immediate) == (CompletionKind::Receive, immediate)
                && message == request.data
        }
        Action::Write { immediate, .. } => {
            (completion.kind, completion.immediate) == (CompletionKind::ReceiveWrite, immediate)
                && completion.length as usize == request.data.len()
        }
        _ => false,
    }
}

impl Traffic {
    pub(super) fn judge_send(
        &mut self,
        world: &mut World,
        end: usize,
        completion: &Completion,
    ) -> Verdict {
        let (index, status) = (completion.id as usize, completion.status);
        for passed in self.flows[end].ledger.complete(index, status)? {
            self.judge_success(world, end, passed)?;
        }
        if status == Status::Success {
            let kind = self.flows[end].requests[index].action.kind();
            require!(Status, completion.kind == kind, "a {kind:?} completed as {completion:?}");
            return self.judge_success(world, end, index);
        }
        let excused = self.excuses(world, end, index, status);
        require!(Status, excused, "request {index} of flow {end} had no reason for {status:?}");
        let flow = &mut self.flows[end];
        flow.failed = true;
        flow.release(&flow.requests[index], &mut self.programs);
        world.log.marks.note(match status {
            Status::RetryExceeded => Mark::RetryExceeded,
            Status::RnrRetryExceeded => Mark::RnrRetryExceeded,
            Status::RemoteAccess => Mark::RequestRefused,
            _ => return Ok(()),
        });
        Ok(())
    }

    fn judge_success(&mut self, world: &World, end: usize, index: usize) -> Verdict {
        self.flows[end].requests[index].succeeded = true;
        let (flow, peer) = (&self.flows[end], &self.flows[peer_of(end)]);
        let request = &flow.requests[index];
        flow.release(request, &mut self.programs);
        let unnoticed = request.flaw == Some(Status::RemoteAccess) && !flow.is_reliable();
        require!(
            Status,
            request.flaw.is_none() || unnoticed,
            "bad request {index} of flow {end} succeeded"
        );
        if !flow.is_reliable() {
            return Ok(());
        }
        require!(Order, !flow.failed, "request {index} of flow {end} succeeded after an error");
        let fetched = || world.memories[flow.host].view_all(&request.sges);
        match request.action {
            Action::Write { .. } => flow.check_written(world, peer.host, index),
            Action::Read { .. } => same_data("a read", &request.data, &fetched()),
            Action::CompareSwap { .. } | Action::FetchAdd { .. } => {
                let (actual, expected) = (fetched(), &request.data);
                require!(
                    Once,
                    actual == *expected,
                    "an atomic found {actual:x?} for {expected:x?}"
                );
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn excuses(&self, world: &World, end: usize, index: usize, status: Status) -> bool {
        let (flow, peer) = (&self.flows[end], &self.flows[peer_of(end)]);
        let peer_host = &world.hosts[peer.host];
        match status {
            // The peer's bad request breaks this end too.
            Status::Flushed => {
                flow.failed || flow.is_reliable() && (peer.has_flaw() || peer.target.withdrawn)
            }
            _ if flow.failed && flow.is_reliable() => false,
            Status::RetryExceeded => {
                let peer_broke = peer_host.adapter.query_qp(peer.qp).state == QpState::Error;
                // A refusal is said once, and a repeated read of a vanished region not at all.
                let refusal_lost =
                    !self.climate.keeps_packets && flow.has_flaw() || flow.target.withdrawn;
                self.climate.harsh
                    || flow.attributes.retry_count < 7
                    || peer_host.crashed
                    || refusal_lost
                    || peer_broke && peer.invites_trouble()
            }
            Status::RnrRetryExceeded => flow.attributes.rnr_retry < 7,
            Status::RemoteAccess if flow.target.withdrawn => true,
            _ => flow.requests[index].flaw == Some(status),
        }
    }

    pub(super) fn judge_receive(
        &mut self,
        world: &World,
        end: usize,
        completion: &Completion,
    ) -> Verdict {
        let (host, pool) = (self.flows[end].host, self.flows[end].pool);
        let buffer = self.pools[pool].complete(world, &mut self.programs[host], completion)?;
        let state = world.hosts[host].adapter.query_qp(self.flows[end].qp).state;
        let sender = &mut self.flows[peer_of(end)];
        if completion.status != Status::Success {
            let excused = completion.status == Status::Flushed
                || completion.status == Status::LocalLength && sender.has_flaw();
            require!(
                Status,
                excused && state == QpState::Error,
                "a receive in {state} gave {completion:?}"
            );
            return Ok(());
        }

        let start = if sender.service == Service::Ud { GRH_LENGTH } else { 0 };
        let message = buffer.get(start..completion.length as usize).unwrap_or(&buffer);
        let matches = |index: &usize| delivers(&sender.requests[*index], completion, message);
        let mut unseen = sender.received_up_to..sender.requests.len();
        let found = unseen.clone().find(matches).or_else(|| (0..unseen.start).rfind(matches));
        require!(Data, found.is_some(), "flow {end} received what was never sent: {completion:?}");
        let index = found.unwrap_or_default();
        if sender.is_reliable() || self.climate.keeps_order {
            require!(
                Once,
                index >= unseen.start,
                "flow {end} received message {index} again, or late"
            );
        }
        if sender.is_reliable() {
            let next = unseen.find(|index| sender.requests[*index].takes_receive());
            require!(Order, next == found, "flow {end} received message {index} before {next:?}");
        }
        (sender.received_up_to, sender.received) = (index + 1, sender.received + 1);
        if completion.kind == CompletionKind::ReceiveWrite {
            sender.check_written(world, host, index)?;
        }
        Ok(())
    }

    /// Checks a flow once nothing more will happen to it.
    pub(super) fn judge_end(&self, world: &World, end: usize) -> Verdict {
        let (flow, peer) = (&self.flows[end], &self.flows[peer_of(end)]);
        if world.hosts[flow.host].crashed {
            return Ok(());
        }
        let left = flow.left_to_post + flow.ledger.outstanding();
        require!(Progress, left == 0, "flow {end} is stuck, with {left} requests to go");
        let undisturbed =
            self.climate.keeps_packets && self.ample_receives && !flow.invites_trouble();
        if world.hosts[peer.host].crashed || !flow.is_reliable() && !undisturbed {
            return Ok(());
        }
        let sent = flow.requests.iter().filter(|it| it.succeeded && it.takes_receive()).count();
        require!(
            Once,
            flow.received >= sent,
            "{} of flow {end}'s {sent} messages arrived",
            flow.received
        );
        if flow.failed {
            return Ok(());
        }
        same_data("a target", &flow.target.model, world.memories[peer.host].view(flow.target.span))
    }
}
