//! Pays debts over a connection of its own, opened when it is first needed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Shared;
use super::debt::Debt;
use super::source::Job;
use crate::bridge::{Seat, names};
use crate::broker::{Connection, Destination, Message};
use crate::failure::Result;

pub struct Courier<'a> {
    shared: &'a Shared,
    seat: &'a Seat,
    connection: Option<Connection>,
    /// No new mail goes out before these are paid.
    pressing: VecDeque<Debt>,
    /// Those that the broker keeps refusing, and when to try each again. Other mail goes on.
    shelved: VecDeque<(Debt, Instant)>,
}

const FAILURES_TO_SHELVE: u32 = 3;

impl<'a> Courier<'a> {
    pub fn new(shared: &'a Shared, seat: &'a Seat) -> Self {
        Self { shared, seat, connection: None, pressing: VecDeque::new(), shelved: VecDeque::new() }
    }

    pub fn add(&mut self, debt: Debt) {
        self.pressing.push_back(debt);
    }

    pub fn is_pressed(&self) -> bool {
        !self.pressing.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        !self.shelved.is_empty()
    }

    /// How many shelved messages a new connection would mail a second time.
    pub fn mailed(&self) -> usize {
        self.shelved.iter().filter(|(debt, _)| debt.is_partial).count()
    }

    pub fn time_to_next(&self) -> Duration {
        self.shelved.front().map_or(Duration::MAX, |(_, due)| due.saturating_duration_since(Instant::now()))
    }

    /// Pays one debt, if any is due, and returns its message to be acknowledged.
    pub fn pay_next(&mut self) -> Result<Option<Job>> {
        let is_shelved_due = !self.is_pressed() && self.time_to_next().is_zero();
        let next =
            if is_shelved_due { self.shelved.pop_front().map(|(debt, _)| debt) } else { self.pressing.pop_front() };
        let Some(mut debt) = next else { return Ok(None) };
        let Err(failure) = self.pay(&mut debt) else { return Ok(Some(debt.job)) };
        debt.failures += 1;
        match debt.failures {
            ..FAILURES_TO_SHELVE => self.pressing.push_front(debt),
            _ => self.shelved.push_back((debt, Instant::now() + self.shared.settings.retry_interval)),
        }
        if !is_shelved_due {
            return Err(failure);
        }
        self.seat.usage.note_error(&failure);
        Ok(None)
    }

    /// After a failure, the debt holds what is still to be paid.
    fn pay(&mut self, debt: &mut Debt) -> Result<()> {
        while let Some((queue, copy)) = debt.copies.last() {
            self.send(queue, copy.clone())?;
            debt.copies.pop();
        }
        // Whoever asked may be gone, with their temporary queue. That is no reason to mail the message again.
        match debt.reply.take() {
            Some((place, _)) if place.name().contains(names::PREFIX) => {
                log::warn!("not replying to {place}, which is ours")
            }
            Some((place, reply)) => {
                self.send(&place, reply).unwrap_or_else(|failure| log::warn!("no reply sent: {failure}"))
            }
            None => {}
        }
        Ok(())
    }

    fn send(&mut self, destination: &Destination, message: Message) -> Result<()> {
        Connection::reuse(&mut self.connection, &self.shared.broker)?.send(destination, message)
    }
}
