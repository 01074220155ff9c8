//! The kind FlowSchema.

use crate::column::{AGE, NAME, count, field, field_or, text};
use crate::row::Row;
use crate::validation::Cursor;
use crate::validation::syntax::{dns_label, dns_subdomain};
use crate::{ValueExt, Write};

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

fn validate(schema: Cursor, _: Write) {
    let spec = schema.field("spec");
    let first = if schema.value.text("metadata.name") == "exempt" { 1 } else { 2 };
    spec.field("matchingPrecedence").within(first..=10_000);
    spec.if_set("distinguisherMethod", |method| method.field("type").one_of(&["ByNamespace", "ByUser"]));
    spec.field("priorityLevelConfiguration.name").require_syntax(dns_subdomain);
    for rule in spec.items_at("rules") {
        rule.field("subjects").required();
        rule.items_at("subjects").for_each(validate_subject);
        let empty = rule.count(&["resourceRules", "nonResourceRules"]) == 0;
        rule.missing_if(empty, "needs resourceRules or nonResourceRules");
        for rule in rule.items_at("resourceRules") {
            validate_verbs(rule.field("verbs"));
            validate_wildcard_list(rule.field("apiGroups"));
            validate_wildcard_list(rule.field("resources"));
            if rule.has("namespaces") || !rule.has("clusterScope") {
                validate_wildcard_list(rule.field("namespaces"))
                    .into_iter()
                    .for_each(|name| name.check_syntax(dns_label));
            }
        }
        for rule in rule.items_at("nonResourceRules") {
            validate_verbs(rule.field("verbs"));
            validate_wildcard_list(rule.field("nonResourceURLs"))
                .into_iter()
                .for_each(|url| url.invalid_if(!is_url_pattern(url.text()), URL_RULE));
        }
    }
}

fn validate_subject(subject: Cursor) {
    let members = [("ServiceAccount", "serviceAccount"), ("User", "user"), ("Group", "group")];
    let Some((_, own)) = members.into_iter().find(|(kind, _)| *kind == subject.value.text("kind")) else {
        return subject.field("kind").unsupported(&members.map(|(kind, _)| kind));
    };
    for (_, other) in members.into_iter().filter(|(_, field)| *field != own) {
        subject.field(other).forbid_if_set("is for another kind of subject");
    }
    let Some(member) = subject.field_if_set(own) else { return subject.field(own).missing("") };
    member.field("name").required();
    if own == "serviceAccount" {
        member.field("name").check_syntax_if_set(|name| if name == "*" { Vec::new() } else { dns_subdomain(name) });
        member.field("namespace").require_syntax(dns_label);
    }
}

/// Validates a list in which `*` must stand alone, and returns its items unless it has a `*`.
fn validate_wildcard_list(list: Cursor<'_>) -> Vec<Cursor<'_>> {
    list.required();
    let has_wildcard = list.value.texts("").any(|item| item == "*");
    list.invalid_if(has_wildcard && list.len() > 1, "'*' must stand alone");
    list.items().filter(|_| !has_wildcard).collect()
}

fn validate_verbs(verbs: Cursor) {
    if let Some(unknown) = validate_wildcard_list(verbs).into_iter().find(|verb| !VERBS.contains(&verb.text())) {
        unknown.reported_at(verbs).unsupported(VERBS);
    }
}

const URL_RULE: &str = "must start with '/', have no space or '//', and have '*' only as its last segment";

fn is_url_pattern(url: &str) -> bool {
    let stem = url.strip_suffix("/*").unwrap_or(url);
    url.starts_with('/') && !url.contains("//") && !stem.contains([' ', '*'])
}
