//! Whether a filter rejects a mail.

use crate::config::{Filter, Test};
use crate::mime::{Address, Mail, Role};

pub fn rejects(filter: &Filter, mail: &Mail) -> bool {
    filter.tests.iter().all(|test| matches(test, mail)) == filter.reject_on_match
}

fn matches(test: &Test, mail: &Mail) -> bool {
    match test {
        // Never the display name, in which anybody can write any address.
        Test::Header { name, pattern } if Address::is_header(name) => {
            mail.headers().addresses(name).iter().any(|entry| pattern.0.is_match(&entry.address.to_lowercase()))
        }
        Test::Header { name, pattern } => mail.headers().all(name).any(|value| pattern.0.is_match(&value)),
        Test::Body(pattern) => {
            let mut bodies = [Role::Plain, Role::Html, Role::OtherText].into_iter().filter_map(|role| mail.body(role));
            bodies.any(|body| pattern.0.is_match(&body))
        }
        Test::AttachmentType(pattern) => {
            mail.parts().iter().any(|part| !part.role.is_body() && pattern.0.is_match(&part.content_type))
        }
        Test::LargerThan { bytes } => mail.raw().len() > *bytes,
    }
}
