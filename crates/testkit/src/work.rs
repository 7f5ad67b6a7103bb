//! Work requests, and posting them.

use std::ptr::null_mut;

use crate::*;

/// A send request. It is signalled unless told otherwise.
#[derive(Clone)]
pub struct Work {
    pub wr: ibv_send_wr,
    pub list: Vec<ibv_sge>,
}

impl Work {
    pub fn new(id: u64, opcode: u32, list: &[ibv_sge]) -> Self {
        let wr =
            ibv_send_wr { wr_id: id, opcode, send_flags: IBV_SEND_SIGNALED, ..Default::default() };
        Self { wr, list: list.to_vec() }
    }

    pub fn send(id: u64, list: &[ibv_sge]) -> Self {
        Self::new(id, IBV_WR_SEND, list)
    }

    pub fn write(id: u64, list: &[ibv_sge], to: Remote) -> Self {
        Self::new(id, IBV_WR_RDMA_WRITE, list).reaching(to)
    }

    pub fn read(id: u64, list: &[ibv_sge], from: Remote) -> Self {
        Self::new(id, IBV_WR_RDMA_READ, list).reaching(from)
    }

    pub fn fetch_add(id: u64, result: ibv_sge, word: Remote, add: u64) -> Self {
        Self::new(id, IBV_WR_ATOMIC_FETCH_AND_ADD, &[result]).atomic(word, add, 0)
    }

    pub fn compare_swap(id: u64, result: ibv_sge, word: Remote, compare: u64, swap: u64) -> Self {
        Self::new(id, IBV_WR_ATOMIC_CMP_AND_SWP, &[result]).atomic(word, compare, swap)
    }

    fn reaching(mut self, place: Remote) -> Self {
        self.wr.wr.rdma = ibv_send_wr_rdma { remote_addr: place.address, rkey: place.key };
        self
    }

    fn atomic(mut self, word: Remote, compare_add: u64, swap: u64) -> Self {
        self.wr.wr.atomic =
            ibv_send_wr_atomic { remote_addr: word.address, rkey: word.key, compare_add, swap };
        self
    }

    /// Addresses a datagram.
    pub fn to(mut self, ah: &Ah, remote_qpn: u32, remote_qkey: u32) -> Self {
        self.wr.wr.ud = ibv_send_wr_ud { ah: ah.raw(), remote_qpn, remote_qkey };
        self
    }

    /// Adds immediate data, as it should appear in `imm_data`, to a send or write.
    pub fn immediate(mut self, data: u32) -> Self {
        self.wr.opcode = match self.wr.opcode {
            IBV_WR_SEND => IBV_WR_SEND_WITH_IMM,
            IBV_WR_RDMA_WRITE => IBV_WR_RDMA_WRITE_WITH_IMM,
            other => panic!("opcode {other} carries no immediate data"),
        };
        self.wr.imm_data = data;
        self
    }

    pub fn flagged(mut self, flags: u32) -> Self {
        self.wr.send_flags |= flags;
        self
    }

    pub fn unsignalled(mut self) -> Self {
        self.wr.send_flags &= !IBV_SEND_SIGNALED;
        self
    }
}

/// Which request of a list `bad_wr` pointed at, and the error.
pub type Refused = (usize, Errno);

/// Links `requests` through the field that `next` selects, and hands the first to `post`.
fn post_list<T>(
    mut requests: Vec<T>,
    next: fn(&mut T) -> &mut *mut T,
    post: impl FnOnce(*mut T, *mut *mut T) -> Errno,
) -> Result<(), Refused> {
    let first = requests.as_mut_ptr();
    for index in 1..requests.len() {
        *next(&mut requests[index - 1]) = first.wrapping_add(index);
    }
    let mut bad = null_mut();
    returned_errno(post(first, &mut bad)).map_err(|error| {
        let index = (0..requests.len()).find(|&index| first.wrapping_add(index) == bad);
        (index.expect("bad_wr points at no request"), error)
    })
}

/// A receive request's id and scatter list.
pub type Receive<'a> = (u64, &'a [ibv_sge]);

fn post_receives(
    receives: &[Receive],
    post: impl FnOnce(*mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> Errno,
) -> Result<(), Refused> {
    let requests = receives.iter().map(|&(wr_id, list)| ibv_recv_wr {
        wr_id,
        next: null_mut(),
        sg_list: list.as_ptr().cast_mut(),
        num_sge: list.len() as i32,
    });
    post_list(requests.collect(), |wr| &mut wr.next, post)
}

impl Qp {
    #[track_caller]
    pub fn post(&self, work: Work) {
        self.try_post(&[work]).unwrap();
    }

    pub fn try_post(&self, works: &[Work]) -> Result<(), Refused> {
        let requests = works.iter().map(|work| ibv_send_wr {
            sg_list: work.list.as_ptr().cast_mut(),
            num_sge: work.list.len() as i32,
            ..work.wr
        });
        // SAFETY: the queue pair is live, and the list outlasts the call.
        let post = |first, bad| unsafe { loader::ibv_post_send(self.raw(), first, bad) };
        post_list(requests.collect(), |wr| &mut wr.next, post)
    }

    #[track_caller]
    pub fn receive(&self, id: u64, list: &[ibv_sge]) {
        self.try_receive(&[(id, list)]).unwrap();
    }

    pub fn try_receive(&self, receives: &[Receive]) -> Result<(), Refused> {
        // SAFETY: the queue pair is live, and the list outlasts the call.
        post_receives(receives, |wr, bad| unsafe { loader::ibv_post_recv(self.raw(), wr, bad) })
    }
}

impl Srq {
    #[track_caller]
    pub fn receive(&self, id: u64, list: &[ibv_sge]) {
        self.try_receive(&[(id, list)]).unwrap();
    }

    pub fn try_receive(&self, receives: &[Receive]) -> Result<(), Refused> {
        // SAFETY: the queue is live, and the list outlasts the call.
        post_receives(receives, |wr, bad| unsafe { loader::ibv_post_srq_recv(self.raw(), wr, bad) })
    }
}
