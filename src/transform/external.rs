//! Transformers outside the process: the JSON that `exec:` and HTTP share, and whose fault a failure is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::json::{self, Object};
use super::omitted::{OMITTED, Omitted};
use super::{Decoding, InboundTransformer, OutboundTransformer, Outgoing};
use crate::broker::{Body, Message};
use crate::failure::{Failure, Result, Scope};
use crate::limits;
use crate::mime::{Address, Content, Draft, Mail, into_bytes, push_base64};
use crate::pieces::{Pieces, Shared};
use crate::stop::Stop;

const INBOUND_PROBE: &str = r#"{"probe":true,"headers":{"from":"probe@mailbridge.invalid","to":"probe@mailbridge.invalid","subject":"probe"},"parts":[{"content-type":"text/plain","content":"probe"}]}"#;
const OUTBOUND_PROBE: &str = r#"{"probe":true,"content-type":"text/plain","content":"probe","properties":{}}"#;

/// A way to ask a transformer.
pub trait Channel: Send {
    /// What is under way, for a failure. It holds no secret.
    fn step(&self) -> &str;

    /// Sends one line of JSON and gives the answer. `Scope::Protected` means that the request may be at fault.
    fn exchange(&mut self, request: &Arc<Pieces>) -> Result<String>;

    /// Forgets a peer that has failed.
    fn reset(&mut self) {}
}

pub struct External<C> {
    channel: C,
    decoding: Decoding,
}

impl<C: Channel> External<C> {
    pub fn new(channel: C) -> Self {
        Self { channel, decoding: Decoding::default() }
    }

    pub fn decoding(self, decoding: Decoding) -> Self {
        Self { decoding, ..self }
    }

    /// Closes the request's object and sends it.
    /// A crash, a hang or garbage is charged to the mail only if it happens twice, with a probe answered in between.
    fn ask<T>(&mut self, mut request: Pieces, probe: &str, read: fn(&[Object]) -> Read<T>) -> Result<T> {
        request.push_str("}\n");
        let request = Arc::new(request);
        let failure = match self.ask_once(&request, read) {
            Err(failure) if failure.scope == Scope::Protected => failure,
            answered => return answered,
        };
        log::debug!("{failure}; probing the transformer");
        match self.ask_once(&Arc::new(format!("{probe}\n").into_bytes().into()), read) {
            Err(probed @ Failure { scope: Scope::Bridge | Scope::Protected, .. }) => {
                Err(Failure { scope: Scope::Bridge, ..if probed.is_throttling() { probed } else { failure } })
            }
            _ => {
                // A child that exits after each answer must not be taken for one that this request kills.
                self.channel.reset();
                self.ask_once(&request, read).map_err(|failure| match failure.scope {
                    Scope::Protected => failure.remedy("it answers other requests, so mend it for this one"),
                    _ => failure,
                })
            }
        }
    }

    fn ask_once<T>(&mut self, request: &Arc<Pieces>, read: fn(&[Object]) -> Read<T>) -> Result<T> {
        let result = self.channel.exchange(request).and_then(|answer| {
            let step = self.channel.step();
            let garbage = |cause| Failure::new(Scope::Protected, step, format!("its answer is not valid: {cause}"));
            let answers = read_objects(&answer).map_err(garbage)?;
            let mut errors = answers.iter().filter_map(|answer| Some((answer, answer.label("error").transpose()?)));
            let Some((answer, error)) = errors.next() else { return read(&answers).map_err(garbage) };
            let error = error.map_err(garbage)?;
            let scope = if answer.raw("temporary") == Some("true") { Scope::Deferred } else { Scope::Message };
            Err(Failure::new(scope, step, excerpt(&error)))
        });
        if let Err(Failure { scope: Scope::Bridge | Scope::Protected, .. }) = result {
            self.channel.reset();
        }
        result
    }
}

impl<C: Channel> InboundTransformer for External<C> {
    fn transform(&mut self, mail: &Mail<'_>) -> Result<Message> {
        let several = |_| Failure::new(Scope::Protected, "transforming the mail", "only one message can be taken here");
        <[Message; 1]>::try_from(self.transform_all(mail)?).map(|[only]| only).map_err(several)
    }

