//! Whose failure a relay's refusal is.
//!
//! Blaming the bridge for what one message causes would block the queue for ever, and blaming a message could
//! delete it. What is in doubt is therefore `Deferred` or `Protected`, which do neither.

use super::codec::Reply;
use crate::failure::Scope;
use crate::mail::codec::mentions;

/// What the refused command was about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Sender,
    Recipient,
    Content,
}

/// Words by which relays refuse this client, whatever it sends. Said of the content, they may mean its author.
const ABOUT_THE_CLIENT: [&str; 12] = [
    "requires authentication",
    "authentication required",
    "authentication is required",
    "not authenticated",
    "without authentication",
    "please authenticate",
    "starttls",
    "client host",
    "helo command rejected",
    "ip name lookup failed",
    "invalid credentials for relay",
    "tenantattribution",
];

/// Words by which relays say that we have sent too much.
const ABOUT_THE_RATE: [&str; 10] = [
    "throttl",
    "server busy",
    "concurrent connections",
    "too much mail from",
    "too many messages in this",
    "sending limit",
    "sending quota",
    "sending rate",
    "relay limit",
    "submissionquota",
];

/// Words by which relays withhold a permission, which the operator may be able to get.
const ABOUT_PERMISSION: [&str; 10] =
    ["relay", "sender", "denied", "allowed", "permi", "authori", "authentic", "verified", "blocked", "#5.7."];

pub fn scope(reply: &Reply, subject: Subject) -> Scope {
    // An echoed address must not pass for the relay's own words.
    let words: Vec<&str> = reply.text.split_whitespace().filter(|word| !word.contains('@')).collect();
    let status = words.first().copied().unwrap_or_default();
    let words = words.join(" ");
    let is_about_client = subject != Subject::Content && mentions(&words, &ABOUT_THE_CLIENT);
    let is_about_us =
        (is_about_client || mentions(&words, &ABOUT_THE_RATE)) && !mentions(&words, &["address rejected"]);
    let is_daily_quota = status == "5.4.5" || subject != Subject::Recipient && mentions(&words, &["daily"]);
    match reply.code {
        530 | 538 => Scope::Bridge,
        _ if is_about_us || is_daily_quota => Scope::Bridge,
        ..500 => Scope::Deferred,
        // RFC 5321, section 4.5.3.1.10: the old code for "the rest in another transaction".
        552 if mentions(&words, &["too many recipients"]) && subject == Subject::Recipient => Scope::Deferred,
        // The commands were not understood, which says nothing against the mail.
        500 | 502..=504 | 555 => Scope::Protected,
        _ if subject == Subject::Sender || status.starts_with("5.7.") || status == "5.5.4" => Scope::Protected,
        _ if mentions(&words, &ABOUT_PERMISSION) && !status.starts_with("5.1.1") => Scope::Protected,
        _ => Scope::Message,
    }
}

#[cfg(test)]
mod tests {
    use super::Subject::{Content, Recipient, Sender};
    use super::*;

    #[test]
    fn refusals_are_blamed_on_whoever_caused_them() {
        let cases = [
            (Sender, 530, "5.7.0 Must issue a STARTTLS command first", Scope::Bridge),
            (Recipient, 554, "5.7.1 <unknown[192.0.2.1]>: Client host rejected: Access denied", Scope::Bridge),
            (Recipient, 550, "5.7.1 Relaying denied. IP name lookup failed", Scope::Bridge),
            (Content, 550, "5.4.5 Daily user sending limit exceeded", Scope::Bridge),
            (Content, 432, "4.3.2 Concurrent connections limit exceeded", Scope::Bridge),
            (Content, 454, "Throttling failure: Maximum sending rate exceeded", Scope::Bridge),
            (Recipient, 450, "4.2.0 <throttle@example.test>: Greylisted", Scope::Deferred),
            (Recipient, 452, "4.5.3 Error: too many recipients", Scope::Deferred),
            (Recipient, 552, "Too many recipients", Scope::Deferred),
            (Recipient, 452, "4.2.2 Mailbox over quota", Scope::Deferred),
            (Recipient, 554, "5.7.1 <a@elsewhere.test>: Relay access denied", Scope::Protected),
            (Recipient, 550, "relay not permitted", Scope::Protected),
            (Recipient, 550, "5.1.0 <a@example.test>: Sender address rejected: User unknown", Scope::Protected),
            (Sender, 552, "5.3.4 Message size exceeds fixed limit", Scope::Protected),
            (Content, 550, "5.7.26 The From domain is not authenticated", Scope::Protected),
            (Content, 554, "5.7.0 Reject, id=1 - spam", Scope::Protected),
            (Content, 554, "5.2.252 SendAsDenied; a@b.test not allowed to send as c@b.test", Scope::Protected),
            (Content, 554, "5.2.0 STOREDRV.Submission.Exception:SendAsDeniedException", Scope::Protected),
            (Content, 554, "Message rejected: Email address is not verified.", Scope::Protected),
            (Recipient, 553, "sorry, that domain isn't in my list of allowed rcpthosts (#5.7.1)", Scope::Protected),
            (Recipient, 550, "Delivery is not allowed to this address.", Scope::Protected),
            (Recipient, 501, "5.5.4 Error: Bad NOTIFY parameter syntax", Scope::Protected),
            (Recipient, 503, "This mail server requires authentication", Scope::Bridge),
            (Recipient, 550, "5.1.1 <a@b.test>: User unknown in relay recipient table", Scope::Message),
            (Recipient, 552, "5.2.2 Mailbox over quota", Scope::Message),
            (Content, 554, "5.6.0 Malformed header", Scope::Message),
        ];
        for (subject, code, text, expected) in cases {
            assert_eq!(scope(&Reply { code, text: text.into() }, subject), expected, "{code} {text}");
        }
    }
}
