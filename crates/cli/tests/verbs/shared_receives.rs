//! Shared receive queues.

use libc::{EINVAL, ENOMEM};
use verbatim_testkit::*;

fn shared(setup: Setup) -> (Pair, Srq) {
    let pair = Pair::join(End::new(setup), End::new(Setup { shared: true, ..setup }));
    let srq = pair.b.srq.clone().unwrap();
    (pair, srq)
}

#[test]
fn queue_pairs_take_receives_in_the_order_posted() {
    under_verbatim(|| {
        for setup in [Setup::RC, Setup::UD] {
            let (first, _) = shared(setup);
            let second = Pair::join(first.a.sibling(), first.b.sibling());
            (0..4).for_each(|id| first.b.receive(id));
            for (id, pair) in (0..).zip([&second, &first, &first, &second]) {
                pair.a.complete(pair.message(9, 100));
                assert_eq!(pair.b.receives.expect_success(id).qp_num, pair.b.qp.number());
            }
        }
    });
}

#[test]
fn long_messages_that_arrive_together_each_keep_their_own_receive() {
    under_verbatim(|| {
        let length = 300_000;
        let (first, srq) = shared(Setup::RC);
        let pairs = [(); 3].map(|()| Pair::join(first.a.sibling(), first.b.sibling()));
        let inboxes = [(); 3].map(|()| first.b.pd.region(length));
        let outboxes = [(); 3].map(|()| first.a.pd.region(length));
        for id in 0..3 {
            srq.receive(id as u64, &[inboxes[id].sge(0..length)]);
            outboxes[id].fill(pairs[id].b.qp.number().into());
        }
        (0..3).for_each(|id| pairs[id].a.qp.post(Work::send(9, &[outboxes[id].sge(0..length)])));
        for _ in 0..3 {
            let wc = first.b.receives.wait();
            assert_eq!(wc.status, IBV_WC_SUCCESS);
            inboxes[wc.wr_id as usize].expect(0, &pattern(wc.qp_num.into(), length));
        }
    });
}

#[test]
fn sizes_are_held_to_the_advertised_limits() {
    under_verbatim(|| {
        let device = Device::open();
        let (pd, limits) = (device.pd(), device.attributes());
        for (depth, entries) in [(0, 1), (limits.max_srq_wr + 1, 1), (1, limits.max_srq_sge + 1)] {
            assert_eq!(
                pd.srq(depth as u32, entries as u32).err(),
                Some(EINVAL),
                "{depth} {entries}"
            );
        }
        let srq = pd.srq(5, 2).unwrap();
        let granted = srq.query();
        assert!(granted.max_wr >= 5 && granted.max_sge >= 2 && granted.srq_limit == 0);
        let too_many = vec![ibv_sge::default(); granted.max_sge as usize + 1];
        assert_eq!(srq.try_receive(&[(1, &too_many)]), Err((0, EINVAL)));
        let list: Vec<Receive> = vec![(1, &[]); granted.max_wr as usize + 1];
        assert_eq!(srq.try_receive(&list), Err((granted.max_wr as usize, ENOMEM)));
        assert_eq!(srq.set_limit(granted.max_wr + 1), Err(EINVAL));
    });
}

#[test]
fn falling_below_the_limit_raises_one_event_and_clears_the_limit() {
    under_verbatim(|| {
        let (pair, srq) = shared(Setup::RC);
        let consume = |id| {
            pair.a.complete(pair.message(id, 8));
            pair.b.receives.expect_success(id);
        };
        (0..5).for_each(|id| pair.b.receive(id));
        srq.set_limit(3).unwrap();
        (0..2).for_each(consume);
        pair.b.device.expect_no_event();
        assert_eq!(srq.query().srq_limit, 3);
        consume(2);
        pair.b.device.expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, &srq);
        assert_eq!(srq.query().srq_limit, 0);
        consume(3);
        pair.b.device.expect_no_event();
    });
}

#[test]
fn a_queue_can_grow_if_the_device_says_so() {
    under_verbatim(|| {
        let (pair, srq) = shared(Setup::RC);
        pair.b.receive(1);
        let grown = srq.modify(ibv_srq_attr { max_wr: 500, ..Default::default() }, IBV_SRQ_MAX_WR);
        let resizable = pair.b.device.attributes().device_cap_flags & IBV_DEVICE_SRQ_RESIZE != 0;
        assert_eq!(grown.is_ok(), resizable);
        assert_eq!(srq.try_receive(&[(2, &[][..]); 499]).is_ok(), resizable);
        pair.a.complete(pair.message(9, 8));
        pair.b.receives.expect_success(1);
    });
}

#[test]
fn a_queue_pair_in_error_reports_its_last_receive_and_leaves_the_shared_ones() {
    under_verbatim(|| {
        let (failed, _) = shared(Setup::RC);
        let other = Pair::join(failed.a.sibling(), failed.b.sibling());
        failed.b.receive(1);
        failed.b.qp.set_state(IBV_QPS_ERR);
        failed.b.device.expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, &failed.b.qp);
        failed.b.receives.expect_nothing();
        other.a.complete(other.message(2, 8));
        other.b.receives.expect_success(1);
    });
}

#[test]
fn destroying_a_queue_withdraws_its_unread_event() {
    under_verbatim(|| {
        let (pair, srq) = shared(Setup::RC);
        srq.set_limit(1).unwrap();
        pair.deliver(1, 8);
        assert!(readable_within(pair.b.device.fields().async_fd, PATIENCE));
        pair.b.qp.destroy().unwrap();
        srq.destroy().unwrap();
        pair.b.device.expect_no_event();
    });
}

#[test]
fn a_queue_pair_with_a_shared_queue_takes_no_receives_of_its_own() {
    // rxe's library leaves `bad_wr` unset.
    under_verbatim_only(|| {
        assert_eq!(shared(Setup::RC).0.b.qp.try_receive(&[(1, &[])]), Err((0, EINVAL)));
    });
}
