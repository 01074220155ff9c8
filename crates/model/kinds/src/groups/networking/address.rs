//! IPAddress and ServiceCIDR.

use coracle_json::Value;

use crate::Write;
use crate::toolkit::column::{AGE, NAME, joined, text};
use crate::toolkit::syntax::{canonical_ip, dns_subdomain, is_dual_stack, parse_cidr, path_segment};
use crate::toolkit::{At, Rechecks, Row, SPEC_AND_METADATA, STATUS, ValueExt};

pub(super) const IP_ADDRESS: Row = Row {
    name: "IPAddress",
    plural: "ipaddresses",
    short_names: &["ip"],
    name_check: canonical_ip,
    validate: ip_address,
    columns: &[NAME, text("ParentRef", "What has the address.", parent)],
    ..Row::CLUSTER
};

pub(super) const SERVICE_CIDR: Row = Row {
    name: "ServiceCIDR",
    plural: "servicecidrs",
    subresources: &[STATUS],
    status_keeps: SPEC_AND_METADATA,
    status_unowned: Some(&[]),
    main_keeps: &[],
    creates_status: true,
    rechecks: Rechecks::TRANSITION,
    validate: service_cidr,
    columns: &[NAME, text("CIDRs", "Its ranges.", |ranges| joined(ranges.texts("spec.cidrs"), "")), AGE],
    ..Row::CLUSTER
};

fn ip_address(address: At, write: Write) {
    let parent = address.field("spec.parentRef");
    parent.missing_if(!parent.is_set(), "");
    if parent.is_set() {
        parent.field("group").may_be(dns_subdomain);
        parent.field("resource").needs(path_segment);
        parent.field("name").needs(path_segment);
        parent.field("namespace").may_be(path_segment);
    }
    if let Some(old) = write.old {
        address.keeps(old, &["spec.parentRef"]);
    }
}

fn service_cidr(ranges: At, write: Write) {
    let cidrs = ranges.field("spec.cidrs");
    if let Some(old) = write.old.map(|old| old.list("spec.cidrs")) {
        // The one change allowed is to add the other family.
        if cidrs.len() != old.len() && (old.len(), cidrs.len()) != (1, 2) {
            return cidrs.invalid("field is immutable");
        }
        cidrs.items().zip(old).for_each(|(cidr, old)| cidr.keeps(old, &[""]));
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

fn parent(address: &Value) -> String {
    let [resource, group, namespace, name] =
        ["resource", "group", "namespace", "name"].map(|field| address.at("spec.parentRef").text(field));
    let resource = if group.is_empty() { resource.to_owned() } else { format!("{resource}.{group}") };
    [&resource.to_lowercase(), namespace, name]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("/")
}
