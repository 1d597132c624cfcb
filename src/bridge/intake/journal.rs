//! A log of text records that lives in a broker's queue.
//!
//! Each message is a page: the line `mailbridge-journal VERSION NUMBER WRITER`, then one record a line. The holder of
//! the lock stays subscribed and leaves pages unacknowledged, so the broker hands them to the next holder. To forget,
//! it writes what still counts and then acknowledges the older pages.

use std::time::{Duration, Instant};

use crate::broker::{
    Ack, Batch, Body, Connection, Delivery, Destination, Lock, Message, Subscription, SubscriptionId, WHOLE_QUEUE,
};
use crate::failure::{Failure, Result, Scope};
use crate::id;
use crate::stop::Stop;

#[derive(Debug)]
pub struct Journal {
    queue: Destination,
    subscription: SubscriptionId,
    /// Marks the pages of this connection.
    writer: u64,
    is_grouped: bool,
    last_written: u64,
    last_received: u64,
    /// The pages in hand, with their numbers.
    held: Vec<(u64, Ack)>,
    /// Records on all pages, live or not.
    pub records: usize,
    pub rewritten: Instant,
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
/// A stored marker that has not come back by now has gone to the consumer that holds the message group.
const GROUP_TIMEOUT: Duration = Duration::from_secs(2);
/// Artemis puts a departed holder's pages back while it already serves the next, about one disk sync late.
const HANDOVER_TIME: Duration = Duration::from_millis(150);

impl Journal {
    /// Reads the journal to its end, which a marker of our own shows. Returns its records, oldest first.
    pub fn open(connection: &mut Connection, queue: &Destination, stop: &Stop) -> Result<(Self, Vec<String>)> {
        let subscription = connection.subscribe(&Subscription::new(queue.clone(), WHOLE_QUEUE))?;
        let mut journal = Self {
            queue: queue.clone(),
            subscription,
            writer: id::unique() as u64,
            is_grouped: connection.dialect().lock == Lock::MessageGroup,
            last_written: 0,
            last_received: 0,
            held: Vec::new(),
            records: 0,
            rewritten: Instant::now(),
        };
        let mut pages: Vec<Result<Page>> = Vec::new();
        if journal.is_grouped {
            let first = journal.claim_group(connection, stop)?;
            pages.push(journal.hold(first));
        }
        connection.send(queue, journal.page(0, ""))?;
        while !pages.last().is_some_and(|page| page.as_ref().is_ok_and(|page| page.writer == journal.writer)) {
            match connection.expect(subscription) {
                Ok(delivery) => pages.push(journal.hold(delivery)),
                Err(failure) => return Err(pages.into_iter().find_map(Result::err).unwrap_or(failure)),
            }
        }
        // Reading on past a page that we cannot use keeps our markers from piling up behind it.
        journal.release_markers(connection);
        let mut pages = pages.into_iter().collect::<Result<Vec<Page>>>()?;
        pages.sort_by_key(|page| page.number);
        // Numbers follow the clock, so that a page which a broker gives back late still sorts before its successors.
        journal.last_received = journal.last_received.max(u64::try_from(id::now_millis()).unwrap_or(0) << 10);
        journal.last_written = journal.last_received;
        Ok((journal, pages.iter().flat_map(|page| page.records.lines().map(str::to_owned)).collect()))
    }

    /// Adds records, each ending in a newline, to a batch. The batch must be the next to be submitted.
    pub fn append(&mut self, batch: &mut Batch, records: &str) {
        if !records.is_empty() {
            self.last_written += 1;
            self.records += memchr::memchr_iter(b'\n', records.as_bytes()).count();
            batch.record(&self.queue, self.page(self.last_written, records));
        }
    }

    /// Replaces everything with these records. No batch with records may be under way.
    pub fn rewrite(&mut self, connection: &mut Connection, records: impl Iterator<Item = String>) -> Result<()> {
        let obsolete = self.last_written;
        let (mut batch, mut page) = (connection.batch(), String::new());
        self.records = 0;
        for record in records {
            page.extend([&record, "\n"]);
            if page.len() >= PAGE_BYTES {
                self.append(&mut batch, &std::mem::take(&mut page));
            }
        }
        self.append(&mut batch, &page);
        let ticket = connection.submit(batch);
        connection.confirm(ticket)?;
        while self.last_received < self.last_written {
            let delivery = connection.expect(self.subscription)?;
            self.hold_own(connection, delivery)?;
        }
        self.release(connection, obsolete);
        self.rewritten = Instant::now();
        Ok(())
    }

    /// Takes in the pages that have come back.
    pub fn collect(&mut self, connection: &mut Connection) -> Result<()> {
        while let Some(delivery) = connection.receive(self.subscription) {
            self.hold_own(connection, delivery)?;
        }
        Ok(())
    }

    pub fn pages(&self) -> usize {
        self.held.len()
    }

    /// Where the oldest message in hand can be stranded, a marker stays ahead of the pages that count: our own for
    /// good, and the last holder's until we have written them again.
    fn release_markers(&mut self, connection: &mut Connection) {
        let mut oldest = None;
        if connection.dialect().strands_oldest {
            self.held.pop();
            oldest = (!self.held.is_empty()).then(|| self.held.remove(0));
        }
        self.release(connection, 0);
        self.held.extend(oldest);
    }

    /// Acknowledges the pages up to this number. Oldest first, so that a crash leaves a tail, which reads the same.
    fn release(&mut self, connection: &mut Connection, last: u64) {
        self.held.sort_by_key(|&(number, _)| number);
        let count = self.held.partition_point(|&(number, _)| number <= last);
        connection.acknowledge(&self.held.drain(..count).map(|(_, ack)| ack).collect::<Vec<_>>());
    }

    /// Whoever gets any page of the group gets them all. Returns the first.
    fn claim_group(&mut self, connection: &mut Connection, stop: &Stop) -> Result<Delivery> {
        connection.send(&self.queue, self.page(0, ""))?;
        self.writer = id::unique() as u64;
        let Some(delivery) = connection.receive_within(self.subscription, GROUP_TIMEOUT)? else {
            return Err(Failure { scope: Scope::Standby, ..self.failure("another consumer holds it".to_owned()) });
        };
        stop.sleep(HANDOVER_TIME);
        Ok(delivery)
    }

    fn page(&self, number: u64, records: &str) -> Message {
        let mut page = Message::new(Body::Text(format!("{MAGIC} {VERSION} {number} {:x}\n{records}", self.writer)));
        if self.is_grouped {
            page.set_property("JMSXGroupID", "ledger");
        }
        page
    }

    fn hold_own(&mut self, connection: &mut Connection, delivery: Delivery) -> Result<()> {
        match self.hold(delivery)? {
            Page { number: 0, .. } => self.release(connection, 0),
            page if page.writer == self.writer => {}
            _ => return Err(self.failure("another copy of the bridge has written to it".to_owned())),
        }
        Ok(())
    }

    fn hold(&mut self, delivery: Delivery) -> Result<Page> {
        let body = delivery.message.map(|message| message.body).unwrap_or_default();
        let page = Page::parse(body.as_bytes()).map_err(|cause| self.failure(cause))?;
        self.last_received = self.last_received.max(page.number);
        self.held.push((page.number, delivery.ack));
        Ok(page)
    }

    fn failure(&self, cause: String) -> Failure {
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
