#![no_main]

use mailbridge::gateway::wire::XmlScript;

libfuzzer_sys::fuzz_target!(|payload: &[u8]| mailbridge_fuzz::gateway_payload(&XmlScript, payload));
