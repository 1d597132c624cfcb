//! What must reach the broker before a message is acknowledged: copies for those who did not get it, or the reply.

use std::time::Duration;

use super::Shared;
use super::source::Job;
use crate::bridge::Seat;
use crate::bridge::policy::{self, MessageFate};
use crate::bridge::records::{self, Retry};
use crate::broker::{Destination, Message};
use crate::failure::{Failure, Scope};
use crate::id::now_millis;
use crate::limits;
use crate::mail::Refusal;

/// A message that is done with, and what it still owes the broker.
pub struct Debt {
    pub job: Job,
    pub copies: Vec<(Destination, Message)>,
    pub reply: Option<(Destination, Message)>,
    /// Some recipient has had the mail, and would get it again if the message came back.
    pub is_partial: bool,
    /// Attempts to pay it.
    pub failures: u32,
}

impl Debt {
    pub fn reply(reply: Option<(Destination, Message)>, job: Job) -> Self {
        Self { job, copies: Vec::new(), reply, is_partial: false, failures: 0 }
    }

    /// Applies the error policy to each refusal.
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
        Self { copies, is_partial, ..Self::reply(None, job) }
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
