//! Ports, and their GID and P_Key tables.

use std::ffi::c_int;
use std::mem::offset_of;

use verbatim_device::{Device, Gid, GidEntry, PKEY, Refusal, Transport};
use verbatim_sys::*;

use crate::boundary::{
    Count, Errno, MinusOne, NegatedErrno, Out, call, only_flags, store, store_sized,
};
use crate::context::ContextHandle;

pub const PKEY_TABLE_LENGTH: u16 = 1;

/// `enum ibv_mtu` for a size in bytes; 0 stays 0.
pub fn mtu_code(bytes: u16) -> u32 {
    (bytes / 128).checked_ilog2().unwrap_or(0)
}

pub fn mtu_bytes(code: u32) -> Result<u16, Refusal> {
    Refusal::unless_within("path_mtu", code, IBV_MTU_256.into()..=IBV_MTU_4096.into())?;
    Ok(128 << code)
}

/// The width and speed below, as sysfs gives them.
pub const RATE: &str = "100 Gb/sec (4X EDR)";

pub fn attributes(device: &Device, port: u8) -> Result<ibv_port_attr, Refusal> {
    // Four lanes of 25 Gbit/s.
    const WIDTH_4X: u8 = 2;
    const SPEED_EDR: u8 = 32;
    const LINK_DISABLED: u8 = 3;
    const LINK_UP: u8 = 5;
    let port = device.port(port)?;
    let common = ibv_port_attr {
        state: if port.is_up { IBV_PORT_ACTIVE } else { IBV_PORT_DOWN },
        max_mtu: IBV_MTU_4096,
        active_mtu: mtu_code(port.active_mtu),
        gid_tbl_len: port.gid_table_length as c_int,
        port_cap_flags: IBV_PORT_CM_SUP,
        max_msg_sz: device.limits().max_msg_sz,
        pkey_tbl_len: PKEY_TABLE_LENGTH,
        max_vl_num: 1,
        active_width: WIDTH_4X,
        active_speed: SPEED_EDR,
        phys_state: if port.is_up { LINK_UP } else { LINK_DISABLED },
        ..Default::default()
    };
    Ok(match port.lid {
        0 if device.is_iwarp() => ibv_port_attr { link_layer: IBV_LINK_LAYER_ETHERNET, ..common },
        0 => ibv_port_attr {
            link_layer: IBV_LINK_LAYER_ETHERNET,
            port_cap_flags: common.port_cap_flags | IBV_PORT_IP_BASED_GIDS,
            flags: IBV_QPF_GRH_REQUIRED,
            ..common
        },
        lid => ibv_port_attr { link_layer: IBV_LINK_LAYER_INFINIBAND, lid, ..common },
    })
}

pub unsafe extern "C" fn query_sized(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    // SAFETY: the caller passes an open context and a place of `size` bytes.
    call::<Errno>("ibv_query_port", || unsafe {
        let attributes = attributes(ContextHandle::new(context).command()?, port)?;
        store_sized(attr, size, "port_attr", &attributes)?;
        // Newer headers have `active_speed_ex` in this one's padding, and 0 means "see active_speed".
        let known = offset_of!(ibv_port_attr, port_cap_flags2) + size_of::<u16>();
        attr.cast::<u8>().add(known.min(size)).write_bytes(0, size.saturating_sub(known));
        Ok(())
    })
}

/// Programs that call this, and not the header's inline function, have the struct's first form.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: that form ends before `port_cap_flags2`.
    unsafe { query_sized(context, port, attr, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

/// In units of 100 Mbit/s.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_port_speed(
    context: ContextHandle,
    port: u32,
    speed: Out<'_, u64>,
) -> c_int {
    call::<Errno>("ibv_query_port_speed", || {
        context.device()?.check_port(port)?;
        store(speed, "port_speed", 1000)
    })
}

/// An empty entry reads as zeros.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(
    context: ContextHandle,
    port: u8,
    index: c_int,
    gid: Out<'_, Gid>,
) -> c_int {
    call::<MinusOne>("ibv_query_gid", || {
        let entry = context.device()?.gid(port, index.into())?;
        store(gid, "gid", entry.map(|entry| entry.gid).unwrap_or_default())
    })
}

