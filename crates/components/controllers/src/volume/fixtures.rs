//! Builds claims and volumes for unit tests.

use std::sync::Arc;

use coracle_objects::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};

use crate::fixtures::view;

/// Returns the claim `ns/c`, which asks for 2 GiB.
pub(super) fn claim(changes: Value) -> PersistentVolumeClaim {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}});
    view(json!({"metadata": {"namespace": "ns", "name": "c", "uid": "u"}, "spec": spec}), changes)
}

/// Returns a volume that is available, and matches [`claim`] exactly.
pub(super) fn volume(name: &str, changes: Value) -> Arc<PersistentVolume> {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}});
    Arc::new(view(json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Available"}}), changes))
}

pub(super) fn naming(claim: &str, uid: &str) -> Value {
    json!({"spec": {"claimRef": {"namespace": "ns", "name": claim, "uid": uid}}})
}
