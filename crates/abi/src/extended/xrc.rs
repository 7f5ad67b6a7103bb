//! `ibv_xrcd`, and the shared receive queues and XRC_RECV queue pairs in one.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use verbatim_device::{Refusal, XrcDomain, XrcOpening, XrcTarget};
use verbatim_sys::*;

use super::needs_bits;
use crate::boundary::{Errno, Null, call, only_flags, required};
use crate::context::ContextHandle;
use crate::object::{self, Handle, Public};
use crate::qp::{Kind, Qp};
use crate::srq;

impl Public for ibv_xrcd {
    type Inner = XrcDomain;
    const NAME: &'static str = "xrcd";

    fn check_unused(domain: &XrcDomain) -> Result<(), Refusal> {
        domain.check_unused()
    }
}

pub unsafe extern "C" fn open_domain(
    context: *mut ibv_context,
    init: *mut ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    const BOTH: u32 = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
    // SAFETY: the caller passes an open context, and a descriptor that stays open during the call.
    call::<Null<_>>("ibv_open_xrcd", || unsafe {
        let &ibv_xrcd_init_attr { comp_mask, fd, oflags } =
            required(init.as_ref(), "xrcd_init_attr")?;
        only_flags("comp_mask", comp_mask, BOTH)?;
        needs_bits(comp_mask, BOTH, "fd or oflags (with its bit in comp_mask)")?;
        let opening = match (oflags & libc::O_CREAT != 0, oflags & libc::O_EXCL != 0) {
            (false, _) => XrcOpening::Existing,
            (true, false) => XrcOpening::ExistingOrNew,
            (true, true) => XrcOpening::New,
        };
        let file = (fd != -1).then(|| BorrowedFd::borrow_raw(fd));
        let domain = ContextHandle::new(context).get()?.open_xrc_domain(file, opening)?;
        object::create(context, |_| Ok((ibv_xrcd { context }, domain)))
    })
}

pub unsafe extern "C" fn close_domain(xrcd: *mut ibv_xrcd) -> c_int {
    // SAFETY: destroying takes any pointer.
    unsafe { Handle::new(xrcd) }.destroy("ibv_close_xrcd")
}

pub unsafe extern "C" fn create_srq(
    context: *mut ibv_context,
    init: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    // SAFETY: the caller names live objects in a struct that starts as `ibv_srq_init_attr` does.
    // Fields outside `comp_mask` may not exist, and are not read.
    call::<Null<_>>("ibv_create_srq_ex", || unsafe {
        required(NonNull::new(init), "srq_init_attr_ex")?;
        let mask = (*init).comp_mask;
        only_flags("comp_mask", mask, IBV_SRQ_INIT_ATTR_RESERVED - 1)?;
        needs_bits(mask, IBV_SRQ_INIT_ATTR_PD, "pd (with IBV_SRQ_INIT_ATTR_PD in comp_mask)")?;
        let pd = Handle::new((*init).pd);
        pd.check_context(context)?;
        match if mask & IBV_SRQ_INIT_ATTR_TYPE == 0 { IBV_SRQT_BASIC } else { (*init).srq_type } {
            IBV_SRQT_BASIC => srq::create(pd, &mut *init.cast(), |_| Ok(None)),
            IBV_SRQT_XRC => {
                let both = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
                needs_bits(mask, both, "xrcd or cq (with its bit in comp_mask)")?;
                let (domain, cq) = (Handle::new((*init).xrcd), Handle::new((*init).cq));
                srq::create(pd, &mut *init.cast(), |srq| {
                    domain.get()?.enrol(srq, cq.get()?).map(Some)
                })
            }
            IBV_SRQT_TM => Err(Refusal::Unsupported { feature: "tag matching" }),
            other => Err(Refusal::Unknown { field: "srq_type", value: other.into() }),
        }
    })
}

pub unsafe extern "C" fn srq_number(srq: *mut ibv_srq, number: *mut u32) -> c_int {
    // SAFETY: the caller passes a live queue and a place for the number.
    call::<Errno>("ibv_get_srq_num", || unsafe {
        let srq = Handle::new(srq);
        let queue = srq.get()?.xrc.as_ref().ok_or(Refusal::Inapplicable {
            what: "a number",
            object: "a basic shared receive queue",
            remedy: "create it with IBV_SRQT_XRC",
        })?;
        required(NonNull::new(number), "srq_num")?.write(queue.number());
        Ok(())
    })
}

/// Makes an `ibv_qp` of the handle that `obtain` gets for a tag.
pub fn target(
    context: *mut ibv_context,
    qp_context: *mut c_void,
    obtain: impl FnOnce(usize) -> Result<XrcTarget, Refusal>,
) -> Result<*mut ibv_qp, Refusal> {
    object::create(context, |tag| {
        let target = obtain(tag)?;
        let (qp_num, state) = (target.number(), target.query()?.state as u32);
        let public = ibv_qp {
            context,
            qp_context,
            handle: qp_num,
            qp_num,
            state,
            qp_type: IBV_QPT_XRC_RECV,
            ..Default::default()
        };
        Ok((public, Qp::new(Kind::Target(target), None)))
    })
}

pub unsafe extern "C" fn open_target(
    context: *mut ibv_context,
    attr: *mut ibv_qp_open_attr,
) -> *mut ibv_qp {
    const NEEDED: u32 = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    // SAFETY: the caller names a live domain.
    call::<Null<_>>("ibv_open_qp", || unsafe {
        let attr = required(attr.as_ref(), "qp_open_attr")?;
        only_flags("comp_mask", attr.comp_mask, NEEDED | IBV_QP_OPEN_ATTR_CONTEXT)?;
        needs_bits(attr.comp_mask, NEEDED, "qp_num, xrcd or qp_type (with its bit in comp_mask)")?;
        if attr.qp_type != IBV_QPT_XRC_RECV {
            let remedy = "only IBV_QPT_XRC_RECV can be shared";
            return Err(Refusal::Inapplicable { what: "opening", object: "this qp_type", remedy });
        }
        let has_context = attr.comp_mask & IBV_QP_OPEN_ATTR_CONTEXT != 0;
        let qp_context = if has_context { attr.qp_context } else { std::ptr::null_mut() };
        target(context, qp_context, |tag| {
            Handle::new(attr.xrcd).get()?.open_target(attr.qp_num, tag)
        })
    })
}
