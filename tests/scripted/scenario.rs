//! One bridge between a scripted mail server and a scripted broker.

use std::fmt::Display;

use crate::peer::mail::{Mail, Store, imap, pop3, smtp};
use crate::peer::{Server, stomp};
use crate::support::{Element, Finished, Frame, PATIENCE, Process, command, run_once, swiftlet, text_mail, within};

pub const PASSWORD: &str = "correct-horse-battery";
/// So long that only IDLE, or the first pass, can bring a mail.
pub const AN_HOUR: u32 = 3_600_000;

/// The bridge reads or fills the queue `mail`; its error queue is `errors`.
pub struct Scenario {
    pub server: Server<Store>,
    pub broker: Server<stomp::Broker>,
    pub broker_element: Element,
    bridge: Element,
    protocol: &'static str,
}

impl Scenario {
    /// A mailbox with a mail for each body.
    pub fn imap(bodies: &[&str]) -> Self {
        Self::inbound("imap", Server::start(Store::new(imap::EXTENSIONS), imap::serve), bodies)
    }

    pub fn pop3(bodies: &[&str]) -> Self {
        Self::inbound("pop3", Server::start(Store::new(pop3::EXTENSIONS), pop3::serve), bodies)
    }

    /// A queue with a message for each name: that is its body, and NAME@example.test is its recipient.
    pub fn smtp(names: &[&str]) -> Self {
        let server = Server::start(Store::new(smtp::EXTENSIONS), smtp::serve);
        let bridge = Element::new("outbound-bridge")
            .set("smtp-host", "localhost")
            .set("smtp-port", server.port)
            .set("source-name", "mail")
            .set("error-queue", "errors")
            .set("retryinterval", 1000)
            .pair("default-header", "from", "bridge@example.test");
        let scenario = Self::new("smtp", server, bridge);
        names.iter().for_each(|name| scenario.send(&format!("{name}@example.test"), name));
        scenario
    }

    /// One of each protocol, all with a login, and each with one mail or message whose body is `one`.
    pub fn all() -> [Self; 3] {
        let smtp = Self::smtp(&["one"]).set("smtp-authentication-enabled", true).set("smtp-username", "ann");
        [Self::imap(&["one"]), Self::pop3(&["one"]), smtp.set("smtp-password", PASSWORD)]
    }

    pub fn set(self, name: &str, value: impl Display) -> Self {
        self.with(|bridge| bridge.set(name, value))
    }

    /// Sets `mail.PROTOCOL.NAME`.
    pub fn property(self, name: &str, value: impl Display) -> Self {
        let name = format!("mail.{}.{name}", self.protocol);
        self.with(|bridge| bridge.pair("javamail-property", &name, value))
    }

    pub fn oauth2(self, element: Element) -> Self {
        self.with(|bridge| bridge.unset("mail-host-account-password").unset("smtp-password").child(element))
    }

    pub fn with(self, change: impl FnOnce(Element) -> Element) -> Self {
        Self { bridge: change(self.bridge), ..self }
    }

    pub fn offering(self, extensions: &'static str) -> Self {
        self.server.state().extensions = extensions;
        self
    }

    /// Adds a mail to the mailbox.
    pub fn put(&self, body: &str) {
        self.server.state().put(text_mail("test", &format!("{body}\n")));
    }

    /// Adds a message to the queue.
    pub fn send(&self, to: &str, body: &str) {
        self.broker.state().put("mail", &[("to", to), ("subject", "test")], format!("{body}\n"));
    }

    pub fn config(&self) -> String {
        swiftlet(self.broker_element.clone(), [self.bridge.clone()])
    }

    #[track_caller]
    pub fn run_once(&self) -> Finished {
        run_once(&self.config())
    }

    #[track_caller]
    pub fn run_once_with(&self, variable: &str, value: &str) -> Finished {
        Process::with_config(command(&["run", "--once"]).env(variable, value), &self.config()).finish()
    }

    pub fn run(&self) -> Process {
        Process::run(&self.config())
    }

    /// The bodies that have reached the far side.
    pub fn delivered(&self) -> Vec<String> {
        if self.protocol == "smtp" { self.bodies_at_server() } else { self.bodies("mail") }
    }

    /// The bodies that are still on the near side.
    pub fn left(&self) -> Vec<String> {
        if self.protocol == "smtp" { self.bodies("mail") } else { self.bodies_at_server() }
    }

    /// Waits until exactly these have been delivered and nothing is left.
    #[track_caller]
    pub fn wait_for(&self, bodies: &[&str]) {
        within(PATIENCE, || self.delivered().len() >= bodies.len() && self.left().is_empty());
        self.assert_outcome(bodies, &[]);
    }

    #[track_caller]
    pub fn assert_outcome(&self, delivered: &[&str], left: &[&str]) {
        assert_eq!(self.delivered(), delivered, "delivered by {}", self.protocol);
        assert_eq!(self.left(), left, "left by {}", self.protocol);
    }

    pub fn mails(&self) -> Vec<Mail> {
        self.server.state().mails.clone()
    }

    pub fn messages(&self, queue: &str) -> Vec<Frame> {
        self.broker.state().messages(queue)
    }

    pub fn bodies(&self, queue: &str) -> Vec<String> {
        self.messages(queue).iter().map(|frame| frame.text().trim_end().to_owned()).collect()
    }

    /// The protocol's word for "no", with which a scripted reply can begin.
    pub fn no(&self) -> &'static str {
        match self.protocol {
            "imap" => "{tag} NO",
            "pop3" => "-ERR",
            _ => "535",
        }
    }

    fn bodies_at_server(&self) -> Vec<String> {
        self.server.state().inbox().iter().map(|mail| mail.body().to_owned()).collect()
    }

    fn inbound(protocol: &'static str, server: Server<Store>, bodies: &[&str]) -> Self {
        let bridge = Element::new("inbound-bridge")
            .set("protocol", protocol)
            .set("mail-host", "localhost")
            .set("mail-host-port", server.port)
            .set("mail-host-account-name", "ann")
            .set("mail-host-account-password", PASSWORD)
            .set("retrieveinterval", 100)
            .set("retrieve-max-messages", -1)
            .set("target-name", "mail");
        let scenario = Self::new(protocol, server, bridge);
        bodies.iter().for_each(|body| scenario.put(body));
        scenario
    }

    fn new(protocol: &'static str, server: Server<Store>, bridge: Element) -> Self {
        let broker = Server::start(stomp::Broker::new(), stomp::serve);
        let broker_element = Element::new("broker").set("url", format!("stomp://localhost:{}", broker.port));
        Self { protocol, server, broker, broker_element, bridge: bridge.set("name", "test").set("enabled", true) }
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is missing from:\n{text}");
    }
}
