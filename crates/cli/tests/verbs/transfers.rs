//! Each operation moves the right bytes and says so.

use verbatim_testkit::*;

const IMMEDIATE: u32 = 0x0102_0304;
const LENGTHS: [usize; 10] = [0, 1, 3, 255, 1023, 1024, 1025, 4096, 4097, 40_001];

fn summary(wc: ibv_wc) -> (u32, u32, Option<u32>) {
    (wc.opcode, wc.byte_len, (wc.wc_flags & IBV_WC_WITH_IMM != 0).then_some(wc.imm_data))
}

#[test]
fn sends_of_every_length_arrive_whole_and_touch_nothing_beyond() {
    under_verbatim(|| {
        for pair in [Pair::rc(), Pair::uc()] {
            for length in LENGTHS {
                let wc = pair.deliver(length as u64, length);
                assert_eq!(summary(wc), (IBV_WC_RECV, length as u32, None));
                assert_eq!(wc.qp_num, pair.b.qp.number());
                pair.b.memory.part(length..length + 64).expect_zeroes();
            }
        }
    });
}

#[test]
fn a_send_carries_immediate_data_on_every_transport() {
    under_verbatim(|| {
        for (pair, header) in [(Pair::rc(), 0), (Pair::uc(), 0), (Pair::ud(), GRH as u32)] {
            pair.b.receive(1);
            let wc = pair.a.complete(pair.message(2, 10).immediate(IMMEDIATE));
            assert_eq!((wc.opcode, wc.qp_num), (IBV_WC_SEND, pair.a.qp.number()));
            let wc = pair.b.receives.expect_success(1);
            assert_eq!(summary(wc), (IBV_WC_RECV, header + 10, Some(IMMEDIATE)));
        }
    });
}

#[test]
fn a_write_lands_in_place_and_consumes_no_receive() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        b.qp.receive(1, &[]);
        for length in LENGTHS {
            let sent = a.memory.part(3..3 + length).fill(length as u64);
            let wc =
                a.complete(Work::write(2, &[a.memory.sge(3..3 + length)], b.memory.remote().at(7)));
            assert_eq!(wc.opcode, IBV_WC_RDMA_WRITE);
            b.memory.expect(0, &[&[0; 7], &sent[..], &[0; 64]].concat());
        }
        b.receives.expect_nothing();
    });
}

#[test]
fn a_write_with_immediate_data_consumes_a_receive_and_leaves_its_buffer_alone() {
    under_verbatim(|| {
        for Pair { a, b } in [Pair::rc(), Pair::uc()] {
            let unused = b.pd.region(16);
            for length in LENGTHS {
                let sent = a.memory.part(0..length).fill(length as u64);
                b.qp.receive(1, &[unused.sge(0..16)]);
                let write = Work::write(2, &[a.memory.sge(0..length)], b.memory.remote());
                assert_eq!(a.complete(write.immediate(IMMEDIATE)).opcode, IBV_WC_RDMA_WRITE);
                let expected = (IBV_WC_RECV_RDMA_WITH_IMM, length as u32, Some(IMMEDIATE));
                assert_eq!(summary(b.receives.expect_success(1)), expected);
                b.memory.expect(0, &sent);
            }
            unused.expect_zeroes();
        }
    });
}

#[test]
fn a_read_fetches_exactly_the_range() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        let contents = b.memory.fill(1);
        for length in LENGTHS {
            let wc =
                a.complete(Work::read(1, &[a.memory.sge(5..5 + length)], b.memory.remote().at(9)));
            assert_eq!((wc.opcode, wc.byte_len), (IBV_WC_RDMA_READ, length as u32));
            a.memory.expect(0, &[&[0; 5], &contents[9..9 + length], &[0; 64]].concat());
        }
    });
}

#[test]
fn empty_reads_and_writes_need_no_valid_key() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        let nowhere = Remote { address: 0, key: 0 };
        b.qp.receive(1, &[]);
        a.complete(Work::write(1, &[], nowhere));
        a.complete(Work::read(2, &[], nowhere));
        a.complete(Work::write(3, &[], nowhere).immediate(IMMEDIATE));
        assert_eq!(b.receives.expect_success(1).imm_data, IMMEDIATE);
    });
}

#[test]
fn fetch_and_add_returns_the_old_value_and_wraps() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        for (add, old) in [(5, 0_u64), (1 << 40, 5), (u64::MAX, (1 << 40) + 5)] {
            let wc =
                a.complete(Work::fetch_add(1, a.memory.sge(0..8), b.memory.remote().at(16), add));
            assert_eq!((wc.opcode, wc.byte_len), (IBV_WC_FETCH_ADD, 8));
            assert_eq!((a.memory.word(0), b.memory.word(16)), (old, old.wrapping_add(add)));
        }
    });
}

#[test]
fn compare_and_swap_swaps_only_on_a_match() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        let big = 0x0102_0304_0506_0708;
        for (compare, swap, old, new) in [(0, big, 0, big), (1, 2, big, big), (big, 3, big, 3)] {
            let wc = a.complete(Work::compare_swap(
                1,
                a.memory.sge(0..8),
                b.memory.remote(),
                compare,
                swap,
            ));
            assert_eq!((wc.opcode, wc.byte_len), (IBV_WC_COMP_SWAP, 8));
            assert_eq!((a.memory.word(0), b.memory.word(0)), (old, new));
        }
    });
}

