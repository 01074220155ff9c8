//! The plugins that control who may approve and sign a CertificateSigningRequest, and which subject it may have,
//! and who may publish a signer's ClusterTrustBundle.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{ResourceId, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::authz::may_act_for_signer;

const CERTIFICATE_SIGNING_REQUESTS: ResourceId =
    ResourceId::of("certificates.k8s.io", "v1", "certificatesigningrequests");
const TRUST_BUNDLES: ResourceId = ResourceId::of("certificates.k8s.io", "v1beta1", "clustertrustbundles");

/// Requires the `approve` verb on the signer for a write to the `approval` subresource.
pub(super) struct CertificateApproval;

impl Plugin for CertificateApproval {
    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, _: Option<&Value>) -> Result<()> {
        authorize_signer(cluster, attributes, "approval", "approve")
    }
}

/// Requires the `sign` verb on the signer for a change to the status.
pub(super) struct CertificateSigning;

impl Plugin for CertificateSigning {
    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let changed = object.zip(attributes.old).is_some_and(|(new, old)| {
            *attributes.request.resource() == CERTIFICATE_SIGNING_REQUESTS && new.differs("status", old)
        });
        if changed { authorize_signer(cluster, attributes, "status", "sign") } else { Ok(()) }
    }
}

/// Requires the `attest` verb on the signer for a write of one of its bundles.
pub(super) struct ClusterTrustBundleAttest;

impl Plugin for ClusterTrustBundleAttest {
    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let has_signer = |bundle: &&Value| attributes.is_for_resource(&TRUST_BUNDLES) && bundle.has("spec.signerName");
        let Some(bundle) = object.filter(has_signer) else { return Ok(()) };
        // The garbage collector and the storage version migrator change none of these.
        let attested = ["spec", "metadata.labels", "metadata.annotations"];
        if attributes.old.is_some_and(|old| attested.iter().all(|path| !bundle.differs(path, old))) {
            return Ok(());
        }
        require_signer_permission(cluster, attributes, bundle, "attest")
    }
}

/// Rejects a request for an API server client certificate in the `system:masters` group.
pub(super) struct CertificateSubjectRestriction;

impl Plugin for CertificateSubjectRestriction {
    fn validate(&self, _: &ClusterView, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let is_apiserver_client_request = |object: &&Value| {
            attributes.is_create_of(&CERTIFICATE_SIGNING_REQUESTS)
                && object.text("spec.signerName") == "kubernetes.io/kube-apiserver-client"
        };
        match object
            .filter(is_apiserver_client_request)
            .filter(|object| requests_masters_group(object.text("spec.request")) == Some(true))
        {
            Some(object) => {
                Err(attributes.forbidden(object, "this signer gives no certificate for the system:masters group"))
            }
            None => Ok(()),
        }
    }
}

/// Checks that a user who writes to `subresource` has `verb` on the signer, or on all the signers of its domain.
fn authorize_signer(
    cluster: &ClusterView,
    attributes: &Attributes,
    subresource: &str,
    verb: &'static str,
) -> Result<()> {
    let request = attributes.request;
    let Some(old) = attributes
        .old
        .filter(|_| *request.resource() == CERTIFICATE_SIGNING_REQUESTS && request.subresource_name() == subresource)
    else {
        return Ok(());
    };
    require_signer_permission(cluster, attributes, old, verb)
}

fn require_signer_permission(
    cluster: &ClusterView,
    attributes: &Attributes,
    object: &Value,
    verb: &'static str,
) -> Result<()> {
    let signer = object.text("spec.signerName");
    attributes.request.report_signer_permission(verb, signer);
    if may_act_for_signer(&cluster.authorizer, &attributes.request.context.user, verb, signer) {
        return Ok(());
    }
    let what = if verb == "attest" { "for" } else { "requests with" };
    Err(attributes.forbidden(object, format_args!("user not permitted to {verb} {what} signerName {signer:?}")))
}

/// Whether a base64-encoded PEM request names the `system:masters` group. Returns `None` if it cannot be parsed.
fn requests_masters_group(encoded: &str) -> Option<bool> {
    let (_, pem) = parse_x509_pem(&BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).ok()?;
    let mut groups = request.certification_request_info.subject.iter_organization();
    Some(groups.any(|group| group.as_str().is_ok_and(|name| name == "system:masters")))
}
