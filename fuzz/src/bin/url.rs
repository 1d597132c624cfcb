#![no_main]

use mailbridge::config::{Url, parse_url};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if mailbridge_fuzz::names_a_file(text) {
        return;
    }
    let (endpoints, shown) = match parse_url(text, None, None) {
        Ok(Url::Broker(broker)) => (broker.endpoints, broker.login.unwrap_or_default()),
        Ok(Url::Mailbox(mailbox)) => (vec![mailbox.account.endpoint.clone()], mailbox.to_string()),
        Ok(Url::Smtp(smtp)) => (vec![smtp.account.endpoint.clone()], smtp.to_string()),
        Err(_) => return,
    };
    assert!(!endpoints.is_empty() && !shown.contains(char::is_control));
    assert!(endpoints.iter().all(|endpoint| endpoint.port != 0 && !endpoint.host.contains(['@', '/', ' '])));
});
