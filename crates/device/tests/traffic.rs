//! Two devices in one process, through the Rust API.

mod end;

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use verbatim_device::*;

use self::end::*;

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
