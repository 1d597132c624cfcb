//! Schedules on the real clock.

use jiff::{SignedDuration, Timestamp};

use crate::support::*;

/// A daemon whose one bridge has a single window, which starts so many seconds from now.
fn scheduled(mailbox: &Mailbox, queue: &str, starts_in: i64, max_runtime: &str) -> Process {
    let start = Timestamp::now() + SignedDuration::from_secs(starts_in);
    let schedule = Element::new("schedule")
        .set("name", "window")
        .set("enabled", true)
        .set("job-group", "JavaMail")
        .set("job-name", "Inbound Bridge")
        .set("time-expression", start.strftime("at %T"))
        .set("max-runtime", max_runtime)
        .pair("parameter", "Bridge Name", "b");
    let scheduler = Element::new("swiftlet").set("name", "sys$scheduler").item(schedule);
    let bridges = swiftlet(Broker::ActiveMq, [inbound(mailbox, "imap", queue).set("name", "b").unset("enabled")]);
    Process::with_config(command(&["run"]).env("TZ", "UTC0"), &format!("<router>{bridges}{scheduler}</router>"))
}

#[test]
fn a_daemon_started_inside_a_window_delivers() {
    let (mailbox, queue) = (Mailbox::new(), unique("queue"));
    mailbox.put(text_mail("waiting", "one\n"));
    let daemon = scheduled(&mailbox, &queue, -1800, "1h");
    assert_eq!(Broker::ActiveMq.take(&queue, 1)[0].text(), "one\n");
    daemon.stop();
}

#[test]
fn mail_moves_only_while_the_window_is_open() {
    let (mailbox, queue) = (Mailbox::new(), unique("queue"));
    mailbox.put(text_mail("early", "one\n"));
    let opens = Timestamp::now().as_second() + 3;
    let daemon = scheduled(&mailbox, &queue, 3, "12s");
    Broker::ActiveMq.take(&queue, 1);
    assert!(Timestamp::now().as_second() >= opens, "delivered before the window");

    daemon.wait_for_log("has stopped");
    mailbox.put(text_mail("late", "two\n"));
    assert!(mailbridge(&["status", &daemon.config_path()]).success().stdout.contains("schedule"));
    daemon.stop();
    assert_eq!(mailbox.mails().iter().map(Stored::subject).collect::<Vec<_>>(), ["late"]);
}
