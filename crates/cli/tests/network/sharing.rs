//! Processes that share the port, and come and go.

use verbatim_testkit::*;

fn over_the_wire(body: impl FnOnce()) {
    assert_eq!(Run::new().isolated().options(["--wire"]).explanations(body), [""; 0]);
}

/// A process whose memory can be read, and an end that is connected to it.
struct Target {
    child: Child,
    end: End,
    peer: Address,
}

impl Target {
    fn new() -> Self {
        let child = Child::fork(|line| {
            let end = End::new(Setup::RC);
            end.memory.fill(7);
            end.connect_across(line);
            line.hear();
        });
        let (end, peer) = End::across(&child.line, Setup::RC);
        Self { child, end, peer }
    }

    fn start_reading(&self) {
        self.end.memory.fill(8);
        self.end.qp.post(Work::read(1, &[self.end.memory.sge(0..9000)], self.peer.memory));
    }

    fn finish_reading(&self) {
        self.end.sends.expect_success(1);
        self.end.memory.expect(0, &pattern(7, self.end.memory.length())[..9000]);
    }
}

fn all_answer(targets: &[Target]) {
    targets.iter().for_each(Target::start_reading);
    targets.iter().for_each(Target::finish_reading);
}

#[test]
fn the_others_go_on_while_one_process_is_stopped_and_more_die_and_start() {
    over_the_wire(|| {
        let mut targets = Vec::from_iter((0..6).map(|_| Target::new()));
        all_answer(&targets);
        // The kernel moves the last socket to a closed one's place, so both ends of the row matter.
        let stopped = targets.pop().unwrap();
        stopped.child.stop();
        for victim in [0, 4, 1, 0] {
            targets.remove(victim).child.kill();
            all_answer(&targets);
            targets.push(Target::new());
            all_answer(&targets);
        }
        stopped.start_reading();
        stopped.child.resume();
        stopped.finish_reading();
        all_answer(&targets);
    });
}

/// A brisk exchange, whose last message is not answered: its receiver leaves at once.
fn last_message_is_acknowledged(leave: fn() -> !) {
    const ROUNDS: u64 = 40;
    let spin = |cq: &Cq| loop {
        if let Some(wc) = cq.poll(1).pop() {
            break assert_eq!(wc.status, IBV_WC_SUCCESS);
        }
    };
    let message = |end: &End| Work::send(0, &[end.memory.sge(0..8)]).unsignalled();
    let child = Child::fork(|line| {
        let end = End::new(Setup::RC);
        end.connect_across(line);
        (0..=ROUNDS).for_each(|id| end.receive(id));
        for _ in 0..ROUNDS {
            spin(&end.receives);
            end.qp.post(message(&end));
        }
        spin(&end.receives);
        leave()
    });
    let end = End::new(Setup::RC);
    end.connect_across(&child.line);
    for id in 0..ROUNDS {
        end.receive(id);
        end.qp.post(message(&end));
        spin(&end.receives);
    }
    end.complete(Work::send(1, &[end.memory.sge(0..8)]));
    child.join();
}

#[test]
fn a_program_that_exits_at_its_last_receive_still_acknowledges_it() {
    unsafe extern "C" {
        safe fn _exit(status: i32) -> !;
        safe fn _Exit(status: i32) -> !;
    }
    over_the_wire(|| {
        let ways: [fn() -> !; 3] = [|| std::process::exit(0), || _exit(0), || _Exit(0)];
        ways.into_iter().cycle().take(6).for_each(last_message_is_acknowledged);
    });
}
