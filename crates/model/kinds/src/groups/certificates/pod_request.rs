//! The kind PodCertificateRequest. The registry, which has the signature algorithms, the clock and the authorizer,
//! checks the request's key, the start of the certificate's life, and who signs it.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{Cause, Gate, Time};
use coracle_cel::formats;
use coracle_json::Value;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate, X509CertificationRequest};

use super::{pem, signer};
use crate::column::{NAME, field, labels, text};
use crate::groups::core::pod::certificates::validate_user_annotations;
use crate::row::{MetadataChecks, Row, SPEC_AND_ALL_METADATA, SPEC_AND_METADATA, STATUS};
use crate::validation::Cursor;
use crate::validation::labels::validate_conditions;
use crate::validation::syntax::dns_subdomain;
use crate::{ValueExt, Write};

const OUTCOMES: [&str; 3] = ["Issued", "Denied", "Failed"];
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// How far `beginRefreshAt` must be from each end of the certificate's life.
const REFRESH_MARGIN_SECONDS: i64 = 600;
const MAX_CHAIN_BYTES: usize = 100 * 1024;

pub(super) const ROW: Row = Row {
    name: "PodCertificateRequest",
    plural: "podcertificaterequests",
    gates: &[Gate::PodCertificateRequest],
    deprecated_in: Some(38),
    subresources: &[STATUS],
    kept_on_status_update: SPEC_AND_METADATA,
    status_reset_fields: Some(SPEC_AND_ALL_METADATA),
    update_needs_version: true,
    metadata_checks: MetadataChecks::UPDATE,
    validate,
    validate_subresource: validate_status,
    selects_by_namespace: false,
    fields: &[
        ("spec.signerName", |request| request.text("spec.signerName").to_owned()),
        ("spec.podName", |request| request.text("spec.podName").to_owned()),
        ("spec.nodeName", |request| request.text("spec.nodeName").to_owned()),
    ],
    columns: &[
        NAME,
        field("PodName", "The pod that gets the certificate.", "spec.podName"),
        field("ServiceAccountName", "The pod's service account.", "spec.serviceAccountName"),
        field("NodeName", "The pod's node.", "spec.nodeName"),
        field("SignerName", "Who is to sign it.", "spec.signerName"),
        text("State", "How far it has come.", |request| outcome(request).unwrap_or("Pending").to_owned()),
        text("UnverifiedUserAnnotations", "What the pod tells the signer.", |request| {
            labels(request.at("spec.unverifiedUserAnnotations"))
        })
        .wide(),
    ],
    ..Row::NAMESPACED
};

/// Returns the type of the request's condition. A valid request has one at most.
fn outcome(request: &Value) -> Option<&str> {
    request.list("status.conditions").first().map(|condition| condition.text("type"))
}

fn validate(request: Cursor, write: Write) {
    if let Some(old) = write.old {
        return request.check_immutable(old, &["spec"]);
    }
    let spec = request.field("spec");
    signer::validate_name(spec.field("signerName"));
    spec.if_set("unverifiedUserAnnotations", validate_user_annotations);
    for (name, uid) in [("podName", "podUID"), ("serviceAccountName", "serviceAccountUID"), ("nodeName", "nodeUID")] {
        spec.field(name).check_syntax(dns_subdomain);
        let uid = spec.field(uid);
        uid.invalid_if(uid.is_empty(), "must not be empty");
        uid.max_bytes(128);
    }
    let longest = if signer::is_of_kubernetes(spec.value.text("signerName")) { DAY } else { 91 * DAY };
    spec.field("maxExpirationSeconds").within(HOUR..=longest);
}

fn validate_status(request: Cursor, old: &Value, _: &str) {
    let status = request.field("status");
    if !status.passes(|_| validate_outcome(status.field("conditions"))) {
        return;
    }
    let report = |why| status.report(Cause::new("FieldValueInvalid", status, format!("Invalid value: {why}")));
    match (outcome(old), outcome(request.value)) {
        _ if !request.value.differs("status", old) => {}
        (Some(_), _) => report("immutable after PodCertificateRequest is issued, denied, or failed"),
        (None, None) => report("may change only with a condition of type Issued, Denied or Failed"),
        (None, Some("Issued")) => validate_issued(status, request.value.at("spec")),
        (None, Some(_)) if status.len() > 1 => {
            report("may have only conditions if the request is denied or has failed")
        }
        (None, Some(_)) => {}
    }
}

