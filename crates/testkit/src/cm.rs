//! The connection manager's channels, ids and events.

use std::ffi::{CStr, c_int};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ptr::null_mut;
use std::sync::LazyLock;

use socket2::SockAddr;
use verbatim_sys::loader::Rdmacm;

use crate::*;

pub fn rdmacm() -> &'static Rdmacm {
    static RDMACM: LazyLock<Rdmacm> = LazyLock::new(|| Rdmacm::load().unwrap());
    &RDMACM
}

pub type CmChannel = Handle<rdma_event_channel>;
pub type CmId = Handle<rdma_cm_id>;

/// Loopback, where a listener opens no UDP port. The system's device needs its own GID's address.
pub fn own_address() -> IpAddr {
    if on_system() {
        Ipv6Addr::from(Device::open().gid()).to_canonical()
    } else {
        [127, 0, 0, 1].into()
    }
}

pub fn c_address(address: &SockAddr) -> *mut libc::sockaddr {
    address.as_ptr().cast_mut().cast()
}

pub fn rust_address(storage: libc::sockaddr_storage) -> Option<SocketAddr> {
    // SAFETY: the storage is initialised throughout.
    unsafe { SockAddr::new(storage, size_of_val(&storage) as u32) }.as_socket()
}

/// Offers `private_data`, one read in each direction, and endless retries.
pub fn offer(private_data: &[u8]) -> rdma_conn_param {
    rdma_conn_param {
        private_data: private_data.as_ptr().cast(),
        private_data_len: private_data.len() as u8,
        responder_resources: 1,
        initiator_depth: 1,
        retry_count: 7,
        rnr_retry_count: 7,
        ..Default::default()
    }
}

/// A copy of an event, which has been acknowledged.
pub struct CmEvent {
    pub raw: rdma_cm_event,
    pub id: CmId,
    pub private_data: Vec<u8>,
}

impl CmEvent {
    pub fn conn(&self) -> rdma_conn_param {
        // SAFETY: both members are plain values.
        unsafe { self.raw.param.conn }
    }

    pub fn ud(&self) -> rdma_ud_param {
        // SAFETY: as above.
        unsafe { self.raw.param.ud }
    }
}

fn event_name(kind: u32) -> &'static CStr {
    // SAFETY: the names are static strings.
    unsafe { CStr::from_ptr(rdmacm().rdma_event_str(kind)) }
}

impl CmChannel {
    pub fn open() -> Self {
        // SAFETY: the channel lives until `close`.
        unsafe { Self::created(rdmacm().rdma_create_event_channel()) }.unwrap()
    }

    pub fn close(&self) {
        // SAFETY: `release` passes a live channel.
        self.release(|channel| (unsafe { rdmacm().rdma_destroy_event_channel(channel) }, 0).1)
            .unwrap();
    }

    pub fn id(&self, space: u32) -> CmId {
        let mut id = null_mut();
        // SAFETY: the channel is live, and the id lives until `destroy`.
        unsafe {
            set_errno(rdmacm().rdma_create_id(self.raw(), &mut id, null_mut(), space)).unwrap();
            CmId::created(id).unwrap()
        }
    }

    /// Listens on a free port of the suite's address.
    pub fn listener(&self, space: u32) -> CmId {
        let id = self.id(space);
        id.bind((own_address(), 0).into()).unwrap();
        id.listen(0).unwrap();
        id
    }

    /// An id whose route to `destination` is resolved.
    #[track_caller]
    pub fn routed(&self, space: u32, destination: SocketAddr) -> CmId {
        let id = self.id(space);
        id.resolve_address(destination).unwrap();
        self.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
        id.resolve_route().unwrap();
        self.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
        id
    }

    /// Calls `rdma_get_cm_event`, and acknowledges what it gives.
    pub fn try_event(&self) -> Result<CmEvent, Errno> {
        let mut event = null_mut();
        // SAFETY: the channel is live, and the event is copied before it is acknowledged.
        unsafe {
            set_errno(rdmacm().rdma_get_cm_event(self.raw(), &mut event))?;
            let (raw, conn) = (*event, (*event).param.conn);
            let private_data = match conn.private_data_len.into() {
                0 => Vec::new(),
                length => std::slice::from_raw_parts(conn.private_data.cast(), length).to_vec(),
            };
            set_errno(rdmacm().rdma_ack_cm_event(event))?;
            Ok(CmEvent { raw, id: CmId::created(raw.id)?, private_data })
        }
    }

    /// Waits for the next event other than the end of a time-wait, which must be of this kind.
    #[track_caller]
    pub fn expect(&self, kind: u32) -> CmEvent {
        loop {
            assert!(readable_within(self.fields().fd, PATIENCE), "no {:?} came", event_name(kind));
            let event = self.try_event().unwrap();
            let rdma_cm_event { event: came, status, .. } = event.raw;
            if came == kind || came != RDMA_CM_EVENT_TIMEWAIT_EXIT {
                assert_eq!(event_name(came), event_name(kind), "with status {status}");
                return event;
            }
        }
    }

