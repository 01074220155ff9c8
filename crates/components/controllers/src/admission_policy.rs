//! Type-checks each new generation of a ValidatingAdmissionPolicy, and writes the warnings to its status.

mod kinds;
mod schemas;
mod type_checking;

use coracle_api::{ObjectKey, Profile, Result};
use coracle_client::Requeue;
use coracle_objects::{ObjectMeta, resource};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cached_client::CachedClient;
use crate::discovery::ServedKind;
use crate::requests::ignore_not_found;
use crate::setup::{Setup, WORKERS};

#[derive(Default, Deserialize)]
#[serde(default)]
struct ValidatingAdmissionPolicy {
    metadata: ObjectMeta,
    spec: coracle_json::Value,
    status: coracle_json::Value,
}

resource!(ValidatingAdmissionPolicy, "admissionregistration.k8s.io", "v1", "validatingadmissionpolicies");

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let policies = CachedClient::new(context);
    let queue = context.queue("validatingadmissionpolicy-status");
    let _subscription = policies.enqueue_changes(&queue);
    queue.run(WORKERS, |key| reconcile(&policies, context.profile, key)).await;
}

async fn reconcile(
    policies: &CachedClient<ValidatingAdmissionPolicy>,
    profile: Profile,
    key: ObjectKey,
) -> Result<Requeue> {
    let Some(policy) = policies.get(&key) else { return Ok(Requeue::OnChange) };
    let generation = policy.metadata.generation;
    if policy.status["observedGeneration"].as_i64().unwrap_or_default() >= generation {
        return Ok(Requeue::OnChange);
    }
    let client = &policies.client;
    let served: Vec<ServedKind> = client.discover().await?.into_iter().map(ServedKind::from).collect();
    let mut objects = Vec::new();
    for kind in kinds::matched(&policy.spec, &served) {
        objects.extend(schemas::shape_of(client, profile, kind).await?.map(|shape| (kind, shape)));
    }
    let params = match kinds::parameter(&policy.spec, &served) {
        Some(kind) => schemas::shape_of(client, profile, kind).await?,
        None => None,
    };
    let warnings = type_checking::warnings(&policy.spec, &objects, params.as_ref());
    // Kubernetes applies the status, and an apply that removes the last warning removes `typeChecking` with it.
    let is_mended = warnings.is_empty() && !policy.status["typeChecking"]["expressionWarnings"].is_null();
    let type_checking = if is_mended { Value::Null } else { json!({"expressionWarnings": warnings}) };
    let status = json!({"status": {"observedGeneration": generation, "typeChecking": type_checking}});
    ignore_not_found(policies.merge_patch_status(&policy, status).await).map(|()| Requeue::OnChange)
}
