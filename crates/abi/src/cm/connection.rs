//! Connecting, accepting, rejecting and disconnecting.

use std::ffi::{c_int, c_void};

use verbatim_device::Refusal;
use verbatim_device::cm_protocol::{Ece, Error, Params, State, reason};
use verbatim_sys::*;

use super::id::{IdHandle, release_event, synchronous};
use super::{devices, queues};
use crate::boundary::{MinusOne, Out, call, required, store};

const RETRY_FOR_EVER: u8 = 7;

/// # Safety
/// `data` is NULL, or has `length` bytes that stay for `'a`.
unsafe fn bytes<'a>(data: *const c_void, length: u8) -> &'a [u8] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: the caller says so.
    unsafe { std::slice::from_raw_parts(data.cast(), length.into()) }
}

/// What this end offers. Read depths that the caller leaves open are `depths`, within the device's.
///
/// # Safety
/// The private data is as long as `param` says.
unsafe fn offer(
    id: IdHandle,
    param: Option<&rdma_conn_param>,
    depths: (u8, u8),
) -> Result<(Params, &[u8]), Refusal> {
    let (qp, ece) = (queues::qp_of(id)?, id.get()?.private().local_ece);
    let own = qp.read(|qp| (qp.qp_num, !qp.srq.is_null())).ok();
    let given = param.map(|param| (param.qp_num, param.srq != 0));
    let is_datagram = id.read(|id| id.qp_type == IBV_QPT_UD)?;
    let known = own.or(given).or(is_datagram.then_some((0, false)));
    let (qp, srq) = required(known, "conn_param, which an id with no queue pair needs,")?;
    let param = param.copied().unwrap_or(rdma_conn_param {
        responder_resources: RDMA_MAX_RESP_RES,
        initiator_depth: RDMA_MAX_INIT_DEPTH,
        retry_count: RETRY_FOR_EVER,
        rnr_retry_count: RETRY_FOR_EVER,
        ..Default::default()
    });
    let limits = devices::context(0)?.device()?.limits().clone();
    let depth = |field, asked: u8, open: u8, limit: u8| match asked {
        RDMA_MAX_RESP_RES => Ok(open.min(limit)),
        _ if asked <= limit || is_datagram => Ok(asked),
        _ => Err(Refusal::OverLimit { field, asked: asked.into(), limit: limit.into() }),
    };
    let params = Params {
        qp,
        qkey: 0,
        responder_resources: depth(
            "responder_resources",
            param.responder_resources,
            depths.0,
            limits.max_qp_rd_atom,
        )?,
        initiator_depth: depth(
            "initiator_depth",
            param.initiator_depth,
            depths.1,
            limits.max_qp_init_rd_atom,
        )?,
        retry_count: param.retry_count,
        rnr_retry_count: param.rnr_retry_count,
        flow_control: param.flow_control != 0,
        srq,
        ece,
    };
    // SAFETY: the caller says so.
    Ok((params, unsafe { bytes(param.private_data, param.private_data_len) }))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_connect(
    handle: IdHandle,
    param: Option<&rdma_conn_param>,
) -> c_int {
    synchronous("rdma_connect", handle, |id| {
        // SAFETY: the caller gives the private data's length.
        let (params, private_data) = unsafe { offer(handle, param, (u8::MAX, u8::MAX)) }?;
        id.id.connect(params, private_data)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_accept(
    handle: IdHandle,
    param: Option<&rdma_conn_param>,
) -> c_int {
    let is_datagram = handle.read(|id| id.qp_type == IBV_QPT_UD).unwrap_or(false);
    let accept = || {
        let id = handle.get()?;
        let (depths, vendor) = {
            let private = id.private();
            (private.depths, private.remote_ece.vendor)
        };
        // SAFETY: the caller gives the private data's length.
        let (mut params, private_data) = unsafe { offer(handle, param, depths) }?;
        params.ece.vendor = vendor;
        if is_datagram {
            return id.id.accept(params, private_data).map(|()| release_event(handle));
        }
        let depths = (params.responder_resources, params.initiator_depth);
        queues::advance(handle, &queues::TO_READY, Some(depths))?;
        // As on Linux, a failure this late ends the connection.
        id.id.accept(params, private_data).inspect_err(|_| {
            let _ = (queues::fail(handle), id.id.reject(reason::CONSUMER, &[]));
        })
    };
    // No event follows the acceptance of a request for datagrams.
    if is_datagram {
        call::<MinusOne>("rdma_accept", accept)
    } else {
        synchronous("rdma_accept", handle, |_| accept())
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_establish(id: IdHandle) -> c_int {
    call::<MinusOne>("rdma_establish", || without_qp(id)?.get()?.id.establish())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject(id: IdHandle, data: *const c_void, length: u8) -> c_int {
    // SAFETY: the caller gives the data's length.
    let data = unsafe { bytes(data, length) };
    call::<MinusOne>("rdma_reject", || id.get()?.id.reject(reason::CONSUMER, data))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject_ece(id: IdHandle, data: *const c_void, length: u8) -> c_int {
    // SAFETY: the caller gives the data's length.
    let data = unsafe { bytes(data, length) };
    call::<MinusOne>("rdma_reject_ece", || id.get()?.id.reject(reason::VENDOR_OPTION, data))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_notify(id: IdHandle, event: u32) -> c_int {
    call::<MinusOne>("rdma_notify", || {
        Refusal::unless_within(
            "event",
            event,
            IBV_EVENT_COMM_EST.into()..=IBV_EVENT_COMM_EST.into(),
        )?;
        id.get()?.id.notify_established().map_err(|refusal| match refusal {
            // The man page calls this harmless: the RTU won the race.
            Refusal::Connection(Error::WrongState(State::Established)) => {
                Refusal::Quiet { errno: libc::EISCONN }
            }
            other => other,
        })
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_disconnect(handle: IdHandle) -> c_int {
    synchronous("rdma_disconnect", handle, |id| {
        queues::fail(handle)?;
        id.id.disconnect()
    })
}

/// Refuses a call that is only for programs that move their own queue pairs.
fn without_qp(id: IdHandle) -> Result<IdHandle, Refusal> {
    let (is, needs) = ("has a queue pair from rdma_create_qp", "one that has none");
    let has_none = queues::qp_of(id)?.optional().is_none();
    if has_none { Ok(id) } else { Err(Error::OutOfOrder { is, needs }.into()) }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_set_local_ece(id: IdHandle, ece: Option<&ibv_ece>) -> c_int {
    call::<MinusOne>("rdma_set_local_ece", || {
        let &ibv_ece { vendor_id, options, comp_mask } = required(ece, "ece")?;
        Refusal::unless_within("vendor_id", vendor_id, 1..=0xff_ffff)?;
        Refusal::unless_within("comp_mask", comp_mask, 0..=0)?;
        without_qp(id)?.get()?.private().local_ece = Ece { vendor: vendor_id, options };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_remote_ece(id: IdHandle, ece: Out<'_, ibv_ece>) -> c_int {
    call::<MinusOne>("rdma_get_remote_ece", || {
        let Ece { vendor, options } = without_qp(id)?.get()?.private().remote_ece;
        store(ece, "ece", ibv_ece { vendor_id: vendor, options, comp_mask: 0 })
    })
}
