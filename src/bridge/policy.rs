//! The one place that turns a failure into an action.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::Seat;
use crate::config::{InboundPolicy, OutboundPolicy};
use crate::failure::{Failure, Result, Scope};
use crate::usage::State;
use crate::{id, limits};

/// What becomes of a mail that could not be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MailFate {
    Delete,
    Flag,
    TryLater,
}

/// What becomes of a message, for the recipients who did not get it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageFate {
    Discard,
    ErrorQueue,
    Retry,
}

/// Paces the attempts of a bridge that keeps failing.
#[derive(Debug)]
pub struct Backoff {
    longest: Duration,
    failures: u32,
    last_logged: Option<Failure>,
    /// Since when the lock has been refused.
    locked_out: Option<Instant>,
    /// When the last pause ended, and the bridge's count of transfers at that time.
    resumed: (Instant, u64),
}

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const FIRST_LOGIN_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_STANDBY_PAUSE: Duration = Duration::from_secs(4);
/// A broker frees a lock a moment after its holder has left, and that holder may have been us.
const LOCK_RELEASE_TIME: Duration = Duration::from_secs(1);
/// A bridge that has worked this long has left its earlier failures behind.
const PROBATION: Duration = Duration::from_secs(60);

/// A failure of the whole bridge is given back: no mail is charged with it.
pub fn mail_fate(failure: &Failure, policy: InboundPolicy) -> Result<MailFate> {
    match (failure.scope, policy) {
        (Scope::Bridge | Scope::Login | Scope::Standby, _) => Err(failure.clone()),
        (Scope::Deferred, _) => Ok(MailFate::TryLater),
        (Scope::Message, InboundPolicy::Delete) => Ok(MailFate::Delete),
        (Scope::Message | Scope::Protected, _) => Ok(MailFate::Flag),
    }
}

/// `age` is the time since the message first failed.
pub fn message_fate(failure: &Failure, policy: OutboundPolicy, age: Duration) -> MessageFate {
    match (failure.scope, policy) {
        (Scope::Message, OutboundPolicy::Delete) => MessageFate::Discard,
        (Scope::Message, OutboundPolicy::ErrorQueue) | (Scope::Protected, _) => MessageFate::ErrorQueue,
        _ if age >= limits::DEFERRAL_TIME => MessageFate::ErrorQueue,
        _ => MessageFate::Retry,
    }
}

/// Runs sessions until one ends well, pausing after each failure or panic.
pub fn persist(seat: &Seat, longest_pause: Duration, mut session: impl FnMut() -> Result<()>) -> Result<()> {
    let mut backoff = Backoff::new(longest_pause);
    while !seat.stop.is_requested() {
        match catch_panic(Scope::Bridge, "running the bridge", &mut session) {
            Ok(()) => break,
            Err(failure) => backoff.pause(seat, failure)?,
        }
    }
    Ok(())
}

/// Makes a panic a failure of this scope. The caller must not use again what `work` was changing.
pub fn catch_panic<T>(scope: Scope, step: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let words = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        let cause = format!("panicked: {}", words.unwrap_or("no message"));
        Err(Failure::new(scope, step, cause).remedy("this is a bug in the transformer or in mailbridge"))
    })
}

impl Backoff {
    pub fn new(longest: Duration) -> Self {
        Self { longest, failures: 0, last_logged: None, locked_out: None, resumed: (Instant::now(), 0) }
    }

