//! The congestion window and the round-trip estimate, for links that lose packets.

use std::time::Duration;

use super::Flight;
use crate::Time;

/// Sizes are in packets.
const INITIAL: u64 = 32;
const LEAST: u64 = 2;
const MOST: u64 = 1024;

/// How long to wait for a reply before there is a measurement, and at least.
const PATIENCE_INITIAL: Duration = Duration::from_millis(4);
const PATIENCE_LEAST: Duration = Duration::from_micros(150);
const PATIENCE_MOST: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Window {
    size: u64,
    /// Below this the window doubles each round trip; above, it gains a packet.
    threshold: u64,
    /// Packets acknowledged towards the next gain.
    credit: u64,
    /// Losses before this sequence number have already been answered.
    answered_up_to: u64,
    /// Whether only the oldest packet may be sent, to draw a reply.
    probing: bool,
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
            answered_up_to: 0,
            probing: false,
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
        (start ^ end) >> (self.size / 2).ilog2() != 0
    }

    pub fn start_sample(&mut self, end: u64, now: Time) {
        self.sample.get_or_insert((end, now));
    }

    /// The reply to a repeated packet may belong to either copy.
    pub fn forget_sample(&mut self) {
        self.sample = None;
    }

    pub fn on_acknowledged(&mut self, packets: u64, flight: &Flight, now: Time) {
        self.probing = false;
        if let Some((_, left)) = self.sample.take_if(|(end, _)| *end <= flight.acknowledged) {
            let took = now - left;
            self.round_trip =
                Some(self.round_trip.map_or((took, took / 2), |(mean, variation)| {
                    ((mean * 7 + took) / 8, (variation * 3 + mean.abs_diff(took)) / 4)
                }));
        }
        // A window that the traffic does not fill has not been put to the test.
        if flight.assigned - flight.acknowledged + packets < self.size / 2 {
            return;
        }
        if self.size < self.threshold {
            self.size = self.threshold.min(self.size + packets);
        } else {
            self.credit += packets;
            let gain = self.credit / self.size;
            self.credit %= self.size;
            self.size = MOST.min(self.size + gain);
        }
    }

    /// Answers a loss or a congestion notification, once in each round trip.
    pub fn shrink(&mut self, flight: &Flight) {
        self.probing = false;
        if flight.acknowledged >= self.answered_up_to {
            self.answered_up_to = flight.sent;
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

    /// How long to wait for progress after `probes` unanswered probes.
    pub fn patience(&self, probes: u32) -> Duration {
        let usual =
            self.round_trip.map_or(PATIENCE_INITIAL, |(mean, variation)| mean + variation * 4);
        usual.max(PATIENCE_LEAST).saturating_mul(1 << probes.min(16)).min(PATIENCE_MOST)
    }
}