#[test]
fn lists_gather_and_scatter_in_order_across_regions() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        let (near, far) = (a.pd.region(4000), b.pd.region(4000));
        let (first, second) = (a.memory.fill(1), near.fill(2));
        let gather =
            [a.memory.sge(900..1000), near.sge(1..3001), near.sge(9..9), a.memory.sge(0..7)];
        let message = [&first[900..1000], &second[1..3001], &first[0..7]].concat();

        b.qp.receive(1, &[far.sge(3000..3001), b.memory.sge(10..2010), far.sge(0..2000)]);
        a.complete(Work::send(1, &gather));
        assert_eq!(b.receives.expect_success(1).byte_len, 3107);
        assert_eq!(
            [far.read(3000..3001), b.memory.read(10..2010), far.read(0..1106)].concat(),
            message
        );
        far.part(1106..3000).expect_zeroes();

        a.complete(Work::write(2, &gather, far.remote()));
        far.expect(0, &message);

        let fresh = far.fill(3);
        a.complete(Work::read(3, &gather, far.remote()));
        let scattered = [a.memory.read(900..1000), near.read(1..3001), a.memory.read(0..7)];
        assert_eq!(scattered.concat(), fresh[..3107]);
    });
}

#[test]
fn inline_data_needs_no_key_and_is_copied_before_the_post_returns() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        let loose = Buffer::new(64);
        let sent = loose.fill(1);
        let list = [(0, 20), (20, 44)].map(|(at, length)| ibv_sge {
            addr: loose.address() + at,
            length,
            lkey: 0,
        });
        // With no receive posted, both must be sent again after the buffer has changed.
        a.qp.post(Work::send(1, &list).flagged(IBV_SEND_INLINE));
        a.qp.post(Work::write(2, &list, b.memory.remote().at(64)).flagged(IBV_SEND_INLINE));
        loose.fill(2);
        a.sends.expect_nothing();
        b.receive(1);
        a.sends.expect_success(1);
        a.sends.expect_success(2);
        b.memory.expect(0, &sent.repeat(2));
    });
}

#[test]
fn a_fenced_request_sends_what_the_read_before_it_fetched() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::rc();
        let (list, remote) = ([a.memory.sge(0..30_000)], b.memory.remote());
        for round in 0..10 {
            let contents = b.memory.part(0..30_000).fill(round);
            let echo = Work::write(2, &list, remote.at(30_000)).flagged(IBV_SEND_FENCE);
            a.qp.try_post(&[Work::read(1, &list, remote).unsignalled(), echo]).unwrap();
            a.sends.expect_success(2);
            b.memory.expect(30_000, &contents);
        }
    });
}

#[test]
fn more_reads_and_atomics_than_may_be_in_flight_wait_their_turn() {
    under_verbatim(|| {
        let Pair { a, b } = Pair::new(Setup { reads_in_flight: 1, ..Setup::RC });
        for id in 0..32 {
            let result = a.memory.sge(id * 8..id * 8 + 8);
            a.qp.post(match id % 2 {
                0 => Work::fetch_add(id as u64, result, b.memory.remote(), 1),
                _ => Work::read(id as u64, &[result], b.memory.remote()),
            });
        }
        for id in 0..32 {
            a.sends.expect_success(id);
            assert_eq!(a.memory.word(id as usize * 8), id.div_ceil(2));
        }
    });
}

#[test]
fn messages_of_several_mebibytes_arrive_whole() {
    under_verbatim(|| {
        let length = (3 << 20) + 5;
        let pair = Pair::new(Setup { memory: length, ..Setup::RC });
        pair.deliver(1, length);
        let Pair { a, b } = pair;
        let list = [a.memory.sge(0..length)];
        let written = a.memory.fill(2);
        a.complete(Work::write(2, &list, b.memory.remote()));
        b.memory.expect(0, &written);
        let stored = b.memory.fill(3);
        a.complete(Work::read(3, &list, b.memory.remote()));
        a.memory.expect(0, &stored);
    });
}

#[test]
fn sequence_numbers_wrap_in_the_middle_of_a_message() {
    under_verbatim(|| {
        for (setup, path_mtu) in
            [(Setup::RC, IBV_MTU_256), (Setup::RC, IBV_MTU_1024), (Setup::UC, IBV_MTU_512)]
        {
            let pair = Pair::new(Setup { psn: 0xff_fffe, path_mtu, ..setup });
            pair.deliver(1, 5000);
            pair.deliver(2, 5000);
            let next = (2 * 5000_u32.div_ceil(128 << path_mtu)) - 2;
            assert_eq!([pair.a.qp.query().0.sq_psn, pair.b.qp.query().0.rq_psn], [next; 2]);
        }
    });
}

#[test]
fn a_queue_pair_can_be_connected_to_itself() {
    under_verbatim(|| {
        let end = End::new(Setup::RC);
        end.connect(end.address());
        let sent = end.memory.part(0..3000).fill(1);
        end.qp.receive(1, &[end.memory.sge(3000..6000)]);
        end.complete(Work::send(2, &[end.memory.sge(0..3000)]));
        end.receives.expect_success(1);
        end.memory.expect(3000, &sent);
    });
}
