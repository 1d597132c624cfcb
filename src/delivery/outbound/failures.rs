//! What becomes of a message that has not reached all its recipients.

use std::time::Duration;

use super::jobs::{self, Job};
use super::outcomes;
use super::pending::{Purpose, Send};
use super::session::Session;
use crate::broker::{Message, Source};
use crate::delivery::blame::{Evidence, Ruling};
use crate::delivery::policy::{self, MessageFate};
use crate::delivery::records::{self, Retry};
use crate::failure::{Failure, Pause, Result, Scope};
use crate::limits;
use crate::mail::{Code, Refusal, Subject};

/// A message that nobody has got, for a failure that may be its own or the bridge's.
pub struct Suspect {
    pub job: Job,
    refusals: Vec<Refusal>,
    /// As the bridge's.
    pub failure: Failure,
}

/// The longest pause in the early retry queue, unless `retryinterval` is longer.
const EARLY_PAUSE: Duration = Duration::from_secs(300);
/// How far the error queue is searched for the messages that get another try.
const SEARCHED_ENTRIES: usize = 10_000;

impl Session<'_, '_> {
    /// The connection to the relay has ended over this message.
    pub(super) fn note_hang_up(&mut self, job: Job, failure: Failure) {
        if self.context.clock.is_stopping() {
            log::warn!("message {} stays queued, and may be mailed twice: {failure}", job.name());
        }
        // Only a relay that lets us in again can have anything against one mail.
        let evidence = Evidence::new(jobs::fingerprint(&job.message, &[]), ());
        let may_be_the_cause =
            failure.scope == Scope::Bridge && failure.pause != Pause::None && !self.context.clock.is_stopping();
        let relays = &mut self.outbound.relays;
        let refusal =
            (may_be_the_cause && !failure.is_throttling()).then(|| relays.current().connect().err()).flatten();
        let (is_reachable, failure) = (may_be_the_cause && refusal.is_none(), refusal.unwrap_or(failure));
        let is_the_relays = !is_reachable || failure.is_throttling() || relays.is_on_probation();
        if is_the_relays && relays.fail_over(&failure, is_reachable) {
            return self.ready.push_front(job);
        }
        if is_reachable && (!self.outbound.blame.interrupt(evidence) || job.has_failed) {
            return self.fail_whole(job, Failure { scope: Scope::Deferred, ..failure });
        }
        self.ready.push_front(job);
        self.pause(failure);
    }

    /// The message has failed with no word on any recipient.
    pub(super) fn fail_whole(&mut self, job: Job, failure: Failure) {
        if !failure.scope.is_per_message() {
            self.ready.push_front(job);
            return self.pause(failure);
        }
        self.fail(job, vec![Refusal { recipient: String::new(), failure, code: None }]);
    }

    /// Nobody has got the mail.
    pub(super) fn fail(&mut self, job: Job, refusals: Vec<Refusal>) {
        let Some(refusal) = refusals.iter().find(|refusal| may_be_ours(refusal)) else {
            let copies = self.copies(&job, &refusals, false);
            return self.settle(&job, copies, false);
        };
        // Many mails to one mailbox that is full or busy are one failure.
        let item = if refusal.code.as_ref().is_some_and(is_about_mailbox) { &refusal.recipient } else { &job.id };
        let (evidence, has_failed) = (Evidence::new(item, &refusal.code), job.has_failed);
        let failure = Failure { scope: Scope::Bridge, ..refusal.failure.clone() };
        let failure = match failure.remedy {
            Some(_) => failure,
            None => failure
                .remedy("one mail after another fails alike: check the account, the sender and the relay's rules"),
        };
        let (relays, is_from_relay) = (&mut self.outbound.relays, job.message_id.is_some());
        if is_from_relay && relays.is_on_probation() && relays.fail_over(&failure, true) {
            return self.ready.push_front(job);
        }
        let has_room = self.jobs.consumer.set_aside(job.tag);
        let blame = &mut self.outbound.blame;
        let must_pause = blame.fail(Suspect { job, refusals, failure: failure.clone() }, evidence, has_failed);
        if !has_room
            || blame.suspects().map(|suspect| suspect.job.message.body.as_bytes().len()).sum::<usize>()
                > limits::BACKLOG_BYTES
        {
            blame.release(0);
        }
        if must_pause && is_from_relay && relays.fail_over(&failure, true) {
            return;
        }
        // A single run has no later probe, so it goes on for a while to get past a few bad messages.
        if must_pause && (!self.context.control.once || blame.has_failed_long()) {
            self.pause(failure);
        }
    }

