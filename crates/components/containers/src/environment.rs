//! Builds a container's environment, and expands the `$(NAME)` references to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_agent::runtime::Rejection;
use coracle_client::Informer;

use crate::config_data::ConfigKind;
use crate::downward_api::DownwardApi;
use crate::env_file;
use crate::pod_context::PodContext;
use crate::pod_spec::{Container, FileKeySelector, ValueSource, VolumeMount};
use crate::proxy::Service;
use crate::volumes::VolumeWriter;

/// The environment variables of a container.
#[derive(Default)]
pub struct Environment(pub BTreeMap<String, String>);

impl Environment {
    /// Returns the variables for the `kubernetes` Service and, unless `enableServiceLinks` is false, for those of the
    /// pod's namespace.
    pub async fn for_pod(pod: &PodContext, services: &Informer<Service>) -> Self {
        services.wait_for_sync().await;
        let api_server = services.in_namespace("default").into_iter().filter(|service| service.is_api_server());
        let has_service_links = pod.pod_spec.enable_service_links != Some(false);
        let linked = services.in_namespace(&pod.key.namespace).into_iter().filter(|_| has_service_links);
        Self::for_services(api_server.chain(linked))
    }

    /// Returns the variables that say where these Services are, such as `NAME_SERVICE_HOST`.
    fn for_services(services: impl Iterator<Item = Arc<Service>>) -> Self {
        let mut variables = BTreeMap::new();
        let to_variable_name = |name: &str| name.to_ascii_uppercase().replace('-', "_");
        for service in services {
            let Some(ip) = service.address() else { continue };
            let name = to_variable_name(&service.metadata.name);
            variables.insert(format!("{name}_SERVICE_HOST"), ip.to_string());
            for (position, port) in service.spec.ports.iter().enumerate() {
                let number = port.port.to_string();
                let protocol = port.protocol.to_ascii_lowercase();
                let url = format!("{protocol}://{ip}:{number}");
                if position == 0 {
                    variables.extend([
                        (format!("{name}_SERVICE_PORT"), number.clone()),
                        (format!("{name}_PORT"), url.clone()),
                    ]);
                }
                if !port.name.is_empty() {
                    variables.insert(format!("{name}_SERVICE_PORT_{}", to_variable_name(&port.name)), number.clone());
                }
                let prefix = format!("{name}_PORT_{number}_{}", port.protocol);
                let parts = [("", url), ("_PROTO", protocol), ("_PORT", number), ("_ADDR", ip.to_string())];
                variables.extend(parts.map(|(suffix, value)| (format!("{prefix}{suffix}"), value)));
            }
        }
        Self(variables)
    }

    /// Adds the container's own variables: first `envFrom`, then `env`. A later one replaces an earlier one.
    pub async fn with_container_variables(
        mut self,
        container: &Container,
        downward_api: &DownwardApi<'_>,
        sandbox: &dyn VolumeWriter,
    ) -> anyhow::Result<Self> {
        let client = &sandbox.context().node.client;
        let namespace = &downward_api.pod.metadata.namespace;
        let to_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        for source in &container.env_from {
            let Some((kind, reference)) = ConfigKind::of(&source.config_map_ref, &source.secret_ref) else { continue };
            let data = kind.read(client, namespace, reference).await?;
            let values = data.values.iter().filter(|(key, _)| !data.binary_keys.contains(key));
            self.0.extend(values.map(|(key, value)| (format!("{}{key}", source.prefix), to_text(value))));
        }
        for variable in &container.env {
            let value = match &variable.value_from {
                None => Some(self.expand(&variable.value)),
                Some(ValueSource { file_key_ref: Some(selector), .. }) => value_from_file(selector, sandbox).await?,
                Some(source) => match ConfigKind::of(&source.config_map_key_ref, &source.secret_key_ref) {
                    Some((kind, reference)) => {
                        kind.read(client, namespace, reference).await?.get(&reference.key, reference)?.map(to_text)
                    }
                    None => Some(downward_api.value(source, &container.name)?),
                },
            };
            self.0.extend(value.map(|value| (variable.name.clone(), value)));
        }
        // A runtime's own error message would quote the value, which may be a secret.
        if let Some((name, _)) = self.0.iter().find(|(_, value)| value.contains('\0')) {
            return Err(Rejection(format!("the variable {name} has a zero byte in its value")).into());
        }
        Ok(self)
    }

    /// Replaces each `$(NAME)` by its value, and each `$$` by `$`. A reference to a variable that is not set stays as
    /// it is.
    pub fn expand(&self, mut text: &str) -> String {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$') {
            expanded.push_str(before);
            match after.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
                Some((name, rest)) => {
                    expanded.push_str(&self.0.get(name).cloned().unwrap_or_else(|| format!("$({name})")));
                    text = rest;
                }
                None => {
                    expanded.push('$');
                    text = after.strip_prefix('$').unwrap_or(after);
                }
            }
        }
        expanded + text
    }

    /// Returns a mount's `subPath`, or else its expanded `subPathExpr`.
    pub fn sub_path(&self, mount: &VolumeMount) -> String {
        if mount.sub_path.is_empty() { self.expand(&mount.sub_path_expr) } else { mount.sub_path.clone() }
    }

    /// Returns each variable as `NAME=VALUE`.
    pub fn assignments(&self) -> Vec<String> {
        self.0.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }
}

/// Reads a variable from a file that an earlier container has written. Even an optional one needs the file to exist.
async fn value_from_file(selector: &FileKeySelector, sandbox: &dyn VolumeWriter) -> Result<Option<String>, Rejection> {
    let FileKeySelector { volume_name, path, key, optional } = selector;
    let unreadable = |problem| Rejection(format!("couldn't parse env file {path:?} in {volume_name:?}: {problem}"));
    let text = sandbox.read_file(volume_name, path).await.map_err(|error| unreadable(format!("{error:#}")))?;
    match env_file::find(&text, key).map_err(unreadable)? {
        None if !optional => Err(Rejection(format!("environment variable key {key:?} not found in file {path:?}"))),
        value => Ok(value),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    #[test]
    fn references_are_replaced_once_unless_escaped_or_unknown() {
        let environment = Environment(parse(json!({"A": "1", "B": "$(A)"})));
        for (text, expected) in [
            ("x$(A)$(A)y", "x11y"),
            ("$(B)", "$(A)"),
            ("$$(A) $$$(A)", "$(A) $1"),
            ("$(C) $A $(A", "$(C) $A $(A"),
            ("$(date $(A))", "$(date $(A))"),
            ("ends in $", "ends in $"),
        ] {
            assert_eq!(environment.expand(text), expected);
        }
    }

    #[test]
    fn only_a_service_with_a_cluster_ip_gets_variables() {
        let ports = json!([{"name": "my-dns", "port": 53, "protocol": "UDP"}]);
        let service = |name, ip| parse(json!({"metadata": {"name": name}, "spec": {"clusterIP": ip, "ports": ports}}));
        let linked = Environment::for_services([service("a-b", "10.96.0.9"), service("headless", "None")].into_iter());
        let text = "$(A_B_SERVICE_HOST) $(A_B_SERVICE_PORT_MY_DNS) $(A_B_PORT) $(A_B_PORT_53_UDP_PROTO)";
        assert_eq!((linked.expand(text).as_str(), linked.0.len()), ("10.96.0.9 53 udp://10.96.0.9:53 udp", 8));
    }
}
