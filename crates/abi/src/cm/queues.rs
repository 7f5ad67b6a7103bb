//! The queue pair, shared receive queue and completion queues that an id owns.

use std::ffi::c_int;
use std::mem::replace;
use std::ptr::{NonNull, null_mut};

use verbatim_device::{AttributeMask, QpChange, QpState, Refusal};
use verbatim_sys::*;

use super::id::IdHandle;
use super::made;
use crate::boundary::{MinusOne, Out, Void, call, required, store};
use crate::context::ContextHandle;
use crate::object::{Handle, Public};
use crate::{channel, cq, qp, qp_attributes, srq};

/// INIT is entered again for the access flags, which the peer's read depth decides.
pub const TO_READY: [QpState; 3] = [QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend];

/// One of the objects that an id names.
fn part<C: Public>(
    id: IdHandle,
    pick: impl FnOnce(&mut rdma_cm_id) -> *mut C,
) -> Result<Handle<C>, Refusal> {
    // SAFETY: an id's fields are NULL or name live objects.
    id.update(pick).map(|object| unsafe { Handle::new(object) })
}

pub fn qp_of(id: IdHandle) -> Result<Handle<ibv_qp>, Refusal> {
    part(id, |id| id.qp)
}

fn context_of(id: IdHandle) -> Result<ContextHandle, Refusal> {
    let field = "id->verbs, which rdma_resolve_addr or a bind to a particular address sets,";
    let context = required(NonNull::new(id.read(|id| id.verbs)?), field)?;
    // SAFETY: it is the context of all ids, which stays open.
    Ok(unsafe { ContextHandle::new(context.as_ptr()) })
}

/// Takes the id's queue pair, if it has one, through `states`. `depths` replace the responder
/// resources and initiator depth that the peer asked for.
pub fn advance(id: IdHandle, states: &[QpState], depths: Option<(u8, u8)>) -> Result<(), Refusal> {
    let qp = qp_of(id)?;
    if qp.optional().is_none() {
        return Ok(());
    }
    for &state in states {
        let mut change = QpChange { mask: AttributeMask::STATE, ..QpChange::default() };
        change.attributes.state = state;
        if state != QpState::Error {
            change = id.get()?.id.qp_change(state)?;
        }
        if let Some(depths) = depths {
            (change.attributes.max_dest_rd_atomic, change.attributes.max_rd_atomic) = depths;
        }
        qp::apply(qp, &change)?;
    }
    Ok(())
}

pub fn fail(id: IdHandle) -> Result<(), Refusal> {
    advance(id, &[QpState::Error], None)
}

#[unsafe(no_mangle)]
extern "C" fn rdma_init_qp_attr(
    id: IdHandle,
    attr: Option<&mut ibv_qp_attr>,
    mask: Out<'_, u32>,
) -> c_int {
    call::<MinusOne>("rdma_init_qp_attr", || {
        let attr = required(attr, "qp_attr")?;
        Refusal::unless_within(
            "qp_state",
            attr.qp_state,
            IBV_QPS_INIT.into()..=IBV_QPS_RTS.into(),
        )?;
        let change = id.get()?.id.qp_change(QpState::ALL[attr.qp_state as usize])?;
        *attr = qp_attributes::to_c(&change.attributes, ibv_qp_cap::default());
        store(mask, "qp_attr_mask", change.mask.bits())
    })
}

type CqFields = fn(&mut rdma_cm_id) -> (&mut *mut ibv_cq, &mut *mut ibv_comp_channel);
const SENDS: CqFields = |id| (&mut id.send_cq, &mut id.send_cq_channel);
const RECEIVES: CqFields = |id| (&mut id.recv_cq, &mut id.recv_cq_channel);

/// Leaves in `cq` the one to use: the caller's, the id's, or a new one with its own channel.
fn provide_cq(
    id: IdHandle,
    fields: CqFields,
    cq: &mut *mut ibv_cq,
    depth: u32,
) -> Result<(), Refusal> {
    let (context, own) = (context_of(id)?, id.update(|id| *fields(id).0)?);
    if !own.is_null() && !cq.is_null() && own != *cq {
        return Err(Refusal::Foreign { field: "a completion queue", owner: "id" });
    }
    if own.is_null() && cq.is_null() && depth > 0 {
        let channel = made(channel::ibv_create_comp_channel(context))?;
        id.update(|id| *fields(id).1 = channel)?;
        let channel = part(id, |id| *fields(id).1)?;
        let depth = depth.try_into().unwrap_or(c_int::MAX);
        *cq = made(cq::ibv_create_cq(context, depth, id.pointer().cast(), channel, 0))?;
        id.update(|id| *fields(id).0 = *cq)?;
    } else if cq.is_null() {
        *cq = own;
    }
    Ok(())
}

/// Those that other queue pairs have come to share stay, unexplained: `cmtime` relies on it.
fn destroy_cqs(id: IdHandle, name: &'static str) -> Result<(), Refusal> {
    for fields in [SENDS, RECEIVES] {
        let _ = part(id, |id| replace(fields(id).0, null_mut()))?.try_destroy(name);
        let _ = part(id, |id| replace(fields(id).1, null_mut()))?.try_destroy(name);
    }
    Ok(())
}

