//! Validates the projected volume sources for trust bundles and pod certificates. Their paths are checked in `volume`.

use coracle_api::Cause;

use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::labels::validate_selector;
use crate::validation::syntax::{dns_subdomain, qualified_name, signer_name};

/// The fields of a `podCertificate` source that name a file.
pub(super) const PATHS: [&str; 3] = ["credentialBundlePath", "keyPath", "certificateChainPath"];
const HOUR: i64 = 60 * 60;

pub(super) fn validate_trust_bundle(source: Cursor) {
    let selector = source.field("labelSelector");
    match (source.field_if_set("name"), source.field_if_set("signerName")) {
        (Some(name), None) => {
            name.required();
            // What precedes the last colon is the bundle's signer.
            let own_name =
                name.text().rsplit_once(':').filter(|(signer, _)| !signer.is_empty() && !signer.contains('/'));
            name.check_syntax_of(own_name.map_or(name.text(), |(_, own)| own), dns_subdomain);
            selector.invalid_if(selector.is_set(), "labelSelector must be unset if name is specified");
        }
        (None, Some(signer)) => {
            // Kubernetes reports an empty signer twice.
            signer.required();
            signer.require_syntax(signer_name);
            validate_selector(selector);
        }
        (Some(_), Some(_)) => source.invalid("only one of name and signerName may be used"),
        (None, None) => source.missing("either name or signerName must be specified"),
    }
}

pub(super) fn validate_pod_certificate(source: Cursor) {
    source.field("signerName").require_syntax(signer_name);
    source.if_set("userAnnotations", validate_user_annotations);
    source.field("keyType").one_of(&["RSA3072", "RSA4096", "ECDSAP256", "ECDSAP384", "ECDSAP521", "ED25519"]);
    let domain = source.value.text("signerName").split('/').next().unwrap_or_default();
    let days = if domain == "kubernetes.io" || domain.ends_with(".kubernetes.io") { 1 } else { 91 };
    source.if_set("maxExpirationSeconds", |seconds| seconds.within(HOUR..=days * 24 * HOUR));
    source.missing_if(source.count(&PATHS) == 0, &format!("specify at least one of {}", PATHS.join(", ")));
}

/// Validates the annotations that a pod passes to its signer.
pub(crate) fn validate_user_annotations(annotations: Cursor) {
    const MAX_BYTES: usize = 256 * 1024;
    let mut bytes = 0;
    for (key, value) in annotations.value.map("") {
        bytes += key.len() + value.text("").len();
        if key.is_empty() {
            annotations.missing("");
        } else if annotations.passes(|_| annotations.check_syntax_of(&key.to_lowercase(), qualified_name)) {
            annotations.invalid_if(!key.contains('/'), "must be a domain-prefixed key, such as example.com/team");
        }
    }
    if bytes > MAX_BYTES {
        annotations.report(Cause::too_long(annotations, MAX_BYTES));
    }
}
