//! Mail that real programs wrote, against a second parser's reading of it.

use std::path::Path;
use std::{env, fs};

use serde_json::{Map, Value};

use super::{bytes_of, leaves_of, parts_of, translation};
use crate::support::*;

#[test]
#[ignore = "needs MAILBRIDGE_SAMPLES"]
fn every_sample_arrives_as_expected_and_goes_back_out_whole() {
    let folder = Path::new(&env::var("MAILBRIDGE_SAMPLES").unwrap()).join("mail-corpus");
    let expected: Map<String, Value> =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    for broker in Broker::ALL {
        let (source, target, queue) = (Mailbox::new(), Mailbox::new(), unique("corpus"));
        expected.keys().for_each(|name| source.put(fs::read(folder.join(name)).unwrap()));
        let bridge = inbound(&source, "imap", &queue).set("transformer-class", "GenericMultipartTransformer");
        run_once(&swiftlet(broker, [bridge])).success();

        let frames = broker.take(&queue, expected.len());
        let mut client = broker.connect();
        for ((name, expected), frame) in expected.iter().zip(&frames) {
            compare(name, expected, frame);
            client.send(&queue, &[("to", &target.address()), ("sample", name)], &frame.text());
        }
        let bridge = outbound(&queue).set("transformer-class", "MultipartTransformer");
        run_once(&swiftlet(broker, [bridge.item(translation("header-translation", "subject", "sample"))])).success();

        let mails = target.wait_for(expected.len());
        for (name, frame) in expected.keys().zip(&frames) {
            let leaves = leaves_of(mails.iter().find(|mail| mail.subject() == *name).unwrap());
            let parts = parts_of(frame);
            assert_eq!(leaves.len(), parts.len(), "{name}");
            assert!(parts.iter().filter_map(bytes_of).all(|bytes| leaves.contains(&bytes)), "{name}");
        }
    }
}

fn compare(name: &str, expected: &Value, frame: &Frame) {
    let parts = parts_of(frame);
    if let Some(subject) = expected["subject"].as_str() {
        assert_eq!(frame.header("mailSubject"), Some(subject), "{name}");
    }
    if let Some(text) = expected["text"].as_str() {
        let words: Vec<_> = parts[0]["content"].as_str().unwrap().split_whitespace().collect();
        assert_eq!(words.join(" "), text, "{name}");
    }
    for attachment in expected["attachments"].as_array().into_iter().flatten() {
        let is_it = |part: &Value| {
            let digest = openssl::sha::sha256(&bytes_of(part).unwrap_or_default()).map(|byte| format!("{byte:02x}"));
            attachment["sha256"] == digest.concat() && same_name(&attachment["filename"], &part["filename"])
        };
        assert!(parts.iter().any(is_it), "{name} lacks {attachment}");
    }
}

/// The expectation runs a Windows path together, where we keep only its last part.
fn same_name(expected: &Value, ours: &Value) -> bool {
    let (expected, ours) = (expected.as_str().unwrap(), ours.as_str().unwrap_or("none"));
    expected == ours || (expected.starts_with("C:") && expected.ends_with(ours))
}
