//! IPAddress and ServiceCIDR.

use std::net::IpAddr;

use coracle_json::Value;
use ipnet::IpNet;

use crate::Write;
use crate::toolkit::column::{AGE, NAME, joined, text};
use crate::toolkit::syntax::{broken, dns_subdomain, is_dual_stack, parse_cidr, path_segment};
use crate::toolkit::{At, Json, Row, SPEC_AND_METADATA, STATUS};

pub(super) const IP_ADDRESS: Row = Row {
    name: "IPAddress",
    plural: "ipaddresses",
    short_names: &["ip"],
    name_check: |name| {
        let canonical = name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().to_string() == name);
        broken([(!canonical, "must be an IP address in its canonical form")])
    },
    validate: ip_address,
    columns: &[NAME, text("ParentRef", "What has the address.", parent)],
    ..Row::CLUSTER
};

pub(super) const SERVICE_CIDR: Row = Row {
    name: "ServiceCIDR",
    plural: "servicecidrs",
    subresources: &[STATUS],
    status_keeps: SPEC_AND_METADATA,
    main_keeps: &[],
    creates_status: true,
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
        cidrs.items().zip(old).for_each(|(cidr, old)| cidr.invalid_if(cidr.value != old, "field is immutable"));
    }
    if cidrs.len() > 2 {
        return cidrs.invalid("may only hold up to 2 values");
    }
    cidrs.required();
    for cidr in cidrs.items() {
        let canonical = cidr.text().parse::<IpNet>().is_ok_and(|range| range.trunc().to_string() == cidr.text());
        cidr.invalid_if(!canonical, "must be a CIDR in its canonical form, such as 10.9.8.0/24");
    }
    let dual = is_dual_stack(cidrs.items().map(|cidr| Some(parse_cidr(cidr.text())?.addr())));
    cidrs.invalid_if(cidrs.len() == 2 && !dual, "may have one range of each IP family at most");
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
