//! A container's environment, and the `$(NAME)` references to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_client::Client;

use crate::config_data::Kind;
use crate::downward_api::Facts;
use crate::pod_spec::Container;
use crate::proxy::Service;

#[derive(Default)]
pub(crate) struct Environment(BTreeMap<String, String>);

impl Environment {
    /// The variables that say where these Services are.
    pub(crate) fn linking(services: impl Iterator<Item = Arc<Service>>) -> Self {
        let (mut all, shout) = (BTreeMap::new(), |name: &str| name.to_ascii_uppercase().replace('-', "_"));
        for service in services {
            let (Some(ip), name) = (service.address(), shout(&service.metadata.name)) else { continue };
            all.insert(format!("{name}_SERVICE_HOST"), ip.to_string());
            for (position, port) in service.spec.ports.iter().enumerate() {
                let (number, protocol) = (port.port.to_string(), port.protocol.to_ascii_lowercase());
                let url = format!("{protocol}://{ip}:{number}");
                if position == 0 {
                    all.extend([
                        (format!("{name}_SERVICE_PORT"), number.clone()),
                        (format!("{name}_PORT"), url.clone()),
                    ]);
                }
                if !port.name.is_empty() {
                    all.insert(format!("{name}_SERVICE_PORT_{}", shout(&port.name)), number.clone());
                }
                let stem = format!("{name}_PORT_{number}_{}", port.protocol);
                let parts = [("", url), ("_PROTO", protocol), ("_PORT", number), ("_ADDR", ip.to_string())];
                all.extend(parts.map(|(suffix, value)| (format!("{stem}{suffix}"), value)));
            }
        }
        Self(all)
    }

    /// Adds the container's own: first `envFrom`, then `env`, with later ones winning.
    pub(crate) async fn with(
        mut self,
        container: &Container,
        facts: &Facts<'_>,
        client: &Client,
    ) -> anyhow::Result<Self> {
        let (namespace, text) = (&facts.pod.metadata.namespace, |it: &[u8]| String::from_utf8_lossy(it).into_owned());
        for source in &container.env_from {
            let Some((kind, from)) = Kind::of(&source.config_map_ref, &source.secret_ref) else { continue };
            let data = kind.read(client, namespace, from).await?;
            let values = data.values.iter().filter(|(key, _)| !data.binary.contains(key));
            self.0.extend(values.map(|(key, value)| (format!("{}{key}", source.prefix), text(value))));
        }
        for variable in &container.env {
            let value = match &variable.value_from {
                None => Some(self.expand(&variable.value)),
                Some(origin) => match Kind::of(&origin.config_map_key_ref, &origin.secret_key_ref) {
                    Some((kind, from)) => kind.read(client, namespace, from).await?.get(&from.key, from)?.map(text),
                    None => Some(facts.value(origin, &container.name)?),
                },
            };
            self.0.extend(value.map(|value| (variable.name.clone(), value)));
        }
        // Docker's own complaint would quote the value, which may be a secret.
        if let Some((name, _)) = self.0.iter().find(|(_, value)| value.contains('\0')) {
            return Err(
                coracle_agent::runtime::Refusal(format!("the variable {name} has a zero byte in its value")).into()
            );
        }
        Ok(self)
    }

    /// `$$` is one `$`. A reference to a variable that is not set stays as it is.
    pub(crate) fn expand(&self, mut text: &str) -> String {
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

    pub(crate) fn assignments(&self) -> Vec<String> {
        self.0.iter().map(|(name, value)| format!("{name}={value}")).collect()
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
    fn a_service_with_an_address_is_linked() {
        let ports = json!([{"name": "my-dns", "port": 53, "protocol": "UDP"}]);
        let service = |name, ip| parse(json!({"metadata": {"name": name}, "spec": {"clusterIP": ip, "ports": ports}}));
        let linked = Environment::linking([service("a-b", "10.96.0.9"), service("headless", "None")].into_iter());
        let asked = "$(A_B_SERVICE_HOST) $(A_B_SERVICE_PORT_MY_DNS) $(A_B_PORT) $(A_B_PORT_53_UDP_PROTO)";
        assert_eq!((linked.expand(asked).as_str(), linked.0.len()), ("10.96.0.9 53 udp://10.96.0.9:53 udp", 8));
    }
}
