//! The verbs beyond the plain ones. Nearly all are reached through the context's tables.

pub mod batch;
pub mod domains;
pub mod memory;
pub mod poll;
mod section;
pub mod window;
pub mod xrc;

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

use verbatim_device::{Device, Features, Refusal};
use verbatim_sys::*;

use crate::boundary::{Errno, call, only_flags, required};
use crate::context::ContextHandle;

pub fn device_flags(features: Features) -> u32 {
    let with = |feature, flags| if features.contains(feature) { flags } else { 0 };
    IBV_DEVICE_MEM_MGT_EXTENSIONS
        | with(Features::WINDOWS, IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B)
        | with(Features::XRC, IBV_DEVICE_XRC)
        | with(Features::SRQ_RESIZE, IBV_DEVICE_SRQ_RESIZE)
}

/// Room for the `BYTES` by which an extended struct exceeds the plain one that it starts with.
/// As the first field of a `repr(C)` inner object, it lies right after the public struct.
#[repr(C, align(8))]
pub struct Tail<const BYTES: usize>(UnsafeCell<MaybeUninit<[u8; BYTES]>>);

impl<const BYTES: usize> Default for Tail<BYTES> {
    fn default() -> Self {
        Self(UnsafeCell::new(MaybeUninit::zeroed()))
    }
}

pub fn add_calls(table: &mut verbs_context) {
    let ops = &mut table.context.ops;
    ops.alloc_mw = Some(window::allocate);
    ops.bind_mw = Some(window::bind);
    ops.dealloc_mw = Some(window::deallocate);
    table.advise_mr = Some(memory::advise);
    table.alloc_null_mr = Some(memory::register_null);
    table.alloc_dm = Some(memory::allocate);
    table.free_dm = Some(memory::free);
    table.reg_dm_mr = Some(memory::register_allocated);
    table.alloc_parent_domain = Some(domains::allocate_parent);
    table.alloc_td = Some(domains::allocate_thread);
    table.dealloc_td = Some(domains::deallocate_thread);
    table.create_cq_ex = Some(poll::create);
    table.query_rt_values = Some(query_clock);
    table.open_xrcd = Some(xrc::open_domain);
    table.close_xrcd = Some(xrc::close_domain);
    table.create_srq_ex = Some(xrc::create_srq);
    table.get_srq_num = Some(xrc::srq_number);
    table.open_qp = Some(xrc::open_target);
}

pub fn add_attributes(device: &Device, attributes: &mut ibv_device_attr_ex) {
    const UD: u32 = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
    const UC: u32 = UD | IBV_ODP_SUPPORT_WRITE;
    const RC: u32 = UC
        | IBV_ODP_SUPPORT_READ
        | IBV_ODP_SUPPORT_ATOMIC
        | IBV_ODP_SUPPORT_FLUSH
        | IBV_ODP_SUPPORT_ATOMIC_WRITE;
    if device.pages_on_demand() {
        attributes.odp_caps.general_caps = (IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT) as _;
        attributes.odp_caps.per_transport_caps =
            ibv_odp_caps_per_transport_caps { rc_odp_caps: RC, uc_odp_caps: UC, ud_odp_caps: UD };
        attributes.xrc_odp_caps = RC & !IBV_ODP_SUPPORT_RECV;
    }
    if device.limits().features.contains(Features::FLUSH) {
        attributes.device_cap_flags_ex |=
            IB_UVERBS_DEVICE_FLUSH_GLOBAL | IB_UVERBS_DEVICE_ATOMIC_WRITE;
    }
    attributes.max_dm_size = device.limits().max_dm_size;
    attributes.completion_timestamp_mask = u64::MAX;
    // In kHz: a tick is a nanosecond.
    attributes.hca_core_clock = 1_000_000;
    if device.is_iwarp() {
        let paging = &mut attributes.odp_caps.per_transport_caps;
        paging.rc_odp_caps &= !(IBV_ODP_SUPPORT_FLUSH | IBV_ODP_SUPPORT_ATOMIC_WRITE);
        (paging.uc_odp_caps, paging.ud_odp_caps, attributes.xrc_odp_caps) = (0, 0, 0);
        attributes.device_cap_flags_ex &=
            !(IB_UVERBS_DEVICE_FLUSH_GLOBAL | IB_UVERBS_DEVICE_ATOMIC_WRITE);
    }
}

/// As on cards, the clock's ticks are all in `tv_nsec`.
unsafe extern "C" fn query_clock(context: *mut ibv_context, values: *mut ibv_values_ex) -> i32 {
    // SAFETY: the caller passes an open context and its own struct.
    let (context, values) = unsafe { (ContextHandle::new(context), values.as_mut()) };
    call::<Errno>("ibv_query_rt_values_ex", || {
        let values = required(values, "values")?;
        only_flags("comp_mask", values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK)?;
        values.raw_clock = libc::timespec { tv_sec: 0, tv_nsec: context.device()?.clock() as _ };
        Ok(())
    })
}

/// Refuses a `comp_mask` that lacks one of `bits`.
fn needs_bits(mask: u32, bits: u32, field: &'static str) -> Result<(), Refusal> {
    required((mask & bits == bits).then_some(()), field)
}
