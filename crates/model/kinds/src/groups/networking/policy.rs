//! The kind NetworkPolicy.

use coracle_json::Value;

use crate::column::{self, AGE, NAME, text};
use crate::groups::core::pod::PROTOCOLS;
use crate::row::{GenerationTrigger, Row};
use crate::validation::addresses::StrictAddresses;
use crate::validation::labels::validate_selector;
use crate::validation::syntax::{cidr, parse_cidr};
use crate::validation::{Cursor, warnings};
use crate::{ValueExt, Write};

/// The name of each list of rules, with the name of the list of peers in such a rule.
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
    generation_trigger: GenerationTrigger::EmptyField,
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

fn validate(policy: Cursor, _: Write) {
    let spec = policy.field("spec");
    validate_selector(spec.field("podSelector"));
    let strict = StrictAddresses::except(policy, ranges(policy.stored().at("spec")));
    for (rules, peers) in DIRECTIONS {
        for rule in spec.items_at(rules) {
            rule.items_at("ports").for_each(validate_port);
            rule.items_at(peers).for_each(|peer| validate_peer(peer, &strict));
        }
    }
    let types = spec.field("policyTypes");
    if types.len() > 2 {
        return types.invalid("may not specify more than two policyTypes");
    }
    types.items().for_each(|each| each.one_of(&["Ingress", "Egress"]));
}

/// Iterates over all CIDRs in the spec of a policy.
fn ranges(spec: &Value) -> impl Iterator<Item = &str> {
    let peers =
        DIRECTIONS.into_iter().flat_map(|(rules, peers)| spec.list(rules).iter().flat_map(move |it| it.list(peers)));
    peers.flat_map(|peer| peer.texts("ipBlock.except").chain([peer.text("ipBlock.cidr")]))
}

fn warn(policy: Cursor, _: Write) {
    for (rules, peers) in DIRECTIONS {
        for peer in policy.field("spec").items_at(rules).flat_map(|rule| rule.items_at(peers)) {
            peer.field_if_set("ipBlock.cidr")
                .into_iter()
                .chain(peer.items_at("ipBlock.except"))
                .for_each(warnings::cidr);
        }
    }
}

fn validate_port(rule: Cursor) {
    rule.field("protocol").one_of(PROTOCOLS);
    rule.if_set("port", Cursor::port_or_name);
    rule.if_set("endPort", |end| match rule.value.at("port").as_i64() {
        None => end.invalid("may only be given with a numeric `port`"),
        Some(start) => {
            end.invalid_if(end.int() < start, "must be greater than or equal to `port`");
            end.port();
        }
    });
}

fn validate_peer(peer: Cursor, strict: &StrictAddresses) {
    validate_selector(peer.field("podSelector"));
    validate_selector(peer.field("namespaceSelector"));
    peer.missing_if(peer.is_empty(), "must specify a peer");
    let Some(block) = peer.field_if_set("ipBlock") else { return };
    peer.forbidden_if(peer.len() > 1, "may not specify both ipBlock and another peer");
    block.field("cidr").require_syntax(cidr);
    strict.check_cidr(block.value.text("cidr"), block.field("cidr"));
    let Some(range) = parse_cidr(block.value.text("cidr")) else { return };
    // Kubernetes compares prefix lengths as they are written, so nothing counts as inside an IPv4-mapped range.
    let is_mapped = range.addr().is_ipv4() && block.value.text("cidr").contains(':');
    for except in block.items_at("except") {
        strict.check_cidr(except.text(), except);
        let inside =
            parse_cidr(except.text()).is_some_and(|it| range.contains(&it) && it.prefix_len() > range.prefix_len());
        except.invalid_if(!inside || is_mapped, "must be a CIDR that is a strict subset of `cidr`");
    }
}
