//! One consumer on one broker connection. A message is in turn ready, sent, perhaps a suspect or pending, and acknowledged.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::jobs::{Job, Jobs, Work};
use super::pending::{Purpose, Send};
use super::republisher::Republisher;
use super::{Outbound, Written, outcomes};
use crate::broker::Backlog;
use crate::delivery::Context;
use crate::delivery::backoff::{Backoff, Ending};
use crate::failure::{Failure, Pause, Result, Scope};
use crate::limits;
use crate::mail::{Refusal, Verdict};
use crate::usage::State;

pub struct Session<'s, 'a> {
    pub(super) outbound: &'s mut Outbound<'a>,
    backoff: &'s mut Backoff<'a>,
    pub(super) context: Context<'a>,
    /// Declared first, so that it notes what is half done before the broker can give that to another consumer.
    pub(super) republisher: Republisher<'a>,
    pub(super) jobs: Jobs<'a>,
    /// In hand and not yet with the relay.
    pub(super) ready: VecDeque<Job>,
    /// With the relay, oldest first.
    pub(super) sent: VecDeque<Sent>,
    last_busy: Instant,
    /// Whether the broker has answered since then, so that the quiet is not just its slowness.
    has_caught_up: bool,
    /// When there was last no suspect, or a pause.
    last_clear: Instant,
    /// Since when no mail has got through for a failure of the bridge.
    pub(super) failing_since: Option<Instant>,
    /// The failure that ends the run, once what is in flight is finished.
    fatal: Option<Failure>,
}

pub struct Sent {
    pub job: Job,
    barred: Vec<Refusal>,
}

/// How a step went.
enum Progress {
    Made,
    /// There is nothing to do for this long, unless a message comes.
    Wait(Duration),
}

const VERDICT_PATIENCE: Duration = Duration::from_millis(10);
const RELAY_IDLE_TIME: Duration = Duration::from_secs(30);
/// After this much quiet, no other message is coming to show whose fault a failure was.
const SUSPECT_TIME: Duration = Duration::from_millis(500);

impl<'s, 'a> Session<'s, 'a> {
    pub(super) fn open(outbound: &'s mut Outbound<'a>, backoff: &'s mut Backoff<'a>) -> Result<Self> {
        let Outbound { settings, context, began, .. } = *outbound;
        Ok(Self {
            jobs: Jobs::open(settings, outbound.broker, context, began)?,
            republisher: Republisher::new(context, settings),
            outbound,
            backoff,
            context,
            ready: VecDeque::new(),
            sent: VecDeque::new(),
            last_busy: context.clock.now(),
            has_caught_up: false,
            last_clear: context.clock.now(),
            failing_since: None,
            fatal: None,
        })
    }

    pub fn run(mut self) -> Result<Ending> {
        self.show(None);
        loop {
            self.republisher.overdue().into_iter().for_each(|tag| _ = self.jobs.consumer.set_aside(tag));
            if !self.outbound.settings.source.is_non_durable() && !self.context.control.once {
                self.republisher.drop_if_stuck();
            }
            self.jobs.consumer.poll()?;
            let received = self.jobs.received;
            let step = self.step();
            match if received == self.jobs.received { step } else { Progress::Made } {
                Progress::Made => (self.last_busy, self.has_caught_up) = (self.context.clock.now(), false),
                Progress::Wait(_) if self.needs_ack_receipt() => self.jobs.consumer.await_receipt()?,
                Progress::Wait(_) if self.is_drained() && !self.has_caught_up => {
                    self.jobs.consumer.catch_up()?;
                    self.has_caught_up = true;
                }
                Progress::Wait(time) => {
                    if let Some(ending) = self.idle(time) {
                        return ending;
                    }
                }
            }
        }
    }

