//! Schedules on the real clock.

use std::fs;

use jiff::Timestamp;

use crate::operator_daemon::status;
use crate::support::*;

/// The swiftlet in a router whose scheduler runs the inbound bridge `night` from one Unix time to another.
fn scheduled(swiftlet: &str, start: u64, end: u64) -> String {
    let at = Timestamp::from_second(start as i64).unwrap().strftime("at %T");
    let schedule = Element::new("schedule").set("name", "window").set("enabled", true).set("job-group", "JavaMail");
    let schedule = schedule.set("job-name", "Inbound Bridge").pair("parameter", "Bridge Name", "night");
    let schedule = schedule.set("time-expression", at).set("max-runtime", format!("{}s", end - start));
    format!("<router>{swiftlet}{}</router>", Element::new("swiftlet").set("name", "sys$scheduler").item(schedule))
}

#[test]
fn mail_moves_only_inside_the_scheduled_window() {
    let (broker, mailbox, queue) = (Broker::ActiveMq, Mailbox::new(), unique("window"));
    let bridges = swiftlet(broker, [inbound(&mailbox, "imap", &queue).set("name", "night").set("enabled", false)]);
    mailbox.put(text_mail("early", "early"));
    let start = unix_time() + 3;
    let daemon = Process::with_config(command(&["run"]).env("TZ", "UTC"), &scheduled(&bridges, start, start + 3600));
    let file = daemon.config_path();
    let sent: u64 = broker.take(&queue, 1)[0].header("timestamp").unwrap().parse().unwrap();
    assert!(sent / 1000 >= start);

    // The window is cut short only now, so that a slow machine cannot miss it.
    let end = unix_time() + 3;
    fs::write(&file, scheduled(&bridges, start, end)).unwrap();
    mailbridge(&["reload", &file]).success();
    wait_until("the window has closed", || status(&file)["state"] == "outside-schedule");
    assert!(unix_time() >= end);
    mailbox.put(text_mail("late", "late"));
    let tomorrow = Timestamp::from_second(start as i64 + 86_400).unwrap();
    assert_eq!(status(&file)["next"], tomorrow.to_string());
    let check = Process::spawn(command(&["check", "--offline", &file]).env("TZ", "UTC")).finish().success();
    assert!(check.stdout.contains(&tomorrow.strftime("next runs: %a %F %T UTC to").to_string()), "{}", check.stdout);
    assert_eq!((broker.drain(&queue).len(), mailbox.count()), (0, 1));

    mailbridge(&["start", "night", &file]).success();
    assert_eq!(broker.take(&queue, 1)[0].text(), "late");
}

#[test]
fn a_daemon_started_inside_a_window_delivers() {
    let (broker, mailbox, queue) = (Broker::ActiveMq, Mailbox::new(), unique("window"));
    let bridges = swiftlet(broker, [inbound(&mailbox, "imap", &queue).set("name", "night").unset("enabled")]);
    mailbox.put(text_mail("waiting", "one"));
    let config = scheduled(&bridges, unix_time() - 1800, unix_time() + 1800);
    let _daemon = Process::with_config(command(&["run"]).env("TZ", "UTC"), &config);
    assert_eq!(broker.take(&queue, 1)[0].text(), "one");
}
