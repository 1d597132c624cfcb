#![no_main]

use mailbridge::mail::codec::Decode;
use mailbridge::mail::pop3::codec::{Decoder, Expect};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mails = [Expect::Mail { size: 0, keep: 8 }, Expect::Mail { size: 30, keep: 4096 }];
    for expect in [Expect::Nothing, Expect::Listing].into_iter().chain(mails) {
        let new = || {
            let mut decoder = Decoder::default();
            decoder.expect = expect;
            decoder
        };
        mailbridge_fuzz::same_in_pieces(input, new, Decoder::decode);
    }
});
