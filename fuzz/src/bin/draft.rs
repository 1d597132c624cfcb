//! Whatever text goes into a mail, its lines are short and it gains no header.
#![no_main]

use mailbridge::mime::{Draft, DraftPart, Mail};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    let [to, subject, content_type, filename, body] = text.splitn(5, '|').collect::<Vec<_>>()[..] else { return };
    let file = DraftPart { content_id: Some(subject.into()), ..DraftPart::file(content_type, filename, data) };
    let headers = vec![("To".into(), to.into()), ("Subject".into(), subject.into())];
    let Ok(raw) = Draft { headers, parts: vec![DraftPart::text(content_type, body), file] }.compose() else { return };

    let is_sound = |line: &str| line.len() <= 998 && !line.contains(['\r', '\n', '\0']);
    assert!(str::from_utf8(&raw).unwrap().split("\r\n").all(is_sound));
    let names: Vec<_> = Mail::parse(&raw).unwrap().headers().iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["To", "Subject", "Date", "MIME-Version", "Content-Type"]);
});
