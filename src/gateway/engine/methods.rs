//! The methods that an authenticated user can call. A refused call changes nothing.

use super::latest::weight;
use super::requests::Visit;
use super::state::{Login, Record, Subscription, Update};
use super::{Engine, access, callbacks};
use crate::broker::{Destination, Message};
use crate::config::gateway::User;
use crate::gateway::wire::{Call, Code, Exception, Unit, escape, qos};
use crate::limits;

type Outcome = Result<Vec<Unit>, Exception>;

impl Engine<'_> {
    pub(super) fn connect(&mut self, user: &User, connect: qos::Connect, visit: &mut Visit) -> Outcome {
        let mut random = [0; 16];
        openssl::rand::rand_bytes(&mut random).map_err(|error| Code::Unavailable.because(error))?;
        let over = self.sessions_of(user).filter(|(_, login)| connect.clear_sessions || !login.is_live(visit.now));
        for session in over.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.end(&session, "its session has ended");
        }
        let name = |number: i64| format!("{}/{number}", user.name);
        let free = || (1..).map(|number| name(-number)).find(|name| !self.state.sessions.contains_key(name));
        // Java connects again after every lapse of its pings, and each time names the first secret that it got.
        let old = self.session_of(user, &connect.secret, visit.now).filter(|_| connect.number.is_none());
        let secret =
            if old.is_some() { connect.secret } else { format!("sessionId:{:032x}", u128::from_be_bytes(random)) };
        let session = old.or(connect.number.map(name)).or_else(free).unwrap_or_default();
        let reconnected = self.state.sessions.contains_key(&session);
        let cap = connect.max_sessions.min(self.service.max_sessions);
        if !reconnected && self.sessions_of(user).count() >= cap {
            let advice = "disconnect one, or connect with clearSessions='true'";
            return Err(Code::TooManySessions.because(format_args!("you may have {cap} sessions: {advice}")));
        }
        let pending = self.state.sessions.get(&session).into_iter().flat_map(|session| session.pending.values());
        visit.spend(pending.map(|(update, _)| weight(&update.message)).sum())?;
        let login = Login {
            user: user.name.clone(),
            hash: access::hash(user, &secret),
            timeout: connect.timeout,
            last_heard: visit.now,
            callback: connect.callback,
            encoding: visit.mail.encoding,
            inline: visit.mail.inline,
        };
        self.record(Record::Login(session.clone(), login));
        self.pings.remove(&session);
        let markup = format!(
            "<session name='{}' timeout='{}' sessionId='{secret}'/>{}",
            escape(&self.full_name(&session)),
            connect.timeout.unwrap_or(0),
            if reconnected { "<reconnected/>" } else { "" }
        );
        visit.secret = Some(secret);
        // A client that has restarted may have taken updates from its mailbox and lost them.
        self.repeat_pending(&session, visit.now);
        Ok(vec![Unit::status(markup)])
    }

    pub(super) fn invoke(&mut self, user: &User, session: &str, call: &Call, visit: &mut Visit) -> Outcome {
        self.heard_from(session, visit.now);
        match call.method.as_str() {
            _ if call.external_content => {
                Err(Code::NotImplemented.because("content must be in the mail, not at a URL"))
            }
            "publish" | "publishArr" | "publishOneway" => self.publish(user, session, &call.units, visit),
            "subscribe" => self.subscribe(user, session, qos::subscribe(call.unit())?, visit),
            "unSubscribe" => Ok(self.unsubscribe(session, &qos::oid(call.unit())?)),
            "get" => self.get(user, &qos::oid(call.unit())?, visit),
            "erase" => self.erase(user, &qos::oid(call.unit())?, visit),
            "ping" => Ok(vec![Unit::ok()]),
            "disconnect" => {
                self.end(session, "its subscriber disconnected");
                Ok(vec![Unit::ok()])
            }
            _ => Err(Code::NotImplemented.because("the gateway has no such method, and runs no script-runner tags")),
        }
    }

    /// The user's live session that has this secret.
    pub(super) fn session_of(&self, user: &User, secret: &str, now: i64) -> Option<String> {
        let hash = access::hash(user, secret);
        self.sessions_of(user).find(|(_, login)| login.hash == hash && login.is_live(now)).map(|(name, _)| name.clone())
    }

    fn sessions_of(&self, user: &User) -> impl Iterator<Item = (&String, &Login)> {
        // '0' is the character after '/', which no user's name holds.
        let sessions = self.state.sessions.range(format!("{}/", user.name)..format!("{}0", user.name));
        sessions.map(|(name, session)| (name, &session.login))
    }

    fn publish(&mut self, user: &User, session: &str, units: &[Unit], visit: &mut Visit) -> Outcome {
        let publishes = units.iter().map(|unit| qos::to_publish(unit, visit.now)).collect::<Result<Vec<_>, _>>()?;
        if publishes.is_empty() {
            return Err(Code::IllegalArgument.because("a publish needs a key"));
        }
        for publish in &publishes {
            for destination in &publish.destinations {
                access::check(self.service, user.publish.as_ref(), destination.name())?;
                visit.spend(weight(&publish.message))?;
            }
        }
        let mut receipts = Vec::new();
        for qos::Publish { oid, destinations, mut message } in publishes {
            let stamp = self.stamp(visit.now);
            receipts.push(Unit::status(format_args!("<key oid='{}'/><rcvTimestamp nanos='{stamp}'/>", escape(&oid))));
            message.set_property(qos::SENDER, self.full_name(session));
            message.set_property(qos::STAMP, stamp.to_string());
            message.set_property(qos::OID, oid);
            if let [Destination::Topic(topic)] = &destinations[..] {
                self.latest.set(topic, Some(&message), Some(stamp), stamp);
            }
            let copies = std::iter::repeat_n(message, destinations.len());
            self.effects.publishes.extend(destinations.into_iter().zip(copies));
        }
        Ok(receipts)
    }

    fn subscribe(&mut self, user: &User, session: &str, mut terms: qos::Subscribe, visit: &mut Visit) -> Outcome {
        access::check(self.service, user.subscribe.as_ref(), terms.source.name())?;
        if self.is_barred(&terms.source, visit.now) {
            return Err(Code::NotAuthorized.because("the broker refuses this subscription"));
        }
        let is_same = |old: &qos::Subscribe| old.source == terms.source && (old.id == terms.id || !terms.multiple);
        if let Some((_, old)) = self.subscriptions_of(session).find(|(_, old)| is_same(old)) {
            return Ok(vec![subscription_status(&old.id)]);
        } else if self.subscriptions_of(session).any(|(_, old)| old.id == terms.id) {
            return Err(Code::IllegalArgument.because("another subscription has this id"));
        } else if self.subscriptions_of(session).count() >= limits::GATEWAY_SUBSCRIPTIONS {
            let limit = limits::GATEWAY_SUBSCRIPTIONS;
            return Err(Code::Overflow.because(format_args!("a session may have {limit} subscriptions")));
        }
        let feed = visit.call_digest;
        if terms.id.is_empty() {
            terms.id = format!("__subId:{}", feed as u64 >> 1);
        }
        let initial = match &terms.source {
            Destination::Topic(topic) if terms.initial_update => self.latest.get(topic, visit.now),
            _ => None,
        };
        let initial = initial.filter(|(message, _)| self.wants(session, &terms, message));
        if initial.is_some() && !self.has_room(session) {
            return Err(Code::Overflow.because("there is no room for the initial update: acknowledge the others first"));
        }
        visit.spend(initial.map_or(0, |(message, _)| weight(message)))?;
        if let Some((message, received)) = initial {
            let update = Update { terms: terms.clone(), message: message.clone(), received, erased: false };
            self.send_update(session, update, visit.now);
        }
        let (status, since) = (subscription_status(&terms.id), self.stamp(visit.now));
        self.new_feeds.push((feed, terms.source.clone()));
        self.record(Record::Subscribed(session.to_owned(), feed, Subscription { terms, since }));
        Ok(vec![status])
    }

    fn unsubscribe(&mut self, session: &str, oid: &str) -> Vec<Unit> {
        let named = self.subscriptions_of(session).filter(|(_, terms)| terms.id == oid || terms.source.name() == oid);
        let (feeds, statuses): (Vec<_>, _) = named.map(|(feed, terms)| (feed, subscription_status(&terms.id))).unzip();
        feeds.into_iter().for_each(|feed| self.record(Record::Unsubscribed(session.to_owned(), feed)));
        statuses
    }

    fn get(&mut self, user: &User, topic: &str, visit: &mut Visit) -> Outcome {
        access::check(self.service, user.subscribe.as_ref(), topic)?;
        let Some((message, received)) = self.latest.get(topic, visit.now) else { return Ok(Vec::new()) };
        visit.spend(weight(message))?;
        Ok(vec![qos::to_unit(message, topic, &callbacks::origin(self.service, message, received), visit.now)])
    }

    /// Forgets the topic's last message and tells the subscribers who have room. They stay subscribed.
    fn erase(&mut self, user: &User, topic: &str, visit: &mut Visit) -> Outcome {
        access::check(self.service, user.publish.as_ref(), topic)?;
        if self.latest.get(topic, visit.now).is_none() {
            return Ok(Vec::new());
        }
        let (received, source) = (self.stamp(visit.now), Destination::Topic(topic.to_owned()));
        let mut notices = Vec::new();
        for (session, _) in self.state.sessions.iter().filter(|(_, session)| session.has_room()) {
            for (_, terms) in self.subscriptions_of(session).filter(|(_, terms)| terms.notify && terms.source == source)
            {
                let notice = Update { terms: terms.clone(), message: Message::default(), received, erased: true };
                visit.spend(weight(&notice.message))?;
                notices.push((session.clone(), notice));
            }
        }
        self.latest.set(topic, None, Some(received), received);
        notices.into_iter().for_each(|(session, notice)| self.send_update(&session, notice, visit.now));
        Ok(vec![Unit::status(format_args!("<key oid='{}'/>", escape(topic)))])
    }

    pub(super) fn subscriptions_of(&self, session: &str) -> impl Iterator<Item = (u128, &qos::Subscribe)> {
        let subscriptions = self.state.sessions.get(session).into_iter().flat_map(|session| &session.subscriptions);
        subscriptions.map(|(&feed, subscription)| (feed, &subscription.terms))
    }
}

impl Visit<'_> {
    fn spend(&mut self, bytes: usize) -> Result<(), Exception> {
        let limit = limits::GATEWAY_WORK_BYTES;
        let refusal = || Code::TooLarge.because(format_args!("one mail may publish and fetch {limit} bytes in all"));
        self.budget = self.budget.checked_sub(bytes).ok_or_else(refusal)?;
        Ok(())
    }
}

fn subscription_status(id: &str) -> Unit {
    Unit::status(format_args!("<subscribe id='{}'/>", escape(id)))
}
