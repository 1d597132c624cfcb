//! The messages that tell a program what has become of its mail.

use super::Settings;
use super::jobs::Job;
use super::pending::{Purpose, Send};
use crate::broker::{Body, Destination, Message};
use crate::config::properties::{DIAGNOSTIC, MESSAGE_ID, OUTCOME, RECIPIENTS, STATUS};
use crate::delivery::records;
use crate::failure::{Failure, Result, Scope};
use crate::limits;
use crate::mail::Refusal;

/// The tokens of the bridges that have written an outcome and its request, if that was an outcome too.
const AUTHORS: &str = "mailbridgeOutcomeOf";

/// What some recipients have in common.
struct Outcome<'a> {
    word: &'static str,
    recipients: Vec<&'a str>,
    status: Option<String>,
    diagnostic: String,
}

/// `reply` is the relay's, such as `250 2.0.0 Ok`.
pub fn sent(settings: &Settings, job: &Job, accepted: &[String], reply: &str) -> Vec<Send> {
    let Some(queue) = queue_for(settings, job) else { return Vec::new() };
    let is_status = |word: &&str| word.starts_with("2.") && word.split('.').all(|part| part.parse::<u16>().is_ok());
    let status = Some(reply.split(' ').nth(1).filter(is_status).unwrap_or("2.0.0").to_owned());
    let recipients = accepted.iter().map(String::as_str).collect();
    Outcome { word: "sent", recipients, status, diagnostic: reply.to_owned() }.sends(queue, &settings.token, job)
}

/// One outcome for each run of recipients who were refused in the same words.
pub fn refused(settings: &Settings, job: &Job, word: &'static str, refusals: &[&Refusal]) -> Vec<Send> {
    let Some(queue) = queue_for(settings, job) else { return Vec::new() };
    let outcome = |alike: &[&Refusal]| {
        let (status, diagnostic) = (alike[0].status(), alike[0].diagnostic());
        Outcome { word, recipients: job.recipients_of(alike), status, diagnostic }.sends(queue, &settings.token, job)
    };
    refusals.chunk_by(|one, other| one.failure == other.failure).flat_map(outcome).collect()
}

/// The way from a retry queue to its own, for an outcome that had to wait.
pub fn unpark(settings: &Settings, message: Message) -> Vec<Send> {
    let Some(destination) = settings.outcome_queue.clone() else {
        log::warn!("an outcome that was waiting is discarded, as the bridge no longer has an outcome-queue");
        return Vec::new();
    };
    vec![Send { destination, message, purpose: Purpose::Outcome }]
}

/// An outcome has its request's recipients, who would be mailed without end if it came back to the source.
pub fn refuse_own(settings: &Settings, message: &Message) -> Result<()> {
    if message.property(AUTHORS).is_some_and(|tokens| tokens.split(' ').any(|token| token == settings.token)) {
        let failure = Failure::new(Scope::Protected, "taking the message", "it is an outcome of this bridge");
        return Err(failure.remedy("choose an outcome-queue that does not lead to the source"));
    }
    Ok(())
}

fn queue_for<'a>(settings: &'a Settings, job: &Job) -> Option<&'a Destination> {
    settings.outcome_queue.as_ref().filter(|_| refuse_own(settings, &job.message).is_ok())
}

impl Outcome<'_> {
    fn sends(self, queue: &Destination, token: &str, job: &Job) -> Vec<Send> {
        let request = &job.message;
        let is_copied = |name: &str| {
            !records::is_reserved(name) && ![OUTCOME, RECIPIENTS, STATUS, DIAGNOSTIC, MESSAGE_ID].contains(&name)
        };
        let ours = [
            (OUTCOME, Some(self.word.to_owned())),
            (STATUS, self.status),
            (DIAGNOSTIC, Some(format!("{:.*}", limits::PROPERTY_BYTES / 4, self.diagnostic))),
            (AUTHORS, Some(Vec::from_iter(request.property(AUTHORS).into_iter().chain([token])).join(" "))),
            (MESSAGE_ID, job.message_id.clone()),
        ];
        let own = request.properties.iter().filter(|(name, _)| is_copied(name)).cloned();
        let message = Message {
            properties: own.chain(ours.into_iter().filter_map(|(name, it)| Some((name.to_owned(), it?)))).collect(),
            correlation_id: request.correlation_id.clone().or_else(|| request.id.clone()),
            ..Message::new(Body::Text(self.word.to_owned()))
        };
        let messages = match self.recipients.is_empty() {
            true => vec![message],
            false => records::with_lists(&message, RECIPIENTS, &self.recipients),
        };
        Vec::from_iter(messages.into_iter().map(|message| Send {
            destination: queue.clone(),
            message,
            purpose: Purpose::Outcome,
        }))
    }
}
