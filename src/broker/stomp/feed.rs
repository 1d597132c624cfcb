//! The messages of one source, under a window that follows `prefetch`. STOMP cannot change the window of a
//! subscription, so a feed replaces its subscription or adds another.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::adapter::{Arrival, Lease};
use super::connection::Connection;
use super::dialect::{Lock, Unsubscribed, Window};
use super::headers::{self, Unreadable};
use super::prefetch::Prefetch;
use super::renewal::{self, Renewal};
use super::subscription::{Ack, Subscription, SubscriptionId, WHOLE_QUEUE};
use crate::broker::{Backlog, Destination, History, Message, Source};
use crate::failure::Result;
use crate::limits;
use crate::memory::{self, Room, Shortage};

pub struct Feed {
    pub(super) source: Source,
    objects: bool,
    renewal: Option<Arc<Renewal>>,
    prefetch: Prefetch,
    subscriptions: Vec<SubscriptionId>,
    /// The sum of their windows.
    places: usize,
    /// How many of those are taken by messages that are set aside.
    places_aside: usize,
    inbox: VecDeque<Arrival>,
    inbox_bytes: usize,
    held: HashMap<u64, Held>,
    last_number: u64,
    /// The window that the feed is about to have.
    wanted: Option<usize>,
    /// Messages were left with the broker for want of memory.
    has_overflowed: bool,
    /// The size of one that was left because others had the memory. Asking again before that is free would wear it out.
    awaited_bytes: usize,
    /// Whether a second subscription would share the messages, and is allowed.
    is_shareable: bool,
    /// No message is given out until those in work are acknowledged, since a new subscription would bring them again.
    is_draining: bool,
}

/// Why a message cannot be read, all of it but its body, and the size of that.
pub(super) type Unread = Box<(Unreadable, Message, usize)>;

/// A message that has been given out and not acknowledged.
struct Held {
    ack: Ack,
    /// Counts the message as in memory.
    lease: Option<Lease>,
    _room: Option<Room>,
    state: State,
    places: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    InWork,
    SetAside,
    Unreadable,
}

/// Where no subscription can be added, the first one must leave room to get past a few messages.
const UNSHARED_WINDOW: usize = 4;
/// More messages than this in the memory of a non-durable subscriber are an overflow.
const OVERFLOW_MESSAGES: usize = 1_000;

impl Feed {
    pub(super) fn open(connection: &mut Connection, source: Source, objects: bool, may_share: bool) -> Result<Self> {
        // On RabbitMQ a durable topic is a queue too.
        let is_queue =
            matches!(source.destination, Destination::Queue(_)) || connection.dialect.lock == Lock::ExclusiveQueue;
        let is_shareable = is_queue && may_share;
        let mut feed = Self {
            prefetch: Prefetch::new(source.most_messages),
            renewal: Renewal::of(connection, &source),
            source,
            objects,
            subscriptions: Vec::new(),
            places: 0,
            places_aside: 0,
            inbox: VecDeque::new(),
            inbox_bytes: 0,
            held: HashMap::default(),
            last_number: 0,
            wanted: None,
            is_draining: false,
            has_overflowed: false,
            awaited_bytes: 0,
            is_shareable,
        };
        let first = if is_shareable { 1 } else { UNSHARED_WINDOW };
        feed.subscribe(connection, if feed.takes_all(connection) { WHOLE_QUEUE } else { first })?;
        Ok(feed)
    }

    /// Ends the subscription for good: a durable one loses its backlog. Tells whether messages stay with this
    /// connection until it ends.
    pub(super) fn close(mut self, connection: &mut Connection) -> Result<bool> {
        for (index, &id) in self.subscriptions.iter().enumerate().rev() {
            connection.unsubscribe(id, self.source.durable_name.as_deref().filter(|_| index == 0))?;
        }
        self.collect(connection);
        let has_strays = !self.inbox.is_empty() && self.source.durable_name.is_none();
        Ok(has_strays && connection.dialect.unsubscribed == Unsubscribed::StayOurs)
    }

    /// Takes in what has arrived and adjusts the window. Every acknowledgement that was taken must have been sent.
    pub(super) fn tend(&mut self, connection: &mut Connection) -> Result<()> {
        self.collect(connection);
        self.is_draining = false;
        if self.takes_all(connection) || (self.wanted.is_none() && 2 * self.places_aside < self.places) {
            return Ok(());
        }
        let (dialect, window) = (connection.dialect, self.wanted.unwrap_or(self.prefetch.window));
        let has = |state| self.held.values().any(|held| held.state == state);
        // A second subscription returns nothing to the broker, but Artemis may allow a queue only one consumer.
        if self.is_shareable && (self.places_aside > 0 || matches!(dialect.window, Window::Count(_))) {
            self.prefetch.window = window;
            self.subscribe(connection, (window + 2 * self.places_aside).saturating_sub(self.places).max(1))?;
        } else if dialect.unsubscribed == Unsubscribed::GoBack && !has(State::SetAside) {
            self.is_draining = has(State::InWork);
            if !self.is_draining {
                self.resubscribe(connection, window)?;
            }
        }
        Ok(())
    }

