//! Regions that are paged on demand.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{EFAULT, EINVAL, PROT_NONE, PROT_READ, PROT_WRITE};
use verbatim_testkit::*;

const ON_DEMAND: u32 = FULL_ACCESS | IBV_ACCESS_ON_DEMAND;
const HALF: usize = 64 << 10;

fn protect(buffer: Buffer, rights: i32) {
    // SAFETY: the buffer is the test's own, which touches it only while it may.
    assert_eq!(unsafe { libc::mprotect(buffer.address() as _, buffer.length(), rights) }, 0);
}

/// A region over a buffer, by way of a key for the whole address space.
fn implicit(pd: &Pd, buffer: Buffer) -> Region {
    // SAFETY: the domain is live, and only the buffer's addresses are used.
    let mr = unsafe {
        Mr::created(verbs().ibv_reg_mr(pd.raw(), std::ptr::null_mut(), usize::MAX, ON_DEMAND))
    };
    Region { buffer, mr: mr.unwrap() }
}

#[test]
fn every_operation_works_on_explicit_and_implicit_regions() {
    under_verbatim_only(|| {
        let Pair { a, b } = Pair::rc();
        let (near, far) = (
            implicit(&a.pd, Buffer::new(2 * HALF)),
            b.pd.register(Buffer::new(HALF), ON_DEMAND).unwrap(),
        );
        let bytes = near.part(0..HALF).fill(1);
        a.complete(Work::write(1, &[near.sge(100..HALF), near.sge(0..100)], far.remote()));
        a.complete(Work::read(2, &[near.sge(HALF..2 * HALF)], far.remote()));
        near.expect(HALF, &[&bytes[100..], &bytes[..100]].concat());
        let word = far.word(8);
        a.complete(Work::fetch_add(3, near.sge(0..8), far.remote().at(8), 5));
        assert_eq!((near.word(0), far.word(8)), (word, word.wrapping_add(5)));
    });
}

#[test]
fn a_range_that_is_not_mapped_gives_an_error_completion() {
    type Case = (fn(&Pair, &Region, &Region) -> Work, u32);
    const CASES: [Case; 7] = [
        (|_, near, _| Work::send(1, &[near.sge(0..8)]), IBV_WC_LOC_PROT_ERR),
        (
            |pair, near, _| Work::read(1, &[near.sge(0..8)], pair.b.memory.remote()),
            IBV_WC_LOC_PROT_ERR,
        ),
        (
            |pair, near, _| Work::fetch_add(1, near.sge(0..8), pair.b.memory.remote(), 1),
            IBV_WC_LOC_PROT_ERR,
        ),
        (|pair, _, _| pair.message(1, 8), IBV_WC_REM_OP_ERR),
        (
            |pair, _, far| Work::write(1, &[pair.a.memory.sge(0..8)], far.remote()),
            IBV_WC_REM_ACCESS_ERR,
        ),
        (
            |pair, _, far| Work::read(1, &[pair.a.memory.sge(0..8)], far.remote()),
            IBV_WC_REM_ACCESS_ERR,
        ),
        (
            |pair, _, far| Work::fetch_add(1, pair.a.memory.sge(0..8), far.remote(), 1),
            IBV_WC_REM_ACCESS_ERR,
        ),
    ];
    let said = Run::new().explanations(|| {
        for (work, status) in CASES {
            let (pair, hole) = (Pair::rc(), Buffer::new(HALF));
            let (near, far) =
                (pair.a.pd.register(hole, ON_DEMAND).unwrap(), implicit(&pair.b.pd, hole));
            protect(hole, PROT_NONE);
            pair.b.qp.receive(1, &[far.sge(0..8)]);
            pair.a.expect(work(&pair, &near, &far), status);
        }
    });
    assert!(said.iter().any(|line| line.contains("not all mapped")), "{said:?}");
}

#[test]
fn a_read_only_page_can_be_read_and_not_written() {
    under_verbatim_only(|| {
        let Pair { a, b } = Pair::rc();
        let far = implicit(&b.pd, Buffer::new(HALF));
        let bytes = far.fill(1);
        protect(far.buffer, PROT_READ);
        a.complete(Work::read(1, &[a.memory.sge(0..HALF)], far.remote()));
        a.memory.expect(0, &bytes);
        a.expect(Work::write(2, &[a.memory.sge(0..8)], far.remote()), IBV_WC_REM_ACCESS_ERR);
    });
}

#[test]
fn memory_may_come_and_go_in_the_midst_of_traffic() {
    under_verbatim_only(|| {
        let (pair, done) = (Pair::rc(), AtomicBool::new(false));
        let far = pair.b.pd.register(Buffer::new(HALF), ON_DEMAND).unwrap();
        let mut statuses = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    [PROT_NONE, PROT_READ | PROT_WRITE]
                        .into_iter()
                        .for_each(|rights| protect(far.buffer, rights));
                }
            });
            for work in [Work::write, Work::read].repeat(100) {
                let Pair { a, .. } = Pair::join(pair.a.sibling(), pair.b.sibling());
                a.qp.post(work(1, &[a.memory.sge(0..HALF)], far.remote()));
                statuses.push(a.sends.wait().status);
            }
            done.store(true, Relaxed);
        });
        assert!(
            statuses.iter().all(|status| [IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR].contains(status))
        );
    });
}

#[test]
fn pages_come_in_at_a_prefetch_and_not_at_registration() {
    under_verbatim_only(|| {
        let pd = Device::open().pd();
        let region = pd.register(Buffer::new(2 * HALF), ON_DEMAND).unwrap();
        let is_resident = || {
            let mut page = 0;
            // SAFETY: one page is asked about.
            assert_eq!(unsafe { libc::mincore(region.address() as _, 1, &mut page) }, 0);
            page & 1 == 1
        };
        // SAFETY: the domain is live, and there is one entry.
        let prefetch = |mut sge| unsafe {
            loader::ibv_advise_mr(
                pd.raw(),
                IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
                IBV_ADVISE_MR_FLAG_FLUSH,
                &mut sge,
                1,
            )
        };
        assert!(!is_resident());
        assert_eq!(prefetch(region.sge(0..HALF)), 0);
        assert!(is_resident());
        protect(region.part(HALF..2 * HALF), PROT_NONE);
        assert_eq!(prefetch(region.sge(0..HALF + 1)), EFAULT);
        assert_eq!(prefetch(pd.region(8).sge(0..8)), EINVAL);
    });
}
