//! Registering memory.

use libc::{EFAULT, EINVAL};
use verbatim_testkit::*;

const PAGE: usize = 64 << 10;
const NOBODY: libc::uid_t = 65534;

fn protect(buffer: Buffer, rights: i32) {
    // SAFETY: the pages belong to the buffer, which nothing refers to.
    assert_eq!(unsafe { libc::mprotect(buffer.address() as *mut _, buffer.length(), rights) }, 0);
}

#[test]
fn remote_write_and_atomic_access_need_local_write() {
    under_verbatim(|| {
        let (pd, buffer) = (Device::open().pd(), Buffer::new(64));
        for access in [IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_ATOMIC] {
            assert_eq!(pd.register(buffer, access).err(), Some(EINVAL));
            assert!(pd.register(buffer, access | IBV_ACCESS_LOCAL_WRITE).is_ok());
        }
        assert!(pd.register(buffer, IBV_ACCESS_REMOTE_READ).is_ok());
    });
}

#[test]
fn unknown_access_bits_are_refused_unless_optional() {
    under_verbatim(|| {
        let (pd, buffer) = (Device::open().pd(), Buffer::new(64));
        let register = |access| pd.register_at(buffer, buffer.address(), access).err();
        assert_eq!(register(1 << 15), Some(EINVAL));
        assert_eq!(register(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING), None);
    });
}

#[test]
fn memory_that_is_not_wholly_mapped_is_refused() {
    under_verbatim(|| {
        let (pd, buffer) = (Device::open().pd(), Buffer::new(3 * PAGE));
        let middle = buffer.part(PAGE..2 * PAGE);
        // SAFETY: the buffer is not read or written afterwards.
        assert_eq!(unsafe { libc::munmap(middle.address() as *mut _, PAGE) }, 0);
        assert_eq!(pd.register(buffer, FULL_ACCESS).err(), Some(EFAULT));
        assert!(pd.register(buffer.part(0..PAGE), FULL_ACCESS).is_ok());
    });
}

#[test]
fn read_only_memory_registers_only_for_reading() {
    under_verbatim(|| {
        let (Pair { a, b }, buffer) = (Pair::rc(), Buffer::new(PAGE));
        let contents = buffer.fill(1);
        protect(buffer, libc::PROT_READ);
        assert_eq!(b.pd.register(buffer, IBV_ACCESS_LOCAL_WRITE).err(), Some(EFAULT));
        let region = b.pd.register(buffer, IBV_ACCESS_REMOTE_READ).unwrap();
        a.complete(Work::read(1, &[a.memory.sge(0..PAGE)], region.remote()));
        a.memory.expect(0, &contents);
    });
}

#[test]
fn inaccessible_memory_is_refused() {
    under_verbatim(|| {
        let (pd, buffer) = (Device::open().pd(), Buffer::new(PAGE));
        protect(buffer, libc::PROT_NONE);
        assert_eq!(pd.register(buffer, IBV_ACCESS_REMOTE_READ).err(), Some(EFAULT));
    });
}

#[test]
fn a_range_that_wraps_the_address_space_is_refused() {
    under_verbatim(|| {
        let (pd, start) = (Device::open().pd(), Buffer::new(64).address() as *mut _);
        // SAFETY: the domain is live, and the region is never used.
        let mr = unsafe { Mr::created(verbs().ibv_reg_mr(pd.raw(), start, usize::MAX - 8, 0)) };
        assert_eq!(mr.err(), Some(EINVAL));
    });
}

#[test]
fn registering_changes_no_byte_and_overlapping_regions_are_independent() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        let contents = b.memory.fill(1);
        let inner = b.pd.register(b.memory.part(101..5101), FULL_ACCESS).unwrap();
        assert_ne!(inner.remote().key, b.memory.remote().key);
        b.memory.mr.destroy().unwrap();
        a.complete(Work::read(1, &[a.memory.sge(0..5000)], inner.remote()));
        a.memory.expect(0, &contents[101..5101]);
        b.memory.expect(0, &contents);
    });
}

#[test]
fn a_region_can_be_given_another_address() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        let sent = a.memory.part(0..5000).fill(1);
        let source = a.pd.register_at(*a.memory, 0x7000_0000, 0).unwrap();
        let target = b.pd.register_at(*b.memory, 0, FULL_ACCESS).unwrap();
        let sge = ibv_sge { addr: 0x7000_0000, length: 5000, lkey: source.fields().lkey };
        a.complete(Work::write(1, &[sge], Remote { address: 10, key: target.fields().rkey }));
        b.memory.expect(10, &sent);
    });
}

#[test]
fn an_unprivileged_user_registers_a_gibibyte_under_a_small_limit_on_locked_memory() {
    under_verbatim_only(|| {
        let limit = libc::rlimit { rlim_cur: 64 << 10, rlim_max: 64 << 10 };
        // SAFETY: `limit` is readable.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
        let pages = Buffer::new(1 << 20);
        // SAFETY: the pages are mapped. Changing user fails where there is no privilege to lose.
        let locked = unsafe {
            libc::setuid(NOBODY);
            libc::mlock(pages.address() as *const _, pages.length())
        };
        assert_eq!(locked, -1, "the limit does not bind this process");
        let Pair { a, b } = Pair::rc();
        let (huge, last) = (b.pd.region(1 << 30), (1 << 30) - 100);
        let sent = a.memory.part(0..100).fill(1);
        a.complete(Work::write(1, &[a.memory.sge(0..100)], huge.remote().at(last)));
        huge.expect(last, &sent);
    });
}
