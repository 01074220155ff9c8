//! The objects behind `kubectl get componentstatuses`.
//!
//! Kubernetes probes fixed ports on its own host for these. Coracle's components need not listen anywhere,
//! so one counts as healthy once it has called this server.

use std::sync::atomic::{AtomicBool, Ordering};

use coracle_json::json;

use crate::attributes::{Identity, User};
use crate::hooks::KindHooks;
use crate::object::Object;

pub(crate) struct ComponentStatuses([Component; 2]);

struct Component {
    name: &'static str,
    user_name: String,
    has_called: AtomicBool,
}

impl Default for ComponentStatuses {
    fn default() -> Self {
        let components = [("controller-manager", Identity::Controllers), ("scheduler", Identity::Scheduler)];
        Self(components.map(|(name, identity)| Component {
            name,
            user_name: identity.user().name,
            has_called: AtomicBool::new(false),
        }))
    }
}

impl ComponentStatuses {
    pub(crate) fn record_call(&self, user: &User) {
        if let Some(component) = self.0.iter().find(|component| component.user_name == user.name) {
            component.has_called.store(true, Ordering::Relaxed);
        }
    }
}

impl KindHooks for ComponentStatuses {
    /// Returns a status for each component. `etcd-0` represents the store, whichever back end it has.
    fn computed_objects(&self) -> Option<Vec<Object>> {
        let components = self.0.iter().map(|component| (component.name, component.has_called.load(Ordering::Relaxed)));
        let statuses = components.chain([("etcd-0", true)]).map(|(name, is_healthy)| {
            let (status, message) =
                if is_healthy { ("True", "ok") } else { ("False", "it has not called this server") };
            Object::of(&json!({
                "apiVersion": "v1", "kind": "ComponentStatus", "metadata": {"name": name},
                "conditions": [{"type": "Healthy", "status": status, "message": message}],
            }))
        });
        Some(statuses.collect())
    }
}