    fn transform_all(&mut self, mail: &Mail<'_>) -> Result<Vec<Message>> {
        let mut headers = BTreeMap::<String, Vec<_>>::new();
        for (name, value) in mail.headers().iter() {
            headers.entry(name.to_ascii_lowercase()).or_default().push(value);
        }
        let mut request = mail.shared.output(mail.raw().len() + 1024);
        request.push_str(r#"{"headers":{"#);
        for (name, values) in &headers {
            let separator = if Address::is_header(name) { ", " } else { "\n" };
            json::write_member(name, &values.join(separator), &mut request);
        }
        json::close(b'}', &mut request);
        request.push_str(r#","parts":"#);
        let mut omitted = Omitted::by_flaws(mail);
        omitted.charset |= !json::write_parts(mail, &mut request);
        let mut messages =
            self.ask(request, INBOUND_PROBE, |answers| answers.iter().map(read_message).collect::<Read<Vec<_>>>())?;
        // What the transformer leaves out is its own choice, but it never saw the bytes behind a guess of ours.
        messages.iter_mut().for_each(|message| message.remove_property(OMITTED));
        Ok(messages.into_iter().map(|message| omitted.mark(message)).collect())
    }
}

impl<C: Channel> OutboundTransformer for External<C> {
    fn transform<'a>(&mut self, message: &'a Message) -> Result<Outgoing<'a>> {
        self.transform_shared(message, &Shared::default())
    }

    fn transform_shared<'a>(&mut self, message: &'a Message, shared: &Shared) -> Result<Outgoing<'a>> {
        let part = self.decoding.part(message);
        let mut request = shared.output(message.body.as_bytes().len() + 1024);
        request.push_str("{");
        match message.body {
            Body::Object(_) => json::write_member("content-type", "application/x-jms-object+xml", &mut request),
            Body::Map(_) => json::write_member("content-type", "application/x-jms-map+xml", &mut request),
            _ => json::write_member("content-type", &part.content_type, &mut request),
        }
        if let Content::Text(text) = part.content {
            let mut content = shared.output(0);
            content.push(into_bytes(text));
            json::write_text("content", &content, &mut request);
        } else {
            request.push_str(r#""encoding":"base64","content":""#);
            push_base64(message.body.as_bytes().into(), &mut request);
            request.push_str("\",");
        }
        request.push_str(r#""properties":{"#);
        message.properties.iter().for_each(|(name, value)| json::write_member(name, value, &mut request));
        message.correlation_id.iter().for_each(|id| json::write_member("JMSCorrelationID", id, &mut request));
        message.kind.iter().for_each(|kind| json::write_member("JMSType", kind, &mut request));
        json::close(b'}', &mut request);
        self.ask(request, OUTBOUND_PROBE, read_draft).map(Outgoing::Draft)
    }
}

/// Fails when a wait for an answer must end.
pub fn check_patience(step: &str, asked: Instant, stop: &Stop) -> Result<()> {
    if stop.is_requested() && asked.elapsed() >= limits::TRANSFORM_STOP_GRACE {
        return Err(Failure::bridge(step, "the bridge is stopping"));
    }
    if asked.elapsed() >= limits::TRANSFORM_TIMEOUT {
        let cause = format!("no answer within {} seconds", limits::TRANSFORM_TIMEOUT.as_secs());
        return Err(Failure::new(Scope::Protected, step, cause));
    }
    Ok(())
}

/// As much of a transformer's own words as suits a log line.
pub fn excerpt(text: &str) -> String {
    text.trim().chars().take(500).collect()
}

type Read<T> = std::result::Result<T, String>;

/// One object, or an array of them.
fn read_objects(answer: &str) -> Read<Vec<Object<'_>>> {
    let entries = if answer.trim_start().starts_with('[') { json::read_array(answer)? } else { vec![answer] };
    // With no message at all, the mail would vanish.
    if !(1..=limits::MIME_PARTS).contains(&entries.len()) {
        return Err(format!("an array must have from 1 to {} entries", limits::MIME_PARTS));
    }
    entries.into_iter().map(Object::parse).collect()
}

fn read_message(answer: &Object) -> Read<Message> {
    // Otherwise any endpoint that says `{}` would turn every mail into an empty message.
    answer.raw("content").ok_or("it has neither \"content\" nor \"error\"")?;
    let body = match answer.content()? {
        None => Body::Empty,
        Some(Content::Text(text)) => Body::Text(text.into_owned()),
        Some(binary) => Body::Bytes(binary.bytes().map_err(|failure| failure.cause)?.into_owned()),
    };
    let content_type = answer.label("content-type")?;
    Ok(Message { content_type, properties: answer.pairs("properties")?, ..Message::new(body) })
}

fn read_draft(answers: &[Object]) -> Read<Draft<'static>> {
    let [answer] = answers else { return Err("one message cannot become several mails".to_owned()) };
    let parts = json::read_parts(answer.raw("parts").ok_or("it has neither \"parts\" nor \"error\"")?)?;
    Ok(Draft { headers: answer.pairs("headers")?, parts: json::into_owned(parts) })
}
