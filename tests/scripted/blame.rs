//! Whose failure it is: one message's, or the bridge's.

use std::time::Duration;

use crate::peer::stomp::error;
use crate::peer::{Act, hang_up, reply};
use crate::scenario::{Scenario, assert_mentions};
use crate::support::{unix_time, wait_until};

const SUSPENSIONS: [&str; 3] = [
    "554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException",
    "554 Message rejected: Sending paused for this account",
    "550 5.4.6 Unusual sending activity detected",
];

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("user{number}")).collect()
}

fn queue_of(count: usize) -> Scenario {
    Scenario::smtp(&names(count).iter().map(String::as_str).collect::<Vec<_>>())
}

fn retry_entries(scenario: &Scenario) -> Vec<String> {
    scenario.bodies("mailbridge.retry")
}

/// Fills the retry queue as a bridge would have, so many seconds from now.
fn stored_retries(scenario: &Scenario, count: usize, [since, copied, due]: [i64; 3]) {
    scenario.run_once().success();
    let frames = scenario.broker.heard("^SUBSCRIBE(?s).*mailbridge.retry");
    let queues =
        frames.iter().flat_map(|frame| frame.lines()).filter_map(|line| line.strip_prefix("destination:/queue/"));
    let queue = queues.min_by_key(|name| name.len()).unwrap();
    let [since, copied, due] = [since, copied, due].map(|seconds| (unix_time() as i64 + seconds) * 1000);
    for (number, name) in names(count).iter().enumerate() {
        let (note, to) = (format!("1 {number:x} {since} {copied} {due}"), format!("{name}@example.test"));
        scenario.broker.state().put(queue, &[("mailbridgeRetry", &note), ("to", &to)], name.as_str());
    }
}

#[test]
fn a_throttled_recipient_holds_up_nobody_else() {
    let scenario = Scenario::smtp(&[["slow"; 5].as_slice(), &["two"]].concat()).set("retryinterval", "1h");
    scenario.server.always("^RCPT.*slow", reply("450 4.2.1 Recipient mailbox is throttled"));
    let bridge = scenario.run();
    scenario.wait_for(&["two"]);
    assert_eq!(retry_entries(&scenario), ["slow"; 5]);
    assert!(!bridge.stop().contains("ERROR"));
}

#[test]
fn a_refusal_is_not_taken_for_a_quota_by_its_words() {
    let scenario = Scenario::smtp(&["spam", "two"]).set("error-policy", "delete");
    scenario.server.always("^MESSAGE spam", reply("554 5.7.1 Message contains the blocked URL dailydeals.example"));
    scenario.run_once().exits(1);
    scenario.assert_outcome(&["two"], &[]);
    assert_eq!((scenario.bodies("errors"), scenario.server.heard("^MESSAGE spam").len()), (vec!["spam".into()], 1));
}

#[test]
fn a_suspended_account_costs_no_message_under_any_policy() {
    for (words, policy) in SUSPENSIONS.into_iter().zip(["delete", "error_queue", "delete"]) {
        let scenario = queue_of(20).set("error-policy", policy);
        scenario.server.always("^MESSAGE", reply(words));
        assert_mentions(&scenario.run_once().exits(1).log, &[words]);
        assert_eq!((scenario.left().len() + retry_entries(&scenario).len(), scenario.bodies("errors").len()), (20, 0));

        let bridge = scenario.run();
        bridge.wait_for_log("ERROR");
        scenario.server.behave();
        wait_until("all are delivered", || scenario.delivered().len() == 20 && scenario.left().is_empty());
        assert!(scenario.bodies("errors").is_empty());
    }
}

#[test]
fn messages_that_were_blamed_before_the_suspension_showed_leave_the_error_queue_again() {
    let scenario = Scenario::smtp(&[]);
    scenario.broker.state().put("errors", &[("errorBridge", "other")], "not ours");
    scenario.server.always("^MESSAGE", reply(SUSPENSIONS[1]));
    let bridge = scenario.run();
    for (name, entries) in [("one", 2), ("two", 3)] {
        scenario.send(&format!("{name}@example.test"), name);
        wait_until("it is in the error queue", || scenario.bodies("errors").len() == entries);
    }
    scenario.send("three@example.test", "three");
    bridge.wait_for_log("ERROR");
    scenario.server.behave();
    scenario.wait_for(&["three", "one", "two"]);
    assert_eq!(scenario.bodies("errors"), ["not ours"]);
}

