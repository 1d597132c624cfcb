//! The three kinds of custom transformer, working and failing.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::thread;

use super::leaves_of;
use crate::support::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
const BROKER: Broker = Broker::ActiveMq;

#[test]
fn the_exec_example_works_both_ways() {
    confirm_an_order(command(&["run"]), &format!("exec:python3 {EXAMPLES}/orders.py"));
}

#[test]
fn the_http_example_works_both_ways() {
    let server = Process::spawn(Command::new("python3").args(["-B", &format!("{EXAMPLES}/orders_http.py"), "0"]));
    wait_until("the server listens", || server.stdout().ends_with('\n'));
    confirm_an_order(command(&["run"]), server.stdout().trim());
}

#[test]
fn the_rust_example_works_both_ways() {
    confirm_an_order(example("orders"), "orders");
}

#[test]
fn a_dead_transformer_leaves_everything_in_place_under_every_policy() {
    let dead = format!("http://user:hush@127.0.0.1:{}/hush?key=hush", lab::dead_port());
    let answering = ["503 Busy", "500 Oops", "404 Gone", "200 OK"].map(|status| serve(move |_| status));
    for class in answering.into_iter().chain([dead, "exec:false hush".into(), "exec:/no/such/program".into()]) {
        let (mailbox, queue) = (Mailbox::new(), unique("dead"));
        mailbox.put(text_mail("Order 1", "text"));
        BROKER.send(&queue, &[("to", &mailbox.address())], "text");
        let inbound = ["delete", "flag"].map(|policy| inbound(&mailbox, "imap", &queue).set("error-policy", policy));
        let outbound = ["delete", "error_queue", "retry"].map(|policy| outbound(&queue).set("error-policy", policy));
        for bridge in inbound.into_iter().chain(outbound) {
            let log = run_once(&swiftlet(BROKER, [bridge.set("transformer-class", &class)])).exits(1).log;
            assert!(log.contains("asking the transformer") && !log.contains("hush"), "{log}");
        }
        assert!(!mailbox.wait_for(1)[0].has_flag("\\Flagged"), "{class}");
        assert_eq!([BROKER.drain(&queue).len(), BROKER.drain(&format!("{queue}.errors")).len()], [1, 0], "{class}");
    }
}

#[test]
fn a_mail_that_kills_the_child_blocks_nothing_and_is_kept() {
    let scratch = Scratch::new();
    let script = r#"while read -r line; do case $line in
        *poison*) exit 1;;
        *) echo '{"content":"fine","parts":[{"content":"fine"}]}';;
    esac; done"#;
    survive_poison(command(&["run"]), &format!("exec:sh {}", scratch.write("child.sh", script)));
}

#[test]
fn a_mail_that_breaks_the_service_blocks_nothing_and_is_kept() {
    for status in ["500 Oops", "403 Forbidden"] {
        let service = serve(move |request| if request.contains("poison") { status } else { "201 Fine" });
        survive_poison(command(&["run"]), &service);
    }
}

#[test]
fn a_mail_that_causes_a_panic_blocks_nothing_and_is_kept() {
    survive_poison(example("panicking"), "panicking");
}

#[test]
fn a_temporary_refusal_is_tried_again_while_others_go_on() {
    let scratch = Scratch::new();
    let script = r#"while read -r line; do case $line$(cat "$0.state") in
        *early*busy) echo '{"error":"not yet","temporary":true}';;
        *) echo '{"content":"fine","parts":[{"content":"fine"}]}';;
    esac; done"#;
    scratch.write("child.sh.state", "busy");
    let class = format!("exec:sh {}", scratch.write("child.sh", script));
    let (source, target, received, queue) = (Mailbox::new(), Mailbox::new(), unique("in"), unique("out"));
    for text in ["early", "other"] {
        source.put(text_mail(text, text));
        BROKER.send(&queue, &[("to", &target.address())], text);
    }
    let bridges = [inbound(&source, "imap", &received), outbound(&queue)];
    let bridges = bridges.map(|bridge| bridge.set("transformer-class", &class).set("error-policy", "delete"));
    let process = Process::run(&swiftlet(BROKER, bridges));
    assert_eq!(BROKER.take(&received, 1)[0].header("mailSubject"), Some("other"));
    target.wait_for(1);

    scratch.write("child.sh.state", "ready");
    assert_eq!(BROKER.take(&received, 1)[0].header("mailSubject"), Some("early"));
    target.wait_for(2);
    process.stop();
}

