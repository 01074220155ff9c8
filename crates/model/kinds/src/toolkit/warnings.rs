//! The warnings that several kinds share. Each function reports at the place that it is given.
//!
//! A response carries each text once. So two warnings must differ in their path or their text wherever Kubernetes' do.

use coracle_api::Cause;

use super::labels::BETA_NODE_LABELS;
use super::syntax::{is_ambiguous_cidr, label_value, parse_cidr, parse_ip};
use super::{At, ValueExt};

/// Those besides the beta labels, each with what replaces it.
const DEPRECATED_NODE_LABELS: [(&str, &str); 3] = [
    ("app.kubernetes.io/created-by", "app.kubernetes.io/managed-by"),
    ("node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"),
    ("scheduler.alpha.kubernetes.io/preferAvoidPods", "taints and tolerations"),
];

/// An address in a field that still takes any spelling of one.
pub(crate) fn ip(address: At) {
    if let Some(standard) = parse_ip(address.text()).map(|ip| ip.to_string()).filter(|ip| ip != address.text()) {
        address.advise(format!("non-standard IP address {}: write it as {standard:?}", address.value));
    }
}

/// The same for a range.
pub(crate) fn cidr(range: At) {
    let Some(parsed) = parse_cidr(range.text()) else { return };
    let network = parsed.trunc();
    if network != parsed {
        range.advise(format!("{} is ambiguous: it has bits set beyond its prefix, unlike \"{network}\"", range.value));
    }
    if is_ambiguous_cidr(range.text()) || (network == parsed && network.to_string() != range.text()) {
        range.advise(format!("non-standard CIDR value {}: write it as \"{network}\"", range.value));
    }
}

/// The addresses in the status of a Service or an Ingress.
pub(crate) fn load_balancer_ips(object: At) {
    object.each("status.loadBalancer.ingress").for_each(|point| ip(point.field("ip")));
}

/// An annotation that no longer does anything, or soon will not.
pub(crate) fn deprecated_annotation(object: At, key: &str, instead: &str) {
    if object.value.at("metadata.annotations").get(key).is_some() {
        let path = format_args!("{}[{key}]", object.field("metadata.annotations"));
        object.report(Cause::new("", path, format!("deprecated; use {instead} instead")));
    }
}

/// A field that holds the key of a node's label.
pub(crate) fn node_label(key: At) {
    node_label_at(key.text(), key);
}

/// A map of node labels.
pub(crate) fn node_labels(labels: At) {
    labels.entries().for_each(|(key, entry)| node_label_at(key, entry));
}

fn node_label_at(key: &str, place: At) {
    if let Some((_, instead)) =
        BETA_NODE_LABELS.iter().chain(&DEPRECATED_NODE_LABELS).find(|(deprecated, _)| *deprecated == key)
    {
        place.advise(format!("{key} is deprecated; use {instead} instead"));
    }
}

/// A NodeSelectorTerm. Validation lets bad values pass only in a preferred one.
pub(crate) fn node_selector_term(term: At) {
    for requirement in term.each("matchExpressions") {
        node_label(requirement.field("key"));
        for value in requirement.each("values") {
            label_value(value.text())
                .iter()
                .for_each(|fault| value.advise(format!("no label has this value: {fault}")));
        }
    }
}

/// An amount of memory or storage, which may be absent. `100m` is often a slip for `100M`.
pub(crate) fn whole_bytes(amount: At) {
    if !amount.value.quantity("").is_whole() {
        amount.advise(format!("fractional byte value {} is invalid, must be an integer", amount.value));
    }
}

/// Volume sources that Kubernetes has dropped, or is about to.
pub(crate) fn deprecated_sources<'a>(holder: At<'a>, sources: &[&'a str]) {
    for source in sources {
        holder.when(source, |source| source.advise("deprecated; use a CSI driver instead"));
    }
}
