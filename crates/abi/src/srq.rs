//! `ibv_srq`.

use std::ffi::c_int;
use std::ops::Deref;

use verbatim_device::{Refusal, SharedReceiveQueue, XrcQueue};
use verbatim_sys::*;

use crate::boundary::{Errno, Null, Out, call, only_flags, required, store};
use crate::object::{self, Handle, Public};

pub struct Srq {
    pub xrc: Option<XrcQueue>,
    queue: SharedReceiveQueue,
}

impl Deref for Srq {
    type Target = SharedReceiveQueue;

    #[inline(always)]
    fn deref(&self) -> &SharedReceiveQueue {
        &self.queue
    }
}

impl Public for ibv_srq {
    type Inner = Srq;
    const NAME: &'static str = "srq";
    /// One of XRC takes requests for as long as any process holds a target.
    const IS_ACTIVE: bool = true;

    fn check_unused(srq: &Srq) -> Result<(), Refusal> {
        srq.check_unused()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_srq(
    pd: Handle<ibv_pd>,
    init: Option<&mut ibv_srq_init_attr>,
) -> *mut ibv_srq {
    call::<Null<_>>("ibv_create_srq", || create(pd, required(init, "srq_init_attr")?, |_| Ok(None)))
}

/// `enrol` may put the new queue in an XRC domain.
pub fn create(
    pd: Handle<ibv_pd>,
    ibv_srq_init_attr { srq_context, attr }: &mut ibv_srq_init_attr,
    enrol: impl FnOnce(&SharedReceiveQueue) -> Result<Option<XrcQueue>, Refusal>,
) -> Result<*mut ibv_srq, Refusal> {
    let context = pd.context()?;
    object::create(context, |tag| {
        let srq = pd.get()?.create_srq(attr.max_wr, attr.max_sge, tag)?;
        let granted = srq.query();
        (attr.max_wr, attr.max_sge) = (granted.max_wr, granted.max_sge);
        let (srq_context, pd, handle) = (*srq_context, pd.pointer(), srq.handle());
        let public = ibv_srq { context, srq_context, pd, handle, ..Default::default() };
        Ok((public, Srq { xrc: enrol(&srq)?, queue: srq }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_srq(
    srq: Handle<ibv_srq>,
    attr: Option<&ibv_srq_attr>,
    mask: u32,
) -> c_int {
    call::<Errno>("ibv_modify_srq", || {
        let attr = required(attr, "srq_attr")?;
        only_flags("srq_attr_mask", mask, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)?;
        let masked = |bit: u32, field: &u32| (mask & bit != 0).then_some(field).copied();
        srq.get()?
            .modify(masked(IBV_SRQ_MAX_WR, &attr.max_wr), masked(IBV_SRQ_LIMIT, &attr.srq_limit))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_srq(srq: Handle<ibv_srq>, attr: Out<'_, ibv_srq_attr>) -> c_int {
    call::<Errno>("ibv_query_srq", || {
        let found = srq.get()?.query();
        let (max_wr, max_sge, srq_limit) = (found.max_wr, found.max_sge, found.limit);
        store(attr, "srq_attr", ibv_srq_attr { max_wr, max_sge, srq_limit })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_srq(srq: Handle<ibv_srq>) -> c_int {
    srq.destroy("ibv_destroy_srq")
}
