//! A log of text records that lives in a broker's queue.
//!
//! Each message is a page: the line `mailbridge-journal VERSION NUMBER WRITER`, then one record a line. The holder of
//! the lock stays subscribed and leaves pages unacknowledged, so the broker hands them to the next holder.
//!
//! The pages are a snapshot and a tail of later records. A held page keeps a whole file of ActiveMQ's store from being
//! freed, so the holder soon replaces the tail, or everything, by new pages and acknowledges the old ones.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::adapter::{Arrival, Step};
use super::connection::Connection;
use super::dialect::Lock;
use super::headers;
use super::renewal::Renewal;
use super::subscription::{Ack, Subscription, SubscriptionId, WHOLE_QUEUE};
use crate::broker::{Body, Destination, Message, Source};
use crate::failure::{Failure, Pause, Result, Scope};
use crate::{id, limits};

pub(super) struct Journal {
    queue: Destination,
    subscription: SubscriptionId,
    /// Marks the pages of this connection.
    writer: u64,
    is_grouped: bool,
    last_number: u64,
    /// The pages in hand, with their numbers.
    held: Vec<(u64, Ack)>,
    /// The pages that we have written and that have not come back.
    awaited: BTreeSet<u64>,
    /// Since when they have been the only thing to wait for.
    awaited_since: Option<Instant>,
    /// The pages that the last ones written replace.
    replaced: RangeInclusive<u64>,
    /// Records on all pages, live or not.
    records: usize,
    snapshot: Option<Snapshot>,
    tail: Tail,
}

struct Snapshot {
    last_number: u64,
    bytes: usize,
    written: Instant,
}

#[derive(Default)]
struct Tail {
    records: String,
    /// How many times pages were written.
    commits: usize,
    /// The bytes of the messages that went with them.
    traffic: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Page {
    /// Pages are read in this order. A marker, which has no records, has 0.
    number: u64,
    writer: u64,
    records: String,
}

const MAGIC: &str = "mailbridge-journal";
const VERSION: &str = "1";
const PAGE_BYTES: usize = 128 * 1024;
/// A stored page that has not come back after this much silence has gone to another consumer.
const RETURN_TIME: Duration = Duration::from_secs(3);
/// Artemis puts a departed holder's pages back while it already serves the next, about one disk sync late.
const HANDOVER_TIME: Duration = Duration::from_millis(150);
/// Dead records that are not yet worth writing the live ones again.
const SLACK: usize = 256;
/// A busy bridge lets its tail spread over less than one of ActiveMQ's files of 32 MB, and over this many pages.
const BUSY_TRAFFIC: usize = 24 * 1024 * 1024;
const BUSY_COMMITS: usize = 100;
/// A large snapshot is written anew no faster than this, in bytes a second.
const SNAPSHOT_RATE: f64 = 200_000.0;

impl Journal {
    /// Reads the journal to its end, which a marker of our own shows. Returns its records, oldest first.
    /// `may_be_held` says that a connection of the last holder could still be there.
    pub fn open(connection: &mut Connection, queue: &Destination, may_be_held: bool) -> Result<(Self, Vec<String>)> {
        let source = Source::new(queue.clone());
        let subscription = Subscription { is_exclusive: true, ..Subscription::new(&source, WHOLE_QUEUE) };
        let mut journal = Self {
            queue: queue.clone(),
            subscription: connection.subscribe(&subscription)?,
            writer: 0,
            is_grouped: connection.dialect.lock == Lock::MessageGroup,
            // Numbers follow the clock, so that a page which a broker gives back late still sorts before its successors.
            last_number: u64::try_from(id::now_millis()).unwrap_or(0) << 10,
            held: Vec::new(),
            awaited: BTreeSet::new(),
            awaited_since: None,
            replaced: 0..=0,
            records: 0,
            snapshot: None,
            tail: Tail::default(),
        };
        let renewal = Renewal::of(connection, &source);
        let mut pages: Vec<Result<Page>> = Vec::new();
        if journal.is_grouped || connection.dialect.overlaps {
            // Whoever gets any page gets them all. Until then, the last holder may still be writing.
            journal.send_marker(connection)?;
            let scope = if journal.is_grouped || may_be_held { Scope::Standby } else { Scope::Bridge };
            let first = journal.expect(connection)?.ok_or_else(|| journal.taken(scope))?;
            pages.push(journal.hold(connection, first));
        }
        if journal.is_grouped {
            connection.stop.sleep(HANDOVER_TIME);
        }
        journal.send_marker(connection)?;
        while !pages.last().is_some_and(|page| page.as_ref().is_ok_and(|page| page.writer == journal.writer)) {
            match journal.expect(connection).and_then(|page| page.ok_or_else(|| journal.taken(Scope::Bridge))) {
                Ok(arrival) => pages.push(journal.hold_unless_worn(connection, arrival, renewal.as_deref())),
                Err(failure) => return Err(pages.into_iter().find_map(Result::err).unwrap_or(failure)),
            }
        }
        // Reading on past a page that we cannot use keeps our markers from piling up behind it.
        journal.release_markers(connection);
        let mut pages = pages.into_iter().collect::<Result<Vec<Page>>>()?;
        pages.sort_by_key(|page| page.number);
        Ok((journal, pages.iter().flat_map(|page| page.records.lines().map(str::to_owned)).collect()))
    }

