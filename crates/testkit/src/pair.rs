//! Queue pairs with everything around them, ready for traffic.

use crate::*;

pub const QKEY: u32 = 0x1122_3344;
/// The bytes that precede each received datagram.
pub const GRH: usize = 40;

/// What an [`End`] is made with.
#[derive(Clone, Copy)]
pub struct Setup {
    pub kind: u32,
    pub cap: ibv_qp_cap,
    pub signal_all: bool,
    /// Whether receives come from a shared queue.
    pub shared: bool,
    pub cq_depth: i32,
    pub memory: usize,
    /// The first sequence number in both directions.
    pub psn: u32,
    pub access: u32,
    pub path_mtu: u32,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    pub reads_in_flight: u8,
}

impl Setup {
    pub const RC: Self = Self {
        kind: IBV_QPT_RC,
        cap: ibv_qp_cap {
            max_send_wr: 64,
            max_recv_wr: 64,
            max_send_sge: 4,
            max_recv_sge: 4,
            max_inline_data: 64,
        },
        signal_all: false,
        shared: false,
        cq_depth: 256,
        memory: 64 << 10,
        psn: 0x12_3456,
        access: FULL_ACCESS,
        path_mtu: IBV_MTU_1024,
        // About a second, so that a loaded machine does not look like a lost peer.
        timeout: 18,
        retry_cnt: 7,
        rnr_retry: 7,
        min_rnr_timer: 12,
        reads_in_flight: 4,
    };
    pub const UC: Self = Self { kind: IBV_QPT_UC, ..Self::RC };
    pub const UD: Self = Self { kind: IBV_QPT_UD, ..Self::RC };
    /// Gives up on a silent peer after three tries of 17 ms.
    pub const IMPATIENT: Self = Self { timeout: 12, retry_cnt: 2, ..Self::RC };
}

/// What a peer must know to reach an [`End`].
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub gid: [u8; 16],
    pub qpn: u32,
    pub memory: Remote,
}

/// One queue pair on a context of its own. Both completion queues report to `channel`.
#[derive(Clone)]
pub struct End {
    pub setup: Setup,
    pub device: Device,
    pub pd: Pd,
    pub channel: Channel,
    pub sends: Cq,
    pub receives: Cq,
    pub srq: Option<Srq>,
    pub qp: Qp,
    pub memory: Region,
}

impl End {
    /// An end whose queue pair is in the reset state.
    pub fn new(setup: Setup) -> Self {
        let device = Device::open();
        let (pd, channel) = (device.pd(), device.channel());
        let [sends, receives] =
            [(); 2].map(|()| device.try_cq(setup.cq_depth, Some(&channel), 0).unwrap());
        let ibv_qp_cap { max_recv_wr, max_recv_sge, .. } = setup.cap;
        let srq = setup.shared.then(|| pd.srq(max_recv_wr, max_recv_sge).unwrap());
        let qp = pd.qp(&mut init_attr(setup, &sends, &receives, srq.as_ref())).unwrap();
        let memory = pd.region(setup.memory);
        Self { setup, device, pd, channel, sends, receives, srq, qp, memory }
    }

    /// What this end's queue pair was created from.
    pub fn init_attr(&self) -> ibv_qp_init_attr {
        init_attr(self.setup, &self.sends, &self.receives, self.srq.as_ref())
    }

    /// An end with a new queue pair that shares all else with this one.
    pub fn sibling(&self) -> Self {
        Self { qp: self.pd.qp(&mut self.init_attr()).unwrap(), ..self.clone() }
    }

    pub fn address(&self) -> Address {
        Address { gid: self.device.gid(), qpn: self.qp.number(), memory: self.memory.remote() }
    }

    /// Every attribute needed on the way to ready-to-send.
    pub fn attr_for(&self, peer: Address) -> ibv_qp_attr {
        let setup = self.setup;
        ibv_qp_attr {
            path_mtu: setup.path_mtu,
            qkey: QKEY,
            rq_psn: setup.psn,
            sq_psn: setup.psn,
            dest_qp_num: peer.qpn,
            qp_access_flags: setup.access,
            ah_attr: path_to(peer.gid),
            max_rd_atomic: setup.reads_in_flight,
            max_dest_rd_atomic: setup.reads_in_flight,
            min_rnr_timer: setup.min_rnr_timer,
            port_num: PORT,
            timeout: setup.timeout,
            retry_cnt: setup.retry_cnt,
            rnr_retry: setup.rnr_retry,
            ..Default::default()
        }
    }

