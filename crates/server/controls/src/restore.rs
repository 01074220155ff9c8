//! Restores a snapshot. Every object is validated first, and then all are stored in one commit.

mod decode;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{ObjectKey, Result, Status, Time};
use coracle_json::Value;
use coracle_objects::Resource;
use coracle_objects::network::ServiceCIDR;
use coracle_registry::Registry;
use coracle_registry::catalog::{Kinds, ResourceInfo};
use coracle_registry::object::Metadata;
use coracle_registry::resources::NODES;
use coracle_registry::storage::CommitGuard;
use coracle_registry::verbs::StagedImport;
use coracle_store::{Parent, Write};

use self::decode::{DecodedObjects, ImportedObject, decode_objects};
use crate::controls::Controls;
use crate::snapshot;

const MAX_WARNINGS: usize = 100;
/// How long a restore waits for its CRDs to be served. A CRD whose names conflict with another's is never served.
const DEFINITION_TIMEOUT: Duration = Duration::from_secs(5);

/// Stores the objects of `document`, and returns warnings for the user. If any object is invalid, none is stored.
pub(crate) async fn restore(registry: &Registry, controls: &Controls, document: &[u8]) -> Result<Vec<String>> {
    let snapshot::Contents { objects, later_time } =
        snapshot::read(document, registry.clock().now(), registry.profile().version())?;
    let mut warnings = Vec::new();
    if let Some(time) = later_time {
        // The clock cannot go back, so only a file that passes the checks may move it.
        stage(registry, decode_objects(registry, objects.clone())?.objects, &mut Vec::new()).await?;
        jump_clock(registry, controls, time).await.map_err(|error| Status::internal(format_args!("{error:#}")))?;
        warnings.push(format!("the clock has moved ahead to {time}, which the snapshot's cluster had reached"));
    }
    let DecodedObjects { objects, defined_kinds } = decode_objects(registry, objects)?;
    let restore_guard = controls.restore_barrier.begin().await;
    let (writes, guards) = stage(registry, objects, &mut warnings).await?;
    let skipped = registry.storage().overwrite_together(writes).await?;
    warnings.extend(skipped.iter().map(|error| format!("not stored: {error}")));
    drop(guards);

    let all_served = registry.catalog().until(|kinds| defined_kinds.iter().all(|served| is_served(kinds, served)));
    if tokio::time::timeout(DEFINITION_TIMEOUT, all_served).await.is_err() {
        warnings.insert(0, "a CustomResourceDefinition is stored but not served: see its status".to_owned());
    }
    restore_guard.release_after_delivery().await;
    if warnings.len() > MAX_WARNINGS {
        let more = warnings.drain(MAX_WARNINGS..).count();
        warnings.push(format!("and {more} more warnings"));
    }
    Ok(warnings)
}

/// Moves the cluster's clock ahead to `time`.
async fn jump_clock(registry: &Registry, controls: &Controls, time: Time) -> anyhow::Result<()> {
    let clock = registry.clock();
    match controls.jump_clock.get() {
        Some(jump) => jump(time).await,
        None => {
            coracle_registry::storage::clock::jump_to(registry.storage(), clock, clock.offset_at(time)).await.map(drop)
        }
    }
}

/// Validates every object. Returns each write with the stored parents that it depends on, such as its namespace, and
/// the guards that the caller must keep until the writes are committed.
async fn stage(
    registry: &Registry,
    mut objects: Vec<ImportedObject>,
    warnings: &mut Vec<String>,
) -> Result<(Vec<(Write, Vec<Parent>)>, Vec<Box<dyn CommitGuard>>)> {
    merge_with_existing(registry, &mut objects, warnings)?;
    warn_of_missing_owners(registry, &objects, warnings);
    // A Service keeps its address only if the range is known by the time that it is staged.
    objects.sort_by_key(|imported| *imported.request.resource() != ServiceCIDR::RESOURCE);
    let in_file: HashSet<_> =
        objects.iter().map(|it| (it.request.served.collection.clone(), it.object.key())).collect();
    let mut writes = Vec::new();
    let mut guards = Vec::new();
    for ImportedObject { request, object, label, is_new } in objects {
        let labelled = |error| decode::labelled_error(&label, &error);
        let parents =
            registry.storage().parent_keys(&request.served, &request.key.namespace).filter(|it| !in_file.contains(it));
        let parents: Vec<Parent> =
            parents.map(|key| registry.storage().parent(key)).collect::<Result<_>>().map_err(labelled)?;
        if let Some(Parent { collection, record }) = parents.iter().find(|parent| parent.record.summary.is_deleting) {
            return Err(labelled(Status::bad_request(format_args!("{collection}/{} is being deleted", record.key))));
        }
        let StagedImport { write, guard } = registry.stage_import(&request, object, is_new).await.map_err(labelled)?;
        writes.push((write, parents));
        guards.extend(guard);
        warnings.extend(request.take_warnings().iter().map(|warning| format!("{label}: {warning}")));
    }
    Ok((writes, guards))
}

