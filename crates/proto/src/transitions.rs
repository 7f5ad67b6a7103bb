//! Which changes a queue pair takes in each state. The rules are those that Linux enforces.

use verbatim_wire::{MASK_24, Service};

use crate::limits::at_most;
use crate::{AttributeMask as Mask, Limits, QpAttributes, QpChange, QpState, Refusal};

/// Which halves of a reliable connection a queue pair is. XRC splits them between two.
#[derive(Clone, Copy)]
pub(crate) struct Halves {
    requests: bool,
    responds: bool,
}

impl Halves {
    pub const TARGET: Self = Self { requests: false, responds: true };

    pub fn of(service: Service) -> Self {
        Self { requests: service.is_reliable(), responds: service == Service::Rc }
    }
}

type Kind = (Service, Halves);

/// The bits that a transition needs and those it allows besides, if it exists.
fn masks((service, halves): Kind, from: QpState, to: QpState) -> Option<(Mask, Mask)> {
    use QpState::*;
    let none = Mask::empty();
    let when = |applies: bool, mask: Mask| if applies { mask } else { none };
    let connected = |mask| when(service != Service::Ud, mask);
    let reliable = |mask| when(service.is_reliable(), mask);
    let admission = if service == Service::Ud { Mask::QKEY } else { Mask::ACCESS_FLAGS };
    let membership = Mask::PKEY_INDEX | Mask::PORT | admission;
    let recovery = reliable(Mask::TIMEOUT)
        | when(halves.requests, Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC);
    let service_to_peer = when(halves.responds, Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER);
    let migration = connected(Mask::ALT_PATH | Mask::PATH_MIG_STATE);
    let running =
        Mask::CUR_STATE | admission | migration | when(halves.responds, Mask::MIN_RNR_TIMER);
    Some(match (from, to) {
        (Reset, Error) => return None,
        (_, Reset | Error) => (none, none),
        (Reset, Init) => (membership, none),
        (Init, Init) => (none, membership),
        (Init, ReadyToReceive) => (
            connected(Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN) | service_to_peer,
            Mask::PKEY_INDEX | admission | connected(Mask::ALT_PATH),
        ),
        (ReadyToReceive, ReadyToSend) => (Mask::SQ_PSN | recovery, running),
        (ReadyToSend | SendDrained, ReadyToSend) => (none, running),
        (ReadyToSend, SendDrained) => (none, Mask::EN_SQD_ASYNC_NOTIFY),
        (SendDrained, SendDrained) => (
            none,
            Mask::PKEY_INDEX
                | admission
                | migration
                | connected(Mask::AV)
                | reliable(Mask::PORT)
                | recovery
                | service_to_peer,
        ),
        (SendError, ReadyToSend) => (none, Mask::CUR_STATE | admission),
        _ => return None,
    })
}

/// The attributes that `change` would leave, or why it is refused.
pub(crate) fn apply(
    kind: Kind,
    before: &QpAttributes,
    change: &QpChange,
    limits: &Limits,
) -> Result<QpAttributes, Refusal> {
    let QpChange { mask, attributes: given } = change;
    let mut after = *before;
    macro_rules! take {
        ($($bit:ident => $field:ident),* $(,)?) => {
            $(if mask.contains(Mask::$bit) { after.$field = given.$field; })*
        };
    }
    after.notify_drained &= !mask.contains(Mask::STATE);
    take! {
        STATE => state, EN_SQD_ASYNC_NOTIFY => notify_drained, ACCESS_FLAGS => access,
        PKEY_INDEX => pkey_index, PORT => port, QKEY => qkey, AV => address, PATH_MTU => path_mtu,
        TIMEOUT => timeout, RETRY_CNT => retry_count, RNR_RETRY => rnr_retry, RQ_PSN => rq_psn,
        MAX_QP_RD_ATOMIC => max_rd_atomic, MIN_RNR_TIMER => min_rnr_timer, SQ_PSN => sq_psn,
        MAX_DEST_RD_ATOMIC => max_dest_rd_atomic, PATH_MIG_STATE => migration_state,
        DEST_QPN => dest_qp,
    }
    // Programs pass random 32-bit sequence numbers, which Linux cuts down too.
    after.rq_psn &= MASK_24;
    after.sq_psn &= MASK_24;

    check_mask(kind, before.state, after.state, *mask)?;
    if mask.contains(Mask::CUR_STATE) && given.current_state != before.state {
        return Err(Refusal::WrongCurrentState {
            claimed: given.current_state,
            actual: before.state,
        });
    }
    check_values(&after, *mask, limits)?;
    Ok(after)
}

fn check_mask(
    kind @ (service, _): Kind,
    from: QpState,
    to: QpState,
    mask: Mask,
) -> Result<(), Refusal> {
    let unknown = mask.difference(Mask::all());
    if !unknown.is_empty() {
        return Err(Refusal::Unknown { field: "attr_mask", value: unknown.bits().into() });
    }
    let (needed, allowed) = masks(kind, from, to).ok_or(Refusal::Transition { from, to })?;
    let missing = needed - mask;
    if !missing.is_empty() {
        return Err(Refusal::MaskLacks { missing, service, from, to });
    }
    let extra = mask - needed - allowed - Mask::STATE;
    if !extra.is_empty() {
        return Err(Refusal::MaskForbids { extra, service, from, to });
    }
    Ok(())
}

fn check_values(after: &QpAttributes, mask: Mask, limits: &Limits) -> Result<(), Refusal> {
    if mask.contains(Mask::AV) && after.address.port != after.port {
        return Err(Refusal::OtherPort { path: after.address.port, qp: after.port });
    }
    if mask.contains(Mask::PATH_MTU) && ![256, 512, 1024, 2048, 4096].contains(&after.path_mtu) {
        return Err(Refusal::Unknown { field: "path_mtu", value: after.path_mtu.into() });
    }
    if mask.contains(Mask::ALT_PATH) {
        return Err(Refusal::Unsupported { feature: "alternate paths (IBV_QP_ALT_PATH)" });
    }
    Refusal::unless_within("path_mig_state", after.migration_state, 0..=0)?;
    Refusal::unless_within("pkey_index", after.pkey_index, 0..=0)?;
    Refusal::unless_within("dest_qp_num", after.dest_qp, 0..=MASK_24.into())?;
    Refusal::unless_within("timeout", after.timeout, 0..=31)?;
    Refusal::unless_within("min_rnr_timer", after.min_rnr_timer, 0..=31)?;
    Refusal::unless_within("retry_cnt", after.retry_count, 0..=7)?;
    Refusal::unless_within("rnr_retry", after.rnr_retry, 0..=7)?;
    at_most("max_rd_atomic", after.max_rd_atomic, limits.max_qp_init_rd_atom)?;
    at_most("max_dest_rd_atomic", after.max_dest_rd_atomic, limits.max_qp_rd_atom)
}
