//! Decides whether a user may act for a certificate signer.

use coracle_cel::AccessCheck;

use super::Authorizer;
use crate::attributes::User;

/// Returns whether the user has `verb` on the signer, or on all the signers of its domain.
pub(crate) fn may_act_for_signer(authorizer: &Authorizer, user: &User, verb: &str, signer: &str) -> bool {
    let is_allowed = |name: &str| {
        let check =
            AccessCheck { verb, group: "certificates.k8s.io", resource: "signers", name, ..AccessCheck::default() };
        authorizer.decide(user, &check).allowed
    };
    is_allowed(signer) || signer.split_once('/').is_some_and(|(domain, _)| is_allowed(&format!("{domain}/*")))
}
