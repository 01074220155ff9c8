//! The string formats that a schema's `format` may name, checked as kube-openapi's `strfmt` checks them.

mod duration;
mod email;

use std::net::IpAddr;

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use coracle_api::{DateTime, names};
pub(crate) use duration::duration;

use crate::Pattern;
use crate::url::Url;

/// Like [`check`], but also knows the formats that Kubernetes 1.34 applies to a schema's defaults and not to objects.
pub fn check_for_defaults(format: &str) -> Option<fn(&str) -> bool> {
    match &*format.replace('-', "") {
        "k8sshortname" => Some(|text| names::dns_label(text).is_empty()),
        "k8slongname" => Some(|text| names::dns_subdomain(text).is_empty()),
        _ => check(format),
    }
}

/// Returns the check for a format, or `None` if Kubernetes ignores that format.
pub fn check(format: &str) -> Option<fn(&str) -> bool> {
    Some(match &*format.replace('-', "") {
        "bsonobjectid" => |text| matches_pattern("^[0-9a-fA-F]{24}$", text),
        "uri" => Url::is_request_uri,
        "email" => email::is_address,
        "hostname" => is_hostname,
        "ipv4" => |text| text.contains('.') && lenient_address(text).is_some(),
        "ipv6" => |text| text.contains(':') && text.parse::<IpAddr>().is_ok(),
        "cidr" => is_cidr,
        "mac" => is_mac,
        "uuid" => |text| matches_pattern("(?i)^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$", text),
        "uuid3" => |text| is_uuid(text, "3", "0123456789abcdef"),
        "uuid4" => |text| is_uuid(text, "4", "89ab"),
        "uuid5" => |text| is_uuid(text, "5", "89ab"),
        "isbn" => |text| is_isbn10(text) || is_isbn13(text),
        "isbn10" => is_isbn10,
        "isbn13" => is_isbn13,
        "creditcard" => is_credit_card,
        "ssn" => |text| matches_pattern(r"^\d{3}[- ]\d{2}[- ]\d{4}$", text),
        "hexcolor" => |text| matches_pattern("^#?([0-9a-fA-F]{3}){1,2}$", text),
        "rgbcolor" => is_rgb,
        "byte" => is_base64,
        "password" => |_| true,
        "date" => |text| DateTime::parse_date(text).is_some(),
        "datetime" => is_date_time,
        "duration" => |text| duration(text).is_some(),
        _ => return None,
    })
}

fn matches_pattern(pattern: &str, text: &str) -> bool {
    Pattern::new(pattern).is_ok_and(|pattern| pattern.is_match(text))
}

fn is_base64(text: &str) -> bool {
    let digits = text.strip_suffix("==").or(text.strip_suffix('=')).unwrap_or(text);
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/';
    !text.is_empty() && text.len().is_multiple_of(4) && digits.bytes().all(is_digit)
}

/// Decodes a `byte` field for CEL. Kubernetes validates the standard base64 alphabet but decodes with the URL one, so a
/// rule fails on a value that contains `+` or `/`.
pub(crate) fn bytes(text: &str) -> Option<Vec<u8>> {
    const DECODER: GeneralPurpose =
        GeneralPurpose::new(&URL_SAFE, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
    DECODER.decode(text).ok()
}

/// Kubernetes' check is looser than its parser: any character may start the fraction, and text after a second `T` is
/// ignored.
fn is_date_time(text: &str) -> bool {
    let mut parts = text.split(['T', 't']);
    let clock = r"^([01]\d|2[0-3]):[0-5]\d:[0-5]\d(.\d+)?([Zz]|[+-]\d\d:\d\d)$";
    parts.next().and_then(DateTime::parse_date).is_some()
        && parts.next().is_some_and(|time| matches_pattern(clock, time))
}

/// Parses a `date-time` field for CEL. The text can be empty or lack its offset only if validation was ratcheted.
pub(crate) fn date_time(text: &str) -> Option<DateTime> {
    if text.is_empty() {
        return Some(DateTime::from_unix(0, 0));
    }
    DateTime::parse(text).or_else(|| DateTime::parse(&format!("{text}Z")))
}

/// As in Kubernetes, a name with a single label may have a hyphen only as its second character.
fn is_hostname(text: &str) -> bool {
    let shape = r"^([\d\pS\pL]-?[\d\pS\pL]*|([\d\pS\pL]([-\d\pS\pL]*[\d\pS\pL])?\.)+\pL{2,})$";
    text.len() <= 255 && text.split('.').all(|label| label.len() <= 63) && matches_pattern(shape, text)
}

/// Parses an IP address whose numbers may have leading zeros.
fn lenient_address(text: &str) -> Option<IpAddr> {
    let unpadded = text.split_inclusive(['.', ':']).map(|part| {
        let digits = part.trim_end_matches(['.', ':']);
        &part[(digits.len() - digits.trim_start_matches('0').len()).min(digits.len().saturating_sub(1))..]
    });
    unpadded.collect::<String>().parse().ok()
}

fn is_cidr(text: &str) -> bool {
    let Some((address, length)) = text.split_once('/').filter(|(_, length)| !length.starts_with('+')) else {
        return false;
    };
    lenient_address(address).zip(length.parse().ok()).is_some_and(|(ip, length)| ipnet::IpNet::new(ip, length).is_ok())
}

fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(separator, width)| {
        let is_group = |group: &str| group.len() == width && group.bytes().all(|digit| digit.is_ascii_hexdigit());
        text.split(separator).all(is_group) && [12, 16, 40].contains(&(text.split(separator).count() * width))
    })
}

