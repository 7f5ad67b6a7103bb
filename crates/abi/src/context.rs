//! `ibv_context`: opening the device, its attributes, and its asynchronous events.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr;

use verbatim_device::{Context, Device, DeviceEvent, Features, Refusal};
use verbatim_sys::*;

use crate::boundary::{
    Attempt, Errno, MinusOne, Null, Out, Void, blocking, c_text, call, only_flags, required,
    store_sized,
};
use crate::credentials::Credentials;
use crate::object::{self, Handle, Public};
use crate::process::DeviceShare;
use crate::{cq, device, extended, port, post, qp};

/// A locally administered OUI. Libraries give 0, 0xffffff and real vendors special treatment.
const VENDOR_ID: u32 = 0x02_7662;
/// perftest recognises cards by this alone, and knows none with this number.
const PART_ID: u32 = 0x7662;

pub struct Opened {
    context: Context,
    credentials: Credentials,
    _share: DeviceShare,
}

impl Public for verbs_context {
    type Inner = Opened;
    const NAME: &'static str = "context";
}

/// A `struct ibv_context *` from C. It points at the tail of a `verbs_context`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ContextHandle(*mut ibv_context);

impl ContextHandle {
    /// # Safety
    /// `pointer` is NULL, or came from [`ibv_open_device`] and stays open while the handle is used.
    pub unsafe fn new(pointer: *mut ibv_context) -> Self {
        Self(pointer)
    }

    pub fn pointer(self) -> *mut ibv_context {
        self.0
    }

    pub fn whole(self) -> Handle<verbs_context> {
        let offset = if self.0.is_null() { 0 } else { offset_of!(verbs_context, context) };
        // SAFETY: this undoes the offset that `ibv_open_device` added.
        unsafe { Handle::new(self.0.wrapping_byte_sub(offset).cast()) }
    }

    pub fn get(&self) -> Result<&Context, Refusal> {
        let context = ptr::from_ref(&self.whole().get()?.context);
        // SAFETY: it lives as long as this handle, not merely as long as the temporary one.
        Ok(unsafe { &*context })
    }

    /// The device, for a call that Linux's kernel would serve.
    pub fn command(&self) -> Result<&Device, Refusal> {
        self.whole().get()?.credentials.check("context")?;
        self.device()
    }

