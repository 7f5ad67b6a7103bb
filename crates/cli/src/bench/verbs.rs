//! The few verbs that the benchmark uses, made safe.

use std::ffi::{CStr, c_int};
use std::io;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicU64;

use verbatim_sys::loader::{Verbs, ibv_create_cq_ex, ibv_poll_cq, ibv_post_recv, ibv_post_send};
use verbatim_sys::*;

use super::connection::Operation;
use super::measure::WORD;
use super::{Failure, extended};

pub const MESSAGE_MAX: usize = 64 * 1024;
const PORT: u8 = 1;
const COMPLETIONS_MAX: c_int = 1024;
const READS_IN_FLIGHT: u8 = 16;
const ACCESS: u32 = IBV_ACCESS_LOCAL_WRITE
    | IBV_ACCESS_REMOTE_WRITE
    | IBV_ACCESS_REMOTE_READ
    | IBV_ACCESS_REMOTE_ATOMIC;

/// A C object, with the call that destroys it.
struct Owned<T>(*mut T, unsafe extern "C-unwind" fn(*mut T) -> c_int);

impl<T> Owned<T> {
    fn new(
        call: &'static str,
        object: *mut T,
        destroy: unsafe extern "C-unwind" fn(*mut T) -> c_int,
    ) -> Result<Self, Failure> {
        Ok(Self(created(call, object)?, destroy))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and whatever depends on it was dropped first.
        unsafe { (self.1)(self.0) };
    }
}

fn created<T>(call: &'static str, object: *mut T) -> Result<*mut T, Failure> {
    let object = NonNull::new(object).ok_or_else(io::Error::last_os_error);
    object.map(NonNull::as_ptr).map_err(Failure::of(call))
}

/// Calls return an errno value, or a negative number with `errno` set.
fn check(call: &'static str, result: c_int) -> Result<(), Failure> {
    match result {
        0 => Ok(()),
        ..0 => Err(Failure::of(call)(io::Error::last_os_error())),
        _ => Err(Failure::of(call)(io::Error::from_raw_os_error(result))),
    }
}

/// The registered memory. Data always moves from an outbox to the other side's inbox.
#[repr(C, align(4096))]
pub struct Memory {
    pub outbox: [AtomicU64; MESSAGE_MAX / WORD],
    pub inbox: [AtomicU64; MESSAGE_MAX / WORD],
}

#[derive(Clone, Copy)]
pub enum Queue {
    Send,
    Receive,
}

/// The first device, with one region and a completion queue for each [`Queue`].
pub struct Adapter {
    pub name: String,
    verbs: Verbs,
    /// Whether its queues are of the extended kinds.
    extended: bool,
    // In the order of destruction.
    completions: [Owned<ibv_cq>; 2],
    region: Owned<ibv_mr>,
    pub memory: Box<Memory>,
    domain: Owned<ibv_pd>,
    context: Owned<ibv_context>,
}

impl Adapter {
    pub fn open(extended: bool) -> Result<Self, Failure> {
        let verbs = Verbs::load()?;
        // SAFETY: the list ends with null, each object is checked before it is used, zero is a
        // valid `AtomicU64`, and the memory outlives its region.
        unsafe {
            let list = created("ibv_get_device_list", verbs.ibv_get_device_list(null_mut()))?;
            let opened = NonNull::new(*list).ok_or(Failure::NoDevice).and_then(|device| {
                let name = CStr::from_ptr(verbs.ibv_get_device_name(device.as_ptr()));
                let name = name.to_string_lossy().into_owned();
                let context = verbs.ibv_open_device(device.as_ptr());
                Ok((name, Owned::new("ibv_open_device", context, verbs.ibv_close_device)?))
            });
            verbs.ibv_free_device_list(list);
            let (name, context) = opened?;

            let domain = verbs.ibv_alloc_pd(context.0);
            let domain = Owned::new("ibv_alloc_pd", domain, verbs.ibv_dealloc_pd)?;
            let memory: Box<Memory> = Box::new(std::mem::zeroed());
            let start = (&raw const *memory).cast_mut().cast();
            let region = verbs.ibv_reg_mr(domain.0, start, size_of::<Memory>(), ACCESS);
            let region = Owned::new("ibv_reg_mr", region, verbs.ibv_dereg_mr)?;
            let queue = || {
                let (cqe, wc_flags) = (COMPLETIONS_MAX as u32, IBV_WC_EX_WITH_BYTE_LEN);
                let mut attributes = ibv_cq_init_attr_ex { cqe, wc_flags, ..Default::default() };
                let cq = match extended {
                    true => ibv_create_cq_ex(context.0, &mut attributes).cast(),
                    false => {
                        verbs.ibv_create_cq(context.0, COMPLETIONS_MAX, null_mut(), null_mut(), 0)
                    }
                };
                Owned::new("ibv_create_cq", cq, verbs.ibv_destroy_cq)
            };
            let completions = [queue()?, queue()?];
            Ok(Self { name, verbs, extended, completions, region, memory, domain, context })
        }
    }

