//! The rules for containers of all three sorts.

use std::collections::HashSet;

use super::volume::Volumes;
use super::{environment, is_sidecar, probe, requirements, security};
use crate::toolkit::syntax::{descending_path, dns_label, no_backsteps, port_name};
use crate::toolkit::{At, ValueExt};

pub(crate) const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];
const NOT_EPHEMERAL: &str = "cannot be set for an Ephemeral Container";
const HOOKS: [&str; 4] = ["lifecycle", "livenessProbe", "readinessProbe", "startupProbe"];

pub(super) fn validate_all(spec: At, volumes: &Volumes) {
    let claims = requirements::claim_names(spec);
    let any_sort = |container| validate(container, spec, volumes, &claims);
    let (mut names, mut host_ports) = (HashSet::new(), HashSet::new());
    spec.field("containers").required();
    for container in spec.each("containers") {
        any_sort(container);
        container.field("name").unique(&mut names);
        probe::validate_all(container, spec);
        claim_host_ports(container, &mut host_ports);
    }
    for container in spec.each("initContainers") {
        any_sort(container);
        if let Some(name) = container.field("name").nonempty().or(names.contains("").then(|| container.field("name"))) {
            name.unique(&mut names);
        }
        // Init containers run one at a time.
        claim_host_ports(container, &mut HashSet::new());
        if is_sidecar(container.value) {
            probe::validate_all(container, spec);
        } else {
            for hook in HOOKS {
                container.field(hook).absent("may not be set for init containers without restartPolicy=Always");
            }
        }
    }
    let targets = names.clone();
    for container in spec.each("ephemeralContainers") {
        any_sort(container);
        trimmed_image(container);
        container.field("name").unique(&mut names);
        if let Some(target) = container.given("targetContainerName").filter(|name| !targets.contains(name.text())) {
            target.not_found();
        }
        let mounts =
            container.each("volumeMounts").flat_map(|mount| [mount.field("subPath"), mount.field("subPathExpr")]);
        let fields = HOOKS.into_iter().chain(["ports", "resizePolicy"]).map(|each| container.field(each));
        fields.chain(mounts).for_each(|field| field.omitted(NOT_EPHEMERAL));
        let resources = container.field("resources");
        let has_empty_list = ["limits", "requests", "claims"].iter().any(|list| resources.field(list).was_sent_empty());
        resources.forbidden_if(!resources.is_empty() || has_empty_list, NOT_EPHEMERAL);
    }
}

/// A template is spared this rule.
pub(super) fn trimmed_image(container: At) {
    let image = container.field("image");
    image.invalid_if(image.text() != image.text().trim(), "must not have leading or trailing whitespace");
}

fn validate(container: At, spec: At, volumes: &Volumes, claims: &HashSet<&str>) {
    container.field("name").needs(dns_label);
    container.field("image").required();
    container.field("terminationMessagePolicy").needs_one_of(&["File", "FallbackToLogsOnError"]);
    container.field("imagePullPolicy").needs_one_of(&["Always", "IfNotPresent", "Never"]);
    ports(container);
    environment::validate(container);
    mounts(container, volumes);
    devices(container, volumes);
    requirements::of_container(container.field("resources"), claims);
    resize_policy(container.field("resizePolicy"), spec);
    container.when("securityContext", |context| security::of_container(context, spec));
}

fn ports(container: At) {
    let mut names = HashSet::new();
    for port in container.each("ports") {
        if let Some(name) = port.given("name").filter(|name| name.passes(|name| name.syntax(port_name))) {
            name.unique(&mut names);
        }
        let number = port.field("containerPort");
        if number.int() == 0 {
            number.missing("")
        } else {
            number.port()
        }
        port.when("hostPort", At::port);
        port.field("protocol").needs_one_of(PROTOCOLS);
    }
}

fn claim_host_ports<'a>(container: At<'a>, taken: &mut HashSet<(&'a str, &'a str, i64)>) {
    for port in container.each("ports") {
        let (address, protocol) = (port.value.text("hostIP"), port.value.text("protocol"));
        port.when("hostPort", |number| number.unique_by((address, protocol, number.int()), taken));
    }
}

