//! The `ibv_wr_*` and `ibv_start_poll` calls.

use std::time::SystemTime;

use libc::{EINVAL, ENOENT, ENOMEM, EOPNOTSUPP};
use verbatim_testkit::*;

fn extended_pair(setup: Setup) -> Pair {
    Pair::join(End::new(setup).with_operations(IBV_QP_EX_WITH_SEND).unwrap(), End::new(setup))
}

fn write(pair: &Pair, id: u64, range: std::ops::Range<usize>) {
    let to = pair.b.memory.remote().at(range.start);
    call!(pair.a.qp.next(id), wr_rdma_write(to.key, to.address));
    pair.a.qp.set_sge(pair.a.memory.sge(range));
}

#[test]
fn only_a_queue_pair_made_for_them_has_the_calls_and_only_for_its_operations() {
    under_verbatim_only(|| {
        let datagrams = End::new(Setup::UD);
        assert!(datagrams.qp.extended().is_null());
        assert_eq!(datagrams.with_operations(IBV_QP_EX_WITH_RDMA_WRITE).err(), Some(EOPNOTSUPP));
        assert_eq!(End::new(Setup::RC).with_operations(IBV_QP_EX_WITH_TSO).err(), Some(EOPNOTSUPP));
    });
}

#[test]
fn an_aborted_or_refused_batch_posts_nothing() {
    under_verbatim_only(|| {
        let pair = extended_pair(Setup::RC);
        let (qp, bytes) = (&pair.a.qp, pair.a.memory.fill(1));
        call!(qp.extended(), wr_start());
        write(&pair, 1, 0..3000);
        call!(qp.extended(), wr_abort());
        let short_atomic = qp.batch(|qp| {
            write(&pair, 2, 0..3000);
            call!(qp.next(3), wr_atomic_fetch_add(0, 0, 1));
            qp.set_sge(pair.a.memory.sge(0..4));
        });
        assert_eq!(short_atomic, Err(EINVAL));
        assert_eq!(qp.batch(|_| (0..65).for_each(|id| write(&pair, id, 0..8))), Err(ENOMEM));
        assert_eq!(qp.batch(|qp| qp.set_sge(pair.a.memory.sge(0..4))), Err(EINVAL));
        pair.a.sends.expect_nothing();
        pair.b.memory.expect_zeroes();

        qp.batch(|_| (0..64).for_each(|id| write(&pair, id, 0..3000))).unwrap();
        (0..64)
            .for_each(|id| assert_eq!(pair.a.sends.expect_success(id).opcode, IBV_WC_RDMA_WRITE));
        pair.b.memory.expect(0, &bytes[..3000]);
    });
}

#[test]
fn lists_and_inline_data_are_taken_when_they_are_set() {
    under_verbatim_only(|| {
        let Pair { a, b } = extended_pair(Setup::RC);
        let (bytes, mut text) = (a.memory.fill(1), *b"abcdef");
        b.qp.receive(1, &[b.memory.sge(0..100)]);
        b.qp.receive(2, &[b.memory.sge(100..200)]);
        let posted = a.qp.batch(|qp| {
            let mut list = [a.memory.sge(10..20), a.memory.sge(0..5)];
            call!(qp.next(1), wr_send());
            call!(qp.extended(), wr_set_sge_list(2, list.as_ptr()));
            list.fill(ibv_sge::default());
            let start = text.as_mut_ptr();
            let pieces =
                [3, 0].map(|at| ibv_data_buf { addr: start.wrapping_add(at).cast(), length: 3 });
            call!(qp.next(2), wr_send());
            call!(qp.extended(), wr_set_inline_data_list(2, pieces.as_ptr()));
            text.fill(0);
            // Other calls are allowed meanwhile.
            assert!(b.receives.poll(1).is_empty());
        });
        posted.unwrap();
        assert_eq!([1, 2].map(|id| b.receives.expect_success(id).byte_len), [15, 6]);
        b.memory.expect(0, &[&bytes[10..20], &bytes[..5]].concat());
        b.memory.expect(100, b"defabc");
    });
}

#[test]
fn threads_can_share_a_queue_pair() {
    under_verbatim_only(|| {
        let pair = extended_pair(Setup::RC);
        let word = pair.b.memory.remote();
        let add = |qp: &Qp| {
            call!(qp.next(0), wr_atomic_fetch_add(word.key, word.address, 1));
            qp.set_sge(pair.a.memory.sge(0..8));
        };
        let work = || {
            for _ in 0..1000 {
                pair.a.qp.batch(add).unwrap();
                pair.a.sends.expect_success(0);
            }
        };
        std::thread::scope(|scope| drop([(); 3].map(|()| scope.spawn(work))));
        assert_eq!(pair.b.memory.word(0), 3000);
    });
}