    pub fn device(&self) -> Result<&Device, Refusal> {
        self.get().map(Context::device)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    call::<Null<_>>("ibv_open_device", || {
        required(ptr::NonNull::new(device), "device")?;
        let share = DeviceShare::take()?;
        let listed = device::index_of(device).and_then(|index| share.0.sibling(index));
        let context =
            listed.ok_or(Refusal::Foreign { field: "device", owner: "library" })?.open()?;
        let public = extended_context(device, context.event_fd());
        let opened = Opened { context, credentials: Credentials::current(), _share: share };
        let whole = object::create(ptr::null_mut(), |_| Ok((public, opened)))?;
        Ok(whole.wrapping_byte_add(offset_of!(verbs_context, context)).cast())
    })
}

/// The header's inline functions answer EOPNOTSUPP for each entry left empty.
fn extended_context(device: *mut ibv_device, async_fd: c_int) -> verbs_context {
    let ops = ibv_context_ops {
        _compat_query_device: Some(ibv_query_device),
        _compat_query_port: Some(port::ibv_query_port),
        poll_cq: Some(cq::poll),
        req_notify_cq: Some(cq::request_notification),
        post_send: Some(post::send),
        post_recv: Some(post::receive),
        post_srq_recv: Some(post::shared_receive),
        ..Default::default()
    };
    let mut table = verbs_context {
        query_port: Some(port::query_sized),
        query_device_ex: Some(query_device_ex),
        create_qp_ex: Some(qp::create_extended),
        sz: size_of::<verbs_context>(),
        context: ibv_context {
            device,
            ops,
            // There are no commands, but programs expect a descriptor that they can duplicate.
            cmd_fd: async_fd,
            async_fd,
            num_comp_vectors: cq::VECTORS,
            abi_compat: VERBS_ABI_IS_EXTENDED,
            ..Default::default()
        },
        ..Default::default()
    };
    extended::add_calls(&mut table);
    crate::trace::wrap_data_path(&mut table.context.ops);
    table
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_close_device(context: ContextHandle) -> c_int {
    call::<MinusOne>("ibv_close_device", || {
        // Ceph closes what `rdma_get_devices` lent it, and later asks for it again.
        if crate::cm::is_shared(context.pointer()) {
            return Ok(());
        }
        // Its objects keep the device's context alive until they have gone too.
        context.whole().try_destroy("ibv_close_device")?;
        object::free_all(context.pointer());
        Ok(())
    })
}

pub fn attributes(device: &Device) -> ibv_device_attr {
    let limits = device.limits();
    let int = |limit: u32| c_int::try_from(limit).unwrap_or(c_int::MAX);
    let guid = device.guid().to_be();
    let attributes = ibv_device_attr {
        fw_ver: c_text(env!("CARGO_PKG_VERSION")),
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: limits.max_mr_size,
        page_size_cap: !0xfff,
        vendor_id: VENDOR_ID,
        vendor_part_id: PART_ID,
        device_cap_flags: IBV_DEVICE_CURR_QP_STATE_MOD
            | IBV_DEVICE_SYS_IMAGE_GUID
            | IBV_DEVICE_RC_RNR_NAK_GEN
            | extended::device_flags(limits.features),
        max_qp: int(limits.max_qp),
        max_qp_wr: int(limits.max_qp_wr),
        max_sge: int(limits.max_sge),
        max_sge_rd: int(limits.max_sge),
        max_cq: int(limits.max_cq),
        max_cqe: int(limits.max_cqe),
        max_mr: int(limits.max_mr),
        max_mw: int(limits.max_mw),
        max_pd: int(limits.max_pd),
        max_qp_rd_atom: limits.max_qp_rd_atom.into(),
        max_qp_init_rd_atom: limits.max_qp_init_rd_atom.into(),
        max_res_rd_atom: int(limits.max_qp.saturating_mul(limits.max_qp_rd_atom.into())),
        atomic_cap: if limits.features.contains(Features::ATOMICS) {
            IBV_ATOMIC_HCA
        } else {
            IBV_ATOMIC_NONE
        },
        max_mcast_grp: int(limits.max_mcast_grp),
        max_mcast_qp_attach: int(limits.max_mcast_qp_attach),
        max_total_mcast_qp_attach: int(limits
            .max_mcast_grp
            .saturating_mul(limits.max_mcast_qp_attach)),
        max_ah: int(limits.max_ah),
        max_srq: int(limits.max_srq),
        max_srq_wr: int(limits.max_srq_wr),
        max_srq_sge: int(limits.max_srq_sge),
        max_pkeys: port::PKEY_TABLE_LENGTH,
        local_ca_ack_delay: 15,
        phys_port_cnt: device.port_count(),
        ..Default::default()
    };
    if device.is_iwarp() { as_on_iwarp(attributes) } else { attributes }
}

/// iWARP has only reliable connections, and they never wait for a receive.
fn as_on_iwarp(attributes: ibv_device_attr) -> ibv_device_attr {
    let lacking = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_XRC;
    ibv_device_attr {
        device_cap_flags: attributes.device_cap_flags & !lacking,
        max_mcast_grp: 0,
        max_mcast_qp_attach: 0,
        max_total_mcast_qp_attach: 0,
        max_ah: 0,
        ..attributes
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(
    context: *mut ibv_context,
    attr: *mut ibv_device_attr,
) -> c_int {
    // SAFETY: the caller passes an open context and a place for the struct.
    call::<Errno>("ibv_query_device", || unsafe {
        let attributes = attributes(ContextHandle::new(context).command()?);
        store_sized(attr, size_of_val(&attributes), "device_attr", &attributes)
    })
}

unsafe extern "C" fn query_device_ex(
    context: *mut ibv_context,
    input: *const ibv_query_device_ex_input,
    attr: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    // SAFETY: the caller passes an open context, an optional input and a place of `size` bytes.
    call::<Errno>("ibv_query_device_ex", || unsafe {
        only_flags("input.comp_mask", input.as_ref().map_or(0, |input| input.comp_mask), 0)?;
        let context = ContextHandle::new(context);
        let orig_attr = attributes(context.command()?);
        let mut all = ibv_device_attr_ex {
            orig_attr,
            device_cap_flags_ex: orig_attr.device_cap_flags.into(),
            phys_port_cnt_ex: orig_attr.phys_port_cnt.into(),
            ..Default::default()
        };
        extended::add_attributes(context.device()?, &mut all);
        store_sized(attr, size, "attr", &all)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ibv_get_async_event(
    context: ContextHandle,
    mut event: Out<'_, ibv_async_event>,
) -> c_int {
    blocking("ibv_get_async_event", &mut |woken| {
        let (context, place) = (context.get()?, required(event.as_deref_mut(), "event")?);
        let taken = context.next_event(woken, |taken| place.write(deliver(taken)));
        Ok(taken.map_or(Attempt::WaitOn(context.event_fd()), |_| Attempt::Done))
    })
}

fn deliver(event: DeviceEvent) -> ibv_async_event {
    use ibv_async_event_element as Element;
    // SAFETY: each event carries the tag of its kind of object, which cannot be destroyed meanwhile.
    let (element, event_type) = unsafe {
        match event {
            DeviceEvent::Qp(tag, kind) => {
                (Element { qp: Handle::from_tag(tag).deliver() }, kind as u32)
            }
            DeviceEvent::CqOverran(tag) => {
                (Element { cq: Handle::from_tag(tag).deliver() }, IBV_EVENT_CQ_ERR)
            }
            DeviceEvent::PortDown(port) => (Element { port_num: port.into() }, IBV_EVENT_PORT_ERR),
            DeviceEvent::PortUp(port) => (Element { port_num: port.into() }, IBV_EVENT_PORT_ACTIVE),
            DeviceEvent::Removed => (Element { port_num: 0 }, IBV_EVENT_DEVICE_FATAL),
            DeviceEvent::SrqLimit(tag) => {
                (Element { srq: Handle::from_tag(tag).deliver() }, IBV_EVENT_SRQ_LIMIT_REACHED)
            }
        }
    };
    ibv_async_event { element, event_type }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_async_event(event: Option<&ibv_async_event>) {
    call::<Void>("ibv_ack_async_event", || {
        let ibv_async_event { element, event_type } = required(event, "event")?;
        // SAFETY: the type says which member `deliver` set, and its object waits for this call.
        unsafe {
            match *event_type {
                IBV_EVENT_CQ_ERR => Handle::new(element.cq).acknowledge(1),
                IBV_EVENT_SRQ_ERR | IBV_EVENT_SRQ_LIMIT_REACHED => {
                    Handle::new(element.srq).acknowledge(1);
                }
                IBV_EVENT_QP_FATAL..=IBV_EVENT_PATH_MIG_ERR | IBV_EVENT_QP_LAST_WQE_REACHED => {
                    Handle::new(element.qp).acknowledge(1);
                }
                _ => {}
            }
        }
        Ok(())
    });
}
