//! `ibv_qp_ex`: the `ibv_wr_*` calls.
//!
//! They build a batch without the device's lock, since a program may make any other call meanwhile.
//! `ibv_wr_complete` then posts all of it or none.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{ptr, slice};

use verbatim_device::{
    Action, Flush, Posting, QpCapacity, Refusal, Remote, SendFlags, SendRequest, Service, Sge,
    WindowKind,
};
use verbatim_sys::*;

use super::section::Section;
use super::window;
use crate::boundary::{Errno, Void, call, only_flags, required};
use crate::object::Handle;
use crate::post::scatter_list;

enum Data {
    Empty,
    One(Sge),
    /// A range of the batch's `sges`.
    Many(Range<usize>),
    /// A range of the batch's `bytes`.
    Inline(Range<usize>),
}

struct Request {
    id: u64,
    action: Action,
    flags: SendFlags,
    data: Data,
    /// For a datagram.
    ah: *mut ibv_ah,
    /// A datagram's queue pair, or on XRC the shared receive queue.
    number: u32,
    qkey: u32,
}

pub struct Batch {
    capacity: QpCapacity,
    requests: Vec<Request>,
    sges: Vec<Sge>,
    bytes: Vec<u8>,
    /// The first mistake, which `ibv_wr_complete` reports.
    refusal: Option<Refusal>,
}

pub type Batching = Box<Section<Batch>>;

pub fn batching(capacity: QpCapacity) -> Batching {
    let (requests, sges, bytes) = Default::default();
    Section::new(Batch { capacity, requests, sges, bytes, refusal: None })
}

/// Refuses `send_ops_flags` that `service` does not offer.
pub fn check_operations(service: Service, operations: u64) -> Result<(), Refusal> {
    const UD: u64 = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    const UC: u64 = UD
        | IBV_QP_EX_WITH_RDMA_WRITE
        | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
        | IBV_QP_EX_WITH_BIND_MW
        | IBV_QP_EX_WITH_LOCAL_INV;
    const RC: u64 = UC
        | IBV_QP_EX_WITH_RDMA_READ
        | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
        | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD
        | IBV_QP_EX_WITH_SEND_WITH_INV
        | IBV_QP_EX_WITH_FLUSH
        | IBV_QP_EX_WITH_ATOMIC_WRITE;
    let (offered, feature) = match service {
        Service::Ud => (UD, "send_ops_flags other than sends on UD"),
        Service::Uc => (UC, "send_ops_flags other than sends, writes and windows on UC"),
        Service::Rc | Service::Xrc => (RC, "segmentation offload or unknown send_ops_flags"),
    };
    if operations & !offered == 0 { Ok(()) } else { Err(Refusal::Unsupported { feature }) }
}

