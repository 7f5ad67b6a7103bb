//! The network as one host's adapter sees it.

use verbatim_proto::{
    Access, Direct, Full, Grant, Hop, Link, Memory, Offer, Outgoing, Path, Remote, Source, Span,
    Time,
};

use super::{Arena, Log, Network, Packet, Topology};
use crate::Mark;
use crate::setup::host_of;

/// What a packet's headers take on a link.
const HEADER_BYTES: usize = 64;

/// A grant, with the queue pair and the key that it is for.
pub(super) type Granted = (u32, u32, Grant);

pub(super) struct HostLink<'a> {
    pub now: Time,
    pub host: usize,
    pub network: &'a mut Network<Packet>,
    pub memories: &'a mut [Arena],
    pub grants: &'a [Vec<Granted>],
    pub log: &'a mut Log,
}

impl Link for HostLink<'_> {
    fn offer(&mut self, path: &Path, _dest_qp: u32) -> Offer {
        let hop = Hop(self.network.lane_to(host_of(path.route.destination)) as u32);
        match self.network.links.topology {
            Topology::Rings { segment, .. } => Offer { hop, segment, lossy: false },
            Topology::Switch { .. } => Offer { hop, segment: path.route.mtu.into(), lossy: true },
        }
    }

    fn send(&mut self, outgoing: &Outgoing<'_>) -> Result<(), Full> {
        let (from, to) = (self.host, host_of(outgoing.path.route.destination));
        let bytes = HEADER_BYTES + outgoing.length;
        // Acknowledgements have room of their own, though not without end.
        let needed = if outgoing.header.opcode.is_acknowledgement() { 0 } else { bytes };
        self.network
            .check_room(from, to, needed)
            .inspect_err(|_| self.log.marks.note(Mark::LinkFull))?;
        let mut packet = Packet::copy_of(outgoing, &mut self.memories[from]);
        if outgoing.length > packet.route.mtu.into() {
            assert!(!self.network.links.is_switched(), "a packet is longer than the path's MTU");
            self.log.marks.note(Mark::Train);
        }
        if self.network.links.is_switched() {
            packet = packet.on_the_wire();
        }
        self.log.say(self.now, format_args!("host {from} sends to {to}: {packet}"));
        self.network.send(self.now, (from, to), bytes, packet);
        Ok(())
    }

    fn copy_directly(
        &mut self,
        path: &Path,
        (source_qp, dest_qp): (u32, u32),
        access: Access,
        remote: Remote,
        local: Source<'_>,
    ) -> Direct {
        let (from, to) = (self.host, host_of(path.route.destination));
        let allowed =
            matches!(self.network.links.topology, Topology::Rings { direct_copies: true, .. });
        if !allowed || !self.network.lane_is_empty(from, to) {
            return Direct::Declined;
        }
        let wanted = |(qp, key, grant): &&Granted| {
            (*qp, *key, grant.source_qp) == (dest_qp, remote.key, source_qp)
        };
        let Some((.., grant)) = self.grants[to].iter().find(wanted) else {
            return Direct::NeedsGrant;
        };
        let length = match local {
            Source::Bytes(bytes) => bytes.len(),
            Source::Memory(spans) => spans.iter().map(|span| span.length).sum(),
        };
        let offset = remote.address.wrapping_sub(grant.iova);
        let room = (grant.span.length as u64).checked_sub(offset);
        if room.is_none_or(|room| room < length as u64) || !grant.access.contains(access) {
            return Direct::Declined;
        }

        let target = Span { address: grant.span.address + offset, length };
        match local {
            Source::Memory(spans) if access == Access::REMOTE_READ => {
                let data = self.memories[to].gather(Source::Memory(&[target]));
                spans.iter().fold(0, |offset, span| {
                    self.memories[from].place(*span, &data, offset);
                    offset + span.length
                });
            }
            _ => {
                let data = self.memories[from].gather(local);
                self.memories[to].place(target, &data, 0);
            }
        }
        self.log.marks.note(Mark::DirectCopy);
        self.log
            .say(self.now, format_args!("host {from} copies {length} B at host {to}: {access}"));
        Direct::Done
    }
}
