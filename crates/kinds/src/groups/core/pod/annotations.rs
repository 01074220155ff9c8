//! The annotations that mean something on a pod.

use coracle_api::Cause;
use coracle_json::{Value, json};

use super::containers;
use crate::toolkit::syntax::descending_path;
use crate::toolkit::{At, Json};

pub(super) const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";
pub(super) const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
pub(super) const CONTAINER_SECCOMP: &str = "container.seccomp.security.alpha.kubernetes.io/";
const MIRROR: &str = "kubernetes.io/config.mirror";

pub(super) fn validate(annotations: At, spec: At) {
    for (key, entry) in annotations.entries() {
        let text = entry.text();
        if key == MIRROR {
            entry.invalid_if(!spec.has("nodeName"), "must set spec.nodeName if mirror pod annotation is set");
        } else if key == "controller.kubernetes.io/pod-deletion-cost" {
            let plain = text == "0" || !text.starts_with(['+', '0']);
            entry.invalid_if(!plain || text.parse::<i32>().is_err(), "must be a 32bit integer");
        } else if key == POD_SECCOMP || key.starts_with(CONTAINER_SECCOMP) {
            let entry = entry.reported_at(annotations.field(key));
            match text.strip_prefix("localhost/") {
                Some(path) => entry.syntax_of(path, descending_path),
                None if matches!(text, "runtime/default" | "docker/default" | "unconfined") => {}
                None => entry.invalid("must be a valid seccomp profile"),
            }
        } else if let Some(name) = key.strip_prefix(APP_ARMOR) {
            entry.invalid_if(containers(spec).all(|each| each.value.text("name") != name), "container not found");
            entry.invalid_if(!text.is_empty() && app_armor_profile(text).is_none(), "invalid AppArmor profile name");
        }
    }
}

/// Those that decide how a pod was started stay as they are.
pub(super) fn validate_update(pod: At, old: &Value) {
    let (new, old) = (pod.field("metadata.annotations"), old.at("metadata.annotations"));
    let is_fixed = |key: &str| key == MIRROR || key.starts_with(APP_ARMOR);
    for (key, entry) in new.entries().filter(|(key, entry)| is_fixed(key) && old[key] != *entry.value) {
        entry.forbidden(if old.get(key).is_some() { "may not be changed" } else { "may not be added" });
    }
    for (key, _) in old.map("").filter(|(key, _)| is_fixed(key) && new.value.get(key).is_none()) {
        new.report(Cause::forbidden(format_args!("{new}[{key}]"), "may not be removed"));
    }
}

fn app_armor_profile(annotation: &str) -> Option<Value> {
    match annotation {
        "runtime/default" => Some(json!({"type": "RuntimeDefault"})),
        "unconfined" => Some(json!({"type": "Unconfined"})),
        _ => Some(json!({"type": "Localhost", "localhostProfile": annotation.strip_prefix("localhost/")?})),
    }
}

/// Copies each container's AppArmor annotation to the field that replaced it.
pub(super) fn adopt_app_armor(pod: &mut Value) {
    let annotated = pod
        .map("metadata.annotations")
        .filter_map(|(key, value)| Some((key.strip_prefix(APP_ARMOR)?.to_owned(), app_armor_profile(value.text(""))?)));
    let mut profiles: coracle_json::Map =
        annotated.filter(|(_, profile)| profile != pod.at("spec.securityContext.appArmorProfile")).collect();
    for list in ["spec.initContainers", "spec.containers"] {
        for container in pod.list_mut(list) {
            if let Some(profile) = profiles.remove(container.text("name")) {
                container.fill("securityContext.appArmorProfile", profile);
            }
        }
    }
}
