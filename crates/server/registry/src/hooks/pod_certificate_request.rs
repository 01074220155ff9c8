//! Checks that the author of a PodCertificateRequest holds its key, and that whoever answers it may sign.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{Cause, Version};
use coracle_json::Value;
use coracle_kinds::{ValueExt, Write};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo, X509CertificationRequest};

use crate::authz::{Authorizer, may_act_for_signer};
use crate::hooks::KindHooks;
use crate::request::Request;
use crate::x509::{Hash, PublicKey, Scheme, verify_pss_with_any_salt, verify_signature};

const KEY: &str = "spec.pkixPublicKey";
const PROOF: &str = "spec.proofOfPossession";
const STUB: &str = "spec.stubPKCS10Request";
const MAX_BYTES: usize = 10 * 1024;
const MAX_CLOCK_SKEW_SECONDS: i64 = 300;

pub(super) struct PodCertificateRequestHooks {
    pub(super) authorizer: Arc<Authorizer>,
}

impl KindHooks for PodCertificateRequestHooks {
    fn validate_request(&self, request: &Request, object: &Value, write: Write) -> Option<Cause> {
        let Some(old) = write.old else { return check_possession(object, write).err() };
        if !object.differs("status", old) {
            return None;
        }
        let skew = object.time("status.notBefore").map_or(0, |time| time.unix_seconds() - write.now.unix_seconds());
        if skew.abs() >= MAX_CLOCK_SKEW_SECONDS {
            let why = "must be within 5 minutes of the API server's current time";
            return Some(Cause::invalid("status.notBefore", object.at("status.notBefore"), why));
        }
        let user = &request.context.user;
        let signer = object.text("spec.signerName");
        request.report_signer_permission("sign", signer);
        let why = format!("the user is not permitted to \"sign\" for signer {signer:?}");
        (!may_act_for_signer(&self.authorizer, user, "sign", signer)).then(|| Cause::forbidden("spec.signerName", &why))
    }
}

fn invalid(field: &str, why: &str) -> Cause {
    Cause::invalid(field, "<value omitted>", why)
}

fn check_possession(object: &Value, write: Write) -> Result<(), Cause> {
    let decode = |field: &str| {
        let bytes = BASE64_STANDARD.decode(object.text(field)).unwrap_or_default();
        if bytes.len() > MAX_BYTES { Err(Cause::too_long(field, MAX_BYTES)) } else { Ok(bytes) }
    };
    let key = decode(KEY)?;
    let proof = decode(PROOF)?;
    let stub = decode(STUB)?;
    let requires_both = write.profile.is_at_least(Version::V1_36);
    match (stub.is_empty(), key.is_empty(), proof.is_empty()) {
        (false, true, true) => check_stub(&stub),
        (true, lacks_key, lacks_proof) if !(requires_both && (lacks_key || lacks_proof)) => {
            check_proof(&key, &proof, object.text("spec.podUID"))
        }
        _ => Err(invalid("spec", "must have either stubPKCS10Request, or pkixPublicKey and proofOfPossession")),
    }
}

fn supported_key(info: &SubjectPublicKeyInfo, field: &str) -> Result<PublicKey, Cause> {
    match PublicKey::from_info(info).map_err(|error| invalid(field, &error.to_string()))? {
        PublicKey::Rsa { modulus, .. } if ![3072, 4096].contains(&(modulus.len() * 8)) => {
            Err(invalid(field, "RSA keys must have modulus size 3072 or 4096"))
        }
        key => Ok(key),
    }
}

/// The proof is a signature of the pod's uid.
fn check_proof(key: &[u8], proof: &[u8], pod_uid: &str) -> Result<(), Cause> {
    let Ok(([], info)) = SubjectPublicKeyInfo::from_der(key) else {
        return Err(invalid(KEY, "must be a valid PKIX-serialized public key"));
    };
    let key = supported_key(&info, KEY)?;
    let message = pod_uid.as_bytes();
    let is_proven = match &key {
        PublicKey::Rsa { modulus, exponent } => {
            verify_pss_with_any_salt(modulus, exponent, Hash::Sha256, message, proof)
        }
        PublicKey::Ecdsa { .. } => verify_signature(&key, Scheme::Ecdsa(Hash::Sha256), message, proof).is_ok(),
        PublicKey::Ed25519(_) => verify_signature(&key, Scheme::Ed25519, message, proof).is_ok(),
    };
    if is_proven { Ok(()) } else { Err(invalid(PROOF, "could not verify proof-of-possession signature")) }
}

fn check_stub(der: &[u8]) -> Result<(), Cause> {
    let Ok(([], stub)) = X509CertificationRequest::from_der(der) else {
        return Err(invalid(STUB, "must be a valid PKCS#10 CSR"));
    };
    let signed = &stub.certification_request_info;
    let key = supported_key(&signed.subject_pki, STUB)?;
    Scheme::from_certificate_algorithm(&stub.signature_algorithm)
        .and_then(|scheme| verify_signature(&key, scheme, signed.raw, &stub.signature_value.data))
        .map_err(|_| invalid(STUB, "invalid signature"))
}
