//! Who listens where, and the requests that each has not yet looked at.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use rustc_hash::FxHashMap;
use verbatim_wire::mad::ServiceId;

use super::{Error, Id, Transport};

/// The longest backlog, and the default: Linux's `net.rdma_ucm.max_backlog`.
pub const BACKLOG_MAX: usize = 1024;

/// An address and port in a port space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    pub space: u16,
    pub address: SocketAddr,
    /// Whether the IPv6 wildcard leaves IPv4 alone.
    pub v6_only: bool,
}

impl Binding {
    pub fn service(&self) -> ServiceId {
        ServiceId { space: self.space, port: self.address.port() }
    }

    /// Whether it takes what is sent to its port at `address`.
    pub fn covers(&self, address: IpAddr) -> bool {
        match self.address.ip().to_canonical() {
            own if !own.is_unspecified() => own == address.to_canonical(),
            IpAddr::V4(_) => address.to_canonical().is_ipv4(),
            IpAddr::V6(_) => !self.v6_only || address.to_canonical().is_ipv6(),
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.service() == other.service()
            && (self.covers(other.address.ip()) || other.covers(self.address.ip()))
    }
}

pub(super) struct Listener {
    pub binding: Binding,
    pub transport: Transport,
    pub backlog: usize,
    pub untaken: BTreeSet<Id>,
}

#[derive(Default)]
pub(super) struct Listeners {
    by_id: FxHashMap<Id, Listener>,
    by_service: FxHashMap<ServiceId, Vec<Id>>,
}

impl Listeners {
    pub fn insert(&mut self, id: Id, listener: Listener) -> Result<(), Error> {
        let neighbours = self.by_service.entry(listener.binding.service()).or_default();
        if neighbours.iter().any(|other| self.by_id[other].binding.overlaps(&listener.binding)) {
            return Err(Error::AddressInUse(listener.binding.address));
        }
        neighbours.push(id);
        self.by_id.insert(id, listener);
        Ok(())
    }

    pub fn remove(&mut self, id: Id) -> Option<Listener> {
        let listener = self.by_id.remove(&id)?;
        let neighbours = self.by_service.get_mut(&listener.binding.service())?;
        neighbours.retain(|&other| other != id);
        if neighbours.is_empty() {
            self.by_service.remove(&listener.binding.service());
        }
        Some(listener)
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut Listener> {
        self.by_id.get_mut(&id)
    }

    pub fn find(&self, service: ServiceId, address: IpAddr) -> Option<(Id, &Listener)> {
        let neighbours = self.by_service.get(&service)?.iter().map(|id| (*id, &self.by_id[id]));
        neighbours.into_iter().find(|(_, listener)| listener.binding.covers(address))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, Binding)> {
        self.by_id.iter().map(|(&id, listener)| (id, listener.binding))
    }
}
