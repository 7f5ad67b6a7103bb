//! The progress thread, which serves peers while the program is asleep or busy elsewhere.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::node::Node;
use crate::reactor::Reactor;
use crate::system;

/// While it spins, the thread looks at its descriptors this often.
const SHIFT: Duration = Duration::from_micros(500);

/// The longest pause after a panic, which keeps one that repeats from flooding standard error.
const PAUSE_MOST: Duration = Duration::from_secs(1);

/// Outlives a panic: without this thread no peer is taken on and no timer runs, so all would hang.
pub fn run(node: &Node, reactor: &Reactor) {
    system::prefer_short_turns();
    let (mut pause, mut busy) = (Duration::from_millis(1), false);
    while catch_unwind(AssertUnwindSafe(|| serve(node, reactor, busy))).is_err() {
        std::thread::sleep(pause);
        (pause, busy) = (PAUSE_MOST.min(2 * pause), true);
    }
}

fn serve(node: &Node, reactor: &Reactor, mut busy: bool) {
    let mut tokens = Vec::new();
    while !node.stopping.load(Relaxed) {
        tokens.clear();
        if !reactor.wait(busy.then_some(Duration::ZERO), &mut tokens) {
            let remedy = "close only descriptors that the program opened";
            node.reporter.say(
                "closed",
                format_args!("the program closed the device's descriptors; {remedy}"),
            );
            return;
        }
        let start = system::now();
        let mut engine = node.engine.lock();
        tokens.iter().for_each(|token| engine.on_ready(*token));
        busy = engine.serve(busy, || node.engine.is_wanted(), start + SHIFT);
        drop(engine);
        // A mutex is not fair, so make sure that whoever asked for it has had it.
        while node.engine.is_wanted() && system::now() - start < 2 * SHIFT {
            rustix::thread::sched_yield();
        }
    }
}
