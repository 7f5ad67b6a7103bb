//! Socket addresses, and the calls that give an id its own and its peer's.

use std::ffi::c_int;
use std::net::{SocketAddr, SocketAddrV6};
use std::ptr::NonNull;

use libc::{sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage};
use verbatim_device::{CmAddresses, PKEY, Refusal};
use verbatim_sys::*;

use super::devices;
use super::id::{IdHandle, synchronous};
use crate::boundary::{MinusOne, call, required};
use crate::port::mtu_code;

/// A path record's selector that means "exactly".
const EXACTLY: u8 = 2;

/// A `struct sockaddr *` from C: NULL, or as long as its family says.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Address(*const sockaddr);

impl Address {
    /// # Safety
    /// `pointer` is NULL or points to a whole address while the value is used.
    pub unsafe fn new(pointer: *const sockaddr) -> Self {
        Self(pointer)
    }

    pub fn read(self, field: &'static str) -> Result<SocketAddr, Refusal> {
        let pointer = required(NonNull::new(self.0.cast_mut()), field)?;
        // SAFETY: every address starts with its family, which says how long it is.
        unsafe {
            match pointer.cast::<libc::sa_family_t>().read_unaligned().into() {
                libc::AF_INET => {
                    let sockaddr_in { sin_addr, sin_port, .. } = pointer.cast().read_unaligned();
                    Ok((sin_addr.s_addr.to_ne_bytes(), u16::from_be(sin_port)).into())
                }
                libc::AF_INET6 => {
                    let it: sockaddr_in6 = pointer.cast().read_unaligned();
                    let (ip, port) = (it.sin6_addr.s6_addr.into(), u16::from_be(it.sin6_port));
                    Ok(SocketAddrV6::new(ip, port, it.sin6_flowinfo, it.sin6_scope_id).into())
                }
                libc::AF_IB => Err(Refusal::Unsupported { feature: "AF_IB addresses" }),
                family => Err(Refusal::Unknown { field: "sa_family", value: family as u64 }),
            }
        }
    }
}

pub fn store(address: SocketAddr, storage: &mut sockaddr_storage) {
    let (port, storage) = (address.port().to_be(), std::ptr::from_mut(storage));
    match address {
        SocketAddr::V4(address) => {
            let sin_addr = libc::in_addr { s_addr: u32::from_ne_bytes(address.ip().octets()) };
            let sin_family = libc::AF_INET as _;
            let value = sockaddr_in { sin_family, sin_port: port, sin_addr, sin_zero: [0; 8] };
            // SAFETY: the storage has the size and alignment for any address.
            unsafe { storage.cast::<sockaddr_in>().write(value) }
        }
        SocketAddr::V6(address) => {
            let value = sockaddr_in6 {
                sin6_family: libc::AF_INET6 as _,
                sin6_port: port,
                sin6_flowinfo: address.flowinfo(),
                sin6_addr: libc::in6_addr { s6_addr: address.ip().octets() },
                sin6_scope_id: address.scope_id(),
            };
            // SAFETY: as above.
            unsafe { storage.cast::<sockaddr_in6>().write(value) }
        }
    }
}

/// Copies what the device knows of an id's addresses into its C struct.
pub fn publish(handle: IdHandle, with_path: bool) -> Result<(), Refusal> {
    let id = handle.get()?;
    let CmAddresses { local, remote, route, ack_timeout } = id.id.addresses()?;
    handle.update(|id| {
        local.into_iter().for_each(|local| store(local, &mut id.route.addr.src_storage));
        remote.into_iter().for_each(|remote| store(remote, &mut id.route.addr.dst_storage));
    })?;
    let Some((route, port)) = route else { return Ok(()) };
    let (sgid, dgid) = (ibv_gid { raw: route.source.0 }, ibv_gid { raw: route.destination.0 });
    let (verbs, pd) = (devices::context(port.device)?.pointer(), devices::default_pd(port.device)?);
    let lid = devices::context(port.device)?.device()?.port(port.number)?.lid.to_be();
    let path = ibv_sa_path_rec {
        dlid: lid,
        slid: lid,
        dgid,
        sgid,
        flow_label: route.flow_label.to_be(),
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
        reversible: 1,
        numb_path: 1,
        pkey: PKEY,
        mtu_selector: EXACTLY,
        mtu: if with_path { mtu_code(route.mtu) as u8 } else { 0 },
        rate_selector: EXACTLY,
        packet_life_time_selector: EXACTLY,
        packet_life_time: ack_timeout.saturating_sub(1),
        ..Default::default()
    };
    let path = with_path.then(|| &raw mut **id.private().path.insert(Box::new(path)));
    handle.update(|id| {
        if id.verbs.is_null() {
            (id.verbs, id.pd, id.port_num) = (verbs, pd, port.number);
        }
        id.route.addr.addr.ibaddr = rdma_ib_addr { sgid, dgid, pkey: PKEY };
        if let Some(path) = path {
            (id.route.path_rec, id.route.num_paths) = (path, 1);
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_bind_addr(id: IdHandle, address: Address) -> c_int {
    call::<MinusOne>("rdma_bind_addr", || {
        id.get()?.id.bind(address.read("addr")?)?;
        publish(id, false)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_listen(id: IdHandle, backlog: c_int) -> c_int {
    call::<MinusOne>("rdma_listen", || {
        id.get()?.id.listen(backlog.try_into().unwrap_or(0))?;
        publish(id, false)
    })
}

/// Resolution asks nobody, so it needs no time-out.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn rdma_resolve_addr(
    handle: IdHandle,
    source: Address,
    destination: Address,
    _timeout_ms: c_int,
) -> c_int {
    synchronous("rdma_resolve_addr", handle, |id| {
        let source = (!source.0.is_null()).then(|| source.read("src_addr")).transpose()?;
        let destination = destination.read("dst_addr")?;
        handle.update(|id| {
            if id.route.path_rec.is_null() {
                store(destination, &mut id.route.addr.dst_storage);
            }
        })?;
        id.id.resolve_address(source, destination)
    })
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn rdma_resolve_route(id: IdHandle, _timeout_ms: c_int) -> c_int {
    synchronous("rdma_resolve_route", id, |id| id.id.resolve_route())
}

/// In network byte order.
fn port_of(storage: &sockaddr_storage) -> u16 {
    let address = Address(std::ptr::from_ref(storage).cast());
    address.read("addr").map_or(0, |address| address.port().to_be())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_src_port(id: IdHandle) -> u16 {
    id.read(|id| port_of(&id.route.addr.src_storage)).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_dst_port(id: IdHandle) -> u16 {
    id.read(|id| port_of(&id.route.addr.dst_storage)).unwrap_or(0)
}
