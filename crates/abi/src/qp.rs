//! `ibv_qp`. Posting to it is in `post.rs`.

use std::ffi::c_int;
use std::ops::Deref;

use verbatim_device::{
    AttributeMask, Gid, QpChange, QpOptions, QueuePair, Refusal, Service, XrcTarget,
};
use verbatim_sys::*;

use crate::boundary::{Errno, Null, Out, call, only_flags, required, store};
use crate::extended::batch::{self, Batching};
use crate::extended::{Tail, xrc};
use crate::object::{self, Handle, Public};
use crate::{explain, qp_attributes as attributes, trace};

pub enum Kind {
    Pair(QueuePair),
    Target(XrcTarget),
}

#[repr(C)]
pub struct Qp {
    _extended: Tail<{ size_of::<ibv_qp_ex_with_flush>() - size_of::<ibv_qp>() }>,
    pub batching: Option<Batching>,
    kind: Kind,
}

const _: () = assert!(object::is_contiguous::<ibv_qp>());

impl Qp {
    pub fn new(kind: Kind, batching: Option<Batching>) -> Self {
        Self { _extended: Tail::default(), batching, kind }
    }

    #[inline(always)]
    pub fn pair(&self) -> Result<&QueuePair, Refusal> {
        match &self.kind {
            Kind::Pair(pair) => Ok(pair),
            Kind::Target(_) => Err(Refusal::Inapplicable {
                what: "this call",
                object: "an XRC_RECV queue pair",
                remedy: "send through an XRC_SEND one, and receive through an XRC shared receive queue",
            }),
        }
    }
}

impl Public for ibv_qp {
    type Inner = Qp;
    const NAME: &'static str = "qp";
    const IS_ACTIVE: bool = true;

    fn check_unused(qp: &Qp) -> Result<(), Refusal> {
        qp.pair().map_or(Ok(()), QueuePair::check_unused)
    }
}

/// # Safety
/// The queues that `init` names are NULL or alive.
pub unsafe fn create(
    pd: Handle<ibv_pd>,
    init: &mut ibv_qp_init_attr,
) -> Result<*mut ibv_qp, Refusal> {
    // SAFETY: the caller says so.
    unsafe { create_with(pd, init, None) }
}

