//! The API group `certificates.k8s.io`. The requester's identity is set by the registry, which knows the user.

mod pem;
mod pod_request;
mod signer;
mod trust_bundle;

use std::cmp::Ordering;
use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::Time;
use coracle_json::{Value, json};
use x509_parser::error::X509Error;
use x509_parser::pem::Pem;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use crate::column::{AGE, NAME, age, field, field_or, text};
use crate::row::{Group, MetadataChecks, Row, STATUS};
use crate::validation::Cursor;
use crate::{Subresource, ValueExt, Write, WriteTarget};

pub(super) const GROUP: Group =
    Group { name: "certificates.k8s.io", version: "v1", package: "api.certificates.v1", rows: &[SIGNING_REQUEST] };

pub(super) const V1BETA1: Group = Group {
    version: "v1beta1",
    package: "api.certificates.v1beta1",
    rows: &[trust_bundle::ROW, pod_request::ROW],
    ..GROUP
};

const APPROVAL_CONDITIONS: [&str; 2] = ["Approved", "Denied"];
const TERMINAL_CONDITIONS: [&str; 3] = ["Approved", "Denied", "Failed"];
const USAGES: &str = "signing,digital signature,content commitment,key encipherment,key agreement,data encipherment,\
    cert sign,crl sign,encipher only,decipher only,any,server auth,client auth,code signing,email protection,s/mime,\
    ipsec end system,ipsec tunnel,ipsec user,timestamping,ocsp signing,microsoft sgc,netscape sgc";

const SIGNING_REQUEST: Row = Row {
    name: "CertificateSigningRequest",
    plural: "certificatesigningrequests",
    short_names: &["csr"],
    subresources: &[Subresource::Fields("approval"), STATUS],
    kept_on_update: &[&["spec"], &["status"]],
    status_reset_fields: Some(&[&["spec"], &["status", "conditions"]]),
    prepare,
    name_check: |_| Vec::new(),
    subresource_metadata_checks: |_| MetadataChecks::BOTH,
    validate,
    validate_subresource: validate_status,
    selects_by_namespace: false,
    fields: &[("spec.signerName", |request| request.text("spec.signerName").to_owned())],
    columns: &[
        NAME,
        AGE,
        field_or("SignerName", "Who is to sign it.", "spec.signerName", "<none>"),
        field("Requestor", "Who asked.", "spec.username"),
        text("RequestedDuration", "How long it is to last.", |request| match request.int("spec.expirationSeconds") {
            0 => "<none>".to_owned(),
            seconds => age(Time::default(), Time::default().plus_seconds(seconds)),
        }),
        text("Condition", "How far it has come.", condition_column),
    ],
    ..Row::CLUSTER
};

fn of_type<'a>(request: &'a Value, r#type: &'a str) -> impl Iterator<Item = &'a Value> {
    request.list("status.conditions").iter().filter(move |condition| condition.text("type") == r#type)
}

/// Prepares the conditions. Only the `approval` subresource may approve or deny a request.
fn prepare(request: &mut Value, write: Write) {
    let Some(old) = write.old else { return };
    match write.target {
        WriteTarget::Main => return,
        WriteTarget::STATUS => {
            // If this write adds or removes such a condition, leave it for validation to reject.
            for approval in APPROVAL_CONDITIONS {
                if of_type(request, approval).count() == of_type(old, approval).count() {
                    let sent =
                        request.list_mut("status.conditions").iter_mut().filter(|it| it.text("type") == approval);
                    sent.zip(of_type(old, approval)).for_each(|(sent, stored)| *sent = stored.clone());
                }
            }
        }
        WriteTarget::Subresource(_) => {}
    }
    for condition in request.list_mut("status.conditions") {
        let same = of_type(old, condition.text("type")).find(|before| !before.differs("status", condition));
        let since = same.and_then(|before| before.time("lastTransitionTime")).unwrap_or(write.now);
        condition.set_default("lastUpdateTime", json!(write.now));
        condition.set_default("lastTransitionTime", json!(since));
    }
}

fn validate(request: Cursor, write: Write) {
    if write.old.is_some() {
        return;
    }
    let spec = request.field("spec");
    let signed = pem_blocks(spec.field("request")).first().is_some_and(is_signed_request);
    spec.field("request").invalid_if(!signed, "must be a PEM block of type CERTIFICATE REQUEST, signed by its own key");
    spec.field("usages").required();
    let supported: Vec<_> = USAGES.split(',').collect();
    let mut seen = HashSet::new();
    for usage in spec.items_at("usages") {
        usage.one_of(&supported);
        usage.unique(&mut seen);
    }
    let signer = spec.field("signerName");
    signer::validate_name(signer);
    let is_legacy = signer.text() == "kubernetes.io/legacy-unknown";
    signer.invalid_if(is_legacy, "the legacy signerName is not allowed in this version");
    spec.if_set("expirationSeconds", |seconds| seconds.invalid_if(seconds.int() < 600, "may not be less than 600"));
}

fn pem_blocks(field: Cursor) -> Vec<Pem> {
    let bytes = BASE64_STANDARD.decode(field.text()).unwrap_or_default();
    Pem::iter_from_buffer(&bytes).map_while(Result::ok).collect()
}

fn is_signed_request(block: &Pem) -> bool {
    let verified = X509CertificationRequest::from_der(&block.contents).map(|(_, request)| request.verify_signature());
    block.label == "CERTIFICATE REQUEST"
        && matches!(verified, Ok(Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm)))
}

fn validate_status(request: Cursor, old: &Value, subresource: &str) {
    let conditions = request.field("status.conditions");
    let mut seen = HashSet::new();
    for condition in conditions.items() {
        let r#type = condition.field("type");
        r#type.required();
        let states: &[&str] =
            if TERMINAL_CONDITIONS.contains(&r#type.text()) { &["True"] } else { &["False", "True", "Unknown"] };
        condition.field("status").require_one_of(states);
        r#type.unique(&mut seen);
        let is_inconsistent = APPROVAL_CONDITIONS.contains(&r#type.text())
            && APPROVAL_CONDITIONS.iter().all(|approval| seen.contains(approval));
        r#type
            .reported_at(conditions)
            .invalid_if(is_inconsistent, "Approved and Denied conditions are mutually exclusive");
    }
    for r#type in TERMINAL_CONDITIONS {
        match of_type(request.value, r#type).count().cmp(&of_type(old, r#type).count()) {
            Ordering::Less => conditions.forbidden(&format!("updates may not remove a condition of type {type:?}")),
            Ordering::Greater if subresource == "status" && APPROVAL_CONDITIONS.contains(&r#type) => {
                conditions.forbidden(&format!("only the approval subresource may add a condition of type {type:?}"));
            }
            _ => {}
        }
    }
    if request.value.differs("status.certificate", old) {
        let certificate = request.field("status.certificate");
        certificate.forbidden_if(old.has("status.certificate"), "updates may not modify existing certificate content");
        let chain = pem_blocks(certificate);
        let is_valid = !chain.is_empty() && chain.iter().all(|it| it.label == "CERTIFICATE" && it.parse_x509().is_ok());
        certificate.invalid_if(certificate.is_set() && !is_valid, "must be PEM blocks of type CERTIFICATE");
    }
}

fn condition_column(request: &Value) -> String {
    let has = |r#type: &&str| of_type(request, r#type).next().is_some();
    let approval = ["Denied", "Approved"].into_iter().find(has).unwrap_or("Pending");
    let failed = if has(&"Failed") { ",Failed" } else { "" };
    format!("{approval}{failed}{}", if request.has("status.certificate") { ",Issued" } else { "" })
}
