//! Ports, arbitrated within the process by a table and across the host by names.
//!
//! A chosen port has a name of its own. Ephemeral ports come in blocks with one name each, and get
//! their own only if they listen.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::OwnedFd;

use rand::Rng;
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbatim_proto::Refusal;
use verbatim_proto::cm::{Binding, Error, Id};
use verbatim_wire::mad::ServiceId;

use crate::local::{Name, Prober, Scope};
use crate::port::PortSet;
use crate::system;

const BLOCK_SIZE: u16 = u128::BITS as u16;
/// Ports 32768 to 65535.
const BLOCKS: Range<u16> = 256..512;

struct Holder {
    id: Id,
    binding: Binding,
    /// Whether others that say the same may have the address too.
    shares: bool,
    /// Keeps other processes away.
    mark: Option<OwnedFd>,
    is_ephemeral: bool,
}

struct Block {
    /// A bit for each port.
    taken: u128,
    /// Ports go round in turn, so that a new connection rarely looks like the last.
    next: u32,
    _mark: OwnedFd,
}

#[derive(Default)]
pub struct Ports {
    holders: FxHashMap<ServiceId, Vec<Holder>>,
    blocks: BTreeMap<u16, Block>,
    /// The blocks that have a port free.
    open: Vec<u16>,
}

fn in_use(binding: &Binding) -> Refusal {
    Error::AddressInUse(binding.address).into()
}

fn mark(name: Name) -> Result<Option<OwnedFd>, Refusal> {
    match name.mark() {
        Err(Errno::ADDRINUSE) => Ok(None),
        marked => marked.map(Some).map_err(system::refusal("claim a port")),
    }
}

/// Whether a binding that overlaps this one is marked. `own` is a mark to pass over.
fn is_marked(binding: &Binding, own: Option<Scope>, port: &PortSet) -> Result<bool, Refusal> {
    let scope = Scope::of(binding);
    let mut scopes = Vec::new();
    if let Scope::Address(address) = scope {
        scopes.extend(Scope::covering(address));
    } else {
        let wildcards = [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];
        let addresses = port.entries().map(|(_, entry)| entry.gid.ip()).chain(wildcards);
        scopes.extend(addresses.filter(|ip| binding.covers(*ip)).flat_map(Scope::covering));
    }
    scopes.sort_unstable();
    scopes.dedup();
    let prober = Prober::new().map_err(system::refusal("claim a port"))?;
    let mut others = scopes.into_iter().filter(|scope| Some(*scope) != own);
    Ok(others.any(|scope| prober.is_marked(Name::Port(binding.service(), scope))))
}

/// Marks first and looks second, so of two processes that race at least one sees the other.
fn claim(binding: &Binding, port: &PortSet) -> Result<OwnedFd, Refusal> {
    let scope = Scope::of(binding);
    match mark(Name::Port(binding.service(), scope))? {
        Some(mark) if !is_marked(binding, Some(scope), port)? => Ok(mark),
        _ => Err(in_use(binding)),
    }
}

impl Ports {
    fn rivals(&self, binding: Binding) -> impl Iterator<Item = &Holder> {
        let holders = self.holders.get(&binding.service()).into_iter().flatten();
        holders.filter(move |holder| holder.binding.overlaps(&binding))
    }

    fn hold(&mut self, holder: Holder) {
        let holders = self.holders.entry(holder.binding.service()).or_default();
        holders.reserve_exact(1);
        holders.push(holder);
    }

    /// Takes the port that `binding` names.
    pub fn bind(
        &mut self,
        id: Id,
        binding: Binding,
        shares: bool,
        port: &PortSet,
    ) -> Result<(), Refusal> {
        if self.rivals(binding).any(|rival| !(shares && rival.shares))
            || shares && is_marked(&binding, None, port)?
        {
            return Err(in_use(&binding));
        }
        let mark = if shares { None } else { Some(claim(&binding, port)?) };
        self.hold(Holder { id, binding, shares, mark, is_ephemeral: false });
        Ok(())
    }

