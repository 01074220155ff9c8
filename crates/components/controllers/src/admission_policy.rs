//! Marks each ValidatingAdmissionPolicy as seen, which clients wait for. Its expressions are not type-checked.

use coracle_client::Requeue;
use coracle_objects::{ObjectMeta, resource};
use serde::Deserialize;
use serde_json::json;

use crate::objects::{Objects, unless_gone};
use crate::{Setup, WORKERS};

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
    let policies = &Objects::<ValidatingAdmissionPolicy>::new(context);
    let queue = context.queue("validatingadmissionpolicy-status");
    let _changes = policies.feed(&queue);
    let reconcile = |key| async move {
        if let Some(policy) = policies.get(&key)
            && policy.status.observed_generation < policy.metadata.generation
        {
            let status = json!({"observedGeneration": policy.metadata.generation, "typeChecking": {}});
            unless_gone(policies.amend_status(&policy, json!({"status": status})).await)?;
        }
        Ok(Requeue::OnChange)
    };
    queue.run(WORKERS, reconcile).await;
}
