#![no_main]

use mailbridge::gateway::wire::Xbf;

libfuzzer_sys::fuzz_target!(|payload: &[u8]| mailbridge_fuzz::gateway_payload(&Xbf, payload));
