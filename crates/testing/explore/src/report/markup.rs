//! Escapes text for HTML and XML.

/// Makes any text safe as content and as a quoted attribute. XML 1.0 has no way to write most control characters, so
/// those become visible escapes.
pub(super) fn escape(text: &str) -> String {
    let printable = coracle_escape::escape_lines(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    printable.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_and_control_characters_stay_text() {
        let escaped = super::escape("<script>\"&\"\x1b[0m");
        assert!(escaped.starts_with("&lt;script&gt;&quot;&amp;&quot;") && !escaped.contains('\x1b'), "{escaped}");
    }
}
