//! The automatic reply to a message that has been mailed.

use std::borrow::Cow;

use jiff::Timestamp;

use super::properties;
use crate::broker::{Body, Destination, Message};
use crate::config::Response;
use crate::transform::Decoding;

pub fn write(
    settings: &Response,
    decoding: &Decoding,
    request: &Message,
    message_id: &str,
) -> Option<(Destination, Message)> {
    let destination = request.reply_to.clone().filter(|_| !settings.ignore_reply_to)?;
    let value = |placeholder: &str| match placeholder {
        "payload" => Some(decoding.text(request).unwrap_or_default()),
        "message-id" => Some(message_id.into()),
        "now" => Some(format!("{:.3}", Timestamp::now()).into()),
        _ => placeholder.strip_prefix("property:").map(|name| properties::get(request, name).unwrap_or_default()),
    };
    let mut reply = Message {
        body: Body::Text(settings.body.as_deref().map_or(message_id.to_owned(), |body| fill(body, value))),
        persistent: settings.persistent,
        priority: settings.priority,
        correlation_id: request.correlation_id.clone().or_else(|| request.id.clone()),
        ..Message::default()
    };
    reply.set_property("mailMessageId", message_id);
    for (name, template) in &settings.properties {
        let mut text = fill(template, value);
        properties::cut(&mut text, crate::limits::PROPERTY_BYTES);
        properties::set(&mut reply, name, text);
    }
    Some((destination, reply))
}

/// Replaces each known `#[placeholder]`. What is put in is not searched again.
fn fill<'a>(template: &str, value: impl Fn(&str) -> Option<Cow<'a, str>>) -> String {
    let mut pieces = template.split("#[");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once(']').and_then(|(name, rest)| Some((value(name)?, rest))) {
            Some((value, rest)) => text.extend([&value, rest]),
            None => text.extend(["#[", piece]),
        }
    }
    text
}
