#![no_main]

use mailbridge::mime::Address;

libfuzzer_sys::fuzz_target!(|text: &str| {
    Address::parse_list(text);
    let Ok(valid) = Address::parse_valid("to", text) else { return };
    assert!(valid.iter().all(|entry| !entry.address.contains(['\r', '\n', '\0'])));
    let bare = |list: &[Address]| list.iter().map(|entry| entry.address.clone()).collect::<Vec<_>>();
    assert_eq!(bare(&Address::parse_list(&Address::join(&valid))), bare(&valid));
});
