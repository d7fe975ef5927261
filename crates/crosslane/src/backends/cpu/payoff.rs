//! Decides whether sharing a launch among threads still pays.
//!
//! On a busy machine a helper loses its core in the midst of a chunk, and the launch then takes a
//! time slice instead of microseconds. So a stream keeps an account of the time that sharing has saved
//! or lost. When the account is overdrawn, the stream runs short launches on one thread for several
//! times the loss, which bounds what trying again costs.

use std::time::{Duration, Instant};

/// The most saved time that counts, which covers an occasional stall on an idle machine.
const MAX_CREDIT: Duration = Duration::from_millis(10);
/// A loss is followed by this many times as long on one thread, up to `MAX_PAUSE`.
const PENALTY: u32 = 16;
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A launch of this many time slices gains from more threads even on a busy machine.
const LONG: Duration = Duration::from_millis(20);

pub struct Payoff {
    credit: Duration,
    paused_until: Option<Instant>,
}

impl Default for Payoff {
    /// The first launches pay for starting the threads.
    fn default() -> Self {
        Self { credit: MAX_CREDIT / 2, paused_until: None }
    }
}

impl Payoff {
    /// Whether to share a launch that would take `alone` on one thread.
    pub fn should_share(&self, alone: Duration, now: Instant) -> bool {
        alone > LONG || self.paused_until.is_none_or(|end| now >= end)
    }

    /// Notes that such a launch has taken from `start` to `end` when shared.
    pub fn note(&mut self, alone: Duration, start: Instant, end: Instant) {
        let (allowed, taken) = (self.credit.saturating_add(alone), end - start);
        self.credit = allowed.saturating_sub(taken).min(MAX_CREDIT);
        if taken > allowed {
            self.paused_until = Some(end + ((taken - allowed) * PENALTY).min(MAX_PAUSE));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loss_beyond_the_savings_pauses_sharing() {
        let (mut payoff, start, ms) = (Payoff::default(), Instant::now(), Duration::from_millis);
        (0..20).for_each(|_| payoff.note(ms(2), start, start + ms(1)));
        payoff.note(ms(1), start, start + ms(9));
        assert!(payoff.should_share(ms(1), start + ms(9)));

        payoff.note(ms(1), start, start + ms(5));
        let shares = [(1, 36), (1, 37), (50, 5)]
            .map(|(alone, at)| payoff.should_share(ms(alone), start + ms(at)));
        assert_eq!(shares, [false, true, true]);
    }
}
