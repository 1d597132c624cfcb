//! Stores the copies and replies that a message's acknowledgement waits for, while other mail goes on.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Settings;
use super::jobs::{Job, fingerprint};
use super::pending::{PendingAck, Purpose, Send};
use crate::broker::{Broker, History, Message, Publisher, Tag, Ticket};
use crate::delivery::{Context, records};
use crate::failure::{Failure, Result};
use crate::limits;

pub struct Republisher<'a> {
    context: Context<'a>,
    settings: &'a Settings,
    /// An idle one. It is opened when it is first needed.
    publisher: Option<Box<dyn Publisher>>,
    waiting: VecDeque<PendingAck>,
    /// More than one only while the broker holds some back, and each for another destination.
    in_flight: Vec<InFlight>,
    /// When a message first had to wait for a new connection, which brings it again.
    dropped: Option<Instant>,
    /// A copy waits until fewer messages are in doubt.
    lacks_room: bool,
    opened: Instant,
    last_commit: Instant,
    last_stored: Instant,
    /// The last failure, while any message is held up by one.
    pub failure: Option<Failure>,
}

/// The last send of each of these is on its way.
struct InFlight {
    publisher: Box<dyn Publisher>,
    batch: Vec<PendingAck>,
    ticket: Ticket,
    began: Instant,
}

const BATCH_SENDS: usize = limits::UNCONFIRMED_MAILS / 2;
/// A send that takes longer lets other messages past its own.
const PATIENCE: Duration = Duration::from_millis(250);
/// A batch that takes longer lets other destinations have a new connection, up to this many in all.
const HELD_BACK_TIME: Duration = Duration::from_secs(1);
const MOST_CONNECTIONS: usize = 4;
/// How long a stop waits for a full outcome queue.
const STOP_PATIENCE: Duration = Duration::from_secs(2);
/// While mails pass quickly, a batch waits this long after the last one to fill, since each costs the broker a disk sync.
const LINGER: Duration = Duration::from_millis(5);

impl<'a> Republisher<'a> {
    pub fn new(context: Context<'a>, settings: &'a Settings) -> Self {
        let now = context.clock.now();
        Self {
            context,
            settings,
            publisher: None,
            waiting: VecDeque::new(),
            in_flight: Vec::new(),
            dropped: None,
            lacks_room: false,
            opened: now,
            last_commit: now,
            last_stored: now,
            failure: None,
        }
    }

    pub fn add(&mut self, job: &Job, sends: Vec<Send>, would_repeat: bool) {
        let (&Job { tag, history, .. }, now) = (job, self.context.clock.now());
        let can_be_half_done = sends.iter().any(Send::is_copy) && (would_repeat || sends.len() > 1);
        let comes_again = job.is_retried() || !self.settings.source.is_non_durable();
        let fingerprint = (can_be_half_done && comes_again).then(|| fingerprint(&job.message, &[]));
        let pending = PendingAck { tag, sends, would_repeat, fingerprint, history, failures: 0, since: now, due: now };
        self.waiting.push_back(pending);
    }

    /// Goes on with a message that an earlier connection has left half done, and tells whether this is one.
    pub fn resume(&mut self, job: &Job) -> bool {
        let now = self.context.clock.now();
        let Some(pending) = self.settings.returned.take(job, now) else { return false };
        self.waiting.push_back(PendingAck { tag: job.tag, history: job.history, due: now, ..pending });
        true
    }