    /// Fills the front of `room` with completions, and gives that part. Each must be a success.
    pub fn poll<'a>(&self, queue: Queue, room: &'a mut [ibv_wc]) -> Result<&'a [ibv_wc], Failure> {
        let cq = self.completions[queue as usize].0;
        // SAFETY: the queue is live, and `room` has that many entries.
        let count = unsafe {
            match self.extended {
                true => extended::poll(cq.cast(), room),
                false => ibv_poll_cq(cq, room.len() as c_int, room.as_mut_ptr()),
            }
        };
        check("ibv_poll_cq", count.min(0))?;
        let completions = &room[..count as usize];
        if let Some(failed) = completions.iter().find(|it| it.status != IBV_WC_SUCCESS) {
            // SAFETY: every status has a static name.
            let status = unsafe { CStr::from_ptr(self.verbs.ibv_wc_status_str(failed.status)) };
            return Err(Failure::Completion(status.to_string_lossy().into_owned()));
        }
        Ok(completions)
    }

    fn region(&self) -> &ibv_mr {
        // SAFETY: the region is live, and its fields do not change.
        unsafe { &*self.region.0 }
    }

    fn span(&self, part: &[AtomicU64], bytes: usize) -> ibv_sge {
        ibv_sge { addr: part.as_ptr() as u64, length: bytes as u32, lkey: self.region().lkey }
    }
}

/// What one end of a connection must know about the other.
#[derive(Clone, Copy)]
pub struct Address {
    pub gid: u128,
    pub lid: u16,
    pub mtu: u32,
    pub number: u32,
    pub memory: u64,
    pub key: u32,
}

/// A reliable connected queue pair.
pub struct QueuePair<'a> {
    pub adapter: &'a Adapter,
    qp: Owned<ibv_qp>,
}

impl<'a> QueuePair<'a> {
    pub fn create(adapter: &'a Adapter, depth: u32) -> Result<Self, Failure> {
        let mut attributes = ibv_qp_init_attr_ex {
            send_cq: adapter.completions[Queue::Send as usize].0,
            recv_cq: adapter.completions[Queue::Receive as usize].0,
            cap: ibv_qp_cap {
                max_send_wr: depth,
                max_recv_wr: depth,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: WORD as u32,
            },
            qp_type: IBV_QPT_RC,
            comp_mask: IBV_QP_INIT_ATTR_PD
                | if adapter.extended { IBV_QP_INIT_ATTR_SEND_OPS_FLAGS } else { 0 },
            pd: adapter.domain.0,
            send_ops_flags: extended::OPERATIONS,
            ..Default::default()
        };
        // SAFETY: the domain and both queues outlive the result.
        let qp = unsafe { adapter.verbs.ibv_create_qp_ex(adapter.context.0, &mut attributes) };
        Ok(Self { adapter, qp: Owned::new("ibv_create_qp", qp, adapter.verbs.ibv_destroy_qp)? })
    }

    pub fn address(&self) -> Result<Address, Failure> {
        let Adapter { verbs, context, .. } = self.adapter;
        let (mut port, mut gid) = (ibv_port_attr::default(), ibv_gid::default());
        // SAFETY: the context and queue pair are live, and any bytes are a valid GID.
        let (gid, number) = unsafe {
            check("ibv_query_port", verbs.query_port(context.0, PORT, &mut port))?;
            check("ibv_query_gid", verbs.ibv_query_gid(context.0, PORT, 0, &mut gid))?;
            (u128::from_be_bytes(gid.raw), (*self.qp.0).qp_num)
        };
        let &ibv_mr { addr, rkey: key, .. } = self.adapter.region();
        Ok(Address { gid, lid: port.lid, mtu: port.active_mtu, number, memory: addr as u64, key })
    }

