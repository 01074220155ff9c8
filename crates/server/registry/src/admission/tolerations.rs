//! A pod that does not say how long to stay on a failed node stays for the configured time.

use coracle_api::Result;
use coracle_json::{Value, json};

use super::{Review, Step};
use crate::metadata::push;
use crate::registry::{PODS, Registry};

pub(super) const STEP: Step = Step { name: "DefaultTolerationSeconds", mutate: tolerate, ..Step::NOTHING };

fn tolerate(registry: &Registry, review: &Review, pod: &mut Value) -> Result<()> {
    if !review.is_of(&PODS) {
        return Ok(());
    }
    for (key, seconds) in [
        ("node.kubernetes.io/not-ready", registry.config.default_not_ready_toleration_seconds),
        ("node.kubernetes.io/unreachable", registry.config.default_unreachable_toleration_seconds),
    ] {
        let covers = |each: &Value| {
            (each["key"].is_null() || each["key"] == key) && (each["effect"].is_null() || each["effect"] == "NoExecute")
        };
        if !pod["spec"]["tolerations"].items().iter().any(covers) {
            let toleration =
                json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
            push(&mut pod["spec"]["tolerations"], toleration);
        }
    }
    Ok(())
}
