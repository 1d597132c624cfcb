//! A connection that only consumes. Brokers hang up on any refusal, so a SEND here could cost us acknowledgements.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::adapter::Step;
use super::connection::Connection;
use super::dialect::Ids;
use super::feed::{self, Feed};
use super::headers::Unreadable;
use super::subscription::Ack;
use crate::broker::{Backlog, Consumer, Delivery, Source, Tag, Ticket, Unread};
use crate::failure::{Failure, Pause, Result, Scope};
use crate::limits;

pub struct Receiver {
    connection: Connection,
    feeds: Vec<Feed>,
    memory: Rc<Memory>,
    opened: Instant,
    /// A message has come that must be read again, as an object, on a new connection.
    must_reread: bool,
    /// Acknowledgements that no receipt has been asked for yet.
    unreceipted: usize,
    receipts: VecDeque<(Ticket, usize)>,
}

/// What one connection has found out for the next.
#[derive(Default)]
pub struct Memory {
    pub objects: Cell<Objects>,
    /// The broker has refused a second subscription.
    allows_one_consumer: Cell<bool>,
}

/// Whether to ask ActiveMQ for ObjectMessages and MapMessages as XML. It hangs up, without a word, if it lacks XStream
/// or does not trust a class, so it is asked only once such a message may have come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Objects {
    #[default]
    NotAsked,
    Asked,
    /// The last connection that asked has ended.
    AskedAgain,
    /// So has the next, at once: the broker cannot convert the first such message.
    Refused,
}

/// A receipt costs the broker a disk sync, so not every acknowledgement asks for one.
const ACKS_PER_RECEIPT: usize = limits::UNCONFIRMED_MAILS / 2;
/// A new connection meets the message that ended the last one within this time.
const AT_ONCE: Duration = Duration::from_secs(5);

impl Receiver {
    pub(super) fn open(connection: Connection, sources: &[Source], memory: Rc<Memory>) -> Result<Self> {
        let (feeds, receipts, opened) = (Vec::new(), VecDeque::new(), Instant::now());
        let mut receiver = Self { connection, feeds, memory, opened, must_reread: false, unreceipted: 0, receipts };
        for source in sources {
            let objects = matches!(receiver.memory.objects.get(), Objects::Asked | Objects::AskedAgain);
            let feed = Feed::open(
                &mut receiver.connection,
                source.clone(),
                objects,
                !receiver.memory.allows_one_consumer.get(),
            );
            receiver.feeds.push(feed.map_err(|failure| receiver.note_end(failure))?);
        }
        Ok(receiver)
    }

    /// Whether a new connection would give messages that this one has passed over.
    pub fn must_reread(&self) -> bool {
        self.must_reread
    }

    /// Whether the messages come as a copy of the queue, which does not show later ones.
    pub fn is_browsing(&self) -> bool {
        self.connection.dialect.browses && self.feeds.iter().any(|feed| feed.source.browses)
    }

    fn note_end(&self, failure: Failure) -> Failure {
        let (next, pause) = match self.memory.objects.get() {
            _ if !self.connection.dialect.objects || self.connection.refusal.is_some() => return failure,
            Objects::AskedAgain if self.opened.elapsed() < AT_ONCE => (Objects::Refused, Pause::None),
            Objects::Asked | Objects::AskedAgain => (Objects::AskedAgain, Pause::None),
            Objects::NotAsked | Objects::Refused => (Objects::NotAsked, failure.pause),
        };
        self.memory.objects.set(next);
        Failure { pause, ..failure }
    }

    fn may_be_convertible(&self, feed: &Feed, unreadable: Unreadable) -> bool {
        let has_asked = match self.memory.objects.get() {
            Objects::NotAsked => false,
            Objects::Refused => self.opened.elapsed() < AT_ONCE,
            Objects::Asked | Objects::AskedAgain => true,
        };
        let is_opaque = matches!(unreadable, Unreadable::Opaque { .. });
        is_opaque && self.connection.dialect.objects && !has_asked && !feed.source.is_non_durable()
    }

    fn send_acks(&mut self, tags: &[Tag], with_receipt: bool) {
        let acks = Vec::from_iter(tags.iter().filter_map(|tag| self.feeds[tag.source].take_ack(tag.number)));
        self.memory.objects.update(|objects| if objects == Objects::AskedAgain { Objects::Asked } else { objects });
        self.unreceipted += tags.len();
        if !with_receipt {
            return self.connection.acknowledge(&acks);
        }
        let ticket = self.connection.hand_over([Ack::step("ACK", &acks, true)], "acknowledging".to_owned());
        self.receipts.push_back((ticket, std::mem::take(&mut self.unreceipted)));
    }