    fn step(&mut self) -> Progress {
        self.release_stale_suspects();
        let has_ruled = self.follow_rulings();
        if let Some((tag, entry)) = self.republisher.take_overdue_retry() {
            self.ready.extend(self.jobs.retry_job(entry, tag));
        }
        // A non-durable source gives no message twice.
        let room = if self.outbound.settings.source.is_non_durable() { usize::MAX } else { self.room() };
        let stored = self.republisher.advance(self.outbound.broker, room, !self.sent.is_empty());
        self.jobs.consumer.acknowledge_all(&stored);
        if let Some(failure) = self.republisher.park_outcomes() {
            self.pause(Failure { pause: Pause::Asked(self.outbound.settings.retry_interval), ..failure });
            return Progress::Made;
        }
        // A broker drops what a non-durable subscriber has not taken, so the early retry queue takes a burst.
        if self.jobs.consumer.backlog() == Backlog::Overflowing
            && !self.republisher.is_full()
            && let Some(job) = self.jobs.next_new()
        {
            self.put_back(job);
            return Progress::Made;
        }
        let filled = self.fill();
        if !self.sent.is_empty() {
            // A slow relay must not hold up the copies, outcomes and acknowledgements of earlier mails.
            let has_other_work = self.republisher.has_work() && !self.context.clock.is_overdue();
            if !has_other_work || self.outbound.relays.current().await_verdict(VERDICT_PATIENCE) {
                self.take_verdict();
            }
            return Progress::Made;
        }
        if has_ruled || !stored.is_empty() { Progress::Made } else { filled }
    }

    /// A stream of mails to unknown recipients leaves no quiet moment, and says nothing about a suspect either.
    fn release_stale_suspects(&mut self) {
        if self.outbound.blame.suspects().next().is_none() || self.backoff.time_left().is_some() {
            self.last_clear = self.context.clock.now();
        } else if self.context.since(self.last_clear) >= limits::GIVE_BACK_TIME {
            self.outbound.blame.release(0);
        }
    }

    /// How many more messages may be mailed or copied before a crash could repeat too many.
    fn room(&self) -> usize {
        let in_doubt = self.sent.len() + self.republisher.in_doubt() + self.jobs.consumer.unconfirmed();
        limits::UNCONFIRMED_MAILS.saturating_sub(in_doubt)
    }

    /// Whether only a receipt for acknowledgements can soon make room.
    fn needs_ack_receipt(&self) -> bool {
        self.room() == 0 && self.jobs.consumer.unconfirmed() > 0 && !self.republisher.has_just_sent()
    }

    /// Hands the relay as many mails as is useful and safe.
    fn fill(&mut self) -> Progress {
        let (looks_ahead, pause) = (self.outbound.author.is_quick(), self.backoff.time_left());
        if pause.is_some() || self.is_stopping() {
            while self.outbound.relays.current().withdraw() {
                self.sent.pop_back().into_iter().for_each(|sent| self.ready.push_front(sent.job));
            }
            return Progress::Wait(pause.unwrap_or(Duration::MAX));
        } else if looks_ahead {
            self.outbound.relays.current().keep_busy();
        }
        let mut step = None;
        while (self.sent.is_empty() || self.outbound.relays.current().has_room(looks_ahead))
            && let room = self.room()
            // A half-done message that comes back needs no further room.
            && (room > 0 || self.outbound.settings.returned.count(self.context.clock.now()) > 0)
            && !self.republisher.is_full()
            && !self.needs_reconnect()
        {
            let in_hand = if room > 0 { self.ready.pop_front() } else { None };
            let job = match in_hand.map(Work::Send).or_else(|| self.jobs.next()) {
                Some(Work::Send(job)) if self.republisher.resume(&job) => return Progress::Made,
                Some(Work::Send(job)) if room == 0 => {
                    self.ready.push_back(job);
                    return Progress::Made;
                }
                Some(Work::Send(job)) => job,
                Some(Work::Rotate(job)) => {
                    self.put_back(job);
                    return Progress::Made;
                }
                Some(Work::ParkedOutcome(job)) => {
                    self.settle(&job, outcomes::unpark(self.outbound.settings, job.message.share()), false);
                    return Progress::Made;
                }
                None => return step.unwrap_or(Progress::Wait(self.jobs.time_to_next_retry())),
            };
            if self.outbound.relays.should_change() {
                self.ready.push_front(job);
                if self.sent.is_empty()
                    && let Err(failure) = self.outbound.relays.connect()
                {
                    self.pause(failure);
                }
                return Progress::Made;
            }
            let pace = self.outbound.settings.pace.as_ref();
            if let Some(Err(pause)) = pace.map(|pace| pace.take_turn(self.context.clock.now())) {
                self.ready.push_front(job);
                return step.unwrap_or(Progress::Wait(pause));
            }
            step = Some(Progress::Made);
            if !self.send(job) {
                break;
            }
        }
        step.unwrap_or(Progress::Wait(Duration::MAX))
    }

