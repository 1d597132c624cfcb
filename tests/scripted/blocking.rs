//! One bad mail or message must not block those behind it.

use crate::peer::stomp::error;
use crate::peer::{Act, hang_up, reply};
use crate::scenario::{Scenario, assert_mentions};
use crate::support::wait_until;

/// The relay refuses one recipient of each, and the broker refuses the copies for the error queue.
fn send_half_deliverable(scenario: &Scenario, count: usize) {
    (0..count).for_each(|number| scenario.send("good@example.test, unknown@example.test", &number.to_string()));
    scenario.server.always("^RCPT.*unknown", reply("550 5.1.1 no such user"));
    scenario.broker.always("^SEND(?s).*errorReason", error("the queue is full"));
}

#[test]
fn a_mail_over_which_the_server_hangs_up_is_passed_over() {
    let scenario = Scenario::pop3(&["one", "fatal", "three"]).offering("UIDL TOP USER").set("after-delivery", "keep");
    scenario.server.always("^RETR 2", hang_up(""));
    let bridge = scenario.run();
    wait_until("the others have come", || scenario.delivered() == ["one", "three"]);
    assert_mentions(&bridge.stop(), &["deferred mail number=2"]);
}

#[test]
fn a_refused_mail_with_none_behind_it_is_flagged_and_those_before_it_are_removed() {
    for scenario in [Scenario::imap(&["one", "refused"]), Scenario::pop3(&["one", "refused"])] {
        scenario.broker.always("^SEND(?s).*\n\nrefused", error("the frame is too large"));
        assert_mentions(&scenario.run_once().exits(1).log, &["flagged mail", "the frame is too large"]);
        scenario.assert_outcome(&["one"], &["refused"]);
    }
}

#[test]
fn a_copy_that_the_broker_refuses_keeps_its_message_and_lets_the_next_go() {
    let scenario = Scenario::smtp(&["unknown"]).set("retryinterval", 100);
    scenario.server.always("^RCPT.*unknown", reply("550 5.1.1 no such user"));
    scenario.broker.always("^SEND(?s).*/queue/errors", error("a header is too long"));
    let _bridge = scenario.run();
    scenario.broker.wait_to_hear("^SEND(?s).*/queue/errors", 1);
    scenario.send("two@example.test", "two");
    wait_until("the next is sent", || scenario.delivered() == ["two"] && scenario.left() == ["unknown"]);

    scenario.broker.behave();
    scenario.wait_for(&["two"]);
    assert_eq!((scenario.bodies("errors"), scenario.server.heard("^RCPT.*unknown").len()), (vec!["unknown".into()], 1));
}

#[test]
fn a_message_over_which_the_relay_hangs_up_lets_the_others_go_first() {
    let scenario = Scenario::smtp(&["fatal", "two"]).set("retryinterval", 50);
    scenario.server.always("^MESSAGE(?s).*fatal", hang_up(""));
    let bridge = scenario.run();
    scenario.wait_for(&["two"]);
    assert_mentions(&bridge.stop(), &["deferred"]);
    assert!(scenario.bodies("errors").is_empty());
}

#[test]
fn a_relay_that_never_says_whether_it_took_a_mail_gets_three_copies_and_then_one_for_each_retry() {
    let scenario = Scenario::smtp(&["one"]).set("retryinterval", 200);
    scenario.server.always("^MESSAGE", hang_up(""));
    let bridge = scenario.run();
    bridge.wait_for_log("deferred");
    scenario.server.behave();
    scenario.wait_for(&["one"]);
    assert!((4..=6).contains(&scenario.server.heard("^MESSAGE").len()));
}

#[test]
fn mails_whose_copies_the_broker_refuses_count_towards_the_bound_on_repeats() {
    let scenario = Scenario::smtp(&[]).set("retryinterval", 20);
    send_half_deliverable(&scenario, 30);
    let _bridge = scenario.run();
    scenario.server.wait_to_hear("^MESSAGE", 16);
    scenario.broker.wait_to_hear("^SEND", 100);
    assert_eq!(scenario.mails().len(), 16);
    scenario.broker.behave();
    wait_until("each has gone once", || scenario.bodies("errors").len() == 30 && scenario.mails().len() == 30);
}

#[test]
fn mail_goes_on_in_the_room_that_half_done_messages_leave() {
    for half_done in [9, 15] {
        let scenario = Scenario::smtp(&[]);
        send_half_deliverable(&scenario, half_done);
        (0..20).for_each(|_| scenario.send("good@example.test", "plain"));
        let _bridge = scenario.run();
        wait_until("all are mailed", || scenario.mails().len() == half_done + 20 && scenario.left().len() == half_done);
    }
}

#[test]
fn half_done_messages_that_fill_the_bound_on_repeats_go_on_at_once_on_a_new_connection() {
    let scenario = Scenario::smtp(&[]).set("retryinterval", 200);
    send_half_deliverable(&scenario, 20);
    let _bridge = scenario.run();
    scenario.server.wait_to_hear("^MESSAGE", 16);
    scenario.broker.wait_to_hear("^SEND", 100);
    scenario.broker.cut("");
    scenario.broker.behave();
    wait_until("all are done", || scenario.left().is_empty());
    assert_eq!(scenario.mails().len(), 20);
}