/// Returns whether the catalog serves a custom kind with the spec that its restored CRD has.
fn is_served(kinds: &Kinds, expected: &Arc<ResourceInfo>) -> bool {
    let current = kinds.find(&expected.kind.resource).and_then(|served| served.definition.as_ref());
    current.map(|definition| definition.spec()) == expected.definition.as_ref().map(|definition| definition.spec())
}

/// Reconciles the imported objects with stored objects of the same name.
///
/// A stored object keeps its uid, so references to the imported object's uid are rewritten to the stored one. Objects
/// that each cluster makes for itself are not replaced.
fn merge_with_existing(
    registry: &Registry,
    objects: &mut Vec<ImportedObject>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let mut uids = HashMap::new();
    for mut imported in std::mem::take(objects) {
        let collection = &imported.request.served.collection;
        let key = imported.object.key();
        let is_node = *imported.request.resource() == NODES;
        match registry.reader().get_value(collection, &key)? {
            Some(existing) => {
                if existing.uid() != imported.object.uid() {
                    uids.insert(imported.object.uid().to_owned(), existing.uid().to_owned());
                }
                if snapshot::is_made_by_each_cluster(collection, &key, &existing.labels()) {
                    continue;
                }
                if is_node {
                    imported.object = merge_node_settings(existing, &imported.object);
                    imported.is_new = false;
                }
            }
            None if is_node => warnings.push(format!("{}: no agent runs this node", imported.label)),
            None => {}
        }
        objects.push(imported);
    }
    objects.iter_mut().for_each(|imported| replace_uids(&mut imported.object, "", &uids));
    Ok(())
}

/// Copies the fields that users set from an imported node to the stored one. The status and the pod CIDR stay, because
/// they describe the machine that runs the node in this cluster.
fn merge_node_settings(mut node: Value, imported: &Value) -> Value {
    for (part, field) in
        [("metadata", "labels"), ("metadata", "annotations"), ("spec", "taints"), ("spec", "unschedulable")]
    {
        match (&imported[part][field], node[part].as_object_mut()) {
            (Value::Null, Some(fields)) => drop(fields.remove(field)),
            (value, Some(fields)) => fields.insert(field, value.clone()),
            (_, None) => {}
        }
    }
    node
}

/// Replaces each key of `uids` with its value anywhere in `value`, such as in an owner reference, a volume's
/// `claimRef`, an event's `involvedObject` or a Job's selector.
///
/// A hand-written uid such as `1` may equal any other text, so it is replaced only in a field that is named for a uid.
fn replace_uids(value: &mut Value, field: &str, uids: &HashMap<String, String>) {
    match value {
        Value::String(text) => {
            let is_uid = || field.ends_with("uid") || uuid::Uuid::try_parse(text).is_ok();
            if let Some(uid) = uids.get(text.as_str()).filter(|_| is_uid()) {
                *text = uid.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| replace_uids(item, field, uids)),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| replace_uids(value, name.as_str(), uids)),
        _ => {}
    }
}

/// Warns of each owner that is neither stored nor imported, because the garbage collector will delete its dependents.
fn warn_of_missing_owners(registry: &Registry, objects: &[ImportedObject], warnings: &mut Vec<String>) {
    let kinds = registry.catalog().snapshot();
    let imported_uids: HashSet<&str> = objects.iter().map(|imported| imported.object.uid()).collect();
    let exists = |owner: &Value, namespace: &str| {
        let [kind, name, uid] = ["kind", "name", "uid"].map(|field| owner[field].as_str().unwrap_or_default());
        let is_stored_in = |served: &Arc<ResourceInfo>| {
            let key = ObjectKey::new(if served.kind.namespaced { namespace } else { "" }, name);
            registry.reader().get(&served.collection, &key).is_some_and(|record| record.summary.uid == uid)
        };
        imported_uids.contains(uid) || kinds.all().filter(|served| served.kind.name == kind).any(is_stored_in)
    };
    for ImportedObject { request, object, label, .. } in objects {
        let is_missing = |owner: &&Value| !exists(owner, &request.key.namespace);
        for owner in object.meta("ownerReferences").items().iter().filter(is_missing) {
            let kind = owner["kind"].as_str().unwrap_or_default();
            let name = &owner["name"];
            warnings.push(format!("{label}: its owner {kind} {name} is missing, so it may be collected as garbage"));
        }
    }
}
