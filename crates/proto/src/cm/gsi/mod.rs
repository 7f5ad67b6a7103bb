//! The general services queue pair, which carries a manager's datagrams, and its watchdog.
//!
//! It is an ordinary UD queue pair, driven by doorbells, interrupts and completions. Losing any of
//! those stalls it, as on a card. The watchdog then moves it to error, drains it so that every
//! request completes exactly once, and starts it again with the sends that never left.

mod queue_pair;

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use verbatim_wire::Route;
use verbatim_wire::mad::MAD_SIZE;

use self::queue_pair::{DEPTH, QueuePair};
use super::{Datagram, Manager};
use crate::{Cause, Completion, CompletionKind, Incoming, Link, Medium, Payload, Status, Time};

/// How long work may stand still. Work is otherwise done within the call that brings it, so
/// a slow or sleeping process never trips this.
pub const STALL_TIME: Duration = Duration::from_millis(2);

/// What can be lost between the queue pair and its driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Doorbell,
    Interrupt,
    Completion,
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["doorbell", "interrupt", "completion"][*self as usize])
    }
}

/// Asked at every signal whether to lose it.
pub type Saboteur = Box<dyn FnMut(Signal) -> bool + Send>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GsiCounters {
    /// Sends and receives together.
    pub posted: u64,
    pub completed: u64,
    pub restarts: u64,
    pub malformed: u64,
}

/// A posted request. Requests retire in order, each once it has been `completed`.
struct Posted<T> {
    number: u64,
    completed: bool,
    content: T,
}

/// A manager with its queue pair.
///
/// Call [`Gsi::drive`] after a batch of [`Gsi::receive`], after calls on the manager, at
/// [`Gsi::deadline`], and when the link has room again if [`Gsi::is_blocked`].
pub struct Gsi {
    pub manager: Manager,
    /// On unless turned off. Without it a stall lasts for ever.
    pub watchdog: bool,
    pub saboteur: Option<Saboteur>,
    qp: QueuePair,
    sends: VecDeque<Posted<Datagram>>,
    receives: VecDeque<Posted<()>>,
    /// Receives that the queue pair has filled and that have not been retired.
    filled: usize,
    /// Flushed before they left.
    unsent: VecDeque<Datagram>,
    next_send: u64,
    next_receive: u64,
    /// A queue pair that has missed a doorbell ignores the later ones.
    deaf: bool,
    stalled_since: Option<Time>,
    restart_cause: Option<Signal>,
    counters: GsiCounters,
}

impl Gsi {
    pub fn new(manager: Manager) -> Self {
        let mut gsi = Self {
            manager,
            watchdog: true,
            saboteur: None,
            qp: QueuePair::new(),
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            filled: 0,
            unsent: VecDeque::new(),
            next_send: 0,
            next_receive: 0,
            deaf: false,
            stalled_since: None,
            restart_cause: None,
            counters: GsiCounters::default(),
        };
        gsi.post_receives();
        gsi
    }

    /// Takes a packet addressed to queue pair 1.
    pub fn receive<P: Payload + ?Sized>(
        &mut self,
        now: Time,
        packet: &Incoming<'_, P>,
    ) -> Result<(), Cause> {
        if packet.payload.length() != MAD_SIZE {
            self.counters.malformed += 1;
            return Ok(());
        }
        let mut bytes = [0; MAD_SIZE];
        packet.payload.read(&mut bytes);
        self.qp.receive(&Incoming {
            route: packet.route,
            header: packet.header,
            payload: &bytes,
        })?;
        self.filled += 1;
        if self.filled >= DEPTH / 2 {
            self.take_interrupt(now);
        }
        Ok(())
    }

    /// Handles what has arrived, runs the timers and sends. `medium` picks the link for a route.
    pub fn drive(&mut self, now: Time, link: &mut impl Link, medium: impl Fn(&Route) -> Medium) {
        if self.watchdog && self.stalled_since.is_some_and(|since| now - since >= STALL_TIME) {
            self.restart(now);
        }
        self.take_interrupt(now);
        self.manager.handle_timeout(now);
        loop {
            let posted = self.post_sends(&medium);
            self.deaf = self.deaf || posted && self.loses(Signal::Doorbell);
            if !self.deaf && (posted || self.qp.is_blocked()) {
                self.qp.ring_doorbell(link);
            }
            if !self.take_interrupt(now) {
                break;
            }
        }
        let stalled = self.stall().is_some();
        self.stalled_since = stalled.then(|| self.stalled_since.unwrap_or(now));
    }