#[test]
fn a_single_run_ends_when_half_done_messages_leave_no_room() {
    // The plain ones widen the windows, so that the second consumer has new messages ahead of those of the first.
    let scenario = Scenario::smtp(&["good"; 200]).set("number-of-consumers", 2);
    scenario.server.once("^RCPT.*unknown", Act::Hold);
    send_half_deliverable(&scenario, 200);
    std::thread::scope(|scope| {
        let run = scope.spawn(|| scenario.run_once());
        scenario.broker.wait_to_hear("^DISCONNECT", 1);
        scenario.server.release();
        assert_mentions(&run.join().unwrap().exits(1).log, &["the queue is full"]);
    });
    assert_eq!(scenario.left().len(), 199);
}

#[test]
fn a_large_half_done_message_stops_no_other_and_is_not_mailed_again_on_a_new_connection() {
    for consumers in [1, 3] {
        let scenario = Scenario::smtp(&[]).set("retryinterval", 200).set("number-of-consumers", consumers);
        let body = "Half done.\n".repeat(mailbridge::limits::BACKLOG_BYTES / 10);
        scenario.send("good@example.test, unknown@example.test", &body);
        scenario.server.always("^RCPT.*unknown", reply("550 5.1.1 no such user"));
        scenario.broker.always("^SEND(?s).*errorReason", error("the frame is too large"));
        let bridge = scenario.run();
        scenario.broker.wait_to_hear("^SEND(?s).*errorReason", 3);
        scenario.send("two@example.test", "two");
        wait_until("the next is sent", || scenario.mails().len() == 2 && scenario.left().len() == 1);

        let subscriptions = scenario.broker.heard("^SUBSCRIBE(?s).*/queue/mail\n").len();
        scenario.broker.cut("");
        scenario.broker.wait_to_hear("^SUBSCRIBE(?s).*/queue/mail\n", subscriptions + consumers);
        scenario.broker.behave();
        wait_until("its copy is stored", || scenario.left().is_empty());
        bridge.stop();
        let [entry] = &scenario.messages("errors")[..] else { panic!("not one entry") };
        assert!(entry.text().trim_end() == body.trim_end());
        assert_eq!(entry.header("errorRecipients"), Some("unknown@example.test"));
        assert_eq!(scenario.server.heard("^RCPT.*good").len(), 1);
    }
}

#[test]
fn an_error_queue_that_holds_a_copy_back_holds_up_no_outcome() {
    let scenario = Scenario::smtp(&["unknown"]).set("outcome-queue", "outcomes");
    scenario.server.always("^RCPT.*unknown", reply("550 5.1.1 no such user"));
    scenario.broker.always("^SEND(?s).*/queue/errors", Act::Silence);
    let _bridge = scenario.run();
    scenario.broker.wait_to_hear("^SEND(?s).*/queue/errors", 1);
    (0..40).for_each(|number| scenario.send("good@example.test", &number.to_string()));
    wait_until("all others are done", || scenario.left() == ["unknown"]);
    assert_eq!((scenario.messages("outcomes").len(), scenario.broker.heard("^SEND(?s).*/queue/errors").len()), (41, 1));
}

#[test]
fn retries_take_turns_with_new_messages() {
    let scenario = Scenario::smtp(&["later"; 5]).set("retryinterval", 10).set("max-rate", "20/s");
    scenario.server.always("^RCPT.*later", reply("451 4.3.0 not now"));
    let _bridge = scenario.run();
    scenario.server.wait_to_hear("^RCPT.*later", 8);
    scenario.send("new@example.test", "new");
    wait_until("it has gone", || scenario.delivered() == ["new"]);
}

#[test]
fn a_record_of_an_unknown_kind_stops_the_bridge_and_is_left_as_it_was() {
    let (scenario, page) =
        (Scenario::imap(&["one"]).set("ledger-queue", "ledger"), "mailbridge-journal 1 1 ab\njmap 7");
    scenario.broker.state().put("ledger", &[], format!("{page}\n"));
    assert_mentions(&scenario.run_once().exits(1).log, &["a newer mailbridge", "ledger-queue"]);
    assert!(scenario.bodies("ledger").contains(&page.to_owned()) && scenario.left() == ["one"]);
}

#[test]
fn a_start_with_a_mistyped_user_does_not_cost_a_named_ledger_its_cursor() {
    let scenario = Scenario::imap(&["one"]).set("after-delivery", "keep").set("ledger-queue", "ledger");
    scenario.run_once().success();
    let scenario = scenario.set("mail-host-account-name", "anne");
    scenario.server.always("LOGIN|AUTHENTICATE", reply("{tag} NO [AUTHENTICATIONFAILED] no such user"));
    assert_mentions(&scenario.run_once().exits(1).log, &["for another user or folder"]);
    scenario.server.behave();
    let scenario = scenario.set("mail-host-account-name", "ann");
    scenario.run_once().success();
    scenario.assert_outcome(&["one"], &["one"]);
}

#[test]
fn a_foreign_message_in_the_ledger_queue_stops_the_bridge_and_is_left_as_it_was() {
    let scenario = Scenario::imap(&["one"]).set("ledger-queue", "orders");
    scenario.broker.state().put("orders", &[], "an order\n");
    assert_mentions(&scenario.run_once().exits(1).log, &["not a ledger record", "ledger-queue"]);
    assert_eq!((scenario.bodies("orders"), scenario.left()), (vec!["an order".into()], vec!["one".into()]));
}
