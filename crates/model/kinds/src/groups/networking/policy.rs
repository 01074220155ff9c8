//! NetworkPolicy.

use crate::Write;
use crate::groups::core::pod::PROTOCOLS;
use crate::toolkit::column::{self, AGE, NAME, text};
use crate::toolkit::labels::selector;
use crate::toolkit::syntax::{cidr, parse_cidr};
use crate::toolkit::{AlsoChanged, At, Row, ValueExt, warnings};

/// Each list of rules, and the list of peers in such a rule.
const DIRECTIONS: [(&str, &str); 2] = [("ingress", "from"), ("egress", "to")];

pub(super) const ROW: Row = Row {
    name: "NetworkPolicy",
    plural: "networkpolicies",
    short_names: &["netpol"],
    defaults: &[
        ("NetworkPolicyPort", |port| port.set_default("protocol", "TCP")),
        ("NetworkPolicy", |policy| {
            let types = if policy.has("spec.egress") { vec!["Ingress", "Egress"] } else { vec!["Ingress"] };
            policy.set_default("spec.policyTypes", types);
        }),
    ],
    generation: &["spec"],
    also_changed: AlsoChanged::EmptyField,
    validate,
    validates_twice: true,
    warn,
    columns: &[
        NAME,
        text("Pod-Selector", "The pods that it is for.", |policy| column::selector(policy.at("spec.podSelector"))),
        AGE,
    ],
    ..Row::NAMESPACED
};

fn validate(policy: At, _: Write) {
    let spec = policy.field("spec");
    selector(spec.field("podSelector"));
    for (rules, peers) in DIRECTIONS {
        for rule in spec.each(rules) {
            rule.each("ports").for_each(port);
            rule.each(peers).for_each(peer);
        }
    }
    let types = spec.field("policyTypes");
    if types.len() > 2 {
        return types.invalid("may not specify more than two policyTypes");
    }
    types.items().for_each(|each| each.one_of(&["Ingress", "Egress"]));
}

fn warn(policy: At, _: Write) {
    for (rules, peers) in DIRECTIONS {
        for peer in policy.field("spec").each(rules).flat_map(|rule| rule.each(peers)) {
            peer.given("ipBlock.cidr").into_iter().chain(peer.each("ipBlock.except")).for_each(warnings::cidr);
        }
    }
}

fn port(rule: At) {
    rule.field("protocol").one_of(PROTOCOLS);
    rule.when("port", At::port_or_name);
    rule.when("endPort", |end| match rule.value.at("port").as_i64() {
        None => end.invalid("may only be given with a numeric `port`"),
        Some(start) => {
            end.invalid_if(end.int() < start, "must be greater than or equal to `port`");
            end.port();
        }
    });
}

fn peer(peer: At) {
    selector(peer.field("podSelector"));
    selector(peer.field("namespaceSelector"));
    peer.missing_if(peer.is_empty(), "must specify a peer");
    let Some(block) = peer.given("ipBlock") else { return };
    peer.forbidden_if(peer.len() > 1, "may not specify both ipBlock and another peer");
    block.field("cidr").needs(cidr);
    let Some(range) = parse_cidr(block.value.text("cidr")) else { return };
    // Kubernetes compares prefixes as they are written, so nothing is inside an IPv4-mapped range.
    let is_mapped = range.addr().is_ipv4() && block.value.text("cidr").contains(':');
    for except in block.each("except") {
        let inside =
            parse_cidr(except.text()).is_some_and(|it| range.contains(&it) && it.prefix_len() > range.prefix_len());
        except.invalid_if(!inside || is_mapped, "must be a CIDR that is a strict subset of `cidr`");
    }
}
