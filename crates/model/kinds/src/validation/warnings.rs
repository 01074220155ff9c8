//! The warnings that several kinds share. Each function reports at the cursor that it is given.
//!
//! A response carries each distinct text once. So wherever two of Kubernetes' warnings differ, these must differ in
//! path or text too.

use coracle_api::Cause;

use super::Cursor;
use super::labels::BETA_NODE_LABELS;
use super::syntax::{is_ambiguous_cidr, label_value, parse_cidr, parse_ip};
use crate::ValueExt;

/// The deprecated node labels other than the beta ones, each with its replacement.
const DEPRECATED_NODE_LABELS: [(&str, &str); 3] = [
    ("app.kubernetes.io/created-by", "app.kubernetes.io/managed-by"),
    ("node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"),
    ("scheduler.alpha.kubernetes.io/preferAvoidPods", "taints and tolerations"),
];

/// Warns about a non-canonical IP address in a field that still accepts one.
pub(crate) fn ip(address: Cursor) {
    if let Some(standard) = parse_ip(address.text()).map(|ip| ip.to_string()).filter(|ip| ip != address.text()) {
        address.warn(&format!("non-standard IP address {}: write it as {standard:?}", address.value));
    }
}

/// Warns about a non-canonical or ambiguous CIDR in a field that still accepts one.
pub(crate) fn cidr(range: Cursor) {
    let Some(parsed) = parse_cidr(range.text()) else { return };
    let network = parsed.trunc();
    if network != parsed {
        range.warn(&format!("{} is ambiguous: it has bits set beyond its prefix, unlike \"{network}\"", range.value));
    }
    if is_ambiguous_cidr(range.text()) || (network == parsed && network.to_string() != range.text()) {
        range.warn(&format!("non-standard CIDR value {}: write it as \"{network}\"", range.value));
    }
}

/// Warns about the addresses in the load balancer status of a Service or an Ingress.
pub(crate) fn load_balancer_ips(object: Cursor) {
    object.items_at("status.loadBalancer.ingress").for_each(|point| ip(point.field("ip")));
}

/// Warns if the object has an annotation that is deprecated or ignored.
pub(crate) fn deprecated_annotation(object: Cursor, key: &str, instead: &str) {
    if object.value.at("metadata.annotations").get(key).is_some() {
        let path = format_args!("{}[{key}]", object.field("metadata.annotations"));
        object.report(Cause::new("", path, format!("deprecated; use {instead} instead")));
    }
}

/// Warns if this field holds the key of a deprecated node label.
pub(crate) fn node_label(key: Cursor) {
    node_label_at(key.text(), key);
}

/// Warns about the deprecated keys in a map of node labels.
pub(crate) fn node_labels(labels: Cursor) {
    labels.entries().for_each(|(key, entry)| node_label_at(key, entry));
}

fn node_label_at(key: &str, place: Cursor) {
    if let Some((_, instead)) =
        BETA_NODE_LABELS.iter().chain(&DEPRECATED_NODE_LABELS).find(|(deprecated, _)| *deprecated == key)
    {
        place.warn(&format!("{key} is deprecated; use {instead} instead"));
    }
}

/// Warns about a NodeSelectorTerm. Invalid values can occur only in a preferred term, because validation rejects them
/// elsewhere.
pub(crate) fn node_selector_term(term: Cursor) {
    for requirement in term.items_at("matchExpressions") {
        node_label(requirement.field("key"));
        for value in requirement.items_at("values") {
            label_value(value.text()).iter().for_each(|error| value.warn(&format!("no label has this value: {error}")));
        }
    }
}

/// Warns about a fractional amount of memory or storage, because `100m` is often a typo for `100M`.
pub(crate) fn whole_bytes(amount: Cursor) {
    if !amount.value.quantity("").is_whole() {
        amount.warn(&format!("fractional byte value {} is invalid, must be an integer", amount.value));
    }
}

/// Warns about volume sources that Kubernetes has removed or deprecated.
pub(crate) fn deprecated_sources<'a>(holder: Cursor<'a>, sources: &[&'a str]) {
    for source in sources {
        holder.if_set(source, |source| source.warn("deprecated; use a CSI driver instead"));
    }
}
