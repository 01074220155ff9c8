//! The kind StatefulSet.

use std::collections::HashSet;

use coracle_api::{Gate, Profile};
use coracle_json::{Value, json};

use super::workload::{self, CONTAINERS, IMAGES};
use crate::column::{AGE, NAME, text};
use crate::groups::core::claim;
use crate::groups::core::pod;
use crate::row::Row;
use crate::validation::Cursor;
use crate::validation::labels::{parse_selector, validate_selector};
use crate::validation::syntax::dns_label;
use crate::{ValueExt, Write};

pub(super) const ROW: Row = Row {
    name: "StatefulSet",
    plural: "statefulsets",
    short_names: &["sts"],
    defaults: &[("StatefulSetSpec", set_defaults)],
    profile_defaults: &[("StatefulSetUpdateStrategy", default_max_unavailable)],
    name_check: dns_label,
    validate,
    validate_subresource: validate_status,
    warn: |set, write| {
        workload::warn(set, write);
        set.items_at("spec.volumeClaimTemplates").for_each(|each| claim::warn_about_spec(each.field("spec")));
        if let Some(limit) = set.field_if_set("spec.revisionHistoryLimit").filter(|limit| limit.int() < 0) {
            limit.warn("is negative, so every revision is kept");
        }
    },
    columns: &[NAME, text("Ready", "Ready pods, out of those wanted.", workload::ready), AGE, CONTAINERS, IMAGES],
    ..workload::ROW
};

fn set_defaults(spec: &mut Value) {
    spec.set_default("replicas", 1);
    spec.set_default("revisionHistoryLimit", 10);
    spec.set_default("podManagementPolicy", "OrderedReady");
    spec.set_default("persistentVolumeClaimRetentionPolicy.whenDeleted", "Retain");
    spec.set_default("persistentVolumeClaimRetentionPolicy.whenScaled", "Retain");
    if !spec.has("updateStrategy.type") {
        spec.put("updateStrategy.type", "RollingUpdate");
        spec.set_default("updateStrategy.rollingUpdate", json!({}));
    }
    if spec.text("updateStrategy.type") == "RollingUpdate" && spec.has("updateStrategy.rollingUpdate") {
        spec.set_default("updateStrategy.rollingUpdate.partition", 0);
    }
    for claim in spec.list_mut("volumeClaimTemplates") {
        claim.put("apiVersion", "v1");
        claim.put("kind", "PersistentVolumeClaim");
    }
}

fn default_max_unavailable(strategy: &mut Value, profile: Profile) {
    let is_rolling = strategy.text("type") == "RollingUpdate" && strategy.has("rollingUpdate");
    if is_rolling && profile.has(Gate::MaxUnavailableStatefulSet) {
        strategy.set_default("rollingUpdate.maxUnavailable", 1);
    }
}

fn validate(set: Cursor, write: Write) {
    let spec = set.field("spec");
    for field in ["replicas", "minReadySeconds", "ordinals.start"] {
        spec.field(field).non_negative();
    }
    let policy = spec.field("podManagementPolicy");
    policy.invalid_if(!matches!(policy.text(), "OrderedReady" | "Parallel"), "must be 'OrderedReady' or 'Parallel'");
    let strategy = spec.field("updateStrategy");
    let rolling = spec.field("updateStrategy.rollingUpdate");
    match strategy.value.text("type") {
        "OnDelete" => rolling.invalid_if(rolling.is_set(), "only allowed for updateStrategy 'RollingUpdate'"),
        "RollingUpdate" => {
            rolling.field("partition").non_negative();
            if let Some(unavailable) = rolling.field_if_set("maxUnavailable") {
                unavailable.count_or_percent();
                unavailable.invalid_if(workload::is_zero(unavailable), "cannot be 0");
                unavailable.at_most_100_percent();
            }
        }
        _ => strategy.invalid("must be 'RollingUpdate' or 'OnDelete'"),
    }
    spec.field("persistentVolumeClaimRetentionPolicy.whenDeleted").one_of(&["Retain", "Delete"]);
    spec.field("persistentVolumeClaimRetentionPolicy.whenScaled").one_of(&["Retain", "Delete"]);
    validate_selector_and_template(spec);
    match write.old {
        None => {
            spec.field("serviceName").check_syntax_if_set(dns_label);
            spec.items_at("volumeClaimTemplates").for_each(|each| claim::validate_spec(each.field("spec")));
        }
        Some(old) => {
            let fixed = ["selector", "serviceName", "volumeClaimTemplates", "podManagementPolicy"];
            let changed = fixed.iter().any(|field| spec.value.differs(field, old.at("spec")));
            spec.forbidden_if(changed, &format!("updates to statefulset spec for {} are forbidden", fixed.join(", ")));
        }
    }
}

fn validate_selector_and_template(spec: Cursor) {
    let selector_field = spec.field("selector");
    let template = spec.field("template");
    selector_field.missing_if(!selector_field.is_set(), "");
    validate_selector(selector_field);
    selector_field.invalid_if(selector_field.is_set() && selector_field.is_empty(), "empty selector is invalid");
    workload::validate_restart_policy(template);
    if selector_field.is_set() && parse_selector(selector_field.value).is_none() {
        return selector_field.invalid("invalid label selector");
    }
    workload::validate_selector_matches_template(spec);
    // Kubernetes validates the template's metadata here and again below, so its errors appear twice.
    pod::spec::validate_template_metadata(template);

    // Validate the template as the controller will complete it, with a volume for each claim template.
    let mut completed = template.value.clone();
    let mut names = HashSet::new();
    let claimed = spec.value.list("volumeClaimTemplates").iter().map(|claim| claim.text("metadata.name"));
    let mut volumes: Vec<Value> = claimed
        .filter(|name| names.insert(*name))
        .map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}))
        .collect();
    volumes.extend(template.value.list("spec.volumes").iter().filter(|it| !names.contains(it.text("name"))).cloned());
    completed.put("spec.volumes", volumes);
    completed.drop_fields(&["spec.hostname", "spec.subdomain"]);
    template.check_value(&completed, pod::spec::validate_template);
}

fn validate_status(set: Cursor, old: &Value, _: &str) {
    let bounded =
        ["readyReplicas", "currentReplicas", "updatedReplicas", "availableReplicas"].map(|count| (count, "replicas"));
    workload::validate_counts(set.field("status"), &[&bounded[..], &[("availableReplicas", "readyReplicas")]].concat());
    workload::validate_collision_count(set, old);
}