    #[track_caller]
    pub fn expect_nothing(&self) {
        if readable_within(self.fields().fd, GLANCE) {
            panic!("{:?} came", event_name(self.try_event().unwrap().raw.event));
        }
    }
}

impl CmId {
    /// Makes a call on this id that returns zero, or -1 with `errno` set.
    pub fn call(&self, call: impl FnOnce(&Rdmacm, *mut rdma_cm_id) -> c_int) -> Result<(), Errno> {
        set_errno(call(rdmacm(), self.raw()))
    }

    pub fn bind(&self, address: SocketAddr) -> Result<(), Errno> {
        // SAFETY: the id is live, and the address outlives the call.
        self.call(|cm, id| unsafe { cm.rdma_bind_addr(id, c_address(&address.into())) })
    }

    pub fn listen(&self, backlog: c_int) -> Result<(), Errno> {
        // SAFETY: the id is live.
        self.call(|cm, id| unsafe { cm.rdma_listen(id, backlog) })
    }

    pub fn resolve_address(&self, to: SocketAddr) -> Result<(), Errno> {
        // SAFETY: the id is live, and the address outlives the call.
        self.call(|cm, id| unsafe {
            cm.rdma_resolve_addr(id, null_mut(), c_address(&to.into()), 2000)
        })
    }

    pub fn resolve_route(&self) -> Result<(), Errno> {
        // SAFETY: the id is live.
        self.call(|cm, id| unsafe { cm.rdma_resolve_route(id, 2000) })
    }

    pub fn set_option<T>(&self, name: c_int, mut value: T) -> Result<(), Errno> {
        let value = (&raw mut value).cast();
        // SAFETY: the id is live, and the value has the size given.
        self.call(|cm, id| unsafe {
            cm.rdma_set_option(id, RDMA_OPTION_ID, name, value, size_of::<T>())
        })
    }

    pub fn connect(&self, mut param: rdma_conn_param) -> Result<(), Errno> {
        // SAFETY: the id is live, and the caller keeps the private data.
        self.call(|cm, id| unsafe { cm.rdma_connect(id, &mut param) })
    }

    pub fn accept(&self, mut param: rdma_conn_param) -> Result<(), Errno> {
        // SAFETY: as above.
        self.call(|cm, id| unsafe { cm.rdma_accept(id, &mut param) })
    }

    pub fn reject(&self, data: &[u8]) -> Result<(), Errno> {
        // SAFETY: the id is live, and the data has the length given.
        self.call(|cm, id| unsafe { cm.rdma_reject(id, data.as_ptr().cast(), data.len() as u8) })
    }

    pub fn disconnect(&self) -> Result<(), Errno> {
        // SAFETY: the id is live.
        self.call(|cm, id| unsafe { cm.rdma_disconnect(id) })
    }

    /// Gives the id a small queue pair, with the library's own domain and completion queues.
    pub fn with_qp(self) -> Self {
        let cap = ibv_qp_cap {
            max_send_wr: 4,
            max_recv_wr: 4,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let mut init =
            ibv_qp_init_attr { cap, qp_type: self.fields().qp_type, ..Default::default() };
        // SAFETY: the id is live.
        self.call(|cm, id| unsafe { cm.rdma_create_qp(id, null_mut(), &mut init) }).unwrap();
        self
    }

    /// Destroys the id, and its queue pair if it has one.
    pub fn destroy(&self) {
        // SAFETY: `release` passes a live id.
        self.release(|id| (unsafe { rdmacm().rdma_destroy_ep(id) }, 0).1).unwrap();
    }

    pub fn local(&self) -> SocketAddr {
        rust_address(self.fields().route.addr.src_storage).unwrap()
    }

    pub fn peer(&self) -> SocketAddr {
        rust_address(self.fields().route.addr.dst_storage).unwrap()
    }

    fn part<T: Copy>(&self, pick: impl FnOnce(rdma_cm_id) -> *mut T) -> Handle<T> {
        // SAFETY: tests use an id's parts only while the id lives.
        unsafe { Handle::created(pick(self.fields())) }.expect("the id has no such part")
    }

    pub fn device(&self) -> Device {
        self.part(|id| id.verbs)
    }

    pub fn pd(&self) -> Pd {
        self.part(|id| id.pd)
    }

    pub fn qp(&self) -> Qp {
        self.part(|id| id.qp)
    }

    pub fn sends(&self) -> Cq {
        self.part(|id| id.send_cq)
    }

    pub fn receives(&self) -> Cq {
        self.part(|id| id.recv_cq)
    }
}
