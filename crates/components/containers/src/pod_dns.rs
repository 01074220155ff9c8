//! A pod's host name, and the settings of its resolver.

use std::net::IpAddr;

use coracle_objects::Pod;

use crate::pod_spec::{DnsConfig, NameValue, PodSpec};
use crate::proxy::CLUSTER_DOMAIN;

/// Returns the pod's `hostnameOverride`, or its `hostname`, or else its name.
pub fn pod_hostname(pod: &Pod) -> String {
    if let Some(name) = &pod.spec.hostname_override {
        return name.to_string();
    }
    hostname(if pod.spec.hostname.is_empty() { &pod.metadata.name } else { &pod.spec.hostname })
}

/// Returns the domain of a pod that has a `subdomain` and no `hostnameOverride`.
pub fn pod_domain(pod: &Pod) -> Option<String> {
    let subdomain = &pod.spec.subdomain;
    (!subdomain.is_empty() && pod.spec.hostname_override.is_none())
        .then(|| format!("{subdomain}.{}.svc.{CLUSTER_DOMAIN}", pod.metadata.namespace))
}

/// Truncates a name to a valid host name, as the kubelet does.
pub fn hostname(name: &str) -> String {
    name.chars().take(63).collect::<String>().trim_end_matches(['-', '.']).to_owned()
}

/// Returns the pod's `dnsConfig` on top of what its `dnsPolicy` gives. It may have no server.
pub fn dns_config(pod_spec: &PodSpec, namespace: &str, node: IpAddr) -> DnsConfig {
    let mut dns = pod_spec.dns_config.clone();
    if !["Default", "None"].contains(&pod_spec.dns_policy.as_str()) {
        dns.nameservers.insert(0, node.to_string());
        dns.searches.splice(
            ..0,
            [format!("{namespace}.svc.{CLUSTER_DOMAIN}"), format!("svc.{CLUSTER_DOMAIN}"), CLUSTER_DOMAIN.to_owned()],
        );
        if dns.options.iter().all(|option| option.name != "ndots") {
            dns.options.push(NameValue { name: "ndots".to_owned(), value: Some("5".to_owned()) });
        }
    }
    dns
}
