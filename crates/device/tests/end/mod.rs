//! A queue pair with its own domain, completion queue and memory.

use std::sync::atomic::AtomicU8;
use std::time::{Duration, Instant};

use super::*;

pub const SIZE: usize = 1 << 20;

pub struct End {
    pub qp: QueuePair,
    pub cq: CompletionQueue,
    pub region: MemoryRegion,
    pub bytes: Box<[AtomicU8]>,
}

impl End {
    fn new() -> Self {
        let settings = Settings { quiet: true, ..Settings::default() };
        Self::on(&Device::new(settings).unwrap().open().unwrap())
    }

    pub fn on(context: &Context) -> Self {
        let (pd, cq) = (context.create_pd().unwrap(), context.create_cq(16, None, 0).unwrap());
        let bytes: Box<[AtomicU8]> = (0..SIZE).map(|_| AtomicU8::new(0)).collect();
        // SAFETY: the bytes are atomics, and outlive the region, which is dropped first.
        let region =
            unsafe { pd.register(bytes.as_ptr() as *mut u8, SIZE, 0, Access::FULL) }.unwrap();
        let capacity = QpCapacity { max_send_wr: 4, max_recv_wr: 4, ..QpCapacity::default() };
        let (send_cq, receive_cq, service) = (&cq, &cq, Service::Rc);
        let options = QpOptions {
            service,
            send_cq,
            receive_cq,
            srq: None,
            capacity,
            signal_all: true,
            tag: 0,
        };
        Self { qp: pd.create_qp(&options).unwrap(), cq, region, bytes }
    }

    pub fn connect(&self, peer: &Self) {
        use AttributeMask as M;
        let dgid = self.cq.context().device().gid(1, 0).unwrap().unwrap().gid;
        let attributes = QpAttributes {
            port: 1,
            access: Access::FULL,
            address: AddressVector { port: 1, is_global: true, dgid, ..AddressVector::default() },
            path_mtu: 1024,
            dest_qp: peer.qp.number(),
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            timeout: 18,
            retry_count: 7,
            ..QpAttributes::default()
        };
        let receiving = M::AV
            | M::PATH_MTU
            | M::DEST_QPN
            | M::RQ_PSN
            | M::MAX_DEST_RD_ATOMIC
            | M::MIN_RNR_TIMER;
        for (state, mask) in [
            (QpState::Init, M::PORT | M::PKEY_INDEX | M::ACCESS_FLAGS),
            (QpState::ReadyToReceive, receiving),
            (
                QpState::ReadyToSend,
                M::SQ_PSN | M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC,
            ),
        ] {
            let attributes = QpAttributes { state, ..attributes };
            self.qp.modify(&QpChange { mask: mask | M::STATE, attributes }).unwrap();
        }
    }

    pub fn run(&self, action: Action, length: usize) -> Status {
        let request = SendRequest { id: 1, action, flags: SendFlags::empty(), to: None };
        let sge = Sge { address: 0, length: length as u32, key: self.region.key() };
        self.qp.post_sends(|queue| queue.send(&request, &[sge])).unwrap();
        let (start, mut status) = (Instant::now(), None);
        while status.is_none() {
            assert!(start.elapsed() < Duration::from_secs(30));
            self.cq.poll(1, |_, completion| status = Some(completion.status)).unwrap();
        }
        status.unwrap()
    }
}

pub fn pair() -> (End, End, Remote) {
    let (a, b) = (End::new(), End::new());
    a.connect(&b);
    b.connect(&a);
    let remote = Remote { address: 0, key: b.region.key() };
    (a, b, remote)
}