/// # Safety
/// `init` points to a struct as long as its `comp_mask` says, which names live objects.
unsafe fn create_qp(id: IdHandle, init: *mut ibv_qp_init_attr_ex) -> Result<(), Refusal> {
    let (context, public) = (context_of(id)?, id.read(|id| *id)?);
    if !public.qp.is_null() {
        return Err(Refusal::InUse { object: "id", count: 1, users: "queue pairs" });
    }
    // SAFETY: these fields are in every version of the struct, which starts as the plain one does.
    let plain = unsafe {
        if (*init).comp_mask & IBV_QP_INIT_ATTR_PD == 0 || (*init).pd.is_null() {
            ((*init).comp_mask, (*init).pd) = ((*init).comp_mask | IBV_QP_INIT_ATTR_PD, public.pd);
        }
        &mut *init.cast::<ibv_qp_init_attr>()
    };
    let asked = *plain;
    if plain.srq.is_null() {
        plain.srq = public.srq;
    }
    let states = if public.qp_type == IBV_QPT_UD { &TO_READY[..] } else { &TO_READY[..1] };
    let created = provide_cq(id, RECEIVES, &mut plain.recv_cq, asked.cap.max_recv_wr)
        .and_then(|()| provide_cq(id, SENDS, &mut plain.send_cq, asked.cap.max_send_wr))
        // SAFETY: the caller vouches for the struct.
        .and_then(|()| made(unsafe { qp::create_extended(context.pointer(), init) }))
        .and_then(|qp| id.update(|id| id.qp = qp))
        .and_then(|()| advance(id, states, None));
    if created.is_err() {
        let _ = destroy_qp(id, "rdma_create_qp");
        // SAFETY: as above. Another try must not be given the queues that have just gone.
        unsafe { init.cast::<ibv_qp_init_attr>().write(asked) };
        return created;
    }
    let pd = qp_of(id)?.read(|qp| qp.pd)?;
    id.update(|id| id.pd = pd)
}

fn destroy_qp(id: IdHandle, name: &'static str) -> Result<(), Refusal> {
    // qperf calls this on its listener too.
    let qp = part(id, |id| replace(&mut id.qp, null_mut()))?;
    let destroyed = if qp.optional().is_some() { qp.try_destroy(name) } else { Ok(()) };
    destroy_cqs(id, name).and(destroyed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_qp_ex(id: IdHandle, init: *mut ibv_qp_init_attr_ex) -> c_int {
    call::<MinusOne>("rdma_create_qp_ex", || {
        required(NonNull::new(init), "qp_init_attr")?;
        // SAFETY: the caller vouches for the struct.
        unsafe { create_qp(id, init) }
    })
}

/// The completion queues that it makes are written back into `init`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_qp(
    id: IdHandle,
    pd: *mut ibv_pd,
    init: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    call::<MinusOne>("rdma_create_qp", || {
        let init = required(init, "qp_init_attr")?;
        let mut extended = ibv_qp_init_attr_ex::default();
        // SAFETY: the extended struct starts as the plain one does, and the caller names live objects.
        unsafe {
            (&raw mut extended).cast::<ibv_qp_init_attr>().write(*init);
            (extended.comp_mask, extended.pd) = (IBV_QP_INIT_ATTR_PD, pd);
            create_qp(id, &mut extended)?;
            *init = (&raw const extended).cast::<ibv_qp_init_attr>().read();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_qp(id: IdHandle) {
    call::<Void>("rdma_destroy_qp", || destroy_qp(id, "rdma_destroy_qp"));
}

fn create_srq(
    id: IdHandle,
    pd: Handle<ibv_pd>,
    init: &mut ibv_srq_init_attr,
) -> Result<(), Refusal> {
    context_of(id)?;
    let pd = if pd.optional().is_some() { pd } else { part(id, |id| id.pd)? };
    let srq = made(srq::ibv_create_srq(pd, Some(init)))?;
    id.update(|id| id.srq = srq)
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_srq(
    id: IdHandle,
    pd: Handle<ibv_pd>,
    init: Option<&mut ibv_srq_init_attr>,
) -> c_int {
    call::<MinusOne>("rdma_create_srq", || create_srq(id, pd, required(init, "attr")?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_srq_ex(id: IdHandle, init: *mut ibv_srq_init_attr_ex) -> c_int {
    // SAFETY: only fields of every version are touched. The struct starts as the plain one does.
    call::<MinusOne>("rdma_create_srq_ex", || unsafe {
        let mask = required(NonNull::new(init), "attr").map(|_| (*init).comp_mask)?;
        if mask & IBV_SRQ_INIT_ATTR_TYPE == 0 {
            return Err(Refusal::Missing { field: "srq_type (with its bit in comp_mask)" });
        }
        if (*init).srq_type != IBV_SRQT_BASIC {
            return Err(Refusal::Unsupported { feature: "XRC and tag-matching receive queues" });
        }
        let pd = if mask & IBV_SRQ_INIT_ATTR_PD != 0 { (*init).pd } else { null_mut() };
        create_srq(id, Handle::new(pd), &mut *init.cast())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_srq(id: IdHandle) {
    call::<Void>("rdma_destroy_srq", || {
        part(id, |id| replace(&mut id.srq, null_mut()))?.try_destroy("rdma_destroy_srq")
    });
}
