//! Two processes, of which one may be idle, stopped or dead.

use std::time::Duration;

use verbatim_testkit::*;

const LARGE: Setup = Setup { memory: 1 << 20, ..Setup::RC };

/// Connects to a child that then makes no verbs call until the line says so, and runs `after`.
pub fn idle_peer(setup: Setup, after: impl FnOnce(End, &Line)) -> (End, Address, Child) {
    let child = Child::fork(|line| {
        let (end, _) = End::across(line, setup);
        line.meet();
        after(end, line);
    });
    let (end, peer) = End::across(&child.line, setup);
    (end, peer, child)
}

/// Waits for the next completion event if there is no completion yet, as a program that never
/// spins does.
fn sleep_until_completion(end: &End, cq: &Cq) -> ibv_wc {
    loop {
        cq.arm();
        if let Some(wc) = cq.poll(1).pop() {
            return wc;
        }
        end.channel.expect_event(cq);
    }
}

#[test]
fn writes_reads_and_atomics_complete_while_the_target_makes_no_call() {
    under_verbatim(|| {
        let length = LARGE.memory - 8;
        let (end, peer, child) = idle_peer(LARGE, |end, _| {
            end.memory.expect(0, &[&7_u64.to_ne_bytes()[..], &pattern(1, length)].concat());
        });
        let sent = end.memory.part(0..length).fill(1);
        end.complete(Work::write(1, &[end.memory.sge(0..length)], peer.memory.at(8)));
        end.complete(Work::fetch_add(2, end.memory.sge(0..8), peer.memory, 5));
        end.complete(Work::compare_swap(3, end.memory.sge(0..8), peer.memory, 5, 7));
        end.complete(Work::read(4, &[end.memory.sge(0..LARGE.memory)], peer.memory));
        end.memory.expect(0, &[&7_u64.to_ne_bytes()[..], &sent].concat());
        child.line.meet();
        child.join();
    });
}

#[test]
fn a_write_goes_out_while_its_sender_makes_no_further_call() {
    under_verbatim(|| {
        let last = LARGE.memory - 1;
        let (end, peer, child) = idle_peer(LARGE, |end, line| {
            for round in 1..20 {
                let expected = [pattern(round.into(), last), vec![round]].concat();
                // Programs poll the last byte, so all others must be there before it.
                while end.memory.read(last..last + 1) != [round] {
                    std::thread::yield_now();
                }
                assert!(end.memory.contents() == expected, "round {round}");
                line.meet();
            }
        });
        child.line.meet();
        for round in 1..20 {
            end.memory.fill(round.into());
            end.memory.write(last, &[round]);
            end.qp.post(Work::write(1, &[end.memory.sge(0..LARGE.memory)], peer.memory));
            child.line.meet();
            end.sends.expect_success(1);
        }
        child.join();
    });
}

#[test]
fn two_sleeping_processes_wake_each_other_on_every_transport() {
    under_verbatim(|| {
        for setup in [Setup::RC, Setup::UC, Setup::UD] {
            let play = |line: &Line, serves: bool| {
                let (end, peer) = End::across(line, setup);
                let ball = end.addressed(Work::send(0, &[]), peer);
                end.receive(0);
                line.meet();
                for id in 0..200 {
                    if serves {
                        end.complete(ball.clone());
                    }
                    let wc = sleep_until_completion(&end, &end.receives);
                    assert_eq!((wc.wr_id, wc.status), (id, IBV_WC_SUCCESS));
                    end.receive(id + 1);
                    if !serves {
                        end.complete(ball.clone());
                    }
                }
                line.meet();
            };
            let child = Child::fork(|line| play(line, false));
            play(&child.line, true);
            child.join();
        }
    });
}

#[test]
fn atomics_from_several_processes_on_one_word_all_count() {
    under_verbatim(|| {
        let children = [(); 3].map(|()| {
            Child::fork(|line| {
                let (end, peer) = End::across(line, Setup::RC);
                line.meet();
                (0..300).for_each(|id| {
                    _ = end.complete(Work::fetch_add(id, end.memory.sge(0..8), peer.memory, 1))
                });
            })
        });
        let target = End::new(Setup::RC);
        children.iter().for_each(|child| _ = target.sibling().connect_across(&child.line));
        children.iter().for_each(|child| child.line.meet());
        children.into_iter().for_each(Child::join);
        assert_eq!(target.memory.word(0), 900);
    });
}

