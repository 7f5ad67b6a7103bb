//! One process's share of a device: its objects, and the traffic among them and the links.

mod memory;
mod objects;
mod stream;
mod survey;
mod traffic;
mod work;
mod xrc;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;
use slab::Slab;
use verbatim_wire::Gid;

use self::objects::Pd;
pub use self::stream::STREAM_ACCESS;
pub use self::survey::{CqSurvey, QpSurvey, RegionSurvey, SendSurvey};
pub use self::work::Posting;
pub use self::xrc::XrcPosition;
use crate::cq::{Cq, Slots};
use crate::keys::Keys;
use crate::qp::Qp;
use crate::receive_queue::Srq;
use crate::table::Table;
use crate::{AsyncEvent, Completion, CqId, Event, Hop, Limits, QpId, Time};

/// What queue pairs use in common.
#[derive(Debug)]
pub(crate) struct Shared {
    pub limits: Limits,
    pub keys: Keys,
    pub cqs: Slab<Cq>,
    pub srqs: Slab<Srq>,
    pub events: VecDeque<Event>,
    /// The time that the driver last gave.
    pub now: Time,
    /// Queue pairs whose timers must run as soon as the time is known.
    pub timers_to_run: Vec<QpId>,
    epoch: u32,
}

impl Shared {
    #[inline(always)]
    pub fn complete(&mut self, cq: CqId, entry: (Completion, Option<Slots>), solicited: bool) {
        self.cqs[cq.0 as usize].push(cq, entry, solicited, &mut self.events);
    }

    pub fn next_epoch(&mut self) -> u32 {
        self.epoch = self.epoch.wrapping_add(1);
        self.epoch
    }
}

/// The objects of one process. Ids given to it must be those of live objects, or it panics.
#[derive(Debug)]
pub struct Adapter {
    shared: Shared,
    pds: Slab<Pd>,
    qps: Slab<Box<Qp>>,
    numbers: Table<QpId>,
    address_handles: usize,
    groups: BTreeMap<Gid, Vec<QpId>>,
    /// Queue pairs with something new to send.
    touched: Vec<QpId>,
    /// Queue pairs with more to send, waiting in line for each hop that has any.
    turns: Vec<(Hop, VecDeque<QpId>)>,
    timers: BTreeSet<(Time, QpId)>,
    random: ChaCha8Rng,
}

impl Adapter {
    /// Keys are drawn from `seed`, so outside tests it must be secret.
    pub fn new(limits: Limits, seed: [u8; 32]) -> Self {
        Self {
            shared: Shared {
                limits,
                keys: Keys::default(),
                cqs: Slab::new(),
                srqs: Slab::new(),
                events: VecDeque::new(),
                now: Time::default(),
                timers_to_run: Vec::new(),
                epoch: 0,
            },
            pds: Slab::new(),
            qps: Slab::new(),
            numbers: Table::default(),
            address_handles: 0,
            groups: BTreeMap::new(),
            touched: Vec::new(),
            turns: Vec::new(),
            timers: BTreeSet::new(),
            random: ChaCha8Rng::from_seed(seed),
        }
    }

    /// Draws later keys from a new seed, as a forked child must.
    pub fn reseed(&mut self, seed: [u8; 32]) {
        self.random = ChaCha8Rng::from_seed(seed);
    }

    pub fn limits(&self) -> &Limits {
        &self.shared.limits
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        !self.shared.events.is_empty()
    }

    /// The next event. Take them all before destroying an object, since they name objects by id.
    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.shared.events.pop_front()?;
        if let Event::Async(AsyncEvent::CqOverran(cq)) = event {
            // Their completions are being lost, so they cannot go on.
            for (_, qp) in &mut self.qps {
                if qp.context.spec.send_cq == cq || qp.context.spec.receive_cq == cq {
                    qp.fail(&mut self.shared);
                }
            }
        }
        Some(event)
    }
}
