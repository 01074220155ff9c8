//! Checks the subject alternative names of a certificate against a host name and against name constraints.

use std::net::IpAddr;

use anyhow::{bail, ensure};
use x509_parser::prelude::{GeneralName, GeneralSubtree, NameConstraints, X509Certificate};

fn alternative_names<'a>(certificate: &'a X509Certificate<'a>) -> &'a [GeneralName<'a>] {
    certificate.subject_alternative_name().ok().flatten().map_or(&[], |names| &names.value.general_names)
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|address| address.to_canonical())
}

/// Checks that the certificate is valid for `host`, which is a DNS name or an IP address. The common name is never
/// accepted as a match.
pub fn verify_host(leaf: &X509Certificate, host: &str) -> anyhow::Result<()> {
    let names = alternative_names(leaf);
    let wanted_address = host.parse().ok().map(|address: IpAddr| address.to_canonical());
    let mut others = Vec::new();
    for name in names {
        match (name, wanted_address) {
            (GeneralName::IPAddress(bytes), Some(_)) if address(bytes) == wanted_address => return Ok(()),
            (GeneralName::IPAddress(bytes), Some(_)) => others.extend(address(bytes).map(|other| other.to_string())),
            (GeneralName::DNSName(pattern), None) if matches_host(pattern, host) => return Ok(()),
            (GeneralName::DNSName(pattern), None) => others.push(pattern.escape_debug().to_string()),
            _ => {}
        }
    }
    let mut common_names = leaf.subject().iter_common_name().flat_map(|name| name.as_str());
    if !others.is_empty() {
        bail!("x509: certificate is valid for {}, not {host}", others.join(", "))
    } else if names.is_empty() && common_names.any(|name| matches_host(name, host)) {
        bail!("x509: certificate relies on legacy Common Name field, use SANs instead")
    } else if wanted_address.is_some() {
        bail!("x509: cannot validate certificate for {host} because it doesn't contain any IP SANs")
    }
    bail!("x509: certificate is not valid for any names, but wanted to match {host}")
}

/// Whether a DNS name in a certificate matches the host. A leading `*` matches exactly one label.
fn matches_host(pattern: &str, host: &str) -> bool {
    let host = host.strip_suffix('.').unwrap_or(host);
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

fn bases<'a>(subtrees: &'a Option<Vec<GeneralSubtree<'a>>>) -> impl Iterator<Item = &'a GeneralName<'a>> {
    subtrees.iter().flatten().map(|subtree| &subtree.base)
}

/// Whether [`check_constraints`] supports every type of name in these constraints.
pub(super) fn are_all_supported(constraints: &NameConstraints) -> bool {
    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
    let mut all = bases(&constraints.permitted_subtrees).chain(bases(&constraints.excluded_subtrees));
    all.all(|base| matches!(base, DNSName(_) | IPAddress(_) | RFC822Name(_) | URI(_)))
}

/// Checks every name of the certificate against the constraints, and not only the name that was dialled.
pub(super) fn check_constraints(constraints: &NameConstraints, certificate: &X509Certificate) -> anyhow::Result<()> {
    for name in alternative_names(certificate) {
        let matches = |subtrees| bases(subtrees).filter_map(|base| is_within(name, base)).collect::<Vec<_>>();
        let permitted = matches(&constraints.permitted_subtrees);
        let excluded = matches(&constraints.excluded_subtrees);
        ensure!(
            (permitted.is_empty() || permitted.contains(&true)) && !excluded.contains(&true),
            "x509: a root or intermediate certificate is not authorized to sign for this name: {name}"
        );
    }
    Ok(())
}

/// Whether a name is within a constraint's subtree. Returns `None` if the constraint is for another type of name.
fn is_within(name: &GeneralName, base: &GeneralName) -> Option<bool> {
    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
    Some(match (name, base) {
        (DNSName(name), DNSName(domain)) => is_in_domain(name, domain),
        (RFC822Name(name), RFC822Name(mailbox)) if mailbox.contains('@') => name.eq_ignore_ascii_case(mailbox),
        (RFC822Name(name), RFC822Name(domain)) => is_in_domain(name.rsplit('@').next()?, domain),
        (URI(name), URI(domain)) => uri_host(name).is_some_and(|host| is_in_domain(host, domain)),
        (IPAddress(address), IPAddress(range)) => {
            let (network, mask) = range.split_at(range.len() / 2);
            let mut bytes = address.iter().zip(network).zip(mask);
            address.len() == network.len() && bytes.all(|((byte, network), mask)| byte & mask == network & mask)
        }
        _ => return None,
    })
}

/// The host of a URI, without its user and port. `None` if it has none, or one that is not a DNS name.
fn uri_host(uri: &str) -> Option<&str> {
    let (_, rest) = uri.split_once(':')?;
    let authority = rest.strip_prefix("//")?.split(['/', '?', '#']).next()?;
    let host = authority.rsplit('@').next()?.split(':').next()?;
    let is_name = !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    is_name.then_some(host)
}

/// Whether a name is in a domain. A domain that begins with a dot matches only its subdomains.
fn is_in_domain(name: &str, domain: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.strip_suffix(&domain.to_ascii_lowercase()).is_some_and(|rest| {
        domain.is_empty()
            || if domain.starts_with('.') { !rest.is_empty() } else { rest.is_empty() || rest.ends_with('.') }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label_and_a_domain_for_any_number() {
        for (pattern, host, matches) in [
            ("Hook.ns.svc", "hook.ns.svc.", true),
            ("*.ns.svc", "hook.ns.svc", true),
            ("*.svc", "hook.ns.svc", false),
            ("*.ns.svc", "ns.svc", false),
            ("h*.ns.svc", "hook.ns.svc", false),
            ("*", "localhost", false),
        ] {
            assert_eq!(matches_host(pattern, host), matches, "{pattern}");
        }
        for (domain, is_inside) in
            [("svc", true), (".ns.svc", true), ("a.ns.svc", true), (".a.ns.svc", false), ("s.svc", false)]
        {
            assert_eq!(is_in_domain("a.NS.svc", domain), is_inside, "{domain}");
        }
    }

    #[test]
    fn a_uri_is_constrained_by_its_host_alone() {
        for (uri, host) in [
            ("spiffe://a.svc/ns/b.svc", Some("a.svc")),
            ("https://b.svc:secret@a.svc:443?c@d", Some("a.svc")),
            ("https://[::1]/", None),
            ("file:///a.svc", None),
            ("urn:a://b.svc", None),
        ] {
            assert_eq!(uri_host(uri), host, "{uri}");
        }
    }
}