fn is_uuid(text: &str, version: &str, variants: &str) -> bool {
    matches_pattern(
        &format!(
            "(?i)^[0-9a-f]{{8}}-?[0-9a-f]{{4}}-?{version}[0-9a-f]{{3}}-?[{variants}][0-9a-f]{{3}}-?[0-9a-f]{{12}}$"
        ),
        text,
    )
}

/// Returns the weighted sum of the digits, if the text matches `shape` once hyphens and spaces are removed.
fn checksum(text: &str, shape: &str, weight: fn(u32, u32) -> u32) -> Option<u32> {
    let digits = text.replace(|c: char| c == '-' || c.is_ascii_whitespace(), "");
    matches_pattern(shape, &digits).then(|| {
        (0..).zip(digits.chars().rev()).map(|(position, c)| weight(position, c.to_digit(10).unwrap_or(10))).sum()
    })
}

fn is_isbn10(text: &str) -> bool {
    checksum(text, r"^\d{9}[\dX]$", |position, digit| (position + 1) * digit).is_some_and(|sum| sum % 11 == 0)
}

fn is_isbn13(text: &str) -> bool {
    checksum(text, r"^\d{13}$", |position, digit| (1 + position % 2 * 2) * digit).is_some_and(|sum| sum % 10 == 0)
}

fn is_credit_card(text: &str) -> bool {
    let issuers = r"^(4\d{12}(\d{3})?|5[1-5]\d{14}|6(011|5\d\d)\d{12}|3[47]\d{13}|3(0[0-5]|[68]\d)\d{11}|(2131|1800|35\d{3})\d{11})$";
    let luhn = |position, digit| if position % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit };
    checksum(&text.replace(|c: char| !c.is_ascii_digit(), ""), issuers, luhn).is_some_and(|sum| sum % 10 == 0)
}

fn is_rgb(text: &str) -> bool {
    let is_level = |level: &str| level.parse::<u8>().is_ok_and(|number| number.to_string() == level);
    let levels = text.strip_prefix("rgb(").and_then(|text| text.strip_suffix(')'));
    levels.is_some_and(|levels| levels.split(',').count() == 3 && levels.split(',').map(str::trim_ascii).all(is_level))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_takes_one_text_and_refuses_another() {
        for (format, good, bad) in [
            ("uri", "https://example.com/a b", "example.com"),
            ("email", "Ann <ann@example.com>", "ann"),
            ("email", "ann@[10.0.0.1] (Ann)", "a..b@example.com"),
            ("hostname", "web-1.example.com", "-web"),
            ("ipv4", "010.0.0.1", "10.0.0.256"),
            ("ipv6", "::1", "10.0.0.1"),
            ("cidr", "10.0.0.1/8", "10.0.0.0/33"),
            ("mac", "00:1a:2b:3c:4d:5e", "00:1a"),
            ("uuid4", "3f2504e0-4f89-41d3-9a0c-0305e82c3301", "3f2504e0-4f89-11d3-9a0c-0305e82c3301"),
            ("isbn", "0-321-75104-3", "978-0321751042"),
            ("creditcard", "4111 1111 1111 1111", "4111 1111 1111 1112"),
            ("rgbcolor", "rgb(0, 10,255)", "rgb(0,0,256)"),
            ("byte", "YQ==", "YQ"),
            ("date", "2024-02-29", "2026-02-29"),
            ("date-time", "2026-01-02T03:04:05.5+01:00", "2026-01-02 03:04:05Z"),
            ("duration", "3 days", "soon"),
        ] {
            let matches_pattern = check(format).unwrap();
            assert!(matches_pattern(good) && !matches_pattern(bad), "{format}");
        }
    }
}
