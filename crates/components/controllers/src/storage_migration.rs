//! The storage version migrator. It writes every object of a resource again, which stores it in the current version.

use coracle_api::{Gate, ObjectKey, Reason, ResourceId, Result, Revision, Status, Version};
use coracle_client::{Context, Patch, RawObject, Requeue, Selection};
use coracle_objects::{Condition, ObjectMeta, Resource, resource};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cached_client::CachedClient;
use crate::discovery::{DEFINITIONS, ServedKind, wait_unless_served};
use crate::setup::{Setup, WORKERS};

/// How long after a migration's creation its resource may still begin to be served.
const DISCOVERY_SECONDS: i64 = 60;

#[derive(Default, Deserialize)]
#[serde(default)]
struct StorageVersionMigration {
    metadata: ObjectMeta,
    spec: Spec,
    status: MigrationStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    resource: GroupResource,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupResource {
    group: String,
    resource: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MigrationStatus {
    conditions: Vec<Condition>,
    /// Objects that were written after this revision need no migration.
    resource_version: String,
}

resource!(StorageVersionMigration, "storagemigration.k8s.io", "v1beta1", "storageversionmigrations");

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    wait_unless_served(context, &StorageVersionMigration::RESOURCE, Gate::StorageVersionMigrator).await;
    let migrations = &CachedClient::<StorageVersionMigration>::new(context);
    let queue = context.queue("storage-version-migrator-controller");
    let _subscription = migrations.enqueue_changes(&queue);
    let reconcile = |key: ObjectKey| async move {
        let Some(migration) = migrations.get(&key) else { return Ok(Requeue::OnChange) };
        let before = &migration.status.conditions;
        if Condition::is_true(before, "Succeeded") || Condition::is_true(before, "Failed") {
            return Ok(Requeue::OnChange);
        }
        let now = context.clock.now();
        let condition = |r#type, status: bool, reason, message: &str| {
            Condition::new(r#type, status, reason, message).with_transition_time(before, now)
        };
        let running = |status| condition("Running", status, "StorageVersionMigrationInProgress", "");
        let failed = |why: &str| condition("Failed", true, "StorageVersionMigrationFailed", why);
        let checkpoint = migration.status.resource_version.parse().map(Revision);
        let status = match (find_resource(context, &migration.spec.resource).await?, checkpoint) {
            (None, _) if now < migration.metadata.creation_timestamp.plus_seconds(DISCOVERY_SECONDS) => {
                return Ok(Requeue::At(now.plus_seconds(1)));
            }
            (None, _) => json!({"conditions": [failed("the resource is not served, or is not stored")]}),
            (Some(_), Err(_)) => {
                json!({"resourceVersion": migration.metadata.resource_version.to_string(), "conditions": [running(true)]})
            }
            (Some(resource), Ok(checkpoint)) => match migrate(context, &resource, checkpoint).await {
                Ok(()) => {
                    let succeeded = condition("Succeeded", true, "StorageVersionMigrationSucceeded", "");
                    json!({"conditions": [running(false), succeeded]})
                }
                Err(error) if is_transient(&error) => return Err(error),
                Err(error) => json!({"conditions": [running(false), failed(&error.to_string())]}),
            },
        };
        migrations.merge_patch_status(&migration, json!({"status": status})).await.map(|_| Requeue::OnChange)
    };
    queue.run(WORKERS, reconcile).await;
}

fn is_transient(error: &Status) -> bool {
    error.is_conflict() || error.code >= 500 || error.reason == Reason::TooManyRequests
}

async fn find_resource(context: &Context, wanted: &GroupResource) -> Result<Option<ResourceId>> {
    let served = context.client.discover().await?.into_iter().map(ServedKind::from);
    let mut stored = served.filter(|kind| kind.is_collectable).map(|kind| kind.resource);
    Ok(stored.find(|resource| resource.group == wanted.group && resource.plural == wanted.resource))
}

async fn migrate(context: &Context, resource: &ResourceId, checkpoint: Revision) -> Result<()> {
    let client = &context.client;
    let name = ObjectKey::cluster(resource.to_string());
    let definition = match client.get(&DEFINITIONS, &name).await {
        Err(error) if error.is_not_found() => None,
        found => Some(found?).filter(|_| context.profile.is_at_least(Version::V1_36)),
    };
    // An object is certainly in the storage version only if it was written after the definition's last change.
    let checkpoint = definition.as_ref().map_or(checkpoint, |definition| checkpoint.max(definition.revision));
    for RawObject { key, revision, .. } in client.list_metadata(resource, Selection::default()).await? {
        if revision <= checkpoint {
            match client.patch(resource, &key, Patch::merge(json!({})).if_revision(revision)).await {
                Err(error) if !error.is_conflict() && !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
    }
    let Some(definition) = definition else { return Ok(()) };
    // If the definition has changed meanwhile, the patch conflicts, and the migration runs again.
    let status = status_after_migration(context, &definition.value()?);
    client.patch(&DEFINITIONS, &name, Patch::merge(status).to_status().if_revision(definition.revision)).await.map(drop)
}

/// Returns the patch which records that all objects of a definition are in its storage version.
fn status_after_migration(context: &Context, definition: &Value) -> Value {
    const MIGRATING: &str = "StorageMigrating";
    let versions = definition["spec"]["versions"].as_array().into_iter().flatten();
    let stored: Vec<_> =
        versions.filter(|version| version["storage"] == true).map(|version| &version["name"]).collect();
    let ended = json!({
        "type": MIGRATING,
        "status": "False",
        "reason": "MigrationSucceeded",
        "message": "All objects are in the storage version",
        "lastTransitionTime": context.clock.now(),
        "observedGeneration": definition["metadata"]["generation"],
    });
    let others = definition["status"]["conditions"].as_array().into_iter().flatten();
    let conditions: Vec<_> = others.filter(|condition| condition["type"] != MIGRATING).chain([&ended]).collect();
    json!({"status": {"storedVersions": stored, "conditions": conditions}})
}
