//! Queue pairs and shared receive queues.

use crate::*;

/// The mask bits that a queue pair of type `kind` requires to enter `state` from the one before.
pub fn required_mask(kind: u32, state: u32) -> u32 {
    let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    IBV_QP_STATE
        | match (state, kind) {
            (IBV_QPS_INIT, IBV_QPT_UD) => IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
            (IBV_QPS_INIT, _) => IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
            (IBV_QPS_RTR, IBV_QPT_RC | IBV_QPT_XRC_RECV) => {
                path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER
            }
            (IBV_QPS_RTR, IBV_QPT_UC | IBV_QPT_XRC_SEND) => path,
            (IBV_QPS_RTS, IBV_QPT_XRC_RECV) => IBV_QP_SQ_PSN | IBV_QP_TIMEOUT,
            (IBV_QPS_RTS, IBV_QPT_RC | IBV_QPT_XRC_SEND) => {
                IBV_QP_SQ_PSN | retries | IBV_QP_MAX_QP_RD_ATOMIC
            }
            (IBV_QPS_RTS, _) => IBV_QP_SQ_PSN,
            _ => 0,
        }
}

impl Pd {
    /// Creates a queue pair, leaving in `init` the capabilities that it got.
    pub fn qp(&self, init: &mut ibv_qp_init_attr) -> Result<Qp, Errno> {
        // SAFETY: the domain is live, and tests fill `init` from live handles.
        unsafe { Qp::created(verbs().ibv_create_qp(self.raw(), init)) }
    }

    pub fn srq(&self, max_wr: u32, max_sge: u32) -> Result<Srq, Errno> {
        let attr = ibv_srq_attr { max_wr, max_sge, srq_limit: 0 };
        let mut init = ibv_srq_init_attr { attr, ..Default::default() };
        // SAFETY: the domain is live.
        unsafe { Srq::created(verbs().ibv_create_srq(self.raw(), &mut init)) }
    }
}

impl Qp {
    pub fn number(&self) -> u32 {
        self.fields().qp_num
    }

    pub fn modify(&self, mut attr: ibv_qp_attr, mask: u32) -> Result<(), Errno> {
        // SAFETY: the queue pair is live.
        returned_errno(unsafe { verbs().ibv_modify_qp(self.raw(), &mut attr, mask) })
    }

    /// Moves to `qp_state`, taking from `attr` just what the step requires.
    pub fn enter(&self, qp_state: u32, attr: ibv_qp_attr) -> Result<(), Errno> {
        let mask = required_mask(self.fields().qp_type, qp_state);
        self.modify(ibv_qp_attr { qp_state, ..attr }, mask)
    }

    /// Moves from reset through each state up to `last`, which is at most ready-to-send.
    #[track_caller]
    pub fn advance_to(&self, last: u32, attr: ibv_qp_attr) {
        for state in IBV_QPS_INIT..=last {
            self.enter(state, attr).unwrap();
        }
    }

    /// Moves to a state that needs no other attribute.
    #[track_caller]
    pub fn set_state(&self, qp_state: u32) {
        self.modify(ibv_qp_attr { qp_state, ..Default::default() }, IBV_QP_STATE).unwrap();
    }

    pub fn query(&self) -> (ibv_qp_attr, ibv_qp_init_attr) {
        let everything = (IBV_QP_DEST_QPN << 1) - 1;
        // SAFETY: the queue pair is live.
        queried(|(attr, init): &mut (ibv_qp_attr, ibv_qp_init_attr)| unsafe {
            verbs().ibv_query_qp(self.raw(), attr, everything, init)
        })
        .unwrap()
    }

    pub fn state(&self) -> u32 {
        self.query().0.qp_state
    }
}

impl Srq {
    pub fn query(&self) -> ibv_srq_attr {
        // SAFETY: the queue is live.
        queried(|attr| unsafe { verbs().ibv_query_srq(self.raw(), attr) }).unwrap()
    }

    pub fn modify(&self, mut attr: ibv_srq_attr, mask: u32) -> Result<(), Errno> {
        // SAFETY: the queue is live.
        returned_errno(unsafe { verbs().ibv_modify_srq(self.raw(), &mut attr, mask) })
    }

    pub fn set_limit(&self, srq_limit: u32) -> Result<(), Errno> {
        self.modify(ibv_srq_attr { srq_limit, ..Default::default() }, IBV_SRQ_LIMIT)
    }
}
