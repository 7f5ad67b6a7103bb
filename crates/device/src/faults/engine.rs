//! Faults of the device itself, and keeping an engine in step with the process's faults.

use std::net::SocketAddr;

use verbatim_control::{Request, Response};
use verbatim_fault::{Fault, Kind, Occasion, What, request_name};
use verbatim_proto::cm::{Saboteur, Signal};
use verbatim_proto::{Path, QpId, Sabotage, Time};
use verbatim_wire::mad::GSI_QP;

use super::{Impairment, choose, may_be_set, with};
use crate::engine::Engine;
use crate::fabric::Delivery;
use crate::reactor::{Alarm, Token};
use crate::{DeviceEvent, system};

fn loses(signal: Signal, qp: Option<u32>) -> bool {
    choose(&Occasion { qp, ..What::Signal(signal).into() }).is_some()
}

impl Engine {
    pub(crate) fn change_faults(&mut self, request: &Request) -> Response {
        let changed = match request {
            Request::AddFaults { specs, seed } => super::add(specs, *seed),
            Request::ClearFaults { names } => Ok(super::clear(names)),
            _ => Ok(super::list()),
        };
        self.follow_faults();
        changed.map_or_else(Response::Refused, Response::Faults)
    }

    /// Catches up with the faults that have been set, have started or have ended.
    pub(crate) fn follow_faults(&mut self) {
        if !may_be_set() || self.fabric.intake.impairment.is_none() && !self.impair() {
            return;
        }
        let Some(impairment) = self.fabric.intake.impairment.as_deref_mut() else { return };
        let before = (impairment.is_lossy, impairment.is_port_down, impairment.is_removed);
        with(|faults, now| {
            let mut kinds = faults.injector.faults().iter().map(|armed| armed.fault.kind);
            impairment.is_lossy |= kinds.any(|it| it.is_for_packets() || it == Kind::PortDown);
            impairment.is_port_down = match impairment.is_port_down {
                true => faults.injector.is_on(now, |fault| fault.kind == Kind::PortDown),
                false => faults.enter(Kind::PortDown, now),
            };
            impairment.is_removed = faults.is_removed(now);
            impairment.release(|held| !faults.injector.is_on(now, |fault| fault.text == held.text));
            impairment.alarm.reset();
            impairment.alarm.by(faults.injector.next_change(now));
        });
        let (is_lossy, is_down, is_removed) =
            (impairment.is_lossy, impairment.is_port_down, impairment.is_removed);
        if is_lossy && !before.0 {
            self.fabric.local.revoke();
        }
        if is_down != before.1 && !is_removed {
            let event = if is_down { DeviceEvent::PortDown } else { DeviceEvent::PortUp };
            for (key, events) in &mut self.sinks.contexts {
                let ports = self.sinks.port_counts.get(&key).copied().unwrap_or_default();
                (1..=ports).for_each(|port| events.push(event(port)));
            }
        }
        if is_removed && !before.2 {
            self.remove_device();
        }
        self.release_kept_packets();
    }

    fn impair(&mut self) -> bool {
        match self.duty.reactor().map(|reactor| Alarm::new(reactor, Token::Faults)) {
            None => return false,
            Some(Ok(alarm)) => {
                self.fabric.intake.impairment = Some(Box::new(Impairment::new(alarm)))
            }
            Some(Err(errno)) => {
                let refusal = system::refusal("create the timer that faults need")(errno);
                self.reporter.say("faults", format_args!("{refusal}"));
                return false;
            }
        }
        let saboteur: Saboteur = Box::new(|signal| loses(signal, Some(GSI_QP)));
        self.cm.sabotage(Some(saboteur));
        true
    }

    fn release_kept_packets(&mut self) {
        let now = system::now();
        self.adapter.set_time(now);
        self.fabric.send_kept(now);
        let (adapter, cm, xrc) = (&mut self.adapter, &mut self.cm, &mut self.xrc);
        Delivery { adapter, cm, xrc, intake: &mut self.fabric.intake }.deliver_kept(now);
        if self.cm.has_input {
            self.drive_cm();
        }
        self.after_change();
    }

    /// Sends delayed packets ahead of their time, since nothing will once the device has closed.
    pub(crate) fn send_delayed_packets(&mut self) {
        if self.fabric.intake.impairment.is_some() {
            self.fabric.send_kept(Time(u64::MAX));
            self.after_change();
        }
    }

    /// As Linux does: queue pairs go without completing anything, and peers are disconnected.
    fn remove_device(&mut self) {
        self.sinks.contexts.iter_mut().for_each(|(_, events)| events.push(DeviceEvent::Removed));
        self.sinks.qps.keys().for_each(|qp| self.adapter.disown_qp(*qp));
        self.fabric.local.revoke();
        self.sinks.channels.iter_mut().for_each(|(_, channel)| channel.signal());
        self.remove_ids();
    }

    /// Lets the faults at a queue pair's new requests. Says whether its doorbell is heard.
    #[cold]
    pub(crate) fn hears_doorbell(&mut self, qp: QpId) -> bool {
        let number = Some(self.adapter.qp_number(qp));
        self.adapter.sabotage_new_requests(qp, |kind, is_signaled, path: &Path| {
            let (packet, peer) = (request_name(kind), Some(path.route.destination.ip()));
            match choose(&Occasion { what: What::Request, qp: number, packet, peer }) {
                Some(fault) => Some(Sabotage::Fail(fault.status)),
                None => {
                    (is_signaled && loses(Signal::Completion, number)).then_some(Sabotage::Silence)
                }
            }
        });
        !loses(Signal::Doorbell, number)
    }

    /// Whether the event of a completion queue of the program's is lost.
    pub(crate) fn loses_interrupt(&self) -> bool {
        self.fabric.intake.impairment.is_some() && loses(Signal::Interrupt, None)
    }
}

/// The fault that turns down a connection request from `peer`.
pub fn rejection(peer: SocketAddr) -> Option<std::sync::Arc<Fault>> {
    let occasion = Occasion { peer: Some(peer.ip()), ..What::ConnectionRequest.into() };
    may_be_set().then(|| choose(&occasion))?
}