#[test]
fn a_message_that_has_expired_in_the_error_queue_stays_there() {
    let scenario = Scenario::smtp(&[]);
    scenario.server.always("^MESSAGE", reply(SUSPENSIONS[1]));
    let bridge = scenario.run();
    for (name, expiry, entries) in [("one", "1000", 1), ("two", "4000000000000", 2)] {
        scenario.broker.state().put("mail", &[("to", &format!("{name}@example.test")), ("expires", expiry)], name);
        wait_until("it is in the error queue", || scenario.bodies("errors").len() == entries);
    }
    scenario.send("three@example.test", "three");
    bridge.wait_for_log("ERROR");
    scenario.server.behave();
    scenario.wait_for(&["three", "two"]);
    assert_eq!(scenario.bodies("errors"), ["one"]);
    assert_eq!(scenario.broker.heard("(?s)^SEND.*\nexpires:4000000000000").len(), 1);
}

#[test]
fn a_reply_outlasts_one_broken_connection() {
    let scenario = Scenario::smtp(&[]);
    scenario.broker.state().put("mail", &[("to", "ann@example.test"), ("reply-to", "/queue/replies")], "one");
    scenario.broker.once("^SEND(?s).*/queue/replies", hang_up(""));
    scenario.run_once().success();
    scenario.assert_outcome(&["one"], &[]);
    assert_eq!(scenario.messages("replies").len(), 1);
}

#[test]
fn a_rate_limit_costs_a_short_pause_and_no_retry() {
    let scenario = queue_of(6).set("retryinterval", "1h");
    for name in &names(6)[2..5] {
        scenario
            .server
            .once(&format!("^MESSAGE {name}"), reply("454 Throttling failure: Maximum sending rate exceeded"));
    }
    let scenario = scenario.offering("8BITMIME");
    let _bridge = scenario.run();
    wait_until("all are delivered", || scenario.delivered().len() == 6 && scenario.left().is_empty());
    assert!(scenario.broker.heard("^SEND(?s).*mailbridge.retry").is_empty());
}

#[test]
fn a_bridge_whose_relay_dies_gives_its_messages_to_another() {
    let scenario = queue_of(100).set("retryinterval", "1h");
    scenario.server.always("^MESSAGE user10", hang_up(""));
    scenario.server.once("^MAIL", Act::Hold);
    let _first = scenario.run();
    scenario.server.wait_to_hear("^MAIL", 1);
    scenario.server.always("GREETING", reply("421 4.3.2 shutting down"));
    scenario.server.release();
    scenario.server.wait_to_hear("^MESSAGE user10", 1);

    let mut other = Scenario::smtp(&[]);
    other.broker_element = scenario.broker_element.clone();
    let _second = other.run();
    wait_until("the queue is empty", || scenario.left().is_empty());
    assert_eq!(scenario.delivered().len() + other.delivered().len(), 100);
}

#[test]
fn copies_that_a_full_store_does_not_take_hold_up_no_mail() {
    let scenario = queue_of(100);
    scenario.server.always("^RCPT.*user[0-9]*0@", reply("450 4.2.0 greylisted"));
    scenario.broker.always("^SEND(?s).*mailbridge.retry", Act::Hold);
    let _bridge = scenario.run();
    wait_until("the others are delivered", || scenario.delivered().len() == 90 && scenario.left().len() == 10);
}

#[test]
fn a_deferred_message_of_which_the_broker_takes_no_copy_is_still_tried_again() {
    let scenario = Scenario::smtp(&["one"]).set("retryinterval", 200);
    scenario.server.once("^RCPT", reply("450 4.2.0 greylisted"));
    scenario.broker.always("^SEND(?s).*mailbridge.retry", error("the store is full"));
    let _bridge = scenario.run();
    scenario.wait_for(&["one"]);
}

