//! Posting work requests. This is the data path: nothing here allocates, locks or copies a list.

use std::ffi::c_int;
use std::mem::offset_of;
use std::{ptr, slice};

use verbatim_device::{
    Action, Posting, QueuePair, Refusal, Remote, SGE_MAX, SendFlags, SendRequest, Service, Sge,
    WindowKind,
};
use verbatim_sys::*;

use crate::boundary::{Errno, call, required};
use crate::extended::window;
use crate::object::Handle;

const _: () = assert!(
    size_of::<Sge>() == size_of::<ibv_sge>()
        && offset_of!(Sge, address) == offset_of!(ibv_sge, addr)
        && offset_of!(Sge, length) == offset_of!(ibv_sge, length)
        && offset_of!(Sge, key) == offset_of!(ibv_sge, lkey)
);

/// Runs `post`, which moves a cursor along the list. On failure `bad` gets the request it stopped at.
///
/// # Safety
/// `bad` is NULL or writable.
#[inline(always)]
unsafe fn post_list<W>(
    name: &'static str,
    mut cursor: *mut W,
    bad: *mut *mut W,
    post: impl FnOnce(&mut *mut W) -> Result<(), Refusal>,
) -> c_int {
    let status = call::<Errno>(name, || post(&mut cursor));
    if status != 0 && !bad.is_null() {
        // SAFETY: the caller says so.
        unsafe { bad.write(cursor) };
    }
    status
}

/// # Safety
/// `list` has `count` entries, if that is a number that any queue could take.
#[inline(always)]
pub unsafe fn scatter_list<'a>(list: *const ibv_sge, count: c_int) -> Result<&'a [Sge], Refusal> {
    if (1..=SGE_MAX as c_int).contains(&count) && !list.is_null() {
        // SAFETY: the caller says so, and the two types are laid out alike.
        return Ok(unsafe { slice::from_raw_parts(list.cast(), count as usize) });
    }
    Refusal::unless_within("num_sge", count, 0..=SGE_MAX as i64)?;
    required((count == 0).then_some(&[][..]), "sg_list")
}

pub unsafe extern "C" fn send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue pair and a list of valid requests.
    unsafe {
        post_list("ibv_post_send", first, bad, |cursor| {
            let qp = Handle::new(qp);
            let qp = qp.get()?.pair()?;
            qp.post_sends(|posting| {
                while !cursor.is_null() {
                    send_one(qp, posting, *cursor)?;
                    *cursor = (**cursor).next;
                }
                Ok(())
            })
        })
    }
}

/// # Safety
/// `wr` is a valid request. Only the fields that its opcode uses need be initialised.
#[inline(always)]
unsafe fn send_one(
    qp: &QueuePair,
    posting: &mut Posting<'_>,
    wr: *const ibv_send_wr,
) -> Result<(), Refusal> {
    // SAFETY: the caller says so. A datagram names a live address handle, and inline data is readable.
    unsafe {
        let (action, flags) = (action(wr)?, (*wr).send_flags);
        if action.is_local() {
            // Its list is never looked at, and programs leave anything there.
            let flags = SendFlags::from_bits_truncate(flags as u8);
            return posting.send(&SendRequest { id: (*wr).wr_id, action, flags, to: None }, &[]);
        }
        let sges = scatter_list((*wr).sg_list, (*wr).num_sge)?;
        if qp.service() == Service::Xrc {
            posting.aim_at((*wr).qp_type.xrc.remote_srqn);
        }
        let ah;
        let to = if qp.service() == Service::Ud && matches!(action, Action::Send { .. }) {
            let ud = (*wr).wr.ud;
            ah = Handle::new(ud.ah);
            Some(required(ah.optional(), "wr.ud.ah")?.to(ud.remote_qpn, ud.remote_qkey))
        } else {
            None
        };
        let (id, send_flags) = ((*wr).wr_id, SendFlags::from_bits_truncate(flags as u8));
        let request = SendRequest { id, action, flags: send_flags, to };
        if flags & IBV_SEND_INLINE == 0 {
            return posting.send(&request, sges);
        }
        let limit = qp.capacity().max_send_sge;
        if sges.len() > limit as usize {
            return Err(Refusal::TooManySges { count: sges.len(), limit });
        }
        let pieces = sges.iter().filter(|sge| sge.length != 0).map(|sge| {
            let start = ptr::with_exposed_provenance(sge.address as usize);
            slice::from_raw_parts(start, sge.length as usize)
        });
        posting.send_inline(&request, pieces)
    }
}

