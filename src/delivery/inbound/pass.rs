//! One pass over a listing. Fetching, publishing and settling overlap, and a mail is settled only once the broker has it.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::describe::describe;
use super::publishing::{BATCHES_IN_FLIGHT, OpenBatch, Taken};
use super::skipped::{Cause, Identity, Status, Suspect};
use super::{Inbound, oversized};
use crate::broker::{LedgerStore, Ticket};
use crate::delivery::blame::{Evidence, Ruling};
use crate::delivery::ledger::LedgerState;
use crate::delivery::policy::{self, MailFate};
use crate::failure::{Failure, Pause, Result, Scope};
use crate::mail::{Content, Disposal, Fetched, Listed, Listing, MailId, Mailbox};
use crate::maillog::Entry;
use crate::{id, limits};

pub struct Pass<'a, 'b, S> {
    pub(super) inbound: &'a mut Inbound<'b, S>,
    pub(super) store: &'a mut S,
    pub(super) mailbox: &'a mut dyn Mailbox,
    /// Asked for and not yet read, by number, with how many mails were wanted after each.
    requested: HashMap<u32, (MailId, usize)>,
    /// Follows the sizes of the mails read, to keep requests bounded in bytes.
    usual_size: usize,
    pub(super) open: Option<OpenBatch>,
    pub(super) in_flight: VecDeque<(Ticket, Vec<Taken>)>,
    /// Published before this pass, and yet to be settled.
    repeats: Vec<Taken>,
    /// Such mails once they are settled, until the end of the pass shows whether the server has taken that.
    removing: Vec<Identity>,
    /// Settled in a way that may leave them in the mailbox.
    pub(super) originals: Vec<MailId>,
    pub(super) published: usize,
    /// Whether a stored record has been found to fit its mail.
    has_checked: bool,
}

pub struct Summary {
    pub has_recorded: bool,
    /// Mails that the pass did not get to.
    pub waiting: usize,
}

/// What one request should bring in. Two are outstanding at a time.
const REQUEST_BYTES: usize = 4 * 1024 * 1024;
/// Mail that only needs settling goes in small steps, so that a link which keeps failing still makes headway.
const REPEAT_BYTES: usize = REQUEST_BYTES / 16;

impl<'a, 'b, S: LedgerStore> Pass<'a, 'b, S> {
    pub(super) fn new(inbound: &'a mut Inbound<'b, S>, store: &'a mut S, mailbox: &'a mut dyn Mailbox) -> Self {
        let (requested, in_flight, repeats, removing, originals) = Default::default();
        let usual_size = REQUEST_BYTES / 32;
        Self {
            inbound,
            store,
            mailbox,
            requested,
            usual_size,
            open: None,
            in_flight,
            repeats,
            removing,
            originals,
            published: 0,
            has_checked: false,
        }
    }

    pub fn run(mut self, listing: Listing) -> Result<Summary> {
        let waiting = self.take_all(listing).inspect_err(|_| self.salvage())?;
        let finished = self.finish();
        self.postpone_removals(finished.is_ok());
        finished?;
        let skipped = &self.inbound.skipped;
        let suspects = skipped.blame.suspects().filter(|suspect| skipped.number_of_suspect(suspect.mail.id).is_some());
        match suspects.last().filter(|_| skipped.blame.is_failing()) {
            Some(suspect) => Err(Failure { scope: Scope::Bridge, ..suspect.failure.clone() }),
            None => Ok(Summary { has_recorded: self.has_checked || self.published > 0, waiting }),
        }
    }

    /// Returns how many mails it did not get to.
    fn take_all(&mut self, listing: Listing) -> Result<usize> {
        let context = self.inbound.context;
        let (started, wanted) = (context.clock.now(), self.choose(listing)?);
        let mut rest = wanted.as_slice();
        loop {
            let is_long = self.published >= limits::PASS_MAILS || context.since(started) > limits::PASS_TIME;
            let is_over = context.clock.is_stopping() || (is_long && self.published > 0);
            if !is_over {
                rest = self.request(rest)?;
            }
            match self.mailbox.next(self.open.as_ref().map(|open| open.due)) {
                Ok(Some(fetched)) => self.take(fetched)?,
                Ok(None) if self.open.is_some() => self.publish(BATCHES_IN_FLIGHT)?,
                Ok(None) if !self.in_flight.is_empty() => self.publish(0)?,
                Ok(None) if !self.repeats.is_empty() => self.settle_repeats()?,
                Ok(None) => break,
                Err(failure) => return Err(self.note_hang_up(failure)),
            }
        }
        if !context.clock.is_stopping() {
            self.inbound.skipped.blame.rest();
        }
        self.follow_rulings().map(|()| rest.len())
    }

