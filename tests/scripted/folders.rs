//! Moving and deleting mail on IMAP.

use mailbridge::mail::{self, Account, Disposal, MailboxOptions, Protocol};
use mailbridge::net::{Endpoint, Timeouts, Tls, Trust};
use mailbridge::stop::Stop;

use crate::peer::{interject, reply};
use crate::scenario::{Scenario, assert_mentions};

fn moving(bodies: &[&str], folder: &str) -> Scenario {
    Scenario::imap(bodies).set("after-delivery", "move").set("move-to", folder)
}

#[test]
fn folders_get_the_servers_prefix_and_separator() {
    let scenario =
        moving(&["one"], "Done/2027").offering("NAMESPACE,UIDPLUS").set("mail-host-account-folder", "Orders");
    scenario.server.state().namespace = r#"(("INBOX." ".")) NIL NIL"#;
    scenario.server.always("^SELECT \"Orders", reply("{tag} NO Mailbox does not exist"));
    scenario.run_once().success();
    assert_eq!(scenario.server.heard("^SELECT \"INBOX"), ["SELECT \"INBOX.Orders\""]);
    assert_eq!(scenario.mails()[0].folder, "INBOX.Done.2027");
}

#[test]
fn a_mail_that_a_person_has_just_removed_fails_nothing() {
    for (scenario, command) in [(moving(&["one", "two"], "Done"), "MOVE"), (Scenario::imap(&["one", "two"]), "STORE")] {
        scenario
            .server
            .once(command, reply("{tag} NO [EXPUNGEISSUED] Some of the requested messages no longer exist."));
        scenario.run_once().success();
        scenario.assert_outcome(&["one", "two"], &[]);
    }
}

#[test]
fn a_refused_move_ends_no_pass_and_is_charged_to_no_mail() {
    let bodies: Vec<String> = (0..400).map(|number| format!("{number:x<50000}")).collect();
    let bodies: Vec<&str> = bodies.iter().map(String::as_str).collect();
    let scenario = moving(&bodies, "Done");
    scenario.server.always("MOVE", reply("{tag} NO [NOPERM] Permission denied"));
    let log = scenario.run_once().exits(1).log;
    assert_mentions(&log, &["removing mail from", "NOPERM"]);
    assert!(scenario.delivered() == bodies && !log.contains("deferred"), "{log}");
    assert!(scenario.server.heard("COPY").is_empty());
}

/// Has the library settle the only mail as an original, and gives the folder in which it ends.
fn archive(scenario: &Scenario, folder: &str) -> String {
    let (host, port) = ("127.0.0.1".to_owned(), scenario.server.port);
    let endpoint =
        Endpoint { host, port, tls: Tls::None, trust: Trust::default(), proxy: None, timeouts: Timeouts::default() };
    let account = Account { endpoint, login: None, debug: false };
    let options =
        MailboxOptions { protocol: Protocol::Imap, account, folder: "Orders".into(), idle: false, start: None };
    let mut mailbox = mail::open(&options, &Stop::new().unwrap());
    let number = mailbox.list(None).unwrap().mails[0].number;
    mailbox.settle(&[number], &Disposal::Archive(folder.into())).unwrap();
    mailbox.finish().unwrap();
    let [mail] = &scenario.mails()[..] else { panic!("{:?}", scenario.mails()) };
    assert_eq!(mail.flags, "");
    mail.folder.clone()
}

#[test]
fn an_original_is_moved_if_it_can_be_and_otherwise_stays_without_a_failure() {
    for extensions in ["MOVE", "UIDPLUS"] {
        let scenario = || Scenario::imap(&["one"]).offering(extensions);
        assert_eq!(archive(&scenario(), "Originals"), "Originals");
        assert_eq!(archive(&scenario(), "Orders"), "");
        let refusing = scenario();
        refusing.server.always("CREATE|MOVE|COPY", reply("{tag} NO not here"));
        assert_eq!(archive(&refusing, "Originals"), "");
    }
}

#[test]
fn mail_is_not_moved_into_the_folder_that_is_read() {
    let scenario = moving(&["one"], "Support").set("mail-host-account-folder", "support");
    assert_mentions(&scenario.run_once().exits(1).log, &["move-to names the folder that is being read"]);
    assert!(scenario.server.heard("MOVE|COPY").is_empty());
    assert_eq!(scenario.delivered(), ["one"]);
}

#[test]
fn a_mail_that_may_not_be_deleted_is_not_copied_where_there_is_no_move() {
    let scenario = moving(&["one"], "Done").offering("UIDPLUS");
    scenario.server.always("^SELECT", interject(r"* OK [PERMANENTFLAGS (\Seen)] limited"));
    assert_mentions(&scenario.run_once().exits(1).log, &["right to delete"]);
    assert_eq!(scenario.mails().len(), 1);
}

#[test]
fn mail_that_a_server_only_pretends_to_remove_is_reported() {
    for (scenario, removal, answer) in
        [(Scenario::imap(&["one"]), "STORE", "{tag} OK done"), (Scenario::pop3(&["one"]), "^DELE", "+OK")]
    {
        scenario.server.always(removal, reply(answer));
        let bridge = scenario.run();
        bridge.wait_for_log("the server confirms the removal of 1 delivered mails, but keeps them");
        scenario.server.behave();
        scenario.wait_for(&["one"]);
    }
}

#[test]
fn mail_that_cannot_be_removed_is_not_downloaded_at_every_pass() {
    let scenario = Scenario::imap(&["one"]).set("retrieveinterval", 20);
    scenario.server.always("STORE", reply("{tag} NO [NOPERM] Permission denied"));
    let _bridge = scenario.run();
    scenario.server.wait_to_hear("SEARCH ALL", 100);
    assert!(scenario.server.heard("FETCH.*BODY").len() < 20);
    scenario.server.behave();
    scenario.wait_for(&["one"]);
}
