//! Where an outbound bridge's work comes from: its source and its retry queue, on one connection. Nothing is sent on
//! that connection but acknowledgements, so that no refusal can cost us one.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Shared;
use super::records::Retry;
use crate::bridge::Seat;
use crate::broker::{
    Ack, Connection, Delivery, Destination, Lease, Message, Subscription, SubscriptionId, Ticket, Unreadable,
};
use crate::config::Transformer;
use crate::failure::{Failure, Result, Scope};
use crate::id::{self, now_millis};
use crate::limits;

pub struct Source<'a> {
    shared: &'a Shared,
    seat: &'a Seat,
    window: &'a mut Window,
    connection: Connection,
    main: SubscriptionId,
    retries: SubscriptionId,
    /// The head of the retry queue, and when to look at it.
    waiting: Option<(Job, Option<Instant>)>,
    /// Acknowledgements that no receipt has been asked for yet.
    unreceipted: usize,
    receipts: VecDeque<(Ticket, usize)>,
    /// Messages that we must leave unacknowledged.
    unreadable: usize,
    /// Set when the next message must be read again, as an object.
    needs_objects: bool,
    largest: usize,
    small_in_a_row: usize,
}

/// A message in hand.
pub struct Job {
    pub message: Message,
    /// The same on every attempt, where the broker allows.
    pub id: String,
    pub retry: Option<Retry>,
    /// How often the relay's connection has failed over it.
    pub setbacks: u32,
    ack: Ack,
    _lease: Option<Lease>,
}

pub enum Work {
    Send(Job),
    /// An entry of the retry queue that is not due, and must go to the back to let others be seen.
    Rotate(Job),
}

/// What we ask of the broker. STOMP cannot change that on a live subscription.
#[derive(Debug)]
pub struct Window {
    /// How many messages the broker may hand out at a time.
    size: usize,
    most: usize,
    /// Places taken by messages that we cannot read.
    extra: usize,
    /// Set once a message has come that may be an ObjectMessage.
    wants_objects: bool,
    /// Connections that ended, with nothing delivered, while they asked for objects.
    hang_ups: u32,
    /// When this worker began, in milliseconds since 1970.
    began: i64,
}

const WIDEST: usize = 64;
/// A receipt costs the broker a disk sync, so not every acknowledgement asks for one.
const ACKS_PER_RECEIPT: usize = limits::UNCONFIRMED_MAILS / 2;
/// After this many, the broker evidently cannot turn some message into XML, and the others must get past it.
const MOST_HANG_UPS: u32 = 2;
/// This many small messages in a row widen a narrowed window again.
const SMALL_RUN: usize = 200;

impl Window {
    pub fn new(shared: &Shared) -> Self {
        // No more than can be sent before the broker tires of waiting.
        let paced = |gap: Duration| (limits::HOLD_TIME.as_secs_f64() / gap.as_secs_f64()) as usize;
        let most = shared.pace.as_ref().map_or(WIDEST, |pace| paced(pace.gap).clamp(1, WIDEST));
        // A plain topic gives no second look at a message.
        let wants_objects = shared.is_fleeting() && shared.settings.transformer == Transformer::Multipart;
        Self { size: most, most, extra: 0, wants_objects, hang_ups: 0, began: now_millis() }
    }

    fn asks_for_objects(&self) -> bool {
        self.wants_objects && self.hang_ups < MOST_HANG_UPS
    }

    /// Notes that a connection has ended. If it was a plain one, the broker may have been mended and restarted.
    fn note_end(&mut self, failure: Failure) -> Failure {
        let asked = self.asks_for_objects();
        self.hang_ups = if asked { self.hang_ups + 1 } else { 0 };
        Failure { wait: asked.then_some(Duration::ZERO), ..failure }
    }
}

impl<'a> Source<'a> {
    pub fn open(shared: &'a Shared, seat: &'a Seat, window: &'a mut Window) -> Result<Self> {
        let Shared { settings, names, broker, .. } = shared;
        let mut connection = Connection::open(broker, names.durable.as_deref(), &seat.stop)?;
        let size = window.size + window.extra;
        let objects = window.asks_for_objects();
        let retries = Subscription { sheds: true, objects, ..Subscription::new(names.retry_queue.clone(), size) };
        let main = Subscription {
            selector: settings.selector.clone(),
            durable_name: names.durable.clone(),
            sheds: !shared.is_fleeting(),
            objects,
            ..Subscription::new(settings.source.clone(), size)
        };
        let mut subscribe =
            |subscription| connection.subscribe(subscription).map_err(|failure| window.note_end(failure));
        let (retries, main) = (subscribe(&retries)?, subscribe(&main)?);
        seat.usage.note_round_trip();
        Ok(Self {
            shared,
            seat,
            window,
            connection,
            main,
            retries,
            waiting: None,
            unreceipted: 0,
            receipts: VecDeque::new(),
            unreadable: 0,
            needs_objects: false,
            largest: 0,
            small_in_a_row: 0,
        })
    }

    pub fn poll(&mut self) -> Result<()> {
        self.connection.poll().map_err(|failure| self.window.note_end(failure))?;
        self.receipts.retain(|&(ticket, _)| !self.connection.is_confirmed(ticket));
        Ok(())
    }

    /// What can be done now, without waiting.
    pub fn next(&mut self) -> Option<Work> {
        if self.could_widen() {
            return None;
        }
        if self.waiting.is_none() {
            self.waiting = self.receive(self.retries).map(|job| {
                let time = self.time_to_look_at(&job).map(|pause| Instant::now() + pause);
                (job, time)
            });
        }
        match self.waiting.take_if(|(_, time)| time.is_some_and(|time| time <= Instant::now())) {
            Some((job, _)) if self.is_due(&job) => Some(Work::Send(job)),
            Some((job, _)) => Some(Work::Rotate(job)),
            None => self.receive(self.main).map(Work::Send),
        }
    }

