//! Mails on their way into a queue, and the rules that must hold for them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use mailbridge::broker::{Body, Destination, Message};
use mailbridge::config::InboundPolicy;
use mailbridge::delivery::Context;
use mailbridge::delivery::inbound::{self, Handled, Handler, Peers, Settings};
use mailbridge::failure::{Failure, Result, Scope};
use mailbridge::mail::{Disposal, Mailbox};

use crate::broker::{self, Connection, REFUSED};
use crate::mailbox;
use crate::world::{Process, Scenario, World};

pub struct Inbound {
    this: Weak<Self>,
    pub world: World,
    settings: Settings,
    has_ledger: bool,
    broker: Rc<RefCell<broker::State>>,
    pub is_pop3: bool,
    pub refuses_archive: bool,
    /// While the mail server cannot be reached, and while it gives out no mail.
    pub down: Range<Duration>,
    pub refusing: Range<Duration>,
    pub validity: Cell<u32>,
    renumbering: Option<Duration>,
    /// In the order of their arrival.
    pub mails: RefCell<Vec<Mail>>,
    pub arrived: Cell<usize>,
}

#[derive(Debug)]
pub struct Mail {
    pub kind: Kind,
    pub place: Place,
    pub uid: u32,
    arrival: Duration,
    /// When a person deletes it.
    removal: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// It becomes three messages.
    Split,
    /// Its message leaves something out.
    Incomplete,
    TransformerRefuses,
    TransformerDefers,
    BrokerRefuses,
    Unfetchable,
    HangsUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    NotYet,
    Inbox,
    Moved,
    Deleted,
    RemovedByPerson,
}

struct Servers(Rc<Inbound>, Process);

struct Transformer<'a>(&'a Inbound);

pub fn scenario(world: &World) {
    use Kind::*;
    let (is_pop3, bad_odds) = (world.one_in(2), world.pick(&[2, 6, 1000]));
    let after_delivery = match world.below(3) {
        0 => Disposal::Keep,
        1 if !is_pop3 => Disposal::Move("Done".into()),
        _ => Disposal::Delete,
    };
    let settings = Settings {
        token: "token".into(),
        owner: 1,
        interval: Duration::from_secs(world.pick(&[20, 60])),
        max_mails: world.one_in(4).then(|| 2 + world.below(5)),
        max_size: 1000,
        after_partial_delivery: if after_delivery == Disposal::Delete {
            Disposal::Archive("Originals".into())
        } else {
            after_delivery.clone()
        },
        after_delivery,
        error_policy: world.pick(&[InboundPolicy::Flag, InboundPolicy::Delete]),
        maillog: false,
    };
    let mail = |_| {
        let bad = world.pick(&[TransformerRefuses, TransformerDefers, BrokerRefuses, Unfetchable, HangsUp]);
        let kind = if world.one_in(bad_odds) { bad } else { world.pick(&[Plain, Plain, Split, Incomplete]) };
        let arrival = world.moment();
        Mail {
            kind,
            place: Place::NotYet,
            uid: 0,
            arrival,
            removal: world.one_in(12).then(|| arrival.max(world.moment())),
        }
    };
    let mut mails: Vec<Mail> = (0..1 + world.below(16)).map(mail).collect();
    mails.sort_by_key(|mail| mail.arrival);
    let scenario = Rc::new_cyclic(|this| Inbound {
        this: this.clone(),
        world: world.clone(),
        settings,
        has_ledger: !world.one_in(6),
        broker: broker::State::new(world),
        is_pop3,
        refuses_archive: world.one_in(2),
        down: world.period(6),
        refusing: world.period(6),
        validity: Cell::new(1),
        renumbering: (!is_pop3 && world.one_in(8)).then(|| world.moment()),
        mails: RefCell::new(mails),
        arrived: Cell::new(0),
    });
    let (Inbound { settings, has_ledger, .. }, is_atomic) = (&*scenario, scenario.broker.borrow().is_atomic);
    world.note(format_args!("pop3: {is_pop3}, atomic: {is_atomic}, ledger: {has_ledger}, {settings:?}"));
    scenario.advance();
    world.supervise(&(Rc::clone(&scenario) as Rc<dyn Scenario>));
    scenario.judge();
}

impl Kind {
    fn parts(self) -> usize {
        if self == Self::Split { 3 } else { 1 }
    }

    fn is_good(self) -> bool {
        matches!(self, Self::Plain | Self::Split | Self::Incomplete)
    }
}

impl Inbound {
    /// The bridge takes a mail out of the mailbox.
    pub fn remove(&self, at: usize, place: Place) {
        let mail = &mut self.mails.borrow_mut()[at];
        if mail.place != Place::Inbox {
            return;
        }
        mail.place = place;
        self.world.note(format_args!("mail {at} is {place:?}"));
        let is_asked_for = mail.kind == Kind::TransformerRefuses && self.settings.error_policy == InboundPolicy::Delete;
        self.world
            .check(is_asked_for || self.is_published(at, mail.kind), format_args!("mail {at} is removed unpublished"));
        let is_whole = mail.kind != Kind::Incomplete || place != Place::Deleted;
        self.world.check(is_whole, format_args!("mail {at} is deleted, though its message leaves something out"));
    }

    fn is_published(&self, at: usize, kind: Kind) -> bool {
        let broker = self.broker.borrow();
        let has = |part| {
            broker
                .unacknowledged()
                .any(|(_, stored)| stored.message.body.as_bytes() == [b'A' + at as u8, b'0' + part as u8])
        };
        (0..kind.parts()).all(has)
    }

