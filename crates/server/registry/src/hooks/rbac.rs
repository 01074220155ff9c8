//! Nobody grants more than they hold, unless they may `escalate` or `bind` the role.

use std::sync::Arc;

use coracle_api::{ResourceId, Result, Status};
use coracle_json::Value;
use serde::Deserialize;

use crate::authz::policy::{RBAC, Stored};
use crate::authz::{Action, Authorizer, Rule};
use crate::hooks::KindHooks;
use crate::object::Metadata;
use crate::request::Request;

/// The most single permissions that are compared for one role.
const MAX_ACTIONS: usize = 100_000;
const MAX_LISTED: usize = 10;

pub(super) struct RbacHooks {
    pub(super) authorizer: Arc<Authorizer>,
}

impl KindHooks for RbacHooks {
    fn before_prepare(&self, request: &Request, object: &mut Value, old: Option<&Value>) -> Result<()> {
        let object = &*object;
        let user = &request.context.user;
        let resource = request.resource();
        let namespace = request.key.namespace.as_str();
        if user.is_privileged() || old.is_some_and(|old| grants_the_same(old, object)) {
            return Ok(());
        }
        let policy = self.authorizer.policy();
        let written = Stored::deserialize(object).map_err(Status::bad_request)?;
        let may = |verb, resource, name| {
            self.authorizer.allows(user, &Action { namespace, name, ..Action::on(verb, RBAC, resource) })
        };
        let granted = if resource.plural.ends_with("bindings") {
            let role = written.role_ref.role_key(namespace);
            let roles = ResourceId::of(
                RBAC,
                "v1",
                if written.role_ref.kind == "ClusterRole" { "clusterroles" } else { "roles" },
            );
            if may("bind", &roles.plural, &role.name) {
                return Ok(());
            }
            policy
                .role(&role)
                .ok_or_else(|| Status {
                    message: format!("{roles} {:?} not found", role.name),
                    ..Status::not_found(resource, &role.name)
                })?
                .to_vec()
        } else if may("escalate", &resource.plural, &request.key.name) {
            return Ok(());
        } else if [Some(object), old].into_iter().flatten().any(|role| !role["aggregationRule"].is_null()) {
            // An aggregated role can gather anything.
            ["* * *", "* *"].map(Rule::from_line).into()
        } else {
            written.rules.unwrap_or_default()
        };

        let forbid = |why| Status::forbidden(resource, object.name(), why);
        let actions: Vec<Action> = granted.iter().flat_map(Rule::actions).take(MAX_ACTIONS + 1).collect();
        if actions.len() > MAX_ACTIONS {
            return Err(forbid(format!(
                "granting more than {MAX_ACTIONS} permissions needs the escalate or bind verb"
            )));
        }
        let held: Vec<&Rule> = policy.rules_of(user, namespace).collect();
        let lacking = actions.into_iter().filter(|action| !held.iter().any(|rule| rule.allows(action)));
        let lacking: Vec<String> =
            lacking.take(MAX_LISTED).map(|action| Action { namespace, ..action }.to_string()).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let (name, groups, lacking) = (&user.name, &user.groups, lacking.join("\n"));
        Err(forbid(format!(
            "user {name:?} (groups={groups:?}) is attempting to grant RBAC permissions not currently held:\n{lacking}"
        )))
    }
}

/// Labels count, because they decide which aggregated roles take a role's rules.
fn grants_the_same(old: &Value, new: &Value) -> bool {
    ["rules", "aggregationRule", "roleRef", "subjects"].iter().all(|field| old[field] == new[field])
        && ["labels", "annotations"].iter().all(|field| old.meta(field) == new.meta(field))
}
