//! The view of a CertificateSigningRequest, and the rules of Kubernetes' built-in signers.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::Time;
use serde::Deserialize;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest};

use crate::{Condition, ObjectMeta, resource};

/// The signer of any client of the API server.
pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";
/// The signer of a node as a client of the API server.
pub const NODE_CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// The signer of a node as a server.
pub const NODE_SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";

/// A request for a certificate.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CertificateSigningRequest {
    pub metadata: ObjectMeta,
    pub spec: RequestSpec,
    pub status: RequestStatus,
}

resource!(CertificateSigningRequest, "certificates.k8s.io", "v1", "certificatesigningrequests");

/// The spec of a CertificateSigningRequest.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestSpec {
    /// The PKCS #10 request, as base64 of PEM.
    pub request: String,
    pub signer_name: String,
    pub expiration_seconds: Option<i64>,
    pub usages: Vec<String>,
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: serde_json::Value,
}

/// The status of a CertificateSigningRequest.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RequestStatus {
    pub conditions: Vec<Condition>,
    /// The issued certificate, as base64 of PEM.
    pub certificate: String,
}

/// A request that its signer's rules allow.
pub struct AllowedRequest {
    /// The PKCS #10 request, in DER.
    pub der: Vec<u8>,
    /// The subject's common name, which a client certificate has as its user name.
    pub common_name: String,
}

fn first_pem_block(encoded: &str) -> Option<Vec<u8>> {
    Some(parse_x509_pem(&BASE64_STANDARD.decode(encoded).ok()?).ok()?.1.contents)
}

/// Iterates over the subject alternative names that a request asks for.
pub fn alternative_names<'a>(request: &'a X509CertificationRequest) -> impl Iterator<Item = &'a GeneralName<'a>> {
    request.requested_extensions().into_iter().flatten().flat_map(|extension| match extension {
        ParsedExtension::SubjectAlternativeName(names) => &names.general_names[..],
        _ => &[],
    })
}

impl CertificateSigningRequest {
    /// Returns whether the request has the condition `Approved`, `Denied` or `Failed`, which can only be true.
    pub fn is(&self, condition: &str) -> bool {
        Condition::is_true(&self.status.conditions, condition)
    }

    /// Returns whether a built-in signer should issue the certificate now.
    pub fn awaits_built_in_signer(&self) -> bool {
        [CLIENT_SIGNER, NODE_CLIENT_SIGNER, NODE_SERVING_SIGNER].contains(&self.spec.signer_name.as_str())
            && self.is("Approved")
            && !self.is("Denied")
            && !self.is("Failed")
            && self.status.certificate.is_empty()
    }

    /// Returns when the issued certificate expires.
    pub fn certificate_expiry(&self) -> Option<Time> {
        let der = first_pem_block(&self.status.certificate)?;
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
        Some(Time::default().plus_seconds(certificate.validity().not_after.timestamp()))
    }

    /// Checks the request against the rules of its built-in signer. The error says which rule it breaks.
    pub fn check_signer_rules(&self) -> Result<AllowedRequest, String> {
        const MALFORMED: &str = "spec.request is not a PKCS #10 request in PEM";
        let der = first_pem_block(&self.spec.request).ok_or(MALFORMED)?;
        let (_, request) = X509CertificationRequest::from_der(&der).map_err(|_| MALFORMED)?;
        let subject = &request.certification_request_info.subject;
        let common_name = subject.iter_common_name().flat_map(|name| name.as_str()).last().unwrap_or_default();
        let common_name = common_name.to_owned();
        let required_usages: &[&str] = match self.spec.signer_name.as_str() {
            CLIENT_SIGNER => &["client auth"],
            NODE_CLIENT_SIGNER => {
                check_node(&request, &common_name, false).map(|()| &["client auth", "digital signature"])?
            }
            NODE_SERVING_SIGNER => {
                check_node(&request, &common_name, true).map(|()| &["server auth", "digital signature"])?
            }
            other => return Err(format!("{other} is not a built-in signer")),
        };
        let usages: Vec<&str> = self.spec.usages.iter().map(String::as_str).collect();
        if let Some(missing) = required_usages.iter().find(|usage| !usages.contains(usage)) {
            return Err(format!("this signer requires the usage {missing:?}"));
        }
        let is_allowed = |usage: &str| {
            required_usages.contains(&usage) || ["digital signature", "key encipherment"].contains(&usage)
        };
        match usages.iter().find(|usage| !is_allowed(usage)) {
            Some(other) => Err(format!("this signer does not allow the usage {other:?}")),
            None => Ok(AllowedRequest { der, common_name }),
        }
    }
}

/// Checks that a request names a node, and that it has host names or addresses only if it is for a server.
fn check_node(request: &X509CertificationRequest, common_name: &str, is_server: bool) -> Result<(), &'static str> {
    let organizations = request.certification_request_info.subject.iter_organization();
    let has_host =
        alternative_names(request).any(|name| matches!(name, GeneralName::DNSName(_) | GeneralName::IPAddress(_)));
    if !organizations.map(|name| name.as_str().ok()).eq([Some("system:nodes")]) {
        Err("the subject's only organization must be system:nodes")
    } else if !common_name.starts_with("system:node:") {
        Err("the subject's common name must begin with system:node:")
    } else if alternative_names(request).any(|name| matches!(name, GeneralName::RFC822Name(_) | GeneralName::URI(_))) {
        Err("a node's certificate may have no email address or URI as a subject alternative name")
    } else if is_server && !has_host {
        Err("a node's serving certificate needs a DNS name or an IP address as a subject alternative name")
    } else if !is_server && has_host {
        Err("a node's client certificate may have no subject alternative name")
    } else {
        Ok(())
    }
}
