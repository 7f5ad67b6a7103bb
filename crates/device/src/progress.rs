//! The progress thread, which serves peers while the program is asleep or busy elsewhere.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::node::Node;
use crate::reactor::Reactor;
use crate::system;

/// While it spins, the thread looks at its descriptors this often.
const SHIFT: Duration = Duration::from_micros(500);

pub fn run(node: &Node, reactor: &Reactor) {
    system::prefer_short_turns();
    let (mut tokens, mut busy) = (Vec::new(), false);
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
