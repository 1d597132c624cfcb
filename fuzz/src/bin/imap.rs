#![no_main]

use mailbridge::mail::codec::Decode;
use mailbridge::mail::imap::codec::Decoder;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for keep in [8, 4096] {
        let new = || {
            let mut decoder = Decoder::default();
            decoder.keep = keep;
            decoder
        };
        mailbridge_fuzz::same_in_pieces(input, new, Decoder::decode);
    }
});
