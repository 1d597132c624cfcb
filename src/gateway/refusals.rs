//! Finds the session whose batch the broker refuses, so that it holds up no other. Times are milliseconds since 1970.

use std::collections::HashMap;

use crate::limits;

#[derive(Default)]
pub struct Refusals {
    /// When a batch last failed.
    last: Option<i64>,
    /// By session.
    cases: HashMap<String, Case>,
}

#[derive(Default)]
struct Case {
    count: u32,
    last: i64,
    /// Of the message in the last refused batch.
    size: usize,
}

const REST: i64 = limits::GATEWAY_GUARD_PERIOD.as_millis() as i64;

impl Refusals {
    /// Whether each session, and each message, needs a batch of its own.
    pub fn is_careful(&self, now: i64) -> bool {
        self.last.is_some_and(|last| now - last < 2 * REST)
    }

    /// Notes a batch that has failed.
    pub fn note(&mut self, now: i64) {
        if !self.is_careful(now) {
            self.cases.clear();
        }
        self.last = Some(now);
    }

    /// Notes that it was this session's alone.
    pub fn charge(&mut self, session: &str, size: usize, now: i64) {
        let case = self.cases.entry(session.to_owned()).or_default();
        *case = Case { count: case.count + 1, last: now, size };
    }

    pub fn acquit(&mut self, session: &str) {
        self.cases.remove(session);
    }

    /// A mail is larger than its message, so a broker that took the one may refuse the other.
    pub fn is_too_large(&self, session: &str, size: usize) -> bool {
        size > limits::BATCH_BYTES && self.cases.get(session).is_some_and(|case| case.count >= 2 && case.size == size)
    }

    /// Whether nothing should be done for the session just now.
    pub fn rests(&self, session: &str, now: i64) -> bool {
        self.cases.get(session).is_some_and(|case| case.count >= 3 && now - case.last < REST)
    }
}
