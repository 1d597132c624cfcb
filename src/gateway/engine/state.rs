//! All that outlives the process. Only records change it, so reading them again rebuilds it.

use std::collections::{BTreeMap, BTreeSet};

use super::latest::weight;
use crate::broker::{Destination, Message};
use crate::gateway::wire::Encoding;
use crate::gateway::wire::qos::{Callback, Subscribe};
use crate::limits;

#[derive(Debug, Default, PartialEq)]
pub struct State {
    /// By name, such as `ann/1`.
    pub sessions: BTreeMap<String, Session>,
    /// The feeds of ended subscriptions, until the broker has removed them.
    pub retired: BTreeMap<u128, Destination>,
    /// By user and lane.
    pub marks: BTreeMap<(String, u8), Marks>,
    /// The highest id given out, in nanoseconds.
    pub stamp: i64,
}

#[derive(Debug, PartialEq)]
pub struct Session {
    pub login: Login,
    /// By feed: the number that names the subscription in the broker.
    pub subscriptions: BTreeMap<u128, Subscription>,
    /// The updates that await an acknowledgement, by their first request id.
    pub pending: BTreeMap<i64, (Update, Attempt)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub user: String,
    /// Of the secret and the user's password, so that a new password voids the secret.
    pub hash: u128,
    pub timeout: Option<i64>,
    pub last_heard: i64,
    pub callback: Callback,
    pub encoding: Encoding,
    pub inline: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Subscription {
    pub terms: Subscribe,
    /// The stamp at which it began.
    pub since: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub terms: Subscribe,
    pub message: Message,
    pub received: i64,
    /// It announces that the topic was erased.
    pub erased: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    pub request: i64,
    /// How many before it have failed.
    pub failures: i64,
    /// When the answer is overdue or, after a failure, the next attempt is due.
    pub due: i64,
    pub failed: bool,
}

/// The requests that were served: the highest few one by one, so that they may come in any order.
#[derive(Debug, Default, PartialEq)]
pub struct Marks {
    /// No request up to this number is served any more.
    pub floor: Option<i64>,
    pub served: BTreeSet<(i64, u64)>,
}

/// One change. Where a text comes first, it names the session, or for marks the user.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Login(String, Login),
    Ended(String),
    Subscribed(String, u128, Subscription),
    Unsubscribed(String, u128),
    Pending(String, i64, Box<Update>, Attempt),
    Attempted(String, i64, Attempt),
    Settled(String, i64),
    Retired(u128, Destination),
    Removed(u128),
    Served(String, u8, i64, u64),
    Floor(String, u8, i64),
    Stamp(i64),
}

impl State {
    /// Gives `None` for a record about something that is gone, which changes nothing.
    pub fn apply(&mut self, record: Record) -> Option<()> {
        match record {
            Record::Login(name, login) => match self.sessions.get_mut(&name) {
                Some(session) => session.login = login,
                None => {
                    let session = Session { login, subscriptions: BTreeMap::new(), pending: BTreeMap::new() };
                    self.sessions.insert(name, session);
                }
            },
            Record::Ended(name) => {
                for (feed, ended) in self.sessions.remove(&name)?.subscriptions {
                    self.retired.insert(feed, ended.terms.source);
                }
            }
            Record::Subscribed(name, feed, subscription) => {
                self.sessions.get_mut(&name)?.subscriptions.insert(feed, subscription);
                self.retired.remove(&feed);
            }
            Record::Unsubscribed(name, feed) => {
                let ended = self.sessions.get_mut(&name)?.subscriptions.remove(&feed)?;
                self.retired.insert(feed, ended.terms.source);
            }
            Record::Pending(name, id, update, attempt) => {
                self.sessions.get_mut(&name)?.pending.insert(id, (*update, attempt));
            }
            Record::Attempted(name, id, attempt) => self.sessions.get_mut(&name)?.pending.get_mut(&id)?.1 = attempt,
            Record::Settled(name, id) => drop(self.sessions.get_mut(&name)?.pending.remove(&id)),
            Record::Retired(feed, source) => drop(self.retired.insert(feed, source)),
            Record::Removed(feed) => drop(self.retired.remove(&feed)),
            Record::Served(user, lane, number, digest) => {
                let marks = self.marks.entry((user, lane)).or_default();
                marks.served.insert((number, digest));
                if marks.served.len() > limits::GATEWAY_MARKS {
                    marks.floor = marks.floor.max(Some(marks.served.pop_first()?.0));
                }
            }
            Record::Floor(user, lane, floor) => self.marks.entry((user, lane)).or_default().floor = Some(floor),
            Record::Stamp(stamp) => self.stamp = self.stamp.max(stamp),
        }
        Some(())
    }

    /// The fewest records that rebuild the state.
    pub fn snapshot(&self) -> Vec<Record> {
        let mut records = vec![Record::Stamp(self.stamp)];
        for (name, session) in &self.sessions {
            records.push(Record::Login(name.clone(), session.login.clone()));
            for (&feed, subscription) in &session.subscriptions {
                records.push(Record::Subscribed(name.clone(), feed, subscription.clone()));
            }
            for (&id, (update, attempt)) in &session.pending {
                records.push(Record::Pending(name.clone(), id, Box::new(update.clone()), *attempt));
            }
        }
        records.extend(self.retired.iter().map(|(&feed, source)| Record::Retired(feed, source.clone())));
        for ((user, lane), marks) in &self.marks {
            records.extend(marks.floor.map(|floor| Record::Floor(user.clone(), *lane, floor)));
            records.extend(marks.served.iter().map(|mark| Record::Served(user.clone(), *lane, mark.0, mark.1)));
        }
        records
    }
}

impl Login {
    pub fn is_live(&self, now: i64) -> bool {
        self.timeout.is_none_or(|timeout| now.saturating_sub(self.last_heard) < timeout)
    }
}

impl Session {
    /// Whether it may be sent more. If not, its messages wait in the broker.
    pub fn has_room(&self) -> bool {
        let bytes: usize = self.pending.values().map(|(update, _)| weight(&update.message)).sum();
        self.pending.len() < limits::GATEWAY_PENDING && bytes < limits::GATEWAY_PENDING_BYTES
    }
}
