//! The congestion window and the round-trip estimate, for links that lose packets.

use std::time::Duration;

use super::Flight;
use crate::Time;

/// Sizes are in packets.
const INITIAL: u64 = 32;
const LEAST: u64 = 1;
const MOST: u64 = 1024;

/// A gain takes at least this many acknowledged packets, or a crowd of small windows would add
/// more each round trip than a queue holds.
const GAIN_COST_LEAST: u64 = 8;

/// A window of one packet shrinks further in this many steps, by resting between packets.
const FULL_DUTY: u32 = 8;

/// How long to wait for a reply before there is a measurement, and at least.
const PATIENCE_INITIAL: Duration = Duration::from_millis(4);
const PATIENCE_LEAST: Duration = Duration::from_micros(150);
const PATIENCE_MOST: Duration = Duration::from_secs(1);

/// Probes back off only so far, so that bad luck in a crowded queue does not use up the retries.
const PROBES_PER_TIMEOUT: u32 = 8;

#[derive(Debug)]
pub(super) struct Window {
    size: u64,
    /// Below this the window doubles each round trip; above, it gains a packet.
    threshold: u64,
    /// Packets acknowledged towards the next gain.
    credit: u64,
    /// For how many parts in [`FULL_DUTY`] of the time a packet may be on its way.
    duty: u32,
    /// Losses before this sequence number have already been answered.
    answered_up_to: u64,
    /// Whether only the oldest packet may be sent, to draw a reply.
    probing: bool,
    /// Probes since the last measurement that may have come too early, and so prevented one.
    doubts: u32,
    /// The sequence number whose acknowledgement is being timed, and when it left.
    sample: Option<(u64, Time)>,
    /// The smoothed round trip and its variation, as RFC 6298 computes them.
    round_trip: Option<(Duration, Duration)>,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: INITIAL,
            threshold: MOST,
            credit: 0,
            duty: FULL_DUTY,
            answered_up_to: 0,
            probing: false,
            doubts: 0,
            sample: None,
            round_trip: None,
        }
    }
}

impl Window {
    #[inline]
    pub fn size(&self) -> u64 {
        if self.probing { 1 } else { self.size }
    }

    /// Whether the packets `start..end` should ask for an acknowledgement, so that a few come in
    /// each window of a long message.
    #[inline]
    pub fn wants_ack(&self, start: u64, end: u64) -> bool {
        (start ^ end) >> (self.size / 2).max(1).ilog2() != 0
    }

    /// A packet that is `repeated` gives a doubtful measurement, which is only better than none.
    pub fn start_sample(&mut self, end: u64, repeated: bool, now: Time) {
        if !repeated || self.round_trip.is_none() {
            self.sample.get_or_insert((end, now));
        }
    }

    /// The reply to a repeated packet may belong to either copy.
    pub fn forget_sample(&mut self) {
        self.sample = None;
    }

    pub fn on_acknowledged(&mut self, packets: u64, flight: &Flight, now: Time) {
        if std::mem::take(&mut self.probing) {
            if packets > 1 {
                self.doubts += 1;
            } else if flight.acknowledged < flight.assigned {
                // Only the probe got through.
                self.shrink(flight);
            }
        }
        if let Some((_, left)) = self.sample.take_if(|(end, _)| *end <= flight.acknowledged) {
            let took = now - left;
            self.doubts = 0;
            self.round_trip =
                Some(self.round_trip.map_or((took, took / 2), |(mean, variation)| {
                    ((mean * 7 + took) / 8, (variation * 3 + mean.abs_diff(took)) / 4)
                }));
        }
        // A window that the traffic does not fill has not been put to the test.
        if flight.assigned - flight.acknowledged + packets < self.size / 2 {
            return;
        }
        if self.duty < FULL_DUTY {
            self.duty += 1;
        } else if self.size < self.threshold {
            self.size = self.threshold.min(self.size + packets);
        } else {
            self.credit += packets;
            let cost = self.size.max(GAIN_COST_LEAST);
            let gain = self.credit / cost;
            self.credit %= cost;
            self.size = MOST.min(self.size + gain);
        }
    }

    /// Answers a loss or a congestion notification, once in each round trip.
    pub fn shrink(&mut self, flight: &Flight) {
        self.probing = false;
        if flight.acknowledged >= self.answered_up_to {
            self.answered_up_to = flight.sent;
            if self.size == LEAST {
                self.duty = self.duty.div_ceil(2);
            }
            self.size = LEAST.max(self.size / 2);
            self.threshold = self.size;
        }
    }

    /// Answers a whole time-out without a reply.
    pub fn collapse(&mut self, flight: &Flight) {
        self.shrink(flight);
        self.size = LEAST;
    }

    pub fn probe(&mut self) {
        self.probing = true;
    }

    /// How long to wait, once all that was sent is acknowledged, before sending more.
    #[inline]
    pub fn rest(&self) -> Option<Duration> {
        let (mean, _) = self.round_trip.filter(|_| self.duty < FULL_DUTY)?;
        Some(mean * (FULL_DUTY - self.duty) / self.duty)
    }

    /// How long to wait for progress after `probes` unanswered probes. `noise` adds up to a half,
    /// so that connections which lost their packets together do not all probe together.
    pub fn patience(&self, probes: u32, timeout: Duration, noise: u8) -> Duration {
        let measured = |(mean, variation): (Duration, Duration)| mean + mean.max(variation * 4);
        let usual = self.round_trip.map_or(PATIENCE_INITIAL, measured).max(PATIENCE_LEAST);
        let doubled = |times: u32| usual.saturating_mul(1 << times.min(16)).min(PATIENCE_MOST);
        let patience = doubled(probes).min(timeout / PROBES_PER_TIMEOUT).max(doubled(self.doubts));
        patience + patience * noise.into() / 512
    }
}
