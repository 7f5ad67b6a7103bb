//! What injected faults do to ids.

use verbatim_proto::cm::{Event, EventKind, Saboteur};

use super::id::Stage;
use super::{Cm, CmEventKind};
use crate::engine::Engine;
use crate::{faults, system};

impl Cm {
    pub fn sabotage(&mut self, saboteur: Option<Saboteur>) {
        match &mut self.running {
            Some(running) => running.gsi.saboteur = saboteur,
            None => self.saboteur = saboteur,
        }
    }

    /// Says whether the event was a request that a fault has turned down.
    pub(super) fn rejects(&mut self, event: &Event) -> bool {
        let EventKind::Request { remote, .. } = event.kind else { return false };
        let fault = faults::rejection(remote);
        if fault.is_none() && !faults::is_removed() {
            return false;
        }
        let (manager, now) = (self.manager(), system::now());
        if let Some(fault) = fault {
            // If the data does not fit a datagram service's answer, destroying sends one without.
            let _ = manager.reject(now, event.id, fault.reason, &fault.data);
        }
        manager.destroy(now, event.id);
        // The answer leaves with the next round.
        self.deadline = Some(now);
        true
    }
}

impl Engine {
    /// Ends the ids that have the device, and tells each. A wildcard listener has none.
    pub(crate) fn remove_ids(&mut self) {
        let bound = self.cm.ids.iter().filter(|(_, entry)| entry.place.is_some());
        for id in bound.map(|(id, _)| *id).collect::<Vec<_>>() {
            let is_request =
                |kind: &_| matches!(kind, CmEventKind::Connection(EventKind::Request { .. }));
            self.cm.discard(id, is_request);
            self.end_id(id);
            self.cm.ids.entry(id).and_modify(|it| (it.stage, it.binding) = (Stage::Removed, None));
            self.cm.raise(id, CmEventKind::DeviceRemoved);
        }
        self.drive_cm();
    }
}
