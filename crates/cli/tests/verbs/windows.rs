//! Memory windows and invalidation.

use libc::{EBUSY, EINVAL};
use verbatim_testkit::*;

const BINDABLE: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
const OPEN: u32 = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

/// A request to open bytes 100 to 200 of a region through a type 2 window, and where they then are.
fn binding(window: &Mw, region: &Region, mw_access_flags: u32) -> (Work, Remote) {
    let (addr, rkey) = (region.address() + 100, window.fields().rkey ^ 0x5a);
    let bind_info = ibv_mw_bind_info { mr: region.mr.raw(), addr, length: 100, mw_access_flags };
    let mut work = Work::new(1, IBV_WR_BIND_MW, &[]);
    work.wr.bind_mw = ibv_send_wr_bind_mw { mw: window.raw(), rkey, bind_info };
    (work, Remote { address: addr, key: rkey })
}

fn invalidating(opcode: u32, key: u32, list: &[ibv_sge]) -> Work {
    let mut work = Work::new(2, opcode, list);
    work.wr.imm_data = key;
    work
}

fn write(from: &End, to: Remote, length: usize, status: u32) {
    from.expect(Work::write(3, &[from.memory.sge(0..length)], to), status);
}

/// A pair whose `b` has a bound type 2 window.
fn bound(setup: Setup, access: u32) -> (Pair, Mw, Region, Remote) {
    let pair = Pair::new(setup);
    let region = pair.b.pd.register(Buffer::new(4096), BINDABLE).unwrap();
    let window = pair.b.pd.window(IBV_MW_TYPE_2);
    let (work, place) = binding(&window, &region, access);
    assert_eq!(pair.b.complete(work).opcode, IBV_WC_BIND_MW);
    (pair, window, region, place)
}

#[test]
fn a_window_opens_just_its_range_and_may_be_zero_based() {
    under_verbatim_only(|| {
        for zero_based in [0, IBV_ACCESS_ZERO_BASED] {
            let (pair, _, region, mut place) = bound(Setup::RC, OPEN | zero_based);
            place.address *= u64::from(zero_based == 0);
            let bytes = pair.a.memory.fill(1);
            write(&pair.a, place, 100, IBV_WC_SUCCESS);
            write(&pair.a, place.at(1), 100, IBV_WC_REM_ACCESS_ERR);
            region.expect(99, &[&[0], &bytes[..100], &[0]].concat());
        }
    });
}

#[test]
fn a_type_2_window_serves_one_queue_pair_and_closes_with_it() {
    under_verbatim_only(|| {
        let (pair, _, region, place) = bound(Setup::RC, OPEN);
        write(&Pair::join(pair.a.sibling(), pair.b.sibling()).a, place, 8, IBV_WC_REM_ACCESS_ERR);
        assert_eq!(region.mr.destroy(), Err(EBUSY));
        pair.b.qp.destroy().unwrap();
        write(&Pair::join(pair.a.sibling(), pair.b.sibling()).a, place, 8, IBV_WC_REM_ACCESS_ERR);
        region.mr.destroy().unwrap();
    });
}

#[test]
fn a_type_1_window_serves_every_queue_pair_until_it_is_bound_again() {
    under_verbatim_only(|| {
        let (pair, type_2, region, _) = bound(Setup::RC, OPEN);
        let window = pair.b.pd.window(IBV_MW_TYPE_1);
        let bind = |window: &Mw| {
            let bind_info = binding(window, &region, OPEN).0.wr.bind_mw.bind_info;
            let mut bind = ibv_mw_bind { wr_id: 1, send_flags: IBV_SEND_SIGNALED, bind_info };
            // SAFETY: all of these are live.
            returned_errno(unsafe {
                loader::ibv_bind_mw(pair.b.qp.raw(), window.raw(), &mut bind)
            })?;
            pair.b.sends.expect_success(1);
            Ok(Remote { address: bind_info.addr, key: window.fields().rkey })
        };
        assert_eq!(bind(&type_2).err(), Some(EINVAL));
        let (old, new) = (bind(&window).unwrap(), bind(&window).unwrap());
        let other = Pair::join(pair.a.sibling(), pair.b.sibling());
        write(&other.a, new, 8, IBV_WC_SUCCESS);
        write(&other.a, old, 8, IBV_WC_REM_ACCESS_ERR);
        pair.b.expect(invalidating(IBV_WR_LOCAL_INV, new.key, &[]), IBV_WC_MW_BIND_ERR);
    });
}

