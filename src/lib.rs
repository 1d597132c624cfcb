//! Moves mail into message queues, and queue messages out as mail, through any STOMP broker.

pub mod cli;

pub mod daemon;

#[cfg(feature = "gateway")]
pub mod gateway;

pub mod bridge;

pub mod transform;

pub mod config;

pub mod schedule;

pub mod mail;

pub mod mime;

pub mod broker;

pub mod net;

pub mod failure;
pub mod id;
pub mod limits;
pub mod stop;
pub mod usage;
