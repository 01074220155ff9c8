//! The defaults of a pod and of the types within it.

use std::collections::BTreeMap;

use coracle_api::{Gate, Profile, Quantity};
use coracle_json::{Value, json};

use super::is_sidecar;
use super::resize::has_pod_level_resources;
use crate::ValueExt;
use crate::groups::core::resources::{inherit, round};
use crate::row::Defaults;

pub(super) const BY_TYPE: Defaults = &[
    ("Pod", default_pod),
    ("PodSpec", default_spec),
    ("Container", default_container),
    ("EphemeralContainer", default_container),
    ("ContainerStatus", |status| round(status, &["allocatedResources"])),
    ("ResourceRequirements", |resources| round(resources, &["limits", "requests"])),
    ("VolumeResourceRequirements", |resources| round(resources, &["limits", "requests"])),
    ("Probe", default_probe),
    ("GRPCAction", |action| action.set_default("service", "")),
    ("HTTPGetAction", |action| {
        action.set_default("path", "/");
        action.set_default("scheme", "HTTP");
    }),
    ("ObjectFieldSelector", |selector| selector.set_default("apiVersion", "v1")),
    ("FileKeySelector", |selector| selector.set_default("optional", false)),
    ("Volume", default_volume),
    ("AzureDiskVolumeSource", |disk| disk.set_default("readOnly", false)),
    ("HostPathVolumeSource", |source| source.set_default("type", "")),
    ("SecretVolumeSource", default_file_mode),
    ("ConfigMapVolumeSource", default_file_mode),
    ("DownwardAPIVolumeSource", default_file_mode),
    ("ProjectedVolumeSource", default_file_mode),
    ("ServiceAccountTokenProjection", |token| token.set_default("expirationSeconds", 3600)),
];

/// Sets the defaults that a pod gets and a pod template does not.
fn default_pod(pod: &mut Value) {
    if !pod["spec"].is_as_stored() {
        default_spec_of_pod(pod);
    }
    // If the two fields disagree, the singular one wins, because old clients know only that one.
    match (pod.at("status.podIP").clone(), pod.at("status.podIPs")[0].at("ip").clone()) {
        (Value::Null, Value::Null) => {}
        (Value::Null, first) => pod.put("status.podIP", first),
        (single, first) if single != first => pod.put("status.podIPs", json!([{"ip": single}])),
        _ => {}
    }
}

fn default_spec_of_pod(pod: &mut Value) {
    pod.set_default("spec.enableServiceLinks", true);
    let host_network = pod.flag("spec.hostNetwork");
    for list in ["spec.initContainers", "spec.containers"] {
        for container in pod.list_mut(list) {
            inherit(container, "resources.limits", "resources.requests");
            for port in container.list_mut("ports").iter_mut().filter(|_| host_network) {
                port.set_default("hostPort", port.int("containerPort"));
            }
        }
    }
    if pod.int("spec.terminationGracePeriodSeconds") < 0 {
        pod.put("spec.terminationGracePeriodSeconds", 1);
    }
}

pub(super) fn default_pod_level(pod: &mut Value, profile: Profile) {
    let is_needed = !pod["spec"].is_as_stored() && has_pod_level_resources(pod) && profile.has(Gate::PodLevelResources);
    if is_needed {
        default_pod_level_resources(&mut pod["spec"]);
    }
}

fn default_pod_level_resources(spec: &mut Value) {
    for (name, amount) in peak_resources(spec, "resources.limits") {
        if name.starts_with("hugepages-") && spec.at("resources.requests").get(&name).is_none() {
            fill_amount(&mut spec["resources"]["limits"], &name, amount);
        }
    }
    if !spec.has("resources.limits") {
        return;
    }
    for (name, amount) in peak_resources(spec, "resources.requests") {
        if name == "cpu" || name == "memory" {
            fill_amount(&mut spec["resources"]["requests"], &name, amount);
        }
    }
    let limits = spec.at("resources.limits").clone();
    for (name, amount) in limits.map("").filter(|(name, _)| is_pod_level(name)) {
        fill_amount(&mut spec["resources"]["requests"], name, amount.quantity(""));
    }
}