#[test]
fn a_long_send_invalidates_once_it_has_a_receive_and_reports_the_key() {
    under_verbatim_only(|| {
        let (Pair { a, b }, _, _, place) = bound(Setup::RC, OPEN);
        a.qp.post(invalidating(IBV_WR_SEND_WITH_INV, place.key, &[a.memory.sge(0..50_000)]));
        a.sends.expect_nothing();
        b.receive(1);
        let wc = b.receives.expect_success(1);
        assert_eq!((wc.wc_flags, wc.imm_data, wc.byte_len), (IBV_WC_WITH_INV, place.key, 50_000));
        a.sends.expect_success(2);
        write(&a, place, 8, IBV_WC_REM_ACCESS_ERR);
    });
}

#[test]
fn a_peer_cannot_invalidate_a_region() {
    under_verbatim_only(|| {
        let Pair { a, b } = Pair::rc();
        b.receive(1);
        a.expect(
            invalidating(IBV_WR_SEND_WITH_INV, b.memory.remote().key, &[]),
            IBV_WC_REM_ACCESS_ERR,
        );
        write(&Pair::join(a.sibling(), b.sibling()).a, b.memory.remote(), 8, IBV_WC_SUCCESS);
    });
}

#[test]
fn binds_and_invalidations_complete_in_their_place_among_sends() {
    under_verbatim_only(|| {
        for setup in [Setup::RC, Setup::UC] {
            let (Pair { a, b }, window, region, place) = bound(setup, OPEN);
            let send = Work::send(4, &[b.memory.sge(0..5000)]);
            let close = invalidating(IBV_WR_LOCAL_INV, place.key, &[]);
            (0..2).for_each(|id| a.receive(id));
            b.qp.try_post(&[send.clone(), close, binding(&window, &region, OPEN).0, send]).unwrap();
            let opcodes = [4, 2, 1, 4].map(|id| b.sends.expect_success(id).opcode);
            assert_eq!(opcodes, [IBV_WC_SEND, IBV_WC_LOCAL_INV, IBV_WC_BIND_MW, IBV_WC_SEND]);
            assert_eq!([0, 1].map(|id| a.receives.expect_success(id).byte_len), [5000; 2]);
        }
    });
}

#[test]
fn a_bind_that_would_give_more_than_the_region_allows_fails() {
    under_verbatim_only(|| {
        for (length, access) in [(4096, FULL_ACCESS), (4096, IBV_ACCESS_MW_BIND), (199, BINDABLE)] {
            let Pair { b, .. } = Pair::rc();
            let region = b.pd.register(Buffer::new(length), access).unwrap();
            b.expect(binding(&b.pd.window(IBV_MW_TYPE_2), &region, OPEN).0, IBV_WC_MW_BIND_ERR);
            assert_eq!(b.qp.state(), IBV_QPS_ERR);
        }
        let (pair, window, region, _) = bound(Setup::RC, OPEN);
        pair.b.expect(binding(&window, &region, OPEN).0, IBV_WC_MW_BIND_ERR);
    });
}

#[test]
fn a_windows_key_is_no_lkey() {
    under_verbatim_only(|| {
        let (Pair { b, .. }, _, _, place) = bound(Setup::RC, OPEN);
        let sge = ibv_sge { addr: place.address, length: 8, lkey: place.key };
        b.expect(Work::send(1, &[sge]), IBV_WC_LOC_PROT_ERR);
    });
}
