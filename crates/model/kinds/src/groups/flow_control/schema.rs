//! FlowSchema.

use crate::Write;
use crate::toolkit::column::{AGE, NAME, count, field, field_or, text};
use crate::toolkit::syntax::{dns_label, dns_subdomain};
use crate::toolkit::{At, Row, ValueExt};

const VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];

pub(super) const ROW: Row = Row {
    name: "FlowSchema",
    plural: "flowschemas",
    defaults: &[("FlowSchemaSpec", |spec| {
        if spec.int("matchingPrecedence") == 0 {
            spec.put("matchingPrecedence", 1000);
        }
    })],
    validate,
    columns: &[
        NAME,
        field("PriorityLevel", "The level of the requests that it matches.", "spec.priorityLevelConfiguration.name"),
        count("MatchingPrecedence", "The lowest that matches wins.", "spec.matchingPrecedence").typed("string"),
        field_or("DistinguisherMethod", "How it tells flows apart.", "spec.distinguisherMethod.type", "<none>"),
        AGE,
        text("MissingPL", "Whether its level does not exist.", |schema| {
            let dangling = schema.list("status.conditions").iter().find(|it| it.text("type") == "Dangling");
            dangling.map_or("?", |condition| condition.text("status")).to_owned()
        }),
    ],
    ..super::ROW
};

fn validate(schema: At, _: Write) {
    let spec = schema.field("spec");
    let first = if schema.value.text("metadata.name") == "exempt" { 1 } else { 2 };
    spec.field("matchingPrecedence").within(first..=10_000);
    spec.when("distinguisherMethod", |method| method.field("type").one_of(&["ByNamespace", "ByUser"]));
    spec.field("priorityLevelConfiguration.name").needs(dns_subdomain);
    for rule in spec.each("rules") {
        rule.field("subjects").required();
        rule.each("subjects").for_each(subject);
        let empty = rule.count(&["resourceRules", "nonResourceRules"]) == 0;
        rule.missing_if(empty, "needs resourceRules or nonResourceRules");
        for rule in rule.each("resourceRules") {
            verbs(rule.field("verbs"));
            listed(rule.field("apiGroups"));
            listed(rule.field("resources"));
            if rule.has("namespaces") || !rule.has("clusterScope") {
                listed(rule.field("namespaces")).into_iter().for_each(|name| name.syntax(dns_label));
            }
        }
        for rule in rule.each("nonResourceRules") {
            verbs(rule.field("verbs"));
            listed(rule.field("nonResourceURLs"))
                .into_iter()
                .for_each(|url| url.invalid_if(!is_url_pattern(url.text()), URL_RULE));
        }
    }
}

fn subject(subject: At) {
    let members = [("ServiceAccount", "serviceAccount"), ("User", "user"), ("Group", "group")];
    let Some((_, own)) = members.into_iter().find(|(kind, _)| *kind == subject.value.text("kind")) else {
        return subject.field("kind").unsupported(&members.map(|(kind, _)| kind));
    };
    for (_, other) in members.into_iter().filter(|(_, field)| *field != own) {
        subject.field(other).absent("is for another kind of subject");
    }
    let Some(member) = subject.given(own) else { return subject.field(own).missing("") };
    member.field("name").required();
    if own == "serviceAccount" {
        member.field("name").may_be(|name| if name == "*" { Vec::new() } else { dns_subdomain(name) });
        member.field("namespace").needs(dns_label);
    }
}

/// Checks a list that may be a lone `*`, and returns its items if it has no `*`.
fn listed(list: At<'_>) -> Vec<At<'_>> {
    list.required();
    let wild = list.value.texts("").any(|item| item == "*");
    list.invalid_if(wild && list.len() > 1, "'*' must stand alone");
    list.items().filter(|_| !wild).collect()
}

fn verbs(verbs: At) {
    if let Some(unknown) = listed(verbs).into_iter().find(|verb| !VERBS.contains(&verb.text())) {
        unknown.reported_at(verbs).unsupported(VERBS);
    }
}

const URL_RULE: &str = "must start with '/', have no space or '//', and have '*' only as its last segment";

fn is_url_pattern(url: &str) -> bool {
    let stem = url.strip_suffix("/*").unwrap_or(url);
    url.starts_with('/') && !url.contains("//") && !stem.contains([' ', '*'])
}
