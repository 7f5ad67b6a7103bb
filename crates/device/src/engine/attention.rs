//! Who looks after the links: a program that polls, or the progress thread.
//!
//! A program that polls without pause takes a lease, and peers then wake nobody. It may stop at any
//! moment, so it keeps putting off an alarm for the thread. If that goes off, the thread announces
//! sleep to the peers, serves what comes, and sleeps with no tick.

use std::sync::Arc;
use std::time::Duration;

use verbatim_proto::{CqId, Time};
use verbatim_ring::Attention;

use super::Engine;
use crate::reactor::Reactor;
use crate::system;

const LEASE: Duration = Duration::from_millis(2);

/// The clock is read once in this many polls.
const ROUND: u32 = 16;

/// A round that takes longer is not polling without pause.
const ROUND_MOST: Duration = Duration::from_micros(200);

/// After arming a queue, a program polls this often before it counts as a poller again.
const POLLS_AFTER_ARMING: u32 = 4 * ROUND;

/// A poller that finds nothing for this long offers its core to others.
const YIELD_AFTER: Duration = Duration::from_micros(30);

/// An offer that took this long was taken up, so the core is shared and the next one comes at once.
const YIELD_TAKEN: Duration = Duration::from_micros(3);

/// How long a waiter spins for more before it sleeps.
const SPIN: Duration = Duration::from_micros(40);

/// The pace of retries for what no wake-up will announce.
const TICK: Duration = Duration::from_millis(2);

/// Spins only while that has been paying off. It does not when the peer needs this very core.
#[derive(Debug, Default)]
struct SpinRecord {
    misses: u32,
}

impl SpinRecord {
    fn should_try(&mut self) -> bool {
        let trying = self.misses < 3 || self.misses.is_multiple_of(32);
        self.misses = self.misses.wrapping_add(1);
        trying
    }
}

struct Spun {
    /// Whether something came after a wait.
    paid_off: bool,
    /// Whether traffic was still flowing when the time ran out.
    busy: bool,
}

#[derive(Debug, Default)]
pub struct Duty {
    is_leased: bool,
    reactor: Option<Arc<Reactor>>,
    /// When the thread will next wake by itself.
    alarm: Option<Time>,
    polls: u32,
    /// `polls` when a queue was last armed.
    armed_at: Option<u32>,
    round_at: Time,
    /// Whether this round has had a poll that found something, and one that found nothing.
    round_found: (bool, bool),
    found_at: Time,
    core_is_shared: bool,
    /// Whether the program waits for events in our own call, which can spin for them.
    spins_for_events: bool,
    program_spins: SpinRecord,
    thread_spins: SpinRecord,
    /// Whether peers were last told [`Attention::Polling`].
    announced_polling: bool,
    /// When a lease last ran out with packets waiting in a socket.
    lapsed_at: Time,
    /// Until then sockets wake the thread even under a lease.
    wire_watched_until: Time,
}

impl Duty {
    pub fn start(&mut self, reactor: Arc<Reactor>) {
        self.reactor = Some(reactor);
    }

    pub fn reactor(&self) -> Option<&Arc<Reactor>> {
        self.reactor.as_ref()
    }

    pub fn part_from_parent(&mut self) {
        self.reactor.iter().for_each(|reactor| reactor.close_in_child());
        *self = Self::default();
    }

    /// Puts the alarm off, if there is a lease and half of it has passed.
    #[inline]
    pub fn renew(&mut self, now: Time) {
        let suits = |alarm: Time| (now + LEASE / 2..=now + LEASE).contains(&alarm);
        if self.is_leased && !self.alarm.is_some_and(suits) {
            self.set_alarm(now + LEASE);
        }
    }

    fn set_alarm(&mut self, time: Time) {
        self.alarm = Some(time);
        self.reactor.iter().for_each(|reactor| reactor.wake_at(time));
    }

    /// Has the thread wake by `deadline`, unless a lease's holder will see to it.
    pub fn wake_for(&mut self, deadline: Option<Time>) {
        if let Some(deadline) = deadline
            && !self.is_leased
            && self.alarm.is_none_or(|alarm| deadline < alarm)
        {
            self.set_alarm(deadline);
        }
    }

