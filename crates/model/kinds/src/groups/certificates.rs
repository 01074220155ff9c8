//! `certificates.k8s.io`. The registry records who asked.

use std::cmp::Ordering;
use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{Cause, Time};
use coracle_json::{Value, json};
use x509_parser::error::X509Error;
use x509_parser::pem::Pem;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use crate::toolkit::column::{AGE, NAME, age, field, field_or, text};
use crate::toolkit::syntax::{broken, dns_label, dns_subdomain};
use crate::toolkit::{At, Group, Rechecks, Row, STATUS, ValueExt};
use crate::{Subresource, Write, WriteTarget};

pub(super) const GROUP: Group =
    Group { name: "certificates.k8s.io", version: "v1", package: "api.certificates.v1", rows: &[SIGNING_REQUEST] };

const VERDICTS: [&str; 2] = ["Approved", "Denied"];
const FINAL: [&str; 3] = ["Approved", "Denied", "Failed"];
const USAGES: &str = "signing,digital signature,content commitment,key encipherment,key agreement,data encipherment,\
    cert sign,crl sign,encipher only,decipher only,any,server auth,client auth,code signing,email protection,s/mime,\
    ipsec end system,ipsec tunnel,ipsec user,timestamping,ocsp signing,microsoft sgc,netscape sgc";

const SIGNING_REQUEST: Row = Row {
    name: "CertificateSigningRequest",
    plural: "certificatesigningrequests",
    short_names: &["csr"],
    subresources: &[Subresource::Fields("approval"), STATUS],
    main_keeps: &[&["spec"], &["status"]],
    status_unowned: Some(&[&["spec"], &["status", "conditions"]]),
    prepare,
    name_check: |_| Vec::new(),
    part_rechecks: |_| Rechecks::BOTH,
    validate,
    validate_part: status,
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
        text("Condition", "How far it has come.", progress),
    ],
    ..Row::CLUSTER
};

fn of_type<'a>(request: &'a Value, r#type: &'a str) -> impl Iterator<Item = &'a Value> {
    request.list("status.conditions").iter().filter(move |condition| condition.text("type") == r#type)
}

/// Only `approval` gives a verdict.
fn prepare(request: &mut Value, write: Write) {
    let Some(old) = write.old else { return };
    match write.target {
        WriteTarget::Main => return,
        WriteTarget::STATUS => {
            // Verdicts that this write adds or removes are left for validation to refuse.
            for verdict in VERDICTS {
                if of_type(request, verdict).count() == of_type(old, verdict).count() {
                    let sent = request.list_mut("status.conditions").iter_mut().filter(|it| it.text("type") == verdict);
                    sent.zip(of_type(old, verdict)).for_each(|(sent, stored)| *sent = stored.clone());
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

fn validate(request: At, write: Write) {
    if write.old.is_some() {
        return;
    }
    let spec = request.field("spec");
    let signed = blocks(spec.field("request")).first().is_some_and(is_signed_request);
    spec.field("request").invalid_if(!signed, "must be a PEM block of type CERTIFICATE REQUEST, signed by its own key");
    spec.field("usages").required();
    let (supported, mut seen): (Vec<_>, _) = (USAGES.split(',').collect(), HashSet::new());
    for usage in spec.each("usages") {
        usage.one_of(&supported);
        usage.unique(&mut seen);
    }
    let signer = spec.field("signerName");
    signer.needs(signer_name);
    if signer.len() > 571 {
        signer.report(Cause::too_long(signer, 571));
    }
    spec.when("expirationSeconds", |seconds| seconds.invalid_if(seconds.int() < 600, "may not be less than 600"));
}

fn blocks(field: At) -> Vec<Pem> {
    let bytes = BASE64_STANDARD.decode(field.text()).unwrap_or_default();
    Pem::iter_from_buffer(&bytes).map_while(Result::ok).collect()
}

fn is_signed_request(block: &Pem) -> bool {
    let verified = X509CertificationRequest::from_der(&block.contents).map(|(_, request)| request.verify_signature());
    block.label == "CERTIFICATE REQUEST"
        && matches!(verified, Ok(Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm)))
}

fn signer_name(name: &str) -> Vec<String> {
    let Some((domain, path)) = name.split_once('/').filter(|(_, path)| !path.contains('/')) else {
        return vec!["must be a domain and a path, such as example.com/signer-name".to_owned()];
    };
    let first_fault = |text: &str, check: fn(&str) -> Vec<String>| text.split('.').map(check).find(|it| !it.is_empty());
    let faults = broken([
        (!domain.contains('.'), "should be a domain with at least two segments separated by dots"),
        (name == "kubernetes.io/legacy-unknown", "the legacy signerName is not allowed in this version"),
    ]);
    let parts = [first_fault(domain, dns_label), first_fault(path, dns_subdomain)];
    parts.into_iter().flatten().flatten().chain(faults).collect()
}

fn status(request: At, old: &Value, part: &str) {
    let conditions = request.field("status.conditions");
    let mut seen = HashSet::new();
    for condition in conditions.items() {
        let r#type = condition.field("type");
        r#type.required();
        let states: &[&str] = if FINAL.contains(&r#type.text()) { &["True"] } else { &["False", "True", "Unknown"] };
        condition.field("status").needs_one_of(states);
        r#type.unique(&mut seen);
        let torn = VERDICTS.contains(&r#type.text()) && VERDICTS.iter().all(|verdict| seen.contains(verdict));
        r#type.reported_at(conditions).invalid_if(torn, "Approved and Denied conditions are mutually exclusive");
    }
    for r#type in FINAL {
        match of_type(request.value, r#type).count().cmp(&of_type(old, r#type).count()) {
            Ordering::Less => conditions.forbidden(&format!("updates may not remove a condition of type {type:?}")),
            Ordering::Greater if part == "status" && VERDICTS.contains(&r#type) => {
                conditions.forbidden(&format!("only the approval subresource may add a condition of type {type:?}"));
            }
            _ => {}
        }
    }
    if request.value.differs("status.certificate", old) {
        let certificate = request.field("status.certificate");
        certificate.forbidden_if(old.has("status.certificate"), "updates may not modify existing certificate content");
        let chain = blocks(certificate);
        let sound = !chain.is_empty() && chain.iter().all(|it| it.label == "CERTIFICATE" && it.parse_x509().is_ok());
        certificate.invalid_if(certificate.is_set() && !sound, "must be PEM blocks of type CERTIFICATE");
    }
}

fn progress(request: &Value) -> String {
    let has = |r#type: &&str| of_type(request, r#type).next().is_some();
    let verdict = ["Denied", "Approved"].into_iter().find(has).unwrap_or("Pending");
    let failed = if has(&"Failed") { ",Failed" } else { "" };
    format!("{verdict}{failed}{}", if request.has("status.certificate") { ",Issued" } else { "" })
}
