//! Client certificates.

use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

use super::User;

/// Whom a verified certificate names: its common name is the user, and its organizations are the groups.
pub(crate) fn certificate_user(der: &[u8]) -> Option<User> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    let subject = certificate.subject();
    let groups: Vec<&str> = subject.iter_organization().flat_map(AttributeTypeAndValue::as_str).collect();
    let name = subject.iter_common_name().next()?.as_str().ok().filter(|name| !name.is_empty())?;
    Some(User::new(name, &groups).authenticated())
}
