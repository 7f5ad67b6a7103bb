//! Every other host writes to host 0 as fast as it can.

use verbatim_proto::{
    Access, Action, CqId, PdId, QpId, QpState, Remote, SendFlags, SendRequest, Service, Sge,
    Status, Time,
};

use super::Workload;
use crate::check::{self, Verdict};
use crate::world::{Wake, World, span_of};
use crate::{Dice, require, setup};

/// Writes that each sender keeps posted.
const DEPTH: usize = 4;

#[derive(Debug)]
struct Sender {
    pd: PdId,
    cq: CqId,
    qp: QpId,
    source: Sge,
    /// Host 0's queue pair and region for it.
    peer_qp: QpId,
    target: Sge,
    posted: usize,
}

#[derive(Debug)]
pub struct Incast {
    writes: usize,
    target: (PdId, CqId),
    senders: Vec<Sender>,
    /// When each write of each sender completed.
    pub completed_at: Vec<Vec<Time>>,
}

impl Incast {
    /// Each sender makes so many `writes` of `length` bytes.
    pub fn new(world: &mut World, writes: usize, length: usize, mut dice: Dice) -> Verdict<Self> {
        let target = (world.adapter(0).create_pd()?, world.adapter(0).create_cq(1)?);
        let mut senders = Vec::new();
        for host in 1..world.hosts.len() {
            let (pd, cq) =
                (world.adapter(host).create_pd()?, world.adapter(host).create_cq(DEPTH as u32)?);
            let number = host as u32 + 1;
            let mut open =
                |here: usize, there, (pd, cq), contents: &[u8], access: Access| -> Verdict<_> {
                    let span = world.memories[here].allocate(contents);
                    let adapter = world.adapter(here);
                    let qp = adapter
                        .create_qp(number, setup::spec(Service::Rc, pd, cq, None, DEPTH as u32))?;
                    let attributes = setup::usual_attributes(number);
                    let path = setup::path(here, there, attributes.path_mtu);
                    setup::bring_up(adapter, qp, QpState::ReadyToSend, attributes, path)?;
                    Ok((qp, setup::register(adapter, pd, span, access)?))
                };
            let (qp, source) = open(host, 0, (pd, cq), &dice.bytes(length), Access::empty())?;
            let (peer_qp, target) = open(0, host, target, &vec![0; length], Access::FULL)?;
            senders.push(Sender { pd, cq, qp, source, peer_qp, target, posted: 0 });
            world.set_alarm(host, world.now());
        }
        Ok(Self { writes, target, completed_at: vec![Vec::new(); senders.len()], senders })
    }
}

impl Workload for Incast {
    fn wake(&mut self, world: &mut World, host: usize, wake: Wake) -> Verdict {
        require!(Status, host != 0, "the target was told {wake:?}");
        let (sender, completed_at) =
            (&mut self.senders[host - 1], &mut self.completed_at[host - 1]);
        for completion in world.poll(host, sender.cq)? {
            require!(Status, completion.status == Status::Success, "host {host}: {completion:?}");
            completed_at.push(world.now());
        }
        let remote = Remote { address: sender.target.address, key: sender.target.key };
        let action = Action::Write { remote, immediate: None };
        while sender.posted < self.writes.min(completed_at.len() + DEPTH) {
            let request = SendRequest { id: 0, action, flags: SendFlags::SIGNALED, to: None };
            world.adapter(host).post(sender.qp).send(&request, &[sender.source])?;
            sender.posted += 1;
        }
        world.ring_doorbell(host, sender.qp);
        Ok(())
    }

    fn wind_down(&mut self, world: &mut World) -> Verdict {
        for (host, sender) in (1..).zip(&self.senders) {
            let done = self.completed_at[host - 1].len();
            require!(Progress, done == self.writes, "host {host} finished only {done} writes");
            let sent = world.memories[host].view(span_of(&sender.source));
            check::same_data("the target", sent, world.memories[0].view(span_of(&sender.target)))?;
            for (host, qp, key) in
                [(host, sender.qp, sender.source.key), (0, sender.peer_qp, sender.target.key)]
            {
                world.adapter(host).destroy_qp(qp)?;
                world.deregister(host, key);
            }
        }
        Ok(())
    }

    fn finish(&mut self, world: &mut World) -> Verdict {
        let objects = self.senders.iter().map(|sender| (sender.pd, sender.cq));
        (std::iter::once(self.target).chain(objects).enumerate())
            .try_for_each(|(host, (pd, cq))| check::nothing_is_left(world.adapter(host), pd, cq))
    }
}
