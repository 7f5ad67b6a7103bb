//! Converts the attributes of queue pairs.

use verbatim_device::{
    Access, AttributeMask, QpAttributes, QpCapacity, QpChange, QpState, Refusal, Service,
};
use verbatim_sys::*;

use crate::boundary::only_flags;
use crate::{address, port};

pub fn service(qp_type: u32) -> Result<Service, Refusal> {
    let unsupported = |feature| Err(Refusal::Unsupported { feature });
    match qp_type {
        IBV_QPT_RC => Ok(Service::Rc),
        IBV_QPT_UC => Ok(Service::Uc),
        IBV_QPT_UD => Ok(Service::Ud),
        IBV_QPT_RAW_PACKET => unsupported("raw packet queue pairs"),
        IBV_QPT_XRC_SEND => Ok(Service::Xrc),
        IBV_QPT_XRC_RECV => Err(Refusal::Missing { field: "xrcd (through ibv_create_qp_ex)" }),
        IBV_QPT_DRIVER => unsupported("vendors' own kinds of queue pair"),
        _ => Err(Refusal::Unknown { field: "qp_type", value: qp_type.into() }),
    }
}

/// The two structs have the same fields.
macro_rules! convert_capacity {
    ($from:expr => $to:ident) => {
        $to {
            max_send_wr: $from.max_send_wr,
            max_recv_wr: $from.max_recv_wr,
            max_send_sge: $from.max_send_sge,
            max_recv_sge: $from.max_recv_sge,
            max_inline_data: $from.max_inline_data,
        }
    };
}

pub fn capacity_from_c(cap: &ibv_qp_cap) -> QpCapacity {
    convert_capacity!(cap => QpCapacity)
}

pub fn capacity_to_c(capacity: &QpCapacity) -> ibv_qp_cap {
    convert_capacity!(capacity => ibv_qp_cap)
}

fn state(field: &'static str, value: u32) -> Result<QpState, Refusal> {
    QpState::ALL.get(value as usize).copied().ok_or(Refusal::Unknown { field, value: value.into() })
}

/// Reads only the fields in the mask: the rest may be uninitialised.
pub fn change_from_c(attr: &ibv_qp_attr, mask: u32) -> Result<QpChange, Refusal> {
    only_flags("attr_mask", mask, AttributeMask::all().bits())?;
    let mask = AttributeMask::from_bits_truncate(mask);
    let mut attributes = QpAttributes::default();
    macro_rules! read {
        ($($bit:ident: $field:ident = $value:expr,)*) => {
            $(if mask.contains(AttributeMask::$bit) {
                attributes.$field = $value;
            })*
        };
    }
    read! {
        STATE: state = state("qp_state", attr.qp_state)?,
        CUR_STATE: current_state = state("cur_qp_state", attr.cur_qp_state)?,
        EN_SQD_ASYNC_NOTIFY: notify_drained = attr.en_sqd_async_notify != 0,
        // Programs pass a region's flags here, and cards ignore those that do not apply.
        ACCESS_FLAGS: access = Access::from_bits_truncate(attr.qp_access_flags),
        PKEY_INDEX: pkey_index = attr.pkey_index,
        PORT: port = attr.port_num,
        QKEY: qkey = attr.qkey,
        AV: address = address::from_c(&attr.ah_attr),
        PATH_MTU: path_mtu = port::mtu_bytes(attr.path_mtu)?,
        TIMEOUT: timeout = attr.timeout,
        RETRY_CNT: retry_count = attr.retry_cnt,
        RNR_RETRY: rnr_retry = attr.rnr_retry,
        RQ_PSN: rq_psn = attr.rq_psn,
        SQ_PSN: sq_psn = attr.sq_psn,
        MAX_QP_RD_ATOMIC: max_rd_atomic = attr.max_rd_atomic,
        MAX_DEST_RD_ATOMIC: max_dest_rd_atomic = attr.max_dest_rd_atomic,
        MIN_RNR_TIMER: min_rnr_timer = attr.min_rnr_timer,
        PATH_MIG_STATE: migration_state = attr.path_mig_state,
        DEST_QPN: dest_qp = attr.dest_qp_num,
    }
    Ok(QpChange { mask, attributes })
}

pub fn to_c(attributes: &QpAttributes, cap: ibv_qp_cap) -> ibv_qp_attr {
    ibv_qp_attr {
        qp_state: attributes.state as u32,
        cur_qp_state: attributes.state as u32,
        path_mtu: port::mtu_code(attributes.path_mtu),
        path_mig_state: attributes.migration_state,
        qkey: attributes.qkey,
        rq_psn: attributes.rq_psn,
        sq_psn: attributes.sq_psn,
        dest_qp_num: attributes.dest_qp,
        qp_access_flags: attributes.access.bits(),
        cap,
        ah_attr: address::to_c(&attributes.address),
        pkey_index: attributes.pkey_index,
        en_sqd_async_notify: attributes.notify_drained.into(),
        sq_draining: attributes.draining.into(),
        max_rd_atomic: attributes.max_rd_atomic,
        max_dest_rd_atomic: attributes.max_dest_rd_atomic,
        min_rnr_timer: attributes.min_rnr_timer,
        port_num: attributes.port,
        timeout: attributes.timeout,
        retry_cnt: attributes.retry_count,
        rnr_retry: attributes.rnr_retry,
        ..Default::default()
    }
}