    /// A remote peer cannot wake the thread as a local one does. So a program that keeps letting its
    /// lease lapse on traffic, as one that spins on its own memory does, is not relied on for a while.
    fn lapses_with_traffic(&mut self, now: Time) {
        if now - std::mem::replace(&mut self.lapsed_at, now) < 4 * LEASE {
            self.wire_watched_until = now + 50 * LEASE;
        }
    }

    /// Whether the program is about to sleep where we cannot see it.
    fn expects_sleep(&self) -> bool {
        self.armed_at.is_some() && !self.spins_for_events
    }
}

impl Engine {
    /// Does the device's work for a program that polls `cq`. True if it should then yield its core.
    #[inline(always)]
    pub fn on_poll(&mut self, cq: CqId) -> bool {
        if self.adapter.completions_waiting(cq) == 0 {
            let found = self.step();
            *if found { &mut self.duty.round_found.0 } else { &mut self.duty.round_found.1 } = true;
        }
        self.duty.polls = self.duty.polls.wrapping_add(1);
        self.mind_backlog();
        // A poll that looks at a socket costs far more than reading the clock.
        (self.duty.polls.is_multiple_of(ROUND) || self.fabric.udp.is_busy()) && self.end_round(cq)
    }

    #[inline(never)]
    fn end_round(&mut self, cq: CqId) -> bool {
        let now = system::now();
        let duty = &mut self.duty;
        let (found, idle) = std::mem::take(&mut duty.round_found);
        let steady = now - std::mem::replace(&mut duty.round_at, now) < ROUND_MOST
            || found && (self.fabric.udp.is_busy() || self.fabric.intake.streams.is_busy());
        duty.armed_at.take_if(|armed_at| duty.polls.wrapping_sub(*armed_at) > POLLS_AFTER_ARMING);
        if found || !idle {
            duty.found_at = now;
        }
        let patience = if duty.core_is_shared { Duration::ZERO } else { YIELD_AFTER };
        let yields = now - duty.found_at > patience && self.adapter.completions_waiting(cq) == 0;
        if duty.is_leased || steady && duty.armed_at.is_none() {
            self.take_lease(now);
        }
        if !found && !idle && self.duty.is_leased {
            // Its queue is never empty, but the lease is a promise to look at the links.
            self.step();
        }
        self.look_around(now, idle);
        yields
    }

    /// Notes how long an offer of the core took.
    pub fn after_yield(&mut self, took: Duration) {
        self.duty.core_is_shared = took > YIELD_TAKEN;
    }

    /// The chores of whoever is looking at the links without pause.
    fn look_around(&mut self, now: Time, idle: bool) {
        if idle {
            self.fabric.local.note_idle(now);
        }
        self.fabric.local.check_neglect(now);
        let polls = self.duty.announced_polling && now >= self.duty.wire_watched_until;
        self.fabric.udp.review(polls, now);
        self.fabric.intake.streams.review(polls, now);
        self.run_timers(now);
    }

    fn take_lease(&mut self, now: Time) {
        self.duty.is_leased = self.duty.reactor.is_some();
        self.duty.renew(now);
        self.announce_polling();
    }

    fn announce_polling(&mut self) {
        if !std::mem::replace(&mut self.duty.announced_polling, true) {
            self.fabric.local.announce(Attention::Polling);
        }
    }

    /// Sees to it that someone will send what a call of the program's could not.
    #[inline(always)]
    pub(super) fn mind_backlog(&mut self) {
        if (self.adapter.has_output() || self.fabric.udp.sender.has_output())
            && !self.duty.is_leased
        {
            self.arrange_for_backlog();
        }
    }

    #[inline(never)]
    fn arrange_for_backlog(&mut self) {
        let now = system::now();
        if self.duty.expects_sleep() { self.duty.wake_for(Some(now)) } else { self.take_lease(now) }
    }