    /// Puts the holder's second connection next in line for the pages. If it outlives the one that holds the lock, no
    /// other holder can read the journal until it has ended too, and so can commit no more.
    pub fn guard(&self, second: &mut Connection) -> Result<()> {
        let source = Source::new(self.queue.clone());
        second.subscribe(&Subscription { is_exclusive: true, ..Subscription::new(&source, 1) }).map(drop)
    }

    /// The page for the records of the next batch to be committed, whose messages have this many bytes.
    pub fn append(&mut self, records: &str, traffic: usize) -> Option<(Destination, Message)> {
        if records.is_empty() {
            return None;
        }
        self.records += memchr::memchr_iter(b'\n', records.as_bytes()).count();
        self.tail.records.push_str(records);
        self.tail.commits += 1;
        self.tail.traffic += traffic;
        Some((self.queue.clone(), self.new_page(records)))
    }

    /// Fresh pages at the start also keep a broker's limit on redeliveries from eating the ledger.
    pub fn time_to_compact(&mut self, live: usize, is_idle: bool) -> Duration {
        let Some(snapshot) = &self.snapshot else { return Duration::ZERO };
        let Tail { commits, traffic, .. } = self.tail;
        let is_spread = commits > 1 && (is_idle || traffic > BUSY_TRAFFIC || commits > BUSY_COMMITS);
        if is_spread || (is_idle && self.is_mostly_dead(live)) {
            return Duration::ZERO;
        }
        let is_awaiting = is_idle && !self.awaited.is_empty();
        self.awaited_since = is_awaiting.then(|| self.awaited_since.unwrap_or_else(Instant::now));
        let missed = self.awaited_since.map_or(Duration::MAX, |since| RETURN_TIME.saturating_sub(since.elapsed()));
        let is_empty = self.records == 0;
        if is_empty { missed } else { missed.min(limits::HOLD_TIME.saturating_sub(snapshot.written.elapsed())) }
    }

