//! The kind ClusterTrustBundle.

use std::collections::HashMap;

use coracle_api::{Cause, Gate};

use super::{pem, signer};
use crate::column::{NAME, field_or};
use crate::row::Row;
use crate::validation::Cursor;
use crate::validation::metadata::mask_trailing_dash;
use crate::validation::syntax::dns_subdomain;
use crate::{ValueExt, Write};

pub(super) const ROW: Row = Row {
    name: "ClusterTrustBundle",
    plural: "clustertrustbundles",
    gates: &[Gate::ClusterTrustBundle],
    deprecated_in: Some(37),
    update_needs_version: true,
    // Which names are valid depends on the signer.
    name_check: |_| Vec::new(),
    validate,
    selects_by_namespace: false,
    fields: &[("spec.signerName", |bundle| bundle.text("spec.signerName").to_owned())],
    columns: &[NAME, field_or("SignerName", "The signer whose authorities it holds.", "spec.signerName", "<none>")],
    ..Row::CLUSTER
};

fn validate(bundle: Cursor, write: Write) {
    let signer = bundle.field("spec.signerName");
    let name = bundle.field("metadata.name");
    bundle.if_set("metadata.generateName", |prefix| {
        validate_name(prefix, &mask_trailing_dash(prefix.text()), signer.text())
    });
    if !name.is_empty() {
        validate_name(name, name.text(), signer.text());
    }
    signer.nonempty().into_iter().for_each(signer::validate_name);
    if write.old.is_none_or(|old| bundle.value.differs("spec.trustBundle", old)) {
        validate_anchors(bundle.field("spec.trustBundle"));
    }
    if let Some(old) = write.old {
        bundle.check_immutable(old, &["spec.signerName"]);
    }
}

fn validate_name(place: Cursor, name: &str, signer: &str) {
    let prefix = if signer.is_empty() { String::new() } else { format!("{}:", signer.replace('/', ":")) };
    match name.strip_prefix(&prefix) {
        Some(rest) if signer.is_empty() && rest.contains(':') => place.invalid("may have ':' only with a signer name"),
        Some(rest) => place.check_syntax_of(rest, dns_subdomain),
        None => place.invalid(&format!("must be named with prefix {prefix}")),
    }
}

fn validate_anchors(text: Cursor) {
    if !text.passes(|_| text.max_bytes(1024 * 1024)) {
        return;
    }
    let report = |why: &str| text.report(Cause::invalid(text, "<value omitted>", why));
    let blocks = pem::blocks(text.text());
    let are_valid = text.passes(|_| {
        for (index, block) in blocks.iter().enumerate() {
            let why = match block.certificate() {
                _ if block.has_headers => "has PEM block headers",
                Ok(certificate) if certificate.is_ca() => continue,
                Ok(_) => "does not have the CA bit set",
                Err(why) => why,
            };
            report(&format!("entry {index} {why}"));
        }
    });
    if blocks.is_empty() {
        report("at least one trust anchor must be provided");
    }
    let mut copies: HashMap<&[u8], usize> = HashMap::new();
    for (index, block) in blocks.iter().enumerate().filter(|_| are_valid) {
        let count = copies.entry(&block.contents).or_default();
        *count += 1;
        if *count == 2 {
            report(&format!("entry {index} is a duplicate trust anchor"));
        }
    }
}
