//! Finds the links in an HTML page, and puts a prefix before them.

/// The attributes of HTML whose value is a URL.
const URL_ATTRIBUTES: [&str; 8] = ["action", "background", "cite", "data", "formaction", "href", "poster", "src"];

/// Returns whether the URL is an absolute path that does not have the prefix yet.
pub(super) fn needs_prefix(url: &[u8], prefix: &str) -> bool {
    url.starts_with(b"/") && !url.starts_with(b"//") && !url.starts_with(prefix.as_bytes())
}

/// Returns the page with `prefix` before each link that needs it.
pub(super) fn prefix_links(page: &[u8], prefix: &str) -> Vec<u8> {
    // The prefix comes from the client's URL, so it must not be able to end the attribute.
    let escaped = prefix.replace('"', "%22").replace('\'', "%27").replace('<', "%3C").replace('>', "%3E");
    let mut out = Vec::with_capacity(page.len());
    let mut is_in_tag = false;
    for (index, byte) in page.iter().enumerate() {
        let (before, rest) = page.split_at(index);
        is_in_tag = *byte == b'<' || (is_in_tag && *byte != b'>');
        if is_in_tag && needs_prefix(rest, prefix) && begins_url(before) {
            out.extend_from_slice(escaped.as_bytes());
        }
        out.push(*byte);
    }
    out
}

/// Whether the text ends with the beginning of an attribute such as ` href="`.
fn begins_url(text: &[u8]) -> bool {
    let unquoted = text.strip_suffix(b"\"").or_else(|| text.strip_suffix(b"'")).unwrap_or(text);
    let Some(before) = unquoted.strip_suffix(b"=") else { return false };
    URL_ATTRIBUTES.iter().any(|name| match before.get(before.len().saturating_sub(name.len() + 1)..) {
        Some([space, found @ ..]) => space.is_ascii_whitespace() && found.eq_ignore_ascii_case(name.as_bytes()),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_absolute_paths_in_attributes_get_the_prefix() {
        let page = r#"<a HREF="/a"><img src=/b alt="/c"> src="/d" <a href='//e'><a href="f"><a href="/p/g"></a>"#;
        let wanted = r#"<a HREF="/p/a"><img src=/p/b alt="/c"> src="/d" <a href='//e'><a href="f"><a href="/p/g"></a>"#;
        assert_eq!(String::from_utf8(prefix_links(page.as_bytes(), "/p")).unwrap(), wanted);
    }
}