#[test]
fn an_atomic_write_stores_an_aligned_word_and_refuses_another() {
    under_verbatim_only(|| {
        let Pair { a, b } = extended_pair(Setup::RC);
        for (offset, status) in [(8, IBV_WC_SUCCESS), (20, IBV_WC_REM_INV_REQ_ERR)] {
            let (to, word) = (b.memory.remote().at(offset), b"12345678".as_ptr().cast());
            a.qp.batch(|qp| call!(qp.next(1), wr_atomic_write(to.key, to.address, word))).unwrap();
            assert_eq!(a.sends.expect(1, status).opcode, IBV_WC_ATOMIC_WRITE);
        }
        b.memory.expect(0, &[[0; 8], *b"12345678", [0; 8], [0; 8]].concat());
    });
}

#[test]
fn a_flush_needs_its_own_right_and_a_range_within_the_region() {
    under_verbatim_only(|| {
        let flushable = FULL_ACCESS | IBV_ACCESS_FLUSH_GLOBAL;
        for (access, length, level, status) in [
            (flushable, 4096, IBV_FLUSH_RANGE, IBV_WC_SUCCESS),
            (flushable, 4097, IBV_FLUSH_MR, IBV_WC_SUCCESS),
            (flushable, 4097, IBV_FLUSH_RANGE, IBV_WC_REM_ACCESS_ERR),
            (FULL_ACCESS, 8, IBV_FLUSH_MR, IBV_WC_REM_ACCESS_ERR),
        ] {
            let Pair { a, b } = extended_pair(Setup { access: flushable, ..Setup::RC });
            let at = b.pd.register(Buffer::new(4096), access).unwrap().remote();
            // SAFETY: the struct has grown by this call, which gets a live queue pair.
            let flush = |qp: &Qp| unsafe {
                let call = (*qp.extended().cast::<ibv_qp_ex_with_flush>()).wr_flush.unwrap();
                call(qp.next(1), at.key, at.address, length, IBV_FLUSH_GLOBAL, level);
            };
            a.qp.batch(flush).unwrap();
            assert_eq!(a.sends.expect(1, status).opcode, IBV_WC_FLUSH);
        }
        let persistent = Device::open().pd().register(Buffer::new(8), IBV_ACCESS_FLUSH_PERSISTENT);
        assert_eq!(persistent.err(), Some(EOPNOTSUPP));
    });
}

#[test]
fn a_completion_bears_the_time_when_it_came_and_not_when_it_was_polled() {
    under_verbatim_only(|| {
        let plain = End::new(Setup::RC);
        let times =
            IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
        let receives = plain.device.extended_cq(IBV_WC_STANDARD_FLAGS | times).unwrap();
        let pair = Pair::join(End::new(Setup::RC), End { receives, ..plain }.sibling());
        let clock = || {
            let mut values =
                ibv_values_ex { comp_mask: IBV_VALUES_MASK_RAW_CLOCK, ..Default::default() };
            // SAFETY: the context is open.
            let status =
                unsafe { loader::ibv_query_rt_values_ex(pair.b.device.raw(), &mut values) };
            assert_eq!(status, 0);
            values.raw_clock.tv_nsec as u64
        };
        let spans = [0, 1, 2].map(|id| {
            let before = clock();
            pair.b.receive(id);
            pair.a.complete(pair.message(id, 10 + id as usize));
            before..=clock()
        });

        // The plain call works on the same queue.
        pair.b.receives.expect_success(0);
        let (cq, mut attr) =
            (pair.b.receives.raw().cast::<ibv_cq_ex>(), ibv_poll_cq_attr::default());
        assert_eq!(call!(cq, start_poll(&mut attr)), 0);
        for (id, next) in [(1, 0), (2, ENOENT)] {
            // SAFETY: the queue is live.
            assert_eq!(unsafe { ((*cq).wr_id, (*cq).status) }, (id, IBV_WC_SUCCESS));
            assert_eq!(
                (call!(cq, read_opcode()), call!(cq, read_byte_len())),
                (IBV_WC_RECV, 10 + id as u32)
            );
            assert!(spans[id as usize].contains(&call!(cq, read_completion_ts())));
            let wall = call!(cq, read_completion_wallclock_ns());
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
            assert!(now.abs_diff(wall.into()) < PATIENCE.as_nanos());
            assert_eq!(call!(cq, next_poll()), next);
        }
        call!(cq, end_poll());
        assert_eq!([(); 2].map(|()| call!(cq, start_poll(&mut attr))), [ENOENT; 2]);
    });
}
