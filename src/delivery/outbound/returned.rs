//! The messages that have gone back to the broker half done: mailed or copied for some recipients, with the copy for
//! the others not yet stored. When one comes again, only that copy is sent.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::jobs::{Job, fingerprint};
use super::pending::PendingAck;
use crate::broker::{History, Message};
use crate::limits;

/// Each with the time of its return. A bridge's consumers share one list, since any of them can get the message.
#[derive(Debug, Default)]
pub struct Returned(Mutex<Vec<(PendingAck, Instant)>>);

impl Returned {
    /// The copies lose their body, as the message brings that again.
    pub(super) fn add(&self, mut pending: PendingAck, now: Instant) {
        set_bodies(&mut pending, Message::default);
        self.entries(now).push((pending, now));
    }

    /// What is left to do, if the message is one of them. Of two identical messages either will do.
    pub(super) fn take(&self, Job { message, history, .. }: &Job, now: Instant) -> Option<PendingAck> {
        // With no id, a new message may only look the same.
        let may_be_one = message.id.is_some() || *history != History::New;
        let wanted = (may_be_one && self.count(now) > 0).then(|| fingerprint(message, &[]))?;
        let (mut pending, _) = self.entries(now).extract_if(.., |(it, _)| it.fingerprint == Some(wanted)).next()?;
        set_bodies(&mut pending, || message.share());
        Some(pending)
    }

    pub(super) fn count(&self, now: Instant) -> usize {
        self.entries(now).len()
    }

    /// A message that stays away has gone to another mailbridge.
    fn entries(&self, now: Instant) -> MutexGuard<'_, Vec<(PendingAck, Instant)>> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|&(_, since)| now.saturating_duration_since(since) < limits::RETRY_PAUSE);
        entries
    }
}

fn set_bodies(pending: &mut PendingAck, source: impl Fn() -> Message) {
    for send in pending.sends.iter_mut().filter(|send| send.is_copy()) {
        Message { body: send.message.body, streamed: send.message.streamed, .. } = source();
    }
}
