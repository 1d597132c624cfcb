//! What single brokers, versions and settings could make us lose.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::thread;
use std::time::Duration;

use crate::support::*;
use crate::{on_each_broker, texts};

const RABBITMQ: &[Broker] = &[Broker::RabbitMq];

fn with_file(command: &str, config: &str) -> Finished {
    Process::with_config(&mut crate::support::command(&[command]), config).finish()
}

/// The broker behind a link of 50 KB a second.
fn far_away(broker: Broker) -> Element {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let element = broker.element().set("url", format!("stomp://{}", listener.local_addr().unwrap()));
    let name = broker.name();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = lab::connect(name);
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                thread::spawn(move || {
                    let mut buffer = [0; 5_000];
                    while let Ok(length @ 1..) = from.read(&mut buffer)
                        && to.write_all(&buffer[..length]).is_ok()
                    {
                        thread::sleep(Duration::from_micros(20) * length as u32);
                    }
                    to.shutdown(Shutdown::Both).ok();
                });
            }
        }
    });
    element
}

#[test]
fn mail_after_the_deletion_of_a_queue_is_not_lost() {
    for broker in Broker::among(RABBITMQ) {
        let (mailbox, target, source) = (Mailbox::new(), unique("in"), unique("out"));
        let errors = format!("{source}.errors");
        let bridge = Process::run(&swiftlet(broker, [inbound(&mailbox, "imap", &target), outbound(&source)]));
        for (round, body) in [(1, "before\n"), (2, "after\n")] {
            mailbox.put(text_mail("order", body));
            broker.send(&source, &[("to", "unknown@lab.test")], body);
            mailbox.wait_for(0);
            bridge.wait_for_logs("moved to", round);
            assert_eq!([&target, &errors].map(|queue| texts(&broker.take(queue, 1))), [[body], [body]]);
            [&target, &errors].iter().filter(|_| round == 1).for_each(|queue| broker.delete_rabbitmq_queue(queue));
        }
    }
}

#[test]
fn stops_and_peeks_wear_out_no_delivery_limit() {
    let (broker, mailbox, queue) = (Broker::Server("rabbitmq-quorum"), Mailbox::new(), unique("out"));
    let mut client = broker.connect();
    (0..30).for_each(|number| client.send(&queue, &[("to", &mailbox.address())], &number.to_string()));
    for _ in 0..25 {
        mailbridge(&["receive", &broker.url().replace("//", "//guest:guest@"), &queue, "--peek", "--count", "1"])
            .success();
    }
    let config = swiftlet(broker, [outbound(&queue).set("max-rate", "6/m")]);
    for round in 1..=22 {
        let bridge = Process::run(&config);
        mailbox.wait_for(round);
        bridge.stop();
    }
    assert_eq!(broker.drain(&queue).len(), 8);
}

#[test]
fn a_burst_on_a_topic_reaches_a_non_durable_bridge_whole() {
    for broker in Broker::among(&[Broker::ActiveMq]) {
        let (topic, relay) = (unique("burst"), Proxy::new("sink"));
        let bridge = outbound(&topic).set("source-type", "topic").set("durable", false).set("smtp-port", relay.port);
        let bridge = Process::started(&swiftlet(broker, [bridge.set("maillog-enabled", true)]));
        let mut client = broker.connect();
        (0..3_000)
            .for_each(|_| client.send_unconfirmed(&format!("/topic/{topic}"), &[("to", "ann@lab.test")], b"news"));
        client.close();
        bridge.wait_for_logs("outcome=sent", 3_000);
        assert_eq!(bridge.stop().matches("outcome=sent").count(), 3_000);
    }
}

#[test]
fn a_mail_that_a_lenient_activemq_refuses_stays_in_the_mailbox() {
    let (broker, mailbox) = (Broker::Server("activemq-lenient"), Mailbox::new());
    (0..10).for_each(|_| mailbox.put(text_mail("order", "text\n")));
    let restricted = broker.element().set("login", "restricted").set("passcode", "secret");
    let bridge = inbound(&mailbox, "imap", &unique("forbidden")).set("ledger-queue", unique("allowed.ledger"));
    for _ in 0..10 {
        let log = run_once(&swiftlet(restricted.clone(), [bridge.clone()])).exits(1).log;
        assert!(log.contains("not authorized"), "{log}");
    }
    assert_eq!(mailbox.count(), 10);
}

