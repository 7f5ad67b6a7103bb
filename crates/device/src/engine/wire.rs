//! Opening the wire when an address calls for it, and keeping a shared port's steering right.

use rand::RngCore;
use verbatim_proto::{AddressVector, Medium, Path, Refusal};
use verbatim_wire::Gid;

use super::Engine;
use crate::fabric::Fabric;
use crate::port::PortSet;
use crate::{GidEntry, system};

/// The path for an address, with whatever sockets it needs. The progress thread must be running,
/// and [`Engine::after_change`] must follow.
pub fn resolve(
    port: &mut PortSet,
    fabric: &mut Fabric,
    device: usize,
    address: &AddressVector,
) -> Result<Path, Refusal> {
    let (path, from) = port.resolve(device, address)?;
    let to = path.route.destination;
    if to.is_multicast() && (port.forces_wire || !from.is_loopback) {
        fabric.udp.open_sender(&from, port.forces_wire)?;
    } else if path.medium == Medium::Wire {
        fabric.udp.check_route(&from, to)?;
        expose(fabric, &from, port.forces_wire)?;
    }
    Ok(path)
}

fn expose(fabric: &mut Fabric, on: &GidEntry, forces_wire: bool) -> Result<(), Refusal> {
    if !fabric.intake.exposed.contains(&on.gid) {
        fabric.udp.open_sender(on, forces_wire)?;
        fabric.udp.listen(on)?;
        fabric.intake.exposed.push(on.gid);
    }
    Ok(())
}

impl Engine {
    /// Takes packets from the wire on the host's addresses that `wanted` picks, loopback only under
    /// `--wire`. It fails only if none could be opened. [`Engine::after_change`] must follow.
    pub fn expose(&mut self, wanted: impl Fn(&GidEntry) -> bool) -> Result<(), Refusal> {
        let forces_wire = self.port.forces_wire;
        let entries = self.port.entries().map(|(_, entry)| entry);
        let entries = entries.filter(|entry| wanted(entry) && (forces_wire || !entry.is_loopback));
        let outcomes: Vec<_> =
            entries.map(|entry| expose(&mut self.fabric, entry, forces_wire)).collect();
        outcomes.into_iter().reduce(|first, next| next.or(first)).unwrap_or(Ok(()))
    }

    /// Receives a group from the network that `source` is on, or else the device's first, unless
    /// that is loopback. Members on this host are served either way, so a failure is only reported.
    pub fn join_on_wire(&mut self, group: Gid, source: Option<Gid>) {
        let mut entries = self.port.entries().map(|(_, entry)| entry);
        let on = entries.find(|entry| {
            source.map_or(entry.gid.is_ipv4() == group.is_ipv4(), |gid| gid == entry.gid)
        });
        if let Some(on) = on.filter(|entry| self.port.forces_wire || !entry.is_loopback)
            && let Err(refusal) = self.fabric.udp.join(group, on.interface_index)
        {
            self.reporter.say(
                "join",
                format_args!("group {} is joined on this host only: {refusal}", group.ip()),
            );
        }
    }

    /// Sends what was put off, since their queue pair may be about to go.
    pub(super) fn settle_wire(&mut self) {
        if self.fabric.udp.is_open() {
            self.fabric.udp.sender.finish(false);
            if self.fabric.udp.has_changed(&self.fabric.local) {
                self.take_census();
            }
        }
    }

    /// Takes a few tens of microseconds, unless a process that shares the port is stopped.
    #[cold]
    pub(super) fn take_census(&mut self) {
        let mut running =
            self.fabric.udp.begin_censuses(&self.fabric.local, self.random.next_u64());
        while let Some((key, mut census)) = running.pop() {
            // This process must answer too, and perhaps another that is asking at the same time.
            loop {
                let more = self.step();
                if census.collect(system::now()) {
                    break;
                }
                if !more {
                    census.wait();
                }
            }
            self.fabric.udp.conclude(key, census, &mut self.fabric.local);
        }
    }
}