/// Private to rdma-core's own tools. Its values are sysfs's: 0 for IB, RoCE v1 or empty, 1 for v2.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid_type(
    context: ContextHandle,
    port: u8,
    index: u32,
    kind: Out<'_, u32>,
) -> c_int {
    call::<MinusOne>("ibv_query_gid_type", || {
        let device = context.device()?;
        let is_v2 = |entry| gid_type(device, &entry) == IBV_GID_TYPE_ROCE_V2;
        store(kind, "type", device.gid(port, index.into())?.is_some_and(is_v2).into())
    })
}

fn gid_type(device: &Device, entry: &GidEntry) -> u32 {
    match device.description().transport {
        Transport::Roce if entry.is_roce_v1 => IBV_GID_TYPE_ROCE_V1,
        Transport::Roce => IBV_GID_TYPE_ROCE_V2,
        _ => IBV_GID_TYPE_IB,
    }
}

fn gid_entry(device: &Device, port: u8, gid_index: u32, entry: &GidEntry) -> ibv_gid_entry {
    ibv_gid_entry {
        gid: ibv_gid { raw: entry.gid.0 },
        gid_index,
        port_num: port.into(),
        gid_type: gid_type(device, entry),
        ndev_ifindex: entry.interface_index,
    }
}

fn check_entry_form(flags: u32, entry_size: usize) -> Result<(), Refusal> {
    only_flags("flags", flags, 0)?;
    let least = size_of::<ibv_gid_entry>() as i64;
    Refusal::unless_within("entry_size", entry_size as i64, least..=u16::MAX.into())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_ex(
    context: ContextHandle,
    port: u32,
    index: u32,
    entry: *mut ibv_gid_entry,
    flags: u32,
    entry_size: usize,
) -> c_int {
    call::<Errno>("ibv_query_gid_ex", || {
        let device = context.device()?;
        check_entry_form(flags, entry_size)?;
        device.check_port(port)?;
        let found = device.gid(port as u8, index.into())?;
        let found = found.ok_or(Refusal::EmptyGid { index, used: index as usize })?;
        // SAFETY: the caller passes a place of `entry_size` bytes.
        unsafe {
            store_sized(entry, entry_size, "entry", &gid_entry(device, port as u8, index, &found))
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: ContextHandle,
    entries: *mut ibv_gid_entry,
    max_entries: usize,
    flags: u32,
    entry_size: usize,
) -> isize {
    call::<NegatedErrno>("ibv_query_gid_table", || {
        let device = context.device()?;
        check_entry_form(flags, entry_size)?;
        let mut table = Vec::new();
        for port in 1..=device.port_count() {
            for index in 0..device.port(port)?.gid_table_length {
                table.extend(
                    device.gid(port, index.into())?.map(|it| gid_entry(device, port, index, &it)),
                );
            }
        }
        if max_entries < table.len() {
            let (asked, held) = (max_entries as u32, table.len());
            return Err(Refusal::BelowContents { field: "max_entries", asked, held });
        }
        for (at, entry) in table.iter().enumerate() {
            let place = entries.wrapping_byte_add(at * entry_size);
            // SAFETY: the caller passes `max_entries` places of `entry_size` bytes.
            unsafe { store_sized(place, entry_size, "entries", entry)? };
        }
        Ok(table.len())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(
    context: ContextHandle,
    port: u8,
    index: c_int,
    pkey: Out<'_, u16>,
) -> c_int {
    call::<MinusOne>("ibv_query_pkey", || {
        context.device()?.check_port(port)?;
        Refusal::unless_within("index", index, 0..=i64::from(PKEY_TABLE_LENGTH) - 1)?;
        store(pkey, "pkey", PKEY.to_be())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_pkey_index(context: ContextHandle, port: u8, pkey: u16) -> c_int {
    call::<Count>("ibv_get_pkey_index", || {
        context.device()?.check_port(port)?;
        Refusal::unless_within("pkey", u16::from_be(pkey), PKEY.into()..=PKEY.into()).map(|()| 0)
    })
}
