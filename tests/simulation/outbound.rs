//! Messages on their way out as mail, and the rules that must hold for them.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use mailbridge::broker::{Body, Destination, Message, Source};
use mailbridge::config::{OutboundPolicy, Rate};
use mailbridge::delivery::outbound::{self, Author, Pace, Settings, Written};
use mailbridge::delivery::{Context, records};
use mailbridge::failure::{Failure, Result};
use mailbridge::limits;
use mailbridge::mail::{Relay, Submission};

use crate::broker::{self, ORIGIN, REFUSED, Stored};
use crate::relay;
use crate::world::{Process, Scenario, World};

pub struct Outbound {
    this: Weak<Self>,
    pub world: World,
    settings: Settings,
    broker: Rc<RefCell<broker::State>>,
    /// While the relay cannot be reached, refuses every mail for good, and defers every mail.
    pub down: Range<Duration>,
    pub suspended: Range<Duration>,
    pub busy: Range<Duration>,
    has_second_relay: bool,
    pub items: RefCell<Vec<Item>>,
}

#[derive(Debug)]
pub struct Item {
    pub kind: Kind,
    /// Until it has been put on the queue.
    arrival: Option<Duration>,
    /// Each with whether it has had the mail.
    recipients: Vec<(String, bool)>,
    pub attempts: u32,
    pub met_suspension: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    TransformerRefuses,
    /// The broker takes no copy of it.
    CannotBeCopied,
    HangsUp,
}

struct Transformer<'a>(&'a Outbound);

pub fn scenario(world: &World) {
    let (queue, bad_odds) = (|name: &str| Destination::Queue(name.to_owned()), world.pick(&[2, 6, 1000]));
    let settings = Settings {
        name: "mailer".into(),
        token: "token".into(),
        source: Source::new(queue("source")),
        early_retry_queue: queue("early"),
        retry_queue: queue("retry"),
        error_queue: queue("errors"),
        outcome_queue: world.one_in(2).then(|| queue("outcomes")),
        error_policy: world.pick(&[OutboundPolicy::Delete, OutboundPolicy::ErrorQueue, OutboundPolicy::Retry]),
        retry_interval: Duration::from_secs(world.pick(&[20, 60])),
        pace: world.one_in(8).then(|| Arc::new(Pace::new(Rate { mails: 30, per: Duration::from_secs(60) }))),
        returned: Arc::default(),
        maillog: false,
    };
    let item = |at| {
        let recipient = |number| {
            let name =
                if world.one_in(bad_odds) { world.pick(&["unknown", "denied", "full", "greylisted"]) } else { "good" };
            (format!("{name}{at}{number}"), false)
        };
        let kind = if world.one_in(3 * bad_odds) {
            world.pick(&[Kind::TransformerRefuses, Kind::CannotBeCopied, Kind::HangsUp])
        } else {
            Kind::Plain
        };
        let recipients = (0..world.pick(&[1, 1, 1, 3])).map(recipient).collect();
        Item { kind, arrival: Some(world.moment()), recipients, attempts: 0, met_suspension: false }
    };
    let items = (0..1 + world.below(world.pick(&[6, 12, 48]))).map(item).collect();
    let scenario = Rc::new_cyclic(|this| Outbound {
        this: this.clone(),
        world: world.clone(),
        settings,
        broker: broker::State::new(world),
        down: world.period(5),
        suspended: world.period(5),
        busy: world.period(5),
        has_second_relay: world.one_in(3),
        items: RefCell::new(items),
    });
    let can_copy = scenario.items.borrow().iter().all(|item| item.kind != Kind::CannotBeCopied);
    scenario.broker.borrow_mut().has_fixed_window = can_copy && world.one_in(4);
    let Outbound { settings, down, suspended, busy, .. } = &*scenario;
    let (policy, interval, full) =
        (settings.error_policy, settings.retry_interval, scenario.broker.borrow().full.clone());
    world.note(format_args!(
        "{policy:?}, {interval:?}, down {down:?}, suspended {suspended:?}, busy {busy:?}, full {full:?}"
    ));
    world.note(format_args!("held back {:?}", scenario.broker.borrow().held_back));
    scenario.advance();
    world.supervise(&(Rc::clone(&scenario) as Rc<dyn Scenario>));
    scenario.judge();
}

impl Outbound {
    pub fn note_mailed(&self, at: usize, origin: &str, accepted: &[String]) {
        let item = &mut self.items.borrow_mut()[at];
        for (name, is_mailed) in item.recipients.iter_mut().filter(|(name, _)| accepted.contains(name)) {
            let is_repeat = std::mem::replace(is_mailed, true);
            self.world.check(
                !is_repeat || self.world.faults.get() > 0,
                format_args!("{name} gets mail {at} twice, with no fault"),
            );
        }
        if !accepted.is_empty() {
            self.broker.borrow_mut().note_use("mails", origin, "is mailed");
        }
    }

