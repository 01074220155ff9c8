//! `rbac.authorization.k8s.io`.

use serde_json::Value;

use crate::toolkit::column::{AGE, CREATED_AT, NAME, Printed, text};
use crate::toolkit::syntax::path_segment;
use crate::toolkit::{Group, Json, Row};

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
                subject.fill("apiGroup", RBAC);
            }
        }),
    ],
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
