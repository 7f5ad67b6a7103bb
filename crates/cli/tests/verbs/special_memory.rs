//! Re-registration, device memory, the null region, and parent domains.

use std::ptr::null_mut;

use libc::{EBUSY, ENOMEM};
use verbatim_testkit::*;

fn reregister(mr: &Mr, changes: u32, buffer: Buffer, access: u32) -> i32 {
    // SAFETY: the region is live, and the buffer is never unmapped.
    unsafe {
        verbs().ibv_rereg_mr(
            mr.raw(),
            changes,
            null_mut(),
            buffer.address() as _,
            buffer.length(),
            access,
        )
    }
}

#[test]
fn reregistering_shuts_out_a_peer_that_was_copying_directly() {
    under_verbatim_only(|| {
        let target = Child::fork(|line| {
            let (end, _) = End::across(line, Setup::RC);
            line.meet();
            let elsewhere = Buffer::new(4096);
            assert_eq!(
                reregister(&end.memory.mr, IBV_REREG_MR_CHANGE_TRANSLATION, elsewhere, 0),
                0
            );
            let before = end.memory.contents();
            line.meet();
            line.meet();
            end.memory.expect(0, &before);
            elsewhere.expect_zeroes();
        });
        let (end, peer) = End::across(&target.line, Setup::RC);
        let write = |seed, status| {
            end.memory.fill(seed);
            end.expect(Work::write(1, &[end.memory.sge(0..64)], peer.memory), status);
        };
        // Lone writes to a sleeping target are the ones that get a grant.
        (0..50).for_each(|seed| write(seed, IBV_WC_SUCCESS));
        target.line.meet();
        target.line.meet();
        write(99, IBV_WC_REM_ACCESS_ERR);
        target.line.meet();
        target.join();
    });
}

#[test]
fn a_refused_reregistration_leaves_the_region_as_it_was() {
    under_verbatim_only(|| {
        let pair = Pair::rc();
        let both = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS;
        let refused = reregister(&pair.b.memory.mr, both, Buffer::new(8), IBV_ACCESS_REMOTE_WRITE);
        assert_eq!(refused, IBV_REREG_MR_ERR_INPUT);
        assert_eq!(pair.b.memory.mr.fields().addr as u64, pair.b.memory.address());
        pair.deliver(1, 100);
    });
}

#[test]
fn device_memory_is_finite_and_outlasts_its_regions() {
    // SAFETY: each object is used only while it is live.
    under_verbatim_only(|| unsafe {
        let Pair { a, b } = Pair::rc();
        let size =
            queried(|attr| verbs().ibv_query_device_ex(b.device.raw(), attr)).unwrap().max_dm_size;
        let allocate = |length| {
            let mut attr = ibv_alloc_dm_attr { length, ..Default::default() };
            Handle::created(loader::ibv_alloc_dm(b.device.raw(), &mut attr))
        };
        let memory = allocate(size as usize).unwrap();
        assert_eq!(allocate(4).err(), Some(ENOMEM));
        let access = FULL_ACCESS | IBV_ACCESS_ZERO_BASED;
        let mr =
            Mr::created(loader::ibv_reg_dm_mr(b.pd.raw(), memory.raw(), 64, 16, access)).unwrap();
        a.complete(Work::fetch_add(
            1,
            a.memory.sge(0..8),
            Remote { address: 8, key: mr.fields().rkey },
            7,
        ));
        let mut word = 0u64;
        assert_eq!(loader::ibv_memcpy_from_dm((&raw mut word).cast(), memory.raw(), 72, 8), 0);
        assert_eq!(word, 7);
        assert_eq!(loader::ibv_free_dm(memory.raw()), EBUSY);
        mr.destroy().unwrap();
        assert_eq!(loader::ibv_free_dm(memory.raw()), 0);
        assert!(allocate(4).is_ok());
    });
}

#[test]
fn the_null_region_reads_zeros_ignores_writes_and_is_closed_to_peers() {
    under_verbatim_only(|| {
        let Pair { a, b } = Pair::rc();
        // SAFETY: the domain is live.
        let key =
            unsafe { Mr::created(loader::ibv_alloc_null_mr(a.pd.raw())) }.unwrap().fields().lkey;
        let null = ibv_sge { lkey: key, ..a.memory.sge(0..40_000) };
        let bytes = b.memory.fill(1);
        a.complete(Work::read(1, &[null, a.memory.sge(50_000..50_008)], b.memory.remote()));
        a.memory.part(0..50_000).expect_zeroes();
        a.memory.expect(50_000, &bytes[40_000..40_008]);
        a.memory.fill(2);
        a.complete(Work::write(2, &[null], b.memory.remote()));
        b.memory.part(0..40_000).expect_zeroes();
        b.expect(
            Work::read(3, &[b.memory.sge(0..8)], Remote { address: null.addr, key }),
            IBV_WC_REM_ACCESS_ERR,
        );
    });
}

#[test]
fn a_parent_domain_stands_for_its_protection_domain_and_holds_it() {
    // SAFETY: each object is used only while it is live.
    under_verbatim_only(|| unsafe {
        let end = End::new(Setup::RC);
        let (context, idle) = (end.device.raw(), end.device.pd());
        let td = loader::ibv_alloc_td(context, &mut Default::default());
        let parent_of = |pd: &Pd| {
            let mut init = ibv_parent_domain_init_attr { pd: pd.raw(), td, ..Default::default() };
            Pd::created(loader::ibv_alloc_parent_domain(context, &mut init)).unwrap()
        };
        let parent = parent_of(&idle);
        assert_eq!((idle.destroy(), loader::ibv_dealloc_td(td)), (Err(EBUSY), EBUSY));
        parent.destroy().unwrap();
        idle.destroy().unwrap();
        Pair::join(End { pd: parent_of(&end.pd), ..end.clone() }.sibling(), end).deliver(1, 100);
    });
}
