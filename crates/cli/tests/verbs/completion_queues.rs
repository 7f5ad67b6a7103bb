//! Polling, sizing and overrunning completion queues.

use libc::EINVAL;
use verbatim_testkit::*;

/// Leaves a completion for each id in `b`'s receive queue.
fn fill(pair: &Pair, ids: std::ops::Range<u64>) {
    for id in ids {
        pair.b.receive(id);
        pair.a.complete(pair.message(id, 8));
    }
    // A responder may acknowledge a message just before it reports it.
    pair.a.complete(Work::read(0, &[pair.a.memory.sge(0..8)], pair.b.memory.remote()));
}

fn ids(completions: Vec<ibv_wc>) -> Vec<u64> {
    completions.iter().map(|wc| wc.wr_id).collect()
}

#[test]
fn depth_and_vector_must_be_within_the_advertised_limits() {
    under_verbatim(|| {
        let device = Device::open();
        let (deepest, vectors) = (device.attributes().max_cqe, device.fields().num_comp_vectors);
        for (depth, vector) in [(0, 0), (-1, 0), (deepest + 1, 0), (1, vectors), (1, -1)] {
            assert_eq!(device.try_cq(depth, None, vector).err(), Some(EINVAL), "{depth} {vector}");
        }
        for depth in [1, 100, deepest] {
            assert!(device.try_cq(depth, None, vectors - 1).unwrap().fields().cqe >= depth);
        }
    });
}

#[test]
fn polling_gives_the_oldest_first_and_no_more_than_asked() {
    under_verbatim(|| {
        let pair = Pair::rc();
        assert!(pair.b.receives.poll(4).is_empty());
        fill(&pair, 0..5);
        assert!(pair.b.receives.poll(0).is_empty());
        assert_eq!(ids(pair.b.receives.poll(2)), [0, 1]);
        assert_eq!(ids(pair.b.receives.poll(16)), [2, 3, 4]);
    });
}

#[test]
fn resizing_keeps_what_is_queued_and_refuses_to_lose_any() {
    under_verbatim(|| {
        let pair = Pair::new(Setup { cq_depth: 8, ..Setup::RC });
        let cq = &pair.b.receives;
        fill(&pair, 0..6);
        assert_eq!(ids(cq.poll(3)), [0, 1, 2]);
        fill(&pair, 6..10);
        for depth in [0, 2, pair.b.device.attributes().max_cqe + 1] {
            assert_eq!(cq.resize(depth), Err(EINVAL), "depth {depth}");
        }
        cq.resize(100).unwrap();
        assert!(cq.fields().cqe >= 100);
        fill(&pair, 10..100);
        assert_eq!(ids(cq.poll(200)), Vec::from_iter(3..100));
        cq.resize(2).unwrap();
        pair.deliver(100, 8);
    });
}

#[test]
fn a_queue_holds_as_many_as_it_reports_and_one_more_raises_an_event() {
    under_verbatim(|| {
        let pair = Pair::join(End::new(Setup::RC), End::new(Setup { cq_depth: 4, ..Setup::RC }));
        fill(&pair, 0..pair.b.receives.fields().cqe as u64);
        pair.b.device.expect_no_event();
        pair.b.receive(99);
        pair.a.qp.post(pair.message(99, 8));
        pair.b.device.expect_event(IBV_EVENT_CQ_ERR, &pair.b.receives);
    });
}

#[test]
fn one_queue_serves_both_directions_of_several_queue_pairs() {
    under_verbatim(|| {
        let end = End::new(Setup::RC);
        let end = End { receives: end.sends.clone(), ..end };
        let pair = Pair::join(end.sibling(), end.sibling());
        pair.b.receive(1);
        pair.a.qp.post(pair.message(2, 0));
        let mut found =
            [(); 2].map(|()| end.sends.wait()).map(|wc| (wc.wr_id, wc.qp_num, wc.opcode));
        found.sort();
        let (sender, receiver) = (pair.a.qp.number(), pair.b.qp.number());
        assert_eq!(found, [(1, receiver, IBV_WC_RECV), (2, sender, IBV_WC_SEND)]);
    });
}
