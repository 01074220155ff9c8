//! `rbac.authorization.k8s.io`.

use coracle_json::Value;

use crate::Write;
use crate::toolkit::column::{AGE, CREATED_AT, NAME, Printed, text};
use crate::toolkit::labels::{parse_selector, selector};
use crate::toolkit::syntax::{dns_subdomain, path_segment};
use crate::toolkit::{At, Group, Rechecks, Row, ValueExt};

const RBAC: &str = "rbac.authorization.k8s.io";

pub(super) const GROUP: Group = Group {
    name: RBAC,
    version: "v1",
    package: "api.rbac.v1",
    rows: &[
        Row { name: "ClusterRoleBinding", plural: "clusterrolebindings", namespaced: false, defaults: &[], ..BINDING },
        Row { name: "ClusterRole", plural: "clusterroles", namespaced: false, ..ROLE },
        BINDING,
        ROLE,
    ],
};

const ROLE: Row = Row {
    name: "Role",
    plural: "roles",
    creates_on_update: true,
    name_check: path_segment,
    rechecks: Rechecks::TWICE,
    validate: role,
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
    validate: binding,
    columns: BINDING_COLUMNS,
    ..ROLE
};

const BINDING_COLUMNS: &[Printed] = &[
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

fn role(role: At, _: Write) {
    for rule in role.each("rules") {
        rule.field("verbs").required();
        let Some(urls) = rule.given("nonResourceURLs") else {
            rule.requires(&["apiGroups", "resources"]);
            continue;
        };
        urls.invalid_if(role.has("metadata.namespace"), "namespaced rules cannot apply to non-resource URLs");
        let mixed = rule.count(&["apiGroups", "resources", "resourceNames"]) > 0;
        urls.invalid_if(mixed, "one rule cannot have both resources and non-resource URLs");
    }
    role.when("aggregationRule", |rule| {
        rule.field("clusterRoleSelectors").required();
        for each in rule.each("clusterRoleSelectors") {
            selector(each);
            each.invalid_if(parse_selector(each.value).is_none(), "invalid label selector");
        }
    });
}

fn binding(binding: At, write: Write) {
    let (role, namespaced) = (binding.field("roleRef"), binding.has("metadata.namespace"));
    role.field("apiGroup").one_of(&[RBAC]);
    role.field("kind").one_of(if namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
    role.field("name").needs(path_segment);
    for subject in binding.each("subjects") {
        subject.field("name").required();
        match subject.value.text("kind") {
            "ServiceAccount" => {
                subject.field("name").may_be(dns_subdomain);
                subject.field("apiGroup").one_of(&[""]);
                subject.field("namespace").missing_if(!namespaced && !subject.has("namespace"), "");
            }
            "User" | "Group" => subject.field("apiGroup").one_of(&[RBAC]),
            _ => subject.field("kind").unsupported(&["ServiceAccount", "User", "Group"]),
        }
    }
    role.invalid_if(write.old.is_some_and(|old| binding.value.differs("roleRef", old)), "cannot change roleRef");
}