    /// The program has armed a queue, and so may be about to sleep.
    pub fn on_arm(&mut self) {
        self.duty.armed_at = Some(self.duty.polls);
        if self.duty.is_leased && self.duty.expects_sleep() {
            self.hand_over();
        }
    }

    /// Spins briefly for a program that would otherwise sleep until `done`.
    pub fn spin_for_event(&mut self, done: impl Fn(&Self) -> bool, wanted: impl Fn() -> bool) {
        if self.duty.program_spins.should_try() {
            let now = system::now();
            self.take_lease(now);
            self.spin(|engine| done(engine) || wanted(), now + LEASE);
        }
        self.duty.spins_for_events = done(self);
        if self.duty.spins_for_events {
            self.duty.program_spins.misses = 0;
        } else if self.duty.is_leased {
            self.hand_over();
        }
    }

    /// Steps until `stop` or `end`, or until nothing has come for a while.
    fn spin(&mut self, stop: impl Fn(&Self) -> bool, end: Time) -> Spun {
        let (mut found_at, mut waited, mut paid_off) = (system::now(), false, false);
        loop {
            let (mut found, mut idle) = (false, false);
            for _ in 0..ROUND {
                if stop(self) {
                    return Spun { paid_off, busy: false };
                }
                let some = self.step();
                (found, idle) = (found | some, idle | !some);
                (paid_off, waited) = (paid_off | some & waited, waited | !some);
            }
            let now = system::now();
            self.duty.renew(now);
            self.look_around(now, idle);
            if found {
                found_at = now;
            }
            let quiet = now - found_at > SPIN;
            if quiet || now > end {
                return Spun { paid_off: paid_off || !quiet, busy: !quiet };
            }
        }
    }

    /// Ends any lease, and leaves everything ready for the thread to be woken.
    fn hand_over(&mut self) {
        self.duty.is_leased = false;
        self.fabric.local.announce(Attention::Asleep);
        let now = system::now();
        self.fabric.udp.review(false, now);
        self.fabric.intake.streams.review(false, now);
        let more = self.step() && self.step();
        if self.adapter.has_output() {
            self.fabric.local.ask_for_room();
        }
        let second_look = std::mem::take(&mut self.duty.announced_polling);
        let ticks = second_look
            || self.adapter.has_output()
            || self.fabric.local.needs_tick()
            || self.fabric.udp.needs_tick();
        if more || ticks {
            let now = system::now();
            self.duty.wake_for(Some(if more { now } else { now + TICK }));
        }
        let deadlines = [
            self.adapter.deadline(),
            self.cm.deadline,
            self.fabric.udp.census_due(),
            self.fabric.intake.streams.deadline,
        ];
        self.duty.wake_for(deadlines.into_iter().flatten().min());
    }

    /// The thread's work after a wake-up. It spins while
    /// traffic flows, until `stop` or `end`. True if it should come back without sleeping.
    pub fn serve(&mut self, was_busy: bool, stop: impl Fn() -> bool, end: Time) -> bool {
        let now = system::now();
        let lapsed = std::mem::take(&mut self.duty.is_leased);
        self.duty.spins_for_events &= !lapsed;
        self.duty.alarm.take_if(|alarm| *alarm <= now);
        self.fabric.local.retry_listeners(&mut self.random, &self.reporter);
        let found = self.step();
        self.bury_the_dead();
        self.run_timers(now);
        let is_streaming =
            self.fabric.udp.is_streaming() || self.fabric.intake.streams.is_streaming();
        if lapsed && now - self.duty.round_at > LEASE / 4 && is_streaming {
            self.duty.lapses_with_traffic(now);
        }
        // A program that polled a moment ago is likely to want this core, and to do the work itself.
        let program_is_away = now - self.duty.round_at > LEASE / 2;
        if program_is_away && (was_busy || found && self.duty.thread_spins.should_try()) {
            self.announce_polling();
            let spun = self.spin(|_| stop(), end);
            if spun.paid_off {
                self.duty.thread_spins.misses = 0;
            }
            if spun.busy {
                return true;
            }
        }
        self.hand_over();
        false
    }
}
