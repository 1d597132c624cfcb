//! What must reach the broker before a message is acknowledged: copies for those who did not get it, or the reply.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Shared;
use super::records::{self, Retry};
use super::source::Job;
use crate::bridge::policy::{self, MessageFate};
use crate::bridge::{Seat, names};
use crate::broker::{Connection, Destination, Message};
use crate::failure::{Failure, Result, Scope};
use crate::id::now_millis;
use crate::limits;
use crate::mail::Refusal;

/// A message that is done with, and what it still owes the broker.
pub struct Debt {
    pub job: Job,
    copies: Vec<(Destination, Message)>,
    reply: Option<(Destination, Message)>,
    failures: u32,
}

/// Pays debts over a connection of its own, opened when it is first needed.
pub struct Courier<'a> {
    shared: &'a Shared,
    seat: &'a Seat,
    connection: Option<Connection>,
    /// No new mail goes out before these are paid.
    pressing: VecDeque<Debt>,
    /// Those that the broker keeps refusing, and when to try each again. Other mail goes on.
    shelved: VecDeque<(Debt, Instant)>,
}

const FAILURES_TO_SHELVE: u32 = 3;

impl Debt {
    pub fn reply(reply: Option<(Destination, Message)>, job: Job) -> Self {
        Self { job, copies: Vec::new(), reply, failures: 0 }
    }

    /// Applies the error policy to each refusal. `is_partial` says that some recipient has had the mail.
    pub fn refused(shared: &Shared, seat: &Seat, job: Job, refusals: &[Refusal], is_partial: bool) -> Self {
        let settings = &shared.settings;
        let age = job.retry.as_ref().map_or(Duration::ZERO, Retry::age);
        let mut copies = Vec::new();
        for fate in [MessageFate::Discard, MessageFate::ErrorQueue, MessageFate::Retry] {
            let has_fate =
                |refusal: &&Refusal| policy::message_fate(&refusal.failure, settings.error_policy, age) == fate;
            let group: Vec<&Refusal> = refusals.iter().filter(has_fate).collect();
            let Some(Refusal { failure, .. }) = group.first() else { continue };
            let recipients: Vec<&str> = group.iter().map(|refusal| refusal.recipient.as_str()).collect();
            report(shared, seat, &job, fate, &recipients, failure);
            let originals = match fate {
                MessageFate::Discard => continue,
                _ if is_partial || group.len() < refusals.len() => records::owed_to(&job.message, &recipients),
                _ => vec![job.message.clone()],
            };
            copies.extend(originals.into_iter().map(|message| match fate {
                MessageFate::Retry => {
                    (shared.names.retry_queue.clone(), next_retry(shared, &job, failure).attach(message))
                }
                _ => (
                    settings.error_queue.clone(),
                    records::error(message, &shared.name, settings.source.name(), &failure.to_string()),
                ),
            }));
        }
        Self { copies, ..Self::reply(None, job) }
    }

    /// Moves an entry that is not yet due to the back of the retry queue.
    pub fn rotated(shared: &Shared, mut job: Job) -> Self {
        let copy = job.retry.as_ref().map(|retry| retry.attach(std::mem::take(&mut job.message)));
        Self {
            copies: copy.map(|copy| (shared.names.retry_queue.clone(), copy)).into_iter().collect(),
            ..Self::reply(None, job)
        }
    }

    pub fn is_paid(&self) -> bool {
        self.copies.is_empty() && self.reply.is_none()
    }
}

impl<'a> Courier<'a> {
    pub fn new(shared: &'a Shared, seat: &'a Seat) -> Self {
        Self { shared, seat, connection: None, pressing: VecDeque::new(), shelved: VecDeque::new() }
    }

    pub fn add(&mut self, debt: Debt) {
        self.pressing.push_back(debt);
    }

    pub fn is_pressed(&self) -> bool {
        !self.pressing.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        !self.shelved.is_empty()
    }

    pub fn time_to_next(&self) -> Duration {
        self.shelved.front().map_or(Duration::MAX, |(_, due)| due.saturating_duration_since(Instant::now()))
    }

    /// Pays one debt, if any is due, and returns its message to be acknowledged.
    pub fn pay_next(&mut self) -> Result<Option<Job>> {
        let is_shelved_due = !self.is_pressed() && self.time_to_next().is_zero();
        let next =
            if is_shelved_due { self.shelved.pop_front().map(|(debt, _)| debt) } else { self.pressing.pop_front() };
        let Some(mut debt) = next else { return Ok(None) };
        let Err(failure) = self.pay(&mut debt) else { return Ok(Some(debt.job)) };
        debt.failures += 1;
        match debt.failures {
            ..FAILURES_TO_SHELVE => self.pressing.push_front(debt),
            _ => self.shelved.push_back((debt, Instant::now() + self.shared.settings.retry_interval)),
        }
        if !is_shelved_due {
            return Err(failure);
        }
        self.seat.usage.note_error(&failure);
        Ok(None)
    }

    /// After a failure, the debt holds what is still to be paid.
    fn pay(&mut self, debt: &mut Debt) -> Result<()> {
        while let Some((queue, copy)) = debt.copies.last() {
            self.send(queue, copy.clone())?;
            debt.copies.pop();
        }
        // Whoever asked may be gone, with their temporary queue. That is no reason to mail the message again.
        match debt.reply.take() {
            Some((place, _)) if place.name().contains(names::PREFIX) => {
                log::warn!("not replying to {place}, which is ours")
            }
            Some((place, reply)) => {
                self.send(&place, reply).unwrap_or_else(|failure| log::warn!("no reply sent: {failure}"))
            }
            None => {}
        }
        Ok(())
    }

    fn send(&mut self, destination: &Destination, message: Message) -> Result<()> {
        Connection::reuse(&mut self.connection, &self.shared.broker)?.send(destination, message)
    }
}

/// Temporary refusals are retried less often as they go on; the policy `retry` keeps to its interval.
fn next_retry(shared: &Shared, job: &Job, failure: &Failure) -> Retry {
    let now = now_millis();
    let mut retry =
        job.retry.clone().unwrap_or_else(|| Retry { id: job.id.clone(), since: now, copied: now, due: now });
    let patience =
        if failure.scope == Scope::Deferred { (retry.age() / 4).min(limits::RETRY_PAUSE) } else { Duration::ZERO };
    retry.due = now.saturating_add(patience.max(shared.settings.retry_interval).as_millis() as i64);
    retry
}

fn report(shared: &Shared, seat: &Seat, job: &Job, fate: MessageFate, recipients: &[&str], failure: &Failure) {
    let outcome = match fate {
        MessageFate::Discard => "discarded".to_owned(),
        MessageFate::ErrorQueue => format!("moved to {}", shared.settings.error_queue),
        MessageFate::Retry => "deferred".to_owned(),
    };
    let whom = if recipients == [""] { String::new() } else { format!(" for {}", recipients.join(",")) };
    log::warn!("message {} {outcome}{whom}: {failure}", job.name());
    seat.usage.note_error(failure);
    let mut figures = seat.usage.figures();
    *if fate == MessageFate::Retry { &mut figures.deferred } else { &mut figures.failed } += 1;
}