    pub fn deadline(&self) -> Option<Time> {
        let watchdog = self.stalled_since.filter(|_| self.watchdog).map(|since| since + STALL_TIME);
        watchdog.into_iter().chain(self.manager.poll_timeout()).min()
    }

    /// Whether sends wait for room on the link.
    pub fn is_blocked(&self) -> bool {
        !self.deaf && self.qp.is_blocked()
    }

    /// The lost signal that work is waiting for, if any.
    pub fn stall(&self) -> Option<Signal> {
        if self.deaf {
            Some(Signal::Doorbell)
        } else if self.qp.has_completions() {
            Some(Signal::Interrupt)
        } else if self.filled > 0 || !self.sends.is_empty() && !self.qp.is_blocked() {
            Some(Signal::Completion)
        } else {
            None
        }
    }

    /// The cause of the latest restart, once.
    pub fn poll_restart(&mut self) -> Option<Signal> {
        self.restart_cause.take()
    }

    pub fn counters(&self) -> GsiCounters {
        self.counters
    }

    /// Requests that have been posted and have not completed.
    pub fn outstanding(&self) -> usize {
        self.sends.len() + self.receives.len()
    }

    fn loses(&mut self, signal: Signal) -> bool {
        self.saboteur.as_mut().is_some_and(|loses| loses(signal))
    }

    fn post_sends(&mut self, medium: impl Fn(&Route) -> Medium) -> bool {
        let before = self.sends.len();
        while self.sends.len() < DEPTH
            && let Some(datagram) = self.unsent.pop_front().or_else(|| self.manager.poll_transmit())
        {
            self.qp.post_send(self.next_send, &datagram, medium(&datagram.route));
            self.sends.push_back(Posted {
                number: self.next_send,
                completed: false,
                content: datagram,
            });
            self.next_send += 1;
            self.counters.posted += 1;
        }
        self.sends.len() > before
    }

    fn post_receives(&mut self) {
        while self.receives.len() < DEPTH {
            self.qp.post_receive(self.next_receive);
            self.receives.push_back(Posted {
                number: self.next_receive,
                completed: false,
                content: (),
            });
            self.next_receive += 1;
            self.counters.posted += 1;
        }
    }

    /// Runs the interrupt handler if an interrupt has come. Only the handler asks for the next.
    fn take_interrupt(&mut self, now: Time) -> bool {
        if !self.qp.take_interrupt() || self.loses(Signal::Interrupt) {
            return false;
        }
        while let Some(completion) = self.qp.poll() {
            if !self.loses(Signal::Completion) {
                self.complete(now, &completion);
            }
        }
        self.counters.completed += retire(&mut self.sends) as u64;
        let retired = retire(&mut self.receives);
        self.counters.completed += retired as u64;
        self.filled -= retired;
        self.post_receives();
        self.qp.arm();
        true
    }

    fn complete(&mut self, now: Time, completion: &Completion) {
        if completion.kind == CompletionKind::Send {
            let send = mark(&mut self.sends, completion.id);
            self.unsent.extend(send.filter(|_| completion.status == Status::Flushed));
        } else if mark(&mut self.receives, completion.id).is_some()
            && completion.status == Status::Success
        {
            match self.qp.received(completion.id) {
                Some(datagram) => self.manager.handle_datagram(now, &datagram),
                None => self.counters.malformed += 1,
            }
        }
    }

    fn restart(&mut self, now: Time) {
        self.restart_cause = self.stall();
        self.counters.restarts += 1;
        self.qp.fail();
        while let Some(completion) = self.qp.poll() {
            self.complete(now, &completion);
        }
        // Those whose completions were lost end here too. A lost datagram's sender repeats it.
        self.counters.completed += self.outstanding() as u64;
        self.sends.clear();
        self.receives.clear();
        (self.filled, self.deaf, self.stalled_since) = (0, false, None);
        self.qp.start();
        self.post_receives();
    }
}

/// Notes a request's completion, and gives its content unless it had one already.
fn mark<T: Copy>(queue: &mut VecDeque<Posted<T>>, number: u64) -> Option<T> {
    let index = number.checked_sub(queue.front()?.number)?;
    let posted = queue.get_mut(index as usize)?;
    (!std::mem::replace(&mut posted.completed, true)).then_some(posted.content)
}

fn retire<T>(queue: &mut VecDeque<Posted<T>>) -> usize {
    let count = queue.iter().take_while(|posted| posted.completed).count();
    queue.drain(..count).count()
}
