//! Prevents privilege escalation. A user may grant only permissions that they have, unless they have the `escalate` or
//! `bind` verb on the role.

use std::sync::Arc;

use coracle_api::{ObjectKey, ResourceId, Result, Status};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use serde::Deserialize;

use crate::authz::policy::{RBAC, RbacObject};
use crate::authz::{Authorizer, AuthorizerAttributes, PolicyRule};
use crate::hooks::KindHooks;
use crate::object::Metadata;
use crate::request::{ExtraPermission, Request};
use crate::storage::Reader;

/// The maximum number of single permissions that are compared for one role.
const MAX_PERMISSIONS: usize = 100_000;
const MAX_LISTED: usize = 10;

pub(super) struct RbacHooks {
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) reader: Reader,
}

impl RbacHooks {
    /// Reports the `bind` or `escalate` that this write takes from a user who lacks what it grants.
    fn report_permission(&self, request: &Request, object: &Value) -> Result<()> {
        let namespace = request.key.namespace.as_str();
        let plural = &*request.resource().plural;
        let escalate =
            ExtraPermission { verb: "escalate", group: RBAC, resource: plural, namespace, name: "", unless_held: None };
        if !plural.ends_with("bindings") {
            let unless_held = object["aggregationRule"].is_null().then(|| object.list("rules"));
            request.report_permission(ExtraPermission { unless_held, ..escalate });
            return Ok(());
        }
        let name = object.text("roleRef.name");
        let (resource, key) = match object.text("roleRef.kind") {
            "ClusterRole" => ("clusterroles", ObjectKey::cluster(name)),
            _ => ("roles", ObjectKey::new(namespace, name)),
        };
        let role = self.reader.get_value(&format!("{resource}.{RBAC}"), &key)?;
        // The rules of an aggregated role depend on what else is installed.
        let unless_held = role.as_ref().filter(|role| role["aggregationRule"].is_null()).map(|role| role.list("rules"));
        request.report_permission(ExtraPermission { verb: "bind", resource, name, unless_held, ..escalate });
        Ok(())
    }
}

impl KindHooks for RbacHooks {
    fn before_prepare(&self, request: &Request, object: &mut Value, old: Option<&Value>) -> Result<()> {
        let object = &*object;
        let user = &request.context.user;
        let resource = request.resource();
        let namespace = request.key.namespace.as_str();
        if old.is_some_and(|old| grants_same_permissions(old, object)) {
            return Ok(());
        }
        if request.context.interceptor.is_some() {
            self.report_permission(request, object)?;
        }
        if user.is_privileged() {
            return Ok(());
        }
        let written = RbacObject::deserialize(object).map_err(Status::bad_request)?;
        let is_allowed = |verb, resource, name| {
            self.authorizer.allows(
                user,
                &AuthorizerAttributes { namespace, name, ..AuthorizerAttributes::new(verb, RBAC, resource) },
            )
        };
        let granted = if resource.plural.ends_with("bindings") {
            let role = written.role_ref.role_key(namespace);
            let roles = ResourceId::of(
                RBAC,
                "v1",
                if written.role_ref.kind == "ClusterRole" { "clusterroles" } else { "roles" },
            );
            if is_allowed("bind", &roles.plural, &role.name) {
                return Ok(());
            }
            self.authorizer.role(&role).ok_or_else(|| Status {
                message: format!("{roles} {:?} not found", role.name),
                ..Status::not_found(resource, &role.name)
            })?
        } else if is_allowed("escalate", &resource.plural, &request.key.name) {
            return Ok(());
        } else if [Some(object), old].into_iter().flatten().any(|role| !role["aggregationRule"].is_null()) {
            // An aggregated role can come to include any rule, so writing one requires every permission.
            ["* * *", "* *"].map(PolicyRule::from_line).into()
        } else {
            written.rules.unwrap_or_default()
        };

        let forbid = |why| Status::forbidden(resource, object.name(), why);
        let permissions: Vec<AuthorizerAttributes> =
            granted.iter().flat_map(PolicyRule::permissions).take(MAX_PERMISSIONS + 1).collect();
        if permissions.len() > MAX_PERMISSIONS {
            return Err(forbid(format!(
                "granting more than {MAX_PERMISSIONS} permissions needs the escalate or bind verb"
            )));
        }
        let held = self.authorizer.rules_for(user, namespace);
        let missing = permissions.into_iter().filter(|permission| !held.iter().any(|rule| rule.allows(permission)));
        let missing: Vec<String> = missing
            .take(MAX_LISTED)
            .map(|permission| AuthorizerAttributes { namespace, ..permission }.to_string())
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        let name = &user.name;
        let groups = &user.groups;
        let missing = missing.join("\n");
        Err(forbid(format!(
            "user {name:?} (groups={groups:?}) is attempting to grant RBAC permissions not currently held:\n{missing}"
        )))
    }
}

/// Whether an update cannot change what is granted. Labels are compared too, because they decide which aggregated roles
/// include a role's rules.
fn grants_same_permissions(old: &Value, new: &Value) -> bool {
    ["rules", "aggregationRule", "roleRef", "subjects"].iter().all(|field| old[field] == new[field])
        && ["labels", "annotations"].iter().all(|field| old.meta(field) == new.meta(field))
}