    /// Takes any port. For one that `may_listen`, those chosen by other processes are avoided.
    pub fn bind_any(
        &mut self,
        id: Id,
        wanted: Binding,
        may_listen: Option<&PortSet>,
        random: &mut impl Rng,
    ) -> Result<Binding, Refusal> {
        let mut passed_over = Vec::new();
        let found = loop {
            let number = match self.take_ephemeral(random) {
                Ok(Some(number)) => number,
                // An outgoing connection's port is only a label, so it can be anyone's.
                Ok(None) if may_listen.is_none() => {
                    let number = random.random_range(BLOCKS.start * BLOCK_SIZE..=u16::MAX);
                    break Ok(with_port(wanted, number));
                }
                Ok(None) => break Err(Error::NoPortLeft.into()),
                Err(refusal) => break Err(refusal),
            };
            let binding = with_port(wanted, number);
            let marked = may_listen.map_or(Ok(false), |port| is_marked(&binding, None, port));
            if self.rivals(binding).next().is_none() && marked == Ok(false) {
                self.hold(Holder { id, binding, shares: false, mark: None, is_ephemeral: true });
                break Ok(binding);
            }
            passed_over.push(number);
            if let Err(refusal) = marked {
                break Err(refusal);
            }
        };
        passed_over.into_iter().for_each(|number| self.give_back(number));
        found
    }

    /// Makes an id's port its own across the host, as a listener's must be.
    pub fn monopolize(&mut self, id: Id, binding: Binding, port: &PortSet) -> Result<(), Refusal> {
        if self.rivals(binding).any(|rival| rival.id != id) {
            return Err(in_use(&binding));
        }
        let mut holders = self.holders.get_mut(&binding.service()).into_iter().flatten();
        if let Some(holder) = holders.find(|holder| holder.id == id && holder.mark.is_none()) {
            (holder.mark, holder.shares) = (Some(claim(&binding, port)?), false);
        }
        Ok(())
    }

    pub fn release(&mut self, id: Id, binding: Binding) {
        let Some(holders) = self.holders.get_mut(&binding.service()) else { return };
        let Some(index) = holders.iter().position(|holder| holder.id == id) else { return };
        let holder = holders.swap_remove(index);
        if holders.is_empty() {
            self.holders.remove(&binding.service());
        }
        if holder.is_ephemeral {
            self.give_back(binding.address.port());
        }
    }

    fn take_ephemeral(&mut self, random: &mut impl Rng) -> Result<Option<u16>, Refusal> {
        if self.open.is_empty() {
            self.claim_block(random)?;
        }
        let open = self.open.last().and_then(|&index| Some((index, self.blocks.get_mut(&index)?)));
        let Some((index, block)) = open else { return Ok(None) };
        let bit = (block.next + block.taken.rotate_right(block.next).trailing_ones()) % u128::BITS;
        (block.taken, block.next) = (block.taken | 1 << bit, bit + 1);
        if block.taken == u128::MAX {
            self.open.pop();
        }
        Ok(Some(index * BLOCK_SIZE + bit as u16))
    }

    fn claim_block(&mut self, random: &mut impl Rng) -> Result<(), Refusal> {
        let start = random.random_range(BLOCKS);
        for index in (start..BLOCKS.end).chain(BLOCKS.start..start) {
            if !self.blocks.contains_key(&index)
                && let Some(mark) = mark(Name::Ports(index))?
            {
                self.blocks.insert(index, Block { taken: 0, next: 0, _mark: mark });
                self.open.push(index);
                break;
            }
        }
        Ok(())
    }

    fn give_back(&mut self, number: u16) {
        let index = number / BLOCK_SIZE;
        let Some(block) = self.blocks.get_mut(&index) else { return };
        if block.taken == u128::MAX {
            self.open.push(index);
        }
        block.taken &= !(1 << (number % BLOCK_SIZE));
        // One is kept for the next connection.
        if block.taken == 0 && self.open.len() > 1 {
            self.blocks.remove(&index);
            self.open.retain(|open| *open != index);
        }
    }
}

fn with_port(binding: Binding, port: u16) -> Binding {
    let mut address: SocketAddr = binding.address;
    address.set_port(port);
    Binding { address, ..binding }
}
