//! Validates regular, init and ephemeral containers.

use std::collections::HashSet;

use coracle_api::{Gate, Version};
use coracle_json::Value;

use super::volume::Volumes;
use super::{environment, is_sidecar, probe, requirements, restart, security, stored_spec};
use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::syntax::{descending_path, dns_label, no_backsteps, port_name};

pub(crate) const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];
const NOT_EPHEMERAL: &str = "cannot be set for an Ephemeral Container";
const HOOKS: [&str; 4] = ["lifecycle", "livenessProbe", "readinessProbe", "startupProbe"];

pub(super) fn validate_all(spec: Cursor, volumes: &Volumes) {
    let claims = requirements::claim_names(spec);
    let validate_common = |container| validate(container, spec, volumes, &claims);
    let mut names = HashSet::new();
    let mut host_ports = HashSet::new();
    spec.field("containers").required();
    for container in spec.items_at("containers") {
        validate_common(container);
        container.field("name").unique(&mut names);
        probe::validate_all(container, spec);
        restart::validate(container);
        validate_host_ports(container, &mut host_ports);
    }
    for container in spec.items_at("initContainers") {
        validate_common(container);
        if let Some(name) = container.field("name").nonempty().or(names.contains("").then(|| container.field("name"))) {
            name.unique(&mut names);
        }
        // Init containers run one at a time, so their host ports cannot conflict with each other.
        validate_host_ports(container, &mut HashSet::new());
        restart::validate_for_init(container);
        if is_sidecar(container.value) {
            probe::validate_all(container, spec);
        } else {
            for hook in HOOKS {
                container.field(hook).forbid_if_set("may not be set for init containers without restartPolicy=Always");
            }
            validate_resize_without_restart(container);
        }
    }
    let targets = names.clone();
    for container in spec.items_at("ephemeralContainers") {
        validate_common(container);
        validate_trimmed_image(container);
        container.field("name").unique(&mut names);
        if let Some(target) =
            container.field_if_set("targetContainerName").filter(|name| !targets.contains(name.text()))
        {
            target.not_found();
        }
        let mounts =
            container.items_at("volumeMounts").flat_map(|mount| [mount.field("subPath"), mount.field("subPathExpr")]);
        let fields = HOOKS.into_iter().chain(["ports", "restartPolicy"]).map(|each| container.field(each));
        fields.chain(mounts).for_each(|field| field.forbid_if_sent(NOT_EPHEMERAL));
        // An empty list is dropped too while its gate is off.
        let gated =
            [("resizePolicy", Gate::InPlacePodVerticalScaling), ("restartPolicyRules", Gate::ContainerRestartRules)];
        for (list, gate) in gated.map(|(name, gate)| (container.field(name), gate)) {
            list.forbidden_if(list.is_set() || (list.was_sent_empty() && spec.profile().has(gate)), NOT_EPHEMERAL);
        }
        let resources = container.field("resources");
        let has_empty_list = ["limits", "requests", "claims"].iter().any(|list| resources.field(list).was_sent_empty());
        resources.forbidden_if(!resources.is_empty() || has_empty_list, NOT_EPHEMERAL);
    }
}

/// Validates that the image has no surrounding whitespace. Pod templates are exempt from this rule.
pub(super) fn validate_trimmed_image(container: Cursor) {
    let image = container.field("image");
    image.invalid_if(image.text() != image.text().trim(), "must not have leading or trailing whitespace");
}

fn validate(container: Cursor, spec: Cursor, volumes: &Volumes, claims: &HashSet<&str>) {
    container.field("name").require_syntax(dns_label);
    container.field("image").required();
    container.field("terminationMessagePolicy").require_one_of(&["File", "FallbackToLogsOnError"]);
    container.field("imagePullPolicy").require_one_of(&["Always", "IfNotPresent", "Never"]);
    validate_ports(container);
    environment::validate(container);
    validate_mounts(container, volumes);
    validate_devices(container, volumes);
    requirements::validate_for_container(container.field("resources"), claims);
    validate_resize_policy(container.field("resizePolicy"), spec);
    container.if_set("securityContext", |context| security::validate_for_container(context, spec));
}

fn validate_ports(container: Cursor) {
    let mut names = HashSet::new();
    for port in container.items_at("ports") {
        if let Some(name) = port.field_if_set("name").filter(|name| name.passes(|name| name.check_syntax(port_name))) {
            name.unique(&mut names);
        }
        let number = port.field("containerPort");
        if number.int() == 0 {
            number.missing("")
        } else {
            number.port()
        }
        port.if_set("hostPort", Cursor::port);
        port.field("protocol").require_one_of(PROTOCOLS);
    }
}

fn validate_host_ports<'a>(container: Cursor<'a>, taken: &mut HashSet<(&'a str, &'a str, i64)>) {
    for port in container.items_at("ports") {
        let address = port.value.text("hostIP");
        let protocol = port.value.text("protocol");
        port.if_set("hostPort", |number| number.unique_by((address, protocol, number.int()), taken));
    }
}

