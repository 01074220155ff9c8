//! Who may approve and sign a CertificateSigningRequest, and whom it may name.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{ResourceId, Result};
use coracle_cel::AccessCheck;
use coracle_json::Value;
use coracle_kinds::ValueExt;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};

const REQUESTS: ResourceId = ResourceId::of("certificates.k8s.io", "v1", "certificatesigningrequests");

pub(super) struct CertificateApproval;

impl Plugin for CertificateApproval {
    fn validate(&self, cluster: &ClusterView, review: &Review, _: Option<&Value>) -> Result<()> {
        require(cluster, review, "approval", "approve")
    }
}

pub(super) struct CertificateSigning;

impl Plugin for CertificateSigning {
    fn validate(&self, cluster: &ClusterView, review: &Review, object: Option<&Value>) -> Result<()> {
        let changed = object
            .zip(review.old)
            .is_some_and(|(new, old)| *review.request.resource() == REQUESTS && new.differs("status", old));
        if changed { require(cluster, review, "status", "sign") } else { Ok(()) }
    }
}

pub(super) struct CertificateSubjectRestriction;

impl Plugin for CertificateSubjectRestriction {
    fn validate(&self, _: &ClusterView, review: &Review, object: Option<&Value>) -> Result<()> {
        let is_for_us = |object: &&Value| {
            review.creates(&REQUESTS) && object.text("spec.signerName") == "kubernetes.io/kube-apiserver-client"
        };
        match object.filter(is_for_us).filter(|object| names_masters(object.text("spec.request")) == Some(true)) {
            Some(object) => Err(review.forbid(object, "this signer gives no certificate for the system:masters group")),
            None => Ok(()),
        }
    }
}

/// A write to `subresource` needs `verb` on the request's signer, or on all the signers of its domain.
fn require(cluster: &ClusterView, review: &Review, subresource: &str, verb: &str) -> Result<()> {
    let request = review.request;
    let Some(old) = review.old.filter(|_| *request.resource() == REQUESTS && request.subresource_name() == subresource)
    else {
        return Ok(());
    };
    let signer = old.text("spec.signerName");
    let may = |name: &str| {
        let check =
            AccessCheck { verb, group: &request.resource().group, resource: "signers", name, ..AccessCheck::default() };
        cluster.authorizer.decide(&request.context.user, &check).allowed
    };
    if may(signer) || signer.split_once('/').is_some_and(|(domain, _)| may(&format!("{domain}/*"))) {
        return Ok(());
    }
    Err(review.forbid(old, format_args!("user not permitted to {verb} requests with signerName {signer:?}")))
}

fn names_masters(encoded: &str) -> Option<bool> {
    let (_, pem) = parse_x509_pem(&BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).ok()?;
    let mut groups = request.certification_request_info.subject.iter_organization();
    Some(groups.any(|group| group.as_str().is_ok_and(|name| name == "system:masters")))
}