fn validate_outcome(conditions: Cursor) {
    let mut outcomes = 0;
    for (index, condition) in conditions.items().enumerate() {
        // Kubernetes puts a dot before the index in these errors.
        let path = format!("{conditions}.[{index}]");
        let r#type = condition.value.text("type");
        let state = condition.value.text("status");
        if !OUTCOMES.contains(&r#type) {
            condition.report(Cause::not_supported(format_args!("{path}.type"), r#type, &OUTCOMES));
            continue;
        }
        outcomes += 1;
        if outcomes > 1 {
            let why = "only one condition may be of type Issued, Denied or Failed";
            condition.report(Cause::invalid(format_args!("{path}.type"), r#type, why));
        }
        if state != "True" {
            condition.report(Cause::not_supported(format_args!("{path}.status"), state, &["True"]));
        }
    }
    validate_conditions(conditions);
}

fn validate_issued(status: Cursor, spec: &Value) {
    let chain = status.field("certificateChain");
    if !chain.passes(|_| chain.max_bytes(MAX_CHAIN_BYTES)) {
        return;
    }
    let blocks = pem::blocks(chain.text());
    let leaf = match blocks.iter().map(pem::Block::certificate).collect::<Result<Vec<_>, _>>() {
        Ok(mut certificates) if !certificates.is_empty() => certificates.swap_remove(0),
        Ok(_) => return chain.invalid("must contain at least one certificate"),
        Err(why) => return chain.invalid(&format!("a certificate {why}")),
    };
    let is_complete = status.passes(|_| {
        validate_alternative_names(chain, &leaf);
        if requested_key(spec).as_deref() != Some(leaf.public_key().raw) {
            return chain.invalid("leaf certificate was not issued to the requested public key");
        }
        status.require_fields(&["notBefore", "notAfter", "beginRefreshAt"]);
    });
    if !is_complete {
        return;
    }
    let seconds = |field| status.value.time(field).map_or(0, Time::unix_seconds);
    let start = leaf.validity().not_before.timestamp();
    let end = leaf.validity().not_after.timestamp();
    let refreshes = start + REFRESH_MARGIN_SECONDS..=end - REFRESH_MARGIN_SECONDS;
    let rules = [
        ("notBefore", seconds("notBefore") == start, "must be the time in the leaf certificate"),
        ("notAfter", seconds("notAfter") == end, "must be the time in the leaf certificate"),
        ("certificateChain", end - start >= HOUR, "leaf certificate lifetime must be >= 1 hour"),
        (
            "certificateChain",
            end - start <= spec.int("maxExpirationSeconds"),
            "leaf certificate lifetime must be <= spec.maxExpirationSeconds",
        ),
        (
            "beginRefreshAt",
            refreshes.contains(&seconds("beginRefreshAt")),
            "must be at least 10 minutes after notBefore, and 10 minutes before notAfter",
        ),
    ];
    if let Some((field, _, why)) = rules.into_iter().find(|(_, holds, _)| !holds) {
        status.field(field).invalid(why);
    }
}

fn validate_alternative_names(chain: Cursor, leaf: &X509Certificate) {
    let names = leaf.subject_alternative_name().ok().flatten();
    for name in names.iter().flat_map(|names| &names.value.general_names) {
        let (text, is_valid) = match name {
            GeneralName::DNSName(name) => (name, !name.split('.').any(str::is_empty)),
            GeneralName::RFC822Name(address) => (address, formats::check("email").is_some_and(|check| check(address))),
            _ => continue,
        };
        if !is_valid {
            chain.report(Cause::invalid(chain, text, "is a malformed name in the leaf certificate"));
        }
    }
}

/// Returns the SubjectPublicKeyInfo, in DER, that the request asks a certificate for.
fn requested_key(spec: &Value) -> Option<Vec<u8>> {
    let stub = spec["stubPKCS10Request"].text("");
    if stub.is_empty() {
        return BASE64_STANDARD.decode(spec.text("pkixPublicKey")).ok();
    }
    let der = BASE64_STANDARD.decode(stub).ok()?;
    let (_, request) = X509CertificationRequest::from_der(&der).ok()?;
    Some(request.certification_request_info.subject_pki.raw.to_vec())
}
