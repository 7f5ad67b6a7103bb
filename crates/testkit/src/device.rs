//! The device, its port and its asynchronous events.

use std::ffi::CStr;
use std::ptr::null_mut;

use crate::*;

pub const PORT: u8 = 1;

/// The source GID index that the suite uses.
pub fn gid_index() -> u8 {
    std::env::var("TESTKIT_GID").map_or(0, |index| index.parse().unwrap())
}

/// The path to the port that has `gid`.
pub fn path_to(gid: [u8; 16]) -> ibv_ah_attr {
    let grh = ibv_global_route {
        dgid: ibv_gid { raw: gid },
        sgid_index: gid_index(),
        hop_limit: 64,
        ..Default::default()
    };
    ibv_ah_attr { grh, is_global: 1, port_num: PORT, ..Default::default() }
}

pub fn gid_bytes(gid: ibv_gid) -> [u8; 16] {
    // SAFETY: every member of the union is plain bytes.
    unsafe { gid.raw }
}

/// Has `query` fill in a value; it returns zero or an errno value.
pub fn queried<T: Default>(query: impl FnOnce(&mut T) -> Errno) -> Result<T, Errno> {
    let mut value = T::default();
    returned_errno(query(&mut value)).map(|()| value)
}

impl Device {
    /// Opens the first device.
    pub fn open() -> Self {
        // SAFETY: the list ends in null, and an open device outlives it.
        unsafe {
            let list = verbs().ibv_get_device_list(null_mut());
            assert!(!list.is_null() && !(*list).is_null(), "there is no device");
            let device = Self::created(verbs().ibv_open_device(*list)).unwrap();
            verbs().ibv_free_device_list(list);
            device
        }
    }

    pub fn name(&self) -> String {
        // SAFETY: an open context keeps its device, whose name is a C string.
        let name = unsafe { CStr::from_ptr(verbs().ibv_get_device_name(self.fields().device)) };
        name.to_str().unwrap().to_owned()
    }

    pub fn attributes(&self) -> ibv_device_attr {
        // SAFETY: the context is open.
        queried(|attr| unsafe { verbs().ibv_query_device(self.raw(), attr) }).unwrap()
    }

    pub fn port(&self, port: u8) -> Result<ibv_port_attr, Errno> {
        // SAFETY: the context is open.
        queried(|attr| unsafe { verbs().query_port(self.raw(), port, attr) })
    }

    /// The port's active MTU in bytes.
    pub fn mtu(&self) -> usize {
        128 << self.port(PORT).unwrap().active_mtu
    }

    pub fn gid_at(&self, index: i32) -> Option<[u8; 16]> {
        // SAFETY: the context is open.
        let gid = queried(|gid| unsafe { verbs().ibv_query_gid(self.raw(), PORT, index, gid) });
        gid.ok().map(gid_bytes)
    }

    pub fn gid(&self) -> [u8; 16] {
        self.gid_at(gid_index().into()).unwrap()
    }

    pub fn pd(&self) -> Pd {
        // SAFETY: the context is open.
        unsafe { Pd::created(verbs().ibv_alloc_pd(self.raw())) }.unwrap()
    }

    /// Calls `ibv_get_async_event`, and acknowledges what it gives.
    pub fn try_event(&self) -> Result<ibv_async_event, Errno> {
        let mut event = ibv_async_event::default();
        // SAFETY: the context is open, and the event is acknowledged once.
        unsafe {
            set_errno(verbs().ibv_get_async_event(self.raw(), &mut event))?;
            verbs().ibv_ack_async_event(&mut event);
        }
        Ok(event)
    }

    /// Waits for the next asynchronous event, which must be of this kind and about this object.
    #[track_caller]
    pub fn expect_event<T: Copy>(&self, kind: u32, object: &Handle<T>) {
        assert!(readable_within(self.fields().async_fd, PATIENCE), "no asynchronous event came");
        let event = self.try_event().unwrap();
        assert_eq!(event.event_type, kind, "the kind of event");
        // SAFETY: the members for objects are all pointers.
        assert_eq!(unsafe { event.element.qp }.cast(), object.raw(), "the event's object");
    }

    #[track_caller]
    pub fn expect_no_event(&self) {
        if readable_within(self.fields().async_fd, GLANCE) {
            panic!("asynchronous event {} came", self.try_event().unwrap().event_type);
        }
    }
}

impl Pd {
    pub fn ah(&self, mut path: ibv_ah_attr) -> Result<Ah, Errno> {
        // SAFETY: the domain is live.
        unsafe { Ah::created(verbs().ibv_create_ah(self.raw(), &mut path)) }
    }

    /// A handle for answering the datagram that `wc` announced, whose first 40 bytes are `header`.
    pub fn ah_from_wc(&self, mut wc: ibv_wc, header: &[u8]) -> Result<Ah, Errno> {
        assert_eq!(header.len(), GRH);
        // SAFETY: the domain is live, and any 40 bytes are an `ibv_grh`.
        unsafe {
            let mut grh = header.as_ptr().cast::<ibv_grh>().read_unaligned();
            Ah::created(verbs().ibv_create_ah_from_wc(self.raw(), &mut wc, &mut grh, PORT))
        }
    }
}
