//! OAuth2 logins at Dovecot and Postfix, which check the signature and the expiry of each token.

#[path = "../scripted/peer/tokens.rs"]
mod tokens;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde_json::json;

use self::tokens::{CLIENT_SECRET, TokenEndpoint};
use crate::support::*;

const BROKER: Broker = Broker::ActiveMq;

fn token(user: &str, seconds_left: i64) -> String {
    let header = json!({"alg": "HS256", "typ": "JWT"});
    let claims = json!({"sub": user, "exp": unix_time().saturating_add_signed(seconds_left)});
    let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let key = PKey::hmac(lab::setting("oauth_key").as_bytes()).unwrap();
    let signature = Signer::new(MessageDigest::sha256(), &key).unwrap().sign_oneshot_to_vec(signed.as_bytes()).unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

/// Its first `expired` tokens have expired, although it says that they last an hour.
fn endpoint(mailbox: &Mailbox, expired: usize) -> TokenEndpoint {
    let user = mailbox.user.clone();
    TokenEndpoint::start(move |number| {
        let seconds_left = if number <= expired { -600 } else { 3600 } + number as i64;
        json!({"access_token": token(&user, seconds_left), "expires_in": 3600})
    })
}

fn reader(mailbox: &Mailbox, protocol: &str, queue: &str, oauth2: Element) -> Element {
    mailbox.put(text_mail("test", "by token\n"));
    inbound(mailbox, protocol, queue).unset("mail-host-account-password").child(oauth2)
}

fn sender(mailbox: &Mailbox, queue: &str, oauth2: Element) -> Element {
    BROKER.send(queue, &[("to", &mailbox.address())], "by token");
    let bridge = outbound(queue).set("smtp-port", lab::port("submission")).set("tls", "starttls");
    bridge.set("smtp-authentication-enabled", true).set("smtp-username", &mailbox.user).child(oauth2)
}

#[test]
fn both_mechanisms_work_on_all_three_protocols() {
    for mechanism in ["XOAUTH2", "OAUTHBEARER"] {
        for protocol in ["imaps", "pop3s", "smtp"] {
            let (mailbox, queue) = (Mailbox::new(), unique("oauth"));
            let oauth2 = endpoint(&mailbox, 0).element();
            let is_outbound = protocol == "smtp";
            let bridge =
                if is_outbound { sender(&mailbox, &queue, oauth2) } else { reader(&mailbox, protocol, &queue, oauth2) };
            let bridge = bridge.pair("javamail-property", &format!("mail.{protocol}.auth.mechanisms"), mechanism);
            let log = run_once(&swiftlet(BROKER, [bridge.pair("javamail-property", "mail.debug", true)])).success().log;
            assert!(log.lines().any(|line| line.contains("> ") && line.ends_with(mechanism)), "{log}");
            let text = if is_outbound { mailbox.wait_for(1)[0].text() } else { BROKER.take(&queue, 1)[0].text() };
            assert_eq!(text.trim_end(), "by token");
        }
    }
}

#[test]
fn an_expired_token_is_renewed_on_all_three_protocols() {
    let mailboxes = [(); 3].map(|()| Mailbox::new());
    let endpoints = mailboxes.each_ref().map(|mailbox| endpoint(mailbox, 1));
    let queue = unique("oauth");
    let bridges = [
        reader(&mailboxes[0], "imap", &queue, endpoints[0].element()),
        reader(&mailboxes[1], "pop3", &queue, endpoints[1].element().set("refresh-token", "configured")),
        sender(&mailboxes[2], &unique("oauth"), endpoints[2].element()),
    ];
    run_once(&swiftlet(BROKER, bridges)).success();
    assert_eq!((BROKER.drain(&queue).len(), mailboxes[2].wait_for(1).len()), (2, 1));
    assert_eq!(endpoints.map(|endpoint| endpoint.forms().len()), [2, 2, 2]);
}

#[test]
fn tokens_that_stay_expired_fail_the_login_and_reach_no_log() {
    let mailbox = Mailbox::new();
    let config = swiftlet(BROKER, [reader(&mailbox, "imap", &unique("oauth"), endpoint(&mailbox, 99).element())]);
    let log = Process::with_config(command(&["run", "--once"]).env("RUST_LOG", "trace"), &config).finish().exits(1).log;
    assert!(log.contains("AUTHENTICATIONFAILED") && log.contains("check that the token"), "{log}");
    assert!(!log.contains(CLIENT_SECRET) && !log.contains("eyJhbGci") && !log.contains("dXNlcj"), "{log}");
    assert_eq!(mailbox.count(), 1);
}
