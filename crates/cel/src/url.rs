//! URLs as Go reads them, which is far more leniently than browsers or `http::Uri` do, and without rewriting them.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

#[derive(Debug, Default)]
pub struct Url {
    pub text: String,
    pub scheme: String,
    pub has_user: bool,
    /// With its port, and an IPv6 address with its brackets.
    pub host: String,
    pub path: String,
    pub query: String,
    pub fragment: String,
}

const ESCAPED_IN_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

impl Url {
    /// Any URL, relative ones included.
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let (scheme, rest) = rest.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", rest));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None if !scheme.is_empty() && !rest.starts_with('/') => ("", ""),
            None => ("", rest),
        };
        let (user, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        let url = Self {
            text: text.to_owned(),
            scheme: scheme.to_ascii_lowercase(),
            has_user: user.is_some(),
            host: host.to_owned(),
            path: path.to_owned(),
            query: query.to_owned(),
            fragment: fragment.to_owned(),
        };
        let escapes_are_whole = |part: &str| {
            part.split('%').skip(1).all(|after| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2)
        };
        let well_formed = !text.contains(|c: char| c.is_ascii_control())
            && !authority.contains([' ', '\\', '^', '`', '{', '|', '}'])
            && (!host.starts_with('[') || host.contains(']'))
            && url.host_and_port().1.bytes().all(|digit| digit.is_ascii_digit())
            && !path.split('/').next().is_some_and(|first| first.contains(':'))
            && [authority, path].into_iter().all(escapes_are_whole);
        well_formed.then_some(url)
    }

    /// An absolute URL or an absolute path.
    pub(crate) fn of_request(text: &str) -> Option<Self> {
        let fragment_follows_host = |url: &Self| !url.host.is_empty() && text.contains(&format!("//{}#", url.host));
        Self::parse(text)
            .filter(|url| !fragment_follows_host(url))
            .filter(|url| !url.scheme.is_empty() || text.starts_with('/') || text == "*")
    }

    pub(crate) fn host_and_port(&self) -> (&str, &str) {
        let (host, port) =
            self.host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((&self.host, ""));
        (host.trim_start_matches('[').trim_end_matches(']'), port)
    }

    pub(crate) fn escaped_path(&self) -> String {
        utf8_percent_encode(&self.path, ESCAPED_IN_PATH).to_string()
    }
}
