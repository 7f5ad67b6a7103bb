//! Two devices in one process, through the Rust API.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::{Duration, Instant};

use verbatim_device::*;

const SIZE: usize = 1 << 20;

struct End {
    qp: QueuePair,
    cq: CompletionQueue,
    region: MemoryRegion,
    bytes: Box<[AtomicU8]>,
}

impl End {
    fn new() -> Self {
        let context = Device::new(Settings::default()).unwrap().open().unwrap();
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

    fn connect(&self, peer: &Self) {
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

    fn run(&self, action: Action, length: usize) -> Status {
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

fn pair() -> (End, End, Remote) {
    let (a, b) = (End::new(), End::new());
    a.connect(&b);
    b.connect(&a);
    let remote = Remote { address: 0, key: b.region.key() };
    (a, b, remote)
}

#[test]
fn an_idle_target_is_written_and_read_by_ring_and_by_direct_copy() {
    let (a, b, remote) = pair();
    for (round, length) in (1..).zip([8, 8, 9, SIZE, 3, 70_001, 8, SIZE]) {
        a.bytes[..length].iter().for_each(|byte| byte.store(round, SeqCst));
        assert_eq!(a.run(Action::Write { remote, immediate: None }, length), Status::Success);
        assert!(b.bytes[..length].iter().all(|byte| byte.swap(!round, SeqCst) == round));
        // The pause lets the target's thread fall asleep, which invites a direct copy.
        std::thread::sleep(Duration::from_millis(u64::from(round % 2) * 5));
        assert_eq!(a.run(Action::Read { remote }, length), Status::Success);
        assert!(a.bytes[..length].iter().all(|byte| byte.load(SeqCst) == !round));
        // An atomic always travels as a packet, so it shows that the sequence numbers still agree.
        assert_eq!(a.run(Action::FetchAdd { remote, add: 0 }, 8), Status::Success);
    }
}

#[test]
fn deregistering_ends_direct_copies() {
    let (a, b, remote) = pair();
    let write = Action::Write { remote, immediate: None };
    for _ in 0..3 {
        std::thread::sleep(Duration::from_millis(5));
        assert_eq!(a.run(write, 8), Status::Success);
    }
    drop(b.region);
    a.bytes[0].store(1, SeqCst);
    assert_eq!(a.run(write, 8), Status::RemoteAccess);
    assert_eq!(b.bytes[0].load(SeqCst), 0);
}