fn texts_of<'a>(container: At<'a>, list: &str, field: &str) -> HashSet<&'a str> {
    container.value.list(list).iter().map(|item| item.text(field)).collect()
}

fn mounts(container: At, volumes: &Volumes) {
    let device_names = texts_of(container, "volumeDevices", "name");
    let device_paths = texts_of(container, "volumeDevices", "devicePath");
    let (list, mut paths) = (container.field("volumeMounts"), HashSet::new());
    for mount in list.items() {
        let (name, path) = (mount.field("name"), mount.field("mountPath"));
        mount.requires(&["name", "mountPath"]);
        if !volumes.contains_key(name.text()) {
            name.not_found();
        }
        path.invalid_if(!paths.insert(path.text()), "must be unique");
        name.invalid_if(device_names.contains(name.text()), "must not already exist in volumeDevices");
        path.invalid_if(device_paths.contains(path.text()), "must not already exist as a path in volumeDevices");

        // Kubernetes leaves the index out of these paths.
        let unindexed = mount.reported_at(list);
        unindexed.field("subPath").syntax(descending_path);
        unindexed.field("subPathExpr").syntax(descending_path);
        let both = mount.has("subPath") && mount.has("subPathExpr");
        mount.field("subPathExpr").invalid_if(both, "subPathExpr and subPath are mutually exclusive");
        let (propagation, recursive) = (unindexed.field("mountPropagation"), unindexed.field("recursiveReadOnly"));
        propagation.maybe_one_of(&["Bidirectional", "HostToContainer", "None"]);
        let unprivileged = propagation.text() == "Bidirectional" && !container.value.flag("securityContext.privileged");
        propagation.forbidden_if(unprivileged, "Bidirectional is available only to privileged containers");
        recursive.maybe_one_of(&["Disabled", "Enabled", "IfPossible"]);
        if matches!(recursive.text(), "Enabled" | "IfPossible") {
            recursive.forbidden_if(!mount.has("readOnly"), "may only be specified when readOnly is true");
            recursive.forbidden_if(propagation.is_set() && propagation.text() != "None", "excludes mountPropagation");
        }
    }
}

fn devices(container: At, volumes: &Volumes) {
    if !container.has("volumeDevices") {
        return;
    }
    let mount_names = texts_of(container, "volumeMounts", "name");
    let mount_paths = texts_of(container, "volumeMounts", "mountPath");
    let (mut names, mut paths) = (HashSet::new(), HashSet::new());
    for device in container.each("volumeDevices") {
        let (name, path) = (device.field("name"), device.field("devicePath"));
        device.requires(&["name", "devicePath"]);
        name.invalid_if(names.contains(name.text()), "must be unique");
        match volumes.get(name.text()) {
            None => name.not_found(),
            Some(volume) if volume.has("persistentVolumeClaim") || volume.has("ephemeral") => {}
            Some(_) => name.invalid("only a claim or an ephemeral volume can be a block device"),
        }
        path.invalid_if(paths.contains(path.text()), "must be unique");
        if path.passes(|path| path.syntax(no_backsteps)) {
            paths.insert(path.text());
        }
        name.invalid_if(mount_names.contains(name.text()), "must not already exist in volumeMounts");
        path.invalid_if(mount_paths.contains(path.text()), "must not already exist as a path in volumeMounts");
        names.extend(name.nonempty().map(At::text));
    }
}

fn resize_policy(policies: At, spec: At) {
    let mut resources = HashSet::new();
    for policy in policies.items() {
        policy.field_as("resourceName", "").unique(&mut resources);
        let [resource, restart] =
            ["resourceName", "restartPolicy"].map(|field| policy.field(field).reported_at(policies));
        resource.needs_one_of(&["cpu", "memory"]);
        restart.needs_one_of(&["NotRequired", "RestartContainer"]);
        let cannot = spec.value.text("restartPolicy") == "Never" && restart.text() != "NotRequired";
        restart.invalid_if(cannot, "must be 'NotRequired' when `restartPolicy` is 'Never'");
    }
}
