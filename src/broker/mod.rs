//! Messages, and STOMP brokers to carry them. Nothing here knows of mail.

mod message;
mod options;

pub use message::{Body, Destination, Message};
pub use options::BrokerOptions;
