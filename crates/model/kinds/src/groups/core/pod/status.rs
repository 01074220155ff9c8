//! Validates an update of a pod's status.

use std::collections::HashSet;

use coracle_json::Value;

use super::requirements::claim_names;
use super::security::validate_unix_id;
use super::{annotations, is_sidecar};
use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::syntax::{dns_subdomain, ip, parse_ip, qualified_name};

pub(super) fn validate(pod: Cursor, old: &Value) {
    let spec = pod.field("spec");
    let status = pod.field("status");
    annotations::validate_update(pod, old);
    for condition in status.items_at("conditions") {
        condition.field_as("type", "Type").check_syntax(qualified_name);
        condition.field("observedGeneration").non_negative();
    }
    status.field("nominatedNodeName").check_syntax_if_set(dns_subdomain);
    status.field("observedGeneration").non_negative();
    status.check_immutable(old.at("status"), &["qosClass"]);

    let policy = spec.value.text("restartPolicy");
    let may_restart = |failed: bool| policy == "Always" || (policy == "OnFailure" && failed);
    let sidecars: HashSet<_> =
        old.list("spec.initContainers").iter().filter(|each| is_sidecar(each)).map(|each| each.text("name")).collect();
    validate_stays_terminated(status, old, "containerStatuses", &|_, failed| may_restart(failed));
    validate_stays_terminated(status, old, "initContainerStatuses", &|name, failed| {
        may_restart(failed) || sidecars.contains(name)
    });
    validate_stays_terminated(status, old, "ephemeralContainerStatuses", &|_, _| false);

    let claims = claim_names(spec);
    let mut seen = HashSet::new();
    for claim in status.items_at("resourceClaimStatuses") {
        let name = claim.field("name");
        name.invalid_if(!claims.contains(name.text()), "must match the name of an entry in `spec.resourceClaims`");
        name.unique(&mut seen);
        claim.if_set("resourceClaimName", |made| made.reported_at(name).check_syntax(dns_subdomain));
    }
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
    validate_addresses(status.field("podIPs"));
    validate_addresses(status.field("hostIPs"));
    if status.has("hostIPs") {
        let first = status.field("hostIPs").index(0).field("ip");
        first.invalid_if(first.text() != status.value.text("hostIP"), "must be equal to `hostIP`");
    }
}

fn validate_stays_terminated(
    status: Cursor,
    old: &Value,
    list: &'static str,
    may_restart: &dyn Fn(&str, bool) -> bool,
) {
    let not_ended = status.value.list(list).iter().filter(|each| !each.has("state.terminated"));
    let not_ended: HashSet<&str> = not_ended.map(|each| each.text("name")).collect();
    // Kubernetes reports this error under the container's index in the old list.
    for (index, before) in old.at("status").list(list).iter().enumerate().filter(|(_, it)| it.has("state.terminated")) {
        let name = before.text("name");
        let is_running_again =
            not_ended.contains(name) && !may_restart(name, before.int("state.terminated.exitCode") != 0);
        let state = status.field(list).index(index).field("state");
        state.forbidden_if(is_running_again, "may not be transitioned to non-terminated state");
    }
}

fn validate_addresses(list: Cursor) {
    let addresses = || list.items().map(|each| each.field_as("ip", ""));
    addresses().for_each(|address| address.check_syntax(ip));
    list.one_of_each_family(&addresses().map(|address| parse_ip(address.text())).collect::<Vec<_>>());
}