    /// The next message and its number. An unreadable one stays with the broker.
    pub(super) fn next(&mut self, connection: &Connection) -> Option<(u64, std::result::Result<Message, Unread>)> {
        let Arrival { mut frame, lease, room, .. } = if self.is_draining { None } else { self.inbox.pop_front() }?;
        let (ack, bytes) = (connection.ack(&frame), frame.body.len());
        self.inbox_bytes -= bytes;
        self.prefetch.note_taken(bytes);
        // Where the window counts bytes, one message can fill it.
        let places = match connection.dialect.window {
            Window::Bytes(_) if frame.skipped => self.places,
            Window::Bytes(_) => (1 + bytes / Window::PLACE_BYTES).min(self.places),
            _ => 1,
        };
        self.last_number += 1;
        let setting =
            self.source.largest_message.filter(|&most| (frame.skipped || bytes > most) && most < limits::FRAME_BYTES);
        let body = match room.shortage.map(Unreadable::NoMemory).or(setting.map(Unreadable::PastSetting)) {
            Some(unreadable) => Err(unreadable),
            None => headers::read_body(connection.dialect, &mut frame),
        };
        let head = headers::read_head(connection.dialect, frame);
        let message = match body {
            Ok(body) => Ok(Message { body, ..head }),
            Err(unreadable) => Err(Box::new((unreadable, head, room.size))),
        };
        let _room = message.is_ok().then_some(room);
        self.held.insert(self.last_number, Held { ack, lease, _room, state: State::InWork, places });
        if message.is_err() {
            self.change_state(self.last_number, State::Unreadable);
        }
        Some((self.last_number, message))
    }

    /// Of the message that `next` will give.
    pub(super) fn history(&self) -> History {
        match self.inbox.front().map(|arrival| &arrival.frame) {
            Some(frame) if renewal::is_worn(frame) => History::NearLimit,
            Some(frame) if frame.header("redelivered") == Some("true") => History::Redelivered,
            _ => History::New,
        }
    }

    /// Tells whether other messages can still come.
    pub(super) fn set_aside(&mut self, number: u64) -> bool {
        self.change_state(number, State::SetAside);
        self.is_shareable || self.places_aside < self.places
    }

    /// The acknowledgement for a message, which from now on is no longer held.
    pub(super) fn take_ack(&mut self, number: u64) -> Option<Ack> {
        let held = self.held.remove(&number)?;
        if held.state != State::InWork {
            self.places_aside -= held.places;
        }
        self.wanted = self.prefetch.note_finished().or(self.wanted);
        Some(held.ack)
    }

    pub fn backlog(&self) -> Backlog {
        let is_large = self.inbox.len() > OVERFLOW_MESSAGES || self.inbox_bytes > limits::BACKLOG_BYTES;
        let is_stale = self.inbox.front().is_some_and(|oldest| oldest.time.elapsed() > limits::GIVE_BACK_TIME);
        let gives_back = is_stale && self.prefetch.window > 1 && self.source.most_bytes.is_some();
        let has_memory = || memory::shortage_for(self.awaited_bytes) != Some(Shortage::Busy);
        match self.source.is_non_durable() {
            true if is_large => Backlog::Overflowing,
            false if gives_back || (self.has_overflowed && self.inbox.is_empty() && has_memory()) => {
                Backlog::NeedsReconnect
            }
            _ => Backlog::Normal,
        }
    }

    /// A browser acknowledges nothing, and a broker drops what a non-durable subscriber does not take at once.
    fn takes_all(&self, connection: &Connection) -> bool {
        self.source.is_non_durable() || (self.source.browses && connection.dialect.browses)
    }

    fn change_state(&mut self, number: u64, state: State) {
        let Some(held) = self.held.get_mut(&number).filter(|held| held.state == State::InWork) else { return };
        held.state = state;
        // Whoever sets a message aside answers for its memory.
        held.lease = None;
        self.places_aside += held.places;
    }

    fn collect(&mut self, connection: &mut Connection) {
        while let Some(mut arrival) = connection.receive(&self.subscriptions) {
            self.has_overflowed |= arrival.overflowed;
            if arrival.overflowed && arrival.room.shortage.is_some() {
                self.awaited_bytes = arrival.room.size;
            }
            // Each subscription to one of RabbitMQ's streams gets all its messages.
            self.is_shareable &= arrival.frame.header("x-stream-offset").is_none();
            let is_renewed = self.renewal.as_ref().is_some_and(|it| it.renew_if_worn(connection, &mut arrival));
            // What comes after a message that overflowed must not overtake it.
            if !self.has_overflowed && !is_renewed {
                self.inbox_bytes += arrival.frame.body.len();
                self.inbox.push_back(arrival);
            }
        }
    }

    fn resubscribe(&mut self, connection: &mut Connection, window: usize) -> Result<()> {
        for &id in &self.subscriptions {
            connection.unsubscribe(id, None)?;
        }
        while connection.receive(&self.subscriptions).is_some() {}
        // The unreadable messages will come again.
        let places = window.max(UNSHARED_WINDOW) + 2 * self.places_aside;
        (self.inbox, self.inbox_bytes, self.held, self.has_overflowed) = Default::default();
        (self.subscriptions, self.places, self.places_aside) = Default::default();
        self.prefetch.window = window;
        self.subscribe(connection, places)
    }

    fn subscribe(&mut self, connection: &mut Connection, window: usize) -> Result<()> {
        let (objects, message_bytes, renewal) = (self.objects, self.prefetch.largest, self.renewal.clone());
        let subscription = Subscription { objects, message_bytes, renewal, ..Subscription::new(&self.source, window) };
        self.subscriptions.push(connection.subscribe(&subscription)?);
        self.places = self.places.saturating_add(window);
        self.wanted = None;
        Ok(())
    }
}
