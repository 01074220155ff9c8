//! The string formats that a schema may name.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use jiff::Timestamp;

use crate::url::Url;

/// The test for a format, unless it is one that Kubernetes ignores.
pub fn check(format: &str) -> Option<fn(&str) -> bool> {
    Some(match &*format.replace('-', "") {
        "bsonobjectid" => |text| fits("^[0-9a-fA-F]{24}$", text),
        "uri" => |text| Url::of_request(text).is_some(),
        "email" => is_email,
        "hostname" => is_hostname,
        "ipv4" => |text| text.contains('.') && lenient_address(text).is_some(),
        "ipv6" => |text| text.contains(':') && text.parse::<IpAddr>().is_ok(),
        "cidr" => is_cidr,
        "mac" => is_mac,
        "uuid" => |text| fits("(?i)^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$", text),
        "uuid3" => |text| is_uuid(text, "3", "0123456789abcdef"),
        "uuid4" => |text| is_uuid(text, "4", "89ab"),
        "uuid5" => |text| is_uuid(text, "5", "89ab"),
        "isbn" => |text| is_isbn10(text) || is_isbn13(text),
        "isbn10" => is_isbn10,
        "isbn13" => is_isbn13,
        "creditcard" => is_credit_card,
        "ssn" => |text| fits(r"^\d{3}[- ]\d{2}[- ]\d{4}$", text),
        "hexcolor" => |text| fits("^#?([0-9a-fA-F]{3}){1,2}$", text),
        "rgbcolor" => is_rgb,
        "byte" => |text| !text.is_empty() && fits("^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$", text),
        "password" => |_| true,
        "date" => |text| date(text).is_some(),
        "datetime" => |text| date_time(text).is_some(),
        "duration" => |text| duration(text).is_some(),
        _ => return None,
    })
}

fn fits(pattern: &str, text: &str) -> bool {
    crate::pattern(pattern).is_ok_and(|pattern| pattern.is_match(text))
}

pub(crate) fn bytes(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).or_else(|_| URL_SAFE.decode(text)).ok()
}

pub(crate) fn date(text: &str) -> Option<Timestamp> {
    date_time(&format!("{text}T00:00:00Z"))
}

pub(crate) fn date_time(text: &str) -> Option<Timestamp> {
    let shaped = fits(r"^\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:[0-5]\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)$", text);
    // The library stops a day short of the end of 9999, which objects use to say "never".
    let never = || text.starts_with("9999-12-3").then_some(Timestamp::MAX);
    let nanoseconds = crate::pattern(r"(\.\d{9})\d+").ok()?.replace(text, "$1");
    shaped.then(|| nanoseconds.parse().ok().or_else(never)).flatten()
}

const SECOND: i64 = 1_000_000_000;

/// `1h30m`, in nanoseconds.
pub(crate) fn go_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" || rest.is_empty() {
        return rest.parse().ok();
    }
    let (is_numeric, mut total) = (|c: char| c.is_ascii_digit() || c == '.', 0_i64);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        number.parse::<f64>().ok()?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let fraction = (format!("0.{fraction}0").parse::<f64>().ok()? * unit as f64).round() as i64;
        total =
            format!("0{whole}").parse::<i64>().ok()?.checked_mul(unit)?.checked_add(fraction)?.checked_add(total)?;
        rest = after;
    }
    Some(if text.starts_with('-') { -total } else { total })
}

/// A schema's `duration` also takes words: `3 days`, `1w`.
pub(crate) fn duration(text: &str) -> Option<i64> {
    const UNITS: [(&[&str], &str, i64); 8] = [
        (&["ns"], "nano", 1),
        (&["us", "µs"], "micro", 1_000),
        (&["ms"], "milli", 1_000_000),
        (&["s"], "sec", SECOND),
        (&["m"], "min", 60 * SECOND),
        (&["h", "hr"], "hour", 3600 * SECOND),
        (&["d"], "day", 86_400 * SECOND),
        (&["w", "wk"], "week", 604_800 * SECOND),
    ];
    go_duration(text).or_else(|| {
        let mut total = None;
        for found in crate::pattern(r"(\d+)\s*([A-Za-zµ]+)").ok()?.captures_iter(text) {
            let (count, unit) = (found[1].parse::<i64>().ok()?, found[2].to_lowercase());
            if let Some((.., nanos)) =
                UNITS.iter().find(|(short, long, _)| short.contains(&&*unit) || unit.starts_with(long))
            {
                total = Some(count.saturating_mul(*nanos).saturating_add(total.unwrap_or(0)));
            }
        }
        total
    })
}

