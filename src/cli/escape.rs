//! Text from outside can neither begin a line of its own, nor drive the terminal, nor turn a line around.

use std::borrow::Cow;

pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, is_unprintable, |letter| letter.escape_default().to_string())
}

/// The same JSON, with escapes for what JSON itself lets through, such as DEL and the C1 controls.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    escape(json, |letter| letter != '\n' && is_unprintable(letter), |letter| format!("\\u{:04x}", letter as u32))
}

fn escape(text: &str, needs_it: impl Fn(char) -> bool, escaped: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(&needs_it) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    text.chars().for_each(|letter| if needs_it(letter) { safe.push_str(&escaped(letter)) } else { safe.push(letter) });
    safe.into()
}

/// Controls, the line and paragraph separators, and the overrides of the writing direction.
fn is_unprintable(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