#[test]
fn a_rabbitmq_that_hides_its_name_keeps_a_durable_topic() {
    let (broker, mailbox, topic) = (Broker::Server("rabbitmq-hidden"), Mailbox::new(), unique("news"));
    let config = swiftlet(broker, [outbound(&topic).set("source-type", "topic")]);
    assert!(with_file("check", &config).success().stdout.contains("is RabbitMQ"));
    Process::started(&config).stop();
    broker.send(&format!("/topic/{topic}"), &[("to", &mailbox.address())], "while away");
    run_once(&config).success();
    mailbox.wait_for(1);
}

#[test]
fn a_rabbitmq_that_denies_transient_queues_serves_a_non_durable_topic() {
    let (broker, mailbox, topic) = (Broker::Server("rabbitmq-strict"), Mailbox::new(), unique("news"));
    let _bridge =
        Process::started(&swiftlet(broker, [outbound(&topic).set("source-type", "topic").set("durable", false)]));
    broker.send(&format!("/topic/{topic}"), &[("to", &mailbox.address())], "news");
    mailbox.wait_for(1);
}

#[test]
fn a_mail_past_the_frame_limit_goes_alone_and_the_setting_is_named() {
    let (broker, mailbox, queue) = (Broker::Server("rabbitmq"), Mailbox::new(), unique("in"));
    for body in ["one\n", &format!("{}\n", "x".repeat(999)).repeat(5000), "three\n"] {
        mailbox.put(text_mail("order", body));
    }
    let log =
        run_once(&swiftlet(broker, [inbound(&mailbox, "imap", &queue).set("transformer-max-message-size", -1)])).log;
    assert!(log.contains("flagged mail") && log.contains("stomp.max_frame_size"), "{log}");
    assert_eq!((texts(&broker.drain(&queue)), mailbox.count()), (vec!["one\n".into(), "three\n".into()], 1));
}

#[test]
fn an_amqp_senders_id_names_the_reply_and_the_mail() {
    for broker in Broker::among(RABBITMQ) {
        let (mailbox, queue, replies) = (Mailbox::new(), unique("out"), unique("replies"));
        let (to, reply_to) = (mailbox.address(), format!("/queue/{replies}"));
        for body in ["same", "same", "other"] {
            broker.send(&queue, &[("to", &to), ("reply-to", &reply_to), ("amqp-message-id", "order-17")], body);
        }
        run_once(&swiftlet(broker, [outbound(&queue)])).success();
        let replies = broker.drain(&replies);
        assert_eq!(Vec::from_iter(replies.iter().map(|reply| reply.header("correlation-id"))), [Some("order-17"); 3]);
        assert!(replies[0].text() == replies[1].text() && replies[1].text() != replies[2].text());
    }
}

