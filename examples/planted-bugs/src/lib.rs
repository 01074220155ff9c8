//! A kube-rs controller with three bugs that can each be switched on. None of them shows in a plain test.
//!
//! Each [`Tenant`] gets one Secret, and an account in a billing system outside the cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, Patch};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, CustomResource, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// A bug that [`run`] can be told to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// Gives the Secret a generated name, and assumes that a create which returned an error stored nothing.
    DuplicateChild,
    /// Counts each reconcile in the status, and that write triggers the next reconcile.
    HotLoop,
    /// Closes an account only when it sees the deletion, and not when a new list lacks the tenant.
    MissedDeletion,
}

#[derive(Clone, Debug, Default, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "examples.coracle.dev", version = "v1", kind = "Tenant", namespaced, status = "TenantStatus")]
pub struct TenantSpec {
    pub plan: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct TenantStatus {
    pub secret: String,
    pub syncs: i64,
}

/// The billing system: the names of the tenants that have an account.
pub type Accounts = watch::Sender<BTreeSet<String>>;

/// Reconciles the tenants of the client's namespace until the future is dropped.
pub async fn run(client: Client, accounts: Accounts, bug: Option<Bug>) {
    let mut events = watcher(Api::<Tenant>::default_namespaced(client.clone()), watcher::Config::default()).boxed();
    let mut listed = BTreeSet::new();
    let mut pause = tokio::time::interval(RETRY_PAUSE);
    pause.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::InitApply(tenant) | Event::Apply(tenant)) => {
                let name = tenant.name_any();
                while reconcile(&client, &name, bug).await.is_err() {
                    pause.tick().await;
                }
                listed.insert(name.clone());
                accounts.send_if_modified(|open| open.insert(name));
            }
            Ok(Event::Delete(tenant)) => {
                accounts.send_if_modified(|open| open.remove(&tenant.name_any()));
            }
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitDone) if bug == Some(Bug::MissedDeletion) => {}
            Ok(Event::InitDone) => accounts.send_modify(|open| open.retain(|name| listed.contains(name))),
            Err(_) => {
                pause.tick().await;
            }
        }
    }
}

async fn reconcile(client: &Client, name: &str, bug: Option<Bug>) -> kube::Result<()> {
    let tenants = Api::<Tenant>::default_namespaced(client.clone());
    let Some(tenant) = tenants.get_opt(name).await? else { return Ok(()) };
    let status = match &tenant.status {
        None => TenantStatus { secret: create_secret(client, &tenant, bug).await?, syncs: 1 },
        Some(status) if bug == Some(Bug::HotLoop) => TenantStatus { syncs: status.syncs + 1, ..status.clone() },
        Some(_) => return Ok(()),
    };
    tenants.patch_status(name, &Default::default(), &Patch::Merge(json!({"status": status}))).await.map(drop)
}

/// Creates the tenant's Secret, and returns its name.
async fn create_secret(client: &Client, tenant: &Tenant, bug: Option<Bug>) -> kube::Result<String> {
    let name = format!("{}-key", tenant.name_any());
    let mut metadata = match bug {
        Some(Bug::DuplicateChild) => ObjectMeta { generate_name: Some(name.clone()), ..Default::default() },
        _ => ObjectMeta { name: Some(name.clone()), ..Default::default() },
    };
    metadata.owner_references = tenant.controller_owner_ref(&()).map(|owner| vec![owner]);
    let secret = Secret { metadata, ..Default::default() };
    match Api::default_namespaced(client.clone()).create(&Default::default(), &secret).await {
        Ok(created) => Ok(created.name_any()),
        Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => Ok(name),
        Err(error) => Err(error),
    }
}
