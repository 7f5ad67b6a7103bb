//! The queue pair state machine and its attribute masks.

use libc::EINVAL;
use verbatim_testkit::*;

const KINDS: [Setup; 3] = [Setup::RC, Setup::UC, Setup::UD];
const STEPS: [u32; 3] = [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS];

/// An end brought to `state`, and the attributes that connect it to itself.
fn end_in(setup: Setup, state: u32) -> (End, ibv_qp_attr) {
    let end = End::new(setup);
    let attr = end.attr_for(end.address());
    end.qp.advance_to(state, attr);
    (end, attr)
}

fn bits(mask: u32) -> impl Iterator<Item = u32> {
    (0..32).map(|shift| 1 << shift).filter(move |bit| mask & bit != 0)
}

/// What a step may carry besides what it requires, leaving alternate paths aside.
fn optional_mask(kind: u32, state: u32) -> u32 {
    let rights = if kind == IBV_QPT_UD { IBV_QP_QKEY } else { IBV_QP_ACCESS_FLAGS };
    match (state, kind) {
        (IBV_QPS_RTR, _) => rights | IBV_QP_PKEY_INDEX,
        (IBV_QPS_RTS, IBV_QPT_RC) => rights | IBV_QP_CUR_STATE | IBV_QP_MIN_RNR_TIMER,
        (IBV_QPS_RTS, _) => rights | IBV_QP_CUR_STATE,
        _ => 0,
    }
}

