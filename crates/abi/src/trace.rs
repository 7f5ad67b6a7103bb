//! `VERBATIM_LOG`: a line on standard error for each call.
//!
//! The data path never asks whether it is traced. A context that is to trace it gets other functions.

use std::ffi::c_int;
use std::fmt;
use std::sync::OnceLock;
use std::time::Instant;

use verbatim_device::{Log, Refusal, Settings, write_to_stderr};
use verbatim_sys::*;

use crate::{cq, post};

static STARTED: OnceLock<(Log, Instant)> = OnceLock::new();

pub fn begin(settings: &Settings) {
    if settings.log != Log::Off {
        STARTED.get_or_init(|| (settings.log, Instant::now()));
    }
}

#[inline]
pub fn line(text: fmt::Arguments<'_>) {
    if let Some((_, start)) = STARTED.get() {
        write(start, text);
    }
}

#[cold]
fn write(start: &Instant, text: fmt::Arguments<'_>) {
    let (time, process) = (start.elapsed().as_secs_f64(), std::process::id());
    let thread = rustix::thread::gettid().as_raw_nonzero();
    write_to_stderr(&format!("verbatim[{process}/{thread}] {time:.6} {text}\n"));
}

/// `name` is a constant, so for the data path's calls this compiles to nothing.
#[inline(always)]
pub fn succeeded(name: &'static str) {
    let is_data_path = matches!(
        name.as_bytes(),
        [b'i', b'b', b'v', b'_', b'p', b'o', ..]
            | [b'i', b'b', b'v', b'_', b'w', b'r', b'_', ..]
            | [.., b'_', b'p', b'o', b'l', b'l']
            | b"ibv_req_notify_cq"
            | b"ibv_ack_cq_events"
    );
    if !is_data_path {
        line(format_args!("{name}: ok"));
    }
}

pub fn refused(name: &str, errno: c_int, refusal: &Refusal) {
    line(format_args!("{name}: errno {errno}: {refusal}"));
}

pub fn wrap_data_path(ops: &mut ibv_context_ops) {
    if STARTED.get().is_some_and(|(log, _)| *log == Log::Data) {
        ops.post_send = Some(send);
        ops.post_recv = Some(receive);
        ops.post_srq_recv = Some(shared_receive);
        ops.poll_cq = Some(poll);
    }
}

/// # Safety
/// `list` is as [`post::scatter_list`] takes it.
unsafe fn bytes(list: *const ibv_sge, count: c_int) -> u64 {
    // SAFETY: the caller says so.
    let sges = unsafe { post::scatter_list(list, count) }.unwrap_or_default();
    sges.iter().map(|sge| u64::from(sge.length)).sum()
}

unsafe extern "C" fn send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue pair and a list of valid requests.
    unsafe {
        let (number, mut wr) = (qp.as_ref().map_or(0, |qp| qp.qp_num), first);
        while !wr.is_null() {
            let (id, opcode, flags) = ((*wr).wr_id, (*wr).opcode, (*wr).send_flags);
            let has_list = !matches!(opcode, IBV_WR_LOCAL_INV | IBV_WR_BIND_MW);
            let bytes = if has_list { bytes((*wr).sg_list, (*wr).num_sge) } else { 0 };
            line(format_args!(
                "ibv_post_send: qp {number:#x} wr_id {id:#x} opcode {opcode} flags {flags:#x} bytes {bytes}"
            ));
            wr = (*wr).next;
        }
        post::send(qp, first, bad)
    }
}

/// # Safety
/// `wr` is a list of valid requests.
unsafe fn receives(what: fmt::Arguments<'_>, mut wr: *const ibv_recv_wr) {
    // SAFETY: the caller says so.
    unsafe {
        while let Some(&ibv_recv_wr { wr_id, next, sg_list, num_sge }) = wr.as_ref() {
            line(format_args!("{what} wr_id {wr_id:#x} bytes {}", bytes(sg_list, num_sge)));
            wr = next;
        }
    }
}

unsafe extern "C" fn receive(
    qp: *mut ibv_qp,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue pair and a list of valid requests.
    unsafe {
        let number = qp.as_ref().map_or(0, |qp| qp.qp_num);
        receives(format_args!("ibv_post_recv: qp {number:#x}"), first);
        post::receive(qp, first, bad)
    }
}

unsafe extern "C" fn shared_receive(
    srq: *mut ibv_srq,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue and a list of valid requests.
    unsafe {
        receives(format_args!("ibv_post_srq_recv: srq {srq:p}"), first);
        post::shared_receive(srq, first, bad)
    }
}

unsafe extern "C" fn poll(queue: *mut ibv_cq, most: c_int, entries: *mut ibv_wc) -> c_int {
    // SAFETY: the caller passes a live queue and room for `most` entries, of which `count` are filled.
    unsafe {
        let count = cq::poll(queue, most, entries);
        for index in 0..count.max(0) as usize {
            let ibv_wc { qp_num, wr_id, status, opcode, byte_len, .. } = *entries.add(index);
            line(format_args!(
                "ibv_poll_cq: qp {qp_num:#x} wr_id {wr_id:#x} status {status} opcode {opcode} bytes {byte_len}"
            ));
        }
        count
    }
}
