//! One queue pair's requests: drawing them, and what each should do.

use std::ops::Range;

use verbatim_proto::{
    Access, Action, Atomic, Destination, Path, QpAttributes, QpId, Remote, SendFlags, SendRequest,
    Service, Sge, Span, Status,
};

use super::program::Program;
use crate::check::{Ledger, Verdict};
use crate::world::{World, after_atomic, span_of};
use crate::{Dice, setup};

/// The region of the peer's that a flow writes, reads and updates.
#[derive(Debug)]
pub(super) struct Target {
    pub span: Span,
    pub start: Remote,
    /// What it holds once every request posted so far has run, in order.
    pub model: Vec<u8>,
    /// Whether the peer has deregistered it.
    pub withdrawn: bool,
}

impl Target {
    pub fn part(&self, range: &Range<usize>) -> Span {
        Span { address: self.span.address + range.start as u64, length: range.len() }
    }
}

#[derive(Debug)]
pub(super) struct Request {
    pub action: Action,
    pub signaled: bool,
    /// What it carries, or should bring back.
    pub data: Vec<u8>,
    /// Empty if the data is inline.
    pub sges: Vec<Sge>,
    /// The part of the target that it touches.
    pub range: Range<usize>,
    /// The error that it was made to draw.
    pub flaw: Option<Status>,
    pub succeeded: bool,
}

impl Request {
    pub fn changes_target(&self) -> bool {
        !matches!(self.action, Action::Send { .. } | Action::Read { .. })
    }

    pub fn overlaps(&self, range: &Range<usize>) -> bool {
        self.range.start < range.end && range.start < self.range.end
    }

    pub fn takes_receive(&self) -> bool {
        matches!(self.action, Action::Send { .. } | Action::Write { immediate: Some(_), .. })
    }
}

/// How a seed's flows behave.
#[derive(Clone, Copy, Debug)]
pub(super) struct Habits {
    /// The room of each receive.
    pub send_max: usize,
    /// The size of each target.
    pub target_size: usize,
    pub flaw_chance: f64,
    pub signal_chance: f64,
}

#[derive(Debug)]
pub(super) struct Flow {
    pub host: usize,
    pub qp: QpId,
    pub service: Service,
    pub attributes: QpAttributes,
    pub path: Path,
    pub depth: usize,
    /// Where its queue pair's receives come from.
    pub pool: usize,
    pub target: Target,
    pub left_to_post: usize,
    pub requests: Vec<Request>,
    pub ledger: Ledger,
    /// Whether a request has completed in error.
    pub failed: bool,
    /// The request after the last that the peer has received, and how many it has.
    pub received_up_to: usize,
    pub received: usize,
}

impl Flow {
    pub fn is_reliable(&self) -> bool {
        self.service == Service::Rc
    }

    pub fn has_flaw(&self) -> bool {
        self.requests.iter().any(|request| request.flaw.is_some())
    }

    pub fn can_post(&self) -> bool {
        self.left_to_post > 0 && self.ledger.outstanding() < self.depth
    }

    /// Posts one request. `programs` are those of every host.
    pub fn post(
        &mut self,
        world: &mut World,
        programs: &mut [Program],
        habits: &Habits,
        dice: &mut Dice,
    ) -> Verdict {
        self.left_to_post -= 1;
        let mut request = self.draw(habits, dice);
        let (program, fetches) = (&mut programs[self.host], request.action.fetches());
        let inline = !fetches && request.data.len() <= setup::INLINE && dice.chance(0.4);
        if fetches {
            request.sges =
                program.scatter(world, &vec![0; request.data.len()], Access::LOCAL_WRITE, dice)?;
        } else if !inline {
            request.sges = program.scatter(world, &request.data, Access::empty(), dice)?;
        }
        let (mut action, mut sges) = (request.action, request.sges.clone());
        if request.flaw.is_none() && dice.chance(habits.flaw_chance) {
            request.flaw = self.spoil(&mut action, &mut sges, request.data.len(), dice);
        }

        let mut flags = SendFlags::empty();
        flags.set(SendFlags::SIGNALED, request.signaled);
        flags.set(SendFlags::SOLICITED, dice.chance(0.1));
        // Without a fence, a read may see what a later request writes.
        let reads = |earlier: &Request| {
            matches!(earlier.action, Action::Read { .. }) && earlier.overlaps(&request.range)
        };
        flags.set(
            SendFlags::FENCE,
            request.changes_target() && self.requests.iter().any(reads) || dice.chance(0.05),
        );
        let (qp_number, qkey) = (self.attributes.dest_qp, setup::QKEY);
        let to = Some(Destination { path: &self.path, pd: program.pd, qp_number, qkey });
        let posted =
            SendRequest { id: self.ledger.post(request.signaled) as u64, action, flags, to };
        world.log.say(
            world.now(),
            format_args!(
                "host {} posts to {:?}: {} B, {:?} {posted:x?}",
                self.host,
                self.qp,
                request.data.len(),
                request.flaw
            ),
        );
        let mut queue = world.adapter(self.host).post(self.qp);
        if inline {
            let (front, back) = request.data.split_at(dice.within(0..=request.data.len()));
            queue.send_inline(&posted, [front, back].into_iter())?;
        } else {
            queue.send(&posted, &sges)?;
        }
        self.grant(&request, programs);
        self.requests.push(request);
        Ok(())
    }

