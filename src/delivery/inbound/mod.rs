//! The inbound loop: take the lock, read the ledger, then make passes over the mailbox and wait between them.

mod describe;
mod pass;
mod publishing;
mod quota;
mod skipped;

use std::sync::Arc;
use std::time::{Duration, Instant};

use pass::{Pass, Summary};
use quota::Quota;
use skipped::Skipped;

use super::Context;
use super::backoff::{Backoff, Ending};
use super::ledger::Ledger;
use crate::broker::{Destination, LedgerStore, Message, Property};
use crate::config::InboundPolicy;
use crate::failure::{Failure, Result, Scope};
use crate::limits;
use crate::mail::{Disposal, Listing, Mailbox};
use crate::mime::{Address, Headers};
use crate::usage::State;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Stands for the mailbox on its way to its target, in the ids of mails.
    pub token: String,
    /// Stands for the mailbox alone, in the ledger.
    pub owner: u64,
    pub interval: Duration,
    /// Mails per interval.
    pub max_mails: Option<usize>,
    pub max_size: usize,
    pub after_delivery: Disposal,
    /// What becomes of a mail whose messages leave something out.
    pub after_partial_delivery: Disposal,
    pub error_policy: InboundPolicy,
    pub maillog: bool,
}

/// Opens the connections of the loop.
pub trait Peers {
    type Store: LedgerStore;

    /// Takes the lock and reads the ledger's records, oldest first. There are `None` for a bridge that keeps none.
    fn store(&mut self) -> Result<(Self::Store, Option<Vec<String>>)>;

    fn mailbox(&mut self) -> Box<dyn Mailbox>;
}

/// Decides what mails become. It may keep records of its own beside the ledger's.
pub trait Handler<S> {
    /// Called on each new broker connection, with the handler's stored records, oldest first.
    fn connected(&mut self, store: &mut S, records: Vec<String>) -> Result<()>;

    fn handle<'a>(&'a mut self, store: &mut S, raw: &'a Arc<Vec<u8>>, mail_id: &'a str) -> Result<Handled<'a>>;

    /// Whether `handle` would call a published mail incomplete. The records of the first releases do not say.
    fn is_incomplete(&mut self, _raw: &Arc<Vec<u8>>) -> bool {
        false
    }

    /// Called for a mail that is flagged without having been handled, with its start.
    fn note_oversized(&mut self, _start: &[u8], _failure: &Failure) {}

    /// Called between passes and whenever the thread is woken. It returns with nothing left to do and nothing
    /// unconfirmed, and says how soon it must be called again.
    fn tend(&mut self, _store: &mut S) -> Result<Duration> {
        Ok(Duration::MAX)
    }

    fn needs_reconnect(&self) -> bool {
        false
    }

    /// Records, without newlines, that can stand in for all that the handler has written.
    fn snapshot(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether the log must leave them out.
    fn subjects_are_secret(&self) -> bool {
        false
    }
}

/// What the broker must have before a mail is settled.
#[derive(Debug, Default)]
pub struct Handled<'a> {
    pub sends: Sends<'a>,
    /// For the ledger, each ending in a newline.
    pub records: String,
    /// Why the mail does not count as transferred.
    pub rejection: Option<String>,
    /// The messages leave something out, so the mail must not be destroyed.
    pub is_incomplete: bool,
}

/// Messages, each with the properties that go out beside its own.
pub type Sends<'a> = Vec<(&'a Destination, Message, Vec<Property<'a>>)>;

/// What outlives a broker connection.
struct Inbound<'a, S> {
    settings: &'a Settings,
    context: Context<'a>,
    handler: &'a mut dyn Handler<S>,
    ledger: Ledger,
    /// The size of the handler's last snapshot.
    handler_records: usize,
    skipped: Skipped,
    quota: Quota,
}

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub fn run<P: Peers>(
    settings: &Settings,
    peers: &mut P,
    handler: &mut dyn Handler<P::Store>,
    context: Context,
) -> Result<()> {
    let mut inbound = Inbound {
        settings,
        context,
        handler,
        ledger: Ledger::new(settings.owner),
        handler_records: 0,
        skipped: Skipped::default(),
        quota: Quota::new(settings.max_mails.filter(|_| !context.control.once), settings.interval),
    };
    Backoff::new(context, settings.interval.min(LONGEST_PAUSE)).persist(|_| inbound.session(peers))
}

/// The failure of a mail of which only the start was downloaded.
pub fn oversized(start: &[u8], limit: usize) -> Failure {
    let from = Headers::parse(start).addresses("from").into_iter().next().filter(Address::is_valid);
    let step = from.map_or("taking the mail".to_owned(), |from| format!("taking the mail from {}", from.address));
    let cause = format!("it is larger than {} KB", limit / 1024);
    if limit >= limits::MAIL_BYTES {
        return Failure::new(Scope::Protected, step, cause + ", the most that mailbridge takes");
    }
    Failure::message(step, cause).remedy("raise transformer-max-message-size")
}

