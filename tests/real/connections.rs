//! TLS and failover.

use crate::on_each_broker;
use crate::support::*;

#[test]
fn both_directions_work_over_stomp_with_tls() {
    let url = format!("stomp+ssl://localhost:{}", lab::port("activemq_tls"));
    let broker = Broker::ActiveMq.element().set("url", url).set("ca-file", lab::setting("ca_file"));
    let (from, to, queue) = (Mailbox::new(), Mailbox::new(), unique("tls"));
    let text = "more than one TLS record\n".repeat(20_000);
    from.put(text_mail("large", &text));
    let bridges = [inbound(&from, "imaps", &queue), outbound(&queue).pair("default-header", "to", to.address())];
    let bridge = Process::run(&swiftlet(broker, bridges));
    assert!(to.wait_for(1)[0].text() == text);
    bridge.stop();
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