    /// Gets a message that cannot be read out of the way, and says what has become of it.
    fn pass_over(&mut self, Tag { source, number }: Tag, unread: feed::Unread) -> Box<Unread> {
        let (feed, (unreadable, head, size)) = (&mut self.feeds[source], *unread);
        let name = head.id.as_ref().map_or("a message".to_owned(), |id| format!("message {id}"));
        let correlation = head.correlation_id.as_ref().map(|id| format!(", correlation id {id:?}")).unwrap_or_default();
        let step = format!("reading {name} ({size} bytes{correlation}) from {}", feed.source.destination);
        // ActiveMQ's dead-letter queue takes only persistent messages.
        let has_dead_letter = self.connection.dialect.objects && unreadable == Unreadable::Opaque { persistent: true };
        let (remedy, stays) = if feed.source.is_non_durable() {
            self.connection.acknowledge(feed.take_ack(number).as_slice());
            ("it is not sent; with durable=\"true\" the broker would keep it", false)
        } else if has_dead_letter && feed.source.dead_letters {
            self.connection.push(Ack::step("NACK", feed.take_ack(number).as_slice(), false));
            self.memory.objects.update(|objects| if objects == Objects::Refused { Objects::NotAsked } else { objects });
            ("it has gone, whole, to the broker's dead-letter queue", false)
        } else {
            (unreadable.remedy(), true)
        };
        Box::new(Unread { failure: Failure::new(Scope::Protected, step, unreadable).remedy(remedy), head, size, stays })
    }
}

impl Consumer for Receiver {
    fn poll(&mut self) -> Result<()> {
        let Self { connection, feeds, memory, .. } = self;
        let polled = connection.poll().and_then(|()| {
            let tended = feeds.iter_mut().try_for_each(|feed| feed.tend(connection));
            tended.inspect_err(|_| memory.allows_one_consumer.update(|before| before || connection.refusal.is_some()))
        });
        self.receipts.retain(|&(ticket, _)| !self.connection.is_confirmed(ticket));
        polled.map_err(|failure| self.note_end(failure))
    }

    fn receive(&mut self, source: usize) -> Option<std::result::Result<Delivery, Box<Unread>>> {
        let feed = self.feeds.get_mut(source).filter(|_| !self.must_reread)?;
        let history = feed.history();
        let (number, message) = feed.next(&self.connection)?;
        let (tag, has_unique_id) = (Tag { source, number }, self.connection.dialect.ids != Ids::Senders);
        match message {
            Ok(message) => Some(Ok(Delivery { message, has_unique_id, history, tag })),
            Err(unread) if self.may_be_convertible(&self.feeds[source], unread.0) => {
                self.memory.objects.set(Objects::Asked);
                self.must_reread = true;
                None
            }
            Err(unread) => Some(Err(self.pass_over(tag, unread))),
        }
    }

    fn set_aside(&mut self, tag: Tag) -> bool {
        self.feeds[tag.source].set_aside(tag.number)
    }

    fn acknowledge(&mut self, tag: Tag) {
        self.send_acks(&[tag], self.unreceipted + 1 >= ACKS_PER_RECEIPT);
    }

    fn acknowledge_all(&mut self, tags: &[Tag]) {
        if !tags.is_empty() {
            self.send_acks(tags, true);
        }
    }

    fn unconfirmed(&self) -> usize {
        self.unreceipted + self.receipts.iter().map(|(_, count)| count).sum::<usize>()
    }

    fn await_receipt(&mut self) -> Result<()> {
        let Some((ticket, _)) = self.receipts.pop_front() else {
            self.unreceipted = 0;
            return self.catch_up();
        };
        self.connection.confirm(ticket).map_err(|failure| self.note_end(failure))
    }

    fn catch_up(&mut self) -> Result<()> {
        // An empty transaction is the only request that changes nothing.
        let mut step = Step::default();
        step.frames.start("BEGIN").header("transaction", "empty").end();
        step.frames.start("ABORT").header("transaction", "empty");
        step.ask_receipt().end();
        self.connection.request(step, "waiting for messages".to_owned()).map_err(|failure| self.note_end(failure))
    }

    fn backlog(&self) -> Backlog {
        let own = if self.must_reread { Backlog::NeedsReconnect } else { Backlog::Normal };
        self.feeds.iter().map(Feed::backlog).fold(own, Backlog::max)
    }

    fn traffic(&self) -> usize {
        self.connection.traffic()
    }
}
