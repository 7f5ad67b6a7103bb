//! A look at the objects, for display. It holds no keys.

use super::Adapter;
use crate::{Access, Cause, Path, QpAttributes, QpSpec};

/// Counters run from the queue pair's creation or last reset, and wrap.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendSurvey {
    pub completed: u32,
    pub outstanding: u32,
    /// Slots of finished requests that no polled completion has freed.
    pub unfreed: u32,
    pub bytes_posted: u64,
    /// Time-outs, and "receiver not ready" answers, since the last progress.
    pub retries: u8,
    pub rnr_retries: u8,
}

#[derive(Clone, Debug)]
pub struct QpSurvey {
    pub number: u32,
    pub spec: QpSpec,
    pub attributes: QpAttributes,
    pub path: Path,
    pub sends: SendSurvey,
    /// Of its own queue or its shared one.
    pub receives_posted: u32,
    /// Of its own queue only.
    pub receives_used: u32,
    pub unpolled_sends: usize,
    /// What took it to an error state.
    pub failure: Option<Cause>,
    pub peer_said: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct CqSurvey {
    pub capacity: u32,
    pub unpolled: usize,
    pub overran: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct RegionSurvey {
    pub length: usize,
    pub access: Access,
    pub is_torn: bool,
}

impl Adapter {
    pub fn survey_qps(&self) -> impl Iterator<Item = QpSurvey> {
        self.numbers.values().map(|id| {
            let qp = &self.qps[id.0 as usize];
            let (context, own) = (&qp.context, qp.responder.receives());
            let receives =
                context.spec.srq.map_or(own, |id| &self.shared.srqs[id.0 as usize].queue);
            QpSurvey {
                number: context.number,
                spec: context.spec,
                attributes: context.attributes,
                path: context.path,
                sends: qp.requester.survey(),
                receives_posted: receives.count(),
                receives_used: own.taken(),
                unpolled_sends: self.completions_waiting(context.spec.send_cq),
                failure: context.failure.as_deref().copied(),
                peer_said: context.explanation.clone(),
            }
        })
    }

    pub fn survey_cqs(&self) -> impl Iterator<Item = CqSurvey> {
        self.shared.cqs.iter().map(|(_, cq)| CqSurvey {
            capacity: cq.capacity(),
            unpolled: cq.count(),
            overran: cq.overran,
        })
    }

    pub fn survey_regions(&self) -> impl Iterator<Item = RegionSurvey> {
        let regions = self.shared.keys.entries.values().filter(|entry| entry.window.is_none());
        regions.map(|entry| RegionSurvey {
            length: entry.region.span.length,
            access: entry.region.access,
            is_torn: entry.region.is_torn(),
        })
    }
}