    pub(super) fn note_success(&mut self) {
        self.failing_since = None;
        self.outbound.relays.note_success();
        let mut presumed = std::mem::take(&mut self.outbound.presumed);
        presumed.retain(|(_, expires)| expires.is_none_or(|time| time > self.context.clock.unix_millis()));
        if self.outbound.blame.succeed()
            && !presumed.is_empty()
            && let Err(failure) = self.take_back(presumed)
        {
            log::warn!("{}", failure.remedy("run `requeue` for the messages that failed first"));
        }
    }

    /// Tells whether there were any.
    pub(super) fn follow_rulings(&mut self) -> bool {
        let (mut has_ruled, mut retried) = (false, 0);
        while let Some((Suspect { job, mut refusals, .. }, ruling)) = self.outbound.blame.next_ruling() {
            has_ruled = true;
            if ruling == Ruling::Retry {
                self.ready.insert(retried, Job { has_failed: true, ..job });
                retried += 1;
                continue;
            }
            for refusal in refusals.iter_mut().filter(|refusal| ruling == Ruling::Postpone && may_be_ours(refusal)) {
                refusal.failure.scope = Scope::Deferred;
            }
            let mut copies = self.copies(&job, &refusals, false);
            let mut entries = copies.iter_mut().filter(|copy| copy.purpose == Purpose::Record).peekable();
            if ruling == Ruling::Presume
                && entries.peek().is_some()
                && self.outbound.presumed.len() < limits::PREFETCH_MESSAGES
            {
                entries.for_each(|entry| entry.message.set_property(records::PRESUMED, &job.id));
                self.outbound.presumed.push((job.id.clone(), job.message.expires));
            }
            self.settle(&job, copies, false);
        }
        has_ruled
    }

    /// Applies the error policy to each refusal, and adds the outcomes.
    pub(super) fn copies(&self, job: &Job, refusals: &[Refusal], is_partial: bool) -> Vec<Send> {
        let (settings, now) = (self.outbound.settings, self.context.clock.unix_millis());
        let age = self.retry_of(job).age(now);
        let (mut copies, mut outcomes) = (Vec::new(), Vec::new());
        self.context.control.usage.figures().undelivered.remove(&job.id);
        for fate in [MessageFate::Discard, MessageFate::Retry, MessageFate::ErrorQueue] {
            let has_fate = |refusal: &&Refusal| policy::message_fate(refusal, settings.error_policy, age) == fate;
            let group: Vec<&Refusal> = refusals.iter().filter(has_fate).collect();
            let Some(first @ Refusal { failure, .. }) = group.first() else { continue };
            let recipients: Vec<&str> = group.iter().map(|refusal| refusal.recipient.as_str()).collect();
            match fate {
                MessageFate::Retry if job.retry.as_ref().is_some_and(Retry::was_deferred) => {}
                MessageFate::Retry => outcomes.extend(outcomes::refused(settings, job, "deferred", &group)),
                _ => outcomes.extend(outcomes::refused(settings, job, "failed", &group)),
            }
            // Temporary refusals are retried less often as they go on; the policy `retry` keeps to its interval.
            let patience =
                if failure.scope == Scope::Deferred { (age / 4).min(limits::RETRY_PAUSE) } else { Duration::ZERO };
            let due = now.saturating_add(patience.max(settings.retry_interval).as_millis() as i64);
            self.report_unsent(job, fate, &group, due);
            let originals = match fate {
                MessageFate::Discard => continue,
                _ if is_partial || group.len() < refusals.len() => records::owed_to(&job.message.share(), &recipients),
                _ => vec![job.message.share()],
            };
            copies.extend(originals.into_iter().map(|message| match fate {
                MessageFate::Retry => self.retry_entry(job, message, due),
                _ => Send {
                    destination: settings.error_queue.clone(),
                    message: records::error(
                        records::unsent(message, job.message_id.clone(), first.status()),
                        &settings.name,
                        settings.source.destination.name(),
                        &failure.to_string(),
                        now,
                    ),
                    purpose: Purpose::Record,
                },
            }));
        }
        copies.extend(outcomes.into_iter().rev());
        copies
    }