    /// New pages in place of the tail, or of everything.
    pub fn replacements(
        &mut self,
        live: usize,
        snapshot: &mut dyn FnMut() -> Vec<String>,
    ) -> (Destination, Vec<Message>) {
        let is_page_missing = self.awaited_since.take().is_some_and(|since| since.elapsed() >= RETURN_TIME);
        if is_page_missing {
            log::warn!("{}", self.taken(Scope::Bridge).remedy("it is written anew; nothing else may read this queue"));
        }
        let is_costly = |old: &&Snapshot| {
            let age = old.written.elapsed();
            let allowed = PAGE_BYTES + (age.as_secs_f64() * SNAPSHOT_RATE) as usize;
            let is_whole = self.awaited.first().is_none_or(|&first| first > old.last_number);
            old.bytes > allowed.max(self.tail.records.len()) && age < limits::HOLD_TIME && is_whole
        };
        let kept = self.snapshot.as_ref().filter(is_costly).filter(|_| !self.is_mostly_dead(live));
        let kept = kept.map(|old| old.last_number);
        self.replaced = kept.map_or(0, |last| last + 1)..=self.last_number;
        self.awaited.retain(|number| !self.replaced.contains(number));
        let tail = std::mem::take(&mut self.tail).records;
        if kept.is_some() {
            let pages = self.new_pages(tail.lines());
            self.tail = Tail { records: tail, commits: 1, traffic: 0 };
            return (self.queue.clone(), pages);
        }
        let records = snapshot();
        let pages = self.new_pages(records.iter().map(String::as_str));
        let bytes = records.iter().map(String::len).sum();
        self.snapshot = Some(Snapshot { last_number: self.last_number, bytes, written: Instant::now() });
        self.records = records.len();
        (self.queue.clone(), pages)
    }

    /// Acknowledges the replaced pages once the new ones, which the broker has confirmed, are in hand.
    pub fn release_replaced(&mut self, connection: &mut Connection) -> Result<()> {
        while self.awaited.last() > Some(self.replaced.end()) {
            let Some(arrival) = self.expect(connection)? else { return Ok(()) };
            self.hold_own(connection, arrival)?;
        }
        self.release(connection, self.replaced.clone());
        Ok(())
    }

    /// Takes in the pages that have come back.
    pub fn collect(&mut self, connection: &mut Connection) -> Result<()> {
        while let Some(arrival) = connection.receive(&[self.subscription]) {
            self.hold_own(connection, arrival)?;
        }
        Ok(())
    }

    fn is_mostly_dead(&self, live: usize) -> bool {
        self.records > 2 * live + if live == 0 { 0 } else { SLACK }
    }

    /// Where the oldest message in hand can be stranded, a marker stays ahead of the pages that count: our own for
    /// good, and the last holder's until we have written them again.
    fn release_markers(&mut self, connection: &mut Connection) {
        let mut oldest = None;
        if connection.dialect.strands_oldest {
            self.held.pop();
            oldest = (!self.held.is_empty()).then(|| self.held.remove(0));
        }
        self.release(connection, 0..=0);
        self.held.extend(oldest);
    }

    /// Oldest first, so that a crash leaves a tail, which reads the same.
    fn release(&mut self, connection: &mut Connection, numbers: RangeInclusive<u64>) {
        self.held.sort_by_key(|&(number, _)| number);
        let released = self.held.extract_if(.., |(number, _)| numbers.contains(number));
        connection.acknowledge(&released.map(|(_, ack)| ack).collect::<Vec<_>>());
    }

    fn send_marker(&mut self, connection: &mut Connection) -> Result<()> {
        self.writer = id::unique() as u64;
        let mut step = Step::default();
        step.send(connection.dialect, &self.queue, self.page(0, ""));
        connection.request(step, format!("sending to {}", self.queue))
    }

    fn expect(&self, connection: &mut Connection) -> Result<Option<Arrival>> {
        connection.receive_within(self.subscription, RETURN_TIME)
    }

    fn new_pages<'a>(&mut self, records: impl Iterator<Item = &'a str>) -> Vec<Message> {
        let mut texts: Vec<String> = Vec::new();
        for record in records {
            match texts.last_mut() {
                Some(text) if text.len() < PAGE_BYTES => text.extend([record, "\n"]),
                _ => texts.push([record, "\n"].concat()),
            }
        }
        texts.iter().map(|text| self.new_page(text)).collect()
    }

