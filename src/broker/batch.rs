//! Sends and acknowledgements that the broker confirms as one.

use super::adapter::Step;
use super::dialect::Dialect;
use super::headers;
use super::message::{Destination, Message};

/// Work for `Connection::submit`.
///
/// Where the broker is atomic, all of its sends are stored or none. Elsewhere a record is stored only after the
/// sends. Acknowledgements take effect last, so a crash can repeat a message but not lose it.
#[derive(Debug)]
pub struct Batch {
    dialect: &'static Dialect,
    java_text: bool,
    sends: Step,
    records: Step,
    acks: Vec<Ack>,
    /// Where the sends go, for error messages.
    pub(super) destinations: Vec<Destination>,
}

/// The means to acknowledge one delivery, on the connection that it came from.
#[derive(Clone, Debug)]
pub struct Ack(pub(super) Vec<(&'static str, String)>);

/// Artemis keeps a session for each transaction id until the connection ends, so the same one is used again.
const TRANSACTION: &str = "batch";

impl Batch {
    pub(super) fn new(dialect: &'static Dialect, java_text: bool) -> Self {
        Self {
            dialect,
            java_text,
            sends: Step::default(),
            records: Step::default(),
            acks: Vec::new(),
            destinations: Vec::new(),
        }
    }

    pub fn send(&mut self, destination: &Destination, message: Message) {
        self.add(false, destination, message);
    }

    /// Sends a message that says that the others have been sent.
    pub fn record(&mut self, destination: &Destination, message: Message) {
        self.add(!self.dialect.atomic, destination, message);
    }

    pub fn acknowledge(&mut self, ack: Ack) {
        self.acks.push(ack);
    }

    pub fn bytes(&self) -> usize {
        self.sends.wire.len() + self.records.wire.len()
    }

    pub fn is_empty(&self) -> bool {
        self.destinations.is_empty() && self.acks.is_empty()
    }

    fn add(&mut self, afterwards: bool, destination: &Destination, message: Message) {
        let step = if afterwards { &mut self.records } else { &mut self.sends };
        if self.dialect.atomic && step.wire.is_empty() {
            step.wire.start("BEGIN").header("transaction", TRANSACTION).end();
        }
        step.wire.start("SEND");
        if self.dialect.atomic {
            step.wire.header("transaction", TRANSACTION);
        }
        if self.dialect.receipts_each_send {
            step.ask_receipt();
        }
        headers::write_destination(&mut step.wire, self.dialect, "destination-type", destination);
        headers::write_message(&mut step.wire, self.dialect, message, self.java_text);
        if self.destinations.len() < 4 && !self.destinations.contains(destination) {
            self.destinations.push(destination.clone());
        }
    }

    pub(super) fn into_steps(self) -> impl Iterator<Item = Step> {
        let Self { dialect, mut sends, records: mut second, acks, .. } = self;
        if !dialect.atomic {
            // With one batch at a time in doubt, no more than one can be repeated.
            sends.after_receipts = true;
        } else if !sends.wire.is_empty() {
            // A COMMIT sent blindly would store what is left of a batch after a refusal.
            if !dialect.receipts_each_send {
                sends.wire.start("BEGIN").header("transaction", "probe").end();
                sends.wire.start("ABORT").header("transaction", "probe");
                sends.ask_receipt().end();
            }
            second.wire.start("COMMIT").header("transaction", TRANSACTION);
            second.ask_receipt().end();
        }
        second.after_receipts = true;
        let mut last = Ack::step("ACK", &acks, true);
        last.after_receipts = !sends.wire.is_empty() || !second.wire.is_empty();
        [sends, second, last].into_iter().filter(|step| !step.wire.is_empty())
    }
}

impl Ack {
    /// Brokers handle frames in order, so the last one's receipt confirms them all.
    pub(super) fn step(command: &str, acks: &[Self], with_receipt: bool) -> Step {
        let mut step = Step::default();
        for (index, Self(headers)) in acks.iter().enumerate() {
            step.wire.start(command);
            for (name, value) in headers {
                step.wire.header(name, value);
            }
            if with_receipt && index + 1 == acks.len() {
                step.ask_receipt();
            }
            step.wire.end();
        }
        step
    }
}
