//! One direction of a connection, with its steps in random order.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;
use verbatim_rsocket::Sizes;
use verbatim_rsocket::flow::{Inflow, OFFERS, Outflow, Overrun, UPDATES, Update};
use verbatim_wire::rsocket::Target;

fn target(part: Range<u32>) -> Target {
    Target { address: part.start.into(), key: 0, length: part.len() as u32 }
}

/// The rings hold positions in the stream, so that any misplaced byte shows.
struct Stream {
    sizes: Sizes,
    outflow: Outflow,
    inflow: Inflow,
    rings: [Vec<u32>; 2],
    slots: [Target; OFFERS as usize],
    slots_written: usize,
    writes: VecDeque<(Range<u32>, Target)>,
    write_acks: VecDeque<u32>,
    messages: VecDeque<u32>,
    updates: VecDeque<Update>,
    update_acks: u32,
    credits: VecDeque<u16>,
    sent: u32,
    read: u32,
}

impl Stream {
    fn new(sizes: Sizes) -> Self {
        let mut slots = [target(0..sizes.receive_buffer / 2), Target::default()];
        let mut outflow = Outflow::new(&sizes);
        let take = |slot| std::mem::take(&mut slots[slot as usize]);
        outflow.on_credit(sizes.receive_queue as u16, take);
        Self {
            sizes,
            outflow,
            inflow: Inflow::new(&sizes),
            rings: [sizes.send_buffer, sizes.receive_buffer].map(|size| vec![0; size as usize]),
            slots,
            slots_written: 1,
            writes: VecDeque::new(),
            write_acks: VecDeque::new(),
            messages: VecDeque::new(),
            updates: VecDeque::new(),
            update_acks: 0,
            credits: VecDeque::new(),
            sent: 0,
            read: 0,
        }
    }

    const STEPS: usize = 9;

    /// `None` if the step had nothing to do.
    fn step(&mut self, step: usize, length: usize) -> Option<()> {
        let [from, to] = &mut self.rings;
        match step {
            0 => {
                let can_send = self.outflow.can_send();
                let write = self.outflow.reserve_data(length);
                assert_eq!(write.is_some(), can_send);
                for place in write.clone()?.0 {
                    (from[place as usize], self.sent) = (self.sent, self.sent + 1);
                }
                self.writes.extend(write);
                assert!(
                    self.writes.len() + self.write_acks.len() <= self.sizes.send_queue as usize
                );
            }
            1 => {
                let (piece, target) = self.writes.pop_front()?;
                to[target.address as usize..][..piece.len()]
                    .copy_from_slice(&from[piece.start as usize..piece.end as usize]);
                self.write_acks.push_back(piece.len() as u32);
                self.messages.push_back(piece.len() as u32);
                assert!(self.messages.len() <= self.sizes.receive_queue as usize);
            }
            2 => self.outflow.on_written(self.write_acks.pop_front()?),
            3 => self.inflow.on_message(self.messages.pop_front()?).unwrap(),
            4 => {
                let before = self.read;
                for place in self.inflow.peek(0, length).into_iter().flatten() {
                    assert_eq!(to[place], self.read);
                    self.read += 1;
                }
                self.inflow.consume(Some(self.read - before).filter(|count| *count > 0)? as usize);
            }
            5 => {
                self.updates.push_back(self.inflow.next_update()?);
                assert!(self.updates.len() as u32 + self.update_acks <= UPDATES);
            }
            6 => {
                let Update { limit, offer } = self.updates.pop_front()?;
                if let Some(offer) = offer {
                    let slot = &mut self.slots[self.slots_written % OFFERS as usize];
                    assert_eq!(std::mem::replace(slot, target(offer)).length, 0, "a lost offer");
                    self.slots_written += 1;
                }
                self.update_acks += 1;
                self.credits.push_back(limit);
            }
            7 => {
                self.update_acks = self.update_acks.checked_sub(1)?;
                self.inflow.on_update_sent();
            }
            _ => {
                let take = |slot| std::mem::take(&mut self.slots[slot as usize]);
                self.outflow.on_credit(self.credits.pop_front()?, take);
            }
        }
        Some(())
    }
}

#[test]
fn bytes_arrive_in_order_within_every_limit_and_never_stall() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let mut stream = Stream::new(Sizes {
            send_buffer: rng.u32(1..200),
            receive_buffer: 2 * rng.u32(1..100),
            send_queue: rng.u32(1..20),
            receive_queue: rng.u32(2..20),
            ..Sizes::default()
        });
        // The first run takes the count of messages past 16 bits.
        let (longest, total) = if seed == 0 { (1, 70_000) } else { (rng.usize(1..150), 5000) };
        let eagerness = [(); Stream::STEPS].map(|()| rng.u8(30..));
        while stream.read < total {
            let (step, length) = (rng.usize(..Stream::STEPS), rng.usize(1..=longest));
            if rng.u8(..) <= eagerness[step] && stream.step(step, length).is_none() {
                let mut others = (0..Stream::STEPS).map(|it| (it + step) % Stream::STEPS);
                assert!(others.any(|it| stream.step(it, length).is_some()), "seed {seed} stalls");
            }
        }
    }
}

#[test]
fn a_peer_cannot_claim_more_than_it_was_offered() {
    let sizes = Sizes::default();
    let mut inflow = Inflow::new(&sizes);
    assert_eq!(inflow.on_message(sizes.receive_buffer / 2), Ok(()));
    assert_eq!(inflow.on_message(1), Err(Overrun));
    assert_eq!(inflow.waiting(), sizes.receive_buffer as usize / 2);
}

#[test]
fn endless_offers_are_not_collected() {
    let (mut outflow, mut taken) = (Outflow::new(&Sizes::default()), 0);
    outflow.on_credit(1, |_| {
        taken += 1;
        Target { address: u64::MAX, key: 0, length: u32::MAX }
    });
    assert_eq!(taken, OFFERS);
    assert_eq!(outflow.reserve_data(usize::MAX).unwrap().0, 0..1 << 16);
    assert_eq!(outflow.reserve_data(1), None);
}
