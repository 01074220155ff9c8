//! StatefulSet.

use std::collections::HashSet;

use coracle_json::{Value, json};

use super::workload::{self, CONTAINERS, IMAGES};
use crate::Write;
use crate::groups::core::claim;
use crate::groups::core::pod;
use crate::toolkit::column::{AGE, NAME, text};
use crate::toolkit::labels::{parse_selector, selector};
use crate::toolkit::syntax::dns_label;
use crate::toolkit::{At, Row, ValueExt};

pub(super) const ROW: Row = Row {
    name: "StatefulSet",
    plural: "statefulsets",
    short_names: &["sts"],
    defaults: &[("StatefulSetSpec", default)],
    name_check: dns_label,
    validate,
    validate_part: validate_status,
    warn: |set, write| {
        workload::warn(set, write);
        set.each("spec.volumeClaimTemplates").for_each(|each| claim::warn_of_spec(each.field("spec")));
        if let Some(limit) = set.given("spec.revisionHistoryLimit").filter(|limit| limit.int() < 0) {
            limit.advise("is negative, so every revision is kept");
        }
    },
    columns: &[NAME, text("Ready", "Ready pods, out of those wanted.", workload::ready), AGE, CONTAINERS, IMAGES],
    ..workload::ROW
};

fn default(spec: &mut Value) {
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

fn validate(set: At, write: Write) {
    let spec = set.field("spec");
    for field in ["replicas", "minReadySeconds", "ordinals.start"] {
        spec.field(field).non_negative();
    }
    let policy = spec.field("podManagementPolicy");
    policy.invalid_if(!matches!(policy.text(), "OrderedReady" | "Parallel"), "must be 'OrderedReady' or 'Parallel'");
    let (strategy, rolling) = (spec.field("updateStrategy"), spec.field("updateStrategy.rollingUpdate"));
    match strategy.value.text("type") {
        "OnDelete" => rolling.invalid_if(rolling.is_set(), "only allowed for updateStrategy 'RollingUpdate'"),
        "RollingUpdate" => rolling.field("partition").non_negative(),
        _ => strategy.invalid("must be 'RollingUpdate' or 'OnDelete'"),
    }
    spec.field("persistentVolumeClaimRetentionPolicy.whenDeleted").one_of(&["Retain", "Delete"]);
    spec.field("persistentVolumeClaimRetentionPolicy.whenScaled").one_of(&["Retain", "Delete"]);
    selected_template(spec);
    match write.old {
        None => {
            spec.field("serviceName").may_be(dns_label);
            spec.each("volumeClaimTemplates").for_each(|each| claim::spec(each.field("spec")));
        }
        Some(old) => {
            let fixed = ["selector", "serviceName", "volumeClaimTemplates", "podManagementPolicy"];
            let changed = fixed.iter().any(|field| spec.value.differs(field, old.at("spec")));
            spec.forbidden_if(changed, &format!("updates to statefulset spec for {} are forbidden", fixed.join(", ")));
        }
    }
}

fn selected_template(spec: At) {
    let (chosen, template) = (spec.field("selector"), spec.field("template"));
    chosen.missing_if(!chosen.is_set(), "");
    selector(chosen);
    chosen.invalid_if(chosen.is_set() && chosen.is_empty(), "empty selector is invalid");
    workload::keeps_running(template);
    if chosen.is_set() && parse_selector(chosen.value).is_none() {
        return chosen.invalid("invalid label selector");
    }
    workload::matches_template(spec);
    // Kubernetes checks these here, and again with the rest of the template.
    pod::spec::template_metadata(template);

    // Judge the template as the controller will complete it.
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
    template.check_instead(&completed, pod::spec::template);
}

fn validate_status(set: At, old: &Value, _: &str) {
    let bounded =
        ["readyReplicas", "currentReplicas", "updatedReplicas", "availableReplicas"].map(|count| (count, "replicas"));
    workload::counts(set.field("status"), &[&bounded[..], &[("availableReplicas", "readyReplicas")]].concat());
    workload::collisions_only_grow(set, old);
}
