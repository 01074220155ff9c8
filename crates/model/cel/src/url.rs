//! Parses URLs as Go's `net/url` does. It is far more lenient than browsers or `http::Uri`, and does not normalise.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

/// The parts of a URL.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Url {
    pub scheme: String,
    pub has_user: bool,
    /// The user name, including any password.
    user: String,
    /// The host, including its port and the brackets of an IPv6 address.
    pub host: String,
    /// The path, still percent-encoded.
    pub path: String,
    /// The text after a scheme that is not followed by a slash, as in `mailto:ann`.
    opaque: String,
    pub query: String,
    pub fragment: String,
}

/// The characters besides letters and digits that need no escaping in any part but the query.
const PLAIN: &str = "-_.~!$&'()*+,;=:%";

const ESCAPED_IN_PATH: &AsciiSet = &{
    let mut set = NON_ALPHANUMERIC.union(AsciiSet::EMPTY);
    let mut kept: &[u8] = b"-_.~$&+,/:;=@";
    while let [first, rest @ ..] = kept {
        set = set.remove(*first);
        kept = rest;
    }
    set
};

impl Url {
    /// Parses an absolute or relative URL, like Go's `url.Parse`.
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        let url = Self::parse_without_fragment(rest, false).filter(|_| escapes(fragment).all(|byte| byte.is_some()))?;
        Some(Self { fragment: fragment.to_owned(), ..url })
    }

    /// Returns whether the text is an absolute URL or an absolute path, like Go's `url.ParseRequestURI`. A `#` has no
    /// special meaning there.
    pub(crate) fn is_request_uri(text: &str) -> bool {
        Self::parse_without_fragment(text, true).is_some()
    }

    fn parse_without_fragment(text: &str, of_request: bool) -> Option<Self> {
        if text.contains(|c: char| c.is_ascii_control()) || text.starts_with(':') {
            return None;
        }
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let (scheme, rest) = text.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", text));
        let (mut path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut url = Self { scheme: scheme.to_ascii_lowercase(), query: query.to_owned(), ..Self::default() };
        if !path.starts_with('/') && text != "*" {
            if !scheme.is_empty() {
                return Some(Self { opaque: path.to_owned(), ..url });
            } else if of_request || path.split('/').next().is_some_and(|first| first.contains(':')) {
                return None;
            }
        }
        let may_have_host = !scheme.is_empty() || (!of_request && !path.starts_with("///"));
        if let Some(rest) = path.strip_prefix("//").filter(|_| may_have_host) {
            let authority;
            (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let (user, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
            if user.is_some_and(|user| !is_made_of(user, "@") || escapes(user).any(|byte| byte.is_none())) {
                return None;
            }
            url.has_user = user.is_some();
            url.user = user.unwrap_or_default().to_owned();
            url.host = parse_host(host)?;
        }
        escapes(path).all(|byte| byte.is_some()).then(|| Self { path: path.to_owned(), ..url })
    }

    pub(crate) fn host_and_port(&self) -> (&str, &str) {
        let (host, port) = self.host.rsplit_once(':').filter(|(_, port)| is_port(port)).unwrap_or((&self.host, ""));
        (host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host), port)
    }

    /// Returns the path as it was written if that is fully escaped. Otherwise the whole path is escaped again.
    pub(crate) fn escaped_path(&self) -> String {
        if is_made_of(&self.path, "/@[]") {
            return self.path.clone();
        }
        percent_encode(&Vec::from_iter(percent_decode_str(&self.path)), ESCAPED_IN_PATH).to_string()
    }

    /// Returns the values of each query parameter. A pair that has a semicolon or an invalid escape is skipped.
    pub(crate) fn parameters(&self) -> BTreeMap<String, Vec<String>> {
        let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        let is_valid =
            |pair: &&str| !pair.is_empty() && !pair.contains(';') && escapes(pair).all(|byte| byte.is_some());
        let mut parameters = BTreeMap::<_, Vec<_>>::new();
        for pair in self.query.split('&').filter(is_valid) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            parameters.entry(decode(name)).or_default().push(decode(value));
        }
        parameters
    }

    /// Returns the approximate number of bytes that the URL holds.
    pub(crate) fn len(&self) -> usize {
        let parts = [&self.scheme, &self.user, &self.host, &self.path, &self.opaque, &self.query, &self.fragment];
        parts.into_iter().map(String::len).sum()
    }
}

fn is_made_of(text: &str, others: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || PLAIN.contains(c) || others.contains(c))
}

fn is_port(text: &str) -> bool {
    text.bytes().all(|digit| digit.is_ascii_digit())
}

/// Yields the byte that each `%` escape stands for, or `None` where it is not followed by two hexadecimal digits.
fn escapes(text: &str) -> impl Iterator<Item = Option<u8>> {
    let byte = |after: &str| u8::from_str_radix(after.get(..2).filter(|digits| !digits.starts_with('+'))?, 16).ok();
    text.split('%').skip(1).map(byte)
}

fn parse_host(mut host: &str) -> Option<String> {
    let mut zone = "";
    if let Some(open) = host.rfind('[') {
        host = &host[open..];
        let (address, port) = host[1..].rsplit_once(']')?;
        let (address, after) = address.split_at(address.find("%25").unwrap_or(address.len()));
        zone = after;
        address.parse::<Ipv6Addr>().ok()?;
        if zone == "%25" || (!port.is_empty() && !port.strip_prefix(':').is_some_and(is_port)) {
            return None;
        }
    } else if host.rsplit_once(':').is_some_and(|(_, port)| !is_port(port)) {
        return None;
    }
    let is_host_byte = |byte: u8| is_made_of(char::from(byte).encode_utf8(&mut [0; 4]), "[]<>\"");
    // A host name may escape only non-ASCII bytes, and an IPv6 zone only ASCII ones.
    let may_be_escaped =
        |byte: u8| if zone.is_empty() { byte >= 0x80 || byte == b'%' } else { byte == b' ' || is_host_byte(byte) };
    let is_valid = host.bytes().all(|byte| byte >= 0x80 || is_host_byte(byte))
        && escapes(host).all(|byte| byte.is_some_and(may_be_escaped));
    is_valid.then(|| percent_decode_str(host).decode_utf8_lossy().into_owned())
}
