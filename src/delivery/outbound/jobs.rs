//! Where the work comes from: the source and the two retry queues, which take turns so that none starves another.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Settings;
use crate::broker::{Broker, Consumer, Delivery, Destination, History, Message, Source, Tag, Unread};
use crate::delivery::Context;
use crate::delivery::records::{self, Retry};
use crate::failure::{Failure, Result, Scope};
use crate::mail::Refusal;
use crate::maillog::Entry;
use crate::{id, limits};

pub struct Jobs<'a> {
    settings: &'a Settings,
    context: Context<'a>,
    pub consumer: Box<dyn Consumer>,
    /// How many messages have come, readable or not.
    pub received: usize,
    /// By retry queue: its first entry, and when to deal with it.
    heads: [Option<(Work, Instant)>; 2],
    next_rotation: Instant,
    /// The source that was last asked.
    turn: usize,
    /// Under `--once`, entries that were written after this time wait for the next run.
    began: i64,
    /// The unreadable messages that count as flagged for as long as this connection holds them.
    flagged: Vec<u128>,
}

/// A message in hand.
pub struct Job {
    pub message: Arc<Message>,
    /// The same on every attempt, where the broker allows.
    pub id: String,
    pub retry: Option<Retry>,
    pub has_failed: bool,
    pub history: History,
    pub tag: Tag,
    /// Of its mail, once that is written.
    pub message_id: Option<String>,
    /// Likewise, where an outcome or the mail log may have to name them.
    pub recipients: Vec<String>,
    pub log: Option<Entry>,
}

pub enum Work {
    Send(Job),
    /// An entry of a retry queue that is not due, and must go to the back to let others be seen.
    Rotate(Job),
    /// An outcome that has waited in a retry queue, since its own queue did not take it.
    ParkedOutcome(Job),
}

const SOURCE: usize = 2;
/// A long retry queue is not written again and again. Its entries then wait for those before them.
const ROTATION_GAP: Duration = Duration::from_secs(1);

impl<'a> Jobs<'a> {
    pub fn open(settings: &'a Settings, broker: &mut dyn Broker, context: Context<'a>, began: i64) -> Result<Self> {
        let retries = |queue: &Destination| Source {
            // Leaving messages with the broker takes a new connection, which would cost a non-durable source some.
            most_bytes: settings.source.most_bytes.filter(|_| !settings.source.is_non_durable()),
            dead_letters: settings.source.dead_letters,
            ..Source::new(queue.clone())
        };
        let sources = [retries(&settings.early_retry_queue), retries(&settings.retry_queue), settings.source.clone()];
        let consumer = broker.consumer(&sources)?;
        context.control.usage.note_round_trip();
        Ok(Self {
            settings,
            context,
            consumer,
            received: 0,
            heads: [None, None],
            next_rotation: context.clock.now(),
            turn: 1,
            began,
            flagged: Vec::new(),
        })
    }

    /// What can be done now, without waiting.
    pub fn next(&mut self) -> Option<Work> {
        (0..=SOURCE).find_map(|_| {
            self.turn = (self.turn + 1) % (SOURCE + 1);
            if self.turn == SOURCE { self.next_new().map(Work::Send) } else { self.next_retry(self.turn) }
        })
    }

    pub fn next_new(&mut self) -> Option<Job> {
        self.receive(SOURCE)
    }

    /// The job for an entry that has never reached a retry queue.
    pub fn retry_job(&self, mut entry: Message, tag: Tag) -> Option<Job> {
        let retry = Retry::take(&mut entry).ok()??;
        Some(Job::new(entry.into_whole(), retry.id.clone(), Some(retry), History::New, tag))
    }

    pub fn time_to_next_retry(&self) -> Duration {
        self.heads.iter().flatten().map(|&(_, time)| self.context.until(time)).min().unwrap_or(Duration::MAX)
    }

    fn next_retry(&mut self, queue: usize) -> Option<Work> {
        while self.heads[queue].is_none() {
            let job = self.receive(queue)?;
            self.heads[queue] = self.schedule(job);
        }
        let now = self.context.clock.now();
        let (work, _) = self.heads[queue].take_if(|&mut (_, time)| time <= now)?;
        if matches!(work, Work::Rotate(_)) {
            self.next_rotation = now + ROTATION_GAP;
        }
        Some(work)
    }

    /// An entry is held no longer than the shortest retry pause, so that it hides none that is due.
    fn schedule(&mut self, mut job: Job) -> Option<(Work, Instant)> {
        let (now, millis) = (self.context.clock.now(), self.context.clock.unix_millis());
        if records::unpark(Arc::make_mut(&mut job.message)) {
            return Some((Work::ParkedOutcome(job), now));
        }
        let Some(Retry { copied, due, .. }) = job.retry else { return Some((Work::Send(job), now)) };
        self.context.control.usage.figures().undelivered.retry(&job.id, Some(due));
        let time = |at: i64| now + Duration::from_millis(at.saturating_sub(millis).try_into().unwrap_or(0));
        if self.context.control.once && (due > millis || copied >= self.began) {
            self.consumer.set_aside(job.tag);
            return None;
        }
        let hold = self.settings.retry_interval.min(limits::HOLD_TIME).as_millis() as i64;
        let rotation = time(copied.saturating_add(hold)).max(self.next_rotation);
        Some(if time(due) <= rotation + ROTATION_GAP {
            (Work::Send(job), time(due))
        } else {
            (Work::Rotate(job), rotation)
        })
    }

