//! The cap on mails per interval.

use std::time::{Duration, Instant};

#[derive(Debug)]
pub struct Quota {
    most: Option<usize>,
    interval: Duration,
    used: usize,
    /// When the first of those mails was taken.
    since: Instant,
}

impl Quota {
    pub fn new(most: Option<usize>, interval: Duration) -> Self {
        Self { most, interval, used: 0, since: Instant::now() }
    }

    /// Starts a new interval if the last one is over. Called between passes, so that one pass has one allowance.
    pub fn renew(&mut self) {
        if self.time_left().is_zero() {
            self.reset();
        }
    }

    pub fn reset(&mut self) {
        self.used = 0;
    }

    pub fn left(&self) -> usize {
        self.most.map_or(usize::MAX, |most| most.saturating_sub(self.used))
    }

    pub fn time_left(&self) -> Duration {
        self.interval.saturating_sub(self.since.elapsed())
    }

    pub fn spend(&mut self) {
        if self.used == 0 {
            self.since = Instant::now();
        }
        self.used += 1;
    }

    /// Gives back what was spent on mails that did not get through.
    pub fn refund(&mut self, count: usize) {
        self.used = self.used.saturating_sub(count);
    }
}
