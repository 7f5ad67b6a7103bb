//! `ibv_ah` and address vectors.

use std::ffi::c_int;

use verbatim_device::{AddressHandle, AddressVector, Device, GRH_LENGTH, Gid, Refusal};
use verbatim_sys::*;

use crate::boundary::{MinusOne, Null, Out, call, required, store};
use crate::context::ContextHandle;
use crate::object::{self, Handle, Public};

impl Public for ibv_ah {
    type Inner = AddressHandle;
    const NAME: &'static str = "ah";
}

pub fn from_c(attr: &ibv_ah_attr) -> AddressVector {
    let local = AddressVector {
        port: attr.port_num,
        dlid: attr.dlid,
        service_level: attr.sl,
        source_path_bits: attr.src_path_bits,
        static_rate: attr.static_rate,
        ..AddressVector::default()
    };
    if attr.is_global == 0 {
        return local;
    }
    AddressVector {
        is_global: true,
        // SAFETY: both members of the union are plain bytes.
        dgid: Gid(unsafe { attr.grh.dgid.raw }),
        sgid_index: attr.grh.sgid_index,
        flow_label: attr.grh.flow_label,
        hop_limit: attr.grh.hop_limit,
        traffic_class: attr.grh.traffic_class,
        ..local
    }
}

pub fn to_c(address: &AddressVector) -> ibv_ah_attr {
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid: ibv_gid { raw: address.dgid.0 },
            flow_label: address.flow_label,
            sgid_index: address.sgid_index,
            hop_limit: address.hop_limit,
            traffic_class: address.traffic_class,
        },
        dlid: address.dlid,
        sl: address.service_level,
        src_path_bits: address.source_path_bits,
        static_rate: address.static_rate,
        is_global: address.is_global.into(),
        port_num: address.port,
    }
}

fn create(pd: Handle<ibv_pd>, address: &AddressVector) -> Result<*mut ibv_ah, Refusal> {
    let public = ibv_ah { context: pd.context()?, pd: pd.pointer(), handle: 0 };
    object::create(public.context, |_| Ok((public, pd.get()?.create_ah(address)?)))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah(pd: Handle<ibv_pd>, attr: Option<&ibv_ah_attr>) -> *mut ibv_ah {
    call::<Null<_>>("ibv_create_ah", || create(pd, &from_c(required(attr, "attr")?)))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_ah(ah: Handle<ibv_ah>) -> c_int {
    ah.destroy("ibv_destroy_ah")
}

/// The address of a received datagram's sender.
fn sender(
    device: &Device,
    port: u8,
    wc: Option<&ibv_wc>,
    grh: Option<&[u8; GRH_LENGTH]>,
) -> Result<AddressVector, Refusal> {
    let wc = required(wc, "wc")?;
    let route = match wc.wc_flags & IBV_WC_GRH {
        0 => AddressVector { port, ..AddressVector::default() },
        _ => device.reply_address(port, required(grh, "grh")?)?,
    };
    // With no LID the port is Ethernet, and `sl` holds the packet's type.
    let service_level = if wc.slid == 0 { 0 } else { wc.sl };
    let (dlid, source_path_bits) = (wc.slid, wc.dlid_path_bits);
    Ok(AddressVector { dlid, service_level, source_path_bits, ..route })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_init_ah_from_wc(
    context: ContextHandle,
    port: u8,
    wc: Option<&ibv_wc>,
    grh: Option<&[u8; GRH_LENGTH]>,
    attr: Out<'_, ibv_ah_attr>,
) -> c_int {
    call::<MinusOne>("ibv_init_ah_from_wc", || {
        store(attr, "ah_attr", to_c(&sender(context.device()?, port, wc, grh)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah_from_wc(
    pd: Handle<ibv_pd>,
    wc: Option<&ibv_wc>,
    grh: Option<&[u8; GRH_LENGTH]>,
    port: u8,
) -> *mut ibv_ah {
    call::<Null<_>>("ibv_create_ah_from_wc", || {
        create(pd, &sender(pd.get()?.context().device(), port, wc, grh)?)
    })
}
