//! Deletes each PodCertificateRequest a quarter of an hour after its creation, whether or not it has been answered.

use coracle_api::{Gate, ObjectKey, ResourceId};
use coracle_client::{Propagation, Requeue};

use crate::discovery::wait_unless_served;
use crate::requests::{delete_options, ignore_not_found};
use crate::setup::{Setup, WORKERS};

const REQUESTS: ResourceId = ResourceId::of("certificates.k8s.io", "v1beta1", "podcertificaterequests");
const LIFETIME_SECONDS: i64 = 15 * 60;

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    wait_unless_served(context, &REQUESTS, Gate::PodCertificateRequest).await;
    let requests = &context.informers.metadata(REQUESTS);
    let queue = context.queue("podcertificaterequest-cleaner-controller");
    let added = queue.clone();
    let _subscription =
        requests.on_change(move |_, after| after.into_iter().for_each(|it| added.add(it.metadata.key())));
    let reconcile = |key: ObjectKey| async move {
        let Some(request) = requests.get(&key).filter(|request| !request.metadata.is_deleting()) else {
            return Ok(Requeue::OnChange);
        };
        let expiry = request.metadata.creation_timestamp.plus_seconds(LIFETIME_SECONDS);
        if context.clock.now() < expiry {
            return Ok(Requeue::At(expiry));
        }
        let options = delete_options(&request.metadata, Propagation::Background);
        ignore_not_found(context.client.delete(&REQUESTS, &key, options).await).map(|()| Requeue::OnChange)
    };
    queue.run(WORKERS, reconcile).await;
}
