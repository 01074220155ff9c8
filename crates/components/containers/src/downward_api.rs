//! The downward API, by which a pod learns about itself through variables and files. It does no I/O.

use std::net::IpAddr;

use anyhow::{Context, bail};
use coracle_api::{Labels, Quantity};
use coracle_objects::{Pod, ResourceList};

use crate::pod_spec::{ResourceFieldSelector, ValueSource};

/// Everything that the downward API can tell one pod.
pub struct DownwardApi<'a> {
    pub pod: &'a Pod,
    pub service_account: &'a str,
    pub pod_ip: IpAddr,
    pub node_ip: IpAddr,
    /// The node's allocatable resources, which stand in for a limit that is not set.
    pub allocatable: ResourceList,
}

impl DownwardApi<'_> {
    /// Returns the value of a `fieldRef` or a `resourceFieldRef`. `container` is the container that asks, and is empty
    /// for a volume.
    pub fn value(&self, source: &ValueSource, container: &str) -> anyhow::Result<String> {
        match (&source.field_ref, &source.resource_field_ref) {
            (Some(field), _) => self.field(&field.field_path),
            (_, Some(selector)) => self.resource_value(selector, container),
            _ => bail!("this source of a value is not supported"),
        }
    }

    fn field(&self, path: &str) -> anyhow::Result<String> {
        let Pod { metadata, spec, .. } = self.pod;
        let (field, key) = path.strip_suffix("']").and_then(|path| path.split_once("['")).unzip();
        let format_map = |map: &Labels| match key {
            Some(key) => map.get(key).cloned().unwrap_or_default(),
            None => Vec::from_iter(map.iter().map(|(key, value)| format!("{key}={value:?}"))).join("\n"),
        };
        Ok(match field.unwrap_or(path) {
            "metadata.name" => metadata.name.clone(),
            "metadata.namespace" => metadata.namespace.clone(),
            "metadata.uid" => metadata.uid.clone(),
            "metadata.labels" => format_map(&metadata.labels),
            "metadata.annotations" => format_map(&metadata.annotations),
            "spec.nodeName" | "spec.host" => spec.node_name.clone(),
            "spec.serviceAccountName" => self.service_account.to_owned(),
            "status.hostIP" | "status.hostIPs" => self.node_ip.to_string(),
            "status.podIP" | "status.podIPs" => self.pod_ip.to_string(),
            _ => bail!("the field {path:?} is not in the downward API"),
        })
    }

    fn resource_value(&self, selector: &ResourceFieldSelector, default_container: &str) -> anyhow::Result<String> {
        let name = if selector.container_name.is_empty() { default_container } else { &selector.container_name };
        let mut containers = self.pod.spec.all_containers();
        let container =
            containers.find(|container| container.name == name).with_context(|| format!("no container is {name:?}"))?;
        let (list, resource) = selector.resource.split_once('.').unwrap_or_default();
        let lists = match list {
            "limits" => vec![&container.resources.limits, &self.pod.spec.resources.limits, &self.allocatable],
            _ => vec![&container.resources.requests],
        };
        let found =
            lists.into_iter().find_map(|list| list.get(resource).copied().filter(|quantity| !quantity.is_zero()));
        let count =
            |quantity: Quantity| if resource == "cpu" { quantity.millis() } else { quantity.units() }.unsigned_abs();
        let divisor = selector.divisor.filter(|quantity| !quantity.is_zero()).unwrap_or(Quantity::from_units(1));
        Ok(found.map_or(0, count).div_ceil(count(divisor).max(1)).to_string())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    #[test]
    fn fields_are_text_and_amounts_round_up() {
        let pod = parse(json!({
            "metadata": {"annotations": {"a": "say \"hi\"\n", "x.io/b": "2"}},
            "spec": {"containers": [{"name": "app", "resources": {"limits": {"cpu": "1500m"}}}]},
        }));
        let ip = [10, 0, 0, 2].into();
        let allocatable = parse(json!({"memory": "1Gi"}));
        let downward_api = DownwardApi { pod: &pod, service_account: "", pod_ip: ip, node_ip: ip, allocatable };
        let field = |path| json!({"fieldRef": {"fieldPath": path}});
        let amount = |resource, divisor| json!({"resourceFieldRef": {"resource": resource, "divisor": divisor}});
        for (source, expected) in [
            (field("metadata.annotations"), "a=\"say \\\"hi\\\"\\n\"\nx.io/b=\"2\""),
            (field("metadata.annotations['x.io/b']"), "2"),
            (field("metadata.labels['none']"), ""),
            (amount("limits.cpu", "0"), "2"),
            (amount("limits.cpu", "1m"), "1500"),
            (amount("limits.memory", "1Mi"), "1024"),
            (amount("requests.memory", "1"), "0"),
        ] {
            assert_eq!(downward_api.value(&parse(source), "app").unwrap(), expected);
        }
    }
}
