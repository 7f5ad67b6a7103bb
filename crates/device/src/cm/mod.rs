//! The connection manager: ids, their addresses and their event channels.
//!
//! The protocol is [`verbatim_proto::cm`]. This module gives it ports that hold across processes,
//! a way to the right process for each datagram, and news of deaths.

mod address;
mod channel;
mod connection;
mod faults;
mod id;
mod ports;
mod routing;
mod stream;

use rand::Rng;
use rustc_hash::FxHashMap;
use slab::Slab;
use verbatim_proto::cm::{
    Binding, Config, Counters, EventKind, Gsi, GsiCounters, Id, Manager, PATIENCE, Saboteur,
    Signal, Summary,
};
use verbatim_proto::{Cause, Incoming, Refusal, Time};
use verbatim_wire::Gid;
use verbatim_wire::mad::reason;

use self::channel::Channel;
pub use self::channel::{CmChannel, CmEvent, CmEventKind};
pub use self::connection::DATAGRAM_QKEY;
use self::id::Entry;
pub use self::id::{CmAddresses, CmId, CmOption};
use self::ports::Ports;
pub use self::routing::owner;
use self::routing::{GsiLink, comm_ids_of, sender};
use crate::engine::Engine;
use crate::local::{BLOCK_BITS, Name};
use crate::memory::RawPayload;
use crate::{Device, system};

/// How soon to try again when a ring had no room for a datagram.
const RETRY: std::time::Duration = std::time::Duration::from_micros(500);

/// This many steps read a full ring to its end.
pub const STEPS_TO_DRAIN: usize = 128;

/// What runs once the process has made an id.
struct Running {
    gsi: Gsi,
    /// The block of queue pair numbers that this process's communication ids name.
    block: u32,
}

#[derive(Default)]
pub struct Cm {
    running: Option<Box<Running>>,
    ids: FxHashMap<Id, Entry>,
    channels: Slab<Channel>,
    ports: Ports,
    /// Whether datagrams have arrived since the last [`Engine::drive_cm`].
    pub has_input: bool,
    /// The addresses and blocks of the processes that sent them.
    senders: Vec<(Gid, u32)>,
    /// Blocks whose processes have gone.
    dead: Vec<u32>,
    pub deadline: Option<Time>,
    /// The address, and so the network, from which each multicast group was last joined.
    pub group_sources: FxHashMap<Gid, Gid>,
    watchdog_off: bool,
    /// Until there is a queue pair to give it to.
    saboteur: Option<Saboteur>,
}

/// The connection manager, for display.
#[derive(Clone, Debug, Default)]
pub struct CmStatus {
    pub connections: Vec<Summary>,
    pub listeners: Vec<Binding>,
    pub counters: Counters,
    pub gsi: GsiCounters,
    /// The lost signal that the general services queue pair is waiting for.
    pub stall: Option<Signal>,
}

impl Cm {
    pub fn new(watchdog: bool) -> Self {
        Self { watchdog_off: !watchdog, ..Self::default() }
    }

    /// Takes a packet for queue pair 1.
    #[cold]
    pub fn receive(&mut self, packet: &Incoming<'_, RawPayload>) -> Result<(), Cause> {
        let running = self.running.as_mut().ok_or(Cause::NoSuchQp { number: 1 })?;
        self.has_input = true;
        let sender = sender(packet).map(|block| (packet.route.source, block));
        self.senders.extend(sender.filter(|sender| self.senders.last() != Some(sender)));
        running.gsi.receive(system::now(), packet)
    }

    /// Notes that the process behind `name` has hung up.
    pub fn note_gone(&mut self, name: Name) {
        if let (Name::Block(block), Some(_)) = (name, &self.running) {
            self.dead.push(block);
        }
    }

    /// Ids stay the parent's. Channels and the fault settings carry on in the child.
    pub fn part_from_parent(&mut self) {
        let Self { running, mut channels, watchdog_off, saboteur, .. } = std::mem::take(self);
        channels.iter_mut().for_each(|(_, channel)| channel.part_from_parent());
        let saboteur = saboteur.or_else(|| running?.gsi.saboteur);
        *self = Self { channels, watchdog_off, saboteur, ..Self::default() };
    }

    pub fn status(&self) -> CmStatus {
        let Some(Running { gsi, .. }) = self.running.as_deref() else {
            return CmStatus::default();
        };
        CmStatus {
            connections: gsi.manager.connections().collect(),
            listeners: gsi.manager.listeners().map(|(_, binding)| binding).collect(),
            counters: gsi.manager.counters(),
            gsi: gsi.counters(),
            stall: gsi.stall(),
        }
    }

    fn manager(&mut self) -> &mut Manager {
        &mut self.running.as_mut().expect("an id exists, so the manager runs").gsi.manager
    }
}

