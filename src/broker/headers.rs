//! A message as one broker's frame, and back.

use std::borrow::Cow;

use super::dialect::{Addressing, Dialect, Expiry, TextMark};
use super::frame::{Frame, Wire};
use super::message::{Body, Destination, Message};
use crate::id::now_millis;
use crate::limits;

const OBJECT: &str = "jms-object-xml";
const MAP: &str = "jms-map-xml";

/// Whether some broker would take a property of this name as an order, or sets it itself.
pub fn is_control_header(name: &str) -> bool {
    let prefixes =
        ["_AMQ", "__AMQ", "AMQ_SCHEDULED_", "activemq.", "x-queue-", "x-max-", "x-dead-letter-", "x-stream-"];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
        || matches!(
            name,
            "" | "destination"
                | "destination-type"
                | "original-destination"
                | "subscription"
                | "message-id"
                | "ack"
                | "receipt"
                | "transaction"
                | "content-length"
                | "content-type"
                | "persistent"
                | "priority"
                | "expires"
                | "expiration"
                | "timestamp"
                | "correlation-id"
                | "reply-to"
                | "type"
                | "redelivered"
                | "transformation"
                | "transformation-error"
                | "amq-msg-type"
                | "browser"
                | "durable"
                | "auto-delete"
                | "exclusive"
                | "user-id"
                | "x-message-ttl"
                | "x-expires"
                | "x-overflow"
                | "x-delivery-count"
                | "CC"
                | "BCC"
                | "JMSXUserID"
                | "JMSXDeliveryCount"
                | "scheduledJobId"
        )
}

/// Writes `destination`. `type_header` is where Artemis wants the routing type in this kind of frame.
pub(super) fn write_destination(wire: &mut Wire, dialect: &Dialect, type_header: &str, destination: &Destination) {
    wire.header("destination", &address(dialect, destination));
    if dialect.addressing == Addressing::RoutingType && !destination.name().starts_with('/') {
        wire.header(type_header, if matches!(destination, Destination::Queue(_)) { "ANYCAST" } else { "MULTICAST" });
    }
}

/// Writes the rest of a SEND frame.
pub(super) fn write_message(wire: &mut Wire, dialect: &Dialect, message: Message) {
    wire.header("persistent", if message.persistent { "true" } else { "false" });
    if let Some(priority) = message.priority {
        wire.number("priority", priority);
    }
    match (message.expires, dialect.expiry) {
        (Some(at), Expiry::Instant) => _ = wire.number("expires", at),
        (Some(at), Expiry::Lifetime) => _ = wire.number("expiration", at.saturating_sub(now_millis()).max(1)),
        (None, _) => {}
    }
    let reply_to = message.reply_to.as_ref().map(|destination| address(dialect, destination));
    let optional = [
        ("content-type", message.content_type.as_deref()),
        ("correlation-id", message.correlation_id.as_deref()),
        ("reply-to", reply_to.as_deref()),
        ("type", message.kind.as_deref()),
    ];
    let own = message.properties.iter().filter(|(name, _)| !is_control_header(name));
    let given = optional.into_iter().filter_map(|(name, value)| Some((name, value?)));
    for (name, value) in given.chain(own.map(|(name, value)| (name.as_str(), value.as_str()))) {
        wire.header(name, value);
    }
    write_body(wire, dialect, message.body);
}

/// The message in a MESSAGE frame, or why it cannot be read whole.
pub(super) fn read_message(dialect: &Dialect, mut frame: Frame) -> Result<Message, String> {
    let body = read_body(dialect, &mut frame)?;
    let mut message = Message { body, ..Message::default() };
    for (name, value) in frame.headers {
        let number = || value.parse::<i64>().ok().filter(|&number| number > 0);
        match name.as_str() {
            "content-type" => _ = message.content_type.get_or_insert(value),
            "correlation-id" => message.correlation_id = Some(value),
            "type" => message.kind = Some(value),
            "reply-to" => message.reply_to = Some(destination_of(value)),
            "persistent" => message.persistent = value == "true",
            "priority" => message.priority = value.parse().ok().map(|priority: u8| priority.min(9)),
            "message-id" if dialect.stable_ids => message.id = Some(value),
            "expires" if dialect.expiry == Expiry::Instant => message.expires = number(),
            "expiration" if dialect.expiry == Expiry::Lifetime => {
                message.expires = number().map(|lifetime| lifetime.saturating_add(now_millis()));
            }
            // AMQP counts seconds.
            "timestamp" if dialect.expiry == Expiry::Lifetime => {
                message.timestamp = number().map(|at| at.saturating_mul(1000))
            }
            "timestamp" => message.timestamp = number(),
            _ if is_control_header(&name) => {}
            _ => message.properties.push((name, value)),
        }
    }
    Ok(message)
}

fn address<'a>(dialect: &Dialect, destination: &'a Destination) -> Cow<'a, str> {
    match destination {
        _ if destination.name().starts_with('/') || dialect.addressing == Addressing::RoutingType => {
            destination.name().into()
        }
        Destination::Queue(name) => ["/queue/", name].concat().into(),
        Destination::Topic(name) => ["/topic/", name].concat().into(),
    }
}

fn destination_of(address: String) -> Destination {
    match (address.strip_prefix("/queue/"), address.strip_prefix("/topic/")) {
        (Some(name), _) => Destination::Queue(name.to_owned()),
        (_, Some(name)) => Destination::Topic(name.to_owned()),
        _ => Destination::Queue(address),
    }
}

fn write_body(wire: &mut Wire, dialect: &Dialect, body: Body) {
    let counted = match (&body, dialect.text) {
        (Body::Bytes(_), _) | (_, TextMark::None) => true,
        // With a length, ActiveMQ would skip the transformation. XML holds no NUL.
        (Body::Object(_) | Body::Map(_), _) => {
            wire.header("transformation", if matches!(body, Body::Object(_)) { OBJECT } else { MAP });
            false
        }
        (Body::Text(_) | Body::Empty, TextMark::TypeHeader) => {
            wire.header("amq-msg-type", "text");
            true
        }
        (Body::Text(_) | Body::Empty, TextMark::NoLength) => false,
    };
    let body = body.into_bytes();
    // An uncounted NUL would end the frame and make a command of the rest.
    if counted || memchr::memchr(0, &body).is_some() {
        wire.number("content-length", body.len());
    }
    wire.end_with(body);
}

fn read_body(dialect: &Dialect, frame: &mut Frame) -> Result<Body, String> {
    if frame.skipped {
        return Err(format!("it is larger than the limit of {} MiB", limits::FRAME_BYTES >> 20));
    }
    let bytes = std::mem::take(&mut frame.body);
    let transformation = frame.header("transformation").filter(|_| dialect.objects);
    let wrap = match (transformation, frame.header("content-length")) {
        (Some(OBJECT), _) => Body::Object,
        (Some(MAP), _) => Body::Map,
        _ if bytes.is_empty() => return Ok(Body::Empty),
        (Some(_), _) | (None, None) => Body::Text,
        (None, Some(_)) => return Ok(Body::Bytes(bytes)),
    };
    Ok(String::from_utf8(bytes).map_or_else(|error| Body::Bytes(error.into_bytes()), wrap))
}