#[test]
fn a_silent_service_has_got_its_password_and_does_not_hold_up_a_stop() {
    let (listener, mailbox) = (TcpListener::bind("127.0.0.1:0").unwrap(), Mailbox::new());
    mailbox.put(text_mail("Order 1", "text"));
    let url = format!("http://ann:p%40ss@{}/", listener.local_addr().unwrap());
    let bridge = inbound(&mailbox, "imap", &unique("silent")).set("transformer-class", url);
    let process = Process::run(&swiftlet(BROKER, [bridge.set("error-policy", "delete")]));
    listener.set_nonblocking(true).unwrap();
    let mut accepted = None;
    wait_until("the bridge asks", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    let (socket, _) = accepted.unwrap();
    let head: Vec<_> =
        BufReader::new(&socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert!(head.iter().any(|line| line.ends_with("Basic YW5uOnBAc3M=")), "{head:?}");
    assert!(!process.stop().contains("no answer within"));
    assert_eq!(mailbox.count(), 1);
}

/// An order comes in by mail and is confirmed by mail, while a mail that is no order is flagged.
fn confirm_an_order(mut program: Command, class: &str) {
    let (shop, customer, queue) = (Mailbox::new(), Mailbox::new(), unique("orders"));
    shop.put(text_mail("Hello", "no order"));
    shop.put(text_mail("Order 17", "two boxes"));
    let bridges = [inbound(&shop, "imap", &queue), outbound(&queue).pair("default-header", "to", customer.address())];
    let config = swiftlet(BROKER, bridges.map(|bridge| bridge.set("transformer-class", class)));
    let process = Process::with_config(&mut program, &config);

    let confirmation = customer.wait_for(1).remove(0);
    assert_eq!(confirmation.subject(), "Order 17 is confirmed");
    assert!(String::from_utf8_lossy(&leaves_of(&confirmation)[1]).contains("two boxes"));
    assert!(shop.wait_for(1)[0].has_flag("\\Flagged"));
    assert!(process.stop().contains("the subject names no order"));
}

/// In each direction, under the policy `delete`, "poison" comes first and something harmless after it.
fn survive_poison(mut program: Command, class: &str) {
    let (source, target, received, queue) = (Mailbox::new(), Mailbox::new(), unique("in"), unique("out"));
    for text in ["poison", "harmless"] {
        source.put(text_mail(text, text));
        BROKER.send(&queue, &[("to", &target.address())], text);
    }
    let bridges = [inbound(&source, "imap", &received), outbound(&queue)];
    let config =
        swiftlet(BROKER, bridges.map(|bridge| bridge.set("transformer-class", class).set("error-policy", "delete")));
    let process = Process::with_config(&mut program, &config);

    assert_eq!(BROKER.take(&received, 1)[0].header("mailSubject"), Some("harmless"));
    assert_eq!(target.wait_for(1)[0].text(), "fine\n");
    assert_eq!(BROKER.take(&format!("{queue}.errors"), 1)[0].text(), "poison");
    assert_eq!(source.wait_for(1)[0].subject(), "poison");
    process.stop();
}

/// `run`, in a program that has transformers of its own.
fn example(name: &str) -> Command {
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--quiet", "--example", name]).args((!cfg!(debug_assertions)).then_some("--release"));
    assert!(build.status().unwrap().success());
    let mut program = Command::new(Path::new(env!("CARGO_BIN_EXE_mailbridge")).with_file_name("examples").join(name));
    program.arg("run");
    program
}

/// Gives the URL of a service that answers with this status: with 201 a valid answer, with any other a web page.
fn serve(status: impl Fn(&str) -> &'static str + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hush", listener.local_addr().unwrap());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let (mut reader, mut request) = (BufReader::new(&socket), String::new());
            let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let length =
                head.filter_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()).max();
            reader.take(length.unwrap()).read_to_string(&mut request).unwrap();
            let status = status(&request);
            let body = if status.starts_with("201") {
                r#"{"content":"fine","parts":[{"content":"fine"}]}"#
            } else {
                "<p>/hush"
            };
            write!(&socket, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    url
}