impl Engine {
    /// To be called with the progress thread running.
    fn start_cm(&mut self) -> Result<(), Refusal> {
        if self.cm.running.is_none() {
            let block = self.numbers.take(&mut self.fabric.local, &mut self.random)? >> BLOCK_BITS;
            self.fabric.local.home = block;
            let (guid, seed) = (self.port.guids[0], self.random.random());
            let mut gsi =
                Gsi::new(Manager::new(Config { guid, comm_ids: comm_ids_of(block), seed }));
            (gsi.watchdog, gsi.saboteur) = (!self.cm.watchdog_off, self.cm.saboteur.take());
            self.cm.running = Some(Box::new(Running { gsi, block }));
        }
        Ok(())
    }

    /// Follows up on datagrams, timers and calls.
    #[inline(never)]
    pub fn drive_cm(&mut self) {
        let Some(Running { gsi, block }) = self.cm.running.as_deref_mut() else { return };
        let now = system::now();
        self.cm.has_input = false;
        let mut link = GsiLink { fabric: &mut self.fabric, own_block: *block };
        gsi.drive(now, &mut link, |route| self.port.medium(route.destination));
        self.fabric.flush();
        if let Some(signal) = gsi.poll_restart() {
            self.reporter.say(
                "gsi",
                format_args!("the management queue pair stalled on a lost {signal}; it was drained and restarted"),
            );
        }
        let retry = gsi.is_blocked().then_some(now + RETRY);
        self.cm.deadline = retry.into_iter().chain(gsi.deadline()).min();
        self.duty.wake_for(self.cm.deadline);

        // A ring to each peer is what reveals its death.
        while let Some((address, block)) = self.cm.senders.pop() {
            if self.port.is_local(address)
                && self.fabric.local.probe(Name::Block(block))
                    == Err(rustix::io::Errno::CONNREFUSED)
            {
                self.cm.dead.push(block);
                self.duty.wake_for(Some(now));
            }
        }
        while let Some(event) = self.cm.manager().poll_event() {
            if self.cm.rejects(&event) {
                self.duty.wake_for(self.cm.deadline);
                continue;
            }
            self.explain_cm_event(event.id, &event.kind);
            self.cm.dispatch(event);
        }
    }

    /// Ends the connections of dead processes, after all that they had sent. To be called on the
    /// progress thread.
    pub fn bury_the_dead(&mut self) {
        while !self.cm.dead.is_empty() {
            let dead = std::mem::take(&mut self.cm.dead);
            self.fabric.local.catch_up(&mut self.random, &self.reporter);
            let _ = (0..STEPS_TO_DRAIN).all(|_| self.step());
            for block in dead {
                let is_local = |gid| self.port.is_local(gid);
                self.cm.manager().handle_death(system::now(), comm_ids_of(block), is_local);
            }
            self.drive_cm();
        }
    }

    fn explain_cm_event(&self, id: Id, kind: &EventKind) {
        let (event, why) = match kind {
            EventKind::Rejected { reason: reason::INVALID_SERVICE_ID, .. } => {
                ("REJECTED", "nothing listens there; start the server first, and check its address")
            }
            EventKind::Rejected { reason: reason::STALE_CONNECTION, .. } => {
                ("REJECTED", "a queue pair number is in another connection; use one for each")
            }
            EventKind::TimedOut => {
                ("UNREACHABLE", "check that it runs, reads its events, and accepts or rejects")
            }
            EventKind::Disconnected { timed_out: true } => {
                ("DISCONNECTED", "it should answer with rdma_disconnect or rdma_destroy_id")
            }
            _ => return,
        };
        let Some(peer) = self.cm.ids.get(&id).and_then(|entry| entry.remote) else { return };
        let waited = match kind {
            EventKind::Rejected { .. } => String::new(),
            _ => format!("no answer in {} s or more; ", PATIENCE.as_secs()),
        };
        self.reporter.say(why, format_args!("RDMA_CM_EVENT_{event} for {peer}: {waited}{why}"));
    }
}

impl Device {
    /// Has `saboteur` choose which signals of the general services queue pair are lost.
    pub fn sabotage_gsi(&self, saboteur: Option<Saboteur>) {
        self.engine().cm.sabotage(saboteur);
    }

    /// Turns the watchdog of the general services queue pair on, as it starts, or off.
    pub fn set_gsi_watchdog(&self, on: bool) {
        let mut engine = self.engine();
        engine.cm.watchdog_off = !on;
        engine.cm.running.iter_mut().for_each(|running| running.gsi.watchdog = on);
        engine.drive_cm();
    }

    pub fn cm_status(&self) -> CmStatus {
        self.engine().cm.status()
    }
}
