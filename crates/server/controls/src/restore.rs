//! Loading objects as they were: all are checked, and then all are stored in one commit.

mod arrivals;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Result, Status, Time};
use coracle_json::Value;
use coracle_registry::Registry;
use coracle_registry::catalog::{Kinds, ResourceInfo};
use coracle_registry::object::Metadata;
use coracle_registry::resources::NODES;
use coracle_registry::storage::CommitGuard;
use coracle_registry::verbs::StagedImport;
use coracle_store::{Parent, Write};

use self::arrivals::{Arrival, arrivals};
use crate::controls::Controls;
use crate::snapshot;

const MAX_WARNINGS: usize = 100;
/// Longer than this, and a definition's names are another's.
const DEFINITION_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the warnings.
pub(crate) async fn restore(registry: &Registry, controls: &Controls, document: &[u8]) -> Result<Vec<String>> {
    let snapshot::Contents { objects, later_time } = snapshot::read(document, registry.clock().now())?;
    let mut warnings = Vec::new();
    if let Some(time) = later_time {
        // The clock cannot go back, so only a file that passes the checks may move it.
        stage(registry, arrivals(registry, objects.clone())?.0, &mut Vec::new()).await?;
        jump_clock(registry, controls, time).await.map_err(|error| Status::internal(format_args!("{error:#}")))?;
        warnings.push(format!("the clock has moved ahead to {time}, which the snapshot's cluster had reached"));
    }
    let (arrivals, defined) = arrivals(registry, objects)?;
    let hold = controls.loading.hold().await;
    let (writes, guards) = stage(registry, arrivals, &mut warnings).await?;
    let skipped = registry.storage().overwrite_together(writes).await?;
    warnings.extend(skipped.iter().map(|error| format!("not stored: {error}")));
    drop(guards);

    let all_served = registry.catalog().until(|kinds| defined.iter().all(|served| is_served(kinds, served)));
    if tokio::time::timeout(DEFINITION_TIMEOUT, all_served).await.is_err() {
        warnings.insert(0, "a CustomResourceDefinition is stored but not served: see its status".to_owned());
    }
    hold.release_once_seen().await;
    if warnings.len() > MAX_WARNINGS {
        let more = warnings.drain(MAX_WARNINGS..).count();
        warnings.push(format!("and {more} more warnings"));
    }
    Ok(warnings)
}

async fn jump_clock(registry: &Registry, controls: &Controls, time: Time) -> anyhow::Result<()> {
    let clock = registry.clock();
    match controls.jump_clock.get() {
        Some(jump) => jump(time).await,
        None => {
            coracle_registry::storage::clock::jump_to(registry.storage(), clock, clock.offset_at(time)).await.map(drop)
        }
    }
}

/// Checks every object. Returns each write with its parents, and what must be kept until they are committed.
async fn stage(
    registry: &Registry,
    mut arrivals: Vec<Arrival>,
    warnings: &mut Vec<String>,
) -> Result<(Vec<(Write, Vec<Parent>)>, Vec<Box<dyn CommitGuard>>)> {
    merge_with_existing(registry, &mut arrivals, warnings)?;
    warn_of_missing_owners(registry, &arrivals, warnings);
    let in_file: HashSet<_> =
        arrivals.iter().map(|it| (it.request.served.collection.clone(), it.object.key())).collect();
    let mut writes = Vec::new();
    let mut guards = Vec::new();
    for Arrival { request, object, label, is_new } in arrivals {
        let refuse = |error| arrivals::refusal(&label, &error);
        let parents =
            registry.storage().parent_keys(&request.served, &request.key.namespace).filter(|it| !in_file.contains(it));
        let parents: Vec<Parent> =
            parents.map(|key| registry.storage().parent(key)).collect::<Result<_>>().map_err(refuse)?;
        if let Some(Parent { collection, record }) = parents.iter().find(|parent| parent.record.summary.is_deleting) {
            return Err(refuse(Status::bad_request(format_args!("{collection}/{} is being deleted", record.key))));
        }
        let StagedImport { write, guard } = registry.stage_import(&request, object, is_new).await.map_err(refuse)?;
        writes.push((write, parents));
        guards.extend(guard);
        warnings.extend(request.take_warnings().iter().map(|warning| format!("{label}: {warning}")));
    }
    Ok((writes, guards))
}

fn is_served(kinds: &Kinds, wanted: &Arc<ResourceInfo>) -> bool {
    let now = kinds.find(&wanted.kind.resource).and_then(|served| served.definition.as_ref());
    now.map(|definition| definition.spec()) == wanted.definition.as_ref().map(|definition| definition.spec())
}

/// An object that is here already keeps its uid, and whatever referred to its arriving twin refers to it instead.
fn merge_with_existing(registry: &Registry, arrivals: &mut Vec<Arrival>, warnings: &mut Vec<String>) -> Result<()> {
    let mut uids = HashMap::new();
    for mut arrival in std::mem::take(arrivals) {
        let (collection, key) = (&arrival.request.served.collection, arrival.object.key());
        let is_node = *arrival.request.resource() == NODES;
        match registry.reader().get_value(collection, &key)? {
            Some(resident) => {
                if resident.uid() != arrival.object.uid() {
                    uids.insert(arrival.object.uid().to_owned(), resident.uid().to_owned());
                }
                let is_default_rbac = resident.labels().contains_key(snapshot::DEFAULT_RBAC_LABEL);
                if snapshot::is_made_by_each_cluster(collection, &key, is_default_rbac) {
                    continue;
                }
                if is_node {
                    (arrival.object, arrival.is_new) = (merge_node_settings(resident, &arrival.object), false);
                }
            }
            None if is_node => warnings.push(format!("{}: no agent runs this node", arrival.label)),
            None => {}
        }
        arrivals.push(arrival);
    }
    arrivals.iter_mut().for_each(|arrival| replace_uids(&mut arrival.object, "", &uids));
    Ok(())
}

/// A node's status and subnet belong to the machine that runs here. It takes only what people set.
fn merge_node_settings(mut node: Value, model: &Value) -> Value {
    for (part, field) in
        [("metadata", "labels"), ("metadata", "annotations"), ("spec", "taints"), ("spec", "unschedulable")]
    {
        match (&model[part][field], node[part].as_object_mut()) {
            (Value::Null, Some(fields)) => drop(fields.remove(field)),
            (value, Some(fields)) => fields.insert(field, value.clone()),
            (_, None) => {}
        }
    }
    node
}

/// Wherever it stands: an owner, a volume's claim, an event's subject, a Job's selector.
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

fn warn_of_missing_owners(registry: &Registry, arrivals: &[Arrival], warnings: &mut Vec<String>) {
    let kinds = registry.catalog().snapshot();
    let residents = kinds.all().flat_map(|served| registry.reader().all(&served.collection, None));
    let mut uids: HashSet<String> = residents.map(|record| record.summary.uid.clone()).collect();
    uids.extend(arrivals.iter().map(|arrival| arrival.object.uid().to_owned()));
    for Arrival { object, label, .. } in arrivals {
        let is_missing = |owner: &&Value| !uids.contains(owner["uid"].as_str().unwrap_or_default());
        for owner in object.meta("ownerReferences").items().iter().filter(is_missing) {
            let (kind, name) = (owner["kind"].as_str().unwrap_or_default(), &owner["name"]);
            warnings.push(format!("{label}: its owner {kind} {name} is missing, so it may be collected as garbage"));
        }
    }
}
