//! The invoice inbox of `conf/examples`: routes, one message for each PDF, and `start-from`.

use std::fs::File;
use std::time::{Duration, UNIX_EPOCH};

use mailbridge::config::{Url, parse_url};
use mailbridge::mail::{self, Cursor, MailboxOptions};
use mailbridge::stop::Stop;

use crate::support::*;
use crate::{on_each_broker, texts};

/// 2027-01-01T00:00Z
const NEW_YEAR: u64 = 1_798_761_600;

fn with_files(text: &str, names: &[&str]) -> String {
    let file = |name| format!("--b\r\nContent-Type: application/octet-stream; name={name}\r\n\r\n%PDF {name}\r\n");
    let files: String = names.iter().map(file).collect();
    format!("Subject: Files\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\n{text}\r\n{files}--b--\r\n")
}

/// Dovecot takes a file's time for the time of its arrival.
fn put_at(mailbox: &Mailbox, second: u64, mails: impl IntoIterator<Item = String>) {
    mails.into_iter().for_each(|mail| mailbox.put(mail));
    for entry in mailbox.maildir().join("new").read_dir().unwrap() {
        File::open(entry.unwrap().path()).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    }
    mailbox.imap(&["SELECT INBOX"]);
}

#[test]
fn the_invoice_inbox_leaves_5000_older_mails_alone() {
    let (broker, mailbox, prefix) = (Broker::ActiveMq, Mailbox::new(), unique("q"));
    put_at(&mailbox, NEW_YEAR - 400 * 86_400, (0..4999).map(|_| with_files("Old.", &["old.pdf"])));
    put_at(&mailbox, NEW_YEAR - 1, [with_files("A second early.", &["early.pdf"])]);
    let new =
        [with_files("Please pay.", &["a.pdf", "B.PDF"]), with_files("", &["credit-7.pdf"]), text_mail("Hi", "Hi\n")];
    put_at(&mailbox, NEW_YEAR, new);
    let config = include_str!("../../conf/examples/invoices.xml")
        .replace("stomp://localhost:61613", &broker.url())
        .replace("imaps://invoices:${env:MAIL_PASSWORD}", &format!("imap://{}:{}", mailbox.user, mailbox.password))
        .replace("mail.example.com", &format!("127.0.0.1:{}", lab::port("imap")))
        .replace("target-name=\"", &format!("target-name=\"{prefix}."));
    let run = |arguments| {
        let mut command = command(arguments);
        Process::with_config(command.env("TZ", "UTC0").env("RUST_LOG", "trace"), &config).finish().success()
    };
    let forecast = run(&["check"]).stdout;
    assert!(
        forecast.contains("has 3 waiting") && forecast.contains(&format!("(queue {prefix}.credit-notes)")),
        "{forecast}"
    );
    let log = run(&["run", "--once"]).log + &run(&["run", "--once"]).log;

    let invoices = broker.drain(&format!("{prefix}.invoices"));
    assert_eq!(texts(&invoices), ["%PDF a.pdf", "%PDF B.PDF"]);
    let names = ["filename", "mailPart", "mailParts", "mailOmitted", "mailSubject"];
    assert_eq!(names.map(|name| invoices[1].header(name).unwrap()), ["B.PDF", "2", "2", "text", "Files"]);
    assert_eq!(texts(&broker.drain(&format!("{prefix}.credit-notes"))), ["%PDF credit-7.pdf"]);
    assert_eq!(broker.drain(&format!("{prefix}.invoices-other")).len(), 1);

    let fetches = regex::Regex::new(r"UID FETCH (\d+)\S* \((.*)\)").unwrap();
    assert!(fetches.is_match(&log));
    for fetch in fetches.captures_iter(&log) {
        let lowest = if fetch[2].contains("BODY") { 5001 } else { 5000 };
        assert!(fetch[1].parse::<u32>().unwrap() >= lowest, "{}", &fetch[0]);
    }
    let untouched = mailbox.imap(&["EXAMINE INBOX", "SEARCH UNSEEN UNFLAGGED UNDELETED"]);
    assert_eq!(untouched[0].0.split(' ').skip(2).count(), 5003);
}

