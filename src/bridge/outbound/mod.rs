//! An outbound bridge: messages become mails, and each is acknowledged only once the relay or another queue has it.

mod pace;
pub mod records;
mod settle;
mod source;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use pace::Pace;
use settle::{Courier, Debt};
use source::{Job, Source, Window, Work};

use super::Seat;
use super::content::{Composer, Letter};
use super::names::OutboundNames;
use super::policy::{self, Backoff};
use crate::broker::{BrokerOptions, Destination};
use crate::config::Outbound;
use crate::failure::{Failure, Result, Scope};
use crate::limits;
use crate::mail::{Refusal, Smtp, Verdict};
use crate::transform::Registry;
use crate::usage::State;

/// What the consumers of one bridge have in common.
pub struct Shared {
    name: String,
    settings: Outbound,
    broker: BrokerOptions,
    registry: Registry,
    names: OutboundNames,
    pace: Option<Pace>,
}

/// One consumer, on one broker connection.
struct Consumer<'a> {
    shared: &'a Shared,
    seat: &'a Seat,
    source: Source<'a>,
    smtp: &'a mut Smtp,
    courier: Courier<'a>,
    /// Missing before the first message and after a panic.
    composer: Option<Composer>,
    /// In hand and not yet with the relay.
    ready: VecDeque<Job>,
    /// With the relay, oldest first.
    sent: VecDeque<Sent>,
    debts: VecDeque<Debt>,
    last_busy: Instant,
}

struct Sent {
    job: Job,
    message_id: String,
    /// Recipients that were kept off the envelope.
    barred: Vec<Refusal>,
    /// For the mail log, where it is on.
    description: Option<String>,
}

/// Under `--once`, a source that is silent this long is empty. STOMP has no way to ask.
const DRAINED_AFTER: Duration = Duration::from_millis(700);
const RELAY_IDLE_TIME: Duration = Duration::from_secs(30);
/// A message over which the relay's connection has failed this often lets the others go first.
const SUSPECT: u32 = 5;
/// Stands for "and the relay has taken another since".
const CONVICTED: u32 = u32::MAX;

pub fn run(shared: &Shared, seat: &Seat) -> Result<()> {
    let mut window = Window::new(shared);
    policy::persist(seat, shared.settings.retry_interval, || {
        let mut smtp = Smtp::new(&shared.settings.smtp, &seat.stop);
        loop {
            // Messages stay with the broker, free for other consumers, until the relay is known to work.
            smtp.connect()?;
            let mut consumer = Consumer::new(shared, seat, Source::open(shared, seat, &mut window)?, &mut smtp);
            consumer.run()?;
            if seat.stop.is_requested() || !consumer.source.is_outgrown() {
                drop(consumer);
                smtp.close();
                return Ok(());
            }
            consumer.source.resize();
        }
    })
}

impl Shared {
    pub fn new(name: &str, settings: &Outbound, broker: &BrokerOptions, registry: &Registry) -> Self {
        Self {
            name: name.to_owned(),
            names: OutboundNames::new(name, settings, broker),
            pace: settings.max_rate.map(Pace::new),
            settings: settings.clone(),
            broker: broker.clone(),
            registry: registry.clone(),
        }
    }

    /// Whether the broker forgets our messages when we disconnect.
    fn is_fleeting(&self) -> bool {
        matches!(self.settings.source, Destination::Topic(_)) && self.names.durable.is_none()
    }
}

impl<'a> Consumer<'a> {
    fn new(shared: &'a Shared, seat: &'a Seat, source: Source<'a>, smtp: &'a mut Smtp) -> Self {
        seat.show(State::Running, None);
        Self {
            shared,
            seat,
            source,
            smtp,
            courier: Courier::new(shared, seat),
            composer: None,
            ready: VecDeque::new(),
            sent: VecDeque::new(),
            debts: VecDeque::new(),
            last_busy: Instant::now(),
        }
    }

