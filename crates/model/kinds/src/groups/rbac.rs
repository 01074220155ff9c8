//! The API group `rbac.authorization.k8s.io`.

use coracle_json::Value;

use crate::column::{AGE, CREATED_AT, NAME, PrinterColumn, text};
use crate::row::{Group, MetadataChecks, Row};
use crate::validation::Cursor;
use crate::validation::labels::{parse_selector, validate_selector};
use crate::validation::syntax::{dns_subdomain, path_segment};
use crate::{ValueExt, Write};

const RBAC: &str = "rbac.authorization.k8s.io";

pub(super) const GROUP: Group = Group {
    name: RBAC,
    version: "v1",
    package: "api.rbac.v1",
    rows: &[
        Row { name: "ClusterRoleBinding", plural: "clusterrolebindings", namespaced: false, defaults: &[], ..BINDING },
        Row { name: "ClusterRole", plural: "clusterroles", namespaced: false, ..ROLE },
        Row { adjust: Row::validate_once_since_1_35, ..BINDING },
        Row { adjust: Row::validate_once_since_1_35, ..ROLE },
    ],
};

const ROLE: Row = Row {
    name: "Role",
    plural: "roles",
    creates_on_update: true,
    name_check: path_segment,
    metadata_checks: MetadataChecks::OBJECT_META_TWICE,
    validate: validate_role,
    validates_twice: true,
    columns: &[NAME, CREATED_AT],
    ..Row::NAMESPACED
};

const BINDING: Row = Row {
    name: "RoleBinding",
    plural: "rolebindings",
    defaults: &[
        ("RoleRef", |role| {
            if role.text("apiGroup").is_empty() {
                role.put("apiGroup", RBAC);
            }
        }),
        ("Subject", |subject| {
            if matches!(subject.text("kind"), "User" | "Group") {
                subject.set_default("apiGroup", RBAC);
            }
        }),
    ],
    validate: validate_binding,
    columns: BINDING_COLUMNS,
    ..ROLE
};

const BINDING_COLUMNS: &[PrinterColumn] = &[
    NAME,
    text("Role", "The role that it grants.", |it| format!("{}/{}", it.text("roleRef.kind"), it.text("roleRef.name"))),
    AGE,
    text("Users", "The users that get the role.", |binding| subjects(binding, "User")).wide(),
    text("Groups", "The groups that get the role.", |binding| subjects(binding, "Group")).wide(),
    text("ServiceAccounts", "The accounts that get the role.", |binding| subjects(binding, "ServiceAccount")).wide(),
];

fn subjects(binding: &Value, kind: &str) -> String {
    let shown = |subject: &Value| match kind {
        "ServiceAccount" => format!("{}/{}", subject.text("namespace"), subject.text("name")),
        _ => subject.text("name").to_owned(),
    };
    let of_kind = binding.list("subjects").iter().filter(|subject| subject.text("kind") == kind);
    of_kind.map(shown).collect::<Vec<_>>().join(", ")
}

fn validate_role(role: Cursor, _: Write) {
    for rule in role.items_at("rules") {
        rule.field("verbs").required();
        let Some(urls) = rule.field_if_set("nonResourceURLs") else {
            rule.require_fields(&["apiGroups", "resources"]);
            continue;
        };
        urls.invalid_if(role.has("metadata.namespace"), "namespaced rules cannot apply to non-resource URLs");
        let mixed = rule.count(&["apiGroups", "resources", "resourceNames"]) > 0;
        urls.invalid_if(mixed, "one rule cannot have both resources and non-resource URLs");
    }
    role.if_set("aggregationRule", |rule| {
        rule.field("clusterRoleSelectors").required();
        for each in rule.items_at("clusterRoleSelectors") {
            validate_selector(each);
            each.invalid_if(parse_selector(each.value).is_none(), "invalid label selector");
        }
    });
}

fn validate_binding(binding: Cursor, write: Write) {
    let role = binding.field("roleRef");
    let namespaced = binding.has("metadata.namespace");
    role.field("apiGroup").one_of(&[RBAC]);
    role.field("kind").one_of(if namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
    role.field("name").require_syntax(path_segment);
    for subject in binding.items_at("subjects") {
        subject.field("name").required();
        match subject.value.text("kind") {
            "ServiceAccount" => {
                subject.field("name").check_syntax_if_set(dns_subdomain);
                subject.field("apiGroup").one_of(&[""]);
                subject.field("namespace").missing_if(!namespaced && !subject.has("namespace"), "");
            }
            "User" | "Group" => subject.field("apiGroup").one_of(&[RBAC]),
            _ => subject.field("kind").unsupported(&["ServiceAccount", "User", "Group"]),
        }
    }
    role.invalid_if(write.old.is_some_and(|old| binding.value.differs("roleRef", old)), "cannot change roleRef");
}
