//! The DefaultTolerationSeconds plugin. A pod that does not tolerate the not-ready and unreachable taints gets
//! tolerations for them that last for the configured time.

use coracle_api::Result;
use coracle_json::{Value, json};

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::push;
use crate::resources::PODS;

pub(super) struct DefaultTolerationSeconds {
    /// All pods share these. They are in their stored form, so later steps do not normalise them.
    tolerations: [Value; 2],
}

impl DefaultTolerationSeconds {
    pub(super) fn new(not_ready_seconds: u32, unreachable_seconds: u32) -> Self {
        let toleration = |key: &str, seconds: u32| {
            let value = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
            Value::from_stored(&value.to_string()).unwrap_or(value)
        };
        let not_ready = toleration("node.kubernetes.io/not-ready", not_ready_seconds);
        let unreachable = toleration("node.kubernetes.io/unreachable", unreachable_seconds);
        Self { tolerations: [not_ready, unreachable] }
    }
}

impl Plugin for DefaultTolerationSeconds {
    fn mutate(&self, _: &ClusterView, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        if !attributes.is_for_resource(&PODS) {
            return Ok(());
        }
        for toleration in &self.tolerations {
            let key = &toleration["key"];
            let covers = |each: &Value| {
                (each["key"].is_null() || each["key"] == *key)
                    && (each["effect"].is_null() || each["effect"] == "NoExecute")
            };
            if !pod["spec"]["tolerations"].items().iter().any(covers) {
                push(&mut pod["spec"]["tolerations"], toleration.clone());
            }
        }
        Ok(())
    }
}
