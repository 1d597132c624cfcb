//! Whether a text says anything. Mail programs write whole pages, and notes on pictures, where their user typed nothing.

/// Stands for a picture in Apple Mail's plain form.
const OBJECT_REPLACEMENT: char = '\u{fffc}';

pub fn has_words(text: &str) -> bool {
    text.contains(|letter: char| !letter.is_whitespace() && letter != OBJECT_REPLACEMENT)
}

/// Besides notes such as `[image: scan.png]`.
pub fn has_own_words(plain: &str) -> bool {
    has_words_outside(plain, '[', ']')
}

pub fn shows_words(html: &str) -> bool {
    let html = html.to_ascii_lowercase().replace("&nbsp;", " ");
    has_words_outside(&html[html.find("<body").unwrap_or(0)..], '<', '>')
}

pub fn shows_picture(html: &str) -> bool {
    html.to_ascii_lowercase().contains("<img")
}

fn has_words_outside(text: &str, open: char, close: char) -> bool {
    text.split(open).map(|piece| piece.split_once(close).map_or(piece, |(_inside, after)| after)).any(has_words)
}
