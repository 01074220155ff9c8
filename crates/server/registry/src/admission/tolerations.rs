//! The DefaultTolerationSeconds plugin. A pod that does not tolerate the not-ready and unreachable taints gets
//! tolerations for them that last for the configured time.

use coracle_api::Result;
use coracle_json::{Value, json};

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::push;
use crate::resources::PODS;

pub(super) struct DefaultTolerationSeconds {
    pub(super) not_ready_seconds: u32,
    pub(super) unreachable_seconds: u32,
}

impl Plugin for DefaultTolerationSeconds {
    fn mutate(&self, _: &ClusterView, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        if !attributes.is_for_resource(&PODS) {
            return Ok(());
        }
        for (key, seconds) in [
            ("node.kubernetes.io/not-ready", self.not_ready_seconds),
            ("node.kubernetes.io/unreachable", self.unreachable_seconds),
        ] {
            let covers = |each: &Value| {
                (each["key"].is_null() || each["key"] == key)
                    && (each["effect"].is_null() || each["effect"] == "NoExecute")
            };
            if !pod["spec"]["tolerations"].items().iter().any(covers) {
                let toleration =
                    json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
                push(&mut pod["spec"]["tolerations"], toleration);
            }
        }
        Ok(())
    }
}
