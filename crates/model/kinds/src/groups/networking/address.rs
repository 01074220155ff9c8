//! The kinds IPAddress and ServiceCIDR.

use coracle_api::Gate;
use coracle_json::Value;

use crate::column::{AGE, NAME, joined, text};
use crate::row::{MetadataChecks, Row, SPEC_AND_ALL_METADATA, SPEC_AND_METADATA, STATUS};
use crate::validation::Cursor;
use crate::validation::syntax::{canonical_ip, dns_subdomain, is_dual_stack, parse_cidr, path_segment};
use crate::{ValueExt, Write};

pub(super) const IP_ADDRESS: Row = Row {
    name: "IPAddress",
    plural: "ipaddresses",
    short_names: &["ip"],
    name_check: canonical_ip,
    validate: validate_ip_address,
    columns: &[NAME, text("ParentRef", "What has the address.", parent_column)],
    ..Row::CLUSTER
};

pub(super) const SERVICE_CIDR: Row = Row {
    name: "ServiceCIDR",
    plural: "servicecidrs",
    subresources: &[STATUS],
    kept_on_status_update: SPEC_AND_METADATA,
    status_reset_fields: Some(&[]),
    kept_on_update: &[],
    creates_status: true,
    adjust: |row, profile| {
        if profile.has(Gate::ServiceCIDRStatusFieldWiping) {
            row.creates_status = false;
            row.kept_on_update = &[&["status"]];
            row.status_reset_fields = Some(SPEC_AND_ALL_METADATA);
        }
    },
    metadata_checks: MetadataChecks::UPDATE,
    validate: validate_service_cidr,
    columns: &[NAME, text("CIDRs", "Its ranges.", |ranges| joined(ranges.texts("spec.cidrs"), "")), AGE],
    ..Row::CLUSTER
};

fn validate_ip_address(address: Cursor, write: Write) {
    let parent = address.field("spec.parentRef");
    parent.missing_if(!parent.is_set(), "");
    if parent.is_set() {
        parent.field("group").check_syntax_if_set(dns_subdomain);
        parent.field("resource").require_syntax(path_segment);
        parent.field("name").require_syntax(path_segment);
        parent.field("namespace").check_syntax_if_set(path_segment);
    }
    if let Some(old) = write.old {
        address.check_immutable(old, &["spec.parentRef"]);
    }
}

fn validate_service_cidr(ranges: Cursor, write: Write) {
    let cidrs = ranges.field("spec.cidrs");
    if let Some(old) = write.old.map(|old| old.list("spec.cidrs")) {
        // The only change allowed is to add a range of the other IP family.
        if cidrs.len() != old.len() && (old.len(), cidrs.len()) != (1, 2) {
            return cidrs.invalid("field is immutable");
        }
        cidrs.items().zip(old).for_each(|(cidr, old)| cidr.check_immutable(old, &[""]));
        if cidrs.len() == old.len() {
            return;
        }
    }
    if cidrs.len() > 2 {
        return cidrs.invalid("may only hold up to 2 values");
    }
    cidrs.required();
    for cidr in cidrs.items() {
        let canonical = parse_cidr(cidr.text()).is_some_and(|range| range.trunc().to_string() == cidr.text());
        cidr.invalid_if(!canonical, "must be a CIDR in its canonical form, such as 10.9.8.0/24");
    }
    let addresses = || cidrs.items().map(|cidr| Some(parse_cidr(cidr.text())?.addr()));
    let same_family = cidrs.len() == 2 && addresses().all(|address| address.is_some()) && !is_dual_stack(addresses());
    cidrs.invalid_if(same_family, "may have one range of each IP family at most");
}

fn parent_column(address: &Value) -> String {
    let [resource, group, namespace, name] =
        ["resource", "group", "namespace", "name"].map(|field| address.at("spec.parentRef").text(field));
    let resource = if group.is_empty() { resource.to_owned() } else { format!("{resource}.{group}") };
    [&resource.to_lowercase(), namespace, name]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("/")
}