pub fn add_calls(whole: &mut ibv_qp_ex_with_flush) {
    let qp = &mut whole.base;
    qp.wr_start = Some(start);
    qp.wr_complete = Some(complete);
    qp.wr_abort = Some(abort);
    macro_rules! calls {
        ($(fn $slot:ident($($argument:ident: $type:ty),*) => $how:ident($body:expr);)*) => {$(
            unsafe extern "C" fn $slot(qp: *mut ibv_qp_ex, $($argument: $type),*) {
                // SAFETY: the caller has started a batch on this queue pair, and passes what the
                // man page asks for.
                unsafe { $how(qp, $body) }
            }
            qp.$slot = Some($slot);
        )*};
    }
    calls! {
        fn wr_send() => build(Ok(Action::Send { immediate: None }));
        fn wr_send_imm(data: u32) => build(Ok(Action::Send { immediate: Some(u32::from_be(data)) }));
        fn wr_send_inv(key: u32) => build(Ok(Action::SendInvalidate { key }));
        fn wr_local_inv(key: u32) => build(Ok(Action::Invalidate { key }));
        fn wr_rdma_read(key: u32, address: u64) =>
            build(Ok(Action::Read { remote: Remote { address, key } }));
        fn wr_rdma_write(key: u32, address: u64) =>
            build(Ok(Action::Write { remote: Remote { address, key }, immediate: None }));
        fn wr_rdma_write_imm(key: u32, address: u64, data: u32) => build(Ok(Action::Write {
            remote: Remote { address, key },
            immediate: Some(u32::from_be(data)),
        }));
        fn wr_atomic_cmp_swp(key: u32, address: u64, compare: u64, swap: u64) =>
            build(Ok(Action::CompareSwap { remote: Remote { address, key }, compare, swap }));
        fn wr_atomic_fetch_add(key: u32, address: u64, add: u64) =>
            build(Ok(Action::FetchAdd { remote: Remote { address, key }, add }));
        fn wr_atomic_write(key: u32, address: u64, value: *const c_void) =>
            build(required(value.cast::<[u8; 8]>().as_ref(), "atomic_wr")
                .map(|&bytes| Action::AtomicWrite { remote: Remote { address, key }, bytes }));
        fn wr_bind_mw(mw: *mut ibv_mw, key: u32, info: *const ibv_mw_bind_info) =>
            build(required(info.as_ref(), "bind_info")
                .and_then(|info| window::binding(mw, WindowKind::Type2, key, info)));
        fn wr_send_tso(_header: *mut c_void, _length: u16, _segment: u16) =>
            build(Err(Refusal::Unsupported { feature: "segmentation offload" }));

        fn wr_set_sge(key: u32, address: u64, length: u32) =>
            change(|batch| batch.last().map(|it| it.data = Data::One(Sge { address, length, key })));
        fn wr_set_sge_list(count: usize, list: *const ibv_sge) =>
            change(|batch| batch.gather(scatter_list(list, count.min(i32::MAX as usize) as c_int)?));
        fn wr_set_inline_data(addr: *mut c_void, length: usize) =>
            change(|batch| batch.copy(&[ibv_data_buf { addr, length }]));
        fn wr_set_inline_data_list(count: usize, list: *const ibv_data_buf) =>
            change(|batch| match list.is_null() {
                true => required((count == 0).then_some(()), "buf_list"),
                false => batch.copy(slice::from_raw_parts(list, count)),
            });
        fn wr_set_ud_addr(ah: *mut ibv_ah, number: u32, qkey: u32) =>
            change(|batch| batch.last().map(|it| (it.ah, it.number, it.qkey) = (ah, number, qkey)));
        fn wr_set_xrc_srqn(number: u32) => change(|batch| batch.last().map(|it| it.number = number));
    }
    whole.wr_flush = Some(wr_flush);
}

unsafe extern "C" fn wr_flush(
    qp: *mut ibv_qp_ex,
    key: u32,
    address: u64,
    length: usize,
    placement: u8,
    level: u8,
) {
    let action = || {
        Refusal::unless_within(
            "type",
            placement,
            1..=(IBV_FLUSH_GLOBAL | IBV_FLUSH_PERSISTENT).into(),
        )?;
        only_flags("level", level.into(), IBV_FLUSH_MR.into())?;
        let too_long =
            Refusal::OverLimit { field: "len", asked: length as u64, limit: u32::MAX.into() };
        let flush = Flush {
            global: placement & IBV_FLUSH_GLOBAL != 0,
            persistent: placement & IBV_FLUSH_PERSISTENT != 0,
            whole_region: level == IBV_FLUSH_MR,
        };
        let length = if flush.whole_region { 0 } else { length.try_into().or(Err(too_long))? };
        Ok(Action::Flush { remote: Remote { address, key }, length, flush })
    };
    // SAFETY: the caller has started a batch on this queue pair.
    unsafe { build(qp, action()) }
}

/// # Safety
/// `qp` is alive.
#[inline(always)]
unsafe fn section<'a>(qp: *mut ibv_qp_ex) -> &'a Section<Batch> {
    // SAFETY: the caller says so, and only a queue pair that has one has the calls that lead here.
    unsafe {
        Handle::new(qp.cast::<ibv_qp>()).inner_unchecked().batching.as_deref().unwrap_unchecked()
    }
}

fn not_started(call: &'static str) -> Refusal {
    Refusal::OutOfOrder { call, remedy: "call ibv_wr_start first" }
}

/// # Safety
/// `qp` is alive, and no other thread has started a batch on it.
#[inline(always)]
unsafe fn change(qp: *mut ibv_qp_ex, change: impl FnOnce(&mut Batch) -> Result<(), Refusal>) {
    // No change can panic, so the way in needs no guard.
    // SAFETY: the caller says so.
    let Some(batch) = (unsafe { section(qp).value() }) else {
        return call::<Void>("ibv_wr_*", || Err(not_started("a builder or setter")));
    };
    if let Err(refusal) = change(batch) {
        batch.refuse(refusal);
    }
}

