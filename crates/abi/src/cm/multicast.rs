//! Joining and leaving multicast groups.

use std::ffi::{c_int, c_void};
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use verbatim_device::cm_protocol::Error;
use verbatim_device::{AddressVector, DATAGRAM_QKEY, Refusal};
use verbatim_sys::*;

use super::address::Address;
use super::id::{Id, IdHandle, synchronous};
use super::queues::qp_of;
use crate::address;
use crate::boundary::{MinusOne, call, required};

const MULTICAST_QP: u32 = 0xff_ffff;

#[derive(Clone, Copy)]
pub struct Join {
    number: usize,
    group: IpAddr,
    context: *mut c_void,
    receives: bool,
}

fn join(id: &Id, group: Address, receives: bool, context: *mut c_void) -> Result<(), Refusal> {
    static JOINS: AtomicUsize = AtomicUsize::new(0);
    let (group, number) = (group.read("addr")?.ip(), JOINS.fetch_add(1, Relaxed));
    id.private().joins.push(Join { number, group, context, receives });
    (id.id.join(group, number))
        .inspect_err(|_| id.private().joins.retain(|join| join.number != number))
}

type Completed = (rdma_ud_param, Result<(), Refusal>);

/// Attaches the id's queue pair for a join's event. `None` if the group has been left since.
pub fn complete(
    id: IdHandle,
    group: &AddressVector,
    number: usize,
) -> Result<Option<Completed>, Refusal> {
    let join = id.get()?.private().joins.iter().find(|join| join.number == number).copied();
    let Some(join) = join else { return Ok(None) };
    let param = rdma_ud_param {
        private_data: join.context,
        private_data_len: 0,
        ah_attr: address::to_c(group),
        qp_num: MULTICAST_QP,
        qkey: DATAGRAM_QKEY,
    };
    let qp = qp_of(id)?;
    let receiver = qp.optional().filter(|_| join.receives);
    Ok(Some((param, receiver.map_or(Ok(()), |qp| qp.pair()?.attach(group.dgid)))))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_join_multicast(
    id: IdHandle,
    group: Address,
    context: *mut c_void,
) -> c_int {
    synchronous("rdma_join_multicast", id, |id| join(id, group, true, context))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_join_multicast_ex(
    id: IdHandle,
    attr: Option<&rdma_cm_join_mc_attr_ex>,
    context: *mut c_void,
) -> c_int {
    const BOTH: u32 = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
    synchronous("rdma_join_multicast_ex", id, |id| {
        let &rdma_cm_join_mc_attr_ex { comp_mask, join_flags, addr } = required(attr, "attr")?;
        if comp_mask > BOTH {
            return Err(Refusal::Unsupported { feature: "more ways of joining a group" });
        }
        Refusal::unless_within("comp_mask", comp_mask, BOTH.into()..=BOTH.into())?;
        Refusal::unless_within("join_flags", join_flags, 0..=1)?;
        // SAFETY: the caller names a whole address.
        join(id, unsafe { Address::new(addr) }, join_flags == RDMA_MC_JOIN_FLAG_FULLMEMBER, context)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_leave_multicast(handle: IdHandle, group: Address) -> c_int {
    call::<MinusOne>("rdma_leave_multicast", || {
        let (id, group) = (handle.get()?, group.read("addr")?.ip());
        let mut private = id.private();
        let index = private.joins.iter().rposition(|join| join.group == group);
        let join = private.joins.remove(index.ok_or(Error::NotJoined(group))?);
        drop(private);
        if let Some(qp) = qp_of(handle)?.optional().filter(|_| join.receives) {
            // It is not attached yet if the join's event has not been taken.
            let _ = qp.pair().and_then(|qp| qp.detach(group.into()));
        }
        id.id.leave(join.number)
    })
}
