//! Every object may be used from several threads at once.

use std::thread::scope;

use verbatim_testkit::*;

const THREADS: u64 = 4;

#[test]
fn threads_that_share_a_queue_pair_lose_and_repeat_nothing() {
    under_verbatim(|| {
        const EACH: u64 = 300;
        let Pair { a, b } = Pair::rc();
        let work = |thread: u64| {
            let ids = thread * EACH..(thread + 1) * EACH;
            let completed = ids.map(|id| {
                let result = a.memory.sge(id as usize * 8..id as usize * 8 + 8);
                a.qp.post(Work::fetch_add(id, result, b.memory.remote(), 1));
                let wc = a.sends.wait();
                assert_eq!(wc.status, IBV_WC_SUCCESS);
                a.memory.word(wc.wr_id as usize * 8)
            });
            completed.collect::<Vec<_>>()
        };
        let mut seen: Vec<u64> = scope(|scope| {
            let threads: Vec<_> = (0..THREADS).map(|n| scope.spawn(move || work(n))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        seen.sort();
        assert_eq!(seen, Vec::from_iter(0..THREADS * EACH));
    });
}

#[test]
fn threads_create_use_and_destroy_objects_side_by_side() {
    under_verbatim(|| {
        let churn = || {
            for id in 0..20 {
                let pair = Pair::rc();
                pair.deliver(id, 20_000);
                pair.a.close();
                pair.b.close();
            }
        };
        scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(churn)));
    });
}
