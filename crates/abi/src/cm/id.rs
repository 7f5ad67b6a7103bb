//! `rdma_cm_id`: its making, its options, its channel and its end.

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, replace};
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use verbatim_device::cm_protocol::{Ece, Transport};
use verbatim_device::{CmId, CmOption, Refusal};
use verbatim_sys::*;

use super::addrinfo::Found;
use super::multicast::Join;
use super::{channel, event};
use crate::boundary::{MinusOne, Out, call, required, set_errno};
use crate::object::{self, Handle, Public};

pub type IdHandle = Handle<rdma_cm_id>;

pub struct Id {
    pub id: CmId,
    private: Mutex<Private>,
}

/// What librdmacm keeps of an id, beside what the device does.
#[derive(Default)]
pub struct Private {
    /// Whether the channel is the id's own, and calls wait for their events.
    pub is_synchronous: bool,
    /// Whether CONNECT_ERROR was the connection's last word.
    pub has_failed: bool,
    /// What the peer's request asked for: responder resources, and initiator depth.
    pub depths: (u8, u8),
    pub local_ece: Ece,
    pub remote_ece: Ece,
    pub path: Option<Box<ibv_sa_path_rec>>,
    /// For the queue pairs of a listening endpoint's requests.
    pub qp_template: Option<Box<ibv_qp_init_attr>>,
    pub joins: Vec<Join>,
    pub found: Option<Found>,
}