#[test]
fn a_lone_large_mail_that_the_broker_refuses_is_flagged_and_not_downloaded_again_and_again() {
    let large = "refused\n".to_owned() + &"and more and more\n".repeat(300_000);
    let scenario = Scenario::imap(&[&large]).set("transformer-max-message-size", -1);
    scenario.broker.always("^SEND(?s).*\n\nrefused", hang_up(""));
    let bridge = scenario.run();
    assert_mentions(&bridge.wait_for_log("flagged mail"), &["maxFrameSize"]);
    wait_until("it is flagged", || scenario.mails()[0].flags == "\\Flagged");
    scenario.server.wait_to_hear("SEARCH", scenario.server.heard("SEARCH").len() + 6);
    assert_eq!(scenario.server.heard("FETCH.*BODY").len(), 3);
}

#[test]
fn a_clock_that_has_been_put_back_holds_up_no_retry() {
    let scenario = Scenario::smtp(&[]).set("retryinterval", "10m");
    stored_retries(&scenario, 5, [7000, 7200, 7800]);
    let _bridge = scenario.run();
    wait_until("all are delivered", || scenario.delivered().len() == 5);
}

#[test]
fn a_clock_that_has_jumped_by_years_expires_no_retry() {
    let (scenario, years) = (Scenario::smtp(&[]).set("retryinterval", "10m"), 3 * 365 * 86_400);
    stored_retries(&scenario, 1, [-years - 60, -years, -years + 600]);
    scenario.server.always("^RCPT", reply("450 4.2.0 greylisted"));
    scenario.run_once();
    assert_eq!(
        (scenario.server.heard("^RCPT").len(), retry_entries(&scenario).len(), scenario.bodies("errors").len()),
        (1, 1, 0)
    );
}

#[test]
fn many_entries_that_are_not_due_are_not_written_again_and_hide_no_new_one() {
    let scenario = Scenario::smtp(&[]).set("retryinterval", 100);
    stored_retries(&scenario, 2_000, [-20_000, -600, 3_000]);
    scenario.send("new@example.test", "new");
    scenario.server.once("^RCPT.*new", reply("450 4.2.0 greylisted"));
    let (start, _bridge) = (std::time::Instant::now(), scenario.run());
    scenario.wait_for(&["new"]);
    let rewritten = scenario.broker.heard("^SEND(?s).*\n\nuser").len();
    assert!(Duration::from_secs(rewritten as u64) <= start.elapsed() + Duration::from_secs(1), "{rewritten}");
}

#[test]
fn a_reply_goes_to_any_queue_but_our_own() {
    let scenario = Scenario::smtp(&[]);
    for queue in ["acme.mailbridge.replies", "mailbridge.ledger.1"] {
        scenario.broker.state().put(
            "mail",
            &[("to", "ann@example.test"), ("reply-to", &format!("/queue/{queue}"))],
            "text",
        );
    }
    scenario.run_once().success();
    assert_eq!(["acme.mailbridge.replies", "mailbridge.ledger"].map(|queue| scenario.messages(queue).len()), [1, 0]);
}

#[test]
fn a_failing_bridge_sends_one_probe_after_each_pause() {
    let scenario = queue_of(3).set("retryinterval", "1h");
    scenario.server.always("^MESSAGE", reply(SUSPENSIONS[1]));
    let (start, _bridge) = (std::time::Instant::now(), scenario.run());
    scenario.server.wait_to_hear("^MESSAGE", 6);
    assert!(start.elapsed() >= Duration::from_millis(750 + 1500 + 3000));
}

#[test]
fn several_large_mails_that_the_broker_refuses_are_each_flagged() {
    let large = "refused\n".to_owned() + &"and more and more\n".repeat(200_000);
    let scenario = Scenario::imap(&[&large, &large, &large]).set("transformer-max-message-size", -1);
    scenario.broker.always("^SEND(?s).*\n\nrefused", hang_up(""));
    scenario.run().wait_for_logs("flagged mail", 3);
}

#[test]
fn a_bridge_recovers_when_the_mails_that_made_it_fail_are_marked_as_deleted() {
    let scenario = Scenario::imap(&["one", "two", "three"]);
    scenario.server.always("FETCH.*BODY", reply("{tag} NO cannot read it"));
    let bridge = scenario.run();
    bridge.wait_for_log("ERROR");
    scenario.server.state().mails.iter_mut().for_each(|mail| mail.flags += "\\Deleted");
    bridge.wait_for_log("started again");
}
