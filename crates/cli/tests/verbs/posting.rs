//! What the post calls accept, and when a queue has room again.

use libc::{EINVAL, ENOMEM};
use verbatim_testkit::*;

const SHALLOW: Setup =
    Setup { cap: ibv_qp_cap { max_send_wr: 4, max_recv_wr: 4, ..Setup::RC.cap }, ..Setup::RC };

fn small_write(Pair { a, b }: &Pair, id: u64) -> Work {
    Work::write(id, &[a.memory.sge(0..8)], b.memory.remote())
}

#[test]
fn only_signalled_requests_complete_unless_the_queue_signals_all() {
    under_verbatim(|| {
        for (signal_all, expected) in [(false, &[2][..]), (true, &[0, 1, 2, 3])] {
            let pair = Pair::new(Setup { signal_all, ..Setup::RC });
            for id in 0..4 {
                let write = small_write(&pair, id);
                pair.a.qp.post(if id == 2 { write } else { write.unsignalled() });
            }
            for &id in expected {
                pair.a.sends.expect_success(id);
            }
            pair.a.sends.expect_nothing();
        }
    });
}

#[test]
fn a_list_that_overflows_the_send_queue_is_posted_up_to_the_first_that_does_not_fit() {
    under_verbatim(|| {
        let pair = Pair::new(SHALLOW);
        let depth = pair.a.qp.query().0.cap.max_send_wr as u64;
        let list: Vec<_> = (0..depth + 2).map(|id| small_write(&pair, id)).collect();
        assert_eq!(pair.a.qp.try_post(&list), Err((depth as usize, ENOMEM)));
        for id in 0..depth {
            pair.a.sends.expect_success(id);
        }
        pair.a.sends.expect_nothing();
    });
}

#[test]
fn a_send_slot_is_free_only_once_its_or_a_later_completion_is_polled() {
    // rxe frees a slot as soon as its request is done, which hides a bug that hardware shows.
    under_verbatim_only(|| {
        let pair = Pair::new(SHALLOW);
        let End { qp, sends, channel, .. } = &pair.a;
        let depth = qp.query().0.cap.max_send_wr as u64;
        let quiet = || [small_write(&pair, 0).unsignalled()];
        sends.arm();
        qp.try_post(&quiet()).unwrap();
        qp.post(small_write(&pair, 1));
        (2..depth).for_each(|_| qp.try_post(&quiet()).unwrap());
        channel.expect_event(sends);
        assert_eq!(qp.try_post(&quiet()), Err((0, ENOMEM)));
        sends.expect_success(1);
        sends.expect_nothing();
        assert_eq!([(); 3].map(|()| qp.try_post(&quiet())), [Ok(()), Ok(()), Err((0, ENOMEM))]);
    });
}

#[test]
fn a_full_receive_queue_refuses_more_until_one_is_used() {
    under_verbatim(|| {
        let pair = Pair::new(SHALLOW);
        let depth = pair.b.qp.query().0.cap.max_recv_wr as usize;
        let list: Vec<Receive> = (0..=depth as u64).map(|id| (id, &[][..])).collect();
        assert_eq!(pair.b.qp.try_receive(&list), Err((depth, ENOMEM)));
        pair.a.complete(pair.message(9, 0));
        pair.b.receives.expect_success(0);
        assert_eq!(pair.b.qp.try_receive(&list), Err((1, ENOMEM)));
    });
}

/// Checks that `bad` is refused in the middle of a list, of which only the start is then posted.
#[track_caller]
fn assert_refused(pair: &Pair, bad: Work) {
    pair.b.receive(1);
    let list = [pair.message(1, 8), bad, pair.message(3, 8)];
    assert_eq!(pair.a.qp.try_post(&list), Err((1, EINVAL)));
    pair.a.sends.expect_success(1);
    pair.b.receives.expect_success(1);
    pair.deliver(4, 9);
}

#[test]
fn too_many_entries_or_too_much_inline_data_is_refused() {
    under_verbatim(|| {
        let pair = Pair::rc();
        let cap = pair.a.qp.query().0.cap;
        let entries = |count| vec![pair.a.memory.sge(0..1); count as usize + 1];
        assert_refused(&pair, Work::send(2, &entries(cap.max_send_sge)));
        assert_refused(
            &pair,
            pair.message(2, cap.max_inline_data as usize + 1).flagged(IBV_SEND_INLINE),
        );
        assert_eq!(
            pair.a.qp.try_receive(&[(1, &[]), (2, &entries(cap.max_recv_sge))]),
            Err((1, EINVAL))
        );
    });
}

#[test]
fn an_operation_that_the_transport_lacks_is_refused() {
    // rxe accepts these, and fails them later.
    under_verbatim_only(|| {
        let (rc, uc, ud) = (Pair::rc(), Pair::uc(), Pair::ud());
        assert_refused(&rc, Work::new(2, 77, &[]));
        assert_refused(&uc, Work::read(2, &[], uc.b.memory.remote()));
        assert_refused(&uc, Work::fetch_add(2, uc.a.memory.sge(0..8), uc.b.memory.remote(), 1));
        assert_refused(&ud, ud.a.addressed(Work::new(2, IBV_WR_RDMA_WRITE, &[]), ud.b.address()));
        assert_refused(&ud, Work::send(2, &[]));
    });
}
