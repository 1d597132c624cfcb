//! What mails and messages contain, through the real servers.

mod corpus;
mod filters;
mod large;
mod shapes;
mod transformers;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::support::*;

fn parts_of(frame: &Frame) -> Vec<Value> {
    serde_json::from_slice(&frame.body).unwrap()
}

/// The bytes of an entry that is not a body.
fn bytes_of(part: &Value) -> Option<Vec<u8>> {
    (part["encoding"] == "base64").then(|| BASE64_STANDARD.decode(part["content"].as_str().unwrap()).unwrap())
}

/// The decoded leaves of a mail, as a parser other than ours finds them.
fn leaves_of(mail: &Stored) -> Vec<Vec<u8>> {
    let parsed = mail.parsed();
    parsed.parts().filter(|part| part.subparts.is_empty()).map(|part| part.get_body_raw().unwrap()).collect()
}

fn translation(tag: &str, header: &str, property: &str) -> Element {
    Element::new(tag).set("name", property).set("mail-header", header).set("message-property", property)
}