    /// Moves a message that has not failed just now to the end of a retry queue.
    pub(super) fn put_back(&mut self, job: Job) {
        let due = self.retry_of(&job).due;
        let message = job.message.share();
        self.republisher.add(&job, vec![self.retry_entry(&job, message, due)], false);
    }

    /// The clock may have stepped since the message came.
    fn retry_of(&self, job: &Job) -> Retry {
        let now = self.context.clock.unix_millis();
        let retry =
            job.retry.clone().unwrap_or_else(|| Retry { id: job.id.clone(), since: now, copied: now, due: now });
        retry.adjusted(now, self.outbound.settings.retry_interval)
    }

    fn retry_entry(&self, job: &Job, message: Message, due: i64) -> Send {
        let (settings, now) = (self.outbound.settings, self.context.clock.unix_millis());
        let retry = Retry { copied: now, due, ..self.retry_of(job) };
        let is_early = due - now <= EARLY_PAUSE.max(settings.retry_interval).as_millis() as i64;
        let destination = if is_early { &settings.early_retry_queue } else { &settings.retry_queue }.clone();
        Send { destination, message: retry.attach(self.for_retry_queue(message)), purpose: Purpose::Retry }
    }

    /// A message that the broker dropped at its expiry would have no outcome.
    fn for_retry_queue(&self, message: Message) -> Message {
        if self.outbound.settings.outcome_queue.is_some() { records::without_expiry(message) } else { message }
    }

    /// Gives another try to the messages that went to the error queue before the failure proved to be the bridge's.
    fn take_back(&mut self, mut ids: Vec<(String, Option<i64>)>) -> Result<()> {
        let (settings, clock) = (self.outbound.settings, self.context.clock);
        let mut publisher = self.outbound.broker.publisher()?;
        let mut errors = self.outbound.broker.consumer(&[Source {
            most_bytes: Some(limits::BACKLOG_BYTES),
            ..Source::new(settings.error_queue.clone())
        }])?;
        let (mut last_seen, mut seen) = (clock.now(), 0);
        while !ids.is_empty()
            && !clock.is_stopping()
            && seen < SEARCHED_ENTRIES
            && self.context.since(last_seen) < limits::DRAINED_AFTER
        {
            errors.poll()?;
            let Some(entry) = errors.receive(0) else {
                clock.wait(self.context.until(last_seen + limits::DRAINED_AFTER));
                continue;
            };
            (last_seen, seen) = (clock.now(), seen + 1);
            let Ok(entry) = entry else { continue };
            let Some(index) = ids.iter().position(|(id, _)| entry.message.property(records::PRESUMED) == Some(id))
            else {
                errors.set_aside(entry.tag);
                continue;
            };
            let (id, expires) = ids.swap_remove(index);
            let message = self.for_retry_queue(Message { expires, ..records::requeued(entry.message) });
            publisher.publish(&settings.early_retry_queue, message)?;
            errors.acknowledge(entry.tag);
            log::info!("message {id} leaves {} for another try", settings.error_queue);
        }
        let missed = || {
            Failure::bridge(
                format!("searching {}", settings.error_queue),
                format!("{} messages were not found", ids.len()),
            )
        };
        ids.is_empty().then_some(()).ok_or_else(missed)
    }
}

/// An unknown recipient, a transformer's refusal and our own rules are certainly about the message.
fn may_be_ours(refusal: &Refusal) -> bool {
    refusal.failure.scope == Scope::Deferred || (refusal.failure.scope == Scope::Protected && refusal.code.is_some())
}

/// RFC 3463 gives the subjects 1 and 2 to the address and the mailbox.
fn is_about_mailbox(code: &Code) -> bool {
    let subject = code.status.as_ref().and_then(|status| status.split('.').nth(1));
    code.subject == Subject::Recipient && matches!(subject, Some("1" | "2"))
}
