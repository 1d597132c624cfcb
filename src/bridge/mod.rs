//! The loops that move mail, and the rules that keep it from being lost.

mod backoff;
pub mod content;
mod inbound;
pub mod intake;
pub mod names;
mod outbound;
pub mod policy;
pub mod records;
mod seat;

use std::sync::Arc;

pub use seat::Seat;

use crate::broker::BrokerOptions;
use crate::config::{Inbound, Outbound};
use crate::failure::Result;
use crate::transform::Registry;

/// The whole life of one thread. It ends on a stop, or under `--once` when it is done or has failed.
pub type Worker = Box<dyn FnOnce(&Seat) -> Result<()> + Send>;

pub fn inbound_workers(name: &str, settings: &Inbound, broker: &BrokerOptions, registry: &Registry) -> Vec<Worker> {
    let (name, settings, broker, registry) = (name.to_owned(), settings.clone(), broker.clone(), registry.clone());
    vec![Box::new(move |seat| inbound::run(&name, &settings, &broker, &registry, seat))]
}

pub fn outbound_workers(name: &str, settings: &Outbound, broker: &BrokerOptions, registry: &Registry) -> Vec<Worker> {
    let shared = Arc::new(outbound::Shared::new(name, settings, broker, registry));
    let worker = |_| -> Worker {
        let shared = Arc::clone(&shared);
        Box::new(move |seat| outbound::run(&shared, seat))
    };
    (0..settings.consumers).map(worker).collect()
}