    #[track_caller]
    pub fn connect(&self, peer: Address) {
        self.qp.advance_to(IBV_QPS_RTS, self.attr_for(peer));
    }

    /// Makes an end, and connects it to the one that the process at `line`'s far side is making.
    pub fn across(line: &Line, setup: Setup) -> (Self, Address) {
        let end = Self::new(setup);
        let peer = end.connect_across(line);
        (end, peer)
    }

    /// Returns once both sides are ready to send.
    pub fn connect_across(&self, line: &Line) -> Address {
        let peer = line.swap(self.address());
        self.connect(peer);
        line.meet();
        peer
    }

    /// Addresses `work` to `peer` if this end sends datagrams.
    pub fn addressed(&self, work: Work, peer: Address) -> Work {
        if self.setup.kind != IBV_QPT_UD {
            return work;
        }
        work.to(&self.pd.ah(path_to(peer.gid)).unwrap(), peer.qpn, QKEY)
    }

    /// Posts `work` and waits for it to succeed.
    #[track_caller]
    pub fn complete(&self, work: Work) -> ibv_wc {
        self.expect(work, IBV_WC_SUCCESS)
    }

    /// Posts `work` and waits for it to end with `status`.
    #[track_caller]
    pub fn expect(&self, work: Work, status: u32) -> ibv_wc {
        let id = work.wr.wr_id;
        self.qp.post(work);
        self.sends.expect(id, status)
    }

    /// Posts a receive for the whole of `memory`.
    #[track_caller]
    pub fn receive(&self, id: u64) {
        let list = [self.memory.sge(0..self.memory.length())];
        match &self.srq {
            Some(srq) => srq.receive(id, &list),
            None => self.qp.receive(id, &list),
        }
    }

    /// Destroys every object, each after those that use it.
    pub fn close(self) {
        self.qp.destroy().unwrap();
        self.srq.iter().for_each(|srq| srq.destroy().unwrap());
        self.sends.destroy().unwrap();
        self.receives.destroy().unwrap();
        self.channel.destroy().unwrap();
        self.memory.mr.destroy().unwrap();
        self.pd.destroy().unwrap();
        self.device.destroy().unwrap();
    }
}

fn init_attr(setup: Setup, sends: &Cq, receives: &Cq, srq: Option<&Srq>) -> ibv_qp_init_attr {
    ibv_qp_init_attr {
        send_cq: sends.raw(),
        recv_cq: receives.raw(),
        srq: srq.map_or(std::ptr::null_mut(), Srq::raw),
        cap: setup.cap,
        qp_type: setup.kind,
        sq_sig_all: setup.signal_all.into(),
        ..Default::default()
    }
}

/// Two connected ends in this process.
pub struct Pair {
    pub a: End,
    pub b: End,
}

impl Pair {
    pub fn new(setup: Setup) -> Self {
        Self::join(End::new(setup), End::new(setup))
    }

    pub fn join(a: End, b: End) -> Self {
        a.connect(b.address());
        b.connect(a.address());
        Self { a, b }
    }

    pub fn rc() -> Self {
        Self::new(Setup::RC)
    }

    pub fn uc() -> Self {
        Self::new(Setup::UC)
    }

    pub fn ud() -> Self {
        Self::new(Setup::UD)
    }

    /// A send to `b` of the first `length` bytes of `a`'s memory.
    pub fn message(&self, id: u64, length: usize) -> Work {
        self.a.addressed(Work::send(id, &[self.a.memory.sge(0..length)]), self.b.address())
    }

    /// Sends `length` bytes from `a` to `b`, checks them, and returns the receive's completion.
    #[track_caller]
    pub fn deliver(&self, id: u64, length: usize) -> ibv_wc {
        let sent = self.a.memory.part(0..length).fill(id);
        let header = if self.b.setup.kind == IBV_QPT_UD { GRH } else { 0 };
        self.b.receive(id);
        self.a.complete(self.message(id, length));
        let wc = self.b.receives.expect_success(id);
        assert_eq!(wc.byte_len as usize, header + length);
        self.b.memory.expect(header, &sent);
        wc
    }
}