fn is_email(text: &str) -> bool {
    let address =
        text.trim().strip_suffix('>').and_then(|text| text.rsplit_once('<')).map_or(text.trim(), |(_, inner)| inner);
    let is_atoms = |part: &str| {
        part.split('.')
            .all(|atom| !atom.is_empty() && !atom.contains(|c: char| c <= ' ' || "()<>[]:;@\\,\"".contains(c)))
    };
    address
        .rsplit_once('@')
        .is_some_and(|(local, domain)| (is_atoms(local) || fits(r#"^".+"$"#, local)) && is_atoms(domain))
}

fn is_hostname(text: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "$+<=>^`|~".contains(c);
    let is_label = |label: &str| {
        label.len() <= 63
            && label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|c| is_plain(c) || c == '-')
    };
    match text.rsplit_once('.') {
        Some((labels, top)) => {
            let top_fits = (2..=63).contains(&top.len()) && top.chars().all(char::is_alphabetic);
            text.len() <= 255 && top_fits && labels.split('.').all(is_label)
        }
        // A name of one label may have a hyphen only in second place.
        None => {
            let hyphen_is_second = text.chars().skip(2).all(is_plain) && text.chars().all(|c| is_plain(c) || c == '-');
            text.len() <= 63 && text.starts_with(is_plain) && hyphen_is_second
        }
    }
}

/// IPv4 parts may have leading zeros.
fn lenient_address(text: &str) -> Option<IpAddr> {
    let part = |part: &str| part.parse::<u8>().ok().filter(|_| !part.starts_with('+'));
    let parts = || <[u8; 4]>::try_from(text.split('.').map(part).collect::<Option<Vec<u8>>>()?).ok();
    text.parse().ok().or_else(|| parts().map(IpAddr::from))
}

fn is_cidr(text: &str) -> bool {
    let parts = text.split_once('/').and_then(|(address, length)| lenient_address(address).zip(length.parse().ok()));
    parts.is_some_and(|(address, length)| ipnet::IpNet::new(address, length).is_ok())
}

fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(separator, width)| {
        let is_group = |group: &str| group.len() == width && group.bytes().all(|digit| digit.is_ascii_hexdigit());
        text.split(separator).all(is_group) && [12, 16, 40].contains(&(text.split(separator).count() * width))
    })
}

fn is_uuid(text: &str, version: &str, variants: &str) -> bool {
    fits(
        &format!(
            "(?i)^[0-9a-f]{{8}}-?[0-9a-f]{{4}}-?{version}[0-9a-f]{{3}}-?[{variants}][0-9a-f]{{3}}-?[0-9a-f]{{12}}$"
        ),
        text,
    )
}

/// The sum of the digits, each weighed by its place, if without hyphens and spaces the text has this shape.
fn weighed(text: &str, shape: &str, weigh: fn(u32, u32) -> u32) -> Option<u32> {
    let digits = text.replace(['-', ' '], "");
    fits(shape, &digits)
        .then(|| (0..).zip(digits.chars().rev()).map(|(place, c)| weigh(place, c.to_digit(10).unwrap_or(10))).sum())
}

fn is_isbn10(text: &str) -> bool {
    weighed(text, r"^\d{9}[\dX]$", |place, digit| (place + 1) * digit).is_some_and(|sum| sum % 11 == 0)
}

fn is_isbn13(text: &str) -> bool {
    weighed(text, r"^\d{13}$", |place, digit| (1 + place % 2 * 2) * digit).is_some_and(|sum| sum % 10 == 0)
}

fn is_credit_card(text: &str) -> bool {
    let issuers = r"^(4\d{12}(\d{3})?|5[1-5]\d{14}|6(011|5\d\d)\d{12}|3[47]\d{13}|3(0[0-5]|[68]\d)\d{11}|(2131|1800|35\d{3})\d{11})$";
    let luhn = |place, digit| if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit };
    weighed(text, issuers, luhn).is_some_and(|sum| sum % 10 == 0)
}

fn is_rgb(text: &str) -> bool {
    let is_level = |level: &str| level.trim().parse::<u8>().is_ok_and(|number| number.to_string() == level.trim());
    let levels = text.strip_prefix("rgb(").and_then(|text| text.strip_suffix(')'));
    levels.is_some_and(|levels| levels.split(',').count() == 3 && levels.split(',').all(is_level))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_takes_one_text_and_refuses_another() {
        for (format, good, bad) in [
            ("uri", "https://example.com/a b", "example.com"),
            ("email", "Ann <ann@example.com>", "ann"),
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
            let fits = check(format).unwrap();
            assert!(fits(good) && !fits(bad), "{format}");
        }
    }
}
