#![no_main]

use mailbridge::mail::codec::Decode;
use mailbridge::mail::smtp::codec::Decoder;

libfuzzer_sys::fuzz_target!(|input: &[u8]| mailbridge_fuzz::same_in_pieces(input, Decoder::default, Decoder::decode));
