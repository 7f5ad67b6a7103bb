//! `rdma_cm_event`. As in librdmacm, taking an event is what moves the id's queue pair.

use std::ffi::{c_char, c_int};
use std::ptr::{self, null_mut};

use verbatim_device::cm_protocol::{self, EventKind, Params, PrivateData};
use verbatim_device::{CmChannel, CmEvent, CmEventKind, CmId, QpState, Refusal};
use verbatim_sys::*;

use super::address::publish;
use super::id::{self, IdHandle, Private};
use super::{multicast, queues};
use crate::address;
use crate::boundary::{MinusOne, call, refuse, required};
use crate::object::Handle;

// Newer than the oldest header that is supported.
pub const RDMA_CM_EVENT_ADDRINFO_RESOLVED: u32 = 16;
const RDMA_CM_EVENT_USER: u32 = 18;

const NAME: &str = "rdma_get_cm_event";

#[repr(C)]
struct Event {
    public: rdma_cm_event,
    /// The id that cannot be destroyed until this is acknowledged.
    owner: IdHandle,
    private_data: PrivateData,
}

/// The channel's next event that the program is to see.
pub fn next(
    channel: &CmChannel,
    public: *mut rdma_event_channel,
    mut woken: bool,
) -> Option<*mut rdma_cm_event> {
    // SAFETY: a channel's tags are those of ids. Each stays alive while it is shown, and then until
    // the event is acknowledged.
    let handle = |tag| unsafe { Handle::<rdma_cm_id>::from_tag(tag) };
    loop {
        let seen = |tag| _ = handle(tag).deliver();
        let CmEvent { tag, kind, request } =
            channel.next_event(std::mem::take(&mut woken), seen)?;
        let (owner, private_data) = (handle(tag), PrivateData::default());
        let blank = rdma_cm_event { id: owner.pointer(), ..Default::default() };
        let mut event = Box::new(Event { public: blank, owner, private_data });
        let shown = match (kind, request) {
            (
                CmEventKind::Connection(EventKind::Request { params, private_data, .. }),
                Some(id),
            ) => event.request(id, public, params, private_data).map(|()| true),
            (kind, _) => event.describe(kind),
        };
        match shown {
            Ok(true) => return Some(Box::into_raw(event).cast()),
            // Its id is being destroyed, or a later event takes its place.
            Ok(false) | Err(Refusal::Connection(_)) => {}
            Err(refusal) => _ = refuse(NAME, refusal, false),
        }
        owner.acknowledge(1);
    }
}

impl Event {
    fn set(&mut self, event: u32, status: c_int) {
        (self.public.event, self.public.status) = (event, status);
    }

    /// Both members of the union start with the private data.
    fn carry(&mut self, params: Params, private_data: PrivateData) {
        self.private_data = private_data;
        self.public.param.conn = rdma_conn_param {
            private_data: match self.private_data.is_empty() {
                true => ptr::null(),
                false => self.private_data.as_ptr().cast(),
            },
            private_data_len: self.private_data.len() as u8,
            responder_resources: params.responder_resources,
            initiator_depth: params.initiator_depth,
            flow_control: params.flow_control.into(),
            retry_count: params.retry_count,
            rnr_retry_count: params.rnr_retry_count,
            srq: params.srq.into(),
            qp_num: params.qp,
        };
    }

