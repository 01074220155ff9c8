//! Validates the restart policies and rules of containers, and says whether they let a container run again.

use coracle_api::{Cause, Gate, Version};
use coracle_json::Value;

use super::{is_sidecar, non_ephemeral_containers, stored_spec};
use crate::ValueExt;
use crate::validation::Cursor;

const RESTART_ALL: &str = "RestartAllContainers";

/// Returns whether a pod spec has a restart policy or rule that needs the gate ContainerRestartRules.
pub(super) fn uses_restart_rules(spec: &Value) -> bool {
    let init_uses = |it: &Value| it.has("restartPolicyRules") || (it.has("restartPolicy") && !is_sidecar(it));
    spec.list("initContainers").iter().any(init_uses)
        || spec.list("containers").iter().any(|it| it.has("restartPolicy"))
}

/// Returns whether the exit of one container can restart all containers of the pod.
pub(super) fn can_restart_all(spec: &Value) -> bool {
    let mut rules = non_ephemeral_containers(spec).flat_map(|container| container.list("restartPolicyRules"));
    rules.any(|rule| rule.text("action") == RESTART_ALL)
}

fn allows_restart_all(place: Cursor) -> bool {
    place.profile().has(Gate::RestartAllContainersOnContainerExits) || can_restart_all(stored_spec(place))
}

/// Returns whether a container of this pod spec is restarted after it exits with `code`.
pub(super) fn should_restart(container: &Value, spec: &Value, code: i64) -> bool {
    let is_listed = |rule: &Value| rule.list("exitCodes.values").iter().any(|value| value.as_i64() == Some(code));
    let matches = |rule: &Value| is_listed(rule) == (rule.text("exitCodes.operator") == "In");
    let Some(policy) = container.at("restartPolicy").as_str() else {
        return restarts_under(spec.text("restartPolicy"), code);
    };
    container.list("restartPolicyRules").iter().any(matches) || restarts_under(policy, code)
}

pub(super) fn restarts_under(policy: &str, code: i64) -> bool {
    policy == "Always" || (policy == "OnFailure" && code != 0)
}

pub(super) fn validate(container: Cursor) {
    validate_policy(container);
    let Some(rules) = container.field_if_set("restartPolicyRules") else { return };
    validate_length(rules, 20);
    let actions: &[&str] = if allows_restart_all(container) { &["Restart", RESTART_ALL] } else { &["Restart"] };
    for rule in rules.items() {
        rule.field("action").one_of(actions);
        let codes = rule.field("exitCodes");
        if codes.is_set() {
            codes.field("operator").one_of(&["In", "NotIn"]);
            validate_length(codes.field("values"), 255);
        } else {
            codes.missing("must be specified");
        }
    }
}

pub(super) fn validate_for_init(container: Cursor) {
    if !container.has("restartPolicy") {
        // Kubernetes 1.34 does not look at the rules of such a container at all.
        if container.profile().is_at_least(Version::V1_35) {
            validate_policy(container);
        }
    } else if is_sidecar(container.value) && container.has("restartPolicyRules") && !allows_restart_all(container) {
        container.field("restartPolicyRules").forbidden("not allowed for init containers with restart policy Always");
    } else {
        validate(container);
    }
}

fn validate_policy(container: Cursor) {
    match container.field_if_set("restartPolicy") {
        Some(policy) => policy.one_of(&["Always", "Never", "OnFailure"]),
        None if container.has("restartPolicyRules") => {
            container.field("restartPolicy").missing("must specify restartPolicy when restart rules are used");
        }
        None => {}
    }
}

/// Limits the length of a list. Before 1.36, Kubernetes gives the reason that is meant for strings.
fn validate_length(list: Cursor, max: usize) {
    if list.profile().is_at_least(Version::V1_36) {
        list.max_items(max);
    } else if list.len() > max {
        list.report(Cause::too_long(list, max));
    }
}
