//! Builds configurations.

use std::fmt::{self, Display};

use super::{Mailbox, lab, unique};

#[derive(Clone)]
pub struct Element {
    tag: String,
    attributes: Vec<(String, String)>,
    children: Vec<Element>,
}

/// A whole configuration: a `<broker>` and the bridges, each in its list.
pub fn swiftlet(broker: impl Into<Element>, bridges: impl IntoIterator<Item = Element>) -> String {
    let swiftlet = Element::new("swiftlet").set("name", "xt$javamail").child(broker.into());
    bridges.into_iter().fold(swiftlet, Element::item).to_string()
}

/// An uncapped bridge from a Dovecot mailbox to a queue; `protocol` is `pop3`, `pop3s`, `imap` or `imaps`.
pub fn inbound(mailbox: &Mailbox, protocol: &str, queue: &str) -> Element {
    Element::new("inbound-bridge")
        .set("name", unique("in"))
        .set("enabled", true)
        .set("protocol", protocol)
        .set("mail-host", "127.0.0.1")
        .set("mail-host-port", lab::port(protocol))
        .set("ca-file", lab::setting("ca_file"))
        .set("mail-host-account-name", &mailbox.user)
        .set("mail-host-account-password", mailbox.password)
        .set("retrieveinterval", 200)
        .set("retrieve-max-messages", -1)
        .set("target-name", queue)
}

/// A bridge from a queue to Postfix, addressed by the properties `to` and `subject`, with the error queue `QUEUE.errors`.
pub fn outbound(queue: &str) -> Element {
    Element::new("outbound-bridge")
        .set("name", unique("out"))
        .set("enabled", true)
        .set("smtp-host", "127.0.0.1")
        .set("smtp-port", lab::port("smtp"))
        .set("ca-file", lab::setting("ca_file"))
        .set("source-name", queue)
        .set("error-queue", format!("{queue}.errors"))
        .set("retryinterval", 1000)
        .pair("default-header", "from", "bridge@lab.test")
}

impl Element {
    pub fn new(tag: &str) -> Self {
        Self { tag: tag.to_owned(), attributes: Vec::new(), children: Vec::new() }
    }

    /// Adds or replaces an attribute.
    pub fn set(self, name: &str, value: impl Display) -> Self {
        let mut element = self.unset(name);
        element.attributes.push((name.to_owned(), value.to_string()));
        element
    }

    pub fn unset(mut self, name: &str) -> Self {
        self.attributes.retain(|(other, _)| other != name);
        self
    }

    pub fn child(mut self, child: Element) -> Self {
        self.children.push(child);
        self
    }

    /// Adds a child inside the list that is named by the plural of its tag.
    pub fn item(mut self, item: Element) -> Self {
        let plural = item.tag.strip_suffix("ty").map_or(format!("{}s", item.tag), |stem| format!("{stem}ties"));
        match self.children.iter_mut().find(|list| list.tag == plural) {
            Some(list) => list.children.push(item),
            None => self.children.push(Element::new(&plural).child(item)),
        }
        self
    }

    /// Adds an item such as a `default-header` or a `javamail-property`.
    pub fn pair(self, tag: &str, name: &str, value: impl Display) -> Self {
        self.item(Element::new(tag).set("name", name).set("value", value))
    }
}

impl Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<{}", self.tag)?;
        for (name, value) in &self.attributes {
            let value = value.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;").replace('\n', "&#10;");
            write!(f, " {name}=\"{value}\"")?;
        }
        writeln!(f, ">")?;
        self.children.iter().try_for_each(|child| child.fmt(f))?;
        writeln!(f, "</{}>", self.tag)
    }
}