    /// Settles what needs no fetching, and returns the rest in the order of its turn.
    fn choose(&mut self, Listing { mut mails, .. }: Listing) -> Result<Vec<Listed>> {
        self.follow_rulings()?;
        let Inbound { ledger, skipped, context, .. } = &*self.inbound;
        let (mut marked, mut kept, keeps_all, now) =
            (Vec::new(), Vec::new(), self.inbound.keeps_all(), context.clock.now());
        mails.retain(|mail| {
            match (ledger.state(mail.id), mail.deleted) {
                // Somebody else's deletion.
                (LedgerState::New, true) => {}
                // A mail that only a cursor vouches for is never removed.
                (LedgerState::Kept, _) => kept.push(mail.number),
                (LedgerState::Recorded(_), _) if keeps_all && !ledger.is_unchecked(mail.id) => kept.push(mail.number),
                (LedgerState::Recorded(_), true) if !keeps_all => marked.push(mail.number),
                _ => return skipped.turn(mail.id, now).is_some(),
            }
            false
        });
        mails.sort_by_key(|mail| skipped.turn(mail.id, now));
        let mut figures = context.control.usage.figures();
        let is_waiting =
            |mail: &&Listed| ledger.state(mail.id) == LedgerState::New && !figures.undelivered.contains(mail.id);
        figures.waiting = Some(mails.iter().filter(is_waiting).count());
        drop(figures);
        for (numbers, disposal) in [(marked, Disposal::Delete), (kept, Disposal::Keep)] {
            if !numbers.is_empty() {
                self.mailbox.settle(&numbers, &disposal)?;
            }
        }
        Ok(mails)
    }