    /// Tells whether the mail has gone to the relay.
    fn send(&mut self, mut job: Job) -> bool {
        (job.message_id, job.log) = (None, None);
        // With outcomes, the broker is not left to drop an entry that expires in a retry queue.
        let expiry = job.message.expires.filter(|&time| job.is_retried() && time <= self.context.clock.unix_millis());
        let expired = expiry.map(|_| Failure::new(Scope::Protected, "trying the message again", "it has expired"));
        let written = outcomes::refuse_own(self.outbound.settings, &job.message);
        let written = match written.and_then(|()| self.outbound.author.write(&job.message, &job.id)) {
            Ok(written) => written,
            Err(failure) => {
                self.fail_whole(job, expired.unwrap_or(failure));
                return false;
            }
        };
        job.log = self.log_entry(&job, Some(&written));
        let Written { mut submission, message_id, mut barred, .. } = written;
        if let Some(failure) = expired {
            let expired = |recipient| Refusal { recipient, failure: failure.clone(), code: None };
            barred.extend(submission.recipients.drain(..).map(expired));
        }
        if self.outbound.settings.outcome_queue.is_some() || job.log.is_some() {
            let barred = barred.iter().map(|refusal| &refusal.recipient);
            job.recipients = submission.recipients.iter().chain(barred).cloned().collect();
        }
        job.message_id = Some(message_id);
        let (sent, has_recipients) = (Sent { job, barred }, !submission.recipients.is_empty());
        if has_recipients {
            self.outbound.relays.current().submit(submission);
            self.sent.push_back(sent);
        } else {
            self.conclude(sent, Verdict::default());
        }
        has_recipients
    }

    fn take_verdict(&mut self) {
        let verdict = self.outbound.relays.current().verdict();
        let Some(oldest) = self.sent.pop_front() else { return };
        match verdict {
            Ok(verdict) => self.conclude(oldest, verdict),
            Err(failure) => {
                self.sent.drain(..).rev().for_each(|sent| self.ready.push_front(sent.job));
                self.note_hang_up(oldest.job, failure);
            }
        }
    }

    fn conclude(&mut self, Sent { job, mut barred }: Sent, mut verdict: Verdict) {
        verdict.refused.append(&mut barred);
        self.context.control.usage.count_transferred((!verdict.accepted.is_empty()).into());
        if verdict.accepted.is_empty() {
            return self.fail(job, verdict.refused);
        }
        self.report_sent(&job, &verdict);
        let mut sends = if verdict.refused.is_empty() {
            let reply = self.outbound.author.reply(&job.message, job.message_id.as_deref().unwrap_or_default());
            Vec::from_iter(reply.map(|(destination, message)| Send { destination, message, purpose: Purpose::Reply }))
        } else {
            self.copies(&job, &verdict.refused, true)
        };
        sends.extend(outcomes::sent(self.outbound.settings, &job, &verdict.accepted, &verdict.reply));
        self.settle(&job, sends, true);
        self.note_success();
        self.show(None);
    }

    pub(super) fn settle(&mut self, job: &Job, sends: Vec<Send>, is_mailed: bool) {
        if sends.is_empty() {
            self.jobs.consumer.acknowledge(job.tag)
        } else {
            self.republisher.add(job, sends, is_mailed)
        }
    }

    /// Starts a pause for a failure of the bridge. What is with the relay still gets its verdict.
    pub(super) fn pause(&mut self, failure: Failure) {
        self.failing_since.get_or_insert(self.context.clock.now());
        self.fatal = if self.context.clock.is_stopping() { Some(failure) } else { self.backoff.pause(failure).err() };
    }

    /// A non-durable subscriber sends what it holds for as long as it may.
    fn is_stopping(&self) -> bool {
        let (clock, is_non_durable) = (self.context.clock, self.outbound.settings.source.is_non_durable());
        self.fatal.is_some() || (clock.is_stopping() && (!is_non_durable || clock.is_overdue()))
    }

    fn is_drained(&self) -> bool {
        self.context.control.once
            && (self.ready.is_empty() || (self.room() == 0 && self.republisher.failure.is_some()))
            && !self.needs_reconnect()
            && self.context.since(self.last_busy) >= limits::DRAINED_AFTER
    }

