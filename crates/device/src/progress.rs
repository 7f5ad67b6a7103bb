//! The progress thread, which serves peers while the program is asleep or busy elsewhere.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::engine::LEASE;
use crate::node::Node;
use crate::reactor::{Reactor, Token};
use crate::system;

/// While it spins, the thread looks at its descriptors this often.
const SHIFT: Duration = Duration::from_micros(500);

pub fn run(node: &Node, reactor: &Reactor) {
    system::prefer_short_turns();
    node.engine.allow_residents();
    let (pulse, mut tokens) = (&*node.pulse, Vec::new());
    let (mut last_beat, mut busy) = ((pulse.beats.load(Relaxed), system::now()), false);
    while !pulse.stopping.load(Relaxed) {
        tokens.clear();
        let timeout =
            if busy { Some(Duration::ZERO) } else { pulse.leased.load(Relaxed).then_some(LEASE) };
        if !reactor.wait(timeout, &mut tokens) {
            let remedy = "close only descriptors that the program opened";
            node.reporter.say(
                "closed",
                format_args!("the program closed the device's descriptors; {remedy}"),
            );
            return;
        }
        let (start, beats) = (system::now(), pulse.beats.load(Relaxed));
        if beats != last_beat.0 {
            last_beat = (beats, start);
        }
        let in_good_hands = pulse.leased.load(Relaxed) && start - last_beat.1 < LEASE;
        if in_good_hands && tokens.iter().all(|token| *token == Token::Timer) {
            busy = false;
            continue;
        }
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
