//! TLS, logins and failover.

use crate::support::*;
use crate::{on_each_broker, texts};

#[test]
fn both_directions_work_over_stomp_with_tls() {
    let broker = |port| {
        let url = format!("stomp+ssl://localhost:{}", lab::port(port));
        Broker::ActiveMq.element().set("url", url).set("ca-file", lab::setting("ca_file"))
    };
    let certified = broker("activemq_mutual_tls")
        .set("cert-file", lab::setting("ca_file"))
        .set("key-file", lab::setting("key_file"));
    for broker in [broker("activemq_tls"), certified] {
        let (from, to, queue) = (Mailbox::new(), Mailbox::new(), unique("tls"));
        let text = "more than one TLS record\n".repeat(20_000);
        from.put(text_mail("large", &text));
        let bridges = [inbound(&from, "imaps", &queue), outbound(&queue).pair("default-header", "to", to.address())];
        let bridge = Process::run(&swiftlet(broker, bridges));
        assert!(to.wait_for(1)[0].text() == text);
        bridge.stop();
    }
}

#[test]
fn an_untrusted_certificate_is_refused_on_every_connection() {
    let (mailbox, queue, broker) = (Mailbox::new(), unique("tls"), Broker::ActiveMq.element());
    mailbox.put(text_mail("waiting", "text\n"));
    let untrusting = [
        (broker.clone(), inbound(&mailbox, "pop3s", &queue)),
        (broker.clone(), inbound(&mailbox, "imap", &queue).set("tls", "starttls")),
        (broker.clone(), outbound(&queue).set("tls", "starttls")),
        (
            broker.set("url", format!("stomp+ssl://localhost:{}", lab::port("activemq_tls"))),
            inbound(&mailbox, "imap", &queue),
        ),
    ];
    for (broker, bridge) in untrusting {
        let log = run_once(&swiftlet(broker, [bridge.unset("ca-file")])).exits(1).log;
        assert!(log.contains("certificate") && log.contains("ca-file"), "{log}");
    }
    assert_eq!(mailbox.count(), 1);
}

#[test]
fn dovecot_takes_each_way_of_logging_in() {
    let ways = [
        ("pop3", "mail.pop3.apop.enable", "true", "APOP"),
        ("pop3", "mail.pop3.auth.mechanisms", "PLAIN", "AUTH"),
        ("imap", "mail.imap.auth.mechanisms", "PLAIN", "AUTHENTICATE"),
        ("imap", "mail.imap.auth.mechanisms", "LOGIN", "AUTHENTICATE"),
    ];
    for (protocol, property, value, command) in ways {
        let (mailbox, queue, server) = (Mailbox::new(), unique("login"), Proxy::new(protocol));
        mailbox.put(text_mail("hello", "text\n"));
        let bridge = inbound(&mailbox, protocol, &queue).set("mail-host-port", server.port);
        run_once(&swiftlet(Broker::ActiveMq, [bridge.pair("javamail-property", property, value)])).success();
        assert_eq!(texts(&Broker::ActiveMq.drain(&queue)), ["text\n"]);
        assert!(server.steps().contains_key(command), "{property}={value}: {:?}", server.steps());
    }
}

#[test]
fn the_bridge_fails_over_to_the_next_broker_address() {
    on_each_broker(|broker| {
        let (from, to, queue) = (Mailbox::new(), Mailbox::new(), unique("failover"));
        let (first, second) = (Proxy::new(broker.name()), Proxy::new(broker.name()));
        let urls = [lab::dead_port(), first.port, second.port].map(|port| format!("stomp://127.0.0.1:{port}"));
        let bridges = [inbound(&from, "imap", &queue), outbound(&queue).pair("default-header", "to", to.address())];
        let bridge = Process::run(&swiftlet(broker.element().set("url", urls.join(",")), bridges));
        from.put(text_mail("before", "before\n"));
        to.wait_for(1);
        assert_eq!(second.traffic(), 0);

        drop(first);
        from.put(text_mail("after", "after\n"));
        wait_until("mail flows again", || to.mails().iter().any(|mail| mail.text() == "after\n"));
        bridge.stop();
    });
}
