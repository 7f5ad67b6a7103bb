//! The requester's timer: time-outs, early probes, and the pause after "receiver not ready".
//!
//! The data path never reads the clock. It only notes progress, and the timer, which keeps running
//! while there is any, looks back at it. So a time-out comes between one and two periods after
//! the last progress; the specification allows up to four.

use std::mem::take;
use std::time::Duration;

use super::Requester;
use crate::adapter::Shared;
use crate::qp::{Broken, Context};
use crate::{Cause, Status, Time};

/// An `rnr_retry` that means "for ever".
const ENDLESS: u8 = 7;

/// Shorter `timeout`s count as this one (17 ms): a peer's thread can wait that long for a core.
const TIMEOUT_MIN: u8 = 12;

#[derive(Debug, Default)]
pub(super) struct Watch {
    /// Whether the adapter will call `on_timer`.
    running: bool,
    /// Whether the link last used loses packets.
    pub lossy: bool,
    progressed: bool,
    /// Whether the oldest packet has been sent again since the last progress.
    recovering: bool,
    pub retries: u8,
    pub rnr_retries: u8,
    probes: u32,
    /// When the present try began.
    quiet_since: Time,
    pause: Pause,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Pause {
    #[default]
    None,
    /// To begin when the timer next runs, and so knows the time.
    For(Duration),
    Until(Time),
}

impl Watch {
    #[inline]
    pub fn note_progress(&mut self) {
        self.progressed = true;
    }

    #[inline]
    pub fn note_acknowledged(&mut self) {
        (self.progressed, self.recovering, self.retries, self.rnr_retries) = (true, false, 0, 0);
    }

    /// True the first time since the last progress.
    pub fn begin_recovery(&mut self) -> bool {
        !std::mem::replace(&mut self.recovering, true)
    }

    /// Holds back every request for a while.
    #[cold]
    pub fn pause_for(&mut self, wait: Duration, context: &Context, shared: &mut Shared) {
        (self.pause, self.running) = (Pause::For(wait), true);
        shared.timers_to_run.push(context.id);
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.pause != Pause::None
    }
}

/// The wait that a five-bit RNR timer code stands for.
fn rnr_wait(code: u8) -> Duration {
    // In tens of microseconds: 1, 2, 3, 4, 6, 8, 12, 16 and so on, with code 0 as the longest.
    let code = if code == 0 { 32 } else { code };
    let tens = match code {
        1 => 1,
        even if even % 2 == 0 => 1 << (even / 2),
        odd => 3 << (odd / 2 - 1),
    };
    Duration::from_micros(10 * tens)
}

impl Requester {
    /// Sees to it that the timer runs while requests are outstanding.
    #[inline]
    pub fn watch_over(&mut self, context: &Context, shared: &mut Shared) {
        if !self.watch.running && context.is_reliable() && !self.queue.is_idle() {
            self.watch.running = true;
            shared.timers_to_run.push(context.id);
        }
    }

    pub(super) fn pause(
        &mut self,
        timer: u8,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<(), Broken> {
        if self.watch.is_paused() {
            return Ok(());
        }
        let allowed = context.attributes.rnr_retry;
        if allowed != ENDLESS && self.watch.rnr_retries >= allowed {
            return Err(self.fail(Status::RnrRetryExceeded, Cause::NoReceive, context, shared));
        }
        self.watch.rnr_retries = self.watch.rnr_retries.saturating_add(1);
        self.rewind();
        self.watch.retries = 0;
        self.watch.pause_for(rnr_wait(timer), context, shared);
        Ok(())
    }

    pub(super) fn spend_retry(
        &mut self,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<(), Broken> {
        self.watch.retries += 1;
        let tries = self.watch.retries;
        if tries > context.attributes.retry_count {
            return Err(self.fail(
                Status::RetryExceeded,
                Cause::NoAnswer { tries },
                context,
                shared,
            ));
        }
        Ok(())
    }

    /// Does what is due, and says when to be called next. It may be called early.
    pub fn on_timer(
        &mut self,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<Option<Time>, Broken> {
        let next = self.run_timer(context, shared);
        self.watch.running = matches!(next, Ok(Some(_)));
        next
    }

    fn run_timer(
        &mut self,
        context: &mut Context,
        shared: &mut Shared,
    ) -> Result<Option<Time>, Broken> {
        let now = shared.now;
        if let Pause::For(wait) = self.watch.pause {
            self.watch.pause = Pause::Until(now + wait);
        }
        if let Pause::Until(end) = self.watch.pause {
            if now < end {
                return Ok(Some(end));
            }
            (self.watch.pause, self.watch.progressed) = (Pause::None, true);
        }

        let timeout = match context.attributes.timeout {
            0 => Duration::MAX,
            exponent => Duration::from_nanos(4096 << exponent.max(TIMEOUT_MIN)),
        };
        let held = context.attributes.state == crate::QpState::SendDrained && !self.is_draining();
        if take(&mut self.watch.progressed) {
            (self.watch.quiet_since, self.watch.probes) = (now, 0);
        } else if self.queue.is_idle() || held {
            self.watch.note_progress();
            return Ok(None);
        } else if now >= self.watch.quiet_since + timeout {
            self.spend_retry(context, shared)?;
            (self.watch.quiet_since, self.watch.recovering) = (now, false);
            self.window.collapse(&self.flight);
            self.rewind();
        } else if self.watch.lossy && self.is_draining() {
            // A lost tail draws no NAK. Asking early costs one packet and none of the retries.
            self.watch.probes += 1;
            self.watch.recovering = false;
            self.window.probe();
            self.rewind();
        }

        let expiry = self.watch.quiet_since + timeout;
        if self.queue.is_idle() && !self.watch.lossy {
            // Connections that fall idle together then cost one wake-up, not one each.
            let grain = (timeout.as_nanos() / 8).try_into().unwrap_or(1);
            return Ok(Some(Time(expiry.0.checked_next_multiple_of(grain).unwrap_or(u64::MAX))));
        }
        let noise = ((now.0 as u32 ^ context.number).wrapping_mul(0x9e37_79b9) >> 24) as u8;
        let patience = || self.window.patience(self.watch.probes, timeout, noise);
        let probe = self.watch.lossy.then(|| now + patience());
        Ok(Some(probe.map_or(expiry, |probe| probe.min(expiry))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_codes_give_the_waits_of_the_man_page() {
        let micros = [1, 2, 3, 5, 12, 13, 31, 0].map(|code| rnr_wait(code).as_micros());
        assert_eq!(micros, [10, 20, 30, 60, 640, 960, 491_520, 655_360]);
    }
}
