//! The outbound loop: messages become mails, and each is acknowledged only once the relay or another queue has it.

mod failures;
mod jobs;
mod outcomes;
mod pace;
mod pending;
mod relays;
mod report;
mod republisher;
mod returned;
mod session;

use std::sync::Arc;
use std::time::Duration;

use failures::Suspect;
pub use pace::Pace;
use relays::Relays;
pub use returned::Returned;
use session::Session;

use super::Context;
use super::backoff::{Backoff, Ending};
use super::blame::Blame;
use crate::broker::{Broker, Destination, Message, Source};
use crate::config::OutboundPolicy;
use crate::failure::{Failure, Result};
use crate::mail::{Refusal, Relay, Submission};

/// What the consumers of one bridge have in common.
#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    /// Stands for the bridge, in the ids of messages.
    pub token: String,
    pub source: Source,
    /// For messages that are due soon. With a queue of their own, they never wait behind those that are not.
    pub early_retry_queue: Destination,
    pub retry_queue: Destination,
    pub error_queue: Destination,
    pub outcome_queue: Option<Destination>,
    pub error_policy: OutboundPolicy,
    pub retry_interval: Duration,
    pub pace: Option<Arc<Pace>>,
    pub returned: Arc<Returned>,
    pub maillog: bool,
}

/// Turns messages into mails.
pub trait Author {
    /// `id` is the same on every attempt, where the broker allows.
    fn write(&mut self, message: &Arc<Message>, id: &str) -> Result<Written>;

    /// The answer to a message whose mail has gone to all its recipients.
    fn reply(&self, message: &Message, message_id: &str) -> Option<(Destination, Message)>;

    /// Whether it may work on the next mail while a delivered one is not yet acknowledged.
    fn is_quick(&self) -> bool;
}

#[derive(Debug, Default)]
pub struct Written {
    /// For exactly the recipients who may and should get it.
    pub submission: Submission,
    pub message_id: String,
    pub subject: String,
    /// The recipients who are kept off its envelope.
    pub barred: Vec<Refusal>,
}

/// What outlives a broker connection.
struct Outbound<'a> {
    settings: &'a Settings,
    context: Context<'a>,
    broker: &'a mut dyn Broker,
    relays: Relays<'a>,
    author: &'a mut dyn Author,
    blame: Blame<Suspect>,
    /// The id and expiry of each message that has gone to the error queue, with no proof, since the last success.
    presumed: Vec<(String, Option<i64>)>,
    /// In milliseconds since 1970.
    began: i64,
}

/// `relays` are in order of preference, each with its name.
pub fn run<'a>(
    settings: &'a Settings,
    broker: &'a mut dyn Broker,
    relays: Vec<(String, Box<dyn Relay + 'a>)>,
    author: &'a mut dyn Author,
    context: Context<'a>,
) -> Result<()> {
    let (blame, presumed, began) = (Blame::default(), Vec::new(), context.clock.unix_millis());
    let relays = Relays::new(relays, context);
    let mut outbound = Outbound { settings, context, broker, relays, author, blame, presumed, began };
    let mut last_done = None;
    let result = Backoff::new(context, settings.retry_interval).persist(|backoff| {
        // Messages stay with the broker, free for other consumers, until a relay is known to work.
        outbound.relays.connect()?;
        let ending = Session::open(&mut outbound, backoff)?.run()?;
        // A single run must end, even if each new connection stops at the same messages.
        let figures = context.control.usage.figures();
        let done = figures.transferred + figures.failed + figures.deferred;
        if context.control.once && ending == Ending::Reconnect && last_done.replace(done) == Some(done) {
            let step = format!("reading {}", settings.source.destination);
            return Err(Failure::bridge(step, "each new connection stops at the same messages, so the rest is left"));
        }
        Ok(ending)
    });
    outbound.relays.current().close();
    result
}
