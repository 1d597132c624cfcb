//! An outbound bridge: the outbound loop, with a composer writing each mail for those who may and should get it.

use std::sync::Arc;

use super::Worker;
use super::content::Composer;
use super::names::{self, OutboundNames};
use crate::broker::stomp::Stomp;
use crate::broker::{BrokerOptions, Destination, Message, Source};
use crate::config::{Outbound, Transformer};
use crate::delivery::outbound::{self, Author, Pace, Settings, Written};
use crate::delivery::records;
use crate::failure::{Failure, Result, Scope, catch_panic};
use crate::limits;
use crate::mail::{Refusal, Relay, Smtp, SmtpOptions};
use crate::pieces::Shared;
use crate::stop::Stop;
use crate::transform::Registry;

struct Bridge<'a> {
    settings: &'a Outbound,
    token: &'a str,
    registry: &'a Registry,
    stop: &'a Stop,
    /// Missing before the first message and after a panic.
    composer: Option<Composer>,
}

pub fn workers(name: &str, settings: &Outbound, broker: &BrokerOptions, registry: &Registry) -> Vec<Worker> {
    let delivery = delivery_settings(name, settings, broker);
    let subscribing = Arc::default();
    let worker = |_| -> Worker {
        let subscribing = Arc::clone(&subscribing);
        let (settings, delivery, broker, registry) =
            (settings.clone(), delivery.clone(), broker.clone(), registry.clone());
        Box::new(move |worker| {
            let stop = &worker.stop;
            let mut stomp = Stomp::new(&broker, stop);
            stomp.subscribe_in_turn(Arc::clone(&subscribing));
            if delivery.source.is_non_durable() && settings.transformer == Transformer::Multipart {
                stomp.expect_objects();
            }
            let mut bridge =
                Bridge { settings: &settings, token: &delivery.token, registry: &registry, stop, composer: None };
            let relay =
                |options: &SmtpOptions| (options.to_string(), Box::new(Smtp::new(options, stop)) as Box<dyn Relay>);
            outbound::run(
                &delivery,
                &mut stomp,
                settings.relays.iter().map(relay).collect(),
                &mut bridge,
                worker.for_delivery(),
            )
        })
    };
    (0..settings.consumers).map(worker).collect()
}

fn delivery_settings(name: &str, settings: &Outbound, broker: &BrokerOptions) -> Settings {
    let OutboundNames { token, retry_queue, early_retry_queue, durable } = OutboundNames::new(name, settings, broker);
    Settings {
        name: name.to_owned(),
        token,
        source: Source {
            selector: settings.selector.clone(),
            durable_name: durable,
            most_bytes: Some(limits::BACKLOG_BYTES),
            largest_message: settings.max_message_size,
            dead_letters: true,
            ..Source::new(settings.source.clone())
        },
        early_retry_queue,
        retry_queue,
        error_queue: settings.error_queue.clone(),
        outcome_queue: settings.outcome_queue.clone(),
        error_policy: settings.error_policy,
        retry_interval: settings.retry_interval,
        pace: settings.max_rate.map(|rate| Arc::new(Pace::new(rate))),
        returned: Arc::default(),
        maillog: settings.maillog,
    }
}

impl Author for Bridge<'_> {
    fn write(&mut self, message: &Arc<Message>, id: &str) -> Result<Written> {
        let mut composer = match self.composer.take() {
            Some(composer) => composer,
            None => Composer::new(self.settings, self.token, self.registry, self.stop)?,
        };
        let mail = catch_panic(Scope::Protected, "transforming the message", || {
            Ok(composer.compose_shared(message, id, Shared::new(message)))
        })?;
        self.composer = Some(composer);
        let mut mail = mail?;
        let (recipients, mut barred) = (&mut mail.submission.recipients, Vec::new());
        if let Some(mut owed) = records::owed_recipients(message) {
            recipients.retain(|recipient| owed.extract_if(.., |owed| owed.eq_ignore_ascii_case(recipient)).count() > 0);
            // The address may have been corrected, and then somebody else is owed the mail.
            let remedy = "`requeue --all-recipients` sends the mail to all of them";
            barred.extend(
                owed.iter().map(|owed| misaddressed(owed, "is in errorRecipients, but is no recipient", remedy)),
            );
        }
        let allowed = self.settings.allowed_recipients.as_ref();
        let others =
            recipients.extract_if(.., |recipient| allowed.is_some_and(|allowed| !allowed.0.is_match(recipient)));
        barred.extend(others.map(|recipient| misaddressed(&recipient, "is not allowed", "see allowed-recipients")));
        Ok(Written { submission: mail.submission, message_id: mail.message_id, subject: mail.subject, barred })
    }

    fn reply(&self, message: &Message, message_id: &str) -> Option<(Destination, Message)> {
        let (destination, reply) = self.composer.as_ref()?.response(message, message_id)?;
        if names::is_ours(&destination) {
            log::warn!("not replying to {destination}, which is ours");
            return None;
        }
        Some((destination, reply))
    }

    fn is_quick(&self) -> bool {
        self.settings.transformer.is_built_in()
    }
}

fn misaddressed(recipient: &str, flaw: &str, remedy: &str) -> Refusal {
    let failure = Failure::new(Scope::Protected, "addressing the mail", format!("{recipient} {flaw}")).remedy(remedy);
    Refusal { recipient: recipient.to_owned(), failure, code: None }
}
