//! No bytes on an iWARP stream make an end panic, write outside its region, or grow.

use verbatim_proto::iwarp::{Options, PATIENCE};
use verbatim_proto::{Action, Time};

use super::damage;
use crate::check::Verdict;
use crate::stream::{self, End, TERMS};
use crate::{Dice, require};

const ROUNDS: usize = 40;

/// A batch of output with the frame that ends it, and one frame of input.
const BUFFERED_MOST: usize = 320 << 10;

pub(super) fn run(dice: &mut Dice) -> Verdict {
    let options = Options { crc: dice.chance(0.2), revision: dice.pick(&[1, 2, 2]) };
    let mut ends = stream::ends(options, dice)?;
    let risk = dice.pick(&[0.02, 0.1, 0.3]);
    for _ in 0..ROUNDS {
        let side = dice.below(2);
        let remote = ends[1 - side].remote(8 * dice.below(100));
        let end = &mut ends[side];
        // Any of these may be out of turn.
        let _ = end.socket.connection.accept(TERMS, &dice.bytes(3), &mut end.adapter);
        let action = dice.pick(&[
            Action::Send { immediate: None },
            Action::Write { remote, immediate: Some(1) },
            Action::Read { remote },
            Action::CompareSwap { remote, compare: 0, swap: 1 },
        ]);
        let length = if dice.chance(0.5) { 8 } else { dice.skewed(20_000) };
        let _ = end.post(0, action, end.part(0, length));
        let mut bytes = end.say(usize::MAX);
        if dice.chance(risk) {
            match dice.below(4) {
                0 => bytes.truncate(dice.within(0..=bytes.len())),
                1 => bytes = bytes.repeat(1 + dice.skewed(300)),
                _ => damage(&mut bytes, dice),
            }
        }
        let end = &mut ends[1 - side];
        for _ in 0..2 {
            let room = end.part(0, 20_000);
            let _ = end.adapter.post(end.qp).receive(0, &[room]);
        }
        bytes.chunks(1 + dice.skewed(70_000)).for_each(|piece| end.hear(piece));
        check(end)?;
    }
    for End { socket, adapter, .. } in &mut ends {
        socket.connection.on_tick(Time(0), adapter);
        socket.connection.on_tick(Time(0) + PATIENCE, adapter);
        require!(Data, !socket.connection.is_waiting(), "a silent peer is waited for for ever");
    }
    Ok(())
}

fn check(end: &mut End) -> Verdict {
    let region = end.buffer.address..=end.buffer.address + u64::from(end.buffer.length);
    for span in end.socket.memory.written.drain(..) {
        let ends = [span.address, span.address + span.length as u64];
        require!(Data, ends.iter().all(|it| region.contains(it)), "{span:?} was written");
    }
    let held = end.socket.connection.buffered();
    require!(Data, held <= BUFFERED_MOST, "the connection holds {held} bytes");
    end.completions()?;
    Ok(())
}
