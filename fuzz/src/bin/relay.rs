//! Any mail can be read, and its attachments come through JSON and a new mail unchanged.
#![no_main]

use mailbridge::mime::{self, Draft, Mail, Role};
use mailbridge::transform::{parts_from_json, parts_to_json};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(mail) = Mail::parse(data) else { return };
    let _ = (mail.headers().addresses("to"), mail.headers().date("date"), mime::rewrite(data, &[]));
    assert!(mail.headers().iter().all(|(_, value)| !value.contains(['\r', '\n', '\0'])));

    let json = parts_to_json(&mail);
    let raw = Draft { headers: Vec::new(), parts: parts_from_json(&json).unwrap() }.compose().unwrap();
    let again = Mail::parse(&raw).unwrap();
    for part in mail.parts().iter().filter(|part| part.role == Role::Attachment) {
        assert!(again.parts().iter().any(|other| other.bytes() == part.bytes()));
    }
});
