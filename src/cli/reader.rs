//! Reading through a queue for `receive` and `requeue`, past the messages that must stay on it.

use std::time::{Duration, Instant};
use std::{process, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Exit, Outcome};
use crate::broker::{Ack, BrokerOptions, Connection, Message, Subscription, SubscriptionId, Unreadable};
use crate::failure::Result;
use crate::stop::Stop;

pub struct Reader<'a> {
    pub connection: Connection,
    subscription: Subscription,
    stop: &'a Stop,
    /// A message that is left keeps its place in a window, so further subscriptions make room.
    windows: Vec<SubscriptionId>,
    places: usize,
    left: usize,
    /// What `left` was when the last window was opened.
    left_before: usize,
    unreadable: Vec<Unreadable>,
}

/// How many messages the broker hands out at a time.
pub const WINDOW: usize = 64;

/// A `Stop` that the first signal requests, so that the broker gets a goodbye: without one, Artemis charges each
/// message in hand with a delivery. The second signal ends the program.
pub fn stop_on_signal() -> Outcome<Stop> {
    let (stop, mut signals) = (Stop::new()?, Signals::new([SIGINT, SIGTERM, SIGHUP])?);
    let own = stop.clone();
    thread::Builder::new().spawn(move || {
        signals.forever().for_each(|_| if own.is_requested() { process::exit(1) } else { own.request() });
    })?;
    Ok(stop)
}

/// Makes a pass over the source, and a second if ActiveMQ may have ObjectMessages to give. It is not asked for them at
/// first, since it hangs up on one that it cannot convert. Fails at the end if some message could not be read.
pub fn read(
    broker: &BrokerOptions,
    subscription: &Subscription,
    stop: &Stop,
    mut pass: impl FnMut(&mut Reader<'_>) -> Outcome,
) -> Outcome {
    let mut reader = Reader::new(Connection::open(broker, None, stop)?, subscription.clone(), stop);
    reader.widen(subscription.window)?;
    pass(&mut reader)?;
    let mut unreadable = std::mem::take(&mut reader.unreadable);
    let asks_again = reader.connection.dialect().objects && unreadable.contains(&Unreadable::Opaque);
    drop(reader);
    if asks_again && !stop.is_requested() {
        let objects = Subscription { objects: true, ..subscription.clone() };
        let mut reader = Reader::new(Connection::open(broker, None, stop)?, objects, stop);
        match reader.widen(subscription.window).map_err(Exit::from).and_then(|()| pass(&mut reader)) {
            Ok(()) => unreadable = reader.unreadable,
            Err(_) if reader.connection.has_ended() => {}
            Err(exit) => return Err(exit),
        }
    }
    unreadable.first().map_or(Ok(()), |cause| {
        Err(Exit::Failed(format!("{} left unread on {}: {cause}", unreadable.len(), subscription.source)))
    })
}

impl<'a> Reader<'a> {
    fn new(connection: Connection, subscription: Subscription, stop: &'a Stop) -> Self {
        let (windows, unreadable) = (Vec::new(), Vec::new());
        Self { connection, subscription, stop, windows, places: 0, left: 0, left_before: 0, unreadable }
    }

    /// The next message that can be read, unless none comes in this time or a stop is requested.
    pub fn next(&mut self, patience: Duration) -> Result<Option<(Message, Ack)>> {
        let mut since = Instant::now();
        while !self.stop.is_requested() {
            self.connection.poll()?;
            if let Some(delivery) = self.windows.iter().find_map(|&id| self.connection.receive(id)) {
                match delivery.message {
                    Ok(message) => return Ok(Some((message, delivery.ack))),
                    Err(cause) => self.unreadable.push(cause),
                }
                self.leave()?;
            } else if since.elapsed() < patience {
                self.stop.wait(None, patience.saturating_sub(since.elapsed()));
                continue;
            } else if self.left > self.left_before && !patience.is_zero() {
                // Artemis counts its window in bytes, so one large message can fill it.
                self.widen(WINDOW)?;
            } else {
                break;
            }
            since = Instant::now();
        }
        Ok(None)
    }

    /// Notes that a message will not be acknowledged.
    pub fn leave(&mut self) -> Result<()> {
        self.left += 1;
        if 2 * self.left >= self.places { self.widen(self.places) } else { Ok(()) }
    }

    fn widen(&mut self, window: usize) -> Result<()> {
        self.left_before = self.left;
        // A second subscription to a topic, or a second browser, would get the same messages again.
        if self.windows.is_empty() || self.subscription.takes_from_queue() {
            self.windows.push(self.connection.subscribe(&Subscription { window, ..self.subscription.clone() })?);
            self.places += window;
        }
        Ok(())
    }
}
