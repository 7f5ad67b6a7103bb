//! XRC, within a process and across several.

use std::fs::File;
use std::os::fd::AsRawFd;

use libc::{EAGAIN, EBUSY, EINVAL, O_CREAT, O_EXCL};
use verbatim_testkit::*;

use crate::explanations::peers_word;

const SENDER: Setup = Setup { kind: IBV_QPT_XRC_SEND, ..Setup::RC };

/// One process's part in a domain. The end gives it memory and queues; its queue pair is idle.
struct Member {
    end: End,
    domain: Xrcd,
    srq: Srq,
    number: u32,
}

impl Member {
    fn new(file: &File) -> Self {
        let end = End::new(Setup::RC);
        let domain = end.device.xrcd(file.as_raw_fd(), O_CREAT).unwrap();
        let (srq, number) = domain.srq(&end.pd, &end.receives);
        (0..64).for_each(|id| srq.receive(id, &[end.memory.sge(8..50_000)]));
        Self { end, domain, srq, number }
    }

    fn target_for(&self, sender: &End) -> Qp {
        let target = self.domain.create_target(&self.end.device);
        self.join(sender, &target);
        target
    }

    fn join(&self, sender: &End, target: &Qp) {
        target.advance_to(IBV_QPS_RTS, self.end.attr_for(sender.address()));
        sender.connect(Address { qpn: target.number(), ..self.end.address() });
    }

    /// What a sender needs: the queue's number, in place of a queue pair's, and the memory.
    fn address(&self) -> Address {
        Address { qpn: self.number, ..self.end.address() }
    }
}

fn aimed(mut work: Work, remote_srqn: u32) -> Work {
    work.wr.qp_type.xrc = ibv_send_wr_qp_type_xrc { remote_srqn };
    work
}

fn one_connection_serves_two_processes() {
    let file = tempfile::tempfile().unwrap();
    let check = |member: &Member| {
        for id in 0..10 {
            assert_eq!(member.end.receives.expect_success(id).byte_len, 40_000 + id as u32);
        }
        member.end.memory.expect(8, &pattern(1, 40_000));
        assert_eq!(member.end.memory.word(0), 10);
    };
    let child = Child::fork(|line| {
        let member = Member::new(&file);
        line.swap(member.address());
        line.meet();
        check(&member);
    });
    let (own, sender) = (Member::new(&file), End::new(SENDER));
    let (other, _target) = (child.line.swap(own.address()), own.target_for(&sender));
    sender.memory.fill(1);
    for id in 0..10 {
        for to in [other, own.address()] {
            sender
                .qp
                .post(aimed(Work::send(id, &[sender.memory.sge(0..40_000 + id as usize)]), to.qpn));
            sender.qp.post(aimed(
                Work::fetch_add(id, sender.memory.sge(60_000..60_008), to.memory, 1),
                to.qpn,
            ));
        }
    }
    for count in 0..40 {
        sender.sends.expect_success(count / 4);
    }
    child.line.meet();
    check(&own);
    child.join();
}

#[test]
fn one_connection_reaches_the_queues_and_memory_of_two_processes() {
    under_verbatim_only(one_connection_serves_two_processes);
}

#[test]
fn one_connection_reaches_two_processes_over_the_wire() {
    Run::new().isolated().options(["--wire"]).explanations(one_connection_serves_two_processes);
}

#[test]
fn a_target_outlives_its_creator_and_ends_with_its_last_holder() {
    under_verbatim_only(|| {
        let file = tempfile::tempfile().unwrap();
        let creator = Child::fork(|line| {
            let member = Member::new(&file);
            (0..2).for_each(|_| {
                line.tell(member.domain.create_target(&member.end.device).number().into())
            });
            line.hear();
        });
        let [kept, abandoned] = [(); 2].map(|()| creator.line.hear() as u32);
        let (member, sender) = (Member::new(&file), End::new(SENDER));
        let target = member.domain.open_target(kept).unwrap();
        creator.kill();
        assert_eq!(member.domain.open_target(abandoned).err(), Some(EINVAL));
        member.join(&sender, &target);
        sender.complete(aimed(Work::send(1, &[]), member.number));
        assert_eq!(member.end.receives.expect_success(0).qp_num, kept);

        // The domain has outlived its founder too.
        let again = Member::new(&file).domain.open_target(kept).unwrap();
        assert_eq!(again.query().0.rq_psn, SENDER.psn + 1);
        target.destroy().unwrap();
        sender.complete(aimed(Work::send(2, &[]), member.number));
        again.destroy().unwrap();
        assert_eq!(member.domain.open_target(kept).err(), Some(EINVAL));
    });
}

#[test]
fn a_violation_breaks_the_target_for_all_until_it_is_reset() {
    under_verbatim_only(|| {
        let file = tempfile::tempfile().unwrap();
        let (one, other, sender) = (Member::new(&file), Member::new(&file), End::new(SENDER));
        let target = one.target_for(&sender);
        let opened = other.domain.open_target(target.number()).unwrap();
        // The queue that a request names decides which protection domain its key must be in.
        let write = Work::write(1, &[sender.memory.sge(0..8)], other.end.memory.remote());
        sender.expect(aimed(write.clone(), one.number), IBV_WC_REM_ACCESS_ERR);
        one.end.device.expect_event(IBV_EVENT_QP_ACCESS_ERR, &target);
        assert_eq!(opened.state(), IBV_QPS_ERR);
        opened.set_state(IBV_QPS_RESET);
        sender.qp.set_state(IBV_QPS_RESET);
        other.join(&sender, &opened);
        sender.complete(aimed(write, other.number));
        sender.complete(aimed(Work::send(2, &[]), one.number));
    });
}

#[test]
fn a_queue_of_another_domain_or_of_none_gets_nothing_and_the_sender_is_told() {
    let said = Run::new().explanations(|| {
        let [member, stranger] = [(); 2].map(|()| Member::new(&tempfile::tempfile().unwrap()));
        for number in [stranger.number, 5] {
            let sender =
                End::new(Setup { kind: IBV_QPT_XRC_SEND, timeout: 14, ..Setup::IMPATIENT });
            member.target_for(&sender);
            sender.expect(aimed(Work::send(1, &[]), number), IBV_WC_RETRY_EXC_ERR);
        }
        stranger.end.receives.expect_nothing();
    });
    assert!(said.iter().any(|line| line.contains(peers_word("check remote_srqn"))), "{said:?}");
}

#[test]
fn a_domain_exists_while_it_is_open_and_cannot_close_while_in_use() {
    under_verbatim_only(|| {
        let (file, device) = (tempfile::tempfile().unwrap(), Device::open());
        let open = |flags| device.xrcd(file.as_raw_fd(), flags);
        assert_eq!(open(0).err(), Some(EAGAIN));
        let member = Member::new(&file);
        assert_eq!(open(O_CREAT | O_EXCL).err(), Some(EINVAL));
        open(0).unwrap().destroy().unwrap();
        let target = member.domain.create_target(&member.end.device);
        assert_eq!(target.try_post(&[Work::send(1, &[])]), Err((0, EINVAL)));
        for user in [&|| target.destroy(), &|| member.srq.destroy()] as [&dyn Fn() -> _; 2] {
            assert_eq!(member.domain.destroy(), Err(EBUSY));
            user().unwrap();
        }
        member.domain.destroy().unwrap();
        assert_eq!(open(0).err(), Some(EAGAIN));
        device.xrcd(-1, O_CREAT).unwrap().destroy().unwrap();
    });
}