/// `operations` are the `send_ops_flags` of a queue pair that is to have the `ibv_wr_*` calls.
///
/// # Safety
/// As for [`create`].
unsafe fn create_with(
    pd: Handle<ibv_pd>,
    init: &mut ibv_qp_init_attr,
    operations: Option<u64>,
) -> Result<*mut ibv_qp, Refusal> {
    let service = attributes::service(init.qp_type)?;
    operations.map_or(Ok(()), |operations| batch::check_operations(service, operations))?;
    // An XRC_SEND queue pair receives nothing, so those fields may hold anything.
    let (receive_cq, srq) = if service == Service::Xrc {
        (init.send_cq, std::ptr::null_mut())
    } else {
        (init.recv_cq, init.srq)
    };
    // SAFETY: the caller says so.
    let (send_cq, receive_cq, srq) =
        unsafe { (Handle::new(init.send_cq), Handle::new(receive_cq), Handle::new(srq)) };
    let (context, capacity) = (pd.context()?, attributes::capacity_from_c(&init.cap));
    let created = object::create(context, |tag| {
        let qp = pd.get()?.create_qp(&QpOptions {
            service,
            send_cq: required(send_cq.optional(), "send_cq")?.deref(),
            receive_cq: required(receive_cq.optional(), "recv_cq")?.deref(),
            srq: srq.optional().map(Deref::deref),
            capacity,
            signal_all: init.sq_sig_all != 0,
            tag,
        })?;
        explain::qp_created(&capacity);
        trace::line(format_args!("queue pair {:#x} is {service}: {capacity:?}", qp.number()));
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
        let batching = operations.map(|_| batch::batching(*qp.capacity()));
        Ok((public, Qp::new(Kind::Pair(qp), batching)))
    })?;
    if operations.is_some() {
        // SAFETY: the object has room for the extended struct, and nobody else knows of it yet.
        batch::add_calls(unsafe { &mut *created.cast() });
    }
    Ok(created)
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
    const UNSUPPORTED: [(u32, &str); 2] = [
        (IBV_QP_INIT_ATTR_MAX_TSO_HEADER, "segmentation offload"),
        (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH, "receive-side scaling"),
    ];
    // SAFETY: the caller names live objects in a struct that starts as `ibv_qp_init_attr` does.
    call::<Null<_>>("ibv_create_qp_ex", || unsafe {
        required(std::ptr::NonNull::new(init), "qp_init_attr_ex")?;
        let mask = (*init).comp_mask;
        if let Some(&(_, feature)) = UNSUPPORTED.iter().find(|(bits, _)| mask & bits != 0) {
            return Err(Refusal::Unsupported { feature });
        }
        only_flags("comp_mask", mask, (IBV_QP_INIT_ATTR_SEND_OPS_FLAGS << 1) - 1)?;
        if mask & IBV_QP_INIT_ATTR_CREATE_FLAGS != 0 && (*init).create_flags != 0 {
            return Err(Refusal::Unsupported { feature: "create_flags" });
        }
        if (*init).qp_type == IBV_QPT_XRC_RECV {
            let domain = (mask & IBV_QP_INIT_ATTR_XRCD != 0).then(|| Handle::new((*init).xrcd));
            let domain = required(domain, "xrcd (with IBV_QP_INIT_ATTR_XRCD in comp_mask)")?;
            return xrc::target(context, (*init).qp_context, |tag| {
                domain.get()?.create_target(tag)
            });
        }
        let pd = (mask & IBV_QP_INIT_ATTR_PD != 0).then(|| Handle::new((*init).pd));
        let pd = required(pd, "pd (with IBV_QP_INIT_ATTR_PD in comp_mask)")?;
        pd.check_context(context)?;
        let operations =
            (mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0).then(|| (*init).send_ops_flags);
        create_with(pd, &mut *init.cast(), operations)
    })
}

pub fn modify(qp: Handle<ibv_qp>, attr: &ibv_qp_attr, mask: u32) -> Result<(), Refusal> {
    apply(qp, &attributes::change_from_c(attr, mask)?)
}

pub fn apply(qp: Handle<ibv_qp>, change: &QpChange) -> Result<(), Refusal> {
    explain::qp_used();
    let (context, number) = qp.read(|qp| (qp.context, qp.qp_num))?;
    object::check_command(context)?;
    trace::line(format_args!(
        "queue pair {number:#x} is to take {}: {:x?}",
        change.mask, change.attributes
    ));
    match &qp.get()?.kind {
        Kind::Pair(pair) => pair.modify(change)?,
        Kind::Target(target) => target.modify(change)?,
    }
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
        let (found, capacity, signals_all) = match &qp.get()?.kind {
            Kind::Pair(pair) => (pair.query()?, *pair.capacity(), pair.signals_all()),
            Kind::Target(target) => (target.query()?, Default::default(), false),
        };
        let cap = attributes::capacity_to_c(&capacity);
        store(attr, "attr", attributes::to_c(&found, cap))?;
        let created = qp.update(|qp| {
            // As in libibverbs, `state` follows the program's calls, not the device.
            if mask & IBV_QP_STATE != 0 {
                qp.state = found.state as u32;
            }
            let &mut ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = qp;
            let sq_sig_all = signals_all.into();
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
    call::<Errno>("ibv_attach_mcast", || qp.get()?.pair()?.attach(*required(gid, "gid")?))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_detach_mcast(qp: Handle<ibv_qp>, gid: Option<&Gid>, _lid: u16) -> c_int {
    call::<Errno>("ibv_detach_mcast", || qp.get()?.pair()?.detach(*required(gid, "gid")?))
}