    /// Does what it can without waiting, and returns the messages that may now be acknowledged. No more than `room`
    /// further messages come into doubt.
    pub fn advance(&mut self, broker: &mut dyn Broker, room: usize, is_more_coming: bool) -> Vec<Tag> {
        for mut flight in std::mem::take(&mut self.in_flight) {
            match (flight.publisher.poll(), flight.publisher.is_confirmed(flight.ticket)) {
                (_, true) => {
                    self.publisher = Some(flight.publisher);
                    self.conclude(flight.batch, &Ok(()));
                }
                (Ok(()), false) => self.in_flight.push(flight),
                (lost, false) => self.conclude(flight.batch, &lost),
            }
        }
        let ready = self.waiting.iter().filter(|pending| !pending.sends.is_empty()).count();
        let may_wait = is_more_coming && (1..BATCH_SENDS).contains(&ready);
        // A connection that cannot be opened is tried again at once, but must not hold up the session for ever.
        let mut tries = 0..limits::INTERRUPTIONS;
        while tries.next().is_some()
            && self.in_flight.len() < MOST_CONNECTIONS
            && self.in_flight.iter().all(|flight| self.context.since(flight.began) >= HELD_BACK_TIME)
            && !(may_wait && self.context.since(self.last_commit) < LINGER)
            && let Some(batch) = self.next_batch(room)
        {
            self.last_commit = self.context.clock.now();
            self.commit(broker, batch);
        }
        let mut done = Vec::new();
        self.waiting.retain(|pending| {
            done.extend(pending.sends.is_empty().then_some(pending.tag));
            !pending.sends.is_empty()
        });
        if self.pending().all(|pending| pending.failures == 0) && self.dropped.is_none() {
            self.failure = None;
        }
        done
    }

    /// The messages that others must get past.
    pub fn overdue(&self) -> Vec<Tag> {
        let is_overdue = |pending: &PendingAck| pending.failures > 0 || self.context.since(pending.since) >= PATIENCE;
        if self.pending().any(is_overdue) { self.pending().map(|pending| pending.tag).collect() } else { Vec::new() }
    }

    /// Makes room, while the broker takes nothing, by leaving it the messages that nobody has been mailed.
    pub fn drop_if_stuck(&mut self) {
        let is_stuck =
            |pending: &PendingAck| !pending.would_repeat && self.context.since(pending.since) >= limits::STALL_TIME;
        if self.is_full()
            && self.context.since(self.last_stored) >= limits::STALL_TIME
            && self.waiting.iter().any(is_stuck)
        {
            self.waiting.retain(|pending| pending.would_repeat);
            self.dropped.get_or_insert(self.context.clock.now());
        }
    }

    /// A deferred message that is due while the broker still takes no copy, as when its store is full.
    pub fn take_overdue_retry(&mut self) -> Option<(Tag, Message)> {
        self.failure.as_ref()?;
        let is_overdue = |pending: &PendingAck| {
            let is_retry = matches!(pending.sends[..], [Send { purpose: Purpose::Retry, .. }]);
            is_retry && !pending.would_repeat && self.context.since(pending.since) >= self.settings.retry_interval
        };
        let mut pending = self.waiting.remove(self.waiting.iter().position(is_overdue)?)?;
        Some((pending.tag, pending.sends.pop()?.message))
    }

    /// Once their queue refuses outcomes or holds them back, sends them to a retry queue instead, so that their
    /// messages can be acknowledged. Returns the reason, if it has.
    pub fn park_outcomes(&mut self) -> Option<Failure> {
        let queue = &self.settings.early_retry_queue;
        let patience = || if self.context.clock.is_stopping() { STOP_PATIENCE } else { limits::STALL_TIME };
        let is_stalled = |flight: &InFlight| {
            flight.batch[0].is_at(Purpose::Outcome) && self.context.since(flight.began) >= patience()
        };
        let is_refused = |it: &PendingAck| it.is_at(Purpose::Outcome) && it.failures >= limits::INTERRUPTIONS;
        let failure = if let Some(index) = self.in_flight.iter().position(is_stalled) {
            self.waiting.extend(self.in_flight.remove(index).batch);
            Failure::bridge("storing outcomes", "the broker holds them back, as it does when their queue is full")
        } else {
            self.waiting.iter().find(|pending| is_refused(pending)).and(self.failure.as_ref())?.clone()
        };
        for pending in &mut self.waiting {
            for send in pending.sends.iter_mut().filter(|send| send.purpose == Purpose::Outcome) {
                records::park(&mut send.message);
                (send.destination, send.purpose) = (queue.clone(), Purpose::ParkedOutcome);
                (pending.failures, pending.due) = (0, pending.since);
            }
        }
        Some(failure.remedy(format!("outcomes wait in {queue} until their own queue takes them, and mail pauses")))
    }

