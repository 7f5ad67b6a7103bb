//! Any mix of requests between two processes leaves memory as doing them one by one would.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use verbatim_testkit::*;

const MEMORY: usize = 3 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Send,
    Write,
    WriteWithImmediate,
    Read,
    Add,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    kind: Kind,
    length: usize,
    local: usize,
    remote: usize,
    /// Where each side's list splits, in hundredths of the length.
    splits: (usize, usize),
    signalled: bool,
}

fn step() -> impl Strategy<Value = Step> {
    let kinds = [Kind::Send, Kind::Write, Kind::WriteWithImmediate, Kind::Read, Kind::Add];
    let length =
        prop_oneof![8 => 0..70_usize, 8 => 0..9000_usize, 4 => 0..200_000_usize, 1 => 0..MEMORY];
    let places = (0..MEMORY, 0..MEMORY, (0..=100_usize, 0..=100_usize));
    (prop::sample::select(kinds.to_vec()), length, places, any::<bool>()).prop_map(
        |(kind, length, (local, remote, splits), signalled)| {
            let (length, align) = if kind == Kind::Add { (8, !7) } else { (length, !0) };
            let [local, remote] = [local, remote].map(|at| (at % (MEMORY - length + 1)) & align);
            Step { kind, length, local, remote, splits, signalled }
        },
    )
}

fn list(region: &Region, start: usize, length: usize, split: usize) -> [ibv_sge; 2] {
    let middle = start + length * split / 100;
    [region.sge(start..middle), region.sge(middle..start + length)]
}

impl Step {
    fn consumes_receive(&self) -> bool {
        matches!(self.kind, Kind::Send | Kind::WriteWithImmediate)
    }

    /// The request, fenced if it could otherwise overtake a read or atomic before it.
    fn work(&self, id: u64, end: &End, peer: Remote) -> Work {
        let list = list(&end.memory, self.local, self.length, self.splits.0);
        let place = peer.at(self.remote);
        let work = match self.kind {
            Kind::Send => Work::send(id, &list),
            Kind::Write => Work::write(id, &list, place),
            Kind::WriteWithImmediate => Work::write(id, &list, place).immediate(id as u32),
            Kind::Read => Work::read(id, &list, place),
            Kind::Add => Work::fetch_add(id, end.memory.sge(self.local..self.local + 8), place, 99),
        };
        let work = work.flagged(IBV_SEND_FENCE);
        if self.signalled { work } else { work.unsignalled() }
    }

    fn apply(&self, near: &mut [u8], far: &mut [u8]) {
        let near = &mut near[self.local..][..self.length];
        let far = &mut far[self.remote..][..self.length];
        match self.kind {
            Kind::Send | Kind::Write | Kind::WriteWithImmediate => far.copy_from_slice(near),
            Kind::Read => near.copy_from_slice(far),
            Kind::Add => {
                near.copy_from_slice(far);
                let old = u64::from_ne_bytes(near.try_into().unwrap());
                far.copy_from_slice(&old.wrapping_add(99).to_ne_bytes());
            }
        }
    }
}

fn numbered(steps: &[Step]) -> impl Iterator<Item = (u64, &Step)> + Clone {
    (0..).zip(steps)
}

fn respond(line: &Line, setup: Setup, steps: &[Step], expected: &[u8]) {
    let end = End::new(setup);
    end.memory.fill(2);
    end.connect_across(line);
    let messages = numbered(steps).filter(|(_, step)| step.consumes_receive());
    // These race with the first sends, so that some find no receive.
    for (id, step) in messages.clone() {
        end.qp.receive(id, &list(&end.memory, step.remote, step.length, step.splits.1));
    }
    for (id, step) in messages {
        assert_eq!(end.receives.expect_success(id).byte_len as usize, step.length);
    }
    line.meet();
    end.memory.expect(0, expected);
}

fn request(line: &Line, setup: Setup, steps: &[Step], expected: &[u8]) {
    let end = End::new(setup);
    end.memory.fill(1);
    let peer = end.connect_across(line).memory;
    let mut works: Vec<_> = numbered(steps).map(|(id, step)| step.work(id, &end, peer)).collect();
    works.push(Work::write(u64::MAX, &[], peer).flagged(IBV_SEND_FENCE));
    works.chunks(7).for_each(|list| end.qp.try_post(list).unwrap());
    for (id, _) in numbered(steps).filter(|(_, step)| step.signalled) {
        end.sends.expect_success(id);
    }
    end.sends.expect_success(u64::MAX);
    line.meet();
    end.memory.expect(0, expected);
    end.close();
}

#[test]
fn a_random_mix_of_requests_matches_a_model() {
    // rxe agrees with the model on the cases that it finishes, but stalls on some.
    under_verbatim_only(|| {
        let psn = prop_oneof![0..1_u32 << 24, 0xff_ff00..1_u32 << 24];
        let cases = (psn, IBV_MTU_256..=IBV_MTU_1024, prop::collection::vec(step(), 1..60));
        let mut runner = TestRunner::deterministic();
        let start = (pattern(1, MEMORY), pattern(2, MEMORY));
        for _ in 0..12 {
            let (psn, path_mtu, steps) = cases.new_tree(&mut runner).unwrap().current();
            eprintln!("PSN {psn:#x}, MTU code {path_mtu}, {} steps", steps.len());
            let setup = Setup { psn, path_mtu, memory: MEMORY, ..Setup::RC };
            let (mut near, mut far) = start.clone();
            steps.iter().for_each(|step| step.apply(&mut near, &mut far));
            let child = Child::fork(|line| respond(line, setup, &steps, &far));
            request(&child.line, setup, &steps, &near);
            child.join();
        }
    });
}
