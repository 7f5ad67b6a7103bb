//! The line on standard error that says why something failed.

use libc::EINVAL;
use verbatim_testkit::*;

use crate::retries::send_in_vain;

/// Checks that `body` draws a line with all of `words`, and at most one more from a peer.
#[track_caller]
fn assert_explained(words: &[&str], body: impl FnOnce()) {
    if !on_system() {
        let lines = Run::new().explanations(body);
        let telling = lines.iter().filter(|line| words.iter().all(|word| line.contains(word)));
        assert!(telling.count() == 1 && lines.len() <= 2, "{words:?} in {lines:#?}");
    }
}

#[track_caller]
fn assert_silent(run: Run, body: impl FnOnce()) {
    if !on_system() {
        assert_eq!(run.explanations(body), [""; 0]);
    }
}

fn refuse_rtr(spoil: fn(&mut ibv_qp_attr, &mut u32)) {
    let end = End::new(Setup::RC);
    let mut attr = ibv_qp_attr { qp_state: IBV_QPS_RTR, ..end.attr_for(end.address()) };
    end.qp.advance_to(IBV_QPS_INIT, attr);
    let mut mask = required_mask(IBV_QPT_RC, IBV_QPS_RTR);
    spoil(&mut attr, &mut mask);
    assert_eq!(end.qp.modify(attr, mask), Err(EINVAL));
}

fn forget_the_gid() {
    refuse_rtr(|attr, _| attr.ah_attr.is_global = 0);
}

#[test]
fn a_path_with_no_gid_is_told_that_roce_needs_one() {
    assert_explained(&["ibv_modify_qp", "is_global", "GID"], forget_the_gid);
}

#[test]
fn a_mask_bit_that_is_not_allowed_is_named() {
    assert_explained(&["ibv_modify_qp", "IBV_QP_SQ_PSN"], || {
        refuse_rtr(|_, mask| *mask |= IBV_QP_SQ_PSN)
    });
}

#[test]
fn a_mask_bit_that_is_missing_is_named() {
    assert_explained(&["ibv_modify_qp", "IBV_QP_DEST_QPN"], || {
        refuse_rtr(|_, mask| *mask &= !IBV_QP_DEST_QPN)
    });
}

#[test]
fn a_value_out_of_range_is_named() {
    assert_explained(&["ibv_modify_qp", "path_mtu"], || refuse_rtr(|attr, _| attr.path_mtu = 1024));
}

#[test]
fn a_refused_registration_names_the_missing_right() {
    assert_explained(&["ibv_reg_mr", "IBV_ACCESS_LOCAL_WRITE"], || {
        assert!(Device::open().pd().register(Buffer::new(8), IBV_ACCESS_REMOTE_WRITE).is_err());
    });
}

#[test]
fn a_refused_post_names_the_limit() {
    assert_explained(&["ibv_post_send", "max_inline_data"], || {
        let pair = Pair::rc();
        assert!(pair.a.qp.try_post(&[pair.message(1, 50_000).flagged(IBV_SEND_INLINE)]).is_err());
    });
}

#[test]
fn a_key_of_another_protection_domain_is_called_that() {
    assert_explained(&["protection domain"], || {
        let Pair { a, .. } = Pair::rc();
        a.expect(Work::send(1, &[a.device.pd().region(8).sge(0..8)]), IBV_WC_LOC_PROT_ERR);
    });
}

/// The wire does not name a packet's sender, so a receiver with no connection to it cannot send it
/// the reason. It gets a list of suspects.
pub fn peers_word(reason: &str) -> &str {
    if on_the_wire() { "in RTR or RTS, and can get UDP port 4791" } else { reason }
}

#[test]
fn exhausted_retries_say_that_the_queue_pair_does_not_exist() {
    assert_explained(&[peers_word("no queue pair")], || {
        send_in_vain(|_, peer| peer.qp.destroy().unwrap())
    });
}

#[test]
fn exhausted_retries_say_that_the_peer_is_not_ready() {
    assert_explained(&[peers_word("not ready")], || {
        send_in_vain(|_, peer| peer.qp.set_state(IBV_QPS_RESET))
    });
}

#[test]
fn exhausted_retries_say_that_the_sequence_numbers_differ() {
    assert_explained(&["wrong PSN"], || send_in_vain(|attr, _| attr.sq_psn += 100));
}

#[test]
fn exhausted_retries_say_that_the_process_is_gone() {
    assert_explained(&["process", "gone"], || {
        let (end, peer, child) = crate::processes::idle_peer(Setup::IMPATIENT, |_, _| {});
        child.kill();
        end.expect(Work::write(1, &[], peer.memory), IBV_WC_RETRY_EXC_ERR);
    });
}

#[test]
fn a_source_gid_that_the_peer_does_not_expect_names_both_and_the_index_that_would_work() {
    if on_system() {
        return;
    }
    let lines = Run::new().isolated().explanations(|| {
        add_loopback_address("192.0.2.1");
        send_in_vain(|attr, _| attr.ah_attr.grh.sgid_index = 1);
    });
    let words = ["192.0.2.1", "127.0.0.1", "sender's grh.sgid_index to 0"];
    assert!(lines.iter().any(|line| words.iter().all(|word| line.contains(word))), "{lines:#?}");
}

#[test]
fn a_mistake_made_again_and_again_is_explained_only_a_few_times() {
    if !on_system() {
        let lines = Run::new().explanations(|| (0..100).for_each(|_| forget_the_gid()));
        assert!((1..=20).contains(&lines.len()), "{lines:#?}");
    }
}

#[test]
fn quiet_turns_explanations_off() {
    assert_silent(Run::new().options(["--quiet"]), forget_the_gid);
}

#[test]
fn a_correct_program_hears_nothing_even_as_it_shuts_down() {
    assert_silent(Run::new(), || {
        let pair = Pair::rc();
        pair.deliver(1, 5000);
        pair.b.receive(2);
        pair.b.qp.set_state(IBV_QPS_ERR);
        pair.b.receives.expect(2, IBV_WC_WR_FLUSH_ERR);
        pair.a.close();
        pair.b.close();
    });
}

#[test]
fn probing_for_the_inline_limit_finds_one_that_works_and_makes_no_noise() {
    assert_silent(Run::new(), || {
        let end = End::new(Setup::RC);
        let cap = |max_inline_data| ibv_qp_cap { max_inline_data, ..Setup::RC.cap };
        let fits = |&size: &u32| {
            let created = end.pd.qp(&mut ibv_qp_init_attr { cap: cap(size), ..end.init_attr() });
            created.inspect_err(|&error| assert_eq!(error, EINVAL)).is_ok()
        };
        let sizes = Vec::from_iter(0..=60_000);
        let limit = sizes[sizes.partition_point(fits) - 1];
        assert!((64..60_000).contains(&limit));

        let pair = Pair::new(Setup { cap: cap(limit), ..Setup::RC });
        let sent = pair.a.memory.part(0..limit as usize).fill(1);
        pair.b.receive(1);
        pair.a.complete(pair.message(1, sent.len()).flagged(IBV_SEND_INLINE));
        pair.b.receives.expect_success(1);
        pair.b.memory.expect(0, &sent);
    });
}

#[test]
fn destroying_what_is_in_use_is_explained_when_the_program_fails() {
    // The harness's own status counts as a failure.
    assert_explained(&["ibv_destroy_cq", "still used"], || {
        assert_eq!(End::new(Setup::RC).sends.destroy(), Err(libc::EBUSY));
    });
}