#[test]
fn setting_the_start_back_brings_the_earlier_mail_and_repeats_none() {
    let (broker, mailbox, queue) = (Broker::ActiveMq, Mailbox::new(), unique("in"));
    // A mail that is moved into a folder keeps its time, so the times need not rise.
    for (hour, body) in [(11, "eleven\n"), (1, "one\n"), (12, "twelve\n"), (9, "nine\n"), (13, "thirteen\n")] {
        put_at(&mailbox, NEW_YEAR + hour * 3600, [text_mail("kept", body)]);
    }
    let mut cursor = None;
    for (start, expected) in [
        ("2027-01-01T13:00+01:00", &["twelve\n", "thirteen\n"][..]),
        ("2027-01-01T09:00Z", &["eleven\n", "nine\n"]),
        ("", &["one\n"]),
    ] {
        let bridge = inbound(&mailbox, "imap", &queue).set("after-delivery", "keep").set("start-from", start);
        run_once(&swiftlet(broker, [bridge])).success();
        assert_eq!(texts(&broker.drain(&queue)), expected, "{start}");

        // When a ledger stores its cursor depends on timing, so the same steps are also taken with a cursor alone.
        let url = format!("imap://{}:{}@127.0.0.1:{}", mailbox.user, mailbox.password, lab::port("imap"));
        let Ok(Url::Mailbox(options)) = parse_url(&url, None, None) else { panic!() };
        let mut folder = mail::inspect(&MailboxOptions { start: start.parse().ok(), ..options }, &Stop::new().unwrap());
        for new in [expected.len(), 0] {
            let listing = folder.list(cursor.as_ref()).unwrap();
            let before = Cursor::advance(cursor.as_ref(), &listing, |_| false);
            let wanted = listing.mails.iter().filter(|mail| !before.as_ref().is_some_and(|it| it.covers(mail.id)));
            assert_eq!((wanted.count(), &listing.renumbered), (new, &None), "{start}");
            cursor = Cursor::parse(&Cursor::advance(before.as_ref(), &listing, |_| true).unwrap().to_string());
        }
    }
}

#[test]
fn a_split_mail_is_deleted_only_if_its_files_are_all_of_it() {
    on_each_broker(|broker| {
        let (mailbox, queue) = (Mailbox::new(), unique("in"));
        put_at(&mailbox, NEW_YEAR - 1, [with_files("", &["old.pdf"])]);
        put_at(&mailbox, NEW_YEAR, [with_files("", &["a.pdf", "b.pdf"]), with_files("New account!", &["c.pdf"])]);
        let bridge = inbound(&mailbox, "imap", &queue).set("split-attachments", "pdf$");
        run_once(&swiftlet(broker, [bridge.set("start-from", "2027-01-01T00:00Z")])).success();

        assert_eq!(texts(&broker.drain(&queue)), ["%PDF a.pdf", "%PDF b.pdf", "%PDF c.pdf"]);
        let raws = |folder| Vec::from_iter(mailbox.folder(folder).into_iter().map(|mail| mail.raw));
        assert_eq!(raws("INBOX"), [with_files("", &["old.pdf"]).into_bytes()]);
        assert_eq!(raws("Originals"), [with_files("New account!", &["c.pdf"]).into_bytes()]);
    });
}

#[test]
fn a_file_that_is_too_large_for_the_broker_does_not_have_the_others_repeated_at_each_try() {
    let (broker, mailbox, queue) = (Broker::Server("rabbitmq"), Mailbox::new(), unique("in"));
    let large = format!("{}\r\n", "x".repeat(998)).repeat(4300);
    mailbox.put(with_files("", &["small.pdf", "large.pdf"]).replace("%PDF large.pdf", &large));
    let bridge = inbound(&mailbox, "imap", &queue).set("split-attachments", "pdf$");
    let bridge = Process::run(&swiftlet(broker, [bridge.set("transformer-max-message-size", -1)]));
    bridge.wait_for_logs("flagged mail", 2);
    bridge.stop();
    assert!(broker.drain(&queue).len() <= mailbridge::limits::INTERRUPTIONS as usize);
    assert_eq!(mailbox.count(), 1);
}
