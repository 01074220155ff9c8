//! Approves a request for a node's client certificate, if a role lets the requester have one. As in Kubernetes, every
//! other request waits for a person or for another controller.

use std::time::Duration;

use coracle_api::{ObjectKey, ResourceId, Result};
use coracle_client::{Client, Patch, Requeue};
use coracle_objects::certificate::{CertificateSigningRequest, NODE_CLIENT_SIGNER};
use coracle_objects::{Condition, Resource};
use serde_json::json;

use crate::cached_client::CachedClient;
use crate::requests::ignore_not_found;
use crate::setup::{Setup, WORKERS};

const ACCESS_REVIEWS: ResourceId = ResourceId::of("authorization.k8s.io", "v1", "subjectaccessreviews");
/// A role may be bound later. So the server is asked again after the request's age, within these bounds.
const MIN_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1000);

/// Returns the subresources of which `create` on any one gets the request approved.
fn sufficient_permissions(request: &CertificateSigningRequest) -> &'static [&'static str] {
    let is_decided = request.is("Approved") || request.is("Denied") || !request.status.certificate.is_empty();
    if is_decided || request.spec.signer_name != NODE_CLIENT_SIGNER {
        return &[];
    }
    match request.check_signer_rules() {
        Ok(allowed) if allowed.common_name == request.spec.username => &["selfnodeclient", "nodeclient"],
        Ok(_) => &["nodeclient"],
        Err(_) => &[],
    }
}

async fn is_allowed(client: &Client, request: &CertificateSigningRequest, subresource: &str) -> Result<bool> {
    let resource = CertificateSigningRequest::RESOURCE;
    let spec = &request.spec;
    let attributes = json!({
        "verb": "create", "group": resource.group, "version": "*", "resource": resource.plural, "subresource": subresource,
    });
    let spec = json!({
        "user": spec.username, "uid": spec.uid, "groups": spec.groups, "extra": spec.extra, "resourceAttributes": attributes,
    });
    Ok(client.create(&ACCESS_REVIEWS, "", &json!({"spec": spec})).await?.value()?["status"]["allowed"] == true)
}

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let requests = &CachedClient::<CertificateSigningRequest>::new(context);
    let queue = context.queue("certificatesigningrequest-approving-controller");
    let _subscription = requests.enqueue_changes(&queue);
    let reconcile = |key: ObjectKey| async move {
        let Some(request) = requests.get(&key) else { return Ok(Requeue::OnChange) };
        let permissions = sufficient_permissions(&request);
        for permission in permissions {
            if is_allowed(&context.client, &request, permission).await? {
                let message = format!("The requester may create certificatesigningrequests/{permission}");
                let mut conditions = request.status.conditions.clone();
                conditions.push(Condition::new("Approved", true, "AutoApproved", message));
                let patch = Patch::merge(json!({"status": {"conditions": conditions}})).to_subresource("approval");
                ignore_not_found(requests.patch(&request, patch.if_revision(request.metadata.resource_version)).await)?;
                return Ok(Requeue::OnChange);
            }
        }
        let now = context.clock.now();
        let delay = now.since(request.metadata.creation_timestamp).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
        Ok(if permissions.is_empty() { Requeue::OnChange } else { Requeue::Retry(now + delay) })
    };
    queue.run(WORKERS, reconcile).await;
}
