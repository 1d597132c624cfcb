//! The broker's half of a pass: batches on their way, and what follows from their receipts.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pass::Pass;
use super::skipped::{Cause, Identity, Suspect};
use super::{Handled, Inbound, Sends};
use crate::broker::LedgerStore;
use crate::config::properties::{OUTCOME, RECIPIENTS};
use crate::delivery::blame::Evidence;
use crate::delivery::ledger::{Ledger, PARTIAL};
use crate::delivery::records::ERROR_SOURCE;
use crate::failure::{Failure, Pause, Result};
use crate::mail::{Disposal, MailId};
use crate::maillog::Entry;
use crate::usage::State;
use crate::{id, limits};

pub struct OpenBatch {
    mails: Vec<Taken>,
    pub due: Instant,
}

pub struct Taken {
    pub mail: Identity,
    pub digest: u128,
    pub rejection: Option<String>,
    pub is_incomplete: bool,
}

pub const BATCHES_IN_FLIGHT: usize = 2;
/// With a slow link, server or transformer, a batch goes out before it is full.
const BATCH_TIME: Duration = Duration::from_millis(100);

impl<S: LedgerStore> Pass<'_, '_, S> {
    /// Adds what a mail becomes, and its record, to the open batch.
    pub(super) fn add(&mut self, id: MailId, number: u32, digest: u128, raw: Arc<Vec<u8>>) -> Result<()> {
        let is_alone = self.inbound.skipped.goes_alone(id, raw.len());
        if is_alone {
            self.publish(0)?;
        }
        let (settings, record, digits) = (self.inbound.settings, Ledger::record(id, digest), &mut [0; 32]);
        let mail_id = id::hex_in(id::digest(&[settings.token.as_bytes(), record.as_bytes()]), digits);
        let Handled { sends, mut records, rejection, is_incomplete } =
            match self.inbound.handler.handle(self.store, &raw, mail_id) {
                Ok(handled) => handled,
                Err(failure) => return self.fail(id, number, &raw, Some(raw.len()), failure),
            };
        let is_logged = settings.maillog || rejection.is_some() || is_incomplete || is_alone;
        let carrier =
            sends.iter().find(|(_, it, _)| is_logged && (rejection.is_none() || it.property(ERROR_SOURCE).is_some()));
        let (target, correlation_id) =
            carrier.map(|(target, message, _)| (target.name().to_owned(), message.correlation_id.clone())).unzip();
        // A search for an address must find its bounce.
        let extra = carrier.into_iter().flat_map(|(_, _, extra)| extra);
        let property = |wanted| extra.clone().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_string());
        let (report, recipients) = (property(OUTCOME), property(RECIPIENTS));
        send(self.store, mail_id, sends, is_incomplete, self.inbound.skipped.has_failed(id));
        records.extend([if is_incomplete { PARTIAL } else { "" }, &record, "\n"]);
        self.store.append(&records);
        let mut description = Entry::default();
        if is_logged {
            description = self
                .describe(description.word("mail-id", mail_id), number, &raw, Some(raw.len()))
                .optional("correlation-id", correlation_id.flatten())
                .optional("report", report)
                .optional("recipients", recipients)
                .optional("target", target);
        }
        let mail = Identity { id, number, size: raw.len(), description };
        drop(raw);
        let due = || self.inbound.context.clock.now() + BATCH_TIME;
        let open = self.open.get_or_insert_with(|| OpenBatch { mails: Vec::new(), due: due() });
        open.mails.push(Taken { mail, digest, rejection, is_incomplete });
        if is_alone { self.publish(0) } else { Ok(()) }
    }

    pub(super) fn publish_if_due(&mut self) -> Result<()> {
        let Some(OpenBatch { mails, due }) = &self.open else { return Ok(()) };
        // The first batch is small, so that even a queue with no room for a large one gets some mail from each pass.
        let is_first = self.published == 0 && self.in_flight.is_empty();
        let (most_mails, most_bytes) = if self.store.is_atomic() && !is_first {
            (limits::TRANSACTION_MAILS, limits::TRANSACTION_BYTES)
        } else {
            (limits::BATCH_MAILS, limits::BATCH_BYTES)
        };
        if mails.len() >= most_mails
            || self.store.batch_bytes() >= most_bytes
            || *due < self.inbound.context.clock.now()
        {
            return self.publish(BATCHES_IN_FLIGHT);
        }
        self.settle_down_to(usize::MAX)
    }

    /// Commits the open batch, and waits until no more than `allowed` are unconfirmed.
    pub(super) fn publish(&mut self, allowed: usize) -> Result<()> {
        // A record of the last holder that has come late must stop the batch.
        let polled = self.store.poll();
        if let Some(OpenBatch { mails, .. }) = self.open.take_if(|_| polled.is_ok()) {
            self.in_flight.push_back((self.store.commit(), mails));
        }
        let must_compact = self.store.time_to_compact(self.inbound.live_records(), false).is_zero();
        self.settle_down_to(if polled.is_err() || must_compact { 0 } else { allowed })?;
        polled.map_err(|failure| self.note_broker_lost(failure))?;
        if must_compact { self.inbound.compact(self.store) } else { Ok(()) }
    }

    /// Settles what is confirmed, and waits until no more than `allowed` are in flight.
    fn settle_down_to(&mut self, allowed: usize) -> Result<()> {
        while let Some(&(ticket, _)) = self.in_flight.front()
            && (self.in_flight.len() > allowed || self.store.is_confirmed(ticket))
        {
            self.store.confirm(ticket).map_err(|failure| self.note_broker_lost(failure))?;
            let mut mails = self.in_flight.pop_front().map(|(_, mails)| mails).unwrap_or_default();
            self.note_published(&mut mails);
            self.settle(&mails)?;
        }
        Ok(())
    }

    fn note_published(&mut self, mails: &mut [Taken]) {
        let Inbound { ledger, skipped, settings, context, .. } = &mut *self.inbound;
        let (mut rejected, mut originals) = (0, 0);
        for Taken { mail: Identity { id, description, .. }, digest, rejection, is_incomplete } in &mut *mails {
            ledger.insert(*id, *digest, *is_incomplete);
            skipped.forget(*id);
            if let Some(reason) = rejection {
                log::info!("rejected mail {description}: {reason}");
                rejected += 1;
            }
            if *is_incomplete && settings.after_partial_delivery != settings.after_delivery {
                log::info!(
                    "the original of mail {description} is kept, as its message leaves out what mailOmitted names"
                );
                originals += 1;
            }
            if settings.maillog {
                let outcome = if rejection.is_some() { "rejected" } else { "delivered" };
                std::mem::take(description).optional("reason", rejection.as_ref()).log(outcome);
            }
        }
        skipped.blame.succeed();
        self.published += mails.len();
        let usage = &context.control.usage;
        let mut figures = usage.figures();
        mails.iter().for_each(|taken| figures.note_gone(taken.mail.id));
        figures.rejected += rejected;
        figures.originals_kept += originals;
        drop(figures);
        usage.count_transferred(mails.len() as u64 - rejected);
        context.show(State::Running, None);
    }

    /// Removes or keeps mails that the broker has.
    pub(super) fn settle(&mut self, mails: &[Taken]) -> Result<()> {
        let settings = self.inbound.settings;
        for (is_incomplete, disposal) in [(false, &settings.after_delivery), (true, &settings.after_partial_delivery)] {
            let group = mails.iter().filter(|taken| taken.is_incomplete == is_incomplete).map(|taken| &taken.mail);
            if matches!(disposal, Disposal::Archive(_)) {
                self.originals.extend(group.clone().map(|mail| mail.id));
            }
            let numbers: Vec<u32> = group.map(|mail| mail.number).collect();
            if !numbers.is_empty() {
                self.mailbox.settle(&numbers, disposal)?;
            }
        }
        Ok(())
    }

    /// The connection has ended with some mails unconfirmed. They go singly, to show whether one is the cause.
    fn note_broker_lost(&mut self, failure: Failure) -> Failure {
        let batches = self.in_flight.drain(..).map(|(_, mails)| mails).chain(self.open.take().map(|open| open.mails));
        let mut in_doubt: Vec<Taken> = batches.flatten().collect();
        let Inbound { skipped, quota, settings, .. } = &mut *self.inbound;
        // If the broker has them after all, the ledger will say so, and this is their only line.
        for taken in in_doubt.iter().filter(|_| settings.maillog) {
            taken.mail.description.clone().text("reason", failure.to_string()).log("unconfirmed");
        }
        skipped.sends_singly |= self.store.has_stalled();
        skipped.singles = skipped.singles.max(in_doubt.len());
        let must_pause = match in_doubt.pop() {
            None => true,
            Some(_) if !in_doubt.is_empty() => false,
            Some(Taken { mail, .. }) if skipped.blame.interrupt(Evidence::new(mail.id, Cause::BrokerLost)) => false,
            Some(Taken { mail, .. }) => {
                quota.release(mail.id);
                skipped.refusal = Some(failure.clone());
                skipped.suspect(Suspect { mail, cause: Cause::BrokerLost, failure: failure.clone() })
            }
        };
        if must_pause { failure } else { Failure { pause: Pause::None, ..failure } }
    }

    /// Finishes what a failure has left possible, so that a bridge that fails often still makes headway.
    pub(super) fn salvage(&mut self) {
        self.release_requested();
        while self.open.is_some() || !self.in_flight.is_empty() {
            // Each round records one more batch, even where the mailbox can no longer settle it.
            let _ = self.publish(0);
        }
        if let Err(failure) = self.settle_repeats().and(self.finish()) {
            log::debug!("{failure}");
        }
    }
}

fn send(store: &mut impl LedgerStore, mail_id: &str, sends: Sends, is_incomplete: bool, has_failed: bool) {
    let count = sends.len();
    let mut sends = Vec::from_iter(sends.into_iter().enumerate());
    // If one is too large for the broker, the others must not be stored anew at each try.
    if !store.is_atomic() && has_failed {
        sends.sort_by_key(|(_, (_, message, _))| Reverse(message.size()));
    }
    for (index, (destination, message, properties)) in sends {
        // A broker that drops repeats by their key must not take a whole message for a partial one.
        store.send(destination, message, &properties, Some(&format_args!("{mail_id}-{index}-{count}-{is_incomplete}")));
    }
}
