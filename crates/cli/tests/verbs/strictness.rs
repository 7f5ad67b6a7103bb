//! What works here, but would not on Linux with a card.

use libc::{EACCES, ENOMEM};
use verbatim_testkit::*;

const PAGE: usize = 4096;

/// Checks that `body` draws exactly one line with `words`.
#[track_caller]
fn assert_named(run: Run, words: &str, body: impl FnOnce()) {
    if !on_system() {
        let lines = run.explanations(body);
        assert_eq!(lines.iter().filter(|line| line.contains(words)).count(), 1, "{lines:#?}");
    }
}

fn strict() -> Run {
    Run::new().options(["--strict"])
}

/// In a user namespace, where no capability lifts the limit.
fn limit_locked_memory(pages: usize) {
    let bytes = (pages * PAGE) as u64;
    // SAFETY: the limit is only read.
    let set = unsafe {
        libc::setrlimit(libc::RLIMIT_MEMLOCK, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes })
    };
    assert_eq!(set, 0);
}

#[test]
fn passing_the_locked_memory_limit_works_and_is_reported_once() {
    assert_named(Run::new().isolated(), "locked-memory limit of 16 KiB", || {
        limit_locked_memory(4);
        let pd = Device::open().pd();
        (0..3).for_each(|_| drop(pd.region(5 * PAGE)));
    });
}

#[test]
fn under_strict_each_region_counts_its_whole_pages_until_it_is_deregistered() {
    assert_named(strict().isolated(), "locked-memory", || {
        limit_locked_memory(4);
        let (pd, astride) = (Device::open().pd(), Buffer::new(2 * PAGE).part(PAGE - 1..PAGE + 1));
        let register = || pd.register(astride, FULL_ACCESS);
        let [first, _] = [register().unwrap(), register().unwrap()];
        assert_eq!(register().err(), Some(ENOMEM));
        first.mr.destroy().unwrap();
        register().unwrap();
    });
}

#[test]
fn a_context_used_after_a_fork_works_and_is_reported_once() {
    assert_named(Run::new(), "context was opened before a fork", || {
        let device = Device::open();
        Child::fork(|_| drop(device.pd().region(8))).join();
    });
}

#[test]
fn under_strict_a_child_must_open_its_own_context() {
    assert_named(strict(), "context was opened before a fork", || {
        let device = Device::open();
        let pd = device.pd();
        Child::fork(|_| {
            assert_eq!(device.port(PORT).err(), Some(EACCES));
            assert_eq!(pd.register(Buffer::new(8), FULL_ACCESS).err(), Some(EACCES));
            Pair::rc().deliver(1, 100);
        })
        .join();
        pd.region(8);
    });
}

#[test]
fn under_strict_a_child_cannot_read_its_parents_event_channel() {
    assert_named(strict(), "event channel was opened before a fork", || {
        let channel = CmChannel::open();
        Child::fork(|_| assert_eq!(channel.try_event().err(), Some(EACCES))).join();
    });
}

/// Registers three pages at `pair.b`, uses them, and lets `lose` take the last away.
fn torn(pair: &Pair, lose: fn(*mut libc::c_void)) -> Region {
    let region = pair.b.pd.region(3 * PAGE);
    pair.a.complete(Work::write(1, &[pair.a.memory.sge(0..3 * PAGE)], region.remote()));
    lose(region.address() as *mut _);
    region
}

fn unmap_last(start: *mut libc::c_void) {
    // SAFETY: the test does not touch the page again while it is unmapped.
    assert_eq!(unsafe { libc::munmap(start.byte_add(2 * PAGE), PAGE) }, 0);
}

#[test]
fn access_to_a_page_unmapped_while_registered_fails_and_the_rest_still_works() {
    fn shrink(start: *mut libc::c_void) {
        // SAFETY: as for `unmap_last`.
        assert_eq!(unsafe { libc::mremap(start, 3 * PAGE, 2 * PAGE, 0) }, start);
    }
    assert_named(Run::new(), "the region at", || {
        for (lose, reads) in [(unmap_last as fn(_), false), (unmap_last, true), (shrink, false)] {
            let pair = Pair::rc();
            let (region, sent) = (torn(&pair, lose), pair.a.memory.part(0..100).fill(1));
            let (list, hole) = ([pair.a.memory.sge(0..100)], region.remote().at(2 * PAGE));
            pair.a.complete(Work::write(2, &list, region.remote()));
            region.expect(0, &sent);
            let work = if reads { Work::read(3, &list, hole) } else { Work::write(3, &list, hole) };
            pair.a.expect(work, IBV_WC_REM_ACCESS_ERR);
        }
    });
}

#[test]
fn a_peer_cannot_reach_what_is_mapped_where_a_region_was() {
    assert_named(Run::new(), "the region at", || {
        let pair = Pair::rc();
        let region = torn(&pair, |start| {
            unmap_last(start);
            let (rights, kind) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            // SAFETY: the flag keeps it from replacing anything.
            let (wanted, mapped) = unsafe {
                let wanted = start.byte_add(2 * PAGE);
                (wanted, libc::mmap(wanted, PAGE, rights, kind | libc::MAP_FIXED_NOREPLACE, -1, 0))
            };
            assert_eq!(mapped, wanted);
        });
        pair.a.memory.fill(1);
        let write = Work::write(2, &[pair.a.memory.sge(0..100)], region.remote().at(2 * PAGE));
        pair.a.expect(write, IBV_WC_REM_ACCESS_ERR);
        region.part(2 * PAGE..3 * PAGE).expect_zeroes();
    });
}

#[test]
fn memory_that_went_unseen_is_named_at_its_deregistration() {
    assert_named(Run::new(), "unmapped while registered", || {
        let region = Device::open().pd().region(PAGE);
        // SAFETY: the page is not used again. `free` also goes past the exported `munmap`.
        assert_eq!(unsafe { libc::syscall(libc::SYS_munmap, region.address(), PAGE) }, 0);
        region.mr.destroy().unwrap();
    });
}
