//! When completion events come, and when they do not.

use verbatim_testkit::*;

#[test]
fn arming_gives_one_event_for_the_next_completion() {
    under_verbatim(|| {
        let pair = Pair::rc();
        let End { channel, receives, .. } = &pair.b;
        pair.deliver(1, 8);
        channel.expect_no_event();
        receives.arm();
        receives.arm();
        channel.expect_no_event();
        pair.deliver(2, 8);
        channel.expect_event(receives);
        pair.deliver(3, 8);
        channel.expect_no_event();
    });
}

#[test]
fn an_event_comes_to_a_program_that_is_not_polling() {
    under_verbatim(|| {
        let pair = Pair::rc();
        for id in 0..100 {
            pair.b.receive(id);
            pair.a.sends.arm();
            pair.b.receives.arm();
            pair.a.qp.post(pair.message(id, 5000));
            for (channel, cq) in
                [(&pair.b.channel, &pair.b.receives), (&pair.a.channel, &pair.a.sends)]
            {
                channel.expect_event(cq);
                assert_eq!(cq.poll(2).iter().map(|wc| wc.wr_id).collect::<Vec<_>>(), [id]);
            }
        }
    });
}

#[test]
fn arming_for_solicited_events_ignores_other_messages() {
    under_verbatim(|| {
        for pair in [Pair::rc(), Pair::uc(), Pair::ud()] {
            pair.b.receives.arm_for_solicited();
            pair.deliver(1, 8);
            pair.b.channel.expect_no_event();
            pair.b.receive(2);
            pair.a.complete(pair.message(2, 8).flagged(IBV_SEND_SOLICITED));
            pair.b.channel.expect_event(&pair.b.receives);
        }
    });
}

#[test]
fn a_long_write_with_immediate_data_can_solicit_an_event() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        a.sends.arm_for_solicited();
        b.receives.arm_for_solicited();
        b.qp.receive(1, &[]);
        let write = Work::write(1, &[a.memory.sge(0..50_000)], b.memory.remote());
        a.complete(write.immediate(7).flagged(IBV_SEND_SOLICITED));
        b.channel.expect_event(&b.receives);
        a.channel.expect_no_event();
    });
}

#[test]
fn a_failed_completion_counts_as_solicited() {
    // rxe wakes only for the solicited bit.
    under_verbatim_only(|| {
        let Pair { b, .. } = Pair::rc();
        b.receive(1);
        b.receives.arm_for_solicited();
        b.qp.set_state(IBV_QPS_ERR);
        b.channel.expect_event(&b.receives);
    });
}

#[test]
fn arming_for_solicited_events_does_not_narrow_an_earlier_request() {
    under_verbatim(|| {
        let pair = Pair::rc();
        pair.b.receives.arm();
        pair.b.receives.arm_for_solicited();
        pair.deliver(1, 8);
        pair.b.channel.expect_event(&pair.b.receives);
    });
}

#[test]
fn events_of_queues_that_share_a_channel_wait_in_order() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        let (there, back) = (Pair { a: a.clone(), b: b.clone() }, Pair { a: b, b: a.clone() });
        for id in 0..2 {
            a.receives.arm();
            back.deliver(id, 8);
            a.sends.arm();
            there.deliver(id, 8);
        }
        for cq in [&a.receives, &a.sends, &a.receives, &a.sends] {
            a.channel.expect_event(cq);
        }
        a.channel.expect_no_event();
    });
}

#[test]
fn destroying_a_queue_withdraws_its_unread_events() {
    under_verbatim(|| {
        let pair = Pair::rc();
        pair.b.receives.arm();
        pair.deliver(1, 8);
        assert!(readable_within(pair.b.channel.fields().fd, PATIENCE));
        pair.b.qp.destroy().unwrap();
        pair.b.receives.destroy().unwrap();
        pair.b.channel.expect_no_event();
    });
}

#[test]
fn destroying_a_queue_waits_until_its_events_are_acknowledged() {
    under_verbatim(|| {
        let pair = Pair::rc();
        let cq = pair.b.receives.clone();
        cq.arm();
        pair.deliver(1, 8);
        assert_eq!(pair.b.channel.try_event(), Ok(cq.raw()));
        pair.b.qp.destroy().unwrap();
        let destroyer = std::thread::spawn(move || cq.destroy());
        std::thread::sleep(GLANCE);
        assert!(!destroyer.is_finished());
        pair.b.receives.acknowledge(1);
        assert_eq!(destroyer.join().unwrap(), Ok(()));
    });
}
