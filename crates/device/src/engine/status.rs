//! The process's answer to `verbatim status`.

use verbatim_control::status::{
    CompletionQueue, Connection, Peer, QueuePair, REGIONS_LISTED, Rates, Region, Status,
};
use verbatim_proto::cm::{State, Summary};
use verbatim_proto::{Access, Medium, QpState, QpSurvey};

use super::Engine;
use crate::system;

impl Engine {
    pub(crate) fn status(&self) -> Status {
        let (adapter, cm) = (&self.adapter, self.cm.status());
        let program = system::without_cancellation(|| std::fs::read_to_string("/proc/self/comm"));
        let drops = self.fabric.intake.drops.iter();
        let drops = drops.map(|(reason, count)| (format!("dropped_{reason}"), *count));
        let management = [
            ("cm_sent", cm.counters.sent),
            ("cm_resent", cm.counters.resent),
            ("cm_received", cm.counters.received),
            ("cm_over_backlog", cm.counters.over_backlog),
            ("gsi_restarts", cm.gsi.restarts),
        ];
        let management = management.map(|(name, count)| (name.to_owned(), count));
        let mut queue_pairs: Vec<_> = adapter.survey_qps().map(queue_pair).collect();
        queue_pairs.sort_by_key(|qp| qp.number);
        // The null region and an implicit one cover every address, and hold nothing.
        let held = adapter
            .survey_regions()
            .filter(|region| !region.access.contains(Access::ON_DEMAND) && region.length < 1 << 60);
        let mut status = Status {
            program: program.unwrap_or_default().trim_end().into(),
            devices: self.port.device_names.clone(),
            nanoseconds: system::now().0,
            queue_pairs,
            completion_queues: (adapter.survey_cqs())
                .map(|it| CompletionQueue {
                    capacity: it.capacity,
                    unpolled: it.unpolled,
                    overran: it.overran,
                })
                .collect(),
            regions: (adapter.survey_regions().take(REGIONS_LISTED))
                .map(|it| Region {
                    bytes: it.length as u64,
                    access: it.access.to_string(),
                    unmapped: it.is_torn,
                })
                .collect(),
            region_count: adapter.survey_regions().count(),
            registered_bytes: held.map(|region| region.length as u64).sum(),
            listeners: cm.listeners.iter().map(|binding| binding.address.to_string()).collect(),
            connections: cm
                .connections
                .iter()
                .filter(|it| it.id.is_some())
                .map(connection)
                .collect(),
            counters: drops.chain(management).filter(|(_, count)| *count > 0).collect(),
            waiting: cm
                .stall
                .map(|signal| format!("its management queue pair waits for a lost {signal}")),
        };
        self.fabric.intake.streams.describe(&mut status);
        status
    }
}

fn queue_pair(qp: QpSurvey) -> QueuePair {
    let destination = qp.path.route.destination;
    let is_connected = qp.attributes.state != QpState::Reset && !destination.is_unspecified();
    QueuePair {
        number: qp.number,
        service: qp.spec.service.to_string(),
        state: qp.attributes.state.to_string(),
        peer: is_connected.then(|| Peer {
            address: destination.ip().to_string(),
            number: qp.attributes.dest_qp,
            link: if qp.path.medium == Medium::Local { "local" } else { "wire" }.into(),
        }),
        sends_outstanding: qp.sends.outstanding,
        send_depth: qp.spec.capacity.max_send_wr,
        receives_posted: qp.receives_posted,
        sends_completed: qp.sends.completed,
        receives_used: qp.receives_used,
        bytes_posted: qp.sends.bytes_posted,
        waiting: waiting(&qp),
        rates: Rates::default(),
    }
}

fn waiting(qp: &QpSurvey) -> Option<String> {
    let (sends, attributes) = (&qp.sends, &qp.attributes);
    let is_full = sends.unfreed > 0 && sends.unfreed >= qp.spec.capacity.max_send_wr;
    Some(match attributes.state {
        QpState::Error | QpState::SendError => {
            // The cause's full text may hold a key.
            let cause = <&str>::from(qp.failure?).replace('_', " ");
            format!("it failed ({cause}); the program's standard error says more")
        }
        _ if is_full && qp.unpolled_sends > 0 => {
            "its send queue is full until the program polls its completions".into()
        }
        _ if is_full => "its send queue is full of unsignalled requests; signal some".into(),
        _ if sends.outstanding == 0 => return None,
        QpState::SendDrained => {
            "it is in SQD, which holds new sends until it is back in RTS".into()
        }
        _ if qp.path.medium == Medium::Stream => {
            "the peer has yet to take its data, or to answer a read".into()
        }
        _ if sends.rnr_retries > 0 => "the peer has no receive posted".into(),
        _ => match qp.peer_said.as_ref().filter(|said| !said.to_lowercase().contains("key")) {
            Some(said) => format!("at the peer, {said}"),
            None if attributes.timeout == 0 => {
                "the peer does not answer, and a timeout of 0 waits for ever".into()
            }
            None => format!(
                "the peer does not answer; {} of {} retries are spent",
                sends.retries, attributes.retry_count
            ),
        },
    })
}

fn connection(summary: &Summary) -> Connection {
    let waiting = match summary.state {
        State::ReqSent | State::SidrSent => Some("the peer has not answered the request"),
        State::ReqReceived | State::SidrReceived => {
            Some("the program has neither accepted nor rejected it")
        }
        State::RepSent => Some("the peer has not confirmed it; it must read its events"),
        State::RepReceived => {
            Some("the program has not read the reply's event, or not called rdma_establish")
        }
        State::DreqSent => Some("the peer has not answered the disconnection"),
        State::DreqReceived => Some("the peer has disconnected, and waits for rdma_disconnect"),
        _ => None,
    };
    Connection {
        local: summary.local.to_string(),
        remote: summary.remote.to_string(),
        state: summary.state.to_string(),
        waiting: waiting.map(String::from),
    }
}
