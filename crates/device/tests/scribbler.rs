//! A mock peer that writes nonsense to the ring that it shares with a test's device.

mod end;
#[allow(dead_code)]
#[path = "../src/local/segment.rs"]
mod segment;
#[allow(dead_code)]
#[path = "../src/local/socket.rs"]
mod socket;

mod direct {
    /// To the mock, just bytes. The device hangs up at once if their number is wrong.
    #[repr(C)]
    pub struct DirectPage([verbatim_ring::Line; 42]);
}

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use verbatim_device::*;
use verbatim_ring::Writer;
use verbatim_wire::{Header, Opcode, Route};

use self::end::*;
use self::segment::{Label, Mapping, PAYLOAD_MOST, Segment};
use self::socket::PeerSocket;

/// The part of the target's memory whose key the mock knows.
const GRANTED: std::ops::Range<usize> = 4096..8192;

struct Scribbler {
    socket: PeerSocket,
    segment: Mapping,
    writer: Writer,
}

impl Scribbler {
    fn connect(qp: u32) -> Self {
        let name = format!("verbatim/qp/{:03x}", qp >> 13);
        let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap())
            .unwrap();
        let socket = PeerSocket::new(socket);
        let (segment, fd) = Mapping::create().unwrap();
        socket.greet(fd.as_fd()).unwrap();
        Self { socket, segment, writer: Writer::default() }
    }

    fn write(&mut self, label: Label, value: &(impl zerocopy::IntoBytes + zerocopy::Immutable)) {
        let ring = self.segment.ring();
        let record = self.writer.reserve(ring, label.lines(), 0).unwrap();
        record.iter().flat_map(|line| &line.0).skip(1).for_each(|word| word.store(!0, SeqCst));
        segment::store(record, value);
        self.writer.publish(ring, label.lines(), label.pack());
        self.socket.wake_peer();
        wait_until(|| self.writer.consumed(ring) == self.writer.position());
    }

    /// Overwrites the whole segment, and waits to be hung up on for an impossible record.
    fn scribble(mut self, random: &mut impl Rng) {
        let start = std::ptr::from_ref::<Segment>(&self.segment).cast::<AtomicU64>();
        // SAFETY: the segment is all atomics, and any bytes make a valid one.
        let words = unsafe { std::slice::from_raw_parts(start, size_of::<Segment>() / 8) };
        // With the top bit set no header names a sender that exists, so nobody is answered.
        let (first, step) = random.random::<(u64, u64)>();
        for (index, word) in (0..).zip(words) {
            word.store(first.wrapping_add(step.wrapping_mul(index)) | 1 << 63, SeqCst);
        }
        for length in [0, 17, 1024, PAYLOAD_MOST] {
            let label = Label::Packet { length };
            self.writer.publish(self.segment.ring(), label.lines(), label.pack());
        }
        self.writer.publish(self.segment.ring(), 1, PAYLOAD_MOST as u32 + 1);
        self.socket.wake_peer();
        wait_until(|| !self.socket.take_wake_up());
    }
}

fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "the device stopped reading");
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Makes each field of a good request wrong now and then.
fn spoil(good: Header, random: &mut impl Rng) -> (Header, usize) {
    fn pick<T: Copy>(random: &mut impl Rng, good: T, bad: &[T]) -> T {
        if random.random_bool(0.75) { good } else { bad[random.random_range(0..bad.len())] }
    }
    let (any, size) = (random.random::<u64>(), GRANTED.len());
    let length = pick(random, 64, &[0, 8, 16, 1024, size, size + 1, PAYLOAD_MOST]);
    let header = Header {
        opcode: pick(random, good.opcode, &[Opcode(any as u8 % 0x18), Opcode(any as u8)]),
        flags: pick(random, Header::WANTS_GRANT, &[any as u8]),
        address: pick(random, 0, &[size as u64 - 63, size as u64, !0, !0 - 63, any]),
        length: pick(random, length as u32, &[0, 1, size as u32 + 1, !0]),
        key: pick(random, good.key, &[0, good.key ^ 1]),
        immediate: any as u32,
        ..good
    };
    (header, length)
}

#[test]
fn a_peer_that_scribbles_on_its_ring_reaches_no_memory_and_harms_no_other_connection() {
    // The device outlives a panic, so the test would not see one.
    static PANICKED: AtomicBool = AtomicBool::new(false);
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        PANICKED.fetch_or(std::thread::current().name() == Some("verbatim"), SeqCst);
        print(info);
    }));

    let (a, b, remote) = pair();
    // The mock speaks in the name of a queue pair that is never connected, and drops the answers.
    let (target, decoy) = (End::on(b.cq.context()), End::on(a.cq.context()));
    let start = target.bytes[GRANTED].as_ptr() as *mut u8;
    // SAFETY: the bytes are atomics, and outlive the region.
    let granted = unsafe { target.region.pd().register(start, GRANTED.len(), 0, Access::FULL) };
    let granted = granted.unwrap();
    let gid = b.cq.context().device().gid(1, 0).unwrap().unwrap().gid;
    let route = Route { source: gid, destination: gid, mtu: 1024, ..Route::default() };
    let good = Header {
        opcode: Opcode::WRITE_ONLY,
        pkey: 0xffff,
        dest_qp: target.qp.number(),
        source_qp: decoy.qp.number(),
        key: granted.key(),
        ..Header::default()
    };

    for seed in 0..20 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut mock = Scribbler::connect(good.dest_qp);
        mock.write(Label::Route, &route);
        for _ in 0..30 {
            if target.qp.query().unwrap().state != QpState::ReadyToSend {
                let attributes = QpAttributes { state: QpState::Reset, ..QpAttributes::default() };
                target.qp.modify(&QpChange { mask: AttributeMask::STATE, attributes }).unwrap();
                target.connect(&decoy);
            }
            let psn = target.qp.query().unwrap().rq_psn;
            let (header, length) = spoil(Header { psn, ..good }, random);
            mock.write(Label::Packet { length }, &header);
        }
        mock.scribble(random);
        // An atomic needs the other device's thread, which the mock has just been at.
        assert_eq!(a.run(Action::FetchAdd { remote, add: 1 }, 8), Status::Success);
    }

    let changed = |end: &End| -> Vec<usize> {
        (0..SIZE).filter(|index| end.bytes[*index].load(SeqCst) != 0).collect()
    };
    let reached = changed(&target);
    assert!(!reached.is_empty() && reached.iter().all(|index| GRANTED.contains(index)));
    assert_eq!(changed(&b).len(), 1);
    assert_eq!(b.bytes[..8].iter().map(|byte| byte.load(SeqCst)).sum::<u8>(), 20);
    assert!(!PANICKED.load(SeqCst));
}
