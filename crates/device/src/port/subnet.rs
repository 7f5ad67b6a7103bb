//! The InfiniBand subnet of one host. It has no manager: ports take LIDs from 1 up, in the order of
//! the settings, and a port's own GID follows from its LID.

use verbatim_proto::{AddressVector, Refusal};
use verbatim_wire::{Gid, LID_MOST, Lid, MTU_MAX, Route};

use super::GidEntry;

fn gid_of(lid: Lid) -> Gid {
    // The default subnet prefix, and a locally administered GUID.
    Gid([0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x02, 0x76, 0x62, 0xff, 0xfe, 0, 0, lid])
}

/// A port's own GID, and then the host's `addresses`, by which the connection manager knows it.
pub fn entries(lid: Lid, addresses: Vec<GidEntry>) -> Vec<GidEntry> {
    let own = GidEntry { gid: gid_of(lid), ..GidEntry::default() };
    // As with loopback, no packet from these leaves the host.
    let confined = |entry| GidEntry { is_loopback: true, mtu: MTU_MAX, ..entry };
    [own].into_iter().chain(addresses).map(confined).collect()
}

/// The GID of the port that an address with no GRH leads to.
pub fn destination(address: &AddressVector) -> Result<Gid, Refusal> {
    let lid = Lid::try_from(address.dlid).ok().filter(|lid| (1..=LID_MOST).contains(lid));
    lid.map(gid_of).ok_or(Refusal::NoSuchLid { lid: address.dlid })
}

/// A route from the port with `lid`. `is_local` says that the destination is an IP address of the host's.
pub fn route(route: Route, lid: Lid, has_grh: bool, is_local: bool) -> Result<Route, Refusal> {
    let to = route.destination;
    if !is_local && !to.is_multicast() && to != gid_of(to.0[15]) {
        return Err(Refusal::BeyondSubnet { to });
    }
    Ok(route.with_lid(lid, has_grh))
}
