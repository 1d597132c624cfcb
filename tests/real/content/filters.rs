//! Filters, the reject queue, notices and loops.

use super::leaves_of;
use crate::support::*;

fn filter(kind: &str, name: &str, value: &str) -> Element {
    Element::new("mail-filter").set("name", kind).set("filter-type", kind).pair("filter-property", name, value)
}

fn definition(queue: &str) -> Element {
    Element::new("mail-filter-definition")
        .set("mail-filter-reject-queue", format!("{queue}.rejected"))
        .set("mail-filter-notice-queue", format!("{queue}.notices"))
        .set("mail-filter-reject-from-address", "desk@lab.test")
}

#[test]
fn each_filter_sends_its_mail_whole_to_the_reject_queue() {
    let rejected = [
        text_mail("=?utf-8?Q?sp=C3=A4m?=", "header\n"),
        text_mail("body", "buy pills\n"),
        "Content-Type: application/zip\r\n\r\nPK\r\n".to_owned(),
        text_mail("size", &"line\n".repeat(500)),
        "Date: 1 Jan 2001 00:00:00 +0000\r\n\r\nold\r\n".to_owned(),
    ];
    for broker in Broker::ALL {
        let (mailbox, queue) = (Mailbox::new(), unique("filtered"));
        rejected.iter().for_each(|mail| mailbox.put(mail));
        mailbox.put("Subject: good\r\n\r\nwanted\r\n");
        let filters = definition(&queue)
            .item(filter("header", "subject", "^späm$"))
            .item(filter("body", "words", r"\bpills\b"))
            .item(filter("attachment", "type", "zip"))
            .item(filter("size", "kb", "2"));
        run_once(&swiftlet(broker, [inbound(&mailbox, "pop3", &queue).set("max-mail-age", "3650d").child(filters)]))
            .success();

        assert_eq!(broker.drain(&queue).iter().map(Frame::text).collect::<Vec<_>>(), ["wanted\n"]);
        let frames = broker.drain(&format!("{queue}.rejected"));
        assert_eq!(frames.iter().map(Frame::text).collect::<Vec<_>>(), rejected);
        for (frame, reason) in frames.iter().zip(["header", "body", "attachment", "size", "max-mail-age"]) {
            assert!(frame.header("errorReason").unwrap().contains(reason), "{frame:?}");
        }
        assert_eq!(mailbox.count(), 0);
    }
}

#[test]
fn a_notice_reaches_the_sender_and_a_rejected_mail_reaches_only_the_operator() {
    for broker in Broker::ALL {
        let ([mailbox, sender, victim, operator], queue) = ([(); 4].map(|()| Mailbox::new()), unique("noticed"));
        let mail = format!("From: {}\r\nTo: {}\r\nSubject: spam\r\n\r\ntext\r\n", sender.address(), victim.address());
        mailbox.put(&mail);
        mailbox.put(format!("Auto-Submitted: auto-replied\r\n{mail}"));
        let filter = filter("header", "subject", "spam").set("return-to-sender", true).set("rejection-message", "Nö.");
        run_once(&swiftlet(broker, [inbound(&mailbox, "imap", &queue).child(definition(&queue).item(filter))]))
            .success();

        let forward = outbound(&format!("{queue}.rejected")).pair("default-header", "to", operator.address());
        run_once(&swiftlet(broker, [outbound(&format!("{queue}.notices")), forward])).success();
        assert!(operator.wait_for(2).iter().any(|forwarded| leaves_of(forwarded) == [mail.as_bytes()]));
        let notice = sender.wait_for(1).remove(0);
        assert_eq!((notice.text().as_str(), notice.header("return-path").as_deref()), ("Nö.\n", Some("<>")));
        assert_eq!((notice.header("auto-submitted").as_deref(), victim.count()), (Some("auto-replied"), 0));
    }
}

#[test]
fn a_mail_that_comes_round_again_is_stopped() {
    let (mailbox, queue) = (Mailbox::new(), unique("loop"));
    mailbox.put(text_mail("round", "and round"));
    let bridges = [
        inbound(&mailbox, "imap", &queue).child(definition(&queue)),
        outbound(&queue).pair("default-header", "to", mailbox.address()),
    ];
    let process = Process::run(&swiftlet(Broker::ActiveMq, bridges));
    let stopped = Broker::ActiveMq.take(&format!("{queue}.rejected"), 1).remove(0);
    assert!(stopped.header("errorReason").unwrap().contains("loop"));
    process.stop();
    assert_eq!((mailbox.count(), Broker::ActiveMq.drain(&queue).len()), (0, 0));
}
