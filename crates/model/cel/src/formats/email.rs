//! Checks an RFC 5322 address as Go's `net/mail` does: `ann@example.com`, `Ann <ann@example.com>` or a group with one
//! member.
//!
//! Each function consumes one production from the start of the text, and returns the remaining text.

use std::net::IpAddr;

const BLANKS: [char; 2] = [' ', '\t'];

pub(super) fn is_address(text: &str) -> bool {
    let group = || {
        let member = mailbox(phrase(text)?.strip_prefix(':')?)?;
        comments(member)?.strip_prefix(';')
    };
    mailbox(text).or_else(group).and_then(comments) == Some("")
}

fn mailbox(text: &str) -> Option<&str> {
    let text = text.trim_start_matches(BLANKS);
    addr_spec(text).or_else(|| {
        let after_name = if text.starts_with('<') { text } else { phrase(text)? };
        addr_spec(after_name.strip_prefix('<')?)?.strip_prefix('>')
    })
}

fn addr_spec(text: &str) -> Option<&str> {
    let text = text.trim_start_matches(BLANKS);
    let after_local_part = quoted(text).filter(|_| !text.starts_with("\"\"")).or_else(|| dot_atom(text))?;
    let domain = after_local_part.strip_prefix('@')?.trim_start_matches(BLANKS);
    match domain.strip_prefix('[') {
        Some(literal) => literal.split_once(']').filter(|(ip, _)| ip.parse::<IpAddr>().is_ok()).map(|(_, rest)| rest),
        None => dot_atom(domain),
    }
}

/// Consumes a display name, which is one or more words, each optionally followed by comments.
fn phrase(text: &str) -> Option<&str> {
    let word = |text| quoted(text).or_else(|| atom(text));
    let mut rest = comments(word(text.trim_start_matches(BLANKS))?)?;
    while let Some(after) = word(rest) {
        rest = comments(after)?;
    }
    Some(rest)
}

fn is_visible(character: char) -> bool {
    character.is_ascii_graphic() || !character.is_ascii()
}

fn atom(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(|c| is_visible(c) && !"()<>[]:;@\\,\"".contains(c));
    (rest.len() < text.len()).then_some(rest)
}

fn dot_atom(text: &str) -> Option<&str> {
    atom(text).filter(|rest| !text[..text.len() - rest.len()].split('.').any(str::is_empty))
}

fn quoted(text: &str) -> Option<&str> {
    let mut characters = text.strip_prefix('"')?.chars();
    loop {
        let character = match characters.next()? {
            '"' => return Some(characters.as_str()),
            '\\' => characters.next()?,
            plain => plain,
        };
        if !is_visible(character) && !BLANKS.contains(&character) {
            return None;
        }
    }
}

/// Skips blanks, and comments in parentheses, which may nest.
fn comments(text: &str) -> Option<&str> {
    let mut characters = text.chars();
    let mut depth = 0_usize;
    loop {
        let rest = characters.as_str();
        match characters.next() {
            Some('(') => depth += 1,
            Some(' ' | '\t') => {}
            _ if depth == 0 => return Some(rest),
            Some(')') => depth -= 1,
            Some('\\') => _ = characters.next(),
            Some(_) => {}
            None => return None,
        }
    }
}
