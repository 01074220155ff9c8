//! Nobody grants more than they hold, unless they may `escalate` or `bind` the role.

use coracle_api::{ResourceId, Result, Status};
use coracle_json::Value;
use serde::Deserialize;

use super::Access;
use super::policy::{RBAC, Stored};
use super::rule::{Action, Rule};
use crate::metadata::Metadata;
use crate::registry::Request;

/// The most single permissions that are compared for one role.
const MAX_ACTIONS: usize = 100_000;
const MOST_NAMED: usize = 10;

impl Access {
    /// Judges a write of a role or a binding. Any other write passes.
    pub(crate) fn check_escalation(&self, request: &Request, object: &Value, old: Option<&Value>) -> Result<()> {
        let (user, resource, namespace) = (&request.user, request.resource(), request.key.namespace.as_str());
        if resource.group != RBAC || user.is_privileged() || old.is_some_and(|old| grants_the_same(old, object)) {
            return Ok(());
        }
        let (policy, written) = (self.policy(), Stored::deserialize(object).map_err(Status::bad_request)?);
        let may =
            |verb, resource, name| self.allows(user, &Action { namespace, name, ..Action::on(verb, RBAC, resource) });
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
            lacking.take(MOST_NAMED).map(|action| Action { namespace, ..action }.to_string()).collect();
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
