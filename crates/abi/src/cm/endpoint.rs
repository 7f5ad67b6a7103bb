//! Endpoints: synchronous ids that are made from an `rdma_addrinfo` in one call.

use std::ffi::c_int;
use std::mem::replace;
use std::ptr::null_mut;

use verbatim_device::cm_protocol::Error;
use verbatim_sys::*;

use super::address::{Address, rdma_bind_addr, rdma_resolve_addr, rdma_resolve_route};
use super::id::{self, IdHandle, await_event, rdma_destroy_id};
use super::queues::{rdma_create_qp, rdma_destroy_qp, rdma_destroy_srq};
use crate::boundary::{MinusOne, Out, call, required, set_errno, store};
use crate::object::Handle;

const TIMEOUT_MS: c_int = 2000;

/// # Safety
/// `info` and `init` name whole addresses and live objects.
unsafe fn prepare(
    id: IdHandle,
    info: &rdma_addrinfo,
    pd: *mut ibv_pd,
    mut init: Option<&mut ibv_qp_init_attr>,
) -> bool {
    // SAFETY: the caller says so.
    let [source, destination] =
        [info.ai_src_addr, info.ai_dst_addr].map(|it| unsafe { Address::new(it) });
    let qp_type = id.read(|id| id.qp_type).unwrap_or(IBV_QPT_RC);
    if info.ai_flags & RAI_PASSIVE == 0 {
        init.iter_mut().for_each(|init| init.qp_type = qp_type);
        return rdma_resolve_addr(id, source, destination, TIMEOUT_MS) == 0
            && rdma_resolve_route(id, TIMEOUT_MS) == 0
            // SAFETY: the caller says so.
            && (init.is_none() || unsafe { rdma_create_qp(id, pd, init) } == 0);
    }
    if let Ok(id) = id.get() {
        id.private().qp_template = init.map(|init| Box::new(ibv_qp_init_attr { qp_type, ..*init }));
    }
    rdma_bind_addr(id, source) == 0 && (pd.is_null() || id.update(|id| id.pd = pd).is_ok())
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_create_ep(
    place: Out<'_, *mut rdma_cm_id>,
    info: Option<&rdma_addrinfo>,
    pd: *mut ibv_pd,
    init: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    let mut made = None;
    call::<MinusOne>("rdma_create_ep", || {
        let (place, info) = (required(place, "id")?, required(info, "res")?);
        let (space, qp_type) = (info.ai_port_space as u32, info.ai_qp_type as u32);
        made = Some((id::create(null_mut(), null_mut(), space, qp_type)?, info, place));
        Ok(())
    });
    let Some((id, info, place)) = made else { return -1 };
    // SAFETY: the caller names whole addresses and live objects.
    if !unsafe { prepare(id, info, pd, init) } {
        return abandon(id);
    }
    place.write(id.pointer());
    0
}

/// Destroys an endpoint that could not be finished, and fails with the same `errno`.
fn abandon(id: IdHandle) -> c_int {
    let errno = super::errno();
    rdma_destroy_ep(id);
    set_errno(errno);
    -1
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_ep(id: IdHandle) {
    if id.read(|id| !id.qp.is_null()) == Ok(true) {
        rdma_destroy_qp(id);
    }
    if id.read(|id| !id.srq.is_null()) == Ok(true) {
        rdma_destroy_srq(id);
    }
    rdma_destroy_id(id);
}

/// The new id keeps the request's event, so that the program can read its private data.
#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_get_request(
    listener: IdHandle,
    place: Out<'_, *mut rdma_cm_id>,
) -> c_int {
    const NAME: &str = "rdma_get_request";
    let mut template = None;
    let status = call::<MinusOne>(NAME, || {
        let private = listener.get()?.private();
        template = private.qp_template.as_deref().copied();
        required(place.as_ref(), "id")?;
        let (is, needs) = ("has a channel", "a synchronous one; use rdma_get_cm_event");
        if private.is_synchronous { Ok(()) } else { Err(Error::OutOfOrder { is, needs }.into()) }
    });
    if status != 0 || await_event(listener) != 0 {
        return -1;
    }
    // SAFETY: the listener holds a live event, whose id is alive, and the program keeps alive what
    // the template names.
    call::<MinusOne>(NAME, || unsafe {
        let (event, pd) = listener.read(|id| (*id.event, id.pd))?;
        if event.event != RDMA_CM_EVENT_CONNECT_REQUEST {
            return Err(Error::OutOfOrder { is: "is not listening", needs: "a listener" }.into());
        }
        let (id, event) =
            (Handle::new(event.id), listener.update(|id| replace(&mut id.event, null_mut()))?);
        id.update(|id| id.event = event)?;
        if template.is_some() && rdma_create_qp(id, pd, template.as_mut()) != 0 {
            abandon(id);
            return Err(verbatim_device::Refusal::Quiet { errno: super::errno() });
        }
        store(place, "id", id.pointer())
    })
}