    fn is_done(&self, at: usize, mail: &Mail) -> bool {
        let stays = self.settings.after_delivery == Disposal::Keep || mail.kind == Kind::Incomplete;
        match mail.place {
            Place::NotYet => false,
            Place::Inbox => !mail.kind.is_good() || (stays && self.is_published(at, mail.kind)),
            _ => true,
        }
    }

    /// Each fault in the middle of a rewrite leaves one more snapshot, until the bridge has had time for a whole one.
    fn is_ledger_small(&self, mails: &[Mail]) -> bool {
        self.broker.borrow().ledger.len() <= 2 * mails.len() + 5
    }

    fn judge(&self) {
        let (mails, broker) = (self.mails.borrow(), self.broker.borrow());
        for (at, mail) in mails.iter().enumerate() {
            self.world.check(self.is_done(at, mail), format_args!("mail {at} has not got through: {mail:?}"));
        }
        self.world.check(self.is_ledger_small(&mails), format_args!("the ledger grows: {:?}", broker.ledger));
        if !self.has_ledger || self.renumbering.is_some() {
            return;
        }
        // By connection, the batch of which a message was stored again later.
        let (mut last, mut repeated) = (BTreeMap::new(), BTreeMap::new());
        for (_, stored) in broker.unacknowledged() {
            if let Some((connection, batch)) = last.insert(stored.message.body.as_bytes(), stored.origin) {
                let is_within_bound = !broker.is_atomic && *repeated.entry(connection).or_insert(batch) == batch;
                let name = String::from_utf8_lossy(stored.message.body.as_bytes());
                let is_last_batch =
                    broker.unacknowledged().all(|(_, other)| other.origin.0 != connection || other.origin.1 <= batch);
                self.world.check(is_within_bound && is_last_batch, format_args!("message {name} is repeated"));
            }
        }
    }
}

impl Scenario for Inbound {
    fn run(&self, process: &Process, context: Context) {
        let mut servers = Servers(self.this.upgrade().unwrap(), process.clone());
        inbound::run(&self.settings, &mut servers, &mut Transformer(self), context).unwrap();
    }

    fn advance(&self) -> bool {
        let (now, mut mails) = (self.world.time.get(), self.mails.borrow_mut());
        let is_renumbered = self.renumbering.is_some_and(|time| time <= now) && self.validity.replace(2) == 1;
        let mut uid = if is_renumbered { 0 } else { mails.iter().map(|mail| mail.uid).max().unwrap_or(0) };
        for (at, mail) in mails.iter_mut().enumerate() {
            let arrives = mail.place == Place::NotYet && mail.arrival <= now;
            if arrives || (is_renumbered && mail.place == Place::Inbox) {
                uid += 1;
                (mail.place, mail.uid) = (Place::Inbox, uid);
                self.arrived.update(|count| count + 1);
                self.world.note(format_args!(
                    "mail {at} ({}, {:?}) has the UID {uid}",
                    (b'A' + at as u8) as char,
                    mail.kind
                ));
            }
            if mail.place == Place::Inbox && mail.removal.is_some_and(|time| time <= now) {
                self.world.note(format_args!("a person deletes mail {at}"));
                mail.place = Place::RemovedByPerson;
            }
        }
        self.world
            .next_event
            .set(mails.iter().find(|mail| mail.place == Place::NotYet).map_or(Duration::MAX, |mail| mail.arrival));
        mails.iter().enumerate().rev().all(|(at, mail)| self.is_done(at, mail)) && self.is_ledger_small(&mails)
    }

    fn disconnect(&self, process: u64) {
        self.broker.borrow_mut().disconnect(process);
    }
}

impl Peers for Servers {
    type Store = Connection;

    fn store(&mut self) -> Result<(Connection, Option<Vec<String>>)> {
        broker::Client { state: Rc::clone(&self.0.broker), process: self.1.clone() }.take_lock(self.0.has_ledger)
    }

    fn mailbox(&mut self) -> Box<dyn Mailbox> {
        let (session, requested, deleted, validity) = Default::default();
        Box::new(mailbox::Client {
            scenario: Rc::clone(&self.0),
            process: self.1.clone(),
            session,
            requested,
            deleted,
            validity,
        })
    }
}

impl Transformer<'_> {
    fn read(&self, raw: &[u8]) -> (usize, Kind) {
        let at = str::from_utf8(raw).unwrap().parse::<usize>().unwrap();
        (at, self.0.mails.borrow()[at].kind)
    }
}

static TARGET: LazyLock<Destination> = LazyLock::new(|| Destination::Queue("target".into()));

impl Handler<Connection> for Transformer<'_> {
    fn connected(&mut self, _: &mut Connection, _: Vec<String>) -> Result<()> {
        Ok(())
    }

    fn handle<'a>(&'a mut self, _: &mut Connection, raw: &'a Arc<Vec<u8>>, _: &'a str) -> Result<Handled<'a>> {
        let (at, kind) = self.read(raw);
        let message = |part| {
            let mut message = Message::new(Body::Bytes(vec![b'A' + at as u8, b'0' + part as u8]));
            message.properties.extend((kind == Kind::BrokerRefuses).then(|| (REFUSED.to_owned(), String::new())));
            (&*TARGET, message, Vec::new())
        };
        match kind {
            Kind::TransformerRefuses => Err(Failure::message("transforming", "no")),
            Kind::TransformerDefers => Err(Failure::new(Scope::Deferred, "transforming", "not now")),
            _ => Ok(Handled {
                sends: (0..kind.parts()).map(message).collect(),
                is_incomplete: kind == Kind::Incomplete,
                ..Handled::default()
            }),
        }
    }
}