#[test]
fn each_step_needs_every_required_bit_and_takes_only_the_optional_ones_besides() {
    under_verbatim(|| {
        for (setup, qp_state) in KINDS.into_iter().flat_map(|setup| STEPS.map(|step| (setup, step)))
        {
            let (End { qp, .. }, attr) = end_in(setup, qp_state - 1);
            let attr = ibv_qp_attr { qp_state, cur_qp_state: qp_state - 1, ..attr };
            let required = required_mask(setup.kind, qp_state);
            let allowed = required | optional_mask(setup.kind, qp_state);
            let known = ((IBV_QP_DEST_QPN << 1) - 1) & !(IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
            for bit in bits((required & !IBV_QP_STATE) | (known & !allowed)) {
                let case = format!("type {}, state {qp_state}, bit {bit:#x}", setup.kind);
                assert_eq!(qp.modify(attr, required ^ bit), Err(EINVAL), "{case}");
                assert_eq!(qp.state(), qp_state - 1, "{case}");
            }
            assert_eq!(qp.modify(attr, allowed), Ok(()));
            assert_eq!([qp.fields().state, qp.state()], [qp_state; 2]);
        }
    });
}

#[test]
fn reserved_mask_bits_are_refused() {
    // Linux gives EOPNOTSUPP for some, before it looks at the transition.
    under_verbatim_only(|| {
        let (end, attr) = end_in(Setup::RC, IBV_QPS_INIT);
        for bit in bits(!((IBV_QP_DEST_QPN << 1) - 1) & !IBV_QP_RATE_LIMIT) {
            assert_eq!(end.qp.modify(attr, bit), Err(EINVAL), "bit {bit:#x}");
        }
    });
}

#[test]
fn states_cannot_be_skipped_or_retraced() {
    under_verbatim(|| {
        let illegal: [(u32, &[u32]); 5] = [
            (IBV_QPS_RESET, &[IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_SQE]),
            (IBV_QPS_INIT, &[IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_SQE]),
            (IBV_QPS_RTR, &[IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_SQD, IBV_QPS_SQE]),
            (IBV_QPS_RTS, &[IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_SQE, IBV_QPS_UNKNOWN, 99]),
            (IBV_QPS_ERR, &[IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD]),
        ];
        for (setup, (from, targets)) in
            KINDS.into_iter().flat_map(|setup| illegal.map(|row| (setup, row)))
        {
            let (end, attr) = end_in(setup, if from == IBV_QPS_ERR { IBV_QPS_INIT } else { from });
            if from == IBV_QPS_ERR {
                end.qp.set_state(from);
            }
            for &to in targets {
                assert_eq!(end.qp.enter(to, attr), Err(EINVAL), "from {from} to {to}");
                assert_eq!(end.qp.state(), from);
            }
        }
    });
}

#[test]
fn every_state_after_reset_leads_to_error_and_to_reset() {
    under_verbatim(|| {
        for (setup, from) in KINDS.into_iter().flat_map(|setup| STEPS.map(|step| (setup, step))) {
            let (end, attr) = end_in(setup, from);
            for state in [IBV_QPS_ERR, IBV_QPS_ERR, IBV_QPS_RESET, IBV_QPS_RESET] {
                end.qp.set_state(state);
                assert_eq!(end.qp.state(), state);
            }
            end.qp.advance_to(from, attr);
            end.qp.set_state(IBV_QPS_RESET);
            assert_eq!(end.qp.state(), IBV_QPS_RESET);
        }
    });
}

#[test]
fn values_out_of_range_are_refused_and_change_nothing() {
    under_verbatim(|| {
        type Spoil = fn(&mut ibv_qp_attr);
        let cases: [(u32, Spoil); 9] = [
            (IBV_QPS_INIT, |attr| attr.port_num = 0),
            (IBV_QPS_INIT, |attr| attr.port_num = 2),
            (IBV_QPS_RTR, |attr| attr.path_mtu = IBV_MTU_4096 + 1),
            (IBV_QPS_RTR, |attr| attr.ah_attr.is_global = 0),
            (IBV_QPS_RTR, |attr| attr.ah_attr.port_num = 2),
            (IBV_QPS_RTS, |attr| attr.timeout = 32),
            (IBV_QPS_RTS, |attr| attr.max_rd_atomic = 255),
            // rxe does not check these two.
            (IBV_QPS_RTR, |attr| attr.max_dest_rd_atomic = 255),
            (IBV_QPS_INIT, |attr| attr.pkey_index = 999),
        ];
        for (index, (state, spoil)) in
            cases.into_iter().enumerate().take(if on_system() { 7 } else { 9 })
        {
            let (end, good) = end_in(Setup::RC, state - 1);
            let mut bad = good;
            spoil(&mut bad);
            assert_eq!(end.qp.enter(state, bad), Err(EINVAL), "case {index}");
            assert_eq!(end.qp.state(), state - 1);
            assert_eq!(end.qp.enter(state, good), Ok(()));
        }
    });
}

#[test]
fn a_query_gives_back_what_was_set() {
    under_verbatim(|| {
        let setup =
            Setup { timeout: 17, retry_cnt: 5, rnr_retry: 6, signal_all: true, ..Setup::RC };
        let (end, given) = end_in(setup, IBV_QPS_RTS);
        let (found, init) = end.qp.query();
        let summary = |attr: ibv_qp_attr| {
            let (path, grh) = (attr.ah_attr, attr.ah_attr.grh);
            (
                [attr.path_mtu, attr.rq_psn, attr.sq_psn, attr.dest_qp_num, attr.qp_access_flags],
                [attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer, attr.port_num],
                [attr.max_rd_atomic, attr.max_dest_rd_atomic],
                (gid_bytes(grh.dgid), grh.sgid_index, grh.hop_limit, path.is_global, path.port_num),
            )
        };
        assert_eq!(summary(found), summary(given));
        assert_eq!(init.sq_sig_all, 1);
        assert_eq!(end_in(Setup::UD, IBV_QPS_INIT).0.qp.query().0.qkey, QKEY);
    });
}

#[test]
fn attributes_outside_the_mask_may_hold_rubbish() {
    under_verbatim(|| {
        let pair = Pair { a: End::new(Setup::UC), b: End::new(Setup::UC) };
        // SAFETY: the struct holds only integers.
        let rubbish: ibv_qp_attr =
            unsafe { std::mem::transmute([0xa5_u8; size_of::<ibv_qp_attr>()]) };
        for (end, peer) in [(&pair.a, &pair.b), (&pair.b, &pair.a)] {
            let ibv_qp_attr { port_num, qp_access_flags, ah_attr, path_mtu, dest_qp_num, .. } =
                end.attr_for(peer.address());
            let init = ibv_qp_attr { port_num, qp_access_flags, pkey_index: 0, ..rubbish };
            let rtr = ibv_qp_attr { ah_attr, path_mtu, dest_qp_num, rq_psn: 5, ..rubbish };
            for (state, attr) in
                STEPS.into_iter().zip([init, rtr, ibv_qp_attr { sq_psn: 5, ..rubbish }])
            {
                end.qp.enter(state, attr).unwrap();
            }
        }
        pair.deliver(1, 3000);
    });
}

#[test]
fn sends_are_refused_until_ready_to_send_and_receives_only_in_reset() {
    // rxe's library leaves `bad_wr` unset.
    under_verbatim_only(|| {
        for state in [IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR] {
            let (end, _) = end_in(Setup::RC, state);
            assert_eq!(end.qp.try_post(&[Work::send(1, &[])]), Err((0, EINVAL)));
            let expected = if state == IBV_QPS_RESET { Err((0, EINVAL)) } else { Ok(()) };
            assert_eq!(end.qp.try_receive(&[(1, &[])]), expected);
        }
    });
}

#[test]
fn a_queue_pair_that_is_only_ready_to_receive_answers_requests() {
    under_verbatim(|| {
        let pair = Pair { a: End::new(Setup::RC), b: End::new(Setup::RC) };
        pair.a.connect(pair.b.address());
        pair.b.qp.advance_to(IBV_QPS_RTR, pair.b.attr_for(pair.a.address()));
        pair.deliver(1, 100);
        pair.deliver(2, 100);
        // rxe does not report the first packet.
        if !on_system() {
            pair.b.device.expect_event(IBV_EVENT_COMM_EST, &pair.b.qp);
        }
        pair.b.device.expect_no_event();
    });
}

#[test]
fn reset_removes_the_queue_pairs_own_completions_as_cards_do() {
    under_verbatim_only(|| {
        let Pair { a, .. } = Pair::rc();
        let other = a.sibling();
        other.connect(a.address());
        for (id, end) in [(1, &a), (2, &other)] {
            end.receive(id);
            end.qp.set_state(IBV_QPS_ERR);
        }
        a.qp.set_state(IBV_QPS_RESET);
        a.receives.expect(2, IBV_WC_WR_FLUSH_ERR);
        a.receives.expect_nothing();
    });
}

#[test]
fn reset_discards_posted_work_and_allows_a_new_connection() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        a.receive(1);
        a.qp.post(Work::send(2, &[]));
        a.qp.set_state(IBV_QPS_RESET);
        a.sends.expect_nothing();
        a.receives.expect_nothing();
        let pair = Pair::join(b.sibling(), a);
        pair.deliver(3, 100);
        Pair { a: pair.b, b: pair.a }.deliver(4, 100);
    });
}

#[test]
fn draining_reports_when_it_is_done_and_holds_new_sends_until_resumed() {
    under_verbatim(|| {
        let pair = Pair::rc();
        pair.deliver(1, 100);
        let drain =
            ibv_qp_attr { qp_state: IBV_QPS_SQD, en_sqd_async_notify: 1, ..Default::default() };
        pair.a.qp.modify(drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY).unwrap();
        pair.b.receive(2);
        pair.a.qp.post(pair.message(2, 100));
        pair.a.device.expect_event(IBV_EVENT_SQ_DRAINED, &pair.a.qp);
        assert_eq!((pair.a.qp.state(), pair.a.qp.query().0.sq_draining), (IBV_QPS_SQD, 0));
        pair.b.receives.expect_nothing();
        pair.a.qp.set_state(IBV_QPS_RTS);
        pair.a.qp.post(Work::write(3, &[], pair.b.memory.remote()));
        pair.b.receives.expect_success(2);
        pair.a.sends.expect_success(2);
    });
}
