//! Validates an update of a pod's status.

use std::collections::{HashMap, HashSet};

use coracle_api::{Gate, Version};
use coracle_json::Value;

use super::requirements::claim_names;
use super::restart::{can_restart_all, restarts_under, should_restart, uses_restart_rules};
use super::security::validate_unix_id;
use super::{annotations, is_sidecar, non_ephemeral_containers};
use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::addresses::StrictAddresses;
use crate::validation::syntax::{dns_label, dns_subdomain, ip, parse_ip, qualified_name};

pub(super) fn validate(pod: Cursor, old: &Value) {
    let spec = pod.field("spec");
    let status = pod.field("status");
    annotations::validate_update(pod, old);
    for condition in status.items_at("conditions") {
        condition.field_as("type", "Type").check_syntax(qualified_name);
        condition.field("observedGeneration").non_negative();
    }
    if let Some(nominated) = status.field_if_set("nominatedNodeName") {
        nominated.check_syntax(dns_subdomain);
        let is_late = old.has("spec.nodeName") && status.value.differs("nominatedNodeName", old.at("status"));
        nominated.forbidden_if(
            is_late && pod.profile().has(Gate::ClearingNominatedNodeNameAfterBinding),
            "may not be set on pods that are already bound to a node",
        );
    }
    status.field("observedGeneration").non_negative();
    status.check_immutable(old.at("status"), &["qosClass"]);
    validate_restarts(status, old);

    let claims = claim_names(spec);
    let mut seen = HashSet::new();
    for claim in status.items_at("resourceClaimStatuses") {
        let name = claim.field("name");
        name.invalid_if(!claims.contains(name.text()), "must match the name of an entry in `spec.resourceClaims`");
        name.unique(&mut seen);
        if let Some(made) = claim.field_if_set("resourceClaimName") {
            let place = if pod.profile().is_at_least(Version::V1_36) { made } else { name };
            made.reported_at(place).check_syntax(dns_subdomain);
        }
    }
    status.if_set("extendedResourceClaimStatus", |claim| validate_extended_claim(claim, spec.value));
    validate_resource_health(status, spec.value);
    let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
    for user in
        lists.into_iter().flat_map(|list| status.items_at(list)).filter_map(|each| each.field_if_set("user.linux"))
    {
        if spec.value.text("os.name") == "windows" {
            user.forbidden("cannot be set for a windows pod");
        } else {
            user.items_at("supplementalGroups")
                .chain([user.field("uid"), user.field("gid")])
                .for_each(validate_unix_id);
        }
    }
    if pod.profile().has(Gate::ImageVolumeWithDigest) {
        let containers = lists.into_iter().flat_map(|list| status.items_at(list));
        containers.flat_map(|container| container.items_at("volumeMounts")).for_each(validate_mount);
    }
    validate_addresses(status.field("podIPs"), old.list("status.podIPs"));
    validate_addresses(status.field("hostIPs"), old.list("status.hostIPs"));
    if status.has("hostIPs") {
        let first = status.field("hostIPs").index(0).field("ip");
        first.invalid_if(first.text() != status.value.text("hostIP"), "must be equal to `hostIP`");
    }
}

/// Validates that a terminated container runs again only if its restart policy and rules allow that.
fn validate_restarts(status: Cursor, old: &Value) {
    let spec = old.at("spec");
    let has_rules = status.profile().has(Gate::ContainerRestartRules) || uses_restart_rules(spec);
    for (statuses, containers) in [("containerStatuses", "containers"), ("initContainerStatuses", "initContainers")] {
        let is_init = containers == "initContainers";
        // Kubernetes 1.34 ignores the policies and rules of init containers here.
        let follows_rules = has_rules && (!is_init || status.profile().is_at_least(Version::V1_35));
        if follows_rules && can_restart_all(spec) {
            continue;
        }
        let by_name = containers_by_name(spec.list(containers).iter());
        validate_stays_terminated(status, old, statuses, &|name, code| match by_name.get(name) {
            container if follows_rules => container.is_some_and(|container| should_restart(container, spec, code)),
            Some(container) if is_init && is_sidecar(container) => true,
            _ => restarts_under(spec.text("restartPolicy"), code),
        });
    }
    validate_stays_terminated(status, old, "ephemeralContainerStatuses", &|_, _| false);
}

fn containers_by_name<'a>(containers: impl Iterator<Item = &'a Value>) -> HashMap<&'a str, &'a Value> {
    containers.map(|container| (container.text("name"), container)).collect()
}

