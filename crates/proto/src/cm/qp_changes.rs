//! The attributes that take an id's queue pair to each state: what `rdma_init_qp_attr` gives.

use super::{Negotiated, Transport};
use crate::{Access, AddressVector, AttributeMask as Mask, QpAttributes, QpChange, QpState};

/// The change that moves a UD queue pair to `state`.
pub fn datagram_change(state: QpState, qkey: u32) -> QpChange {
    let mask = match state {
        QpState::Init => Mask::PKEY_INDEX | Mask::PORT | Mask::QKEY,
        QpState::ReadyToSend => Mask::SQ_PSN,
        _ => Mask::empty(),
    };
    let attributes = QpAttributes { state, port: 1, qkey, ..QpAttributes::default() };
    QpChange { mask: mask | Mask::STATE, attributes }
}

impl Negotiated {
    /// The address of the peer, from the local address at `sgid_index`.
    pub fn address_vector(&self, sgid_index: u8) -> AddressVector {
        AddressVector {
            port: 1,
            is_global: true,
            dgid: self.route.destination,
            sgid_index,
            flow_label: self.route.flow_label,
            hop_limit: self.route.hop_limit,
            traffic_class: self.route.traffic_class,
            ..AddressVector::default()
        }
    }

    /// The change that moves a connected queue pair to `state`.
    pub fn change(&self, state: QpState, sgid_index: u8) -> QpChange {
        let if_reliable = |mask| if self.transport == Transport::Uc { Mask::empty() } else { mask };
        let mask = match state {
            QpState::Init => Mask::ACCESS_FLAGS | Mask::PKEY_INDEX | Mask::PORT,
            QpState::ReadyToReceive => {
                if_reliable(Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER)
                    | (Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN)
            }
            QpState::ReadyToSend => {
                let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY;
                if_reliable(retries | Mask::MAX_QP_RD_ATOMIC) | Mask::SQ_PSN
            }
            _ => Mask::empty(),
        };
        let mut access = Access::REMOTE_WRITE;
        access.set(Access::REMOTE_READ | Access::REMOTE_ATOMIC, self.responder_resources > 0);
        let attributes = QpAttributes {
            state,
            access,
            port: 1,
            address: self.address_vector(sgid_index),
            path_mtu: self.route.mtu,
            timeout: self.ack_timeout,
            retry_count: self.retry_count,
            rnr_retry: self.rnr_retry_count,
            rq_psn: self.receive_psn,
            sq_psn: self.send_psn,
            max_rd_atomic: self.initiator_depth,
            max_dest_rd_atomic: self.responder_resources,
            dest_qp: self.remote_qp,
            ..QpAttributes::default()
        };
        QpChange { mask: mask | Mask::STATE, attributes }
    }
}
