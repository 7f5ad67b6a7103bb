//! `ibv_cq_ex`: polling by `ibv_start_poll`, and completion times.

use std::ffi::c_int;
use std::time::SystemTime;

use verbatim_device::{Completion, Refusal};
use verbatim_sys::*;

use super::section::Section;
use crate::boundary::{Errno, Null, call, only_flags, required};
use crate::context::ContextHandle;
use crate::cq::{self, Cq};
use crate::object::Handle;

/// The completion that the `ibv_wc_read_*` calls describe.
#[derive(Default)]
pub struct Current {
    completion: Completion,
    time: u64,
}

pub type Polling = Box<Section<Current>>;

const TIMES: u64 =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

pub unsafe extern "C" fn create(
    context: *mut ibv_context,
    init: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    // SAFETY: the caller names live objects. Fields outside `comp_mask` may not exist, and are not read.
    call::<Null<_>>("ibv_create_cq_ex", || unsafe {
        required(std::ptr::NonNull::new(init), "cq_attr")?;
        let (mask, fields) = ((*init).comp_mask, (*init).wc_flags);
        only_flags("comp_mask", mask, IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)?;
        if fields & !(IBV_WC_STANDARD_FLAGS | TIMES) != 0 {
            return Err(Refusal::Unsupported {
                feature: "VLANs, flow tags or tag matching in wc_flags",
            });
        }
        if mask & IBV_CQ_INIT_ATTR_MASK_FLAGS != 0 {
            if (*init).flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN != 0 {
                return Err(Refusal::Unsupported { feature: "IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN" });
            }
            only_flags("flags", (*init).flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED)?;
        }
        if mask & IBV_CQ_INIT_ATTR_MASK_PD != 0 {
            let parent = Handle::new((*init).parent_domain);
            required(parent.optional().filter(|pd| pd.is_parent()), "parent_domain")?;
        }
        let int = |value: u32| c_int::try_from(value).unwrap_or(c_int::MAX);
        let (context, channel) = (ContextHandle::new(context), Handle::new((*init).channel));
        let (cqe, vector, polling) =
            (int((*init).cqe), int((*init).comp_vector), Section::new(Current::default()));
        let plain = cq::create(context, cqe, (*init).cq_context, channel, vector, Some(polling))?;
        if fields & TIMES != 0 {
            Handle::new(plain).get()?.keep_times();
        }
        add_calls(&mut *plain.cast());
        Ok(plain.cast())
    })
}

fn add_calls(cq: &mut ibv_cq_ex) {
    macro_rules! readers {
        ($($slot:ident: $type:ty = $read:expr;)*) => {$(
            unsafe extern "C" fn $slot(cq: *mut ibv_cq_ex) -> $type {
                // SAFETY: the caller has started polling this queue.
                let current = unsafe { parts(cq).1.value() };
                current.map_or(0, |current| $read(cq::to_c(&current.completion), current.time))
            }
            cq.$slot = Some($slot);
        )*};
    }
    readers! {
        read_opcode: u32 = |wc: ibv_wc, _| wc.opcode;
        read_vendor_err: u32 = |wc: ibv_wc, _| wc.vendor_err;
        read_byte_len: u32 = |wc: ibv_wc, _| wc.byte_len;
        read_imm_data: u32 = |wc: ibv_wc, _| wc.imm_data;
        read_qp_num: u32 = |wc: ibv_wc, _| wc.qp_num;
        read_src_qp: u32 = |wc: ibv_wc, _| wc.src_qp;
        read_wc_flags: u32 = |wc: ibv_wc, _| wc.wc_flags;
        read_slid: u32 = |wc: ibv_wc, _| wc.slid.into();
        read_sl: u8 = |wc: ibv_wc, _| wc.sl;
        read_dlid_path_bits: u8 = |wc: ibv_wc, _| wc.dlid_path_bits;
        read_completion_ts: u64 = |_, time| time;
    }
    cq.read_completion_wallclock_ns = Some(read_wall_clock);
    cq.start_poll = Some(start);
    cq.next_poll = Some(next);
    cq.end_poll = Some(end);
}

/// # Safety
/// `cq` came from [`create`] and is alive.
#[inline(always)]
unsafe fn parts<'a>(cq: *mut ibv_cq_ex) -> (&'a Cq, &'a Section<Current>) {
    // SAFETY: the caller says so, and only `create` gives out the calls that lead here.
    unsafe {
        let inner = Handle::new(cq.cast::<ibv_cq>()).inner_unchecked();
        (inner, inner.polling.as_deref().unwrap_unchecked())
    }
}

unsafe extern "C" fn start(cq: *mut ibv_cq_ex, attr: *mut ibv_poll_cq_attr) -> c_int {
    // SAFETY: the caller passes a live queue, and its own struct.
    unsafe {
        if let Some(attr) = attr.as_ref().filter(|attr| attr.comp_mask != 0) {
            return call::<Errno>("ibv_start_poll", || only_flags("comp_mask", attr.comp_mask, 0));
        }
        parts(cq).1.enter();
        let status = advance("ibv_start_poll", cq, false);
        if status != 0 {
            end(cq);
        }
        status
    }
}

unsafe extern "C" fn next(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: the caller has started polling this queue.
    unsafe { advance("ibv_next_poll", cq, true) }
}

/// # Safety
/// `cq` is alive, and no other thread is polling it.
#[inline(always)]
unsafe fn advance(name: &'static str, cq: *mut ibv_cq_ex, follows: bool) -> c_int {
    let mut found = false;
    // SAFETY: the caller says so.
    let status = call::<Errno>(
        name,
        #[inline(always)]
        || unsafe {
            let (queue, section) = parts(cq);
            let Some(current) = section.value() else {
                return Err(Refusal::OutOfOrder {
                    call: name,
                    remedy: "call ibv_start_poll first",
                });
            };
            if let Some(time) = queue.poll_timed(&mut current.completion, follows)? {
                ((*cq).wr_id, (*cq).status) =
                    (current.completion.id, current.completion.status as u32);
                (current.time, found) = (time, true);
            }
            Ok(())
        },
    );
    if status == 0 && !found { libc::ENOENT } else { status }
}

unsafe extern "C" fn end(cq: *mut ibv_cq_ex) {
    // SAFETY: the caller has started polling this queue.
    unsafe { parts(cq).1.leave() }
}

unsafe extern "C" fn read_wall_clock(cq: *mut ibv_cq_ex) -> u64 {
    // SAFETY: the caller has started polling this queue.
    let (queue, current) = unsafe { (parts(cq).0, parts(cq).1.value()) };
    let age = queue.context().device().clock().saturating_sub(current.map_or(0, |it| it.time));
    (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64).saturating_sub(age)
}
