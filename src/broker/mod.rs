//! Messages, and the brokers that carry them. Nothing here knows of mail.

#[doc(hidden)]
mod interface;
mod message;
#[doc(hidden)]
mod options;
#[doc(hidden)]
pub mod stomp;

#[doc(hidden)]
pub use interface::{
    Backlog, Broker, Consumer, Delivery, History, LedgerStore, Publisher, Source, Tag, Ticket, Unread,
};
#[doc(hidden)]
pub use message::Property;
pub use message::{Body, Destination, Message};
#[doc(hidden)]
pub use options::BrokerOptions;
