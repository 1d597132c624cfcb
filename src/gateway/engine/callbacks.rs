//! Our calls to subscribers, their answers, and all that happens because time passes.

use super::latest::has_expired;
use super::requests::{either, number};
use super::state::{Attempt, Login, Record, Update};
use super::{Engine, Post, access, after};
use crate::broker::{Destination, Message};
use crate::config::gateway::Service;
use crate::gateway::wire::{Call, Letter, MessageId, Unit, escape, qos};
use crate::limits;

/// A missed ping ends nothing: the subscriber may only be away.
pub(super) struct Ping {
    request: i64,
    unanswered: i64,
    due: i64,
}

impl Engine<'_> {
    /// Takes a message for a session that has room.
    pub fn deliver(&mut self, session: &str, feed: u128, message: Message, now: i64) {
        let found = self.state.sessions.get(session).and_then(|session| session.subscriptions.get(&feed));
        let Some(subscription) = found.cloned() else { return };
        let (terms, seen) = (subscription.terms, self.stamp(now));
        let is_echo = message.property(qos::OID) == Some(terms.source.name())
            && message.property(qos::SENDER).is_some_and(|sender| sender.starts_with(&self.full_name("")));
        let written = message.property(qos::STAMP).filter(|_| is_echo).and_then(|stamp| stamp.parse().ok());
        if let Destination::Topic(topic) = &terms.source {
            self.latest.set(topic, Some(&message), written, seen);
            // The broker gets a subscription before the publishes of the same batch, even the earlier ones.
            if written.is_some_and(|stamp| stamp < subscription.since) {
                return;
            }
        }
        if self.wants(session, &terms, &message) && !has_expired(&message, now) {
            self.send_update(session, Update { terms, message, received: seen, erased: false }, now);
        }
    }

    /// Makes a message a dead one.
    pub fn give_up(&mut self, session: &str, source: &Destination, message: Message, reason: &str) {
        self.effects.dead.push((source.clone(), message, format!("updating {session}: {reason}")));
    }

    /// Ends what has timed out or is no longer allowed, and sends the retries and pings that are due.
    pub fn tick(&mut self, session: &str, now: i64) {
        let service = self.service;
        let Some(login) = self.state.sessions.get(session).map(|session| session.login.clone()) else { return };
        let Some(user) = service.user(&login.user).filter(|_| login.is_live(now)) else {
            return self.end(session, "its session timed out, or its user was removed");
        };
        let is_barred =
            |terms: &qos::Subscribe| access::check(service, user.subscribe.as_ref(), terms.source.name()).is_err();
        let barred = self.subscriptions_of(session).filter(|(_, terms)| is_barred(terms));
        for feed in barred.map(|(feed, _)| feed).collect::<Vec<_>>() {
            self.record(Record::Unsubscribed(session.to_owned(), feed));
        }
        for (id, attempt) in self.attempts(session).into_iter().filter(|(_, attempt)| attempt.due <= now) {
            if attempt.failed {
                self.repeat(session, id, attempt.failures + 1, now);
            } else if service.update_timeout.is_none() {
                self.repeat(session, id, attempt.failures, now);
            } else {
                self.fail(session, id, attempt, "it was not acknowledged", now);
            }
        }
        self.ping(session, &login, now);
    }

    /// Takes the answer to an update or ping, if it is still awaited.
    pub(super) fn acknowledge(&mut self, answer: &Call, id: &MessageId, now: i64) {
        let Some(request) = number(either(&answer.request_id, &id.request_id)) else { return };
        let found = self.state.sessions.iter().find_map(|(name, session)| {
            let update = session.pending.iter().find(|(id, (_, attempt))| [**id, attempt.request].contains(&request));
            let is_ping = self.pings.get(name).is_some_and(|ping| ping.unanswered > 0 && ping.request == request);
            (is_ping || update.is_some()).then(|| (name.clone(), update.map(|(&id, &(_, attempt))| (id, attempt))))
        });
        let Some((session, update)) = found else { return };
        self.heard_from(&session, now);
        match (update, answer.exception()) {
            (Some((id, _)), None) => self.record(Record::Settled(session, id)),
            (Some((id, attempt)), Some(refusal)) if attempt.request == request && !attempt.failed => {
                let refusal: String = refusal.to_string().chars().take(limits::GATEWAY_ID_BYTES).collect();
                self.fail(&session, id, attempt, &format!("it was refused: {refusal}"), now);
            }
            _ => {}
        }
    }

    pub(super) fn heard_from(&mut self, session: &str, now: i64) {
        self.pings.remove(session);
        if let Some(old) = self.state.sessions.get(session).filter(|old| old.login.last_heard != now) {
            self.record(Record::Login(session.to_owned(), Login { last_heard: now, ..old.login.clone() }));
        }
    }

    pub(super) fn end(&mut self, session: &str, reason: &str) {
        for (id, _) in self.attempts(session) {
            match self.state.sessions.get(session).and_then(|session| session.pending.get(&id)) {
                // As with any consumer that leaves, a queue gets its message back.
                Some((Update { terms, message, .. }, _)) if matches!(terms.source, Destination::Queue(_)) => {
                    self.effects.publishes.push((terms.source.clone(), message.clone()));
                }
                _ => self.bury(session, id, reason),
            }
        }
        self.pings.remove(session);
        self.record(Record::Ended(session.to_owned()));
    }

    pub(super) fn wants(&self, session: &str, terms: &qos::Subscribe, message: &Message) -> bool {
        terms.local || message.property(qos::SENDER) != Some(&self.full_name(session))
    }

    pub(super) fn send_update(&mut self, session: &str, update: Update, now: i64) {
        let unit = self.unit(&update, 0, now);
        if update.terms.oneway || self.state.sessions.get(session).is_some_and(|it| it.login.callback.oneway) {
            self.call(session, "updateOneway", unit, update.message.expires, now);
        } else {
            let attempt = self.attempt(session, unit, 0, now);
            self.record(Record::Pending(session.to_owned(), attempt.request, Box::new(update), attempt));
        }
    }

    pub(super) fn repeat_pending(&mut self, session: &str, now: i64) {
        self.attempts(session).into_iter().for_each(|(id, attempt)| self.repeat(session, id, attempt.failures, now));
    }

    fn repeat(&mut self, session: &str, id: i64, failures: i64, now: i64) {
        let Some((update, user)) = self
            .state
            .sessions
            .get(session)
            .and_then(|session| Some((&session.pending.get(&id)?.0, self.service.user(&session.login.user)?)))
        else {
            return;
        };
        if has_expired(&update.message, now) {
            self.record(Record::Settled(session.to_owned(), id));
        } else if access::check(self.service, user.subscribe.as_ref(), update.terms.source.name()).is_err() {
            self.bury(session, id, "its subscriber may no longer read it");
        } else {
            let attempt = self.attempt(session, self.unit(update, failures.max(1), now), failures, now);
            self.record(Record::Attempted(session.to_owned(), id, attempt));
        }
    }

    fn attempt(&mut self, session: &str, unit: Unit, failures: i64, now: i64) -> Attempt {
        let due = after(now, self.service.update_timeout.unwrap_or(Service::DAY));
        Attempt { request: self.call(session, "update", unit, Some(due), now), failures, due, failed: false }
    }

    fn fail(&mut self, session: &str, id: i64, attempt: Attempt, reason: &str, now: i64) {
        let Some(callback) = self.state.sessions.get(session).map(|session| &session.login.callback) else { return };
        if callback.allows_retry(attempt.failures) {
            let attempt = Attempt { due: now.saturating_add(callback.delay), failed: true, ..attempt };
            self.record(Record::Attempted(session.to_owned(), id, attempt));
        } else {
            self.bury(session, id, reason);
        }
    }

    fn bury(&mut self, session: &str, id: i64, reason: &str) {
        let pending = self.state.sessions.get(session).and_then(|session| session.pending.get(&id));
        if let Some((update, _)) = pending.filter(|(update, _)| !update.erased).cloned() {
            self.give_up(session, &update.terms.source, update.message, reason);
        }
        self.record(Record::Settled(session.to_owned(), id));
    }

    fn ping(&mut self, session: &str, login: &Login, now: i64) {
        let callback = &login.callback;
        let first = Ping { request: 0, unanswered: 0, due: now.saturating_add(callback.ping_interval) };
        let &mut Ping { unanswered, due, .. } = self.pings.entry(session.to_owned()).or_insert(first);
        if callback.ping_interval > 0 && due <= now && callback.allows_retry(unanswered - 1) {
            let expires = after(now, self.service.ping_timeout);
            let request = self.call(session, "ping", Unit::status(""), Some(expires), now);
            // The pause doubles, so that the mailbox of somebody who is away does not fill up.
            let due = expires.saturating_add(callback.delay.max(1).saturating_mul(1 << unanswered.min(30)));
            self.pings.insert(session.to_owned(), Ping { request, unanswered: unanswered + 1, due });
        }
    }

    /// Gives the call's id. Each is new, since Java drops a callback whose id does not rise.
    fn call(&mut self, session: &str, method: &str, unit: Unit, expires: Option<i64>, now: i64) -> i64 {
        let request = self.stamp(now);
        if let Some(login) = self.state.sessions.get(session).map(|session| &session.login)
            && let Some(to) = self.service.user(&login.user)
        {
            let (request_id, session_id) = (format!("{method}:{request}"), login.callback.session_id.clone());
            let call = Call { request_id, session_id, ..Call::invoke(method, vec![unit]) };
            let letter = Letter { inline: login.inline, ..Letter::invocation(call, login.encoding, expires) };
            self.effects.posts.push(Post { to, letter });
        }
        request
    }

    fn unit(&self, update: &Update, redeliveries: i64, now: i64) -> Unit {
        let Update { terms, message, received, erased } = update;
        let mut markup = if *erased { "<state id='ERASED'/>".to_owned() } else { String::new() };
        markup += &format!("<subscribe id='{}'/>{}", escape(&terms.id), origin(self.service, message, *received));
        if redeliveries > 0 {
            markup += &format!("<redeliver>{redeliveries}</redeliver>");
        }
        let oid = match &terms.source {
            Destination::Queue(name) => either(message.property(qos::OID).unwrap_or_default(), name),
            Destination::Topic(name) => name,
        };
        let unit = qos::to_unit(message, oid, &markup, now);
        if terms.content { unit } else { Unit { content: Vec::new(), ..unit } }
    }

    fn attempts(&self, session: &str) -> Vec<(i64, Attempt)> {
        let pending = self.state.sessions.get(session).into_iter().flat_map(|session| &session.pending);
        pending.map(|(&id, &(_, attempt))| (id, attempt)).collect()
    }
}

/// The markup that says who sent a message, and when.
pub(super) fn origin(service: &Service, message: &Message, seen: i64) -> String {
    let broker = format!("/node/{}/client/broker/1", service.name);
    let sender = escape(message.property(qos::SENDER).unwrap_or(&broker));
    let received = message.property(qos::STAMP).and_then(|stamp| stamp.parse().ok()).unwrap_or(seen);
    format!("<sender>{sender}</sender><rcvTimestamp nanos='{received}'/>")
}