/// # Safety
/// As for [`change`].
#[inline(always)]
unsafe fn build(qp: *mut ibv_qp_ex, action: Result<Action, Refusal>) {
    // SAFETY: the caller says so.
    unsafe {
        match (section(qp).value(), action) {
            (Some(batch), Ok(action))
                if batch.requests.len() < batch.capacity.max_send_wr as usize =>
            {
                let (id, flags) =
                    ((*qp).wr_id, SendFlags::from_bits_truncate((*qp).wr_flags as u8));
                let (data, ah) = (Data::Empty, ptr::null_mut());
                batch.requests.push(Request { id, action, flags, data, ah, number: 0, qkey: 0 });
            }
            (_, Ok(_)) => change(qp, |batch| {
                Err(Refusal::SendQueueFull { depth: batch.capacity.max_send_wr })
            }),
            (_, Err(refusal)) => change(qp, |_| Err(refusal)),
        }
    }
}

impl Batch {
    #[cold]
    fn refuse(&mut self, refusal: Refusal) {
        self.refusal.get_or_insert(refusal);
    }

    #[inline(always)]
    fn last(&mut self) -> Result<&mut Request, Refusal> {
        let remedy = "call a builder such as ibv_wr_send first";
        self.requests.last_mut().ok_or(Refusal::OutOfOrder { call: "a setter", remedy })
    }

    fn gather(&mut self, sges: &[Sge]) -> Result<(), Refusal> {
        self.last()?.data = Data::Many(self.sges.len()..self.sges.len() + sges.len());
        self.sges.extend_from_slice(sges);
        Ok(())
    }

    /// # Safety
    /// The pieces are readable.
    #[inline(always)]
    unsafe fn copy(&mut self, pieces: &[ibv_data_buf]) -> Result<(), Refusal> {
        let length = pieces.iter().fold(0, |sum, piece| piece.length.saturating_add(sum));
        let limit = self.capacity.max_inline_data;
        if length > limit as usize {
            return Err(Refusal::InlineTooLong { length, limit });
        }
        self.last()?.data = Data::Inline(self.bytes.len()..self.bytes.len() + length);
        for piece in pieces.iter().filter(|piece| piece.length != 0) {
            // SAFETY: the caller says so.
            self.bytes.extend_from_slice(unsafe {
                slice::from_raw_parts(piece.addr.cast(), piece.length)
            });
        }
        Ok(())
    }

    /// # Safety
    /// The address handles are alive.
    #[inline(always)]
    unsafe fn post(&self, service: Service, posting: &mut Posting<'_>) -> Result<(), Refusal> {
        for request in &self.requests {
            // SAFETY: the caller says so.
            let ah = unsafe { Handle::new(request.ah) };
            let to = ah.optional().map(|ah| ah.to(request.number, request.qkey));
            if service == Service::Xrc {
                posting.aim_at(request.number);
            }
            let send =
                SendRequest { id: request.id, action: request.action, flags: request.flags, to };
            let sges = match &request.data {
                Data::Empty => &[],
                Data::One(sge) => slice::from_ref(sge),
                Data::Many(range) => &self.sges[range.clone()],
                Data::Inline(range) => {
                    posting.send_inline(&send, std::iter::once(&self.bytes[range.clone()]))?;
                    continue;
                }
            };
            posting.send(&send, sges)?;
        }
        Ok(())
    }
}

unsafe extern "C" fn start(qp: *mut ibv_qp_ex) {
    // SAFETY: the caller passes a live queue pair.
    unsafe { section(qp) }.enter();
}

unsafe extern "C" fn complete(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: the caller has started a batch on this queue pair, and its address handles are alive.
    unsafe {
        let status = call::<Errno>("ibv_wr_complete", || {
            let batch = section(qp).value().ok_or_else(|| not_started("it"))?;
            if let Some(refusal) = &batch.refusal {
                return Err(refusal.clone());
            }
            let pair = Handle::new(qp.cast::<ibv_qp>()).inner_unchecked().pair()?;
            pair.post_sends(|posting| {
                posting.all_or_none(|posting| batch.post(pair.service(), posting))
            })
        });
        abort(qp);
        status
    }
}

#[inline]
unsafe extern "C" fn abort(qp: *mut ibv_qp_ex) {
    // SAFETY: the caller has started a batch on this queue pair.
    unsafe {
        if let Some(batch) = section(qp).value() {
            batch.requests.clear();
            batch.sges.clear();
            batch.bytes.clear();
            batch.refusal = None;
        }
        section(qp).leave();
    }
}

/// NULL unless the queue pair was created with `send_ops_flags`.
#[unsafe(no_mangle)]
extern "C" fn ibv_qp_to_qp_ex(qp: Handle<ibv_qp>) -> *mut ibv_qp_ex {
    let is_extended = qp.optional().is_some_and(|qp| qp.batching.is_some());
    if is_extended { qp.pointer().cast() } else { ptr::null_mut() }
}