    /// Keeps the server a request ahead of us, and returns what is still to be asked for.
    fn request<'m>(&mut self, wanted: &'m [Listed]) -> Result<&'m [Listed]> {
        let Inbound { ledger, quota, skipped, context, settings, .. } = &mut *self.inbound;
        let is_repeat = |mail: &Listed| ledger.state(mail.id) != LedgerState::New;
        let bytes = if wanted.first().is_some_and(is_repeat) { REPEAT_BYTES } else { REQUEST_BYTES };
        let size = (bytes / self.usual_size.max(1)).clamp(1, limits::BATCH_MAILS);
        if self.requested.len() > size {
            return Ok(wanted);
        }
        let now = context.clock.now();
        // A mail that has failed may cost the connection again, so it is fetched alone, once all others are settled.
        let is_idle =
            self.requested.is_empty() && self.open.is_none() && self.in_flight.is_empty() && self.repeats.is_empty();
        let size = wanted.iter().take(size).take_while(|mail| !skipped.has_failed(mail.id)).count().max(is_idle.into());
        let admitted = wanted.iter().take(size).take_while(|mail| is_repeat(mail) || quota.admit(mail.id, now));
        let (first, later) = wanted.split_at(admitted.count());
        if !first.is_empty() {
            self.requested
                .extend(first.iter().zip((0..wanted.len()).rev()).map(|(mail, at)| (mail.number, (mail.id, at))));
            self.mailbox.request(first, settings.max_size)?;
        }
        Ok(later)
    }

    fn take(&mut self, Fetched { number, content }: Fetched) -> Result<()> {
        let Some((id, _)) = self.requested.remove(&number) else { return Ok(()) };
        match content {
            Content::Whole(raw) => {
                self.usual_size = raw.len().max(self.usual_size / 2);
                self.take_whole(id, number, Arc::new(raw))?;
            }
            Content::TooLarge(start, size) => {
                let failure = oversized(&start, self.inbound.settings.max_size);
                self.inbound.handler.note_oversized(&start, &failure);
                self.fail(id, number, &start, size.filter(|&size| size >= start.len()), failure)?;
            }
            // Some servers end a session before they delete, so the next session can list mail that is about to go.
            Content::Refused(failure) if self.is_first_repeat(id) => {
                log::debug!("{failure}");
                let mail = Identity { id, number, size: 0, description: Entry::default() };
                let Inbound { skipped, settings, context, .. } = &mut *self.inbound;
                skipped.postpone(&mail, settings.interval, context.clock.now());
            }
            Content::Refused(failure) => self.fail(id, number, &[], None, failure)?,
            Content::Gone => {
                self.inbound.quota.release(id);
                self.inbound.context.control.usage.figures().note_gone(id);
            }
        }
        self.publish_if_due()
    }

    fn is_first_repeat(&self, id: MailId) -> bool {
        self.inbound.ledger.state(id) != LedgerState::New && !self.inbound.skipped.has_failed(id)
    }

    fn take_whole(&mut self, id: MailId, number: u32, raw: Arc<Vec<u8>>) -> Result<()> {
        let digest = id::digest(&[&raw]);
        if self.inbound.ledger.state(id) != LedgerState::Recorded(digest) {
            return self.add(id, number, digest, raw);
        }
        log::debug!("mail {number} has been published before");
        let mail = Identity { id, number, size: raw.len(), description: Entry::default() };
        self.has_checked |= self.inbound.ledger.is_unchecked(id);
        let is_incomplete = self.inbound.ledger.is_partial(id) || self.inbound.handler.is_incomplete(&raw);
        self.inbound.ledger.insert(id, digest, is_incomplete);
        self.repeats.push(Taken { mail, digest, rejection: None, is_incomplete });
        if self.inbound.skipped.has_failed(id) {
            self.inbound.skipped.set(id, number, Status::Postponed(self.inbound.context.clock.now()));
        }
        self.inbound.context.control.usage.figures().undelivered.remove(id);
        let bytes: usize = self.repeats.iter().map(|taken| taken.mail.size).sum();
        if self.repeats.len() < limits::BATCH_MAILS && bytes < REPEAT_BYTES { Ok(()) } else { self.settle_repeats() }
    }

    pub(super) fn settle_repeats(&mut self) -> Result<()> {
        let repeats = std::mem::take(&mut self.repeats);
        self.settle(&repeats)?;
        self.removing.extend(repeats.into_iter().map(|taken| taken.mail));
        Ok(())
    }

    /// Mail that the server refuses to remove, or only pretends to, must not be downloaded again at every pass.
    fn postpone_removals(&mut self, is_confirmed: bool) {
        let Inbound { skipped, ledger, settings, context, .. } = &mut *self.inbound;
        let mut ignored = 0;
        for mail in self.removing.drain(..) {
            if settings.after_delivery == Disposal::Keep || ledger.state(mail.id) == LedgerState::Kept {
                skipped.forget(mail.id);
            } else if skipped.note_removal(&mail, is_confirmed, settings.interval, context.clock.now()) {
                ignored += 1;
            }
        }
        if ignored > 0 {
            let cause = format!("the server confirms the removal of {ignored} delivered mails, but keeps them");
            let failure = Failure::bridge("removing mail", cause)
                .remedy("give this user the right to delete, or set after-delivery=\"keep\"");
            log::warn!("{failure}");
            context.control.usage.note_error(&failure);
        }
    }

    /// Only now is it known that a mail which could not be moved is still there to be kept.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.mailbox.finish()?;
        self.originals.drain(..).for_each(|id| self.inbound.ledger.keep(id));
        Ok(())
    }

    /// `raw` is as much of the mail as has come, and `size` that of the whole, if it is known.
    pub(super) fn fail(
        &mut self,
        id: MailId,
        number: u32,
        raw: &[u8],
        size: Option<usize>,
        failure: Failure,
    ) -> Result<()> {
        let fate = policy::mail_fate(&failure, self.inbound.settings.error_policy)?;
        let mail =
            Identity { id, number, size: raw.len(), description: self.describe(Entry::default(), number, raw, size) };
        self.inbound.quota.release(id);
        if fate == MailFate::TryLater {
            self.note_retry(id);
            // Such a failure costs no connection, so the pass goes on, and any pause comes after it.
            self.inbound.skipped.suspect(Suspect { mail, cause: Cause::Deferred, failure });
            return Ok(());
        }
        self.put_aside(&mail, fate, &failure)?;
        if fate == MailFate::Flag {
            self.inbound.skipped.set(id, number, Status::Flagged);
        }
        Ok(())
    }

    /// A mail over which the server hangs up again and again must not block those behind it.
    fn note_hang_up(&mut self, failure: Failure) -> Failure {
        let skipped = &mut self.inbound.skipped;
        let oldest =
            self.requested.iter().max_by_key(|&(_, &(_, later))| later).filter(|_| failure.pause != Pause::None);
        if let Some((&number, &(id, _))) = oldest
            && !skipped.blame.interrupt(Evidence::new(id, Cause::MailboxLost))
        {
            let mail =
                Identity { id, number, size: 0, description: Entry::default().number("number", number as usize) };
            skipped.suspect(Suspect { mail, cause: Cause::MailboxLost, failure: failure.clone() });
        }
        failure
    }

    /// Those that were asked for and never read do not count against the cap.
    pub(super) fn release_requested(&mut self) {
        self.requested.drain().for_each(|(_, (id, _))| self.inbound.quota.release(id));
    }

    fn follow_rulings(&mut self) -> Result<()> {
        let now = self.inbound.context.clock.now();
        while let Some((Suspect { mail, cause, failure }, ruling)) = self.inbound.skipped.blame.next_ruling() {
            let Some(number) = self.inbound.skipped.number_of_suspect(mail.id) else { continue };
            let mail = Identity { number, ..mail };
            match (ruling, cause) {
                (Ruling::Retry, _) => self.inbound.skipped.set(mail.id, number, Status::Postponed(now)),
                // A queue that was only full for a moment looks the same, so the mail is tried again too.
                (Ruling::Charge | Ruling::Presume, Cause::BrokerLost) => {
                    self.put_aside(&mail, MailFate::Flag, &failure)?
                }
                _ => self.put_aside(&mail, MailFate::TryLater, &failure)?,
            }
        }
        Ok(())
    }

    /// Even a deleted mail is postponed: should the server not let go of it, it must not fail anew at every pass.
    fn put_aside(&mut self, mail: &Identity, fate: MailFate, failure: &Failure) -> Result<()> {
        self.note_retry(mail.id);
        let Inbound { skipped, settings, context, .. } = &mut *self.inbound;
        skipped.postpone(mail, settings.interval, context.clock.now());
        context.control.usage.note_error(failure);
        let mut figures = context.control.usage.figures();
        let (outcome, disposal) = match fate {
            MailFate::Delete => {
                figures.undelivered.remove(mail.id);
                figures.failed += 1;
                ("deleted", Some(Disposal::Delete))
            }
            MailFate::Flag => {
                figures.flagged += u64::from(figures.undelivered.flag(mail.id));
                ("flagged", Some(Disposal::Flag))
            }
            MailFate::TryLater => {
                figures.deferred += 1;
                ("deferred", None)
            }
        };
        drop(figures);
        log::warn!("{outcome} mail {}: {failure}", mail.description);
        if settings.maillog {
            mail.description.clone().text("reason", failure.to_string()).log(outcome);
        }
        disposal.map_or(Ok(()), |disposal| self.mailbox.settle(&[mail.number], &disposal))
    }

    /// The mail no longer counts as waiting.
    fn note_retry(&self, id: MailId) {
        let mut figures = self.inbound.context.control.usage.figures();
        if !figures.undelivered.contains(id) {
            figures.note_gone(id);
            figures.undelivered.retry(id, None);
        }
    }

    pub(super) fn describe(&self, entry: Entry, number: u32, raw: &[u8], size: Option<usize>) -> Entry {
        let entry = describe(entry.number("number", number as usize), raw, !self.inbound.handler.subjects_are_secret());
        size.into_iter().fold(entry, |entry, size| entry.number("size", size))
    }
}