    /// Whether no further mail should go, as it might add to what waits here.
    pub fn is_full(&self) -> bool {
        // The half-done cannot be dropped, and a large one must not stop all mail. The bound on repeats keeps them few.
        let is_stuck = |it: &PendingAck| it.failures > 0 || self.context.since(it.since) >= limits::STALL_TIME;
        let others = self.waiting.iter().filter(|pending| !(pending.is_half_done() && is_stuck(pending)));
        let bytes = others.flat_map(|pending| &pending.sends).map(|send| send.message.size());
        self.waiting.len() >= limits::PREFETCH_MESSAGES || bytes.sum::<usize>() > limits::BACKLOG_BYTES
    }

    /// How many messages a crash would have mailed twice: those that are mailed, and those whose copy may be stored.
    pub fn in_doubt(&self) -> usize {
        let (now, in_flight) = (self.context.clock.now(), self.in_flight.iter().map(|flight| flight.batch.len()));
        // The broker gives the returned ones back soon, unless another mailbridge has got them.
        let returned = if now < self.opened + limits::GIVE_BACK_TIME { self.settings.returned.count(now) } else { 0 };
        in_flight.sum::<usize>() + returned + self.waiting.iter().filter(|pending| pending.would_repeat).count()
    }

    /// Whether another consumer would mail or copy some message again.
    pub fn would_repeat(&self) -> bool {
        self.pending().any(|pending| pending.would_repeat)
    }

    /// Whether a new connection that other mail needs may come now. It does not wait long for a half-done message.
    pub fn allows_reconnect(&self) -> bool {
        let is_given_up = |it: &PendingAck| {
            it.is_half_done()
                && it.history != History::NearLimit
                && self.context.since(it.since) >= limits::GIVE_BACK_TIME
        };
        // A copy that lacks room may have its outcome stored, which a new connection would repeat.
        !self.lacks_room
            && self.in_doubt() < limits::UNCONFIRMED_MAILS
            && self.pending().all(|pending| !pending.would_repeat || is_given_up(pending))
    }

    /// Whether a receipt is worth waiting for. One that is held back while sends fail is not.
    pub fn awaits_receipt(&self) -> bool {
        let may_come = |it: &InFlight| self.failure.is_none() || self.context.since(it.began) < limits::STALL_TIME;
        self.in_flight.iter().any(may_come)
    }

    /// Whether a batch has left so recently that its receipt may be about to come.
    pub fn has_just_sent(&self) -> bool {
        self.in_flight.iter().any(|flight| self.context.since(flight.began) < PATIENCE)
    }

    /// Whether something is on its way, or on its first try.
    pub fn has_work(&self) -> bool {
        !self.in_flight.is_empty() || (!self.lacks_room && self.waiting.iter().any(|pending| pending.failures == 0))
    }

    /// When the dropped messages should be brought again.
    pub fn reconnect_time(&self) -> Option<Instant> {
        self.dropped.map(|since| since + self.settings.retry_interval)
    }

    pub fn time_to_next(&self) -> Duration {
        let due = self.waiting.iter().map(|pending| self.context.until(pending.due)).min();
        if !self.in_flight.is_empty() || self.is_full() || self.lacks_room {
            PATIENCE
        } else {
            due.unwrap_or(Duration::MAX)
        }
    }

    fn pending(&self) -> impl Iterator<Item = &PendingAck> {
        self.in_flight.iter().flat_map(|flight| &flight.batch).chain(&self.waiting)
    }

