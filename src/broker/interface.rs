//! What the delivery loops ask of a broker. Any error ends the connection, and the broker then takes back what was not
//! acknowledged. Whatever arrives wakes the thread.

use std::fmt::Display;
use std::time::Duration;

use super::{Destination, Message, Property};
use crate::failure::{Failure, Result};

/// Opens the connections of an outbound bridge.
pub trait Broker {
    fn publisher(&mut self) -> Result<Box<dyn Publisher>>;

    fn consumer(&mut self, sources: &[Source]) -> Result<Box<dyn Consumer>>;
}

/// Sends messages in batches, which take effect in the order of their commits.
pub trait Publisher {
    /// Whether a batch is stored whole or not at all.
    fn is_atomic(&self) -> bool;

    /// Adds a message, with further properties, to the open batch. A `key` must be the same on a repeat and differ
    /// from that of any other message.
    fn send(&mut self, destination: &Destination, message: Message, extra: &[Property], key: Option<&dyn Display>);

    fn batch_bytes(&self) -> usize;

    /// Starts the open batch on its way.
    fn commit(&mut self) -> Ticket;

    /// Takes in what has arrived, without waiting, and fails if the connection has ended.
    fn poll(&mut self) -> Result<()>;

    /// Whether the broker has stored the batch, as of the last `poll` or wait.
    fn is_confirmed(&self, ticket: Ticket) -> bool;

    fn confirm(&mut self, ticket: Ticket) -> Result<()>;

    /// Sends one message and waits until the broker has it.
    fn publish(&mut self, destination: &Destination, message: Message) -> Result<()> {
        self.send(destination, message, &[], None);
        let ticket = self.commit();
        self.confirm(ticket)
    }
}

/// A publisher that holds a ledger's lock, and stores records that outlive it.
pub trait LedgerStore: Publisher {
    /// Adds one mail's records, each ending in a newline, to the open batch. They are never stored without its messages.
    /// An atomic batch may be stored in parts that end here, in their order.
    fn append(&mut self, records: &str);

    /// How soon `compact` is due, if this many records still count.
    fn time_to_compact(&mut self, live: usize, is_idle: bool) -> Duration;

    /// Frees the room of old records. The `snapshot` must stand for all of them, and no batch may be under way.
    fn compact(&mut self, live: usize, snapshot: &mut dyn FnMut() -> Vec<String>) -> Result<()>;

    /// Whether the connection has ended because the broker had no room for a batch of several mails.
    fn has_stalled(&self) -> bool;
}

/// Takes messages from some sources, and holds no more of them than will be used soon.
pub trait Consumer {
    /// Takes in what has arrived, and fails if the connection has ended.
    fn poll(&mut self) -> Result<()>;

    /// The next message of a source, as of the last `poll`.
    fn receive(&mut self, source: usize) -> Option<std::result::Result<Delivery, Box<Unread>>>;

    /// Notes that a message will stay unacknowledged for a while, and tells whether others can get past it.
    fn set_aside(&mut self, tag: Tag) -> bool;

    fn acknowledge(&mut self, tag: Tag);

    /// As `acknowledge` for each, and asks the broker at once to confirm them.
    fn acknowledge_all(&mut self, tags: &[Tag]) {
        tags.iter().for_each(|&tag| self.acknowledge(tag));
    }

    /// Acknowledgements that the broker is not yet known to have.
    fn unconfirmed(&self) -> usize;

    /// Waits until there are fewer of those.
    fn await_receipt(&mut self) -> Result<()>;

    /// Waits for an answer from the broker, so that whatever it had begun to send has come by the next `poll`.
    fn catch_up(&mut self) -> Result<()>;

    fn backlog(&self) -> Backlog;

    /// Changes for as long as a message is on its way in.
    fn traffic(&self) -> usize;
}

/// Stands for a batch and all that were committed before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// What to consume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub destination: Destination,
    pub selector: Option<String>,
    /// The name under which a topic keeps our messages while we are away. It has one holder at a time.
    pub durable_name: Option<String>,
    /// The most messages that are of any use at a time.
    pub most_messages: usize,
    /// The bytes in hand past which further messages are left with the broker.
    pub most_bytes: Option<usize>,
    /// The size in bytes past which a message is not read, and stays with the broker.
    pub largest_message: Option<usize>,
    /// Nothing will be acknowledged. Where the broker can browse, the messages are not even marked as delivered.
    pub browses: bool,
    /// Whether a message that cannot be read may go to the broker's dead-letter queue.
    pub dead_letters: bool,
}

#[derive(Debug)]
pub struct Delivery {
    pub message: Message,
    /// False where the sender chooses the message's id, so that two messages can share one.
    pub has_unique_id: bool,
    pub history: History,
    pub tag: Tag,
}

/// What the broker says of a message's earlier deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    New,
    Redelivered,
    /// So often that the broker may soon drop it.
    NearLimit,
}

/// A message that cannot be read.
#[derive(Debug)]
pub struct Unread {
    /// Says which it is, and what has become of it.
    pub failure: Failure,
    /// All of it but its body.
    pub head: Message,
    /// Of the body, in bytes.
    pub size: usize,
    /// Whether it is still in its queue.
    pub stays: bool,
}

/// Names a delivery on the connection that it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    pub source: usize,
    pub number: u64,
}

/// The state of the messages that a consumer has yet to give out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backlog {
    Normal,
    /// Only a new connection brings more of them.
    NeedsReconnect,
    /// They pile up in memory, and the broker would not keep them.
    Overflowing,
}

impl Source {
    pub fn new(destination: Destination) -> Self {
        Self {
            destination,
            selector: None,
            durable_name: None,
            most_messages: usize::MAX,
            most_bytes: None,
            largest_message: None,
            browses: false,
            dead_letters: false,
        }
    }

    /// Whether the broker forgets its messages when we disconnect.
    pub fn is_non_durable(&self) -> bool {
        let is_topic = matches!(self.destination, Destination::Topic(_))
            || ["/topic/", "/exchange/"].iter().any(|prefix| self.destination.name().starts_with(prefix));
        is_topic && self.durable_name.is_none()
    }
}