impl Id {
    pub fn private(&self) -> MutexGuard<'_, Private> {
        self.private.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Public for rdma_cm_id {
    type Inner = Id;
    const NAME: &'static str = "id";
    const ACKNOWLEDGED_BY: &'static str = "rdma_ack_cm_event";

    /// A thread that has taken an event goes on to use the id.
    fn before_drop(handle: IdHandle, call: &'static str) {
        let Ok(id) = handle.get() else { return };
        id.id.close();
        release_event(handle);
        handle.await_acknowledgements(call);
        if id.private().is_synchronous {
            let _ = handle.read(|id| id.channel).and_then(channel::destroy);
        }
    }
}

/// Gives the device's id its C struct.
pub fn wrap(id: CmId, public: rdma_cm_id, private: Private) -> Result<IdHandle, Refusal> {
    let made = object::create(null_mut(), |tag| {
        id.set_tag(tag)?;
        Ok((public, Id { id, private: Mutex::new(private) }))
    });
    // SAFETY: it was just made.
    made.map(|id| unsafe { Handle::new(id) })
}

/// With no channel, the id is synchronous. `qp_type` counts only where the port space leaves it open.
pub fn create(
    channel: *mut rdma_event_channel,
    context: *mut c_void,
    ps: u32,
    qp_type: u32,
) -> Result<IdHandle, Refusal> {
    let (transport, qp_type) = match (ps, qp_type) {
        (RDMA_PS_UDP | RDMA_PS_IPOIB, _) | (RDMA_PS_IB, IBV_QPT_UD) => (Transport::Ud, IBV_QPT_UD),
        (RDMA_PS_IB, IBV_QPT_UC) => (Transport::Uc, qp_type),
        (RDMA_PS_IB, IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV) => (Transport::Xrc, qp_type),
        (RDMA_PS_TCP | RDMA_PS_IB, _) => (Transport::Rc, IBV_QPT_RC),
        _ => return Err(Refusal::Unknown { field: "ps", value: ps.into() }),
    };
    let is_synchronous = channel.is_null();
    let channel = if is_synchronous { channel::create()? } else { channel };
    let public = rdma_cm_id { channel, context, ps, qp_type, ..Default::default() };
    let made = channel::find(channel)
        .and_then(|channel| channel.create_id(ps as u16, transport, 0))
        .and_then(|id| wrap(id, public, Private { is_synchronous, ..Private::default() }));
    if made.is_err() && is_synchronous {
        channel::destroy(channel)?;
    }
    made
}

/// Acknowledges the event that a synchronous id keeps.
pub fn release_event(id: IdHandle) {
    if let Ok(event) = id.update(|id| replace(&mut id.event, null_mut())) {
        // SAFETY: the field is NULL or holds an event that has not been acknowledged.
        unsafe { event::acknowledge(event) };
    }
}

/// Waits for a synchronous id's next event and keeps it in `id->event`. Its status is the result.
pub fn await_event(id: IdHandle) -> c_int {
    release_event(id);
    let mut event = MaybeUninit::new(null_mut());
    let channel = id.read(|id| id.channel).unwrap_or(null_mut());
    if channel::rdma_get_cm_event(channel, Some(&mut event)) != 0 {
        return -1;
    }
    // SAFETY: the call succeeded, so it stored a live event.
    let (event, &rdma_cm_event { event: kind, status, .. }) =
        unsafe { (event.assume_init(), &*event.assume_init()) };
    let _ = id.update(|id| id.event = event);
    if status == 0 {
        return 0;
    }
    set_errno(if kind == RDMA_CM_EVENT_REJECTED { libc::ECONNREFUSED } else { status.abs() });
    -1
}

/// The whole of a call that ends in an event, for which a synchronous id waits.
pub fn synchronous(
    name: &'static str,
    id: IdHandle,
    body: impl FnOnce(&Id) -> Result<(), Refusal>,
) -> c_int {
    let mut waits = false;
    let status = call::<MinusOne>(name, || {
        // Once the call is made, another thread may see its event and destroy the id.
        waits = id.get()?.private().is_synchronous;
        body(id.get()?)
    });
    if status == 0 && waits { await_event(id) } else { status }
}

/// With no channel, the id becomes synchronous.
pub fn migrate(handle: IdHandle, to: *mut rdma_event_channel) -> Result<(), Refusal> {
    let (id, is_synchronous) = (handle.get()?, to.is_null());
    if is_synchronous && id.private().is_synchronous {
        return Err(Refusal::Missing { field: "channel" });
    }
    let to = if is_synchronous { channel::create()? } else { to };
    if let Err(refusal) = channel::find(to).and_then(|to| id.id.migrate(&to)) {
        return if is_synchronous { channel::destroy(to) } else { Ok(()) }.and(Err(refusal));
    }
    let from = handle.update(|id| replace(&mut id.channel, to))?;
    if replace(&mut id.private().is_synchronous, is_synchronous) {
        release_event(handle);
        channel::destroy(from)?;
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_id(
    channel: *mut rdma_event_channel,
    id: Out<'_, *mut rdma_cm_id>,
    context: *mut c_void,
    ps: u32,
) -> c_int {
    call::<MinusOne>("rdma_create_id", || {
        required(id, "id")?.write(create(channel, context, ps, IBV_QPT_RC)?.pointer());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_id(id: IdHandle) -> c_int {
    call::<MinusOne>("rdma_destroy_id", || id.try_destroy("rdma_destroy_id"))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_migrate_id(id: IdHandle, channel: *mut rdma_event_channel) -> c_int {
    call::<MinusOne>("rdma_migrate_id", || {
        // Waiting first leaves out the events that the new channel will give.
        release_event(id);
        id.await_acknowledgements("rdma_migrate_id");
        migrate(id, channel)
    })
}

/// # Safety
/// `value` is NULL or has `length` readable bytes.
unsafe fn option<T>(value: *const c_void, length: usize) -> Result<T, Refusal> {
    let size = size_of::<T>() as i64;
    Refusal::unless_within("optlen", length as i64, size..=size)?;
    let value = required(std::ptr::NonNull::new(value.cast_mut()), "optval")?;
    // SAFETY: the length was just checked, and `T` is an integer.
    Ok(unsafe { value.cast().read_unaligned() })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_set_option(
    id: IdHandle,
    level: c_int,
    name: c_int,
    value: *const c_void,
    length: usize,
) -> c_int {
    call::<MinusOne>("rdma_set_option", || {
        // SAFETY: the caller gives the value's length.
        let byte = || unsafe { option::<u8>(value, length) };
        // SAFETY: as above.
        let flag = || unsafe { option::<c_int>(value, length) }.map(|value| value != 0);
        id.get()?.id.set_option(match (level, name) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS) => CmOption::TrafficClass(byte()?),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR) => CmOption::ReuseAddress(flag()?),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY) => CmOption::V6Only(flag()?),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT) => CmOption::AckTimeout(byte()?),
            (RDMA_OPTION_IB, RDMA_OPTION_IB_PATH) => {
                return Err(Refusal::Unsupported { feature: "InfiniBand path records" });
            }
            _ => {
                let remedy = "use a level and optname of rdma_cma.h";
                return Err(Refusal::System {
                    action: "set the option",
                    errno: libc::ENOSYS,
                    remedy,
                });
            }
        })
    })
}
