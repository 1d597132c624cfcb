//! The messages whose acknowledgement waits for the broker to store a copy, an outcome or a reply.

use std::time::Instant;

use crate::broker::{Destination, History, Message, Tag};

/// A message that is done with, and what must reach the broker before it is acknowledged.
#[derive(Debug)]
pub struct PendingAck {
    pub tag: Tag,
    /// In reverse order.
    pub sends: Vec<Send>,
    /// It has been mailed or copied, and would be again if it came back.
    pub would_repeat: bool,
    /// Of a message that has copies, and that its source would give again.
    pub fingerprint: Option<u128>,
    pub history: History,
    pub failures: u32,
    pub since: Instant,
    /// Not before this.
    pub due: Instant,
}

#[derive(Debug)]
pub struct Send {
    pub destination: Destination,
    pub message: Message,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Retry,
    Record,
    /// It goes before the copies, so that a program hears of a deferral before it hears of the retry.
    Outcome,
    /// An outcome on its way to a retry queue, since its own queue does not take it.
    ParkedOutcome,
    /// Whoever asked may be gone, with their temporary queue. That is no reason to mail the message again.
    Reply,
}

impl Send {
    /// Whether it has the body of the message that it is sent for.
    pub fn is_copy(&self) -> bool {
        matches!(self.purpose, Purpose::Retry | Purpose::Record)
    }
}

impl PendingAck {
    pub fn destination(&self) -> Option<&Destination> {
        self.sends.last().map(|send| &send.destination)
    }

    /// Whether some recipients have their mail or copy, so that `Returned` must remember it if the connection ends.
    pub fn is_half_done(&self) -> bool {
        self.would_repeat && self.fingerprint.is_some()
    }

    /// Whether its next send has this purpose.
    pub fn is_at(&self, purpose: Purpose) -> bool {
        self.sends.last().is_some_and(|send| send.purpose == purpose)
    }
}
