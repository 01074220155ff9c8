//! Sets `status.observedGeneration` on each ValidatingAdmissionPolicy, because clients wait for it. The policy's
//! expressions are not type-checked.

use coracle_client::Requeue;
use coracle_objects::{ObjectMeta, resource};
use serde::Deserialize;
use serde_json::json;

use crate::cached_client::CachedClient;
use crate::requests::ignore_not_found;
use crate::setup::{Setup, WORKERS};

#[derive(Default, Deserialize)]
#[serde(default)]
struct ValidatingAdmissionPolicy {
    metadata: ObjectMeta,
    status: PolicyStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicyStatus {
    observed_generation: i64,
}

resource!(ValidatingAdmissionPolicy, "admissionregistration.k8s.io", "v1", "validatingadmissionpolicies");

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let policies = &CachedClient::<ValidatingAdmissionPolicy>::new(context);
    let queue = context.queue("validatingadmissionpolicy-status");
    let _subscription = policies.enqueue_changes(&queue);
    let reconcile = |key| async move {
        if let Some(policy) = policies.get(&key)
            && policy.status.observed_generation < policy.metadata.generation
        {
            let status = json!({"observedGeneration": policy.metadata.generation, "typeChecking": {}});
            ignore_not_found(policies.merge_patch_status(&policy, json!({"status": status})).await)?;
        }
        Ok(Requeue::OnChange)
    };
    queue.run(WORKERS, reconcile).await;
}