    /// Only a failure of the source's connection ends it: brokers dead-letter what is handed back too often.
    fn run(&mut self) -> Result<()> {
        let mut backoff = Backoff::new(self.shared.settings.retry_interval);
        loop {
            self.source.poll()?;
            match self.work() {
                Ok(None) => self.last_busy = Instant::now(),
                Ok(Some(_)) if self.source.unconfirmed() >= limits::UNCONFIRMED_MAILS => self.source.await_receipt()?,
                Ok(Some(_)) if self.is_done() => return Ok(()),
                Ok(Some(pause)) => self.idle(pause),
                Err(failure) if self.seat.stop.is_requested() => return Err(failure),
                Err(failure) => backoff.pause(self.seat, failure)?,
            }
        }
    }

    /// Takes one step, or says for how long there is nothing to do.
    fn work(&mut self) -> Result<Option<Duration>> {
        let filled = self.fill();
        if !self.sent.is_empty() {
            // A failure to compose comes again once the mails before it are settled.
            return self.take_verdict().map(|()| None);
        }
        let Some(debt) = self.debts.front_mut() else { return filled.map(Some) };
        self.courier.pay(debt)?;
        self.debts.pop_front().into_iter().for_each(|debt| self.settle(debt));
        Ok(None)
    }

    /// Hands the relay as many mails as is useful and safe. Returns how long it is until one more could go.
    fn fill(&mut self) -> Result<Duration> {
        let stop = &self.seat.stop;
        let may_go_on = !stop.is_requested() || (self.shared.is_fleeting() && !stop.is_overdue());
        while may_go_on
            && self.debts.is_empty()
            && (self.sent.is_empty() || self.smtp.has_room())
            && self.sent.len() + self.source.unconfirmed() < limits::UNCONFIRMED_MAILS
        {
            let Some(job) = self.next_job() else { break };
            if let Some(Err(pause)) = self.shared.pace.as_ref().map(Pace::take_turn) {
                self.ready.push_front(job);
                return Ok(pause);
            }
            self.send(job)?;
        }
        Ok(self.source.time_to_next_retry())
    }

    fn next_job(&mut self) -> Option<Job> {
        if let Some(index) = self.ready.iter().position(|job| job.setbacks < SUSPECT) {
            return self.ready.remove(index);
        }
        match self.source.next() {
            Some(Work::Send(job)) => Some(job),
            Some(Work::Rotate(job)) => {
                self.debts.push_back(Debt::rotated(self.shared, job));
                None
            }
            None if self.sent.is_empty() => self.ready.pop_front(),
            None => None,
        }
    }

    fn send(&mut self, job: Job) -> Result<()> {
        let Letter { mut submission, message_id, subject } = match self.compose(&job) {
            Ok(letter) => letter,
            Err(failure) if failure.scope.is_per_message() => {
                self.fail(job, failure);
                return Ok(());
            }
            Err(failure) => {
                self.ready.push_front(job);
                return Err(failure);
            }
        };
        let barred = self.bar_recipients(&mut submission.recipients);
        let description = self.shared.settings.maillog.then(|| {
            let (from, size) = (&submission.sender, submission.data.len());
            format!(
                "id={:?} message-id={message_id:?} from={from:?} subject={subject:?} size={size}",
                job.message.id.as_ref().unwrap_or(&job.id)
            )
        });
        let sent = Sent { job, message_id, barred, description };
        if submission.recipients.is_empty() {
            self.conclude(sent, Verdict::default());
        } else {
            self.smtp.submit(submission);
            self.sent.push_back(sent);
        }
        Ok(())
    }

    fn compose(&mut self, job: &Job) -> Result<Letter> {
        let Shared { settings, names, registry, .. } = self.shared;
        let mut composer = match self.composer.take() {
            Some(composer) => composer,
            None => Composer::new(settings, &names.token, registry, &self.seat.stop)?,
        };
        let compose = || Ok(composer.compose(&job.message, &job.id));
        let letter = policy::catch_panic(Scope::Protected, "transforming the message", compose)?;
        self.composer = Some(composer);
        let mut letter = letter?;
        if let Some(owed) = records::owed_recipients(&job.message) {
            let recipients = &mut letter.submission.recipients;
            recipients.retain(|recipient| owed.iter().any(|owed| owed.eq_ignore_ascii_case(recipient)));
            if recipients.is_empty() {
                let failure =
                    Failure::new(Scope::Protected, "addressing the mail", "none of errorRecipients is a recipient");
                return Err(failure.remedy("remove that property to send the mail to all of its recipients"));
            }
        }
        Ok(letter)
    }

