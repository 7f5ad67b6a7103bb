//! `ibv_cq` and completions.

use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::ptr::NonNull;

use verbatim_device::{Completion, CompletionQueue, Refusal};
use verbatim_sys::*;

use crate::boundary::{Count, Errno, Null, call, required};
use crate::context::ContextHandle;
use crate::extended::Tail;
use crate::extended::poll::Polling;
use crate::object::{self, Handle, Public};

/// Vectors choose an interrupt, so all are alike here. Programs spread their queues over them.
pub const VECTORS: c_int = 64;

#[repr(C)]
pub struct Cq {
    _extended: Tail<{ size_of::<ibv_cq_ex>() - size_of::<ibv_cq>() }>,
    queue: CompletionQueue,
    pub polling: Option<Polling>,
}

const _: () = assert!(object::is_contiguous::<ibv_cq>());

impl Deref for Cq {
    type Target = CompletionQueue;

    #[inline(always)]
    fn deref(&self) -> &CompletionQueue {
        &self.queue
    }
}

impl Public for ibv_cq {
    type Inner = Cq;
    const NAME: &'static str = "cq";
    const ACKNOWLEDGED_BY: &'static str = "ibv_ack_cq_events or ibv_ack_async_event";

    fn check_unused(cq: &Cq) -> Result<(), Refusal> {
        cq.check_unused()
    }
}

fn entries(cqe: c_int, most: u32) -> Result<u32, Refusal> {
    // Too many is for the device to refuse, as a limit.
    Refusal::unless_within("cqe", cqe.min(most as c_int), 1..=most.into()).map(|()| cqe as u32)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_cq(
    context: ContextHandle,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: Handle<ibv_comp_channel>,
    vector: c_int,
) -> *mut ibv_cq {
    call::<Null<_>>("ibv_create_cq", || create(context, cqe, cq_context, channel, vector, None))
}

pub fn create(
    context: ContextHandle,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: Handle<ibv_comp_channel>,
    vector: c_int,
    polling: Option<Polling>,
) -> Result<*mut ibv_cq, Refusal> {
    let entries = entries(cqe, context.device()?.limits().max_cqe)?;
    Refusal::unless_within("comp_vector", vector, 0..=i64::from(VECTORS) - 1)?;
    object::create(context.pointer(), |tag| {
        let cq = context.get()?.create_cq(entries, channel.optional(), tag)?;
        let public = ibv_cq {
            context: context.pointer(),
            channel: channel.pointer(),
            cq_context,
            handle: cq.handle(),
            cqe: cq.capacity() as c_int,
            ..Default::default()
        };
        Ok((public, Cq { _extended: Tail::default(), queue: cq, polling }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_resize_cq(cq: Handle<ibv_cq>, cqe: c_int) -> c_int {
    call::<Errno>("ibv_resize_cq", || {
        let queue = cq.get()?;
        queue.resize(entries(cqe, queue.context().device().limits().max_cqe)?)?;
        let capacity = queue.capacity() as c_int;
        cq.update(|cq| cq.cqe = capacity)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_cq(cq: Handle<ibv_cq>) -> c_int {
    cq.destroy("ibv_destroy_cq")
}

pub unsafe extern "C" fn poll(cq: *mut ibv_cq, most: c_int, wc: *mut ibv_wc) -> c_int {
    // SAFETY: the caller passes a live queue and room for `most` completions.
    call::<Count>("ibv_poll_cq", || unsafe {
        if most > 0 {
            required(NonNull::new(wc), "wc")?;
        }
        let store = |at: usize, completion: &Completion| wc.add(at).write(to_c(completion));
        Handle::new(cq).get()?.poll(most.max(0) as usize, store)
    })
}

#[inline(always)]
pub fn to_c(completion: &Completion) -> ibv_wc {
    let flag = |set: bool, flag: u32| if set { flag } else { 0 };
    // The key that a message invalidated takes the place of immediate data, in host byte order.
    let (data, immediate) = (completion.immediate.unwrap_or(0), completion.immediate.is_some());
    let invalidated = completion.invalidated;
    ibv_wc {
        wr_id: completion.id,
        status: completion.status as u32,
        opcode: completion.kind as u32,
        byte_len: completion.length,
        imm_data: if invalidated { data } else { data.to_be() },
        qp_num: completion.qp_number,
        src_qp: completion.source_qp,
        slid: completion.sender.lid().into(),
        sl: completion.sender.packet_type(),
        wc_flags: flag(completion.sender.has_grh(), IBV_WC_GRH)
            | flag(immediate, if invalidated { IBV_WC_WITH_INV } else { IBV_WC_WITH_IMM }),
        ..Default::default()
    }
}

pub unsafe extern "C" fn request_notification(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: the caller passes a live queue.
    let cq = unsafe { Handle::new(cq) };
    call::<Errno>("ibv_req_notify_cq", || cq.get().map(|cq| cq.arm(solicited_only != 0)))
}
