//! The charsets that mails name.

use std::borrow::Cow;

use encoding_rs::{BIG5, EUC_KR, Encoding, GBK, ISO_2022_JP, SHIFT_JIS, UTF_8, WINDOWS_1252};
use mailparse::ParsedContentType;
use mailparse::body::Body;

/// Decodes text, and never fails. Without a usable label it is UTF-8 if it is valid as such, else Windows-1252.
pub fn decode<'a>(bytes: &'a [u8], label: &str) -> Cow<'a, str> {
    let encoding = match label.trim_matches('\'').to_ascii_lowercase().as_str() {
        // Programs that know nothing of charsets say ASCII whatever they send.
        "" | "us-ascii" | "ascii" | "ansi_x3.4-1968" => None,
        "utf-8" => Some(UTF_8),
        "utf-7" | "unicode-1-1-utf-7" => return from_utf7(bytes).into(),
        "iso-2022-kr" => return EUC_KR.decode(&iso_2022_kr_to_euc(bytes)).0.into_owned().into(),
        "cp932" | "windows-932" => Some(SHIFT_JIS),
        "cp936" | "ms936" | "windows-936" | "euc-cn" => Some(GBK),
        "cp949" | "ms949" | "x-windows-949" | "uhc" => Some(EUC_KR),
        "cp950" | "ms950" | "windows-950" => Some(BIG5),
        "cp50220" | "cp50221" | "iso-2022-jp-1" | "iso-2022-jp-2" | "iso-2022-jp-ms" => Some(ISO_2022_JP),
        // Java writes ISO8859_2 and EUC_JP, and people write cp-1251.
        other => [other, &other.replace('_', "-"), &other.replace('-', "")]
            .into_iter()
            .find_map(|spelling| Encoding::for_label_no_replacement(spelling.as_bytes())),
    };
    match encoding {
        Some(encoding) => encoding.decode(bytes).0,
        None => str::from_utf8(bytes)
            .map_or_else(|_| WINDOWS_1252.decode(bytes).0, |text| text.trim_start_matches('\u{feff}').into()),
    }
}

/// The bytes behind a piece of a header that was decoded without a label, and turns out to have one.
pub fn undo<'a>(text: &'a str, label: &str) -> Cow<'a, [u8]> {
    match WINDOWS_1252.encode(text) {
        (bytes, _, false) if Encoding::for_label(label.as_bytes()).is_some_and(|known| known != UTF_8) => bytes,
        _ => text.as_bytes().into(),
    }
}

fn from_utf7(bytes: &[u8]) -> String {
    let content_type = ParsedContentType { charset: "utf-7".into(), ..ParsedContentType::default() };
    match Body::new(bytes, &content_type, &None) {
        Body::SevenBit(body) => body.get_as_string().ok(),
        _ => None,
    }
    .unwrap_or_else(|| String::from_utf8_lossy(bytes).into_owned())
}

/// RFC 1557: between SO and SI stands EUC-KR without its high bits.
fn iso_2022_kr_to_euc(mut rest: &[u8]) -> Vec<u8> {
    let (mut euc, mut high_bit) = (Vec::with_capacity(rest.len()), 0);
    while let [byte, after @ ..] = rest.strip_prefix(b"\x1b$)C").unwrap_or(rest) {
        match byte {
            0x0e => high_bit = 0x80,
            0x0f => high_bit = 0,
            b'!'..=b'~' => euc.push(byte | high_bit),
            _ => euc.push(*byte),
        }
        rest = after;
    }
    euc
}
