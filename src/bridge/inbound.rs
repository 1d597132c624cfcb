//! An inbound bridge: the mailbox loop, with filters and a transformer deciding what each mail becomes.

use std::sync::Arc;

use super::content::{Sorted, Sorter};
use super::names::IntakeNames;
use super::{Worker, WorkerContext};
use crate::broker::stomp::{LedgerOptions, Producer, Stomp};
use crate::broker::{BrokerOptions, Message};
use crate::config::{Inbound, Intake, MultipartFormat};
use crate::delivery::inbound::{self, Handled, Handler, Peers, Settings};
use crate::delivery::records;
use crate::failure::{Failure, Result, Scope, catch_panic};
use crate::id::now_millis;
use crate::limits;
use crate::mail::{self, Disposal, Mailbox, MailboxOptions};
use crate::pieces::Shared;
use crate::stop::Stop;
use crate::transform::{Registry, whole_mail};

/// What the inbound loop needs to read a mailbox, for a bridge or a gateway.
pub struct MailboxLoop<'a> {
    pub settings: &'a Intake,
    pub names: &'a IntakeNames,
    pub broker: &'a BrokerOptions,
    pub maillog: bool,
    /// Whether a repeat of a mail becomes the same messages, and nothing else is sent.
    pub is_keyed: bool,
}

struct Servers<'a> {
    stomp: Stomp,
    ledger: LedgerOptions,
    mailbox: &'a MailboxOptions,
    stop: &'a Stop,
}

struct Bridge<'a> {
    name: &'a str,
    settings: &'a Inbound,
    registry: &'a Registry,
    stop: &'a Stop,
    token: &'a str,
    sorter: Option<Sorter>,
    /// A sorter that has is made anew.
    has_panicked: bool,
    /// For mails that were published before a crash.
    forecaster: Option<Sorter>,
}

pub fn workers(name: &str, settings: &Inbound, broker: &BrokerOptions, registry: &Registry) -> Vec<Worker> {
    let (name, settings, broker, registry) = (name.to_owned(), settings.clone(), broker.clone(), registry.clone());
    vec![Box::new(move |worker| {
        let (name, settings, broker, registry, stop) = (&name, &settings, &broker, &registry, &worker.stop);
        let names = &IntakeNames::new(&settings.intake, &settings.target, broker);
        let mut bridge = Bridge {
            name,
            settings,
            registry,
            stop,
            token: &names.token,
            sorter: None,
            has_panicked: false,
            forecaster: None,
        };
        MailboxLoop { settings: &settings.intake, names, broker, maillog: settings.maillog, is_keyed: true }
            .run(&mut bridge, worker)
    })]
}

impl MailboxLoop<'_> {
    pub fn run(self, handler: &mut dyn Handler<Producer>, worker: &WorkerContext) -> Result<()> {
        let Self { settings, names, broker, maillog, is_keyed } = self;
        let flow_gauge = settings.respect_flow_control.then(|| worker.control.gauge.clone());
        let mut servers = Servers {
            stomp: Stomp::new(broker, &worker.stop),
            ledger: LedgerOptions { queue: names.ledger.clone(), lock: names.lock.clone(), is_keyed, flow_gauge },
            mailbox: &settings.mailbox,
            stop: &worker.stop,
        };
        let settings = Settings {
            token: names.token.clone(),
            owner: names.owner,
            interval: settings.interval,
            max_mails: settings.max_mails,
            max_size: settings.max_size,
            after_delivery: settings.after_delivery.clone(),
            after_partial_delivery: match (&settings.after_delivery, &settings.originals) {
                (Disposal::Delete, Some(folder)) => Disposal::Archive(folder.clone()),
                (disposal, _) => disposal.clone(),
            },
            error_policy: settings.error_policy,
            maillog,
        };
        inbound::run(&settings, &mut servers, handler, worker.for_delivery())
    }
}

impl Peers for Servers<'_> {
    type Store = Producer;

    fn store(&mut self) -> Result<(Producer, Option<Vec<String>>)> {
        self.stomp.ledger(&self.ledger)
    }

    fn mailbox(&mut self) -> Box<dyn Mailbox> {
        mail::open(self.mailbox, self.stop)
    }
}

impl Bridge<'_> {
    fn with_sorter<'s, T>(&'s mut self, work: impl FnOnce(&'s mut Sorter) -> T) -> Result<T> {
        self.sorter.take_if(|_| self.has_panicked);
        let sorter = match &mut self.sorter {
            Some(sorter) => sorter,
            missing => missing.insert(Sorter::new(self.settings, self.token, self.registry, self.stop)?),
        };
        let result = catch_panic(Scope::Protected, "transforming the mail", || Ok(work(sorter)));
        self.has_panicked = result.is_err();
        result
    }
}

impl Handler<Producer> for Bridge<'_> {
    fn connected(&mut self, store: &mut Producer, records: Vec<String>) -> Result<()> {
        if !records.is_empty() {
            let failure = Failure::bridge("reading the ledger", "it has records of a gateway or of a newer mailbridge");
            return Err(failure.remedy("upgrade mailbridge, or name another ledger-queue"));
        }
        if self.settings.multipart_format == MultipartFormat::JmsObject {
            store.require_objects()?;
        }
        self.with_sorter(|_| ())
    }

    fn handle<'a>(&'a mut self, _store: &mut Producer, raw: &'a Arc<Vec<u8>>, mail_id: &'a str) -> Result<Handled<'a>> {
        let (settings, name) = (self.settings, self.name);
        let shared = Shared::new(raw);
        if !settings.transformer.is_built_in() || settings.multipart_format == MultipartFormat::JmsObject {
            shared.claim("transforming the mail", || raw.len() * limits::UNSTREAMED_RATIO)?;
        }
        let sorted = self.with_sorter(|sorter| sorter.sort_shared(raw, &shared, mail_id))??;
        let is_incomplete = sorted.omitted().is_some();
        match sorted {
            Sorted::Deliver(target, messages) => {
                let sends = messages.into_iter().map(|(message, extra)| (target, message, extra)).collect();
                Ok(Handled { sends, is_incomplete, ..Handled::default() })
            }
            Sorted::Reject { reason, notice, properties } => {
                let copy = settings.reject_queue.as_ref().map(|queue| {
                    let mail = Message { properties, ..whole_mail(raw, &shared) };
                    let source = settings.intake.mailbox.to_string();
                    (queue, records::error(mail, name, &source, &reason, now_millis()), Vec::new())
                });
                let notice = notice.map(|notice| (&settings.notice_queue, *notice, Vec::new()));
                Ok(Handled {
                    sends: copy.into_iter().chain(notice).collect(),
                    rejection: Some(reason),
                    ..Handled::default()
                })
            }
        }
    }

    fn is_incomplete(&mut self, raw: &Arc<Vec<u8>>) -> bool {
        if self.forecaster.is_none() {
            self.forecaster = Sorter::for_forecasts(self.settings, self.token, self.registry, self.stop).ok();
        }
        let Some(sorter) = &mut self.forecaster else { return true };
        let omits = || Ok(sorter.sort_shared(raw, &Shared::new(raw), "")?.omitted().is_some());
        catch_panic(Scope::Protected, "transforming the mail", omits) != Ok(false)
    }
}