    /// With nothing to send for this long, it rules on the suspects, ends the session or waits.
    fn idle(&mut self, time: Duration) -> Option<Result<Ending>> {
        let (quiet, is_paused) = (self.context.since(self.last_busy), self.backoff.time_left().is_some());
        let reconnect = self.reconnect_time(is_paused);
        let is_stopping =
            self.is_stopping() || (self.context.clock.is_stopping() && (self.ready.is_empty() || is_paused));
        let ending = if is_stopping || (self.has_caught_up && self.is_drained()) {
            Some(Ending::Finished)
        } else {
            reconnect.filter(|&time| time <= self.context.clock.now()).map(|_| Ending::Reconnect)
        };
        if self.clear_hand(ending, quiet >= SUSPECT_TIME && self.ready.is_empty() && !is_paused) {
            return None;
        }
        match ending.filter(|_| !self.republisher.awaits_receipt() || self.context.clock.is_overdue()) {
            Some(Ending::Finished) => return Some(self.last_failure().map_or(Ok(Ending::Finished), Err)),
            Some(Ending::Reconnect) => return Some(Ok(Ending::Reconnect)),
            None => self.show(Some(time)),
        }
        self.wait(time.min(self.republisher.time_to_next()), quiet, reconnect);
        None
    }

    /// When the messages in hand should go back to the broker.
    fn reconnect_time(&self, is_paused: bool) -> Option<Instant> {
        let give_back = self.failing_since.filter(|_| is_paused).map(|since| since + limits::GIVE_BACK_TIME);
        let give_back =
            give_back.filter(|_| !self.outbound.settings.source.is_non_durable() && !self.republisher.would_repeat());
        let needed = self.needs_reconnect().then_some(self.last_busy);
        [give_back, needed, self.republisher.reconnect_time()]
            .into_iter()
            .flatten()
            .min()
            .filter(|_| self.republisher.allows_reconnect())
    }

    fn needs_reconnect(&self) -> bool {
        self.jobs.consumer.backlog() == Backlog::NeedsReconnect && self.republisher.allows_reconnect()
    }

    /// Deals with the suspects and, before a non-durable source ends, with all else. Tells whether that has made work.
    fn clear_hand(&mut self, ending: Option<Ending>, has_no_other: bool) -> bool {
        let would_lose = ending.is_some() && self.outbound.settings.source.is_non_durable();
        if would_lose && let Some(job) = self.ready.pop_front().or_else(|| self.jobs.next_new()) {
            self.put_back(job);
            return true;
        }
        let blame = &mut self.outbound.blame;
        if would_lose || ending == Some(Ending::Reconnect) {
            blame.release(0);
        } else if ending.is_some() || has_no_other {
            blame.rest();
        }
        if has_no_other
            && ending.is_none()
            && (!self.context.control.once || self.outbound.relays.should_change())
            && let Some(suspect) = blame.probe()
        {
            self.ready.push_back(suspect.job);
            return true;
        }
        self.follow_rulings()
    }

    fn wait(&mut self, time: Duration, quiet: Duration, reconnect: Option<Instant>) {
        if quiet >= RELAY_IDLE_TIME {
            self.outbound.relays.current().close();
            let overdue = self.context.clock.unix_millis() - RELAY_IDLE_TIME.as_millis() as i64;
            self.context.control.usage.figures().undelivered.forget_due_before(overdue);
        }
        let chores = [SUSPECT_TIME, limits::DRAINED_AFTER, RELAY_IDLE_TIME].map(|after| after.checked_sub(quiet));
        let chores = chores.into_iter().flatten().chain(reconnect.map(|time| self.context.until(time)));
        let traffic = self.jobs.consumer.traffic();
        self.context.clock.wait(chores.filter(|time| !time.is_zero()).fold(time, Duration::min));
        if traffic != self.jobs.consumer.traffic() {
            self.last_busy = self.context.clock.now();
        }
    }

    /// Why messages are left unsent, if they are.
    fn last_failure(&mut self) -> Option<Failure> {
        let suspect = self.outbound.blame.suspects().last().map(|suspect| suspect.failure.clone());
        self.fatal.take().or(suspect).or(self.republisher.failure.take())
    }

    fn show(&mut self, next: Option<Duration>) {
        let is_paused = self.backoff.time_left().is_some();
        let is_failing = is_paused || self.outbound.blame.is_failing() || self.republisher.failure.is_some();
        let state = match next {
            _ if is_failing || (self.failing_since.is_some() && !self.ready.is_empty()) => State::Failing,
            Some(_) if !self.ready.is_empty() => State::Capped,
            _ => State::Running,
        };
        self.context.show(state, next.filter(|&time| time != Duration::MAX));
    }
}

/// What is in hand comes again from the broker, and must not go out twice from here.
impl Drop for Session<'_, '_> {
    fn drop(&mut self) {
        self.outbound.blame.retain(|_| false);
        if !self.sent.is_empty() {
            self.outbound.relays.current().close();
        }
    }
}