    /// Reports a failure of the bridge and waits before the next attempt. Under `--once` it gives the failure back,
    /// unless the failure asks for no wait at all.
    pub fn pause(&mut self, seat: &Seat, failure: Failure) -> Result<()> {
        if seat.stop.is_requested() {
            log::debug!("while stopping: {failure}");
            return Ok(());
        }
        self.locked_out = (failure.scope == Scope::Standby).then(|| self.locked_out.unwrap_or_else(Instant::now));
        if self.locked_out.is_some_and(|since| since.elapsed() < LOCK_RELEASE_TIME) {
            seat.stop.sleep(LOCK_RELEASE_TIME / 8);
            return Ok(());
        }
        if seat.once && failure.wait != Some(Duration::ZERO) {
            return Err(failure);
        }
        let transferred = seat.usage.figures().transferred;
        let ran_long = self.resumed.0.elapsed() > PROBATION && seat.gauge.read().state.is_healthy();
        if ran_long || transferred > self.resumed.1 {
            (self.failures, self.last_logged) = (0, None);
        }
        let pause = self.next_pause(&failure);
        self.report(seat, failure, pause);
        let start = Instant::now();
        while start.elapsed() < pause && !seat.stop.is_requested() && !seat.take_poll() {
            seat.stop.wait(None, pause.saturating_sub(start.elapsed()));
        }
        self.resumed = (Instant::now(), transferred);
        Ok(())
    }

    fn next_pause(&mut self, failure: &Failure) -> Duration {
        if let Some(asked) = failure.wait {
            return asked.min(limits::RETRY_PAUSE);
        }
        let (first, longest) = match failure.scope {
            Scope::Login => (FIRST_LOGIN_PAUSE, self.longest.max(limits::LOGIN_PAUSE)),
            Scope::Standby => (FIRST_PAUSE, self.longest.min(LONGEST_STANDBY_PAUSE)),
            _ => (FIRST_PAUSE, self.longest),
        };
        let pause = first.saturating_mul(1 << self.failures.min(20)).min(longest);
        self.failures += 1;
        // Jitter keeps a fleet from coming back all at once.
        pause.mul_f64(0.75 + f64::from(id::unique() as u8) / 1024.0).max(Duration::from_millis(50))
    }

    /// The same failure is logged once, however long it lasts.
    fn report(&mut self, seat: &Seat, failure: Failure, pause: Duration) {
        let state = if failure.scope == Scope::Standby { State::Standby } else { State::Failing };
        let is_repeat = seat.gauge.read().state == state;
        seat.show(state, Some(pause));
        if state == State::Standby {
            let level = if is_repeat { log::Level::Debug } else { log::Level::Info };
            log::log!(level, "waiting as a standby, since another copy holds the lock: {}", failure.cause);
            return;
        }
        seat.usage.note_error(&failure);
        let is_repeat = is_repeat && self.last_logged.as_ref().is_some_and(|last| last.cause == failure.cause);
        log::log!(if is_repeat { log::Level::Debug } else { log::Level::Error }, "{failure}");
        self.last_logged = Some(failure);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(scope: Scope) -> Failure {
        Failure::new(scope, "step", "cause")
    }

    #[test]
    fn only_a_plain_failure_of_the_mail_lets_a_policy_delete_it() {
        for scope in [Scope::Bridge, Scope::Login, Scope::Standby, Scope::Deferred, Scope::Protected, Scope::Message] {
            let inbound = mail_fate(&failure(scope), InboundPolicy::Delete) == Ok(MailFate::Delete);
            let outbound = message_fate(&failure(scope), OutboundPolicy::Delete, Duration::MAX) == MessageFate::Discard;
            assert_eq!((inbound, outbound), (scope == Scope::Message, scope == Scope::Message), "{scope:?}");
        }
    }

    #[test]
    fn retries_end_in_the_error_queue_after_five_days() {
        let fate = |days: u64| {
            message_fate(&failure(Scope::Deferred), OutboundPolicy::Delete, Duration::from_secs(days * 86_400))
        };
        assert_eq!([fate(4), fate(5)], [MessageFate::Retry, MessageFate::ErrorQueue]);
    }

    #[test]
    fn pauses_grow_to_the_retry_interval_and_further_after_a_refused_password() {
        for (scope, first, last) in [(Scope::Bridge, 1.0, 60.0), (Scope::Login, 10.0, 900.0)] {
            let mut backoff = Backoff::new(Duration::from_secs(60));
            let pauses: Vec<f64> = (0..40).map(|_| backoff.next_pause(&failure(scope)).as_secs_f64()).collect();
            assert!(
                (0.75 * first..=first).contains(&pauses[0]) && (0.75 * last..=last).contains(&pauses[39]),
                "{pauses:?}"
            );
        }
    }
}
