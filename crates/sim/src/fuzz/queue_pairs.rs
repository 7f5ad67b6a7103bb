//! A peer that knows every key and sequence number cannot make a queue pair panic, touch memory
//! that was not granted, or grow.

use std::time::Duration;

use verbatim_proto::{Access, Action, QpAttributes, QpState, Service, Sge};
use verbatim_wire::{Header, Opcode, Operation, Position};

use super::damage;
use crate::check::{Bounds, Verdict};
use crate::pair::{self, NUMBER, Side};
use crate::world::{Packet, span_of};
use crate::{Dice, require, setup};

const ROUNDS: usize = 400;

/// Requests in a flood, and how much longer the adapter's printed state may grow by them.
const FLOOD: usize = 4000;
const GROWTH_MAX: usize = 64 << 10;

struct Fuzzer<'a> {
    dice: &'a mut Dice,
    attributes: QpAttributes,
    service: Service,
    subject: Side,
    /// Makes the honest traffic.
    peer: Side,
    /// The subject's, with every kind of right and lack of it.
    regions: Vec<Sge>,
    writable: Bounds,
    readable: Bounds,
}

pub(super) fn run(dice: &mut Dice) -> Verdict {
    let (psn, path_mtu) = (dice.psn(), 256 << dice.below(5));
    let attributes =
        QpAttributes { sq_psn: psn, rq_psn: psn, path_mtu, ..setup::usual_attributes(NUMBER) };
    let service = dice.pick(&[Service::Rc, Service::Rc, Service::Rc, Service::Uc, Service::Ud]);
    let [mut subject, mut peer] = pair::connect(service, attributes, dice)?;
    let segment = dice.pick(&[None, Some(8192)]);
    for link in [&mut subject.link, &mut peer.link] {
        (link.segment, link.room) = (segment, Some(8));
    }
    let (regions, writable, readable) = Default::default();
    let mut fuzzer =
        Fuzzer { dice, attributes, service, subject, peer, regions, writable, readable };
    fuzzer.add_regions()?;
    if fuzzer.dice.chance(0.05) {
        fuzzer.flood()?;
    }
    (0..ROUNDS).try_for_each(|_| fuzzer.round())
}