#[test]
fn a_request_that_the_peer_must_refuse_changes_none_of_its_memory() {
    under_verbatim(|| {
        for (offset, key_flip) in [(1, 0), (0, 1)] {
            let (end, peer, child) = idle_peer(LARGE, |end, _| end.memory.expect_zeroes());
            end.memory.fill(1);
            // A request that succeeds comes first, so that any faster path is open.
            end.complete(Work::read(1, &[end.memory.sge(0..100_000)], peer.memory));
            let place = Remote { key: peer.memory.key ^ key_flip, ..peer.memory.at(offset) };
            end.expect(
                Work::write(2, &[end.memory.sge(0..LARGE.memory)], place),
                IBV_WC_REM_ACCESS_ERR,
            );
            child.line.meet();
            child.join();
        }
    });
}

/// Keeps `end`'s send queue busy with large writes, calls `disturb` once they flow, and returns
/// the status of the first that fails.
fn write_until_failure(end: &End, peer: Address, disturb: impl FnOnce()) -> &'static str {
    end.memory.fill(1);
    let write = Work::write(1, &[end.memory.sge(0..200_000)], peer.memory);
    (0..4).for_each(|_| end.qp.post(write.clone()));
    end.sends.expect_success(1);
    disturb();
    loop {
        end.qp.post(write.clone());
        match end.sends.wait().status {
            IBV_WC_SUCCESS => {}
            failure => return status_name(failure),
        }
    }
}

#[test]
fn a_peer_killed_in_mid_transfer_gives_the_survivor_an_error_and_leaves_nothing_open() {
    // Linux may take away the dead process's regions first, which gives another status.
    under_verbatim_only(|| {
        let round = || {
            let (end, peer, child) = idle_peer(Setup { timeout: 14, ..LARGE }, |_, _| {});
            let status = write_until_failure(&end, peer, || child.kill());
            assert_eq!(status, status_name(IBV_WC_RETRY_EXC_ERR));
            end.close();
        };
        round();
        let before = open_descriptors();
        (0..2).for_each(|_| round());
        eventually("the dead peer's descriptors are closed", || open_descriptors() <= before);
    });
}

#[test]
fn a_stopped_peer_holds_up_no_other_and_catches_up_when_resumed() {
    under_verbatim(|| {
        let (end, _, child) = idle_peer(LARGE, |end, _| {
            end.receive(1);
            end.receives.expect_success(1);
            end.memory.expect(0, &pattern(1, LARGE.memory));
        });
        let (other, other_peer, other_child) = idle_peer(LARGE, |_, _| {});
        child.stop();
        end.memory.fill(1);
        end.qp.post(Work::send(1, &[end.memory.sge(0..LARGE.memory)]));
        other.complete(Work::write(2, &[other.memory.sge(0..LARGE.memory)], other_peer.memory));
        end.sends.expect_nothing();
        child.resume();
        child.line.tell(0);
        end.sends.expect_success(1);
        child.join();
        other_child.kill();
    });
}

#[test]
fn datagrams_to_a_stopped_peer_never_block_the_sender() {
    under_verbatim(|| {
        let (end, peer, child) = idle_peer(Setup::UD, |_, _| {});
        let datagram = end.addressed(Work::send(1, &[end.memory.sge(0..1024)]), peer);
        end.complete(datagram.clone());
        child.stop();
        (0..3000).for_each(|_| _ = end.complete(datagram.clone()));
        child.kill();
    });
}

#[test]
fn once_access_is_withdrawn_a_busy_writer_changes_nothing_more() {
    under_verbatim(|| {
        type Withdraw = fn(&End);
        let ways: [(Withdraw, u32); 4] = [
            (|end| end.memory.mr.destroy().unwrap(), IBV_WC_REM_ACCESS_ERR),
            (|end| end.qp.set_state(IBV_QPS_ERR), IBV_WC_RETRY_EXC_ERR),
            (|end| end.qp.set_state(IBV_QPS_RESET), IBV_WC_RETRY_EXC_ERR),
            (|end| end.qp.destroy().unwrap(), IBV_WC_RETRY_EXC_ERR),
        ];
        // rxe's writer was seen to hang when its peer entered the error state.
        for (withdraw, expected) in ways.into_iter().take(if on_system() { 1 } else { 4 }) {
            let (end, peer, child) = idle_peer(Setup { timeout: 14, ..LARGE }, |end, line| {
                std::thread::sleep(Duration::from_millis(2));
                withdraw(&end);
                end.memory.write(0, &[0; 200_000]);
                line.meet();
                end.memory.expect_zeroes();
            });
            assert_eq!(
                write_until_failure(&end, peer, || child.line.meet()),
                status_name(expected)
            );
            child.line.meet();
            child.join();
        }
    });
}
