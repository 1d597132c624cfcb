//! The protocol's formats, as pure functions of bytes. An `Err` says why the input was refused and never quotes it,
//! since it may hold a password.

mod call;
mod format;
mod letter;
mod message_id;
pub mod qos;
mod script;
mod xbf;
mod xml;

pub use call::{Call, Code, Exception, Kind, Unit};
pub use format::{Encoding, Format, Style};
pub use letter::{Letter, Received};
pub use message_id::MessageId;
pub use script::XmlScript;
pub use xbf::Xbf;
pub use xml::escape;

#[cfg(test)]
mod tests;
