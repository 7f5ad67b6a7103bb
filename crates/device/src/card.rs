//! The limits and features of the card that `--like` names.

use verbatim_proto::{Features, Limits};
use verbatim_settings::card::{Card, Fact};

/// The card's, except where the device itself could not keep the promise.
pub fn limits(card: &Card) -> Limits {
    const ANY: u32 = i32::MAX as u32;
    const DEEPEST: u32 = 1 << 23;
    let own = Limits::default();
    let wide = |fact, own: u64, most: u64| card.get(fact).map_or(own, |value| value.min(most));
    let up_to = |fact, own: u32, most: u32| wide(fact, own.into(), most.into()) as u32;
    let lower = |fact, own: u32| up_to(fact, own, own);
    let mut features = Features::all();
    for (fact, feature) in [
        (Fact::AtomicCap, Features::ATOMICS),
        (Fact::Uc, Features::UC),
        (Fact::Xrc, Features::XRC),
        (Fact::MemWindow, Features::WINDOWS),
        (Fact::SrqResize, Features::SRQ_RESIZE),
        (Fact::Odp, Features::ON_DEMAND),
        (Fact::Flush, Features::FLUSH),
    ] {
        features.set(feature, card.get(fact) != Some(0));
    }
    Limits {
        max_qp: up_to(Fact::MaxQp, own.max_qp, 1 << 20),
        max_qp_wr: up_to(Fact::MaxQpWr, own.max_qp_wr, DEEPEST),
        max_sge: lower(Fact::MaxSge, own.max_sge),
        max_inline_data: lower(Fact::MaxInlineData, own.max_inline_data),
        max_cq: up_to(Fact::MaxCq, own.max_cq, ANY),
        max_cqe: up_to(Fact::MaxCqe, own.max_cqe, DEEPEST),
        max_mr: lower(Fact::MaxMr, own.max_mr),
        max_mr_size: wide(Fact::MaxMrSize, own.max_mr_size, own.max_mr_size),
        max_mw: if features.contains(Features::WINDOWS) { own.max_mw } else { 0 },
        max_dm_size: wide(Fact::MaxDmSize, own.max_dm_size, own.max_dm_size),
        max_pd: up_to(Fact::MaxPd, own.max_pd, ANY),
        max_ah: up_to(Fact::MaxAh, own.max_ah, ANY),
        max_qp_rd_atom: lower(Fact::MaxQpRdAtom, own.max_qp_rd_atom.into()) as u8,
        max_qp_init_rd_atom: lower(Fact::MaxQpInitRdAtom, own.max_qp_init_rd_atom.into()) as u8,
        max_srq: up_to(Fact::MaxSrq, own.max_srq, ANY),
        max_srq_wr: up_to(Fact::MaxSrqWr, own.max_srq_wr, DEEPEST),
        max_srq_sge: lower(Fact::MaxSrqSge, own.max_srq_sge),
        max_mcast_grp: up_to(Fact::MaxMcastGrp, own.max_mcast_grp, ANY),
        max_mcast_qp_attach: up_to(Fact::MaxMcastQpAttach, own.max_mcast_qp_attach, ANY),
        max_msg_sz: lower(Fact::MaxMsgSz, own.max_msg_sz),
        features,
    }
}
