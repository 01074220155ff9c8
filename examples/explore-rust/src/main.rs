//! A kube-rs operator for `coracle explore` to examine. It knows nothing of Coracle.
//!
//! The operator is correct, unless the environment variable `BUG` names a planted bug. This file sets up the client and
//! the watches, and [`reconciler`] does the work.

#![expect(clippy::disallowed_methods, reason = "an operator outside the cluster runs on real time")]

mod bug;
mod children;
mod database;
mod reconciler;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{PersistentVolume, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::controller::Action;
use kube::runtime::reflector::{self, ObjectRef};
use kube::runtime::{Controller, WatchStreamExt, watcher};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::json;

use crate::bug::Bug;
use crate::children::{NAME_LABEL, NAMESPACE_LABEL};
use crate::database::Database;
use crate::reconciler::{OPERATOR_NAME, Reconciler};

const ERROR_BACKOFF: Duration = Duration::from_secs(1);
const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let bug = Bug::from_environment()?;
    let mut config = Config::infer().await?;
    // BUG repeated-write: by default the client sends a request again after a 504, although the first may have
    // committed. A create with `generateName` then makes two objects. The fix is to let the reconcile fail, since the
    // next one looks before it creates.
    config.default_retry = bug == Some(Bug::RepeatedWrite);
    let client = Client::try_from(config)?;
    tokio::spawn(renew_lease(client.clone()));

    let (secret_cache, cache_writer) = reflector::store();
    if bug == Some(Bug::StaleCache) {
        let events = watcher(Api::<Secret>::all(client.clone()), watcher::Config::default().labels(NAME_LABEL));
        tokio::spawn(events.default_backoff().reflect(cache_writer).for_each(async |_| {}));
        secret_cache.wait_until_ready().await?;
    }
    let reconciler = Arc::new(Reconciler::new(client.clone(), bug, secret_cache));
    if bug == Some(Bug::MissedStep) {
        tokio::spawn(delete_volumes_on_delete_events(client.clone(), reconciler.clone()));
    }

    controller(&client, bug)
        .run(
            async |database, reconciler: Arc<Reconciler>| {
                reconciler.reconcile(database).await.map(|()| Action::await_change())
            },
            |database, error, _| {
                eprintln!("cannot reconcile {}: {error}", database.name_any());
                Action::requeue(ERROR_BACKOFF)
            },
            reconciler,
        )
        .for_each(async |outcome| {
            if let Err(kube::runtime::controller::Error::QueueError(error)) = outcome {
                eprintln!("cannot watch: {error}");
            }
        })
        .await;
    Ok(())
}

/// Returns a controller that reconciles a Database whenever it or one of its children changes.
fn controller(client: &Client, bug: Option<Bug>) -> Controller<Database> {
    // Like client-go's informers, the watchers list with `resourceVersion=0`, which allows an old answer.
    // kube-rs leaves that parameter out of a list that has a page size.
    let all = watcher::Config { page_size: None, ..watcher::Config::default().any_semantic() };
    let labelled = all.clone().labels(NAME_LABEL);
    let mut controller = Controller::new(Api::<Database>::all(client.clone()), all);
    for resource in children::owned_kinds() {
        if bug == Some(Bug::UnwatchedChild) && resource.kind == "ConfigMap" {
            // BUG unwatched-child: nothing starts a reconcile when the ConfigMap is deleted. The fix is to watch every
            // kind that the operator creates.
            continue;
        }
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        controller = controller.owns_with(api, resource, labelled.clone());
    }
    let resource = ApiResource::erase::<PersistentVolume>(&());
    let volumes = Api::<DynamicObject>::all_with(client.clone(), &resource);
    controller.watches_with(volumes, resource, labelled, |volume| {
        let labels = volume.labels();
        Some(ObjectRef::new(labels.get(NAME_LABEL)?).within(labels.get(NAMESPACE_LABEL)?))
    })
}

/// Stands in for the finalizer under [`Bug::MissedStep`]. It never hears of a deletion while the operator is down.
async fn delete_volumes_on_delete_events(client: Client, reconciler: Arc<Reconciler>) {
    let mut events = watcher(Api::<Database>::all(client), watcher::Config::default()).default_backoff().boxed();
    while let Some(event) = events.next().await {
        if let Ok(watcher::Event::Delete(database)) = event {
            while let Err(error) = reconciler.delete(&children::backup_volume(&database)).await {
                eprintln!("cannot delete the backup volume: {error}");
                tokio::time::sleep(ERROR_BACKOFF).await;
            }
        }
    }
}

/// Renews a Lease to show that the operator is alive. It elects no leader, so run only one copy of the operator.
async fn renew_lease(client: Client) {
    let leases = Api::<Lease>::default_namespaced(client);
    let holder = format!("{OPERATOR_NAME}-{}", std::process::id());
    loop {
        let spec =
            json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": MicroTime(Timestamp::now())});
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": OPERATOR_NAME},
            "spec": spec,
        }));
        if let Err(error) = leases.patch(OPERATOR_NAME, &PatchParams::apply(OPERATOR_NAME).force(), &lease).await {
            eprintln!("cannot renew the Lease: {error}");
        }
        tokio::time::sleep(LEASE_RENEWAL_INTERVAL).await;
    }
}
