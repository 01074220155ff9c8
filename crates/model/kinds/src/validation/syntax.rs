//! Syntax checks for addresses, keys and paths. Each returns one message for each rule that the text breaks.

use std::net::{IpAddr, Ipv4Addr};

pub(crate) use coracle_api::names::*;
use ipnet::IpNet;

/// Returns the message of each rule whose flag is true.
#[inline(never)]
pub(crate) fn failed_rules(rules: &[(bool, &str)]) -> Vec<String> {
    let mut messages = Vec::new();
    for (is_broken, message) in rules {
        if *is_broken {
            messages.push((*message).to_owned());
        }
    }
    messages
}

/// Parses an IP address as Kubernetes' legacy fields do. They allow leading zeros, and read an IPv4-mapped address as
/// IPv4.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    let padded = || {
        let octets: Option<Vec<u8>> = text.split('.').map(digits).collect();
        Some(Ipv4Addr::from(<[u8; 4]>::try_from(octets?).ok()?).into())
    };
    text.parse().ok().or_else(padded).map(|ip: IpAddr| ip.to_canonical())
}

/// Parses a CIDR as Kubernetes' legacy fields do. The address keeps any bits beyond the prefix.
pub(crate) fn parse_cidr(text: &str) -> Option<IpNet> {
    let (written, length) = text.split_once('/')?;
    let address = parse_ip(written)?;
    let length = digits(length)?;
    match address {
        IpAddr::V4(v4) if written.contains(':') && length < 96 => IpNet::new(v4.to_ipv6_mapped().into(), length).ok(),
        IpAddr::V4(_) if written.contains(':') => IpNet::new(address, length - 96).ok(),
        _ => IpNet::new(address, length).ok(),
    }
}

fn digits(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

pub(crate) fn ip(text: &str) -> Vec<String> {
    failed_rules(&[(parse_ip(text).is_none(), "must be a valid IP address, such as 10.9.8.7 or 2001:db8::ffff")])
}

/// Checks an IP address for the newer fields, which accept only the canonical form.
pub(crate) fn canonical_ip(text: &str) -> Vec<String> {
    let is_canonical = parse_ip(text).is_some_and(|address| address.to_string() == text);
    failed_rules(&[(!is_canonical, "must be an IP address in its canonical form, such as 10.9.8.7 or 2001:db8::ffff")])
}

/// Returns whether a CIDR has a leading zero or an IPv4-mapped address, which different programs read differently.
pub(crate) fn is_ambiguous_cidr(text: &str) -> bool {
    let Some((address, length)) = text.split_once('/') else { return false };
    let is_plain = address.parse::<IpAddr>().is_ok_and(|address| address.to_canonical() == address);
    !is_plain || (length.len() > 1 && length.starts_with('0'))
}

pub(crate) fn cidr(text: &str) -> Vec<String> {
    failed_rules(&[(parse_cidr(text).is_none(), "must be a valid CIDR value, such as 10.9.8.0/24 or 2001:db8::/64")])
}

/// Returns whether there is exactly one address of each IP family.
pub(crate) fn is_dual_stack(addresses: impl Iterator<Item = Option<IpAddr>>) -> bool {
    matches!(addresses.collect::<Vec<_>>()[..], [Some(first), Some(second)] if first.is_ipv4() != second.is_ipv4())
}

/// Checks an address that traffic is sent to, which must not be unspecified, loopback or link-local.
pub(crate) fn routable_ip(text: &str) -> Vec<String> {
    let Some(address) = parse_ip(text) else { return ip(text) };
    let (link_local, local_multicast) = match address {
        IpAddr::V4(v4) => (v4.is_link_local(), v4.octets().starts_with(&[224, 0, 0])),
        IpAddr::V6(v6) => (v6.is_unicast_link_local(), v6.segments()[0] & 0xff0f == 0xff02),
    };
    failed_rules(&[
        (address.is_unspecified(), "may not be unspecified"),
        (address.is_loopback(), "may not be in the loopback range"),
        (link_local, "may not be in the link-local range"),
        (local_multicast, "may not be in the link-local multicast range"),
    ])
}

pub(crate) fn port_name(text: &str) -> Vec<String> {
    failed_rules(&[
        (text.len() > 15, "must be no more than 15 characters"),
        (!consists_of(text, "-") || text.contains(char::is_uppercase), "must have only a-z, 0-9 and '-'"),
        (!text.contains(|c: char| c.is_ascii_lowercase()), "must contain at least one letter (a-z)"),
        (text.contains("--"), "must not contain consecutive hyphens"),
        (text.starts_with('-') || text.ends_with('-'), "must not begin or end with a hyphen"),
    ])
}

/// Checks a key of a ConfigMap or a Secret, which may become a file name.
pub(crate) fn data_key(text: &str) -> Vec<String> {
    failed_rules(&[
        (text.len() > 253, "must be no more than 253 characters"),
        (!consists_of(text, "-_."), "a valid config key has only letters, digits, '-', '_' and '.'"),
        (text == "." || text.starts_with(".."), "must not be '.' or start with '..'"),
    ])
}

/// Returns whether the text is non-empty and has only ASCII letters, digits and the characters in `marks`.
pub(crate) fn consists_of(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

pub(crate) fn no_backsteps(path: &str) -> Vec<String> {
    failed_rules(&[(path.as_bytes().split(|byte| *byte == b'/').any(|part| part == b".."), "must not contain '..'")])
}

/// Checks that a path is relative and has no `..`.
pub(crate) fn descending_path(path: &str) -> Vec<String> {
    let mut errors = failed_rules(&[(path.starts_with('/'), "must be a relative path")]);
    errors.append(&mut no_backsteps(path));
    errors
}

/// Checks a DNS name that must have at least this many labels. It returns at most one message.
pub(crate) fn domain(text: &str, labels: usize) -> Vec<String> {
    let short = failed_rules(&[(
        text.split('.').count() < labels,
        &format!("should be a domain with at least {labels} segments"),
    )]);
    dns_subdomain(text).into_iter().chain(short).take(1).collect()
}

/// Splits an `apiVersion` into group and version, or returns `None` if it has more than one slash.
pub(crate) fn split_api_version(text: &str) -> Option<(&str, &str)> {
    Some(text.split_once('/').unwrap_or(("", text))).filter(|(_, version)| !version.contains('/'))
}

/// Checks the name of a certificate signer, such as `example.com/signer-name`.
pub(crate) fn signer_name(name: &str) -> Vec<String> {
    let Some((domain, path)) = name.split_once('/').filter(|(_, path)| !path.contains('/')) else {
        return vec!["must be a domain and a path, such as example.com/signer-name".to_owned()];
    };
    let first_error = |text: &str, check: Check| text.split('.').map(check).find(|it| !it.is_empty());
    let short =
        failed_rules(&[(!domain.contains('.'), "should be a domain with at least two segments separated by dots")]);
    let parts = [first_error(domain, dns_label), first_error(path, dns_subdomain)];
    parts.into_iter().flatten().flatten().chain(short).collect()
}
