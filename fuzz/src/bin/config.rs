#![no_main]

use std::path::Path;

use mailbridge::config::{self, Bridge, Registered};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if mailbridge_fuzz::names_a_file(&String::from_utf8_lossy(bytes)) {
        return;
    }
    match config::parse(bytes, Path::new("fuzz.xml"), &Registered::default()) {
        Ok(config) => config.bridges.iter().map(Bridge::describe).for_each(drop),
        Err(faults) => assert!(!faults.is_empty() && faults.is_sorted_by_key(|fault| fault.position)),
    }
});
