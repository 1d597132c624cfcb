//! A broker with or without atomic transactions: queues, a ledger and its lock.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use mailbridge::broker::{
    Backlog, Broker, Consumer, Delivery, Destination, History, LedgerStore, Message, Property, Publisher, Source, Tag,
    Ticket, Unread,
};
use mailbridge::failure::{Failure, Result, Scope};
use mailbridge::limits;

use crate::world::{FAULTS_END, Outcome, Process, World, lost};

/// The broker refuses every message that has this property.
pub const REFUSED: &str = "refused";

/// The id of the stored message that a delivery is, or that a copy was made from.
pub const ORIGIN: &str = "origin";

pub struct State {
    world: World,
    pub is_atomic: bool,
    /// As for a durable topic: a message that is set aside keeps its place.
    pub has_fixed_window: bool,
    /// While it takes no message.
    pub full: Range<Duration>,
    /// While the outcome queue alone takes none.
    pub no_outcomes: Range<Duration>,
    /// While it neither stores nor refuses what goes to this queue.
    pub held_back: (&'static str, Range<Duration>),
    pub queues: BTreeMap<String, VecDeque<Stored>>,
    pub ledger: Vec<String>,
    lock: Option<usize>,
    /// The session whose second connection has outlived its lock, with a batch that may still be stored.
    outliving: Option<(usize, Batch)>,
    sessions: Vec<Session>,
    last_id: u64,
    /// What has been done with each stored message, how many faults had happened by then, and whether the broker
    /// had already taken the message back. Such a late use belongs to the fault before it, and any other to the next.
    uses: BTreeMap<String, (usize, bool)>,
    /// By those two, how much of it has been done again.
    repeats: BTreeMap<((usize, bool), &'static str), usize>,
}

pub struct Stored {
    history: History,
    id: u64,
    pub message: Message,
    /// The connection that sent it, and its batch there.
    pub origin: (usize, u64),
    /// The connection that it has been dispatched to, and when.
    pub holder: Option<(usize, Duration)>,
}

#[derive(Default)]
struct Session {
    process: u64,
    has_ended: bool,
    /// Whether a backlog has made it open a second connection.
    has_second: bool,
    /// On their way to the broker.
    batches: VecDeque<Batch>,
    acks: Vec<u64>,
    stored: u64,
}

#[derive(Default)]
struct Batch {
    sends: Vec<(String, Message)>,
    records: String,
}

#[derive(Clone)]
pub struct Client {
    pub state: Rc<RefCell<State>>,
    pub process: Process,
}

pub struct Connection {
    client: Client,
    number: usize,
    open: Batch,
    committed: u64,
    confirmed: u64,
    /// When the last commit has waited too long.
    timeout: Duration,
    has_ledger: bool,
    /// Whether all messages of the open batch have their records.
    is_between_mails: bool,
    /// By source: its queue, its window, and what has come.
    sources: Vec<(String, usize, VecDeque<u64>)>,
    aside: Vec<u64>,
    /// While only a new connection brings more messages.
    shedding: Range<Duration>,
}

impl State {
    pub fn new(world: &World) -> Rc<RefCell<Self>> {
        let (queues, ledger, sessions) = Default::default();
        let (is_atomic, full) = (world.one_in(2), world.period(4));
        Rc::new(RefCell::new(Self {
            world: world.clone(),
            is_atomic,
            has_fixed_window: false,
            full,
            no_outcomes: world.period(3),
            held_back: (world.pick(&["errors", "early", "replies", "outcomes"]), world.period(4)),
            queues,
            ledger,
            lock: None,
            outliving: None,
            sessions,
            last_id: 0,
            uses: BTreeMap::new(),
            repeats: BTreeMap::new(),
        }))
    }

    pub fn put(&mut self, queue: &str, message: Message, origin: (usize, u64)) {
        self.last_id += 1;
        self.world.note(format_args!(
            "{queue} stores {:?} {:?}",
            String::from_utf8_lossy(message.body.as_bytes()),
            message.properties
        ));
        let is_outcome = message.property("mailOutcome").is_some();
        if let Some(id) = message.property(ORIGIN).filter(|_| queue != "errors" && !is_outcome) {
            self.note_use("copies", id, &format!("is copied for {:?}", message.property("errorRecipients")));
        }
        let message = Message { id: self.is_atomic.then(|| self.last_id.to_string()), ..message };
        self.queues.entry(queue.to_owned()).or_default().push_back(Stored {
            id: self.last_id,
            message,
            origin,
            holder: None,
            history: History::New,
        });
        self.world.wake();
    }

    /// Each fault may repeat only so much of what was done before it. A message that has gone to some of its
    /// recipients is both mailed and copied again, so each kind has a count of its own.
    pub fn note_use(&mut self, kind: &'static str, origin: &str, what: &str) {
        let is_held = |stored: &Stored| origin.parse() == Ok(stored.id) && stored.holder.is_some();
        let (what, is_late) = (format!("{origin} {what}"), !self.queues.values().flatten().any(is_held));
        let Some(faults) = self.uses.insert(what.clone(), (self.world.earlier_faults.get(), is_late)) else { return };
        let count = self.repeats.entry((faults, kind)).or_default();
        *count += 1;
        self.world
            .check(*count <= limits::UNCONFIRMED_MAILS, format_args!("{what}, as repeat number {count} of one fault"));
    }

    /// Whether it is never full and holds nothing back.
    pub fn takes_all(&self) -> bool {
        self.full.is_empty() && self.held_back.1.is_empty()
    }

    pub fn disconnect(&mut self, process: u64) {
        for number in 0..self.sessions.len() {
            if self.sessions[number].process == process {
                self.cut(number);
            }
        }
    }

    /// Some of what was on its way has arrived, and the rest never will.
    fn cut(&mut self, number: usize) {
        while self.can_store(number) && self.world.one_in(2) && self.store_next(number, true) {}
        if self.sessions[number].has_second && self.lock == Some(number) && self.world.one_in(2) {
            self.outliving = self.sessions[number].batches.pop_front().map(|batch| (number, batch));
        }
        let arrived = self.world.below(self.sessions[number].acks.len() + 1);
        self.apply_acks(number, arrived);
        self.end(number);
    }

    /// Tells whether the last holder's second connection has ended. Until then, nobody is handed the ledger.
    fn outlast_second_connection(&mut self) -> bool {
        if let Some((number, batch)) = self.outliving.take_if(|_| self.world.one_in(2)) {
            self.world.note(format_args!("a commit arrives after its sender has lost the lock"));
            self.sessions[number].batches.push_back(batch);
            self.store_next(number, true);
        }
        self.outliving.is_none()
    }

    fn end(&mut self, number: usize) {
        let session = &mut self.sessions[number];
        (session.batches, session.acks) = Default::default();
        if !std::mem::replace(&mut session.has_ended, true) {
            self.lock.take_if(|holder| *holder == number);
            self.queues
                .values_mut()
                .flatten()
                .for_each(|stored| _ = stored.holder.take_if(|holder| holder.0 == number));
            self.world.wake();
        }
    }

    fn can_store(&self, number: usize) -> bool {
        let (queue, period) = &self.held_back;
        let is_held = |batch: &Batch| self.world.is_in(period) && batch.sends.iter().any(|(to, _)| to == queue);
        self.sessions[number].batches.front().is_some_and(|batch| !is_held(batch))
    }

    /// Tells whether the whole batch was stored.
    fn store_next(&mut self, number: usize, may_break: bool) -> bool {
        let Some(Batch { sends, records }) = self.sessions[number].batches.pop_front() else { return true };
        let is_full = self.world.is_in(&self.full);
        let is_refused = |(queue, message): &(String, Message)| match message.property("mailOutcome") {
            Some(_) => queue == "outcomes" && self.world.is_in(&self.no_outcomes),
            None => message.property(REFUSED).is_some(),
        };
        let refused = sends.iter().position(|send| is_full || is_refused(send));
        let end = refused.or((may_break && self.world.one_in(2)).then(|| self.world.below(sends.len() + 1)));
        let origin = (number, self.sessions[number].stored);
        let count = end.map_or(sends.len(), |end| if self.is_atomic { 0 } else { end });
        sends.into_iter().take(count).for_each(|(queue, message)| self.put(&queue, message, origin));
        if end.is_some() {
            self.world.note(format_args!("the broker stores {count} messages of a batch, and no more"));
            self.sessions[number].batches.clear();
            return false;
        }
        self.ledger.extend(records.lines().map(str::to_owned));
        self.sessions[number].stored += 1;
        true
    }

    fn apply_acks(&mut self, number: usize, count: usize) {
        for id in self.sessions[number].acks.drain(..count) {
            self.queues.values_mut().for_each(|queue| queue.retain(|stored| stored.id != id));
        }
    }
}

impl Client {
    fn connect(&self) -> Result<Connection> {
        self.process.try_call("connecting to the broker")?;
        let (world, mut state) = (&self.process.world, self.state.borrow_mut());
        let start = world.time.get() + Duration::from_millis(world.pick(&[10, 100, 30_000]));
        let shedding = start..if world.one_in(4) && start < FAULTS_END { Duration::MAX } else { start };
        state.sessions.push(Session { process: self.process.id, ..Session::default() });
        let (number, (open, sources, aside)) = (state.sessions.len() - 1, Default::default());
        Ok(Connection {
            client: self.clone(),
            number,
            open,
            committed: 0,
            confirmed: 0,
            timeout: Duration::MAX,
            has_ledger: false,
            is_between_mails: false,
            sources,
            aside,
            shedding,
        })
    }

    pub fn take_lock(&self, has_ledger: bool) -> Result<(Connection, Option<Vec<String>>)> {
        let mut connection = self.connect()?;
        connection.has_ledger = has_ledger;
        let mut state = self.state.borrow_mut();
        let is_ours =
            *state.lock.get_or_insert(connection.number) == connection.number && state.outlast_second_connection();
        let records = has_ledger.then(|| state.ledger.clone());
        drop(state);
        if is_ours {
            Ok((connection, records))
        } else {
            Err(Failure::new(Scope::Standby, "taking the lock", "it is held"))
        }
    }
}

impl Broker for Client {
    fn publisher(&mut self) -> Result<Box<dyn Publisher>> {
        Ok(Box::new(self.connect()?))
    }

    fn consumer(&mut self, sources: &[Source]) -> Result<Box<dyn Consumer>> {
        let mut connection = self.connect()?;
        let source = |source: &Source| {
            (source.destination.name().to_owned(), self.process.world.pick(&[1, 4, 64]), VecDeque::new())
        };
        connection.sources = sources.iter().map(source).collect();
        Ok(Box::new(connection))
    }
}

impl Connection {
    /// Lets some of the batches on their way arrive: at least those up to `ticket`.
    fn exchange(&mut self, name: &str, ticket: u64) -> Result<()> {
        let outcome = self.client.process.call(name);
        let (world, mut state) = (&self.client.process.world, self.client.state.borrow_mut());
        if outcome != Outcome::Done {
            state.cut(self.number);
        }
        while state.can_store(self.number) && (self.confirmed < ticket || world.one_in(2)) {
            if state.store_next(self.number, false) {
                self.confirmed += 1;
            } else {
                state.end(self.number);
            }
        }
        if state.can_store(self.number) {
            world.wake();
        } else if self.confirmed < ticket || (self.confirmed < self.committed && world.time.get() > self.timeout) {
            state.cut(self.number);
        }
        if state.sessions[self.number].has_ended { Err(lost(name)) } else { Ok(()) }
    }

    fn is_alive(&self) -> bool {
        !self.client.process.is_dead() && !self.client.state.borrow().sessions[self.number].has_ended
    }
}

impl Publisher for Connection {
    fn is_atomic(&self) -> bool {
        self.client.state.borrow().is_atomic
    }

    fn send(&mut self, destination: &Destination, message: Message, _: &[Property], _: Option<&dyn Display>) {
        // With two connections, the mails so far may be stored ahead of the rest of their batch.
        if std::mem::take(&mut self.is_between_mails) && self.is_atomic() && self.client.process.world.one_in(4) {
            self.client.state.borrow_mut().sessions[self.number].has_second = true;
            self.commit();
        }
        self.open.sends.push((destination.name().to_owned(), message));
    }

    /// Messages count as large, so that a few make several batches.
    fn batch_bytes(&self) -> usize {
        self.open.sends.len() * 200_000
    }

    fn commit(&mut self) -> Ticket {
        let batch = std::mem::take(&mut self.open);
        self.is_between_mails = false;
        if self.is_alive() {
            self.client.state.borrow_mut().sessions[self.number].batches.push_back(batch);
        }
        self.client.process.world.wake();
        self.timeout = self.client.process.world.time.get() + limits::RECEIPT_TIMEOUT;
        self.committed += 1;
        Ticket(self.committed)
    }

    fn poll(&mut self) -> Result<()> {
        self.exchange("polling the broker", 0)
    }

    fn is_confirmed(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.confirmed
    }

    fn confirm(&mut self, ticket: Ticket) -> Result<()> {
        let outcome = if self.is_confirmed(ticket) { Ok(()) } else { self.exchange("awaiting a receipt", ticket.0) };
        if self.is_confirmed(ticket) { Ok(()) } else { outcome.and(Err(lost("awaiting a receipt"))) }
    }
}

impl LedgerStore for Connection {
    fn append(&mut self, records: &str) {
        if self.has_ledger {
            self.open.records.push_str(records);
            self.is_between_mails = true;
        }
    }

    fn time_to_compact(&mut self, live: usize, is_idle: bool) -> Duration {
        let records = self.client.state.borrow().ledger.len();
        if self.has_ledger && records > 2 * live + if is_idle { 0 } else { 3 } { Duration::ZERO } else { Duration::MAX }
    }

    fn compact(&mut self, _live: usize, snapshot: &mut dyn FnMut() -> Vec<String>) -> Result<()> {
        if !self.has_ledger {
            return Ok(());
        }
        let is_quiet = self.open.records.is_empty() && self.confirmed == self.committed;
        self.client
            .process
            .world
            .check(is_quiet || !self.is_alive(), format_args!("a batch is under way at a compaction"));
        self.exchange("writing the ledger anew", 0)?;
        let mut records = snapshot();
        records.sort();
        let old = self.client.state.borrow().ledger.len();
        self.client.state.borrow_mut().ledger.extend(records);
        self.exchange("releasing the old ledger", 0)?;
        self.client.state.borrow_mut().ledger.drain(..old);
        Ok(())
    }

    fn has_stalled(&self) -> bool {
        self.client.process.world.is_in(&self.client.state.borrow().full) && self.number.is_multiple_of(2)
    }
}

impl Consumer for Connection {
    fn poll(&mut self) -> Result<()> {
        self.exchange("polling for messages", 0)?;
        let (world, state) = (&self.client.process.world, &mut *self.client.state.borrow_mut());
        if state.sessions[self.number].acks.len() >= 8 && world.one_in(4) {
            state.apply_acks(self.number, 8);
        }
        let acks = &state.sessions[self.number].acks;
        for (queue, window, inbox) in self.sources.iter_mut().filter(|_| !world.is_in(&self.shedding)) {
            let Some(queue) = state.queues.get_mut(queue) else { continue };
            let is_held = |stored: &&Stored| {
                stored.holder.is_some_and(|holder| holder.0 == self.number)
                    && !acks.contains(&stored.id)
                    && (state.has_fixed_window || !self.aside.contains(&stored.id))
            };
            let room = window.saturating_sub(queue.iter().filter(is_held).count());
            for stored in queue.iter_mut().filter(|stored| stored.holder.is_none()).take(room) {
                stored.holder = Some((self.number, world.time.get()));
                inbox.push_back(stored.id);
            }
        }
        Ok(())
    }

    fn receive(&mut self, source: usize) -> Option<std::result::Result<Delivery, Box<Unread>>> {
        let (queue, _, inbox) = &mut self.sources[source];
        let number = inbox.pop_front()?;
        let mut state = self.client.state.borrow_mut();
        let stored = state.queues.get_mut(queue)?.iter_mut().find(|stored| stored.id == number)?;
        let (mut message, history) =
            (stored.message.clone(), std::mem::replace(&mut stored.history, History::Redelivered));
        message.set_property(ORIGIN, number.to_string());
        Some(Ok(Delivery { message, has_unique_id: true, history, tag: Tag { source, number } }))
    }

    fn set_aside(&mut self, tag: Tag) -> bool {
        if !self.aside.contains(&tag.number) {
            self.aside.push(tag.number);
            self.client.process.world.wake();
        }
        !self.client.state.borrow().has_fixed_window
    }

    fn acknowledge(&mut self, tag: Tag) {
        if self.is_alive() {
            self.client.state.borrow_mut().sessions[self.number].acks.push(tag.number);
        }
        self.client.process.world.wake();
    }

    fn unconfirmed(&self) -> usize {
        self.client.state.borrow().sessions[self.number].acks.len()
    }

    fn await_receipt(&mut self) -> Result<()> {
        self.exchange("awaiting the receipt for an acknowledgement", 0)?;
        let count = if self.unconfirmed() < 8 { self.unconfirmed() } else { self.unconfirmed() / 8 * 8 };
        self.client.state.borrow_mut().apply_acks(self.number, count);
        Ok(())
    }

    fn catch_up(&mut self) -> Result<()> {
        self.exchange("catching up", 0)
    }

    fn backlog(&self) -> Backlog {
        if self.client.process.world.is_in(&self.shedding) { Backlog::NeedsReconnect } else { Backlog::Normal }
    }

    fn traffic(&self) -> usize {
        0
    }
}

/// A goodbye lets all that is on its way arrive.
impl Drop for Connection {
    fn drop(&mut self) {
        if self.is_alive() && self.exchange("saying goodbye", self.committed).is_ok() {
            let count = self.unconfirmed();
            self.client.state.borrow_mut().apply_acks(self.number, count);
        }
        self.client.state.borrow_mut().cut(self.number);
    }
}

impl State {
    /// The messages that no acknowledgement is on its way for.
    pub fn unacknowledged(&self) -> impl Iterator<Item = (&str, &Stored)> {
        let all = self.queues.iter().flat_map(|(name, queue)| queue.iter().map(move |stored| (name.as_str(), stored)));
        all.filter(|(_, stored)| {
            stored.holder.is_none_or(|(number, _)| !self.sessions[number].acks.contains(&stored.id))
        })
    }
}
