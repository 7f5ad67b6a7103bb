//! Failed requests, the error state, and flushing.

use verbatim_testkit::*;

#[test]
fn entering_the_error_state_flushes_both_queues_in_order_signalled_or_not() {
    under_verbatim(|| {
        let pair = Pair::rc();
        for id in 0..5 {
            pair.a.receive(id);
            pair.a.qp.post(pair.message(10 + id, 8).unsignalled());
        }
        pair.a.qp.set_state(IBV_QPS_ERR);
        for id in 0..5 {
            assert_eq!(pair.a.receives.expect(id, IBV_WC_WR_FLUSH_ERR).qp_num, pair.a.qp.number());
            assert_eq!(
                pair.a.sends.expect(10 + id, IBV_WC_WR_FLUSH_ERR).qp_num,
                pair.a.qp.number()
            );
        }
        pair.a.sends.expect_nothing();
        pair.a.device.expect_no_event();
    });
}

#[test]
fn a_send_posted_in_the_error_state_is_flushed_and_wakes_an_armed_queue() {
    under_verbatim(|| {
        for pair in [Pair::rc(), Pair::uc(), Pair::ud()] {
            pair.a.qp.set_state(IBV_QPS_ERR);
            pair.a.sends.arm();
            pair.a.qp.post(pair.message(1, 8));
            pair.a.channel.expect_event(&pair.a.sends);
            pair.a.sends.expect(1, IBV_WC_WR_FLUSH_ERR);
        }
    });
}

#[test]
fn a_receive_posted_in_the_error_state_is_flushed() {
    // rxe's library does not tell the kernel of new receives.
    under_verbatim_only(|| {
        let Pair { a, .. } = Pair::rc();
        a.qp.set_state(IBV_QPS_ERR);
        a.receive(1);
        a.receives.expect(1, IBV_WC_WR_FLUSH_ERR);
    });
}

#[test]
fn requests_before_a_failure_succeed_and_those_after_it_are_flushed_unperformed() {
    under_verbatim(|| {
        // On a local error rxe flushes the earlier requests too.
        let statuses = [IBV_WC_LOC_PROT_ERR, IBV_WC_REM_ACCESS_ERR];
        for status in statuses.into_iter().skip(on_system().into()) {
            let Pair { a, b } = Pair::rc();
            let sent = a.memory.fill(1);
            let (sge, remote) = (a.memory.sge(0..100), b.memory.remote());
            let bad = match status {
                IBV_WC_LOC_PROT_ERR => {
                    Work::write(2, &[ibv_sge { lkey: !sge.lkey, ..sge }], remote.at(100))
                }
                _ => Work::write(2, &[sge], Remote { key: !remote.key, ..remote.at(100) }),
            };
            a.receive(9);
            let (before, after) =
                (Work::write(1, &[sge], remote), Work::write(3, &[sge], remote.at(200)));
            a.qp.try_post(&[before, bad.unsignalled(), after]).unwrap();
            a.sends.expect_success(1);
            a.sends.expect(2, status);
            a.sends.expect(3, IBV_WC_WR_FLUSH_ERR);
            a.receives.expect(9, IBV_WC_WR_FLUSH_ERR);
            assert_eq!(a.qp.state(), IBV_QPS_ERR);
            b.memory.expect(0, &[&sent[..100], &[0; 200]].concat());
        }
    });
}

#[test]
fn a_message_too_long_for_its_receive_fails_on_both_sides() {
    // rxe tells the sender of a remote operation error.
    under_verbatim_only(|| {
        for room in [0, 99, 20_000] {
            let pair = Pair::rc();
            pair.a.memory.fill(1);
            pair.b.qp.receive(1, &[pair.b.memory.sge(0..room)]);
            pair.b.receive(2);
            pair.a.expect(pair.message(3, room + 1), IBV_WC_REM_INV_REQ_ERR);
            pair.b.receives.expect(1, IBV_WC_LOC_LEN_ERR);
            pair.b.receives.expect(2, IBV_WC_WR_FLUSH_ERR);
            assert_eq!([pair.a.qp.state(), pair.b.qp.state()], [IBV_QPS_ERR; 2]);
            pair.b.memory.part(room..room + 100).expect_zeroes();
        }
    });
}

#[test]
fn a_misaligned_atomic_is_an_invalid_request() {
    // rxe's library refuses to post it.
    under_verbatim_only(|| {
        let Pair { a, b } = Pair::rc();
        a.expect(
            Work::fetch_add(1, a.memory.sge(0..8), b.memory.remote().at(4), 1),
            IBV_WC_REM_INV_REQ_ERR,
        );
        b.memory.expect_zeroes();
    });
}

#[test]
fn a_responder_that_refuses_a_request_raises_an_event_and_enters_the_error_state() {
    // rxe's library refuses to post a misaligned atomic.
    under_verbatim_only(|| {
        for (offset, status, event) in [
            (4, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR),
            (Setup::RC.memory, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR),
        ] {
            let Pair { a, b } = Pair::rc();
            b.receive(1);
            a.expect(
                Work::fetch_add(2, a.memory.sge(0..8), b.memory.remote().at(offset), 1),
                status,
            );
            b.device.expect_event(event, &b.qp);
            b.receives.expect(1, IBV_WC_WR_FLUSH_ERR);
            assert_eq!(b.qp.state(), IBV_QPS_ERR);
            a.device.expect_no_event();
        }
    });
}

#[test]
fn a_failure_leaves_other_queue_pairs_alone_and_a_reset_recovers_from_it() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        let other = Pair::join(a.sibling(), b.sibling());
        let beyond = b.memory.remote().at(b.memory.length());
        a.expect(Work::write(1, &[a.memory.sge(0..8)], beyond), IBV_WC_REM_ACCESS_ERR);
        other.deliver(2, 100);
        a.qp.set_state(IBV_QPS_RESET);
        b.qp.set_state(IBV_QPS_RESET);
        Pair::join(a, b).deliver(3, 100);
    });
}