/// # Safety
/// As for [`send_one`].
#[inline(always)]
unsafe fn action(wr: *const ibv_send_wr) -> Result<Action, Refusal> {
    // SAFETY: the opcode says which member of the union is in use.
    unsafe {
        let immediate = || Some(u32::from_be((*wr).imm_data));
        let rdma = || Remote { address: (*wr).wr.rdma.remote_addr, key: (*wr).wr.rdma.rkey };
        let atomic = || Remote { address: (*wr).wr.atomic.remote_addr, key: (*wr).wr.atomic.rkey };
        Ok(match (*wr).opcode {
            IBV_WR_SEND => Action::Send { immediate: None },
            IBV_WR_SEND_WITH_IMM => Action::Send { immediate: immediate() },
            IBV_WR_RDMA_WRITE => Action::Write { remote: rdma(), immediate: None },
            IBV_WR_RDMA_WRITE_WITH_IMM => Action::Write { remote: rdma(), immediate: immediate() },
            IBV_WR_RDMA_READ => Action::Read { remote: rdma() },
            IBV_WR_ATOMIC_CMP_AND_SWP => Action::CompareSwap {
                remote: atomic(),
                compare: (*wr).wr.atomic.compare_add,
                swap: (*wr).wr.atomic.swap,
            },
            IBV_WR_ATOMIC_FETCH_AND_ADD => {
                Action::FetchAdd { remote: atomic(), add: (*wr).wr.atomic.compare_add }
            }
            IBV_WR_SEND_WITH_INV => Action::SendInvalidate { key: (*wr).imm_data },
            IBV_WR_LOCAL_INV => Action::Invalidate { key: (*wr).imm_data },
            IBV_WR_BIND_MW => {
                let ibv_send_wr_bind_mw { mw, rkey, bind_info } = &(*wr).bind_mw;
                window::binding(*mw, WindowKind::Type2, *rkey, bind_info)?
            }
            opcode => return Err(other_opcode(opcode)),
        })
    }
}

#[cold]
fn other_opcode(opcode: u32) -> Refusal {
    let feature = match opcode {
        IBV_WR_TSO => "segmentation offload",
        IBV_WR_ATOMIC_WRITE | IBV_WR_FLUSH => {
            let remedy = "use ibv_wr_atomic_write or ibv_wr_flush";
            return Refusal::Inapplicable { what: "this opcode", object: "ibv_post_send", remedy };
        }
        _ => return Refusal::Unknown { field: "opcode", value: opcode.into() },
    };
    Refusal::Unsupported { feature }
}

/// Hands `post` each request from the cursor on, and leaves the cursor at one that it refuses.
///
/// # Safety
/// The cursor is at a list of valid requests.
#[inline(always)]
unsafe fn each_receive(
    cursor: &mut *mut ibv_recv_wr,
    mut post: impl FnMut(u64, &[Sge]) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    // SAFETY: the caller says so.
    unsafe {
        while let Some(&ibv_recv_wr { wr_id, next, sg_list, num_sge }) = cursor.as_ref() {
            post(wr_id, scatter_list(sg_list, num_sge)?)?;
            *cursor = next;
        }
    }
    Ok(())
}

pub unsafe extern "C" fn receive(
    qp: *mut ibv_qp,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue pair and a list of valid requests.
    unsafe {
        post_list("ibv_post_recv", first, bad, |cursor| {
            Handle::new(qp)
                .get()?
                .pair()?
                .post_receives(|posting| each_receive(cursor, |id, sges| posting.receive(id, sges)))
        })
    }
}

pub unsafe extern "C" fn shared_receive(
    srq: *mut ibv_srq,
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue and a list of valid requests.
    unsafe {
        post_list("ibv_post_srq_recv", first, bad, |cursor| {
            let srq = Handle::new(srq);
            let srq = srq.get()?;
            each_receive(cursor, |id, sges| srq.post(id, sges))
        })
    }
}
