#![no_main]

use mailbridge::gateway::wire::Received;

libfuzzer_sys::fuzz_target!(|mail: &[u8]| drop(Received::read(mail)));