    /// The queues that hold the message for this recipient.
    fn queues_with(&self, at: usize, recipient: &str) -> Vec<String> {
        let broker = self.broker.borrow();
        let is_for = |message: &Message| {
            message.body.as_bytes() == [b'0' + at as u8]
                && records::owed_recipients(message).is_none_or(|owed| owed.contains(&recipient))
        };
        broker
            .unacknowledged()
            .filter(|(_, stored)| is_for(&stored.message))
            .map(|(queue, _)| queue.to_owned())
            .collect()
    }

    /// A good recipient who has yet to get the mail. A refusal for good is a reason to end in the error queue, and a
    /// message that the broker will not copy cannot be retried for only some.
    fn first_waiting(&self) -> Option<(usize, String)> {
        let items = self.items.borrow();
        let mut good = items.iter().enumerate().filter(|(_, item)| item.kind == Kind::Plain);
        good.find_map(|(at, item)| {
            let is_excused = |name| item.met_suspension && self.queues_with(at, name).contains(&"errors".to_owned());
            let mut waiting = item.recipients.iter().filter(|(name, mailed)| !mailed && name.starts_with('g'));
            waiting.find(|(name, _)| !is_excused(name)).map(|(name, _)| (at, name.clone()))
        })
    }

    /// A recipient whose outcome is missing. With `is_gone`: one whose message has left the bridge's queues, though the
    /// broker has no final outcome anywhere. Without: a good one who has the mail, while the outcome queue lacks that.
    fn first_untold(&self, is_gone: bool) -> Option<(usize, String)> {
        self.settings.outcome_queue.as_ref()?;
        let broker = self.broker.borrow();
        let has = |at: usize, name: &str, word| {
            broker.unacknowledged().any(|(queue, Stored { message, .. })| {
                (queue == "outcomes" || is_gone)
                    && message.correlation_id == Some(at.to_string())
                    && message.property("mailOutcome") == Some(word)
                    && message.property("mailRecipients").is_none_or(|list| list.split(',').any(|it| it == name))
            })
        };
        self.items.borrow().iter().enumerate().find_map(|(at, item)| {
            let is_untold = |(name, is_mailed): &&(String, bool)| {
                self.world.check(*is_mailed || !has(at, name, "sent"), format_args!("{name} is falsely told as sent"));
                let is_due = match is_gone {
                    true => self.queues_with(at, name).iter().all(|queue| queue == "errors"),
                    false => *is_mailed && item.kind == Kind::Plain && name.starts_with('g'),
                };
                // A mail whose verdict was lost may be refused when it goes again.
                let may_fail = !is_mailed || item.met_suspension;
                is_due && !has(at, name, "sent") && !(may_fail && has(at, name, "failed"))
            };
            item.recipients.iter().find(is_untold).map(|(name, _)| (at, name.clone()))
        })
    }

    fn check_deferrals(&self) {
        let broker = self.broker.borrow();
        let mut told = BTreeSet::new();
        let outcomes = broker.unacknowledged().filter(|&(queue, _)| queue == "outcomes").map(|(_, it)| &it.message);
        for message in outcomes.filter(|message| message.property("mailOutcome") == Some("deferred")) {
            let whom = (&message.correlation_id, message.property("mailRecipients"));
            let can_be_copied = message.property(REFUSED).is_none() && broker.takes_all();
            let is_requeued = !self.suspended.is_empty();
            self.world
                .check(told.insert(whom) || !can_be_copied || is_requeued, format_args!("{whom:?} is deferred twice"));
        }
    }

    /// With nothing wrong but some recipients, the first relay gets every mail.
    pub fn check_choice(&self, is_first: bool) {
        let is_known = |item: &Item| {
            item.kind != Kind::HangsUp
                && item.recipients.iter().all(|(name, _)| name.starts_with("good") || name.starts_with("unknown"))
        };
        let outages_end =
            [&self.down, &self.suspended, &self.busy].into_iter().filter(|it| !it.is_empty()).map(|it| it.end).max();
        let is_back =
            outages_end.is_none_or(|end| self.world.time.get() > end + limits::RELAY_PAUSE + Duration::from_secs(5));
        let must_be_first = is_back && self.world.faults.get() == 0 && self.items.borrow().iter().all(is_known);
        self.world.check(is_first || !must_be_first, format_args!("the second relay is used while the first works"));
    }