    /// Chooses a request, and plays it on the model.
    fn draw(&mut self, habits: &Habits, dice: &mut Dice) -> Request {
        let (mtu, size) = (usize::from(self.attributes.path_mtu), self.target.model.len());
        let kind = dice.below(match self.service {
            Service::Ud => 1,
            Service::Uc => 4,
            _ => 9,
        });
        let most = match (kind, self.service) {
            (_, Service::Ud) => habits.send_max.min(mtu),
            (0 | 1, _) => habits.send_max,
            _ => size,
        };
        let length = match dice.below(4) {
            0 => (mtu * dice.within(1..=4) + dice.below(3) - 1).min(most),
            1 => dice.within(0..=most),
            _ => dice.skewed(most),
        };
        let (offset, length) = match kind {
            0 | 1 => (0, length),
            2..=5 => (dice.within(0..=size - length), length),
            // A few words, so that atomics build on each other.
            _ => (dice.below(3) * 8, 8),
        };
        let mut range = offset..offset + length;
        let remote =
            Remote { address: self.target.start.address + offset as u64, ..self.target.start };
        let immediate = dice.chance(0.4).then(|| dice.word() as u32);
        let (model, mut flaw) = (&mut self.target.model, None);
        let (action, data) = match kind {
            0 | 1 => {
                range = 0..0;
                let too_long = self.service == Service::Rc && dice.chance(habits.flaw_chance / 2.0);
                flaw = too_long.then_some(Status::RemoteInvalidRequest);
                (
                    Action::Send { immediate },
                    dice.bytes(if too_long {
                        most + 1 + verbatim_wire::GRH_LENGTH
                    } else {
                        length
                    }),
                )
            }
            2 | 3 => {
                let data = dice.bytes(length);
                model[range.clone()].copy_from_slice(&data);
                (Action::Write { remote, immediate }, data)
            }
            4 | 5 => (Action::Read { remote }, model[range.clone()].to_vec()),
            8 => {
                let bytes = dice.word().to_ne_bytes();
                model[range.clone()].copy_from_slice(&bytes);
                (Action::AtomicWrite { remote, bytes }, Vec::new())
            }
            _ => {
                let before = u64::from_ne_bytes(std::array::from_fn(|at| model[offset + at]));
                let (compare, value) = (before ^ dice.below(2) as u64, dice.word());
                let (action, atomic) = if kind == 6 {
                    (Action::FetchAdd { remote, add: value }, Atomic::FetchAdd { add: value })
                } else {
                    let swap = value;
                    (
                        Action::CompareSwap { remote, compare, swap },
                        Atomic::CompareSwap { compare, swap },
                    )
                };
                model[range.clone()].copy_from_slice(&after_atomic(before, atomic).to_ne_bytes());
                (action, before.to_ne_bytes().to_vec())
            }
        };
        // Only a completion frees the queue's slots.
        let unsignaled = self.requests.iter().rev().take_while(|earlier| !earlier.signaled).count();
        let signaled = self.left_to_post == 0
            || unsignaled + 1 >= self.depth
            || dice.chance(habits.signal_chance);
        Request { action, signaled, data, sges: Vec::new(), range, flaw, succeeded: false }
    }

    /// Makes a mistake in a request of `length` bytes if it can, and says what error that deserves.
    fn spoil(
        &self,
        action: &mut Action,
        sges: &mut [Sge],
        length: usize,
        dice: &mut Dice,
    ) -> Option<Status> {
        let (remote, is_atomic) = match action {
            Action::Write { remote, .. } | Action::Read { remote } => (Some(remote), false),
            Action::CompareSwap { remote, .. } | Action::FetchAdd { remote, .. } => {
                (Some(remote), true)
            }
            _ => (None, false),
        };
        let Some(remote) = remote.filter(|_| length > 0 && dice.chance(0.7)) else {
            let sge = sges.iter_mut().rfind(|sge| sge.length > 0)?;
            if dice.chance(0.5) {
                sge.key ^= 1
            } else {
                sge.address += 1
            }
            return Some(Status::LocalProtection);
        };
        let (start, step) = (self.target.start.address, if is_atomic { 8 } else { 1 });
        match dice.below(4) {
            0 if is_atomic => {
                remote.address += 4;
                return Some(Status::RemoteInvalidRequest);
            }
            0 | 1 => remote.key ^= 1,
            2 => remote.address = start.wrapping_sub(step),
            _ => remote.address = start + (self.target.span.length - length) as u64 + step,
        }
        Some(Status::RemoteAccess)
    }

    /// Opens the memory that a request may touch.
    fn grant(&self, request: &Request, programs: &mut [Program]) {
        let own = &mut programs[self.host];
        let local = if request.action.fetches() { &mut own.writable } else { &mut own.readable };
        request.sges.iter().for_each(|sge| local.open(span_of(sge)));
        let peer = &mut programs[setup::host_of(self.path.route.destination)];
        // A long read is asked for in pieces, and those before its bad end are answered.
        let is_read = matches!(request.action, Action::Read { .. });
        if is_read && request.flaw == Some(Status::RemoteAccess) && !self.target.withdrawn {
            peer.readable.open(self.target.span);
        }
        // On a reliable connection, nothing runs after a request that fails.
        if request.flaw.is_none()
            && !self.target.withdrawn
            && !(self.is_reliable() && self.has_flaw())
        {
            let remote =
                if request.changes_target() { &mut peer.writable } else { &mut peer.readable };
            remote.open(self.target.part(&request.range));
        }
    }

    /// Closes the memory of a request that has ended. A late copy of a read may still be answered,
    /// and a write that failed or was never acknowledged may still land.
    pub fn release(&self, request: &Request, programs: &mut [Program]) {
        let own = &mut programs[self.host];
        let local = if request.action.fetches() { &mut own.writable } else { &mut own.readable };
        request.sges.iter().for_each(|sge| local.close(span_of(sge)));
        if request.succeeded && request.changes_target() && self.is_reliable() {
            let peer = &mut programs[setup::host_of(self.path.route.destination)];
            peer.writable.close(self.target.part(&request.range));
        }
    }
}
