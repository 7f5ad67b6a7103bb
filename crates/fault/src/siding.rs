//! Where packets wait while a fault keeps them back.

use std::collections::BTreeMap;
use std::sync::Arc;

use verbatim_proto::Time;

use crate::Fault;

/// What a siding holds at most. Like a switch with a full buffer, it loses the rest.
pub const SIDING_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub enum Wait {
    Until(Time),
    /// Until [`Siding::overtake`], or this time at the latest.
    Overtaken(Time),
    /// Until [`Siding::release`] finds this fault over.
    While(Arc<Fault>),
}

/// When it is due, then the order of arrival.
type Place = (Time, u64);

#[derive(Debug)]
pub struct Siding<T> {
    /// Each with its size.
    timed: BTreeMap<Place, (T, usize)>,
    held: Vec<(Arc<Fault>, u64, (T, usize))>,
    /// The packet that waits to be overtaken.
    behind: Option<Place>,
    arrivals: u64,
    bytes: usize,
}

impl<T> Default for Siding<T> {
    fn default() -> Self {
        Self { timed: BTreeMap::new(), held: Vec::new(), behind: None, arrivals: 0, bytes: 0 }
    }
}

impl<T> Siding<T> {
    /// Keeps a packet with a payload of `length` bytes. False if there is no room.
    pub fn park(&mut self, packet: T, length: usize, wait: Wait) -> bool {
        let size = length + 2 * size_of::<T>() + size_of::<Place>();
        if self.bytes + size > SIDING_BYTES {
            return false;
        }
        self.bytes += size;
        self.arrivals += 1;
        match wait {
            Wait::While(fault) => self.held.push((fault, self.arrivals, (packet, size))),
            // If both waited, they would leave in the order that they came.
            Wait::Overtaken(_) if self.behind.is_some() => {
                self.timed.insert((Time(0), self.arrivals), (packet, size));
                self.overtake();
            }
            Wait::Until(time) | Wait::Overtaken(time) => {
                self.timed.insert((time, self.arrivals), (packet, size));
                if matches!(wait, Wait::Overtaken(_)) {
                    self.behind = Some((time, self.arrivals));
                }
            }
        }
        true
    }

    /// A later packet has gone by.
    pub fn overtake(&mut self) {
        if let Some(packet) = self.behind.take().and_then(|place| self.timed.remove(&place)) {
            self.arrivals += 1;
            self.timed.insert((Time(0), self.arrivals), packet);
        }
    }

    /// Makes due the packets of those faults that are over.
    pub fn release(&mut self, is_over: impl Fn(&Fault) -> bool) {
        let released = self.held.extract_if(.., |(fault, ..)| is_over(fault));
        self.timed.extend(released.map(|(_, arrival, packet)| ((Time(0), arrival), packet)));
    }

    /// Offers the first packet that is due to `take`, which says whether it has gone.
    /// Returns that answer, or `None` if nothing is due.
    pub fn offer_due(&mut self, now: Time, take: impl FnOnce(&T) -> bool) -> Option<bool> {
        let first = self.timed.first_entry().filter(|first| first.key().0 <= now)?;
        let taken = take(&first.get().0);
        if taken {
            self.behind.take_if(|place| place == first.key());
            self.bytes -= first.remove().1;
        }
        Some(taken)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.timed.first_key_value().map(|((time, _), _)| *time)
    }
}
