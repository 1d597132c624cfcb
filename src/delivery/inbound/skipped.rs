//! The mails that have failed: which to leave alone for now, and which to send singly to find the one at fault.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use crate::delivery::blame::{Blame, Evidence};
use crate::failure::Failure;
use crate::limits;
use crate::mail::{Listing, MailId};
use crate::maillog::Entry;
use crate::memory;

#[derive(Default)]
pub struct Skipped {
    mails: HashMap<MailId, Failed>,
    pub blame: Blame<Suspect>,
    /// Counts failures, to put them in order.
    last_turn: u64,
    /// How many more mails go singly after a batch that failed.
    pub singles: usize,
    /// Set while the broker has no room for whole batches.
    pub sends_singly: bool,
    /// The last failure that the broker was the cause of.
    pub refusal: Option<Failure>,
}

/// A mail whose failure may be its own or the bridge's.
pub struct Suspect {
    pub mail: Identity,
    pub cause: Cause,
    pub failure: Failure,
}

/// Enough to find a mail again.
#[derive(Clone)]
pub struct Identity {
    pub id: MailId,
    pub number: u32,
    pub size: usize,
    /// For the log, where it will be needed.
    pub description: Entry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The mail server or the transformer has asked for it to be tried later.
    Deferred,
    MailboxLost,
    BrokerLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Suspect,
    Postponed(Instant),
    /// Until the next start or reload.
    Flagged,
}

struct Failed {
    status: Status,
    /// What the last listing calls it.
    number: u32,
    postponements: u32,
    turn: u64,
    /// Of a mail that is delivered, and only waits to be removed.
    removal: Option<Removal>,
}

/// How the last attempt to remove a mail has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Removal {
    Failed,
    Confirmed,
}

const FIRST_POSTPONEMENT: Duration = Duration::from_secs(15);
/// A large mail is downloaded again no faster than this, in bytes a second.
const RETRY_RATE: u64 = 1_000_000;

impl Skipped {
    /// Forgets the mails that a listing lacks, and learns the numbers of the others.
    pub fn follow(&mut self, listing: &Listing) {
        if listing.renumbered.is_some() {
            self.forget_all();
        }
        let mut listed = HashSet::default();
        for mail in listing.mails.iter().filter(|mail| !mail.deleted) {
            if let Some(failed) = self.mails.get_mut(&mail.id) {
                failed.number = mail.number;
                listed.insert(mail.id);
            }
        }
        self.mails.retain(|id, _| listed.contains(id));
        self.blame.retain(|suspect| listed.contains(&suspect.mail.id));
    }

    /// Gives every mail a fresh start, and tells whether any needed one.
    pub fn forget_all(&mut self) -> bool {
        self.blame = Blame::default();
        !std::mem::take(&mut self.mails).is_empty()
    }

    pub fn forget(&mut self, id: MailId) {
        self.mails.remove(&id);
    }

    /// A mail's place in a pass, if it has one. Those that have failed come last, so that others show whose fault it is.
    pub fn turn(&self, id: MailId, now: Instant) -> Option<u64> {
        let Some(failed) = self.mails.get(&id) else { return Some(0) };
        let is_due = match failed.status {
            Status::Suspect => self.blame.is_failing(),
            Status::Postponed(until) => until <= now,
            Status::Flagged => false,
        };
        is_due.then_some(failed.turn)
    }

    /// When the first mail is due that was not due at this time.
    pub fn next_due(&self, after: Instant) -> Option<Instant> {
        let due = |failed: &Failed| if let Status::Postponed(until) = failed.status { Some(until) } else { None };
        self.mails.values().filter_map(due).filter(|&until| until > after).min()
    }

    pub fn goes_alone(&mut self, id: MailId, size: usize) -> bool {
        let is_single = self.singles > 0;
        self.singles -= usize::from(is_single);
        // Its memory stays claimed only until the next mail is read.
        let has_claim = size >= limits::STREAMED_BYTES && memory::is_limited();
        is_single || self.sends_singly || self.has_failed(id) || is_large(size) || has_claim
    }

    pub fn has_failed(&self, id: MailId) -> bool {
        self.mails.get(&id).is_some_and(|failed| failed.removal.is_none())
    }

    /// Tells whether the bridge should pause.
    pub fn suspect(&mut self, suspect: Suspect) -> bool {
        let Identity { id, number, size, .. } = suspect.mail;
        // Mails that may each be too large for the broker say nothing about the bridge.
        let evidence = Evidence::new(id, (suspect.cause, is_large(size).then_some(id)));
        let is_repeat = self.has_failed(id);
        if is_repeat {
            self.blame.end_round();
        }
        self.set(id, number, Status::Suspect);
        self.mails.entry(id).and_modify(|failed| failed.removal = None);
        self.blame.retain(|other| other.mail.id != id);
        self.blame.fail(suspect, evidence, is_repeat)
    }

    /// What the last listing calls a mail that is still a suspect.
    pub fn number_of_suspect(&self, id: MailId) -> Option<u32> {
        self.mails.get(&id).filter(|failed| failed.status == Status::Suspect).map(|failed| failed.number)
    }

    /// Puts a mail off, for longer each time. `interval` shortens the first pause of a bridge that polls often.
    pub fn postpone(&mut self, mail: &Identity, interval: Duration, now: Instant) {
        let before = self.mails.get(&mail.id).map_or(0, |failed| failed.postponements);
        let first = interval.min(FIRST_POSTPONEMENT).max(Duration::from_secs(mail.size as u64 / RETRY_RATE));
        let pause = first.saturating_mul(1 << before.min(20)).min(limits::RETRY_PAUSE);
        self.set(mail.id, mail.number, Status::Postponed(now + pause));
        self.mails.entry(mail.id).and_modify(|failed| failed.postponements += 1);
    }

    /// Notes another attempt to remove a delivered mail. Tells whether the server has now confirmed that twice in a row.
    pub fn note_removal(&mut self, mail: &Identity, is_confirmed: bool, interval: Duration, now: Instant) -> bool {
        let was_confirmed = self.mails.get(&mail.id).is_some_and(|failed| failed.removal == Some(Removal::Confirmed));
        if is_confirmed && !was_confirmed {
            // A new mail may take over its id.
            self.set(mail.id, mail.number, Status::Postponed(now));
        } else {
            self.postpone(mail, interval, now);
        }
        let removal = if is_confirmed { Removal::Confirmed } else { Removal::Failed };
        self.mails.entry(mail.id).and_modify(|failed| failed.removal = Some(removal));
        is_confirmed && was_confirmed
    }

    pub fn set(&mut self, id: MailId, number: u32, status: Status) {
        self.last_turn += 1;
        let (postponements, removal) = self.mails.get(&id).map_or((0, None), |it| (it.postponements, it.removal));
        self.mails.insert(id, Failed { status, number, postponements, turn: self.last_turn, removal });
    }
}

/// Whether a broker may refuse a mail for its size, to which base64 adds a third.
fn is_large(size: usize) -> bool {
    size >= limits::LARGE_MESSAGE_BYTES / 4 * 3
}
