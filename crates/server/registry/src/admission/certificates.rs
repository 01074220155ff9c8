//! Who may approve and sign a CertificateSigningRequest, and whom it may name.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{ResourceId, Result};
use coracle_cel::AccessCheck;
use coracle_json::Value;
use coracle_kinds::ValueExt;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use super::{Review, Step};
use crate::registry::Registry;

pub(super) const APPROVAL: Step = Step { name: "CertificateApproval", validate: check_approver, ..Step::NOTHING };
pub(super) const SIGNING: Step = Step { name: "CertificateSigning", validate: check_signer, ..Step::NOTHING };
pub(super) const SUBJECT: Step =
    Step { name: "CertificateSubjectRestriction", validate: check_subject, ..Step::NOTHING };

const REQUESTS: ResourceId = ResourceId::of("certificates.k8s.io", "v1", "certificatesigningrequests");

fn check_approver(registry: &Registry, review: &Review, _: Option<&Value>) -> Result<()> {
    require(registry, review, "approval", "approve")
}

fn check_signer(registry: &Registry, review: &Review, object: Option<&Value>) -> Result<()> {
    let changed = object
        .zip(review.old)
        .is_some_and(|(new, old)| *review.request.resource() == REQUESTS && new.differs("status", old));
    if changed { require(registry, review, "status", "sign") } else { Ok(()) }
}

/// A write to `subresource` needs `verb` on the request's signer, or on all the signers of its domain.
fn require(registry: &Registry, review: &Review, subresource: &str, verb: &str) -> Result<()> {
    let request = review.request;
    let Some(old) = review.old.filter(|_| *request.resource() == REQUESTS && request.subresource_name() == subresource)
    else {
        return Ok(());
    };
    let signer = old.text("spec.signerName");
    let may = |name: &str| {
        let check =
            AccessCheck { verb, group: &request.resource().group, resource: "signers", name, ..AccessCheck::default() };
        registry.access.decide(&request.user, &check).allowed
    };
    if may(signer) || signer.split_once('/').is_some_and(|(domain, _)| may(&format!("{domain}/*"))) {
        return Ok(());
    }
    Err(review.forbid(old, format_args!("user not permitted to {verb} requests with signerName {signer:?}")))
}

fn check_subject(_: &Registry, review: &Review, object: Option<&Value>) -> Result<()> {
    let is_for_us = |object: &&Value| {
        review.creates(&REQUESTS) && object.text("spec.signerName") == "kubernetes.io/kube-apiserver-client"
    };
    match object.filter(is_for_us).filter(|object| names_masters(object.text("spec.request")) == Some(true)) {
        Some(object) => Err(review.forbid(object, "this signer gives no certificate for the system:masters group")),
        None => Ok(()),
    }
}

fn names_masters(encoded: &str) -> Option<bool> {
    let (_, pem) = parse_x509_pem(&BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).ok()?;
    let mut groups = request.certification_request_info.subject.iter_organization();
    Some(groups.any(|group| group.as_str().is_ok_and(|name| name == "system:masters")))
}