    fn new_page(&mut self, records: &str) -> Message {
        self.last_number += 1;
        self.awaited.insert(self.last_number);
        self.page(self.last_number, records)
    }

    fn page(&self, number: u64, records: &str) -> Message {
        let mut page = Message::new(Body::Text(format!("{MAGIC} {VERSION} {number} {:x}\n{records}", self.writer)));
        if self.is_grouped {
            page.set_property("JMSXGroupID", "ledger");
        }
        page
    }

    fn hold_own(&mut self, connection: &mut Connection, arrival: Arrival) -> Result<()> {
        match self.hold(connection, arrival)? {
            Page { number: 0, .. } => self.release(connection, 0..=0),
            page if page.writer == self.writer => _ = self.awaited.remove(&page.number),
            _ => return Err(self.failure("another copy of the bridge has written to it")),
        }
        Ok(())
    }

    /// A bridge that fails before it has written its ledger anew must not use up the deliveries of the old pages.
    fn hold_unless_worn(
        &mut self,
        connection: &mut Connection,
        mut arrival: Arrival,
        renewal: Option<&Renewal>,
    ) -> Result<Page> {
        if renewal.is_some_and(|it| it.renew_if_worn(connection, &mut arrival)) {
            return Err(Failure { pause: Pause::None, ..self.failure("its pages were renewed, and are read again") });
        }
        self.hold(connection, arrival)
    }

    fn hold(&mut self, connection: &Connection, Arrival { mut frame, .. }: Arrival) -> Result<Page> {
        let ack = connection.ack(&frame);
        let body = headers::read_body(connection.dialect, &mut frame).unwrap_or_default();
        let page = Page::parse(body.as_bytes()).map_err(|cause| self.failure(&cause))?;
        self.last_number = self.last_number.max(page.number);
        self.held.push((page.number, ack));
        Ok(page)
    }

    fn taken(&self, scope: Scope) -> Failure {
        Failure { scope, ..self.failure("another consumer takes its messages") }
    }

    fn failure(&self, cause: &str) -> Failure {
        Failure::bridge(format!("reading the ledger {}", self.queue), cause)
    }
}

impl Page {
    pub fn parse(body: &[u8]) -> std::result::Result<Self, String> {
        let foreign = || "it holds a message that is not a ledger record".to_owned();
        let text = std::str::from_utf8(body).map_err(|_| foreign())?;
        let (head, records) = text.split_once('\n').ok_or_else(foreign)?;
        match head.split(' ').collect::<Vec<_>>()[..] {
            [MAGIC, VERSION, number, writer] => Ok(Self {
                number: number.parse::<u64>().ok().filter(|&number| number < 1 << 62).ok_or_else(foreign)?,
                writer: u64::from_str_radix(writer, 16).map_err(|_| foreign())?,
                records: records.to_owned(),
            }),
            [MAGIC, version, ..] if version != VERSION => {
                Err(format!("it has format version {version}, which needs a newer mailbridge"))
            }
            _ => Err(foreign()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_pages_of_version_1_open() {
        let page = Page::parse(b"mailbridge-journal 1 7 9f3a\nimap 5 6 ab\n");
        assert_eq!(page, Ok(Page { number: 7, writer: 0x9f3a, records: "imap 5 6 ab\n".to_owned() }));
        let marker = Page::parse(b"mailbridge-journal 1 0 9f3a\n");
        assert_eq!(marker, Ok(Page { number: 0, writer: 0x9f3a, records: String::new() }));
    }

    #[test]
    fn a_newer_page_or_a_foreign_message_is_refused() {
        assert!(Page::parse(b"mailbridge-journal 2 7\n").unwrap_err().contains("version 2"));
        assert!(Page::parse(b"an order\n").unwrap_err().contains("not a ledger record"));
    }
}