#[test]
fn check_tries_a_queue_with_arguments_and_warns_of_an_exchange() {
    for broker in Broker::among(RABBITMQ) {
        let (mailbox, queue) = (Mailbox::new(), unique("bounded"));
        broker.declare_rabbitmq_queue(&queue, r#"{<<"x-max-length">>, long, 5}"#);
        let check = |target: &str| with_file("check", &swiftlet(broker, [inbound(&mailbox, "imap", target)]));
        assert!(check(&queue).exits(1).stdout.contains("/amq/queue/NAME"));
        check(&format!("/amq/queue/{queue}")).success();
        check(&format!("/amq/queue/{queue}.missing")).exits(1);
        assert!(check("/exchange/amq.direct/orders").success().stdout.contains("alternate exchange"));
    }
}

#[test]
fn no_mail_is_deleted_for_a_queue_that_rabbitmq_has_only_just_created() {
    for broker in Broker::among(RABBITMQ) {
        let (mailbox, queue) = (Mailbox::new(), unique("in"));
        mailbox.put(text_mail("order", "text\n"));
        let started = std::time::Instant::now();
        run_once(&swiftlet(broker, [inbound(&mailbox, "imap", &queue)])).success();
        assert!(started.elapsed() > Duration::from_secs(2));
        assert_eq!((broker.drain(&queue).len(), mailbox.count()), (1, 0));
    }
}

#[test]
fn another_consumer_on_the_ledger_queue_costs_no_stall_and_no_repeat() {
    on_each_broker(|broker| {
        let (mailbox, queue, ledger) = (Mailbox::new(), unique("in"), unique("ledger"));
        let config = swiftlet(
            broker,
            [inbound(&mailbox, "pop3", &queue).set("after-delivery", "keep").set("ledger-queue", &ledger)],
        );
        let bridge = Process::started(&config);
        let mut other = broker.connect();
        other.subscribe(&ledger);
        for _ in 0..4 {
            mailbox.put(text_mail("order", "text\n"));
            broker.take(&queue, 1);
            while other.receive_within(Duration::from_millis(200)).is_some() {}
        }
        other.close();
        mailbox.put(text_mail("order", "text\n"));
        broker.take(&queue, 1);
        bridge.stop();
        run_once(&config).success();
        assert!(broker.drain(&queue).is_empty());
    });
}

#[test]
fn a_slow_link_repeats_no_outbound_mail() {
    for broker in Broker::among(RABBITMQ) {
        let (mailbox, queue) = (Mailbox::new(), unique("out"));
        (0..20).for_each(|number| {
            broker.send(&queue, &[("to", &mailbox.address())], &format!("{number} {}", "word ".repeat(20_000)))
        });
        let bridge = Process::run(&swiftlet(far_away(broker).set("heart-beat", 1000), [outbound(&queue)]));
        wait_until("some have gone", || mailbox.count() >= 6);
        let log = bridge.stop();
        assert!(!log.contains("ERROR") && mailbox.count() + broker.drain(&queue).len() == 20, "{log}");
    }
}

#[test]
fn a_slow_link_is_not_taken_for_flow_control() {
    let (mailbox, queue) = (Mailbox::new(), unique("in"));
    (0..6).for_each(|_| mailbox.put(text_mail("large", &"many words in a line\n".repeat(5_000))));
    let log = run_once(&swiftlet(far_away(Broker::ActiveMq), [inbound(&mailbox, "imap", &queue)])).success().log;
    assert!(!log.contains("holding") && mailbox.count() == 0, "{log}");
}

const SCREENSHOT: &str = "Subject: see below\r\nContent-Type: multipart/related; boundary=r\r\n\r\n\
    --r\r\nContent-Type: multipart/alternative; boundary=a\r\n\r\n--a\r\n\r\nThe error is below.\r\n\
    --a\r\nContent-Type: text/html\r\n\r\nThe error is below.<img src=\"cid:shot\">\r\n--a--\r\n\
    --r\r\nContent-Type: image/png\r\nContent-ID: <shot>\r\n\r\npixels\r\n--r--\r\n";

#[test]
fn a_change_of_the_transformer_does_not_delete_a_mail_that_was_delivered_in_part() {
    for at_first in ["delete", "keep"] {
        let (mailbox, queue) = (Mailbox::new(), unique("in"));
        mailbox.put(SCREENSHOT);
        mailbox.put(text_mail("plain", "text\n"));
        let bridge = || inbound(&mailbox, "pop3", &queue);
        run_once(&swiftlet(Broker::ActiveMq, [bridge().set("after-delivery", at_first)])).success();
        run_once(&swiftlet(Broker::ActiveMq, [bridge().set("transformer-class", "JsonTransformer")])).success();
        assert_eq!(Broker::ActiveMq.drain(&queue).len(), 2);
        assert_eq!(Vec::from_iter(mailbox.mails().iter().map(Stored::subject)), ["see below"], "{at_first}");
    }
}

#[test]
fn a_whole_message_is_not_dropped_as_a_repeat_of_one_that_left_something_out() {
    on_each_broker(|broker| {
        let (mailbox, queue) = (Mailbox::new(), unique("in"));
        mailbox.put(SCREENSHOT);
        for class in ["TextMessageTransformer", "JsonTransformer"] {
            let bridge = inbound(&mailbox, "pop3", &queue).set("ledger-queue", unique("ledger"));
            run_once(&swiftlet(broker, [bridge.set("transformer-class", class)])).success();
        }
        let is_whole = Vec::from_iter(broker.drain(&queue).iter().map(|it| it.header("mailOmitted").is_none()));
        assert_eq!((is_whole, mailbox.count()), (vec![false, true], 0));
    });
}

#[test]
fn a_ledger_that_cannot_be_read_outlasts_the_delivery_limit() {
    let (broker, mailbox) = (Broker::Server("rabbitmq-quorum"), Mailbox::new());
    for page in ["mailbridge-journal 1 1 ab\njmap 7\n", "mailbridge-journal 2 1 ab\n", "an order\n"] {
        let ledger = unique("ledger");
        broker.send(&ledger, &[], page);
        let config = swiftlet(broker, [inbound(&mailbox, "imap", &unique("in")).set("ledger-queue", &ledger)]);
        (0..25).for_each(|_| _ = run_once(&config).exits(1));
        assert_eq!(texts(&broker.drain(&ledger)), [page]);
    }
}

#[test]
fn a_half_done_message_is_not_mailed_again_on_a_new_connection() {
    for broker in Broker::among(&[Broker::RabbitMq]) {
        let (mailbox, queue, errors) = (Mailbox::new(), unique("out"), unique("/exchange/missing"));
        let to = format!("{}, unknown@lab.test", mailbox.address());
        broker.send(&queue, &[("to", &to)], "half done");
        let link = Proxy::new(broker.name());
        let far = broker
            .element()
            .set("url", broker.url().replace(&lab::port(broker.name()).to_string(), &link.port.to_string()));
        let bridge = Process::run(&swiftlet(far, [outbound(&queue).set("error-queue", &errors)]));
        bridge.wait_for_log(&format!("sending to queue {errors}"));
        link.arm(Fault { step: "ACK".into(), skip: 0, in_reply: false, harm: Harm::Cut });
        let other = Mailbox::new();
        broker.send(&queue, &[("to", &other.address())], "its acknowledgement is lost");
        other.wait_for(2);
        bridge.stop();
        assert_eq!((mailbox.count(), broker.drain(&queue).len()), (1, 1));
    }
}

#[test]
fn the_original_of_a_mail_with_a_picture_is_kept_and_delivered_once() {
    for protocol in ["imap", "pop3"] {
        let (mailbox, queue) = (Mailbox::new(), unique("in"));
        mailbox.put(SCREENSHOT);
        mailbox.put(text_mail("plain", "text\n"));
        let config = swiftlet(Broker::ActiveMq, [inbound(&mailbox, protocol, &queue)]);
        let bridge = Process::run(&config);
        bridge.wait_for_log("the original of");
        let status = mailbridge(&["status", "--json", &bridge.config_path()]).stdout;
        assert!(status.replace(' ', "").contains("\"originals-kept\":1"), "{status}");
        wait_until("the plain mail has gone", || mailbox.count() == usize::from(protocol == "pop3"));
        bridge.stop();
        run_once(&config).success();

        let messages = Broker::ActiveMq.drain(&queue);
        assert_eq!(
            Vec::from_iter(messages.iter().map(|message| message.header("mailOmitted"))),
            [Some("picture"), None]
        );
        let kept = if protocol == "imap" { mailbox.folder("Originals") } else { mailbox.mails() };
        assert_eq!(Vec::from_iter(kept.iter().map(Stored::subject)), ["see below"]);
    }
}

#[test]
fn refused_messages_on_a_durable_topic_hold_up_no_other() {
    on_each_broker(|broker| {
        let (mailbox, topic) = (Mailbox::new(), unique("news"));
        let config = swiftlet(broker, [outbound(&topic).set("source-type", "topic")]);
        Process::started(&config).stop();
        for to in [["denied@lab.test"; 6].as_slice(), &[&mailbox.address(); 30].map(String::as_str)].concat() {
            broker.send(&format!("/topic/{topic}"), &[("to", to)], "news");
        }
        run_once(&config);
        mailbox.wait_for(30);
    });
}