    /// Fills the event in, and says whether the program is to see it.
    fn describe(&mut self, kind: CmEventKind) -> Result<bool, Refusal> {
        match kind {
            CmEventKind::AddressResolved => {
                publish(self.owner, false)?;
                self.set(RDMA_CM_EVENT_ADDR_RESOLVED, 0);
            }
            CmEventKind::AddressError(refusal) => {
                self.set(RDMA_CM_EVENT_ADDR_ERROR, -refuse("rdma_resolve_addr", refusal, false));
            }
            CmEventKind::RouteResolved => {
                publish(self.owner, true)?;
                self.set(RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
            }
            CmEventKind::DeviceRemoved => self.set(RDMA_CM_EVENT_DEVICE_REMOVAL, 0),
            CmEventKind::Joined(address, number) => {
                let Some((param, attached)) = multicast::complete(self.owner, &address, number)?
                else {
                    return Ok(false);
                };
                self.public.param.ud = param;
                match attached {
                    Ok(()) => self.set(RDMA_CM_EVENT_MULTICAST_JOIN, 0),
                    Err(why) => self.set(RDMA_CM_EVENT_MULTICAST_ERROR, -refuse(NAME, why, false)),
                }
            }
            CmEventKind::Posted { event, status, argument } => {
                self.set(event, status);
                // Newer headers give the union a 64-bit `arg`, which lies over this pointer.
                self.public.param.conn.private_data = ptr::without_provenance(argument as usize);
            }
            CmEventKind::StreamOpened { params, private_data } => {
                publish(self.owner, false)?;
                self.set(RDMA_CM_EVENT_ESTABLISHED, 0);
                self.carry(params, private_data);
            }
            CmEventKind::StreamRefused { errno, private_data } => {
                let event = match errno {
                    libc::ECONNREFUSED | libc::ECONNRESET => RDMA_CM_EVENT_REJECTED,
                    libc::ETIMEDOUT => RDMA_CM_EVENT_UNREACHABLE,
                    _ => RDMA_CM_EVENT_CONNECT_ERROR,
                };
                self.set(event, -errno);
                self.carry(Params::default(), private_data);
                queues::fail(self.owner)?;
            }
            CmEventKind::Connection(kind) => return self.describe_connection(kind),
        }
        Ok(true)
    }

    fn describe_connection(&mut self, kind: EventKind) -> Result<bool, Refusal> {
        let owner = self.owner;
        let id = owner.get()?;
        let is_wanted = !id.private().has_failed || kind == EventKind::TimeWaitExit;
        match kind {
            EventKind::Request { .. } => return Ok(false),
            EventKind::Response { params, private_data } => {
                self.carry(params, private_data);
                id.private().remote_ece = params.ece;
                return self.respond();
            }
            EventKind::Established => self.set(RDMA_CM_EVENT_ESTABLISHED, 0),
            EventKind::Resolved { status: 0, qp, qkey, private_data } => {
                self.set(RDMA_CM_EVENT_ESTABLISHED, 0);
                self.carry(Params::default(), private_data);
                self.public.param.ud.ah_attr = address::to_c(&id.id.peer_address()?);
                (self.public.param.ud.qp_num, self.public.param.ud.qkey) = (qp, qkey);
            }
            EventKind::Resolved { status, private_data, .. } => {
                self.set(RDMA_CM_EVENT_UNREACHABLE, status.into());
                self.carry(Params::default(), private_data);
            }
            EventKind::Rejected { reason, private_data } => {
                self.set(RDMA_CM_EVENT_REJECTED, reason.into());
                self.carry(Params::default(), private_data);
                queues::fail(owner)?;
            }
            EventKind::TimedOut => self.set(RDMA_CM_EVENT_UNREACHABLE, -libc::ETIMEDOUT),
            EventKind::Disconnected { timed_out } => {
                self.set(RDMA_CM_EVENT_DISCONNECTED, if timed_out { -libc::ETIMEDOUT } else { 0 });
            }
            EventKind::TimeWaitExit => self.set(RDMA_CM_EVENT_TIMEWAIT_EXIT, 0),
        }
        Ok(is_wanted)
    }

    /// Completes the connection, unless the program moves its own queue pair.
    fn respond(&mut self) -> Result<bool, Refusal> {
        let owner = self.owner;
        let id = owner.get()?;
        if queues::qp_of(owner)?.optional().is_none() {
            self.set(RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
            return Ok(true);
        }
        match queues::advance(owner, &queues::TO_READY, None).and_then(|()| id.id.establish()) {
            Ok(()) => self.set(RDMA_CM_EVENT_ESTABLISHED, 0),
            // The peer has backed out or died, and the next event says so.
            Err(Refusal::Connection(cm_protocol::Error::WrongState(_))) => return Ok(false),
            Err(refusal) => {
                id.private().has_failed = true;
                self.set(RDMA_CM_EVENT_CONNECT_ERROR, -refuse(NAME, refusal, false));
                let _ = queues::advance(owner, &[QpState::Error], None);
            }
        }
        Ok(true)
    }

    /// Gives a request its id. If that fails the id is dropped, which rejects the request.
    fn request(
        &mut self,
        id: CmId,
        channel: *mut rdma_event_channel,
        params: Params,
        private_data: PrivateData,
    ) -> Result<(), Refusal> {
        let listener = self.owner;
        let public = listener.read(|&rdma_cm_id { context, ps, qp_type, .. }| rdma_cm_id {
            channel,
            context,
            ps,
            qp_type,
            ..Default::default()
        })?;
        let depths = (params.responder_resources, params.initiator_depth);
        let id =
            id::wrap(id, public, Private { depths, remote_ece: params.ece, ..Private::default() })?;
        let is_synchronous = listener.get()?.private().is_synchronous;
        publish(id, true)
            .and_then(|()| if is_synchronous { id::migrate(id, null_mut()) } else { Ok(()) })
            .inspect_err(|_| drop(id.try_destroy(NAME)))?;
        (self.public.id, self.public.listen_id) = (id.pointer(), listener.pointer());
        self.set(RDMA_CM_EVENT_CONNECT_REQUEST, 0);
        self.carry(params, private_data);
        Ok(())
    }
}

/// # Safety
/// `event` is NULL, or came from [`next`] and has not been acknowledged.
pub unsafe fn acknowledge(event: *mut rdma_cm_event) {
    if !event.is_null() {
        // SAFETY: `next` made it from a box.
        unsafe { Box::from_raw(event.cast::<Event>()) }.owner.acknowledge(1);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    call::<MinusOne>("rdma_ack_cm_event", || {
        // SAFETY: the caller acknowledges each event once.
        required(ptr::NonNull::new(event), "event").map(|_| unsafe { acknowledge(event) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_write_cm_event(id: IdHandle, event: u32, status: c_int, argument: u64) -> c_int {
    call::<MinusOne>("rdma_write_cm_event", || {
        Refusal::unless_within(
            "event",
            event,
            RDMA_CM_EVENT_USER.into()..=RDMA_CM_EVENT_USER.into(),
        )?;
        id.get()?.id.post(event, status, argument)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_event_str(event: u32) -> *const c_char {
    macro_rules! names {
        ($($name:ident)*) => { [$(concat!("RDMA_CM_EVENT_", stringify!($name), "\0")),*] };
    }
    const NAMES: [&str; 18] = names!(
        ADDR_RESOLVED ADDR_ERROR ROUTE_RESOLVED ROUTE_ERROR CONNECT_REQUEST CONNECT_RESPONSE
        CONNECT_ERROR UNREACHABLE REJECTED ESTABLISHED DISCONNECTED DEVICE_REMOVAL MULTICAST_JOIN
        MULTICAST_ERROR ADDR_CHANGE TIMEWAIT_EXIT ADDRINFO_RESOLVED ADDRINFO_ERROR
    );
    NAMES.get(event as usize).unwrap_or(&"UNKNOWN EVENT\0").as_ptr().cast()
}
