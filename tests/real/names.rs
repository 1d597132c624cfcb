//! Names that a broker would take, only to drop the message.

use crate::support::*;

#[test]
fn a_missing_queue_that_rabbitmq_would_not_declare_leaves_the_mail_in_its_mailbox() {
    let (broker, mailbox, queue) = (Broker::RabbitMq, Mailbox::new(), unique("in"));
    mailbox.put(text_mail("test", "one\n"));
    let config = swiftlet(broker, [inbound(&mailbox, "imap", &format!("/amq/queue/{queue}"))]);
    assert!(run_once(&config).exits(1).log.contains("no queue"));
    assert_eq!(mailbox.mails().len(), 1);

    broker.send(&queue, &[("x-queue-name", &queue)], "first");
    run_once(&config).success();
    let messages = broker.take(&queue, 2);
    assert_eq!((messages[0].header("redelivered"), messages[1].text()), (Some("false"), "one\n".into()));
}

#[test]
fn a_name_with_a_slash_is_kept_for_a_later_consumer_on_every_broker() {
    crate::on_each_broker(|broker| {
        let (source, sink, queue) = (Mailbox::new(), Mailbox::new(), format!("/queue/{}", unique("slash")));
        source.put(text_mail("test", "one\n"));
        run_once(&swiftlet(broker, [inbound(&source, "imap", &queue)])).success();
        run_once(&swiftlet(broker, [outbound(&queue).pair("default-header", "to", sink.address())])).success();
        assert_eq!(sink.wait_for(1)[0].text(), "one\n");
    });
}
