//! The last message seen on each topic, for `get` and the initial update. It is kept in memory only.

use std::collections::{BTreeMap, HashMap};

use crate::broker::Message;
use crate::limits;

#[derive(Default)]
pub struct Latest {
    topics: HashMap<String, Entry>,
    /// The topics by `Entry::seen`, so that the stalest is forgotten first.
    order: BTreeMap<i64, String>,
    bytes: usize,
}

struct Entry {
    /// `None` after an erase.
    message: Option<Message>,
    seen: i64,
    /// The stamp of the last publish or erase by mail.
    written: i64,
}

impl Latest {
    /// The message, and the stamp at which it was seen.
    pub fn get(&self, topic: &str, now: i64) -> Option<(&Message, i64)> {
        let entry = self.topics.get(topic)?;
        Some((entry.message.as_ref().filter(|message| !has_expired(message, now))?, entry.seen))
    }

    /// `written` is the stamp of a publish or erase by mail. The broker's echo of an earlier one changes nothing.
    pub fn set(&mut self, topic: &str, message: Option<&Message>, written: Option<i64>, seen: i64) {
        let before = self.topics.get(topic).map_or(0, |entry| entry.written);
        let written = written.unwrap_or(before);
        if written < before {
            return;
        }
        self.forget(topic);
        self.bytes += message.map_or(OVERHEAD, weight);
        while self.bytes > limits::GATEWAY_LATEST_BYTES
            && let Some((_, stalest)) = self.order.pop_first()
        {
            self.forget(&stalest);
        }
        self.order.insert(seen, topic.to_owned());
        self.topics.insert(topic.to_owned(), Entry { message: message.cloned(), seen, written });
    }

    fn forget(&mut self, topic: &str) {
        if let Some(entry) = self.topics.remove(topic) {
            self.order.remove(&entry.seen);
            self.bytes -= entry.message.as_ref().map_or(OVERHEAD, weight);
        }
    }
}

const OVERHEAD: usize = 1024;

/// About the memory that a message takes.
pub fn weight(message: &Message) -> usize {
    let properties: usize = message.properties.iter().map(|(name, value)| name.len() + value.len()).sum();
    OVERHEAD + message.body.as_bytes().len() + properties
}

pub fn has_expired(message: &Message, now: i64) -> bool {
    message.expires.is_some_and(|expires| expires <= now)
}
