//! Honest traffic both ways on a stream that is cut at random. Every request completes once, in
//! order and with the right bytes, and no two messages interleave.

use verbatim_proto::iwarp::Options;
use verbatim_proto::{Action, Completion, CompletionKind, Sge, Status};
use verbatim_wire::iwarp::{Framing, Rdmap};

use super::{BUFFER, End, connect};
use crate::check::{self, Verdict};
use crate::{Dice, require};

/// Each end posts this many requests. Each has a slot of its own at both ends.
const REQUESTS: usize = 8;
const SLOT: usize = BUFFER / REQUESTS / 2;

const STEPS_MOST: usize = 100_000;

struct Plan {
    action: Action,
    local: Sge,
    remote: Sge,
    /// What `local` and `remote` must hold at the end.
    outcome: [Vec<u8>; 2],
}

fn plan(slot: usize, own: &End, peer: &End, dice: &mut Dice) -> Plan {
    let (remote, add) = (peer.remote(slot * SLOT), dice.word());
    let action = dice.pick(&[
        Action::Send { immediate: None },
        Action::Write { remote, immediate: None },
        Action::Write { remote, immediate: Some(add as u32) },
        Action::Read { remote },
        Action::FetchAdd { remote, add },
    ]);
    let is_atomic = matches!(action, Action::FetchAdd { .. });
    let length = if is_atomic { 8 } else { dice.skewed(SLOT) };
    let [local, remote] = [own, peer].map(|end| end.part(slot * SLOT, length));
    let moved = if action.fetches() { peer.contents(remote) } else { own.contents(local) };
    let mut outcome = [moved.to_vec(), moved.to_vec()];
    if let (true, Some(word)) = (is_atomic, moved.first_chunk()) {
        outcome[1] = u64::from_ne_bytes(*word).wrapping_add(add).to_ne_bytes().into();
    }
    Plan { action, local, remote, outcome }
}

/// The length and immediate data of the receive that a request completes, if it does.
fn receipt(plan: &Plan) -> Option<(u32, Option<u32>)> {
    match plan.action {
        Action::Send { immediate } | Action::Write { immediate: immediate @ Some(_), .. } => {
            Some((plan.local.length, immediate))
        }
        _ => None,
    }
}

/// Runs the traffic that `seed` stands for.
pub fn run(seed: u64) -> Verdict {
    check::without_panic(|| exchange(&mut Dice::new(seed).fork()))
}

fn exchange(dice: &mut Dice) -> Verdict {
    let mut ends = connect(Options { crc: dice.chance(0.5), revision: 2 }, dice)?;
    let plans = [0, 1].map(|side| {
        let slots = side * REQUESTS..(side + 1) * REQUESTS;
        slots.map(|slot| plan(slot, &ends[side], &ends[1 - side], dice)).collect::<Vec<_>>()
    });
    for (end, plans) in ends.iter_mut().zip(plans.iter().rev()) {
        for plan in plans.iter().filter(|plan| receipt(plan).is_some()) {
            end.adapter.post(end.qp).receive(0, &[plan.remote])?;
        }
    }
    let (mut posted, mut said, mut heard) = ([0; 2], [Vec::new(), Vec::new()], [0; 2]);
    let mut quiet = 0;
    for _ in 0..STEPS_MOST {
        let side = dice.below(2);
        if let Some(plan) = plans[side].get(posted[side]).filter(|_| dice.chance(0.3)) {
            ends[side].post(posted[side] as u64, plan.action, plan.local)?;
            posted[side] += 1;
        }
        said[side].extend(ends[side].say(1 + dice.skewed(4 * SLOT)));
        let waiting = &said[side][heard[side]..];
        let piece = &waiting[..waiting.len().min(1 + dice.skewed(4 * SLOT))];
        ends[1 - side].hear(piece);
        heard[side] += piece.len();
        quiet = if piece.is_empty() && posted == [REQUESTS; 2] { quiet + 1 } else { 0 };
        if quiet > 60 {
            break;
        }
    }
    for side in [0, 1] {
        judge(&ends[side].completions()?, &plans[side], &plans[1 - side])?;
        for Plan { action, local, remote, outcome } in &plans[side] {
            let held = [ends[side].contents(*local), ends[1 - side].contents(*remote)];
            require!(Data, held == *outcome, "{action:?} left the wrong bytes");
        }
        check_whole_messages(&said[side])?;
    }
    Ok(())
}

fn judge(completions: &[Completion], own: &[Plan], peers: &[Plan]) -> Verdict {
    let failed = completions.iter().find(|it| it.status != Status::Success);
    require!(Data, failed.is_none(), "{failed:?} failed");
    let (receives, sends): (Vec<&Completion>, Vec<_>) = completions
        .iter()
        .partition(|it| matches!(it.kind, CompletionKind::Receive | CompletionKind::ReceiveWrite));
    let expected = (0..).zip(own).map(|(id, plan)| (id, plan.action.kind()));
    require!(Data, sends.iter().map(|it| (it.id, it.kind)).eq(expected), "sends gave {sends:?}");
    let got = receives.iter().map(|it| (it.length, it.immediate));
    require!(Data, got.eq(peers.iter().filter_map(receipt)), "receives gave {receives:?}");
    Ok(())
}

/// Linux's siw takes a segment of another message, before the last of this one, for an error.
fn check_whole_messages(mut stream: &[u8]) -> Verdict {
    let mut unfinished: Option<Rdmap> = None;
    while let Some(bytes) = stream.split_off(..Framing::length(stream)) {
        let segment = Framing::default().parse(bytes).map(|it| it.segment).unwrap_or_default();
        let meaning = segment.meaning().ok();
        let follows = meaning.is_some() && unfinished.is_none_or(|it| Some(it) == meaning);
        require!(Data, follows, "{segment:?} came within a {unfinished:?}");
        unfinished = meaning.filter(|_| !segment.is_last());
    }
    Ok(())
}