pub(super) fn is_pod_level(resource: &str) -> bool {
    matches!(resource, "cpu" | "memory") || resource.starts_with("hugepages-")
}

fn fill_amount(list: &mut Value, name: &str, amount: Quantity) {
    if list.get(name).is_none() {
        list[name] = amount.to_string().into();
    }
}

/// Returns the peak amount of each resource in `list` that the containers need at the same time.
pub(super) fn peak_resources(spec: &Value, list: &str) -> BTreeMap<String, Quantity> {
    let mut running = BTreeMap::<String, Quantity>::new();
    let mut peak = running.clone();
    let init = spec.list("initContainers").iter().map(|container| (container, is_sidecar(container)));
    for (container, stays) in init.chain(spec.list("containers").iter().map(|container| (container, true))) {
        for (name, amount) in container.map(list) {
            let needed = running.get(name).map_or(amount.quantity(""), |others| *others + amount.quantity(""));
            if stays {
                running.insert(name.to_owned(), needed);
            }
            peak.entry(name.to_owned()).and_modify(|max| *max = needed.max(*max)).or_insert(needed);
        }
    }
    peak
}

fn default_spec(spec: &mut Value) {
    spec.set_default("dnsPolicy", "ClusterFirst");
    spec.set_default("restartPolicy", "Always");
    spec.set_default("schedulerName", "default-scheduler");
    spec.set_default("securityContext", json!({}));
    spec.set_default("terminationGracePeriodSeconds", 30);
    spec.set_default("serviceAccountName", spec.at("serviceAccount").clone());
    spec.put("serviceAccount", spec.at("serviceAccountName").clone());
    round(spec, &["overhead"]);
}

fn default_container(container: &mut Value) {
    container.set_default("imagePullPolicy", pull_policy(container.text("image")));
    container.set_default("terminationMessagePath", "/dev/termination-log");
    container.set_default("terminationMessagePolicy", "File");
}

pub(super) fn default_image_volume(source: &mut Value, profile: Profile) {
    if profile.has(Gate::ImageVolume) {
        source.set_default("pullPolicy", pull_policy(source.text("reference")));
    }
}

fn pull_policy(image: &str) -> &'static str {
    if is_latest(image) { "Always" } else { "IfNotPresent" }
}

/// Returns whether the image is a valid reference that has the tag `latest`, or has neither a tag nor a digest.
fn is_latest(image: &str) -> bool {
    let (named, digest) = image.split_once('@').map_or((image, None), |(named, digest)| (named, Some(digest)));
    let (name, tag) = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unzip();
    let name = name.unwrap_or(named);
    let path = name
        .split_once('/')
        .filter(|(host, _)| host.contains(['.', ':']) && !host.starts_with('.'))
        .map_or(name, |(_, path)| path);
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let well_formed = path.split('/').all(|part| {
        part.starts_with(plain)
            && part.ends_with(plain)
            && part.split(plain).all(|marks| matches!(marks, "." | "_" | "__") || marks.bytes().all(|b| b == b'-'))
    });
    let is_id = name.len() == 64 && name.bytes().all(|b| b.is_ascii_hexdigit());
    well_formed && path.len() <= 255 && !is_id && tag.map_or(digest.is_none(), |tag| tag == "latest")
}

fn default_probe(probe: &mut Value) {
    for (field, default) in
        [("timeoutSeconds", 1), ("periodSeconds", 10), ("successThreshold", 1), ("failureThreshold", 3)]
    {
        probe.set_default(field, default);
    }
}

fn default_volume(volume: &mut Value) {
    if volume.map("").all(|(field, _)| field == "name") {
        volume.put("emptyDir", json!({}));
    }
}

fn default_file_mode(source: &mut Value) {
    source.set_default("defaultMode", 0o644);
}