    fn judge(&self) {
        let untold = self.first_untold(true).or(self.first_untold(false));
        self.world.check(untold.is_none(), format_args!("an outcome is lost: {untold:?}"));
        if self.world.faults.get() == 0 {
            self.check_deferrals();
        }
        let (world, waiting) = (&self.world, self.first_waiting());
        world.check(waiting.is_none(), format_args!("a mail has not got through: {waiting:?}"));
        for (at, item) in self.items.borrow().iter().enumerate() {
            for (name, _) in item.recipients.iter().filter(|(_, mailed)| !mailed) {
                let is_own_fault = item.kind == Kind::TransformerRefuses || name.starts_with("unknown");
                let may_be_gone = is_own_fault && self.settings.error_policy == OutboundPolicy::Delete;
                world.check(
                    may_be_gone || !self.queues_with(at, name).is_empty(),
                    format_args!("mail {at} is lost for {name}"),
                );
            }
        }
        // Whatever a suspended account refuses, the bridge blames no more mails than it takes to notice.
        let items = self.items.borrow();
        let is_plain =
            |item: &Item| item.kind == Kind::Plain && item.recipients.iter().all(|(name, _)| name.starts_with("good"));
        if world.faults.get() == 0 && items.iter().all(is_plain) && self.busy.is_empty() && self.down.is_empty() {
            let errors = self.broker.borrow().unacknowledged().filter(|&(queue, _)| queue == "errors").count();
            world.check(errors < limits::FAILURES_ALIKE, format_args!("{errors} good mails are in the error queue"));
        }
    }
}

impl Scenario for Outbound {
    fn run(&self, process: &Process, context: Context) {
        let mut broker = broker::Client { state: Rc::clone(&self.broker), process: process.clone() };
        let (scenario, depth) = (self.this.upgrade().unwrap(), self.world.pick(&[1, 2, 8]));
        let relay = |number: usize| {
            let (scenario, process, is_first) = (Rc::clone(&scenario), process.clone(), number == 0);
            let relay = relay::Client { scenario, process, depth, is_first, queue: VecDeque::new() };
            (number.to_string(), Box::new(relay) as Box<dyn Relay>)
        };
        let relays = (0..=self.has_second_relay.into()).map(relay).collect();
        let settings = Settings { returned: Arc::default(), ..self.settings.clone() };
        outbound::run(&settings, &mut broker, relays, &mut Transformer(self), context).unwrap();
    }

    fn advance(&self) -> bool {
        let (world, now) = (&self.world, self.world.time.get());
        let mut items = self.items.borrow_mut();
        for (at, item) in items.iter_mut().enumerate() {
            if item.arrival.take_if(|arrival| *arrival <= now).is_some() {
                let mut message = Message::new(Body::Bytes(vec![b'0' + at as u8]));
                message.correlation_id = Some(at.to_string());
                message
                    .properties
                    .extend((item.kind == Kind::CannotBeCopied).then(|| (REFUSED.to_owned(), String::new())));
                world.note(format_args!("mail {at} is {:?}", item.kind));
                self.broker.borrow_mut().put("source", message, (usize::MAX, 0));
            }
        }
        world.next_event.set(items.iter().filter_map(|item| item.arrival).min().unwrap_or(Duration::MAX));
        // Only a mail that has gone, and whose copy the broker has yet to take, is worth holding a connection for.
        let broker = self.broker.borrow();
        let can_copy = broker.takes_all() && items.iter().all(|item| item.kind != Kind::CannotBeCopied);
        let can_copy = can_copy && (broker.no_outcomes.is_empty() || self.settings.outcome_queue.is_none());
        if world.is_in(&self.down) && !self.has_second_relay && can_copy && world.faults.get() == 0 {
            let is_held_long =
                |since: Duration| now - since.max(self.down.start) > limits::GIVE_BACK_TIME + Duration::from_secs(5);
            let is_kept = broker.unacknowledged().any(|(queue, stored)| {
                queue == "source" && stored.holder.is_some_and(|(_, since)| is_held_long(since))
            });
            world.check(!is_kept, format_args!("a message is held while the relay is down"));
        }
        drop((items, broker));
        world.next_event.get() == Duration::MAX
            && now > crate::world::FAULTS_END
            && self.first_waiting().is_none()
            && self.first_untold(false).is_none()
    }

    fn disconnect(&self, process: u64) {
        self.broker.borrow_mut().disconnect(process);
    }
}

impl Author for Transformer<'_> {
    fn write(&mut self, message: &Arc<Message>, _id: &str) -> Result<Written> {
        let at = message.body.as_bytes()[0] - b'0';
        let (item, owed) = (&self.0.items.borrow()[usize::from(at)], records::owed_recipients(message));
        if item.kind == Kind::TransformerRefuses {
            return Err(Failure::message("transforming", "no"));
        }
        let names = item.recipients.iter().map(|(name, _)| name.clone());
        let recipients = names.filter(|name| owed.as_ref().is_none_or(|owed| owed.contains(&name.as_str()))).collect();
        Ok(Written {
            submission: Submission {
                recipients,
                data: vec![at],
                sender: message.property(ORIGIN).unwrap().to_owned(),
                ..Submission::default()
            },
            ..Written::default()
        })
    }

    fn reply(&self, message: &Message, _: &str) -> Option<(Destination, Message)> {
        let reply = || (Destination::Queue("replies".to_owned()), Message::new(Body::Text("!".to_owned())));
        message.body.as_bytes()[0].is_multiple_of(3).then(reply)
    }

    fn is_quick(&self) -> bool {
        true
    }
}