    fn bar_recipients(&self, recipients: &mut Vec<String>) -> Vec<Refusal> {
        let Some(allowed) = &self.shared.settings.allowed_recipients else { return Vec::new() };
        let refusal = |recipient: String| {
            let failure = Failure::new(Scope::Protected, "addressing the mail", format!("{recipient} is not allowed"));
            Refusal { recipient, failure: failure.remedy("see allowed-recipients") }
        };
        recipients.extract_if(.., |recipient| !allowed.0.is_match(&recipient.to_lowercase())).map(refusal).collect()
    }

    fn take_verdict(&mut self) -> Result<()> {
        let verdict = self.smtp.verdict();
        let Some(mut oldest) = self.sent.pop_front() else { return Ok(()) };
        let failure = match verdict {
            Ok(verdict) => {
                self.conclude(oldest, verdict);
                return Ok(());
            }
            Err(failure) => failure,
        };
        self.sent.drain(..).rev().for_each(|sent| self.ready.push_front(sent.job));
        // A relay that lets us in, takes other mail and still hangs up on this one must not stop the queue for good.
        let is_up = failure.wait.is_none() && failure.scope == Scope::Bridge && self.smtp.connect().is_ok();
        if is_up && oldest.job.setbacks == CONVICTED {
            self.fail(oldest.job, Failure { scope: Scope::Deferred, ..failure });
            return Ok(());
        }
        oldest.job.setbacks = oldest.job.setbacks.saturating_add(is_up.into());
        self.ready.push_front(oldest.job);
        Err(failure)
    }

    fn conclude(&mut self, Sent { job, message_id, mut barred, description }: Sent, verdict: Verdict) {
        let Verdict { accepted, mut refused, reply } = verdict;
        refused.append(&mut barred);
        if let Some(description) = description {
            let outcome = if accepted.is_empty() {
                "refused"
            } else if refused.is_empty() {
                "sent"
            } else {
                "partly-sent"
            };
            let others = refused.iter().map(|refusal| refusal.recipient.as_str()).collect::<Vec<_>>().join(",");
            log::info!(target: "maillog", "{description} to={:?} refused={others:?} reply={reply:?} outcome={outcome}", accepted.join(","));
        }
        self.seat.usage.count_transferred((!accepted.is_empty()).into());
        self.ready.iter_mut().filter(|job| job.setbacks >= SUSPECT).for_each(|job| job.setbacks = CONVICTED);
        self.settle(if refused.is_empty() {
            let reply = self.composer.as_ref().and_then(|composer| composer.response(&job.message, &message_id));
            Debt { reply, ..Debt::none(job) }
        } else {
            Debt::refused(self.shared, self.seat, job, &refused, !accepted.is_empty())
        });
    }

    /// The message failed as a whole.
    fn fail(&mut self, job: Job, failure: Failure) {
        if self.shared.settings.maillog {
            log::info!(target: "maillog", "id={:?} outcome=failed", job.message.id.as_ref().unwrap_or(&job.id));
        }
        self.settle(Debt::refused(
            self.shared,
            self.seat,
            job,
            &[Refusal { recipient: String::new(), failure }],
            false,
        ));
    }

    fn settle(&mut self, debt: Debt) {
        if debt.is_paid() {
            self.source.acknowledge(debt.job);
            self.seat.show(State::Running, None);
        } else {
            self.debts.push_back(debt);
        }
    }

    fn is_done(&self) -> bool {
        let is_drained = self.seat.once && self.last_busy.elapsed() >= DRAINED_AFTER;
        self.seat.stop.is_requested() || (self.ready.is_empty() && (is_drained || self.source.is_outgrown()))
    }

    fn idle(&mut self, pause: Duration) {
        let quiet = self.last_busy.elapsed();
        let next_chore = if self.seat.once { DRAINED_AFTER } else { RELAY_IDLE_TIME }.checked_sub(quiet);
        if quiet >= RELAY_IDLE_TIME {
            self.smtp.close();
        }
        let state = if self.ready.is_empty() { State::Running } else { State::Capped };
        self.seat.show(state, Some(pause).filter(|&pause| pause != Duration::MAX));
        self.seat.stop.wait(None, pause.min(next_chore.unwrap_or(Duration::MAX)));
    }
}
