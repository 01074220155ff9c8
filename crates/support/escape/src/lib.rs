//! Makes text from a client, a webhook or a file safe to show in a log or a terminal.
//!
//! Unescaped, such text could forge a log line or send commands to the terminal. Use [`escape_line`] for one value, and
//! [`escape_lines`] for output that is meant to span lines.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

use std::fmt::{Display, Write};

/// Whether a terminal or a log viewer acts on the character: a control code, a line break or a change of direction.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns the text on one line, with control characters written as JSON escapes.
///
/// Because the escapes are JSON's, compact JSON is still valid and equal after this.
pub fn escape_line(text: impl Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        match character {
            '\n' => escaped.push_str("\\n"),
            // Writing to a string cannot fail.
            _ if is_unsafe(character) => _ = write!(escaped, "\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Applies [`escape_line`] to each line. Use it only where Coracle itself wrote the line breaks.
pub fn escape_lines(text: impl Display) -> String {
    Vec::from_iter(text.to_string().split('\n').map(escape_line)).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_json_keeps_its_meaning() {
        let untrusted = "é\x1b[31m\r\n\u{7f}\u{9b}\u{202e}";
        assert_eq!(escape_line(untrusted), r"é\u001b[31m\u000d\n\u007f\u009b\u202e");
        assert_eq!(escape_lines("a\n\x07b\n"), "a\n\\u0007b\n");
        let json = escape_line(serde_json::Value::from(untrusted));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), untrusted);
    }
}