/// `may_restart` is given a container's name and its exit code.
fn validate_stays_terminated(status: Cursor, old: &Value, list: &'static str, may_restart: &dyn Fn(&str, i64) -> bool) {
    let not_ended = status.value.list(list).iter().filter(|each| !each.has("state.terminated"));
    let not_ended: HashSet<&str> = not_ended.map(|each| each.text("name")).collect();
    // Kubernetes reports this error under the container's index in the old list.
    for (index, before) in old.at("status").list(list).iter().enumerate().filter(|(_, it)| it.has("state.terminated")) {
        let name = before.text("name");
        let is_running_again = not_ended.contains(name) && !may_restart(name, before.int("state.terminated.exitCode"));
        let state = status.field(list).index(index).field("state");
        state.forbidden_if(is_running_again, "may not be transitioned to non-terminated state");
    }
}

/// Validates the record of the ResourceClaim that the scheduler made for the pod's extended resources.
fn validate_extended_claim(claim: Cursor, spec: &Value) {
    let containers = containers_by_name(non_ephemeral_containers(spec));
    // In Kubernetes 1.34, a resource of a container has only one request.
    let key_length = if claim.profile().is_at_least(Version::V1_35) { 3 } else { 2 };
    let mut seen = HashSet::new();
    claim.field("requestMappings").required();
    for mapping in claim.items_at("requestMappings") {
        let parts = ["containerName", "resourceName", "requestName"].map(|field| mapping.field(field));
        let [container, resource, request] = parts;
        match containers.get(container.text()).map(|it| it.at("resources.requests")) {
            Some(requests) => resource.invalid_if(requests.get(resource.text()).is_none(), "is not requested"),
            None => container.invalid("must be the name of a container or an init container"),
        }
        request.reported_at(claim.pseudo_field("requestName")).check_syntax(dns_label);
        let key = &parts[..key_length];
        if !seen.insert(key.iter().map(|part| part.text()).collect::<Vec<_>>()) {
            key.iter().for_each(|part| part.duplicate());
        }
    }
    claim.field("resourceClaimName").require_syntax(dns_subdomain);
}

/// Validates what the agent reports about the health of each container's devices.
fn validate_resource_health(status: Cursor, spec: &Value) {
    const HEALTH: &str = "allocatedResourcesStatus";
    for (statuses, containers) in [("containerStatuses", "containers"), ("initContainerStatuses", "initContainers")] {
        if !status.value.list(statuses).iter().any(|each| each.has(HEALTH)) {
            continue;
        }
        let resources: HashMap<_, _> =
            spec.list(containers).iter().map(|it| (it.text("name"), resource_names(it))).collect();
        for container in status.items_at(statuses) {
            let known = resources.get(container.value.text("name"));
            for resource in container.items_at(HEALTH) {
                let name = resource.field("name");
                let is_unknown = known.is_some_and(|known| !known.contains(name.text()));
                name.invalid_if(is_unknown, "must match one of the container's resource requests or claims");
                validate_devices(resource);
            }
        }
    }
    for container in status.items_at("ephemeralContainerStatuses") {
        container.field(HEALTH).forbid_if_set("must not be specified in container status");
    }
}

/// Returns the names under which a status refers to a container's resources, such as `claim:gpus/first`.
fn resource_names(container: &Value) -> HashSet<String> {
    let claims = container.list("resources.claims").iter().map(|claim| match claim.text("request") {
        "" => format!("claim:{}", claim.text("name")),
        request => format!("claim:{}/{request}", claim.text("name")),
    });
    claims.chain(container.map("resources.requests").map(|(name, _)| name.to_owned())).collect()
}

fn validate_devices(resource: Cursor) {
    let mut seen = HashSet::new();
    for device in resource.items_at("resources") {
        device.field("health").one_of(&["Healthy", "Unhealthy", "Unknown"]);
        if let Some(message) = device.field_if_set("message").and_then(Cursor::required) {
            message.max_bytes(1024);
        }
        device.field("resourceID").unique(&mut seen);
    }
}

fn validate_mount(mount: Cursor) {
    if mount.has("volumeStatus.image")
        && let Some(digest) =
            mount.field_as("volumeStatus.image.imageRef", "volumeStatus.imageVolumeStatus.imageRef").required()
    {
        digest.max_bytes(256);
    }
}

fn validate_addresses(list: Cursor, stored: &[Value]) {
    let strict = StrictAddresses::except(list, stored.iter().map(|each| each.text("ip")));
    let addresses = || list.items().map(|each| each.field_as("ip", ""));
    for address in addresses() {
        address.check_syntax(ip);
        strict.check_ip(address);
    }
    list.one_of_each_family(&addresses().map(|address| parse_ip(address.text())).collect::<Vec<_>>());
}
