//! The syntax of names and labels. Each check returns every rule that the text breaks.

/// A syntax check: empty when the text is well formed.
pub type Check = fn(&str) -> Vec<String>;

/// One part of a host name: `web-1`.
pub fn dns_label(text: &str) -> Vec<String> {
    let shape = if is_dns_label(text) {
        None
    } else if text.split('.').all(is_dns_label) {
        Some("must not contain dots")
    } else {
        Some("a lowercase RFC 1123 label has only a-z, 0-9 and '-', with a letter or digit at each end")
    };
    faults(text, 63, shape)
}

/// A DNS label that begins with a letter.
pub fn dns_1035_label(text: &str) -> Vec<String> {
    let fits = is_dns_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase());
    let rule = "a DNS-1035 label has only a-z, 0-9 and '-', begins with a letter and ends with a letter or digit";
    faults(text, 63, (!fits).then_some(rule))
}

/// DNS labels joined by dots: `example.com`.
pub fn dns_subdomain(text: &str) -> Vec<String> {
    let rule = "a lowercase RFC 1123 subdomain has only a-z, 0-9, '-' and '.', with a letter or digit at each end of each part";
    faults(text, 253, (!text.split('.').all(is_dns_label)).then_some(rule))
}

/// Anything that can stand as one segment of a URL path.
pub fn path_segment(text: &str) -> Vec<String> {
    if matches!(text, "." | "..") {
        return vec![format!("may not be '{text}'")];
    }
    ['/', '%'].into_iter().filter(|c| text.contains(*c)).map(|c| format!("may not contain '{c}'")).collect()
}

/// A label key: a name, with an optional subdomain and slash before it.
pub fn qualified_name(text: &str) -> Vec<String> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    if name.contains('/') {
        return vec!["a qualified name has at most one '/', between a DNS subdomain and a name".to_owned()];
    }
    let of_prefix = match prefix {
        None => Vec::new(),
        Some("") => vec!["must be non-empty".to_owned()],
        Some(prefix) => dns_subdomain(prefix),
    };
    let empty = name.is_empty().then(|| "must be non-empty".to_owned());
    let of_name = empty.into_iter().chain(label_text(name)).map(|fault| format!("name part {fault}"));
    of_prefix.into_iter().map(|fault| format!("prefix part {fault}")).chain(of_name).collect()
}

pub fn label_value(text: &str) -> Vec<String> {
    if text.is_empty() { Vec::new() } else { label_text(text) }
}

fn label_text(text: &str) -> Vec<String> {
    let fits = is_word(text, |b| b.is_ascii_alphanumeric(), b"-_.");
    faults(
        text,
        63,
        (!fits).then_some("must have only letters, digits, '-', '_' and '.', with a letter or digit at each end"),
    )
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, |b| b.is_ascii_lowercase() || b.is_ascii_digit(), b"-")
}

fn is_word(text: &str, plain: fn(u8) -> bool, inside: &[u8]) -> bool {
    let ends = [text.bytes().next(), text.bytes().next_back()];
    ends.iter().all(|end| end.is_some_and(plain)) && text.bytes().all(|b| plain(b) || inside.contains(&b))
}

fn faults(text: &str, longest: usize, shape: Option<&str>) -> Vec<String> {
    let length = (text.len() > longest).then(|| format!("must be no more than {longest} characters"));
    length.into_iter().chain(shape.map(str::to_owned)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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