    fn receive(&mut self, source: usize) -> Option<Job> {
        loop {
            let delivery = self.consumer.receive(source)?;
            self.received += 1;
            match delivery.and_then(|delivery| self.job(delivery)) {
                Ok(job) => return Some(job),
                Err(unread) => self.report_unread(&unread),
            }
        }
    }

    fn report_unread(&mut self, Unread { failure, head, size, stays }: &Unread) {
        log::warn!("{failure}");
        if self.settings.maillog {
            let entry = Entry::default().optional("id", head.id.as_ref());
            let entry = entry.optional("correlation-id", head.correlation_id.as_ref());
            let entry = entry.text("source", self.settings.source.destination.name()).number("size", *size);
            entry.text("reply", &failure.cause).log(if *stays { "flagged" } else { "failed" });
        }
        self.context.control.usage.note_error(failure);
        let mut figures = self.context.control.usage.figures();
        // Not every broker gives a message an id of its own.
        let key = fingerprint(head, &size.to_be_bytes());
        let is_new = !stays || figures.unreadable.insert(key);
        figures.failed += u64::from(is_new);
        if *stays && figures.undelivered.flag(key) {
            self.flagged.push(key);
        }
    }

    fn job(&mut self, delivery: Delivery) -> std::result::Result<Job, Box<Unread>> {
        let Delivery { mut message, has_unique_id, history, tag } = delivery;
        let (settings, clock) = (self.settings, self.context.clock);
        let retry = if tag.source == SOURCE { Ok(None) } else { Retry::take(&mut message) };
        let retry = retry.map_err(|cause| {
            self.consumer.set_aside(tag);
            let failure =
                Failure::new(Scope::Protected, "reading a retry queue", cause).remedy("it stays there, unsent");
            let size = std::mem::take(&mut message.body).as_bytes().len();
            Box::new(Unread { failure, head: std::mem::take(&mut message), size, stays: true })
        })?;
        let retry = retry.map(|retry| retry.adjusted(clock.unix_millis(), settings.retry_interval));
        let token = settings.token.as_bytes();
        let id = match (&retry, &message.id) {
            (Some(retry), _) => retry.id.clone(),
            (None, Some(id)) if has_unique_id => id::hex(id::digest(&[token, id.as_bytes()])),
            // Mail programs drop a second mail with the same Message-ID.
            (None, Some(_)) => id::hex(fingerprint(&message, token)),
            (None, None) => id::hex(clock.random()),
        };
        records::take_origin(&mut message);
        Ok(Job::new(message, id, retry, history, tag))
    }
}

/// The next connection flags again those that are still there, and still cannot be read.
impl Drop for Jobs<'_> {
    fn drop(&mut self) {
        let mut figures = self.context.control.usage.figures();
        self.flagged.iter().for_each(|key| figures.undelivered.remove(key));
    }
}

impl Job {
    fn new(message: Message, id: String, retry: Option<Retry>, history: History, tag: Tag) -> Self {
        Self {
            message: Arc::new(message),
            id,
            has_failed: retry.is_some(),
            history,
            retry,
            tag,
            message_id: None,
            recipients: Vec::new(),
            log: None,
        }
    }

    pub fn is_retried(&self) -> bool {
        self.retry.is_some() || self.tag.source != SOURCE
    }

    /// Whom these refusals hit, as far as is known. One without a recipient is of the whole mail.
    pub fn recipients_of<'a>(&'a self, refusals: &[&'a Refusal]) -> Vec<&'a str> {
        match refusals {
            [whole] if whole.recipient.is_empty() && self.recipients.is_empty() => {
                records::owed_recipients(&self.message).unwrap_or_default()
            }
            [whole] if whole.recipient.is_empty() => self.recipients.iter().map(String::as_str).collect(),
            _ => refusals.iter().map(|refusal| refusal.recipient.as_str()).collect(),
        }
    }

    /// What the log calls it: the broker's id where there is one.
    pub fn name(&self) -> &str {
        self.message.id.as_ref().unwrap_or(&self.id)
    }
}

/// The same at each delivery, though a broker may give no id, or give the properties in another order.
pub fn fingerprint(message: &Message, salt: &[u8]) -> u128 {
    let head = format!("{:?}", (&message.id, &message.correlation_id, BTreeSet::from_iter(&message.properties)));
    id::digest(&[salt, head.as_bytes(), message.body.as_bytes()])
}
