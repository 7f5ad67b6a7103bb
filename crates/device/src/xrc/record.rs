//! A target's attributes, and their form in shared memory, where any bytes may turn up.

use verbatim_proto::{Access, AddressVector, Medium, Path, QpAttributes, QpState};
use verbatim_wire::{MASK_24, MTU_MAX, Route};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

pub const WORDS: usize = size_of::<Packed>() / 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    /// The version in which it was last in RESET, which tells one connection from the next.
    pub reset_in: u64,
    pub attributes: QpAttributes,
    pub path: Path,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Packed {
    reset_in: u64,
    route: Route,
    access: u32,
    dest_qp: u32,
    sq_psn: u32,
    path_mtu: u16,
    dlid: u16,
    state: u8,
    on_wire: u8,
    port: u8,
    timeout: u8,
    min_rnr_timer: u8,
    max_dest_rd_atomic: u8,
    sgid_index: u8,
    service_level: u8,
}

impl Record {
    pub fn to_words(self) -> [u64; WORDS] {
        let Self { reset_in, attributes, path } = self;
        transmute!(Packed {
            reset_in,
            route: path.route,
            access: attributes.access.bits(),
            dest_qp: attributes.dest_qp,
            sq_psn: attributes.sq_psn,
            path_mtu: attributes.path_mtu,
            dlid: attributes.address.dlid,
            state: attributes.state as u8,
            on_wire: (path.medium == Medium::Wire).into(),
            port: attributes.port,
            timeout: attributes.timeout,
            min_rnr_timer: attributes.min_rnr_timer,
            max_dest_rd_atomic: attributes.max_dest_rd_atomic,
            sgid_index: attributes.address.sgid_index,
            service_level: attributes.address.service_level,
        })
    }

    pub fn from_words(words: [u64; WORDS]) -> Self {
        let packed: Packed = transmute!(words);
        let route = packed.route;
        let address = AddressVector {
            port: packed.port,
            is_global: !route.destination.is_unspecified(),
            dgid: route.destination,
            sgid_index: packed.sgid_index,
            flow_label: route.flow_label & verbatim_wire::MASK_20,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
            dlid: packed.dlid,
            service_level: packed.service_level,
            ..AddressVector::default()
        };
        let attributes = QpAttributes {
            state: *QpState::ALL.get(usize::from(packed.state)).unwrap_or(&QpState::Error),
            access: Access::from_bits_truncate(packed.access),
            port: packed.port,
            address,
            path_mtu: packed.path_mtu.clamp(256, MTU_MAX).next_power_of_two(),
            timeout: packed.timeout & 31,
            sq_psn: packed.sq_psn & MASK_24,
            max_dest_rd_atomic: packed.max_dest_rd_atomic,
            min_rnr_timer: packed.min_rnr_timer & 31,
            dest_qp: packed.dest_qp & MASK_24,
            ..QpAttributes::default()
        };
        let medium = if packed.on_wire == 0 { Medium::Local } else { Medium::Wire };
        Self { reset_in: packed.reset_in, attributes, path: Path { route, medium } }
    }
}
