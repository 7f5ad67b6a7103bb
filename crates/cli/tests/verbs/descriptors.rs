//! A process that has run out of descriptors.

use std::fs::File;

use verbatim_testkit::*;

/// Opens files until no more can be, and then closes `spare` of them.
fn use_up_descriptors(spare: usize) -> Vec<File> {
    let limit = libc::rlimit { rlim_cur: 128, rlim_max: 128 };
    // SAFETY: `limit` is readable.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    let mut files: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    files.truncate(files.len() - spare);
    files
}

#[test]
fn what_a_new_peer_sends_waits_until_a_descriptor_is_free() {
    if on_the_wire() {
        return;
    }
    under_verbatim_only(|| {
        // With none the connection cannot be accepted, and with one its ring cannot be received.
        for spare in [0, 1] {
            let child = Child::fork(|line| {
                let (end, _) = End::across(line, Setup::UD);
                (1..=2).for_each(|id| end.receive(id));
                let files = use_up_descriptors(spare);
                line.meet();
                line.meet();
                end.receives.expect_nothing();
                drop(files);
                end.receives.expect_success(1);
                end.receives.arm();
                std::thread::sleep(GLANCE);
                line.meet();
                end.channel.expect_event(&end.receives);
            });
            let (end, peer) = End::across(&child.line, Setup::UD);
            let datagram = end.addressed(Work::send(1, &[]), peer);
            child.line.meet();
            end.complete(datagram.clone());
            child.line.meet();
            child.line.meet();
            end.complete(datagram);
            child.join();
        }
    });
}

#[test]
fn a_datagram_lost_for_lack_of_a_descriptor_is_explained() {
    if on_the_wire() || on_system() {
        return;
    }
    let lines = Run::new().explanations(|| {
        let pair = Pair::ud();
        let (datagram, _files) = (pair.message(1, 8), use_up_descriptors(0));
        pair.a.complete(datagram);
    });
    assert!(lines.iter().any(|line| line.contains("ulimit -n")), "{lines:?}");
}
