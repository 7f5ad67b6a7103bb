//! What every program does before its first request.

use std::net::{IpAddr, Ipv4Addr};

use verbatim_proto::{
    Access, Adapter, AttributeMask as Mask, CqId, Limits, Medium, Path, PdId, QpAttributes,
    QpCapacity, QpChange, QpId, QpSpec, QpState, Refusal, Region, Service, Sge, Span, SrqId,
};
use verbatim_wire::{Gid, Route};

use crate::Dice;

/// The most scatter entries and inline bytes of a request.
pub const SGES: usize = 4;
pub const INLINE: usize = 600;

pub const QKEY: u32 = 0x1111;

const FIRST_ADDRESS: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();

pub fn gid(host: usize) -> Gid {
    IpAddr::from(Ipv4Addr::from_bits(FIRST_ADDRESS + host as u32)).into()
}

pub fn host_of(gid: Gid) -> usize {
    let [.., a, b, c, d] = gid.0;
    u32::from_be_bytes([a, b, c, d]).wrapping_sub(FIRST_ADDRESS) as usize
}

pub fn path(from: usize, to: usize, mtu: u16) -> Path {
    let route = Route { source: gid(from), destination: gid(to), mtu, ..Route::default() };
    Path { route, medium: Medium::default() }
}

pub fn adapter(dice: &mut Dice) -> Adapter {
    Adapter::new(Limits::default(), std::array::from_fn(|_| dice.word() as u8))
}

/// Registers `span` at its own address.
pub fn register(
    adapter: &mut Adapter,
    pd: PdId,
    span: Span,
    access: Access,
) -> Result<Sge, Refusal> {
    let key = adapter.register(Region { pd, access, span, iova: span.address })?;
    Ok(Sge { address: span.address, length: span.length as u32, key })
}

pub fn spec(service: Service, pd: PdId, cq: CqId, srq: Option<SrqId>, depth: u32) -> QpSpec {
    let capacity = QpCapacity {
        max_send_wr: depth,
        max_recv_wr: 64,
        max_send_sge: SGES as u32,
        max_recv_sge: SGES as u32,
        max_inline_data: INLINE as u32,
    };
    QpSpec { service, pd, send_cq: cq, receive_cq: cq, srq, capacity, signal_all: false }
}

/// What most programs choose, for a connection to `dest_qp`.
pub fn usual_attributes(dest_qp: u32) -> QpAttributes {
    QpAttributes {
        access: Access::FULL,
        port: 1,
        qkey: QKEY,
        path_mtu: 1024,
        timeout: 14,
        retry_count: 7,
        rnr_retry: 7,
        max_rd_atomic: 16,
        max_dest_rd_atomic: 16,
        min_rnr_timer: 12,
        dest_qp,
        ..QpAttributes::default()
    }
}

/// Takes a queue pair from where it stands up to `goal`, which is RTS at most.
pub fn bring_up(
    adapter: &mut Adapter,
    qp: QpId,
    goal: QpState,
    attributes: QpAttributes,
    path: Path,
) -> Result<(), Refusal> {
    let peer = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
    let (admission, receiving, sending) = match adapter.qp_spec(qp).service {
        Service::Ud => (Mask::QKEY, Mask::empty(), Mask::empty()),
        Service::Uc => (Mask::ACCESS_FLAGS, peer, Mask::empty()),
        _ => (
            Mask::ACCESS_FLAGS,
            peer | Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER,
            Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC,
        ),
    };
    let start = adapter.query_qp(qp).state as u8;
    for (state, mask) in [
        (QpState::Init, Mask::PKEY_INDEX | Mask::PORT | admission),
        (QpState::ReadyToReceive, receiving),
        (QpState::ReadyToSend, Mask::SQ_PSN | sending),
    ] {
        if (start + 1..=goal as u8).contains(&(state as u8)) {
            let mut attributes = QpAttributes { state, ..attributes };
            attributes.address.port = attributes.port;
            adapter
                .modify_qp(qp, &QpChange { mask: mask | Mask::STATE, attributes }, |_| Ok(path))?;
        }
    }
    Ok(())
}

/// A transition that needs no attributes. A move to SQD asks for its event.
pub fn move_to(adapter: &mut Adapter, qp: QpId, state: QpState) -> Result<(), Refusal> {
    let mut mask = Mask::STATE;
    mask.set(Mask::EN_SQD_ASYNC_NOTIFY, state == QpState::SendDrained);
    let attributes = QpAttributes { state, notify_drained: true, ..QpAttributes::default() };
    adapter.modify_qp(qp, &QpChange { mask, attributes }, |_| Ok(Path::default()))
}
