//! The broker's side of a mailbox loop: a connection that holds the lock, and the journal behind it.

use std::time::Duration;

use super::journal::Journal;
use crate::bridge::names::IntakeNames;
use crate::broker::{Batch, BrokerOptions, Connection, Ticket};
use crate::failure::{Failure, Result, Scope};
use crate::limits;
use crate::stop::Stop;
use crate::usage::Gauge;

pub struct Link {
    pub connection: Connection,
    journal: Option<Journal>,
}

/// Keeps the journal far inside the window that it is read with.
const MOST_PAGES: usize = 2_000;
/// Dead records that are not yet worth writing the live ones again.
const SLACK: usize = 256;

impl Link {
    /// Takes the lock and reads the journal. The records are `None` for a bridge that keeps none.
    pub(super) fn open(
        broker: &BrokerOptions,
        names: &IntakeNames,
        flow_gauge: Option<&Gauge>,
        stop: &Stop,
    ) -> Result<(Self, Option<Vec<String>>)> {
        let mut connection = Connection::open(broker, Some(&names.lock), stop)?;
        flow_gauge.inspect(|gauge| connection.respect_flow_control(gauge));
        let opened = names.ledger.as_ref().map(|queue| Journal::open(&mut connection, queue, stop)).transpose();
        let (journal, records) = opened.map_err(with_ledger_remedy)?.unzip();
        Ok((Self { connection, journal }, records))
    }

    /// Submits a batch together with records for the journal, each ending in a newline.
    pub fn submit(&mut self, mut batch: Batch, records: &str) -> Ticket {
        if let Some(journal) = &mut self.journal {
            journal.append(&mut batch, records);
        }
        self.connection.submit(batch)
    }

    /// Fails if the connection, and with it the lock, has been lost.
    pub fn poll(&mut self) -> Result<()> {
        self.connection.poll()?;
        let collected = self.journal.as_mut().map_or(Ok(()), |journal| journal.collect(&mut self.connection));
        collected.inspect_err(|failure| self.connection.end(failure.clone()))
    }

    /// Whether the journal should be cut down to this many live records.
    pub(super) fn needs_rewrite(&self, live: usize) -> bool {
        self.journal.as_ref().is_some_and(|journal| {
            let slack = if live == 0 { 0 } else { SLACK };
            journal.records > 2 * live + slack || journal.pages() > MOST_PAGES || self.time_to_rewrite().is_zero()
        })
    }

    /// How much longer the broker will let us hold the journal's pages.
    pub(super) fn time_to_rewrite(&self) -> Duration {
        match &self.journal {
            Some(journal) if self.connection.dialect().limits_holding => {
                limits::HOLD_TIME.saturating_sub(journal.rewritten.elapsed())
            }
            _ => Duration::MAX,
        }
    }

    pub(super) fn rewrite(&mut self, records: impl Iterator<Item = String>) -> Result<()> {
        self.journal.as_mut().map_or(Ok(()), |journal| journal.rewrite(&mut self.connection, records))
    }
}

fn with_ledger_remedy(failure: Failure) -> Failure {
    if failure.scope == Scope::Standby {
        return failure;
    }
    failure.remedy(
        "the bridge must be able to create, write and read this queue, and nothing else may use it; \
         ledger-queue names another, or none",
    )
}
