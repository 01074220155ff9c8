//! Validates the annotations that have a meaning on a pod, and converts the AppArmor ones to fields.

use coracle_api::{Cause, Gate};
use coracle_json::{Value, json};

use super::spec::validate_tolerations;
use super::{containers, stored_template};
use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::syntax::descending_path;

const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";
const APP_ARMOR_FIELD: &str = "securityContext.appArmorProfile";
pub(super) const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
pub(super) const CONTAINER_SECCOMP: &str = "container.seccomp.security.alpha.kubernetes.io/";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const MIRROR: &str = "kubernetes.io/config.mirror";
const TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/tolerations";

/// Returns whether this is the mirror pod of a static pod.
pub(super) fn is_mirror(pod: &Value) -> bool {
    pod.at("metadata.annotations").get(MIRROR).is_some()
}

pub(super) fn validate(annotations: Cursor, spec: Cursor) {
    for (key, entry) in annotations.entries() {
        let text = entry.text();
        if key == MIRROR {
            entry.invalid_if(!spec.has("nodeName"), "must set spec.nodeName if mirror pod annotation is set");
        } else if key == TOLERATIONS && !text.is_empty() {
            if !entry
                .reported_at(annotations.pseudo_field(key))
                .check_json_list("api.core.v1.Toleration", validate_tolerations)
            {
                entry.reported_at(annotations).invalid(&format!("{key} must be a JSON list of tolerations"));
            }
        } else if key == DELETION_COST && annotations.profile().has(Gate::PodDeletionCost) {
            entry.invalid_if(!is_deletion_cost(text) && !has_invalid_stored_cost(entry), "must be a 32bit integer");
        } else if key == POD_SECCOMP || key.starts_with(CONTAINER_SECCOMP) {
            let entry = entry.reported_at(annotations.pseudo_field(key));
            match text.strip_prefix("localhost/") {
                Some(path) => entry.check_syntax_of(path, descending_path),
                None if matches!(text, "runtime/default" | "docker/default" | "unconfined") => {}
                None => entry.invalid("must be a valid seccomp profile"),
            }
        } else if let Some(name) = key.strip_prefix(APP_ARMOR) {
            entry.invalid_if(containers(spec).all(|each| each.value.text("name") != name), "container not found");
            entry.invalid_if(!text.is_empty() && profile_of(text).is_none(), "invalid AppArmor profile name");
        }
    }
}

fn is_deletion_cost(text: &str) -> bool {
    (text == "0" || !text.starts_with(['+', '0'])) && text.parse::<i32>().is_ok()
}

/// Returns whether the stored pod or template got an invalid deletion cost while the gate was off.
fn has_invalid_stored_cost(place: Cursor) -> bool {
    stored_template(place).at("metadata.annotations")[DELETION_COST]
        .as_str()
        .is_some_and(|cost| !is_deletion_cost(cost))
}

/// Validates that, in a new pod or a template, each seccomp or AppArmor annotation agrees with the field that replaced
/// it.
pub(super) fn validate_match_fields(pod: Cursor) {
    let annotations = pod.value.at("metadata.annotations");
    if annotations.is_null() {
        return;
    }
    let spec = pod.field("spec");
    let seccomp = |holder: Cursor, key: &str| {
        let annotation = annotations[key].as_str().map(|text| text.replace("docker/default", "runtime/default"));
        let field = holder.field("securityContext.seccompProfile");
        validate_profile_matches(annotation.as_deref(), field.value, field);
    };
    seccomp(spec, POD_SECCOMP);
    for container in containers(spec) {
        let name = container.value.text("name");
        seccomp(container, &format!("{CONTAINER_SECCOMP}{name}"));
        if spec.value.text("os.name") != "windows" {
            let field = container.field(APP_ARMOR_FIELD);
            let profile = if field.is_set() { field.value } else { spec.value.at(APP_ARMOR_FIELD) };
            validate_profile_matches(annotations[&format!("{APP_ARMOR}{name}")].as_str(), profile, field);
        }
    }
}

fn validate_profile_matches(annotation: Option<&str>, profile: &Value, place: Cursor) {
    let Some(annotated) = annotation.map(|text| profile_of(text).unwrap_or_default()) else { return };
    let is_known = matches!(profile.text("type"), "Localhost" | "RuntimeDefault" | "Unconfined");
    if is_known && annotated.differs("type", profile) {
        place.field("type").forbidden("must match the annotation");
    } else if profile.text("type") == "Localhost" && annotated.differs("localhostProfile", profile) {
        place.field("localhostProfile").forbidden("must match the annotation");
    }
}

/// Validates that an update does not change the mirror pod or AppArmor annotations.
pub(super) fn validate_update(pod: Cursor, old: &Value) {
    let new = pod.field("metadata.annotations");
    let old = old.at("metadata.annotations");
    validate(new, pod.field("spec"));
    let is_fixed = |key: &str| key == MIRROR || key.starts_with(APP_ARMOR);
    for (key, entry) in new.entries().filter(|(key, entry)| is_fixed(key) && old[key] != *entry.value) {
        entry.forbidden(if old.get(key).is_some() { "may not be changed" } else { "may not be added" });
    }
    for (key, _) in old.map("").filter(|(key, _)| is_fixed(key) && new.value.get(key).is_none()) {
        new.report(Cause::forbidden(format_args!("{new}[{key}]"), "may not be removed"));
    }
}

/// Converts a seccomp or AppArmor annotation to the profile that it names.
fn profile_of(annotation: &str) -> Option<Value> {
    match annotation {
        "runtime/default" => Some(json!({"type": "RuntimeDefault"})),
        "unconfined" => Some(json!({"type": "Unconfined"})),
        _ => Some(json!({"type": "Localhost", "localhostProfile": annotation.strip_prefix("localhost/")?})),
    }
}

/// Returns the key and the profile of a container's AppArmor annotation, unless a field repeats or overrides it. The
/// profile is null if it would be invalid as a field.
pub(super) fn app_armor_only_annotated(pod: &Value, container: &Value) -> Option<(String, Value)> {
    let annotations = pod.at("metadata.annotations").as_object()?;
    let key = format!("{APP_ARMOR}{}", container.text("name"));
    let annotation = annotations.get(&key).filter(|_| !container.has(APP_ARMOR_FIELD))?;
    let is_name = |name: &str| !name.is_empty() && name == name.trim() && name.len() <= 4095;
    let profile = profile_of(annotation.text("")).filter(|it| it["localhostProfile"].as_str().is_none_or(is_name));
    (profile.as_ref() != Some(pod.at("spec").at(APP_ARMOR_FIELD))).then(|| (key, profile.unwrap_or_default()))
}

/// Copies each container's AppArmor annotation to the field that replaced it.
pub(super) fn adopt_app_armor(pod: &mut Value) {
    if pod.text("spec.os.name") == "windows" {
        return;
    }
    for list in ["spec.initContainers", "spec.containers", "spec.ephemeralContainers"] {
        for index in 0..pod.list(list).len() {
            let annotated = app_armor_only_annotated(pod, &pod.list(list)[index]);
            if let Some((_, profile)) = annotated.filter(|(_, profile)| !profile.is_null()) {
                pod.list_mut(list)[index].put(APP_ARMOR_FIELD, profile);
            }
        }
    }
}