    pub fn time_to_next_retry(&self) -> Duration {
        let time = self.waiting.as_ref().and_then(|(_, time)| *time);
        time.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()))
    }

    pub fn acknowledge(&mut self, job: Job) {
        // The memory is given back first, or the next message could be shed for want of it.
        let ack = { job }.ack;
        self.unreceipted += 1;
        if self.unreceipted < ACKS_PER_RECEIPT {
            return self.connection.acknowledge(&[ack]);
        }
        let mut batch = self.connection.batch();
        batch.acknowledge(ack);
        self.receipts.push_back((self.connection.submit(batch), std::mem::take(&mut self.unreceipted)));
    }

    /// Acknowledgements that the broker is not yet known to have.
    pub fn unconfirmed(&self) -> usize {
        self.unreceipted + self.receipts.iter().map(|(_, count)| count).sum::<usize>()
    }

    pub fn await_receipt(&mut self) -> Result<()> {
        self.receipts
            .pop_front()
            .map_or(Ok(()), |(ticket, _)| self.connection.confirm(ticket))
            .map_err(|failure| self.window.note_end(failure))
    }

    /// Whether a new connection with another window would serve better.
    pub fn is_outgrown(&self) -> bool {
        !self.shared.is_fleeting()
            && (self.needs_objects || self.connection.has_shed() || self.is_clogged() || self.could_widen())
    }

    /// Chooses the next connection's window.
    pub fn resize(self) {
        if self.needs_objects {
            self.window.wants_objects = true;
        } else if self.is_clogged() {
            self.window.extra = 2 * self.unreadable;
        } else if self.connection.has_shed() {
            self.window.size = (limits::BACKLOG_BYTES / self.largest.max(1)).min(self.window.size / 2).max(1);
        } else {
            self.window.size = self.window.most;
        }
        log::debug!("connecting again, to ask for {} messages at a time", self.window.size + self.window.extra);
    }

    fn is_clogged(&self) -> bool {
        self.unreadable > self.window.extra + (self.window.size - 1) / 2
    }

    fn could_widen(&self) -> bool {
        self.window.size < self.window.most && self.small_in_a_row >= SMALL_RUN
    }

    fn receive(&mut self, subscription: SubscriptionId) -> Option<Job> {
        let is_retry = subscription == self.retries;
        while !self.needs_objects {
            let delivery = self.connection.receive(subscription)?;
            let could_ask =
                self.connection.dialect().objects && !self.window.wants_objects && !self.shared.is_fleeting();
            if could_ask && matches!(delivery.message, Err(Unreadable::Opaque)) {
                self.needs_objects = true;
                break;
            }
            match self.job(delivery, is_retry) {
                Ok(job) => return Some(job),
                Err(cause) => self.leave(
                    if is_retry { &self.shared.names.retry_queue } else { &self.shared.settings.source },
                    &cause,
                ),
            }
        }
        None
    }

    fn job(&mut self, Delivery { message, ack, lease }: Delivery, is_retry: bool) -> std::result::Result<Job, String> {
        let mut message = message.map_err(|unreadable| unreadable.to_string())?;
        if self.window.asks_for_objects() {
            self.window.hang_ups = 0;
        }
        let retry = if is_retry { Retry::take(&mut message)? } else { None };
        let size = message.body.as_bytes().len();
        self.largest = self.largest.max(size);
        self.small_in_a_row = if size * 2 * WIDEST < limits::BACKLOG_BYTES { self.small_in_a_row + 1 } else { 0 };
        let id = match (&retry, &message.id) {
            (Some(retry), _) => retry.id.clone(),
            (None, Some(stable)) => {
                format!("{:032x}", id::digest(&[self.shared.names.token.as_bytes(), stable.as_bytes()]))
            }
            (None, None) => format!("{:032x}", id::unique()),
        };
        Ok(Job { message, id, retry, setbacks: 0, ack, _lease: lease })
    }

    fn leave(&mut self, place: &Destination, cause: &str) {
        let failure = Failure::new(Scope::Protected, format!("reading a message from {place}"), cause)
            .remedy("it stays there, unsent, until it is removed with the broker's tools");
        log::warn!("{failure}");
        self.seat.usage.note_error(&failure);
        self.seat.usage.figures().failed += 1;
        self.unreadable += 1;
    }

    /// No entry is held longer than the shortest retry pause, so none can hide one that is due.
    fn time_to_look_at(&self, job: &Job) -> Option<Duration> {
        let Some(retry) = &job.retry else { return Some(Duration::ZERO) };
        if self.seat.once {
            return (retry.copied < self.window.began).then_some(Duration::ZERO);
        }
        let hold = self.shared.settings.retry_interval.min(limits::HOLD_TIME).as_millis() as i64;
        let pause = retry.due.min(retry.copied.saturating_add(hold)).saturating_sub(now_millis());
        Some(Duration::from_millis(pause.clamp(0, hold) as u64))
    }

    /// A due time further off than any that we set comes from a clock that has since been put back.
    fn is_due(&self, job: &Job) -> bool {
        let longest = self.shared.settings.retry_interval.max(limits::RETRY_PAUSE).as_millis() as i64;
        job.retry.as_ref().is_none_or(|retry| !(2..=longest).contains(&retry.due.saturating_sub(now_millis())))
    }
}
