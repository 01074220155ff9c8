//! The rules for a write to a pod's status.

use std::collections::HashSet;

use coracle_json::Value;

use super::requirements::claim_names;
use super::security::identifier;
use super::{annotations, is_sidecar};
use crate::toolkit::syntax::{dns_subdomain, ip, parse_ip, qualified_name};
use crate::toolkit::{At, ValueExt};

pub(super) fn validate(pod: At, old: &Value) {
    let (spec, status) = (pod.field("spec"), pod.field("status"));
    annotations::validate_update(pod, old);
    for condition in status.each("conditions") {
        condition.field_as("type", "Type").syntax(qualified_name);
        condition.field("observedGeneration").non_negative();
    }
    status.field("nominatedNodeName").may_be(dns_subdomain);
    status.field("observedGeneration").non_negative();
    status.keeps(old.at("status"), &["qosClass"]);

    let policy = spec.value.text("restartPolicy");
    let may_restart = |failed: bool| policy == "Always" || (policy == "OnFailure" && failed);
    let sidecars: HashSet<_> =
        old.list("spec.initContainers").iter().filter(|each| is_sidecar(each)).map(|each| each.text("name")).collect();
    stay_ended(status, old, "containerStatuses", &|_, failed| may_restart(failed));
    stay_ended(status, old, "initContainerStatuses", &|name, failed| may_restart(failed) || sidecars.contains(name));
    stay_ended(status, old, "ephemeralContainerStatuses", &|_, _| false);

    let (claims, mut seen) = (claim_names(spec), HashSet::new());
    for claim in status.each("resourceClaimStatuses") {
        let name = claim.field("name");
        name.invalid_if(!claims.contains(name.text()), "must match the name of an entry in `spec.resourceClaims`");
        name.unique(&mut seen);
        claim.when("resourceClaimName", |made| made.reported_at(name).syntax(dns_subdomain));
    }
    let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
    for user in lists.into_iter().flat_map(|list| status.each(list)).filter_map(|each| each.given("user.linux")) {
        if spec.value.text("os.name") == "windows" {
            user.forbidden("cannot be set for a windows pod");
        } else {
            user.each("supplementalGroups").chain([user.field("uid"), user.field("gid")]).for_each(identifier);
        }
    }
    addresses(status.field("podIPs"));
    addresses(status.field("hostIPs"));
    if status.has("hostIPs") {
        let first = status.field("hostIPs").index(0).field("ip");
        first.invalid_if(first.text() != status.value.text("hostIP"), "must be equal to `hostIP`");
    }
}

fn stay_ended(status: At, old: &Value, list: &'static str, may_restart: &dyn Fn(&str, bool) -> bool) {
    let not_ended = status.value.list(list).iter().filter(|each| !each.has("state.terminated"));
    let not_ended: HashSet<&str> = not_ended.map(|each| each.text("name")).collect();
    // Kubernetes reports this under the index in the old list.
    for (index, before) in old.at("status").list(list).iter().enumerate().filter(|(_, it)| it.has("state.terminated")) {
        let name = before.text("name");
        let revived = not_ended.contains(name) && !may_restart(name, before.int("state.terminated.exitCode") != 0);
        let state = status.field(list).index(index).field("state");
        state.forbidden_if(revived, "may not be transitioned to non-terminated state");
    }
}

fn addresses(list: At) {
    let addresses = || list.items().map(|each| each.field_as("ip", ""));
    addresses().for_each(|address| address.syntax(ip));
    list.one_of_each_family(&addresses().map(|address| parse_ip(address.text())).collect::<Vec<_>>());
}