    /// Sends go together only to one destination and on their first try, so that one that is refused holds up no
    /// other. Copies also need a transaction, so that it has no other stored twice.
    fn next_batch(&mut self, mut room: usize) -> Option<Vec<PendingAck>> {
        self.lacks_room = false;
        let now = (!self.waiting.is_empty()).then(|| self.context.clock.now())?;
        let is_atomic = self.publisher.as_ref().is_some_and(|publisher| publisher.is_atomic());
        let can_share = |pending: &PendingAck, send: &Send| {
            pending.failures == 0
                && send.message.size() < limits::BATCH_BYTES
                && (is_atomic || send.purpose == Purpose::Outcome)
        };
        let (mut batch, mut index) = (Vec::<PendingAck>::new(), 0);
        while let Some(pending) = self.waiting.get(index).filter(|_| batch.len() < BATCH_SENDS) {
            let fits = |send: &Send| match batch.first().and_then(|first| Some((first, first.sends.last()?))) {
                Some((first, its)) => {
                    its.destination == send.destination && can_share(first, its) && can_share(pending, send)
                }
                None => true,
            };
            let is_behind = self.in_flight.iter().any(|flight| flight.batch[0].destination() == pending.destination());
            let is_due = pending.due <= now && !is_behind && pending.sends.last().is_some_and(fits);
            let needs_room = !pending.would_repeat;
            if is_due && (!needs_room || room > 0) {
                room -= usize::from(needs_room);
                batch.extend(self.waiting.remove(index));
            } else {
                self.lacks_room |= is_due;
                index += 1;
            }
        }
        (!batch.is_empty()).then_some(batch)
    }

    fn commit(&mut self, broker: &mut dyn Broker, batch: Vec<PendingAck>) {
        let alive = self.publisher.take().and_then(|mut publisher| publisher.poll().ok().map(|()| publisher));
        let mut publisher = match alive.map_or_else(|| broker.publisher(), Ok) {
            Ok(publisher) => publisher,
            Err(failure) => return self.conclude(batch, &Err(failure)),
        };
        for Send { destination, message, .. } in batch.iter().filter_map(|pending| pending.sends.last()) {
            publisher.send(destination, message.clone(), &[], None);
        }
        let ticket = publisher.commit();
        self.in_flight.push(InFlight { publisher, batch, ticket, began: self.context.clock.now() });
    }

    fn conclude(&mut self, batch: Vec<PendingAck>, result: &Result<()>) {
        let (now, is_alone) = (self.context.clock.now(), batch.len() == 1);
        for mut pending in batch.into_iter().rev() {
            match result {
                // The first failure may have been the connection's, or that of another reply in the batch.
                Err(_) if pending.is_at(Purpose::Reply) && (pending.failures == 0 || !is_alone) => {
                    self.waiting.push_back(PendingAck { failures: 1, due: now, ..pending });
                    continue;
                }
                Err(failure) if pending.is_at(Purpose::Reply) => log::warn!("no reply sent: {failure}"),
                Ok(()) => self.last_stored = now,
                Err(failure) => {
                    pending.failures += 1;
                    let is_chance = pending.failures < limits::INTERRUPTIONS;
                    pending.due = if is_chance { now } else { now + self.settings.retry_interval };
                    if self.failure.replace(failure.clone()).is_none_or(|last| last.cause != failure.cause) {
                        log::error!("{failure}");
                    }
                    self.context.control.usage.note_error(failure);
                    self.waiting.push_back(pending);
                    continue;
                }
            }
            pending.would_repeat |= !pending.is_at(Purpose::Outcome);
            pending.sends.pop();
            self.waiting.push_front(PendingAck { failures: 0, due: now, ..pending });
        }
    }
}

impl Drop for Republisher<'_> {
    fn drop(&mut self) {
        let now = self.context.clock.now();
        let all = self.in_flight.iter_mut().flat_map(|flight| flight.batch.drain(..)).chain(self.waiting.drain(..));
        all.filter(PendingAck::is_half_done).for_each(|pending| self.settings.returned.add(pending, now));
    }
}
