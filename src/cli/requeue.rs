//! `requeue`: from an error queue back to the bridge that failed.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use lexopt::prelude::*;

use super::reader::{self, Reader, WINDOW};
use super::{Exit, Outcome, Parser, load, need_file, remark, report, unexpected};
use crate::bridge::names::OutboundNames;
use crate::bridge::records::{self, ERROR_BRIDGE, ERROR_TIME};
use crate::broker::{Batch, Destination, Message, Subscription};
use crate::config::{Bridge, Config, Role};
use crate::failure::Result;
use crate::transform::Registry;
use crate::{id, limits};

/// The way back for one bridge's entries.
struct Route {
    error_queue: Destination,
    back: Destination,
    moved: usize,
}

struct Run {
    /// By the bridge's name.
    routes: BTreeMap<String, Route>,
    /// How many more entries may be moved.
    allowance: usize,
    began: Timestamp,
    stamp: String,
    /// The other bridges whose entries were met.
    others: BTreeSet<String>,
}

/// Stays on a message that fails again, and so tells that it has had its turn, whatever the daemon's clock says.
const STAMP: &str = "mailbridgeRequeue";

pub fn main(parser: &mut Parser, registry: &Registry) -> Outcome {
    let (mut words, mut allowance) = (Vec::new(), usize::MAX);
    while let Some(argument) = parser.next()? {
        match argument {
            Long("count") => allowance = parser.value()?.parse::<NonZeroUsize>()?.get(),
            Value(word) if words.len() < 2 => words.push(word),
            other => return Err(unexpected(other)),
        }
    }
    let config = load(&need_file(words.pop().map(Into::into))?, registry)?;
    let routes = routes(&config, words.pop().map(|name| name.string()).transpose()?)?;
    let mut queues: Vec<Destination> = routes.values().map(|route| route.error_queue.clone()).collect();
    queues.sort_by(|one, other| one.name().cmp(other.name()));
    queues.dedup();

    let stamp = format!("{:x}", id::unique() as u64);
    let mut run = Run { routes, allowance, began: Timestamp::now(), stamp, others: BTreeSet::new() };
    let stop = reader::stop_on_signal()?;
    let empty = |queue: &Destination| {
        reader::read(&config.broker, &Subscription::new(queue.clone(), WINDOW), &stop, |reader| {
            Ok(run.pass(reader, queue)?)
        })
    };
    let outcomes: Vec<Outcome> = queues.iter().take_while(|_| !stop.is_requested()).map(empty).collect();
    for (name, Route { error_queue, back, moved }) in &run.routes {
        report(format!("outbound/{name}: {moved} moved from {error_queue} to {back}"))?;
    }
    if !run.others.is_empty() {
        remark(format!("entries stay whose {ERROR_BRIDGE} is one of {:?}", run.others));
    }
    if stop.is_requested() {
        return Err(Exit::Failed("interrupted; the rest stays where it is".to_owned()));
    }
    outcomes.into_iter().collect()
}

fn routes(config: &Config, name: Option<String>) -> Outcome<BTreeMap<String, Route>> {
    let find = |name: String| config.find(&format!("outbound/{name}")).or_else(|_| config.find(&name));
    let named = name.map(find).transpose().map_err(Exit::Wrong)?;
    let route = |bridge: &Bridge| {
        let Role::Outbound(settings) = &bridge.role else { return None };
        let back = match settings.source {
            Destination::Queue(_) => settings.source.clone(),
            // The topic's other subscribers have had the message.
            Destination::Topic(_) => OutboundNames::new(&bridge.name, settings, &config.broker).retry_queue,
        };
        Some((bridge.name.clone(), Route { error_queue: settings.error_queue.clone(), back, moved: 0 }))
    };
    let chosen = config.bridges.iter().filter(|&bridge| named.is_none_or(|named| named == bridge));
    let routes: BTreeMap<_, _> = chosen.filter_map(route).collect();
    if routes.is_empty() {
        return Err(Exit::Wrong("only an outbound bridge has an error queue; `reload` retries flagged mails".into()));
    }
    Ok(routes)
}

impl Run {
    /// Goes on until no more entries come that were there when the run began.
    fn pass(&mut self, reader: &mut Reader<'_>, queue: &Destination) -> Result<()> {
        let (mut batch, mut bridges) = (reader.connection.batch(), Vec::new());
        let mut last_old = Instant::now();
        while self.allowance > 0 {
            let patience = if batch.is_empty() { limits::DRAINED_AFTER } else { Duration::ZERO };
            let entry = if batch.bytes() < limits::BATCH_BYTES { reader.next(patience)? } else { None };
            let Some((message, ack)) = entry else {
                if batch.is_empty() {
                    break;
                }
                let full = std::mem::replace(&mut batch, reader.connection.batch());
                self.commit(reader, full, std::mem::take(&mut bridges))?;
                last_old = Instant::now();
                continue;
            };
            if self.is_new(&message) {
                if last_old.elapsed() > limits::DRAINED_AFTER {
                    break;
                }
                reader.leave()?;
                continue;
            }
            last_old = Instant::now();
            let bridge = message.property(ERROR_BRIDGE).unwrap_or_default().to_owned();
            let Some(route) = self.routes.get(&bridge).filter(|route| route.error_queue == *queue) else {
                self.others.insert(bridge);
                reader.leave()?;
                continue;
            };
            let mut copy = records::requeued(message);
            copy.set_property(STAMP, &self.stamp);
            batch.send(&route.back, copy);
            batch.acknowledge(ack);
            bridges.push(bridge);
            self.allowance -= 1;
        }
        self.commit(reader, batch, bridges)
    }

    /// A batch acknowledges its entries only once the broker has their copies.
    fn commit(&mut self, reader: &mut Reader<'_>, batch: Batch, bridges: Vec<String>) -> Result<()> {
        let ticket = reader.connection.submit(batch);
        reader.connection.confirm(ticket)?;
        for bridge in bridges {
            self.routes.entry(bridge).and_modify(|route| route.moved += 1);
        }
        Ok(())
    }

    fn is_new(&self, entry: &Message) -> bool {
        let time = entry.property(ERROR_TIME).and_then(|time| time.parse::<Timestamp>().ok());
        entry.property(STAMP) == Some(&self.stamp)
            || time.is_some_and(|time| self.began < time && time <= Timestamp::now())
    }
}
