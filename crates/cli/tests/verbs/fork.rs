//! A forked child neither disturbs its parent nor depends on it.

use verbatim_testkit::*;

use crate::processes::idle_peer;

#[test]
fn fork_needs_no_preparation() {
    under_verbatim(|| {
        // SAFETY: neither call has preconditions.
        let (prepared, status) =
            unsafe { (verbs().ibv_fork_init(), verbs().ibv_is_fork_initialized()) };
        assert_eq!((prepared, status), (0, IBV_FORK_UNNEEDED));
    });
}

#[test]
fn a_child_has_a_private_copy_of_registered_pages_while_the_parents_traffic_goes_on() {
    under_verbatim(|| {
        let pair = Pair::rc();
        let before = pair.b.memory.fill(1);
        let child = Child::fork(|line| {
            line.meet();
            pair.b.memory.expect(0, &before);
            pair.b.memory.fill(2);
        });
        pair.deliver(3, 100);
        child.line.meet();
        child.join();
        pair.b.memory.expect(0, &[&pattern(3, 100), &before[100..]].concat());
        pair.deliver(4, 5000);
    });
}

#[test]
fn a_childs_exit_leaves_the_parents_connection_and_events_alone() {
    under_verbatim(|| {
        let (end, peer, target) = idle_peer(Setup::RC, |_, _| {});
        let read = Work::read(1, &[end.memory.sge(0..50_000)], peer.memory);
        for _ in 0..10 {
            end.sends.arm();
            end.qp.post(read.clone());
            Child::fork(|_| {}).join();
            end.channel.expect_event(&end.sends);
            end.sends.expect_success(1);
        }
        target.kill();
    });
}

#[test]
fn a_child_connects_to_its_parent_with_an_inherited_context_domain_and_region() {
    // On Linux an inherited region still stands for the parent's pages.
    under_verbatim_only(|| {
        let parent = Pair::rc();
        parent.deliver(1, 0);
        let child = Child::fork(|line| {
            let cq = parent.a.device.cq(16);
            let end = End { sends: cq.clone(), receives: cq, ..parent.a.clone() }.sibling();
            end.connect_across(line);
            line.meet();
            end.memory.expect(0, &pattern(2, 50_000));
        });
        let end = parent.b.sibling();
        let peer = end.connect_across(&child.line);
        end.memory.fill(2);
        end.complete(Work::write(2, &[end.memory.sge(0..50_000)], peer.memory));
        child.line.meet();
        child.join();
        parent.a.memory.expect_zeroes();
        parent.deliver(3, 100);
    });
}

#[test]
fn a_child_that_tidies_up_inherited_objects_leaves_the_parents_working() {
    // On Linux the two share the objects, so the child destroys the parent's.
    under_verbatim_only(|| {
        let pair = Pair::rc();
        pair.b.receives.arm();
        pair.deliver(1, 100);
        Child::fork(|_| [&pair.a, &pair.b].into_iter().for_each(|end| end.clone().close())).join();
        pair.b.channel.expect_event(&pair.b.receives);
        pair.deliver(2, 100);
    });
}

#[test]
fn forking_while_another_thread_is_in_the_library_leaves_the_child_able_to_use_it() {
    under_verbatim(|| {
        let pair = Pair::rc();
        std::thread::scope(|scope| {
            let forker = scope.spawn(|| {
                (0..10).for_each(|_| Child::fork(|_| _ = Pair::rc().deliver(1, 100)).join())
            });
            while !forker.is_finished() {
                pair.deliver(2, 5000);
            }
        });
    });
}
