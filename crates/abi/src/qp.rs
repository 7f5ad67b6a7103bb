//! `ibv_qp`. Posting to it is in `post.rs`.

use std::ffi::c_int;

use verbatim_device::{AttributeMask, Gid, QpChange, QpOptions, QueuePair, Refusal};
use verbatim_sys::*;

use crate::boundary::{Errno, Null, Out, call, only_flags, required, store};
use crate::object::{self, Handle, Public};
use crate::{explain, qp_attributes as attributes};

impl Public for ibv_qp {
    type Inner = QueuePair;
    const NAME: &'static str = "qp";
    const IS_ACTIVE: bool = true;

    fn check_unused(qp: &QueuePair) -> Result<(), Refusal> {
        qp.check_unused()
    }
}

/// # Safety
/// The queues that `init` names are NULL or alive.
pub unsafe fn create(
    pd: Handle<ibv_pd>,
    init: &mut ibv_qp_init_attr,
) -> Result<*mut ibv_qp, Refusal> {
    // SAFETY: the caller says so.
    let (send_cq, receive_cq, srq) =
        unsafe { (Handle::new(init.send_cq), Handle::new(init.recv_cq), Handle::new(init.srq)) };
    let (context, capacity) = (pd.context()?, attributes::capacity_from_c(&init.cap));
    object::create(context, |tag| {
        let qp = pd.get()?.create_qp(&QpOptions {
            service: attributes::service(init.qp_type)?,
            send_cq: required(send_cq.optional(), "send_cq")?,
            receive_cq: required(receive_cq.optional(), "recv_cq")?,
            srq: srq.optional(),
            capacity,
            signal_all: init.sq_sig_all != 0,
            tag,
        })?;
        explain::qp_created(&capacity);
        init.cap = attributes::capacity_to_c(qp.capacity());
        let public = ibv_qp {
            context,
            qp_context: init.qp_context,
            pd: pd.pointer(),
            send_cq: init.send_cq,
            recv_cq: init.recv_cq,
            srq: init.srq,
            handle: qp.handle(),
            qp_num: qp.number(),
            state: IBV_QPS_RESET,
            qp_type: init.qp_type,
            ..Default::default()
        };
        Ok((public, qp))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_qp(
    pd: Handle<ibv_pd>,
    init: Option<&mut ibv_qp_init_attr>,
) -> *mut ibv_qp {
    // SAFETY: the caller names live queues.
    call::<Null<_>>("ibv_create_qp", || unsafe { create(pd, required(init, "qp_init_attr")?) })
}

/// An older caller's struct is shorter, so only fields in `comp_mask` are touched.
pub unsafe extern "C" fn create_extended(
    context: *mut ibv_context,
    init: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    const UNSUPPORTED: [(u32, &str); 4] = [
        (IBV_QP_INIT_ATTR_XRCD, "XRC"),
        (IBV_QP_INIT_ATTR_MAX_TSO_HEADER, "segmentation offload"),
        (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH, "receive-side scaling"),
        (IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, "the ibv_wr_* calls (IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)"),
    ];
    // SAFETY: the caller names live objects in a struct that starts as `ibv_qp_init_attr` does.
    call::<Null<_>>("ibv_create_qp_ex", || unsafe {
        required(std::ptr::NonNull::new(init), "qp_init_attr_ex")?;
        let mask = (*init).comp_mask;
        if let Some(&(_, feature)) = UNSUPPORTED.iter().find(|(bits, _)| mask & bits != 0) {
            return Err(Refusal::Unsupported { feature });
        }
        only_flags("comp_mask", mask, IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS)?;
        if mask & IBV_QP_INIT_ATTR_CREATE_FLAGS != 0 && (*init).create_flags != 0 {
            return Err(Refusal::Unsupported { feature: "create_flags" });
        }
        let pd = (mask & IBV_QP_INIT_ATTR_PD != 0).then(|| Handle::new((*init).pd));
        let pd = required(pd, "pd (with IBV_QP_INIT_ATTR_PD in comp_mask)")?;
        if pd.context()? != context {
            return Err(Refusal::Foreign { field: "pd", owner: "context" });
        }
        create(pd, &mut *init.cast())
    })
}

pub fn modify(qp: Handle<ibv_qp>, attr: &ibv_qp_attr, mask: u32) -> Result<(), Refusal> {
    apply(qp, &attributes::change_from_c(attr, mask)?)
}

pub fn apply(qp: Handle<ibv_qp>, change: &QpChange) -> Result<(), Refusal> {
    explain::qp_used();
    qp.get()?.modify(change)?;
    if change.mask.contains(AttributeMask::STATE) {
        qp.update(|qp| qp.state = change.attributes.state as u32)?;
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_qp(qp: Handle<ibv_qp>, attr: Option<&ibv_qp_attr>, mask: u32) -> c_int {
    call::<Errno>("ibv_modify_qp", || modify(qp, required(attr, "attr")?, mask))
}

/// The mask is only a hint, so every attribute is returned.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp(
    qp: Handle<ibv_qp>,
    attr: Out<'_, ibv_qp_attr>,
    mask: u32,
    init: Out<'_, ibv_qp_init_attr>,
) -> c_int {
    call::<Errno>("ibv_query_qp", || {
        let inner = qp.get()?;
        let (found, cap) = (inner.query()?, attributes::capacity_to_c(inner.capacity()));
        store(attr, "attr", attributes::to_c(&found, cap))?;
        let created = qp.update(|qp| {
            // As in libibverbs, `state` follows the program's calls, not the device.
            if mask & IBV_QP_STATE != 0 {
                qp.state = found.state as u32;
            }
            let &mut ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = qp;
            let sq_sig_all = inner.signals_all().into();
            ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all }
        })?;
        store(init, "init_attr", created)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_qp(qp: Handle<ibv_qp>) -> c_int {
    qp.destroy("ibv_destroy_qp")
}

#[unsafe(no_mangle)]
extern "C" fn ibv_attach_mcast(qp: Handle<ibv_qp>, gid: Option<&Gid>, _lid: u16) -> c_int {
    call::<Errno>("ibv_attach_mcast", || qp.get()?.attach(*required(gid, "gid")?))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_detach_mcast(qp: Handle<ibv_qp>, gid: Option<&Gid>, _lid: u16) -> c_int {
    call::<Errno>("ibv_detach_mcast", || qp.get()?.detach(*required(gid, "gid")?))
}
