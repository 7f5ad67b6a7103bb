//! Binding, listening, and resolving addresses, routes and multicast groups.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use verbatim_proto::cm::{Binding, Error, Transport};
use verbatim_proto::{AddressVector, Refusal};
use verbatim_wire::{Gid, Route};

use super::id::Stage;
use super::{CmEventKind, CmId};
use crate::engine::{Engine, resolve};
use crate::local::{Name, Scope};
use crate::port::{GidPlace, PortSet};
use crate::system;

const HOP_LIMIT: u8 = 64;

fn wildcard_like(address: IpAddr) -> IpAddr {
    if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

fn is_wildcard(address: IpAddr) -> bool {
    address.to_canonical().is_unspecified()
}

/// What IPv6 wildcards do unless told: `net.ipv6.bindv6only`.
fn v6_only_by_default() -> bool {
    net::socket_with(AddressFamily::INET6, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
        .and_then(net::sockopt::ipv6_v6only)
        .unwrap_or(false)
}

/// The source address that the kernel's routes give for `destination`. Nothing is sent.
fn routed_source(destination: SocketAddr) -> Option<IpAddr> {
    let family = if destination.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None).ok()?;
    net::connect(&socket, &destination).ok()?;
    Some(SocketAddr::try_from(net::getsockname(&socket).ok()?).ok()?.ip())
}

impl PortSet {
    /// The place of one of the host's addresses, which may be new.
    fn place_of_address(&mut self, address: IpAddr) -> Result<GidPlace, Refusal> {
        if self.place_of(address.into()).is_none() {
            self.refresh(Duration::ZERO);
        }
        self.place_of(address.into()).ok_or(Error::NotOurAddress(address).into())
    }

    fn source_for(&self, destination: SocketAddr) -> Option<IpAddr> {
        let to = Gid::from(destination.ip());
        if self.is_local(to) {
            return Some(destination.ip());
        }
        let same_family = || self.entries().find(|(_, entry)| entry.gid.is_ipv4() == to.is_ipv4());
        // A group's members on this host need no route.
        routed_source(destination)
            .filter(|source| !source.is_unspecified())
            .or_else(|| same_family().filter(|_| to.is_multicast()).map(|(_, it)| it.gid.ip()))
    }
}

pub(super) fn address_vector(source: GidPlace, route: &Route) -> AddressVector {
    let negotiated = verbatim_proto::cm::Negotiated { route: *route, ..Default::default() };
    // An InfiniBand port reaches only this host, where the peer has the same address.
    AddressVector {
        port: source.port.number,
        dlid: source.lid.into(),
        ..negotiated.address_vector(source.index)
    }
}

impl CmId {
    /// Port 0 takes any free port.
    pub fn bind(&self, address: SocketAddr) -> Result<(), Refusal> {
        self.with(|engine| self.bind_in(engine, address, true))
    }

    fn bind_in(
        &self,
        engine: &mut Engine,
        to: SocketAddr,
        may_listen: bool,
    ) -> Result<(), Refusal> {
        let entry = self.entry(engine);
        entry.check(entry.stage == Stage::Idle, "an id that is not yet bound")?;
        let takes_ipv4 = may_listen && to.ip() == Ipv6Addr::UNSPECIFIED;
        let v6_only = entry.v6_only.unwrap_or_else(|| takes_ipv4 && v6_only_by_default());
        let (mut binding, shares) =
            (Binding { space: entry.space, address: to, v6_only }, entry.reuse_address);
        let Engine { cm, port, random, .. } = engine;
        let place = (!is_wildcard(to.ip())).then(|| port.place_of_address(to.ip())).transpose()?;
        if to.port() == 0 {
            binding = cm.ports.bind_any(self.id, binding, may_listen.then_some(port), random)?;
        } else {
            cm.ports.bind(self.id, binding, shares, port)?;
        }
        let entry = self.entry(engine);
        (entry.stage, entry.place) = (Stage::Bound, place);
        (entry.binding, entry.local) = (Some(binding), Some(binding.address));
        entry.route.source = to.ip().into();
        Ok(())
    }

    /// Starts to take requests. A backlog of 0 means the longest.
    pub fn listen(&self, backlog: usize) -> Result<(), Refusal> {
        self.with(|engine| {
            if self.entry(engine).stage == Stage::Idle {
                self.bind_in(engine, (Ipv4Addr::UNSPECIFIED, 0).into(), true)?;
            }
            let entry = self.entry(engine);
            let transport = entry.transport;
            entry.check(entry.stage == Stage::Bound, "an id that is at most bound")?;
            let held = entry.binding.ok_or(Error::NotConnected)?;
            // The option may have been set since the bind.
            let binding = Binding { v6_only: entry.v6_only.unwrap_or(held.v6_only), ..held };
            engine.cm.ports.monopolize(self.id, held, &engine.port)?;
            let (on_tcp, by_datagrams) = match self.entry(engine).place {
                Some(_) => (engine.is_stream(self.id), !engine.is_stream(self.id)),
                None => engine.port.kinds(),
            };
            if on_tcp && transport == Transport::Rc {
                engine.listen_on_tcp(self.id, binding, backlog)?;
            } else if !by_datagrams {
                return Err(Error::WrongTransport { needs: "reliably connected" }.into());
            }
            let name = Name::Listener(binding.service(), Scope::of(&binding));
            let claim = engine.fabric.local.claim(name).map_err(|errno| match errno {
                Errno::ADDRINUSE => Error::AddressInUse(binding.address).into(),
                errno => system::refusal("listen")(errno),
            })?;
            self.entry(engine).stage = Stage::Listening(claim);
            if !by_datagrams {
                return Ok(());
            }
            engine.cm.manager().listen(self.id, binding, transport, backlog)?;
            let scope = Scope::of(&binding);
            if let Err(refusal) =
                engine.expose(|entry| Scope::covering(entry.gid.ip()).contains(&scope))
            {
                let line = format_args!(
                    "rdma_listen: only this host can connect to {}: {refusal}",
                    binding.address
                );
                engine.reporter.say("listen", line);
            }
            engine.after_change();
            Ok(())
        })
    }

    /// Chooses the local address for `destination`. An event says how that went.
    pub fn resolve_address(
        &self,
        source: Option<SocketAddr>,
        destination: SocketAddr,
    ) -> Result<(), Refusal> {
        self.with(|engine| {
            if self.entry(engine).stage == Stage::Idle {
                let any = SocketAddr::new(wildcard_like(destination.ip()), 0);
                self.bind_in(engine, source.unwrap_or(any), false)?;
            }
            let entry = self.entry(engine);
            entry.check(entry.stage == Stage::Bound, "an id that is at most bound")?;
            let local = entry.local.ok_or(Error::NotConnected)?;
            if local.is_ipv4() != destination.is_ipv4() {
                return Err(Error::MixedFamilies { local, remote: destination }.into());
            }
            let found = self.find_route(engine, local, destination);
            let event =
                found.map_or_else(CmEventKind::AddressError, |()| CmEventKind::AddressResolved);
            engine.cm.raise(self.id, event);
            Ok(())
        })
    }

    fn find_route(
        &self,
        engine: &mut Engine,
        mut local: SocketAddr,
        mut remote: SocketAddr,
    ) -> Result<(), Refusal> {
        // The wildcard stands for this host.
        if is_wildcard(remote.ip()) {
            remote.set_ip(match local.ip() {
                own if !is_wildcard(own) => own,
                IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        let port = &mut engine.port;
        if remote.ip().to_canonical().is_loopback() {
            port.place_of_address(remote.ip())?;
        }
        if is_wildcard(local.ip()) {
            local.set_ip(port.source_for(remote).ok_or(Error::NoRoute(remote.ip()))?);
        }
        let place = port.place_of_address(local.ip())?;
        let wanted = Route {
            destination: remote.ip().into(),
            // Linux's choice, from which the UDP source port follows.
            flow_label: u32::from(local.port()) * 31 + u32::from(remote.port()),
            hop_limit: HOP_LIMIT,
            ..self.entry(engine).route
        };
        let address = address_vector(place, &wanted);
        let mut route = match engine.port.is_iwarp(place.port) {
            true => engine.port.resolve(place.port.device, &address)?.0.route,
            false => {
                resolve(&mut engine.port, &mut engine.fabric, place.port.device, &address)?.route
            }
        };
        engine.after_change();
        route.flow_label &= verbatim_wire::MASK_20;
        let interface = engine.port.entries().find(|(its, _)| *its == place);
        route.mtu = interface.map_or(route.mtu, |(_, entry)| entry.mtu.min(route.mtu));
        let entry = self.entry(engine);
        (entry.local, entry.remote) = (Some(local), Some(remote));
        (entry.route, entry.place) = (route, Some(place));
        entry.stage = Stage::AddressResolved;
        Ok(())
    }

    /// On RoCE the route follows from the addresses, so the event comes at once.
    pub fn resolve_route(&self) -> Result<(), Refusal> {
        self.with(|engine| {
            let entry = self.entry(engine);
            entry.check(entry.stage == Stage::AddressResolved, "rdma_resolve_addr just before")?;
            entry.stage = Stage::RouteResolved;
            engine.cm.raise(self.id, CmEventKind::RouteResolved);
            Ok(())
        })
    }

    /// Gives the address of a multicast group in an event, with `number`. To receive, attach a
    /// queue pair to it.
    pub fn join(&self, group: IpAddr, number: usize) -> Result<(), Refusal> {
        self.with(|engine| {
            let entry = self.entry(engine);
            let is_ready = matches!(entry.stage, Stage::Bound | Stage::AddressResolved);
            let needs = "a resolved address, or a bind to one that is not a wildcard";
            entry.check(is_ready && entry.place.is_some(), needs)?;
            if entry.transport != Transport::Ud {
                return Err(Error::WrongTransport { needs: "datagram" }.into());
            }
            let destination = Gid::from(group);
            if !destination.is_multicast() {
                return Err(Refusal::NotMulticast { gid: destination });
            }
            let route = Route { destination, hop_limit: HOP_LIMIT, flow_label: 0, ..entry.route };
            let place = entry.place.unwrap_or_default();
            let address = address_vector(place, &route);
            let (_, source) = engine.port.resolve(place.port.device, &address)?;
            engine.cm.group_sources.insert(destination, source.gid);
            engine.cm.raise(self.id, CmEventKind::Joined(address, number));
            Ok(())
        })
    }

    /// Withdraws the event of a join, if it is still waiting.
    pub fn leave(&self, number: usize) -> Result<(), Refusal> {
        self.with(|engine| {
            let is_its = |kind: &_| matches!(kind, CmEventKind::Joined(_, its) if *its == number);
            engine.cm.discard(self.id, is_its);
            Ok(())
        })
    }
}