impl Fuzzer<'_> {
    fn add_regions(&mut self) -> Verdict {
        let Side { adapter, link, pd, buffer, .. } = &mut self.subject;
        self.regions.push(*buffer);
        self.writable.open(span_of(buffer));
        self.readable.open(span_of(buffer));
        let other_pd = adapter.create_pd()?;
        for (owner, access, deregistered) in [
            (*pd, Access::LOCAL_WRITE, false),
            (*pd, Access::REMOTE_READ, false),
            (*pd, Access::LOCAL_WRITE | Access::REMOTE_WRITE, false),
            (*pd, Access::FULL, false),
            (*pd, Access::FULL, true),
            (other_pd, Access::FULL, false),
        ] {
            let span = link.memory.allocate(&vec![0; self.dice.within(0..=9000)]);
            let sge = setup::register(adapter, owner, span, access)?;
            self.regions.push(sge);
            if deregistered {
                adapter.deregister(sge.key);
            }
            let rights = [
                (Access::REMOTE_WRITE, &mut self.writable),
                (Access::REMOTE_READ, &mut self.readable),
            ];
            for (right, bounds) in rights {
                if owner == *pd && !deregistered && access.contains(right) {
                    bounds.open(span);
                }
            }
        }
        Ok(())
    }

    fn round(&mut self) -> Verdict {
        self.run_programs()?;
        let mut packets = self.peer.output();
        for packet in &mut packets {
            if self.dice.chance(0.1) {
                let mut bytes = packet.emit();
                damage(&mut bytes, self.dice);
                *packet = Packet::parse(packet.route, &bytes).unwrap_or_default();
            }
        }
        for _ in 0..self.dice.below(3) {
            let forged = self.forge();
            packets.insert(self.dice.within(0..=packets.len()), forged);
        }
        let answers = self.subject.answer(&packets);
        for answer in answers.iter().filter(|_| self.dice.chance(0.7)) {
            let _ = answer.deliver(&mut self.peer.adapter, &mut self.peer.link.memory);
        }
        self.writable.check("wrote", &mut self.subject.link.memory.written)?;
        self.readable.check("read", &mut self.subject.link.memory.read)
    }

    /// Both sides post, poll, and start afresh once their connection has broken.
    fn run_programs(&mut self) -> Verdict {
        let sides = [&mut self.subject, &mut self.peer];
        let broken =
            sides.iter().any(|side| side.adapter.query_qp(side.qp).state == QpState::Error);
        let (remotes, dice) = ([sides[1].remote(), sides[0].remote()], &mut *self.dice);
        let restarts = broken && dice.chance(0.7);
        for (side, remote) in sides.into_iter().zip(remotes) {
            side.now = side.now + dice.duration(Duration::from_millis(20));
            side.completions()?;
            while side.adapter.next_event().is_some() {}
            if restarts {
                setup::move_to(&mut side.adapter, side.qp, QpState::Reset)?;
                setup::bring_up(
                    &mut side.adapter,
                    side.qp,
                    QpState::ReadyToSend,
                    self.attributes,
                    side.path,
                )?;
            }
            let (immediate, length) = (dice.chance(0.5).then_some(1), dice.skewed(20_000));
            // A full queue, or a request that the service lacks, is refused.
            let _ = match dice.below(10) {
                0 => side.post(Action::Send { immediate }, length),
                1 => side.post(Action::Write { remote, immediate }, length),
                2 => side.post(Action::Read { remote }, length),
                3 => side.post(Action::FetchAdd { remote, add: 1 }, 8),
                4..=6 => side.post_receive(dice.pick(&[length, 30_000])),
                _ => Ok(()),
            };
        }
        Ok(())
    }

    /// The next request, as it would be if it were honest.
    fn next_request(&self, opcode: Opcode, region: Sge) -> Packet {
        let header = Header {
            opcode,
            pkey: 0xffff,
            dest_qp: NUMBER,
            psn: self.subject.adapter.query_qp(self.subject.qp).rq_psn,
            address: region.address,
            key: region.key,
            ..Header::default()
        };
        Packet { route: self.peer.path.route, header, payload: Vec::new() }
    }

    /// A packet whose every field is right, at an edge, or arbitrary.
    fn forge(&mut self) -> Packet {
        let (any, region) = (self.dice.word(), self.dice.pick(&self.regions));
        let opcode =
            if self.dice.chance(0.9) { self.service as u8 | any as u8 & 0x1f } else { any as u8 };
        let mut packet = self.next_request(Opcode(opcode), region);
        let (dice, mtu) = (&mut *self.dice, usize::from(self.attributes.path_mtu));
        let lengths = [0, 8, 16, mtu, mtu, mtu + 1, 3 * mtu, dice.skewed(9000)];
        packet.payload = vec![0xa5; dice.pick(&lengths)];
        packet.route.mtu = dice.pick(&[0, mtu as u16, mtu as u16, any as u16]);
        let is_reply = packet.operation().is_some_and(Operation::is_reply);

        let (header, carried) = (&mut packet.header, packet.payload.len() as u32);
        let sent = self.subject.adapter.query_qp(self.subject.qp).sq_psn;
        let (near, step) = (if is_reply { sent } else { header.psn }, dice.skewed(80) as u32);
        let psns = [
            near,
            near,
            near.wrapping_sub(step),
            near.wrapping_sub(step),
            near + step,
            near ^ 1 << 23,
            any as u32,
        ];
        header.psn = dice.pick(&psns);
        header.length = dice.pick(&[
            carried,
            carried,
            carried + mtu as u32,
            region.length,
            1 << 31,
            u32::MAX,
            step,
        ]);
        let last = u64::from(region.length).wrapping_sub(header.length.max(8).into());
        let offsets = [0, 0, 0, last, last.wrapping_add(1), u64::MAX, !7, u64::from(step) * 8, any];
        header.address = header.address.wrapping_add(dice.pick(&offsets));
        let usual_key = if self.service == Service::Ud { setup::QKEY } else { region.key };
        header.key = dice.pick(&[usual_key, usual_key, usual_key, usual_key ^ 1, any as u32]);
        header.flags = dice.word() as u8;
        header.immediate = dice.pick(&[region.key, 1, 0x11, any as u32]);
        header.acknowledgement = dice.pick(&[0, 0, 0x21 << 24, 0x60 << 24, (any >> 32) as u32]);
        packet
    }

    /// Asks and asks while the subject cannot answer.
    fn flood(&mut self) -> Verdict {
        let size = |side: &Side| format!("{:?}", side.adapter).len();
        let before = size(&self.subject);
        for _ in 0..FLOOD {
            let (operation, length) =
                self.dice.pick(&[(Operation::ReadRequest, 0), (Operation::FetchAdd, 16)]);
            let mut packet = self.next_request(
                Opcode::new(Service::Rc, operation, Position::ONLY),
                self.subject.buffer,
            );
            packet.payload = vec![0; length];
            let _ = packet.deliver(&mut self.subject.adapter, &mut self.subject.link.memory);
        }
        let growth = size(&self.subject).saturating_sub(before);
        require!(Leaks, growth < GROWTH_MAX, "a flood grew the adapter's state by {growth}");
        Ok(())
    }
}