impl<S: LedgerStore> Inbound<'_, S> {
    /// The mailbox is opened only under the lock, and what was fetched goes when the lock does.
    fn session(&mut self, peers: &mut impl Peers<Store = S>) -> Result<Ending> {
        let Context { clock, control } = self.context;
        let mut store = self.connect(peers)?;
        let mut mailbox = peers.mailbox();
        while !clock.is_stopping() && !self.handler.needs_reconnect() {
            let started = clock.now();
            let waiting = self.empty_mailbox(&mut store, mailbox.as_mut())?;
            if control.once {
                self.tend(&mut store)?;
                break;
            }
            self.rest(&mut store, mailbox.as_mut(), started, waiting)?;
        }
        mailbox.close();
        // The next holder of the lock must find the ledger whole.
        if store.time_to_compact(self.live_records(), true) < limits::STOP_GRACE {
            self.compact(&mut store)?;
        }
        if !control.once || self.handler.needs_reconnect() {
            return Ok(Ending::Reconnect);
        }
        let has_published = control.usage.figures().last_transfer.is_some();
        self.skipped.refusal.take().filter(|_| !has_published).map_or(Ok(Ending::Finished), Err)
    }

    fn connect(&mut self, peers: &mut impl Peers<Store = S>) -> Result<S> {
        let (mut store, stored) = peers.store()?;
        // Another copy may have held the lock meanwhile, so only the broker's word counts.
        if stored.is_some() {
            self.ledger = Ledger::new(self.settings.owner);
        }
        let mut others = Vec::new();
        for record in stored.into_iter().flatten() {
            if !self.ledger.read(&record).map_err(|cause| Failure::bridge("reading the ledger", cause))? {
                others.push(record);
            }
        }
        if self.keeps_all() && self.ledger.has_only_other_cursors() {
            log::warn!("the ledger's cursor is for another user or folder, so all mail in this one counts as new");
        }
        self.handler.connected(&mut store, others)?;
        self.compact(&mut store)?;
        Ok(store)
    }

    /// Makes passes until one adds nothing to the ledger. Returns how many mails the cap has left waiting.
    fn empty_mailbox(&mut self, store: &mut S, mailbox: &mut dyn Mailbox) -> Result<usize> {
        self.quota.renew(self.context.clock.now());
        let mut listing = self.list(store, mailbox)?;
        loop {
            let Summary { has_recorded, waiting } = Pass::new(self, store, mailbox).run(listing)?;
            self.tend(store)?;
            if !has_recorded || self.context.clock.is_stopping() {
                self.skipped.sends_singly &= waiting > 0;
                return Ok(waiting);
            }
            // The next listing retires the ledger's entries. Some servers refuse a login so soon, and it can wait.
            let can_wait = waiting == 0 || self.quota.renewal().is_some();
            listing = match self.list(store, mailbox) {
                Err(failure) if mailbox.logs_in_for_each_pass() && can_wait => {
                    log::debug!("{failure}");
                    return Ok(waiting);
                }
                listing => listing?,
            };
        }
    }

    fn list(&mut self, store: &mut S, mailbox: &mut dyn Mailbox) -> Result<Listing> {
        let listing = mailbox.list(self.ledger.cursor())?;
        self.context.control.usage.note_round_trip();
        if let Some(reason) = &listing.renumbered {
            log::warn!("{reason}, so all mail in it counts as new");
        }
        if self.ledger.retire(&listing, self.keeps_all()) {
            self.compact(store)?;
        }
        self.skipped.follow(&listing);
        let present = listing.mails.iter().filter(|mail| !mail.deleted).map(|mail| mail.id);
        self.context.control.usage.figures().undelivered.keep_only(present);
        Ok(listing)
    }

    /// Waits until there is a reason for another pass.
    fn rest(&mut self, store: &mut S, mailbox: &mut dyn Mailbox, started: Instant, waiting: usize) -> Result<()> {
        let Context { clock, control } = self.context;
        let renewal = self.quota.renewal().filter(|_| waiting > 0);
        let next_poll = started + self.settings.interval;
        let end = renewal.unwrap_or(self.skipped.next_due(started).map_or(next_poll, |due| due.min(next_poll)));
        if renewal.is_some() && !clock.is_stopping() {
            log::info!(
                "{waiting} mails wait for the next interval; raise retrieve-max-messages to take more at a time"
            );
        }
        self.context
            .show(if renewal.is_some() { State::Capped } else { State::Running }, Some(self.context.until(end)));
        loop {
            let next_chore = self.tend(store)?;
            if control.take_poll() {
                self.quota.reset();
                return Ok(());
            }
            let left = self.context.until(end);
            let has_forgotten = control.take_retry_flagged() && self.skipped.forget_all();
            if has_forgotten || left.is_zero() || self.handler.needs_reconnect() || clock.is_stopping() {
                return Ok(());
            }
            if mailbox.wait(left.min(next_chore))? && renewal.is_none() {
                return Ok(());
            }
        }
    }

    /// Does the chores between passes, and says how soon there will be more.
    fn tend(&mut self, store: &mut S) -> Result<Duration> {
        loop {
            store.poll()?;
            let next = self.handler.tend(store)?;
            match store.time_to_compact(self.live_records(), true) {
                Duration::ZERO => self.compact(store)?,
                time => return Ok(next.min(time)),
            }
        }
    }

    fn compact(&mut self, store: &mut S) -> Result<()> {
        store.compact(self.live_records(), &mut || {
            let snapshot = self.handler.snapshot();
            self.handler_records = snapshot.len();
            self.ledger.records().chain(snapshot).collect()
        })
    }

    fn live_records(&self) -> usize {
        self.ledger.size() + self.handler_records
    }

    fn keeps_all(&self) -> bool {
        self.settings.after_delivery == Disposal::Keep
    }
}
