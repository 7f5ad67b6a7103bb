//! Windows, XRC, and the extended queues.

use std::os::fd::RawFd;

use crate::*;

pub type Mw = Handle<ibv_mw>;
pub type Xrcd = Handle<ibv_xrcd>;

impl Mw {
    pub fn destroy(&self) -> Result<(), Errno> {
        // SAFETY: `release` passes a live object.
        self.release(|mw| unsafe { loader::ibv_dealloc_mw(mw) })
    }
}

impl Pd {
    pub fn window(&self, kind: u32) -> Mw {
        // SAFETY: the domain is live.
        unsafe { Mw::created(loader::ibv_alloc_mw(self.raw(), kind)) }.unwrap()
    }
}

impl Device {
    pub fn xrcd(&self, fd: RawFd, oflags: i32) -> Result<Xrcd, Errno> {
        let comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
        let mut init = ibv_xrcd_init_attr { comp_mask, fd, oflags };
        // SAFETY: the context is open.
        unsafe { Xrcd::created(loader::ibv_open_xrcd(self.raw(), &mut init)) }
    }

    pub fn extended_qp(&self, mut init: ibv_qp_init_attr_ex) -> Result<Qp, Errno> {
        // SAFETY: the context is open, and tests fill `init` from live handles.
        unsafe { Qp::created(verbs().ibv_create_qp_ex(self.raw(), &mut init)) }
    }

    pub fn extended_cq(&self, wc_flags: u64) -> Result<Cq, Errno> {
        let mut init = ibv_cq_init_attr_ex { cqe: 256, wc_flags, ..Default::default() };
        // SAFETY: the context is open, and the extended struct starts as the plain one.
        unsafe { Cq::created(loader::ibv_create_cq_ex(self.raw(), &mut init).cast()) }
    }
}

impl Xrcd {
    pub fn destroy(&self) -> Result<(), Errno> {
        // SAFETY: `release` passes a live object.
        self.release(|xrcd| unsafe { loader::ibv_close_xrcd(xrcd) })
    }

    /// A shared receive queue, and its number.
    pub fn srq(&self, pd: &Pd, cq: &Cq) -> (Srq, u32) {
        let mut init = ibv_srq_init_attr_ex {
            attr: ibv_srq_attr { max_wr: 64, max_sge: 1, srq_limit: 0 },
            comp_mask: IBV_SRQ_INIT_ATTR_TM - 1,
            srq_type: IBV_SRQT_XRC,
            pd: pd.raw(),
            xrcd: self.raw(),
            cq: cq.raw(),
            ..Default::default()
        };
        // SAFETY: all of these are live.
        unsafe {
            let srq =
                Srq::created(verbs().ibv_create_srq_ex(self.fields().context, &mut init)).unwrap();
            let number = queried(|number| loader::ibv_get_srq_num(srq.raw(), number)).unwrap();
            (srq, number)
        }
    }

    pub fn create_target(&self, device: &Device) -> Qp {
        let (qp_type, comp_mask, xrcd) = (IBV_QPT_XRC_RECV, IBV_QP_INIT_ATTR_XRCD, self.raw());
        device
            .extended_qp(ibv_qp_init_attr_ex { qp_type, comp_mask, xrcd, ..Default::default() })
            .unwrap()
    }

    pub fn open_target(&self, qp_num: u32) -> Result<Qp, Errno> {
        let comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
        let (xrcd, qp_type) = (self.raw(), IBV_QPT_XRC_RECV);
        let mut attr = ibv_qp_open_attr { comp_mask, qp_num, xrcd, qp_type, ..Default::default() };
        // SAFETY: the domain is live.
        unsafe { Qp::created(loader::ibv_open_qp(self.fields().context, &mut attr)) }
    }
}

impl End {
    /// An end with a new queue pair that has the `ibv_wr_*` calls, and shares all else with this one.
    pub fn with_operations(&self, send_ops_flags: u64) -> Result<Self, Errno> {
        let ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type, .. } = self.init_attr();
        let (comp_mask, pd) =
            (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, self.pd.raw());
        let init = ibv_qp_init_attr_ex {
            send_cq,
            recv_cq,
            cap,
            qp_type,
            comp_mask,
            pd,
            send_ops_flags,
            ..Default::default()
        };
        Ok(Self { qp: self.device.extended_qp(init)?, ..self.clone() })
    }
}

/// Calls an entry of an `ibv_qp_ex` or an `ibv_cq_ex`, as the header's inline functions do.
#[macro_export]
macro_rules! call {
    ($object:expr, $slot:ident($($argument:expr),*)) => {{
        let object = $object;
        // SAFETY: tests pass live objects, and what the man page asks for.
        #[allow(clippy::macro_metavars_in_unsafe)]
        let result = unsafe { (*object).$slot.unwrap()(object $(, $argument)*) };
        result
    }};
}

impl Qp {
    pub fn extended(&self) -> *mut ibv_qp_ex {
        // SAFETY: the queue pair is live.
        unsafe { verbs().ibv_qp_to_qp_ex(self.raw()) }
    }

    /// Readies the extended struct for a signalled request with this id.
    pub fn next(&self, id: u64) -> *mut ibv_qp_ex {
        let qp = self.extended();
        // SAFETY: the queue pair is live, and these fields are the program's.
        unsafe { ((*qp).wr_id, (*qp).wr_flags) = (id, IBV_SEND_SIGNALED) };
        qp
    }

    /// Runs `build` between `ibv_wr_start` and `ibv_wr_complete`.
    pub fn batch(&self, build: impl FnOnce(&Self)) -> Result<(), Errno> {
        call!(self.extended(), wr_start());
        build(self);
        returned_errno(call!(self.extended(), wr_complete()))
    }

    pub fn set_sge(&self, sge: ibv_sge) {
        call!(self.extended(), wr_set_sge(sge.lkey, sge.addr, sge.length));
    }
}