fn texts_of<'a>(container: Cursor<'a>, list: &str, field: &str) -> HashSet<&'a str> {
    container.value.list(list).iter().map(|item| item.text(field)).collect()
}

fn validate_mounts(container: Cursor, volumes: &Volumes) {
    let device_names = texts_of(container, "volumeDevices", "name");
    let device_paths = texts_of(container, "volumeDevices", "devicePath");
    let list = container.field("volumeMounts");
    let mut paths = HashSet::new();
    for mount in list.items() {
        let name = mount.field("name");
        let path = mount.field("mountPath");
        mount.require_fields(&["name", "mountPath"]);
        if !volumes.contains_key(name.text()) {
            name.not_found();
        }
        path.invalid_if(!paths.insert(path.text()), "must be unique");
        name.invalid_if(device_names.contains(name.text()), "must not already exist in volumeDevices");
        path.invalid_if(device_paths.contains(path.text()), "must not already exist as a path in volumeDevices");

        // Kubernetes leaves the index out of the paths of these errors.
        let unindexed = mount.reported_at(list);
        unindexed.field("subPath").check_syntax(descending_path);
        unindexed.field("subPathExpr").check_syntax(descending_path);
        let both = mount.has("subPath") && mount.has("subPathExpr");
        mount.field("subPathExpr").invalid_if(both, "subPathExpr and subPath are mutually exclusive");
        let propagation = unindexed.field("mountPropagation");
        let recursive = unindexed.field("recursiveReadOnly");
        propagation.one_of_if_set(&["Bidirectional", "HostToContainer", "None"]);
        let unprivileged = propagation.text() == "Bidirectional" && !container.value.flag("securityContext.privileged");
        propagation.forbidden_if(unprivileged, "Bidirectional is available only to privileged containers");
        recursive.one_of_if_set(&["Disabled", "Enabled", "IfPossible"]);
        if matches!(recursive.text(), "Enabled" | "IfPossible") {
            recursive.forbidden_if(!mount.has("readOnly"), "may only be specified when readOnly is true");
            recursive.forbidden_if(propagation.is_set() && propagation.text() != "None", "excludes mountPropagation");
        }
    }
}

fn validate_devices(container: Cursor, volumes: &Volumes) {
    if !container.has("volumeDevices") {
        return;
    }
    let mount_names = texts_of(container, "volumeMounts", "name");
    let mount_paths = texts_of(container, "volumeMounts", "mountPath");
    let mut names = HashSet::new();
    let mut paths = HashSet::new();
    for device in container.items_at("volumeDevices") {
        let name = device.field("name");
        let path = device.field("devicePath");
        device.require_fields(&["name", "devicePath"]);
        name.invalid_if(names.contains(name.text()), "must be unique");
        match volumes.get(name.text()) {
            None => name.not_found(),
            Some(volume) if volume.has("persistentVolumeClaim") || volume.has("ephemeral") => {}
            Some(_) => name.invalid("only a claim or an ephemeral volume can be a block device"),
        }
        path.invalid_if(paths.contains(path.text()), "must be unique");
        if path.passes(|path| path.check_syntax(no_backsteps)) {
            paths.insert(path.text());
        }
        name.invalid_if(mount_names.contains(name.text()), "must not already exist in volumeMounts");
        path.invalid_if(mount_paths.contains(path.text()), "must not already exist as a path in volumeMounts");
        names.extend(name.nonempty().map(Cursor::text));
    }
}

fn validate_resize_policy(policies: Cursor, spec: Cursor) {
    let mut resources = HashSet::new();
    for policy in policies.items() {
        policy.field_as("resourceName", "").unique(&mut resources);
        let [resource, restart] =
            ["resourceName", "restartPolicy"].map(|field| policy.field(field).reported_at(policies));
        resource.require_one_of(&["cpu", "memory"]);
        restart.require_one_of(&["NotRequired", "RestartContainer"]);
        let cannot = spec.value.text("restartPolicy") == "Never" && restart.text() != "NotRequired";
        restart.invalid_if(cannot, "must be 'NotRequired' when `restartPolicy` is 'Never'");
    }
}

/// Validates that a resize does not restart an init container that runs to completion.
fn validate_resize_without_restart(container: Cursor) {
    let restarts = |policy: &Value| policy.text("restartPolicy") == "RestartContainer";
    let breaks_rule = |it: &Value| !is_sidecar(it) && it.list("resizePolicy").iter().any(restarts);
    if container.profile().is_at_least(Version::V1_36)
        && breaks_rule(container.value)
        && !stored_spec(container).list("initContainers").iter().any(breaks_rule)
    {
        for policy in container.items_at("resizePolicy").filter(|policy| restarts(policy.value)) {
            policy.field("restartPolicy").invalid("must not be 'RestartContainer' for non-sidecar initContainers");
        }
    }
}
