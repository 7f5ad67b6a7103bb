//! Passing on packets from the wire that reached the wrong one of the processes sharing the port.

use verbatim_proto::{Outgoing, Path, Source};
use verbatim_wire::mad::{GSI_QP, Mad};
use verbatim_wire::{Header, MULTICAST_QP, Route};

use super::{LocalLink, Name};
use crate::cm;

impl LocalLink {
    /// What the kernel should steer to this process. The first key stands for the process.
    pub fn steering_keys(&self) -> Vec<u32> {
        self.steered.iter().map(|(_, key)| *key).collect()
    }

    /// Changes when [`LocalLink::steering_keys`] grows.
    pub fn claims_made(&self) -> u64 {
        self.claims_made
    }

    /// The name that a packet belongs to, unless it is for this process.
    #[inline]
    pub fn owner_elsewhere(&mut self, header: &Header, payload: &[u8]) -> Option<Name> {
        let owner = match header.dest_qp {
            MULTICAST_QP => return None,
            GSI_QP => cm::owner(self, &Mad::parse(payload).ok()?.message).ok()??,
            _ => self.recipient(header),
        };
        self.steered.iter().all(|(held, _)| *held != owner).then_some(owner)
    }

    /// Says whether a process of this user holds the name.
    #[cold]
    pub fn forward(&mut self, owner: Name, route: &Route, header: &Header, payload: &[u8]) -> bool {
        let exists = self.probe(owner) == Ok(true);
        if exists && payload.len() <= super::PAYLOAD_MOST {
            let header = Header { flags: header.flags | Header::FORWARDED, ..*header };
            let path = Path { route: *route, ..Path::default() };
            let (source, length) = (Source::Bytes(payload), payload.len());
            // With no room it is lost, as it could have been on the way here.
            let _ = self.send(owner, &Outgoing { path: &path, header, source, length });
        }
        exists
    }
}
