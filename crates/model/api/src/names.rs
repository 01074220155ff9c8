//! Syntax checks for names and labels, like those in apimachinery's `util/validation`.

/// A syntax check. It returns one message for each rule that the text breaks, and none if the text is valid.
pub type Check = fn(&str) -> Vec<String>;

/// Checks an RFC 1123 label, which is one part of a host name, such as `web-1`.
pub fn dns_label(text: &str) -> Vec<String> {
    let syntax_error = if is_dns_label(text) {
        None
    } else if text.split('.').all(is_dns_label) {
        Some("must not contain dots")
    } else {
        Some("a lowercase RFC 1123 label has only a-z, 0-9 and '-', with a letter or digit at each end")
    };
    errors(text, 63, syntax_error)
}

/// Checks an RFC 1035 label, which is a DNS label that begins with a letter.
pub fn dns_1035_label(text: &str) -> Vec<String> {
    let is_valid = is_dns_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase());
    let rule = "a DNS-1035 label has only a-z, 0-9 and '-', begins with a letter and ends with a letter or digit";
    errors(text, 63, (!is_valid).then_some(rule))
}

/// Checks an RFC 1123 subdomain, which is DNS labels joined by dots, such as `example.com`.
pub fn dns_subdomain(text: &str) -> Vec<String> {
    let rule = "a lowercase RFC 1123 subdomain has only a-z, 0-9, '-' and '.', with a letter or digit at each end of each part";
    errors(text, 253, (!is_dns_subdomain(text)).then_some(rule))
}

/// Checks that the text can be used as one segment of a URL path.
pub fn path_segment(text: &str) -> Vec<String> {
    if matches!(text, "." | "..") {
        return vec![format!("may not be '{text}'")];
    }
    if !text.bytes().any(|byte| matches!(byte, b'/' | b'%')) {
        return Vec::new();
    }
    ['/', '%'].into_iter().filter(|c| text.contains(*c)).map(|c| format!("may not contain '{c}'")).collect()
}

/// Checks a qualified name such as a label key: a name, optionally preceded by a subdomain and a slash.
pub fn qualified_name(text: &str) -> Vec<String> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    if label_text(name).is_empty() && prefix.is_none_or(|prefix| dns_subdomain(prefix).is_empty()) {
        return Vec::new();
    }
    if name.contains('/') {
        return vec!["a qualified name has at most one '/', between a DNS subdomain and a name".to_owned()];
    }
    let prefix_errors = match prefix {
        None => Vec::new(),
        Some("") => vec!["must be non-empty".to_owned()],
        Some(prefix) => dns_subdomain(prefix),
    };
    let empty = name.is_empty().then(|| "must be non-empty".to_owned());
    let name_errors = empty.into_iter().chain(label_text(name)).map(|error| format!("name part {error}"));
    prefix_errors.into_iter().map(|error| format!("prefix part {error}")).chain(name_errors).collect()
}

/// Checks a label value, which may be empty.
pub fn label_value(text: &str) -> Vec<String> {
    if text.is_empty() { Vec::new() } else { label_text(text) }
}

fn label_text(text: &str) -> Vec<String> {
    let is_valid = is_word(text, |b| b.is_ascii_alphanumeric(), b"-_.");
    errors(
        text,
        63,
        (!is_valid).then_some("must have only letters, digits, '-', '_' and '.', with a letter or digit at each end"),
    )
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, |b| b.is_ascii_lowercase() || b.is_ascii_digit(), b"-")
}

fn is_dns_subdomain(text: &str) -> bool {
    let mut previous = b'.';
    let is_valid = text.bytes().all(|byte| match (std::mem::replace(&mut previous, byte), byte) {
        (_, b'a'..=b'z' | b'0'..=b'9') => true,
        (previous, b'-') => previous != b'.',
        (previous, b'.') => !matches!(previous, b'.' | b'-'),
        _ => false,
    });
    is_valid && !matches!(previous, b'.' | b'-')
}

fn is_word(text: &str, plain: fn(u8) -> bool, inside: &[u8]) -> bool {
    let ends = [text.bytes().next(), text.bytes().next_back()];
    ends.iter().all(|end| end.is_some_and(plain)) && text.bytes().all(|b| plain(b) || inside.contains(&b))
}

fn errors(text: &str, max_length: usize, syntax_error: Option<&str>) -> Vec<String> {
    if text.len() <= max_length && syntax_error.is_none() {
        return Vec::new();
    }
    let length = (text.len() > max_length).then(|| format!("must be no more than {max_length} characters"));
    length.into_iter().chain(syntax_error.map(str::to_owned)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subdomain_is_labels_joined_by_dots() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let text: String = (0..random.usize(..7)).map(|_| ['a', '1', '-', '.', 'A'][random.usize(..5)]).collect();
            assert_eq!(is_dns_subdomain(&text), text.split('.').all(is_dns_label), "{text}");
        }
    }

    #[test]
    fn each_broken_rule_is_reported_once() {
        let long = "A".repeat(64);
        let cases: [(Check, &str, usize); 12] = [
            (dns_label, "web-1", 0),
            (dns_label, "a.b", 1),
            (dns_label, &long, 2),
            (dns_1035_label, "1a", 1),
            (dns_subdomain, "a.b", 0),
            (dns_subdomain, "a..b", 1),
            (path_segment, "system:node", 0),
            (path_segment, "a/%", 2),
            (qualified_name, "example.com/My_name", 0),
            (qualified_name, "", 2),
            (qualified_name, "a/b/c", 1),
            (label_value, "", 0),
        ];
        for (check, text, count) in cases {
            assert_eq!(check(text).len(), count, "{text}");
        }
    }
}
