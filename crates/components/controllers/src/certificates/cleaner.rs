//! Deletes the CertificateSigningRequests that nobody needs any more.

use coracle_api::{ObjectKey, Time};
use coracle_client::Requeue;
use coracle_objects::certificate::CertificateSigningRequest;

use crate::cached_client::CachedClient;
use crate::setup::{Setup, WORKERS};

const DECIDED_LIFETIME_SECONDS: i64 = 3600;
const PENDING_LIFETIME_SECONDS: i64 = 24 * 3600;

/// Returns when to delete a request. One that is approved stays until a signer has dealt with it.
fn expiry(request: &CertificateSigningRequest) -> Option<Time> {
    let conditions = &request.status.conditions;
    if conditions.is_empty() {
        return Some(request.metadata.creation_timestamp.plus_seconds(PENDING_LIFETIME_SECONDS));
    }
    let is_issued = !request.status.certificate.is_empty();
    let decisions = conditions.iter().filter(|condition| match condition.r#type.as_str() {
        "Approved" => is_issued,
        other => other == "Denied" || other == "Failed",
    });
    let times = decisions.filter_map(|condition| condition.last_update_time);
    let certificate_expiry = request.certificate_expiry().filter(|_| request.is("Approved"));
    times.map(|time| time.plus_seconds(DECIDED_LIFETIME_SECONDS)).chain(certificate_expiry).min()
}

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let requests = &CachedClient::<CertificateSigningRequest>::new(context);
    let queue = context.queue("certificatesigningrequest-cleaner-controller");
    let _subscription = requests.enqueue_changes(&queue);
    let reconcile = |key: ObjectKey| async move {
        let Some(request) = requests.get(&key).filter(|request| !request.metadata.is_deleting()) else {
            return Ok(Requeue::OnChange);
        };
        // Kubernetes looks once an hour. Deleting a new request at once, because its certificate has expired by a clock
        // that a test has advanced, would take it from a client that is waiting for it.
        let earliest = request.metadata.creation_timestamp.plus_seconds(DECIDED_LIFETIME_SECONDS);
        match expiry(&request).map(|time| time.max(earliest)) {
            Some(time) if time <= context.clock.now() => requests.delete(&request).await.map(|()| Requeue::OnChange),
            later => Ok(later.into()),
        }
    };
    queue.run(WORKERS, reconcile).await;
}
