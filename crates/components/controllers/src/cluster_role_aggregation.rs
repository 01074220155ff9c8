//! Fills each ClusterRole that has an `aggregationRule` with the rules of the roles that it selects.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::selector::LabelSelector;
use coracle_api::{ObjectKey, Result};
use coracle_client::{Client, Requeue};
use coracle_objects::{ObjectMeta, Resource, View, resource};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::cached_client::CachedClient;
use crate::label_index::LabelIndex;
use crate::setup::Setup;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterRole {
    metadata: ObjectMeta,
    /// The rules stay unparsed, and are compared whole. The server serializes equal rules to equal text.
    rules: Option<Vec<Box<RawValue>>>,
    aggregation_rule: Option<AggregationRule>,
}

resource!(ClusterRole, "rbac.authorization.k8s.io", "v1", "clusterroles");

impl ClusterRole {
    fn selectors(&self) -> impl Iterator<Item = &LabelSelector> {
        self.aggregation_rule.iter().flat_map(|rule| &rule.cluster_role_selectors)
    }

    fn rules(&self) -> impl Iterator<Item = &RawValue> {
        self.rules.iter().flatten().map(Box::as_ref)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AggregationRule {
    cluster_role_selectors: Vec<LabelSelector>,
}

pub(crate) async fn run(setup: &Setup) {
    let roles = &CachedClient::<ClusterRole>::new(&setup.context);
    let aggregating = roles.index("aggregates", |role| role.aggregation_rule.iter().map(|_| String::new()).collect());
    let by_label = &LabelIndex::<ClusterRole>::new(roles);
    let queue = &setup.context.queue("clusterrole-aggregation-controller");
    let handler_queue = queue.clone();
    let _subscription = roles.on_change(move |before, after| {
        let is_affected = |role: &&Arc<ClusterRole>| {
            before.into_iter().chain(after).any(|changed| {
                changed.metadata.name == role.metadata.name
                    || role.selectors().any(|selector| selector.matches(&changed.metadata.labels))
            })
        };
        aggregating.get("").iter().filter(is_affected).for_each(|role| handler_queue.add(role.key()));
    });
    roles.wait_for_sync().await;
    let reconcile = |key: ObjectKey| async move {
        let Some(role) = roles.get(&key) else { return Ok(Requeue::OnChange) };
        let candidates = role.selectors().flat_map(|selector| by_label.candidates("", &selector.match_labels));
        let mut candidates: Vec<_> = candidates.collect();
        candidates.sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
        queue.pace(&key, candidates.len());
        if let Some(rules) = new_rules(&role, &candidates)
            && (!rules.is_empty() || were_aggregated(&roles.client, &key).await?)
        {
            roles.merge_patch(&role, json!({"rules": Some(rules).filter(|rules| !rules.is_empty())})).await?;
        }
        Ok(Requeue::OnChange)
    };
    // There is one worker, because two roles that select each other could otherwise reorder each other's rules for
    // ever.
    queue.run(1, reconcile).await;
}

/// Returns whether Coracle wrote the role's rules. While a role selects no rules, Kubernetes leaves those that a user
/// wrote.
async fn were_aggregated(client: &Client, key: &ObjectKey) -> Result<bool> {
    let role = client.get(&ClusterRole::RESOURCE, key).await?.value()?;
    // A server without a data folder starts with the default roles already aggregated, under its own field manager.
    let own = [client.field_manager(), "kube-apiserver"];
    let mut entries = role["metadata"]["managedFields"].as_array().into_iter().flatten();
    Ok(entries.any(|entry| {
        entry["fieldsV1"]["f:rules"].is_object() && own.iter().any(|manager| entry["manager"] == *manager)
    }))
}

/// Returns the rules that `role` should have, if they differ from its own. They are ordered by selector and then by the
/// name of their role, without duplicates.
fn new_rules<'a>(role: &ClusterRole, all: &'a [Arc<ClusterRole>]) -> Option<Vec<&'a RawValue>> {
    let mut rules = Vec::new();
    let mut seen = HashSet::new();
    for selector in &role.aggregation_rule.as_ref()?.cluster_role_selectors {
        let others = all.iter().filter(|each| each.metadata.name != role.metadata.name);
        let sources = others.filter(|each| selector.matches(&each.metadata.labels));
        rules.extend(sources.flat_map(|each| each.rules()).filter(|rule| seen.insert(rule.get())));
    }
    (!role.rules().map(RawValue::get).eq(rules.iter().map(|rule| rule.get()))).then_some(rules)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::view;

    #[test]
    fn rules_come_in_the_order_of_the_selectors_and_each_only_once() {
        let role = |name: &str, label: &str, rules: Value| json!({"metadata": {"name": name, "labels": {label: ""}}, "rules": rules});
        let all = [role("a", "x", json!([1, 2])), role("b", "y", json!([3, 2])), role("sum", "x", json!([9]))];
        let all = all.map(|role| Arc::new(view(role, json!({}))));
        for (labels, held, expected) in [
            (vec!["y", "x"], json!([9]), Some(json!([3, 2, 1]))),
            (vec!["x"], json!([1, 2]), None),
            (vec!["z"], json!([1]), Some(json!([]))),
            (vec!["z"], Value::Null, None),
        ] {
            let selectors: Vec<_> = labels.into_iter().map(|label| json!({"matchLabels": {label: ""}})).collect();
            let sum = view(role("sum", "x", held), json!({"aggregationRule": {"clusterRoleSelectors": selectors}}));
            assert_eq!(new_rules(&sum, &all).map(|rules| json!(rules)), expected);
        }
    }
}
