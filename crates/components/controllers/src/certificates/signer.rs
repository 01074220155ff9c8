//! Gives each approved request to a built-in signer its certificate, or the condition `Failed`. The API server has the
//! key, and makes the certificate.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::ObjectKey;
use coracle_client::Requeue;
use coracle_objects::Condition;
use coracle_objects::certificate::CertificateSigningRequest;
use serde_json::json;

use crate::cached_client::CachedClient;
use crate::requests::ignore_not_found;
use crate::setup::{Setup, WORKERS};

pub(crate) async fn run(Setup { context, cluster_signing_duration, .. }: &Setup) {
    let requests = &CachedClient::<CertificateSigningRequest>::new(context);
    let queue = context.queue("certificatesigningrequest-signing-controller");
    let _subscription = requests.enqueue_changes(&queue);
    let reconcile = |key: ObjectKey| async move {
        let Some(request) = requests.get(&key).filter(|request| request.awaits_built_in_signer()) else {
            return Ok(Requeue::OnChange);
        };
        let status = if let Err(broken_rule) = request.check_signer_rules() {
            let mut conditions = request.status.conditions.clone();
            conditions.push(Condition::new("Failed", true, "SignerValidationFailure", broken_rule));
            json!({"conditions": conditions})
        } else {
            let certificate = context.client.sign_certificate(&key.name, cluster_signing_duration.as_secs()).await?;
            json!({"certificate": BASE64_STANDARD.encode(certificate)})
        };
        ignore_not_found(requests.merge_patch_status(&request, json!({"status": status})).await)?;
        Ok(Requeue::OnChange)
    };
    queue.run(WORKERS, reconcile).await;
}
