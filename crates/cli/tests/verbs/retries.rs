//! A receiver that is not ready, and a peer that does not answer.

use std::time::{Duration, Instant};

use verbatim_testkit::*;

/// Spoils what `a` knows of `b`, or `b` itself.
pub type Mistake = fn(&mut ibv_qp_attr, &End);

/// Connects two ends but for `mistake`, and checks that a send runs out of retries.
pub fn send_in_vain(mistake: Mistake) {
    let (a, b) = (End::new(Setup::IMPATIENT), End::new(Setup::IMPATIENT));
    b.connect(a.address());
    b.receive(1);
    let mut attr = a.attr_for(b.address());
    mistake(&mut attr, &b);
    a.qp.advance_to(IBV_QPS_RTS, attr);
    let start = Instant::now();
    a.qp.try_post(&[Work::send(1, &[]), Work::send(2, &[])]).unwrap();
    a.sends.expect(1, IBV_WC_RETRY_EXC_ERR);
    let one_try = Duration::from_nanos(4096 << a.setup.timeout);
    // A peer that reports a gap in the sequence uses up retries without any wait.
    assert!(attr.sq_psn > b.setup.psn || start.elapsed() >= one_try * a.setup.retry_cnt.into());
    a.sends.expect(2, IBV_WC_WR_FLUSH_ERR);
    assert_eq!(a.qp.state(), IBV_QPS_ERR);
}

#[test]
fn retries_run_out_when_the_peer_is_destroyed_reset_or_in_error() {
    under_verbatim(|| {
        send_in_vain(|_, peer| peer.qp.destroy().unwrap());
        send_in_vain(|_, peer| peer.qp.set_state(IBV_QPS_RESET));
        send_in_vain(|_, peer| peer.qp.set_state(IBV_QPS_ERR));
    });
}

#[test]
fn retries_run_out_when_the_first_sequence_number_is_ahead_of_the_peers() {
    under_verbatim(|| send_in_vain(|attr, _| attr.sq_psn += 100));
}

#[test]
fn a_send_gets_through_to_a_peer_that_becomes_ready_in_time() {
    under_verbatim(|| {
        let setup = Setup { timeout: 16, ..Setup::RC };
        let pair = Pair { a: End::new(setup), b: End::new(setup) };
        pair.a.connect(pair.b.address());
        pair.a.qp.post(pair.message(1, 3000));
        pair.a.sends.expect_nothing();
        pair.b.connect(pair.a.address());
        pair.b.receive(2);
        pair.a.sends.expect_success(1);
        assert_eq!(pair.b.receives.expect_success(2).byte_len, 3000);
    });
}

#[test]
fn a_timeout_of_zero_waits_for_ever() {
    under_verbatim(|| {
        let pair = Pair::new(Setup { timeout: 0, retry_cnt: 0, ..Setup::RC });
        pair.b.qp.destroy().unwrap();
        pair.a.qp.post(Work::send(1, &[]));
        pair.a.sends.expect_nothing();
        assert_eq!(pair.a.qp.state(), IBV_QPS_RTS);
    });
}

#[test]
fn with_no_receive_a_send_fails_after_the_receivers_timer_has_run_once_for_each_retry() {
    under_verbatim(|| {
        for rnr_retry in [0, 3] {
            // Code 20 stands for 10.24 ms.
            let receiver = End::new(Setup { min_rnr_timer: 20, ..Setup::RC });
            let pair =
                Pair::join(End::new(Setup { rnr_retry, min_rnr_timer: 1, ..Setup::RC }), receiver);
            let start = Instant::now();
            pair.a.expect(pair.message(1, 8), IBV_WC_RNR_RETRY_EXC_ERR);
            assert!(start.elapsed() >= Duration::from_millis(8) * rnr_retry.into());
            assert_eq!([pair.a.qp.state(), pair.b.qp.state()], [IBV_QPS_ERR, IBV_QPS_RTS]);
        }
    });
}

#[test]
fn endless_retries_on_the_shortest_timer_resume_in_order_once_receives_are_posted() {
    under_verbatim(|| {
        let pair = Pair::new(Setup { min_rnr_timer: 1, ..Setup::RC });
        let Pair { a, b } = &pair;
        let sent = a.memory.fill(1);
        a.qp.post(pair.message(0, 5000));
        a.qp.post(
            Work::write(1, &[a.memory.sge(0..5000)], b.memory.remote().at(5000)).immediate(1),
        );
        a.qp.post(Work::fetch_add(2, a.memory.sge(8000..8008), b.memory.remote().at(10_000), 1));
        for id in 0..2 {
            a.sends.expect_nothing();
            assert_eq!(b.memory.word(10_000), 0);
            b.receive(id);
            assert_eq!(b.receives.expect_success(id).byte_len, 5000);
            a.sends.expect_success(id);
        }
        a.sends.expect_success(2);
        b.memory.expect(0, &[&sent[..5000], &sent[..5000], &1_u64.to_ne_bytes()].concat());
    });
}

#[test]
fn a_queue_pair_that_waits_for_a_receive_holds_up_no_other() {
    under_verbatim(|| {
        let stuck = Pair::rc();
        let other = Pair::join(stuck.a.sibling(), stuck.b.sibling());
        (0..32).for_each(|id| stuck.a.qp.post(stuck.message(id, 60_000)));
        (100..110).for_each(|id| _ = other.deliver(id, 5000));
    });
}
