//! Each way to log in without a token. The password and the folders are not ASCII.

use crate::support::*;

const BROKER: Broker = Broker::ActiveMq;

/// Runs the bridge with these JavaMail properties, and checks that it sent this command.
fn run_and_see(bridge: Element, protocol: &str, properties: &[(&str, &str)], command: &str) {
    let bridge =
        properties.iter().fold(bridge.pair("javamail-property", "mail.debug", true), |bridge, (name, value)| {
            bridge.pair("javamail-property", &format!("mail.{protocol}.{name}"), value)
        });
    let log = run_once(&swiftlet(BROKER, [bridge])).success().log;
    assert!(log.lines().any(|line| line.contains("> ") && line.contains(command)), "no {command} in {log}");
    assert!(!log.contains("pässwörd"), "{log}");
}

#[test]
fn each_way_to_log_in_to_a_mailbox_works() {
    let no_sasl = [("auth.plain.disable", "true"), ("auth.login.disable", "true")];
    let ways = [
        ("imap", &[][..], "AUTHENTICATE PLAIN"),
        ("imap", &[("auth.mechanisms", "LOGIN")], "AUTHENTICATE LOGIN"),
        ("imap", &no_sasl, " LOGIN {"),
        ("pop3", &[], "AUTH PLAIN"),
        ("pop3", &[("auth.mechanisms", "LOGIN")], "AUTH LOGIN"),
        ("pop3", &no_sasl, "PASS ***"),
        ("pop3", &[("apop.enable", "true")], "APOP "),
    ];
    for (protocol, properties, command) in ways {
        let (mailbox, queue) = (Mailbox::with_non_ascii_password(), unique("login"));
        mailbox.put(text_mail("test", "hello\n"));
        run_and_see(inbound(&mailbox, protocol, &queue).set("tls", "starttls"), protocol, properties, command);
        assert_eq!((BROKER.take(&queue, 1)[0].text().trim_end(), mailbox.count()), ("hello", 0));
    }
}

#[test]
fn each_way_to_log_in_to_a_relay_works() {
    for (service, tls, mechanism) in [("submission", "starttls", "PLAIN"), ("smtps", "implicit", "LOGIN")] {
        let (mailbox, queue) = (Mailbox::with_non_ascii_password(), unique("login"));
        BROKER.send(&queue, &[("to", &mailbox.address())], "hello");
        let bridge = outbound(&queue).set("smtp-port", lab::port(service)).set("tls", tls);
        let bridge = bridge.set("smtp-authentication-enabled", true).set("smtp-username", &mailbox.user);
        let bridge = bridge.set("smtp-password", mailbox.password);
        run_and_see(bridge, "smtp", &[("auth.mechanisms", mechanism)], &format!("AUTH {mechanism}"));
        assert_eq!(mailbox.wait_for(1)[0].text().trim_end(), "hello");
    }
}

#[test]
fn mail_moves_between_folders_whose_names_are_not_ascii() {
    let (mailbox, queue) = (Mailbox::new(), unique("folders"));
    mailbox.put(text_mail("test", "hello\n"));
    mailbox.imap(&["CREATE \"B&APw-ro &- Co\"", "SELECT INBOX", "MOVE 1 \"B&APw-ro &- Co\""]);
    let bridge = inbound(&mailbox, "imap", &queue).set("mail-host-account-folder", "Büro & Co");
    run_once(&swiftlet(BROKER, [bridge.set("after-delivery", "move").set("move-to", "日本語")])).success();
    assert_eq!(BROKER.take(&queue, 1)[0].text().trim_end(), "hello");
    assert_eq!((mailbox.folder("B&APw-ro &- Co").len(), mailbox.folder("&ZeVnLIqe-").len()), (0, 1));
}

#[test]
fn a_broker_that_demands_a_client_certificate_gets_ours() {
    let queue = unique("mutual");
    let url = format!("stomp+ssl://localhost:{}", lab::port("activemq_mutual_tls"));
    let broker = BROKER.element().set("url", url).set("ca-file", lab::setting("ca_file"));
    let mailbox = Mailbox::new();
    mailbox.put(text_mail("test", "hello\n"));
    run_once(&swiftlet(broker.clone(), [inbound(&mailbox, "imap", &queue)])).exits(1);

    let broker = broker.set("cert-file", lab::setting("ca_file")).set("key-file", lab::setting("key_file"));
    run_once(&swiftlet(broker, [inbound(&mailbox, "imap", &queue)])).success();
    assert_eq!(BROKER.take(&queue, 1)[0].text().trim_end(), "hello");
}