    pub fn connect(&self, peer: &Address, mtu: u32) -> Result<(), Failure> {
        const STEPS: [(u32, u32); 3] = [
            (IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
            (
                IBV_QPS_RTR,
                IBV_QP_AV
                    | IBV_QP_PATH_MTU
                    | IBV_QP_DEST_QPN
                    | IBV_QP_RQ_PSN
                    | IBV_QP_MAX_DEST_RD_ATOMIC
                    | IBV_QP_MIN_RNR_TIMER,
            ),
            (
                IBV_QPS_RTS,
                IBV_QP_SQ_PSN
                    | IBV_QP_TIMEOUT
                    | IBV_QP_RETRY_CNT
                    | IBV_QP_RNR_RETRY
                    | IBV_QP_MAX_QP_RD_ATOMIC,
            ),
        ];
        let dgid = ibv_gid { raw: peer.gid.to_be_bytes() };
        let grh = ibv_global_route { dgid, hop_limit: 64, ..Default::default() };
        let mut attributes = ibv_qp_attr {
            port_num: PORT,
            qp_access_flags: ACCESS,
            ah_attr: ibv_ah_attr {
                grh,
                dlid: peer.lid,
                is_global: 1,
                port_num: PORT,
                ..Default::default()
            },
            path_mtu: mtu,
            dest_qp_num: peer.number,
            max_dest_rd_atomic: READS_IN_FLIGHT,
            max_rd_atomic: READS_IN_FLIGHT,
            min_rnr_timer: 1,
            // About a second, since a loaded machine can hold the other process up for long.
            timeout: 18,
            retry_cnt: 7,
            rnr_retry: 7,
            ..Default::default()
        };
        STEPS.into_iter().try_for_each(|(state, mask)| {
            attributes.qp_state = state;
            // SAFETY: the queue pair is live.
            check("ibv_modify_qp", unsafe {
                self.adapter.verbs.ibv_modify_qp(self.qp.0, &mut attributes, IBV_QP_STATE | mask)
            })
        })
    }

    /// Offers the inbox to one message.
    pub fn post_receive(&self) -> Result<(), Failure> {
        let mut inbox = self.adapter.span(&self.adapter.memory.inbox, MESSAGE_MAX);
        let mut request = ibv_recv_wr { sg_list: &mut inbox, num_sge: 1, ..Default::default() };
        // SAFETY: the queue pair is live, and the inbox outlives it.
        check("ibv_post_recv", unsafe { ibv_post_recv(self.qp.0, &mut request, &mut null_mut()) })
    }

    /// Posts a request, which completes with the id `signal` if there is one.
    ///
    /// A single word is taken from the outbox at once. An atomic adds one to the first word of the
    /// peer's outbox.
    pub fn post(
        &self,
        operation: Operation,
        bytes: usize,
        peer: &Address,
        signal: Option<u64>,
    ) -> Result<(), Failure> {
        assert!(bytes <= MESSAGE_MAX);
        let Memory { outbox, inbox } = &*self.adapter.memory;
        let outward = operation.is_outward();
        let mut local = self.adapter.span(if outward { outbox } else { inbox }, bytes);
        let remote_addr = peer.memory.wrapping_add(if outward { MESSAGE_MAX as u64 } else { 0 });
        let rdma = ibv_send_wr_wr { rdma: ibv_send_wr_rdma { remote_addr, rkey: peer.key } };
        let atomic = ibv_send_wr_atomic { remote_addr, compare_add: 1, swap: 0, rkey: peer.key };
        let (opcode, wr) = match operation {
            Operation::Send => (IBV_WR_SEND, rdma),
            Operation::Write => (IBV_WR_RDMA_WRITE, rdma),
            Operation::Read => (IBV_WR_RDMA_READ, rdma),
            Operation::Atomic => (IBV_WR_ATOMIC_FETCH_AND_ADD, ibv_send_wr_wr { atomic }),
        };
        let inline = if outward && bytes <= WORD { IBV_SEND_INLINE } else { 0 };
        let mut request = ibv_send_wr {
            wr_id: signal.unwrap_or(0),
            sg_list: &mut local,
            num_sge: 1,
            opcode,
            send_flags: inline | signal.map_or(0, |_| IBV_SEND_SIGNALED),
            wr,
            ..Default::default()
        };
        // SAFETY: the queue pair is live, and the span lies in memory that outlives it.
        check("ibv_post_send", unsafe {
            match self.adapter.extended {
                true => extended::post(self.qp.0.cast(), &request),
                false => ibv_post_send(self.qp.0, &mut request, &mut null_mut()),
            }
        })
    }
}
