//! Validates the name of a signer, such as `example.com/signer`.

use crate::validation::Cursor;
use crate::validation::syntax::signer_name;

pub(super) fn validate_name(name: Cursor) {
    name.require_syntax(signer_name);
    name.max_bytes(571);
}

/// Returns whether the signer is in one of Kubernetes' own domains.
pub(super) fn is_of_kubernetes(name: &str) -> bool {
    let domain = name.split('/').next().unwrap_or_default();
    domain == "kubernetes.io" || domain.ends_with(".kubernetes.io")
}
