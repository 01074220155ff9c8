//! Distributes endpoints over EndpointSlices with as few writes as possible, because each write is sent to every node.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::{Labels, ObjectKey, Result, Time};
use coracle_client::{Context, Index, Subscription, WorkQueue};
use coracle_objects::OwnerReference;
use serde_json::json;

use super::backend::TRIGGER_TIME;
use super::view::{Endpoint, EndpointSlice, Port, uid};
use crate::cached_client::CachedClient;
use crate::requests::{is_namespace_terminating, map_merge_patch};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

/// The address type and ports that all the endpoints of one slice must share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SliceGroup {
    pub(super) address_type: String,
    pub(super) ports: Vec<Port>,
}

/// What a Service's slices should contain between them.
#[derive(Default)]
pub(super) struct DesiredSlices {
    pub(super) owner: OwnerReference,
    pub(super) labels: Labels,
    /// With `None`, each slice keeps the annotations that it has.
    pub(super) annotations: Option<Labels>,
    /// This is set on each slice that is written, but is no reason to write one.
    pub(super) trigger_time: Option<Time>,
    /// A group without endpoints gets one empty slice.
    pub(super) endpoints: BTreeMap<SliceGroup, Vec<Endpoint>>,
}

/// A slice to write, either as an update of `old` or as a new one.
struct SliceWrite<'a> {
    old: Option<&'a EndpointSlice>,
    group: &'a SliceGroup,
    endpoints: Vec<&'a Endpoint>,
}

#[derive(Default)]
struct Plan<'a> {
    write: Vec<SliceWrite<'a>>,
    delete: Vec<&'a EndpointSlice>,
}

fn identity(endpoint: &Endpoint) -> (&[String], &str) {
    (&endpoint.addresses, uid(&endpoint.target_ref))
}

impl DesiredSlices {
    fn owns(&self, slice: &EndpointSlice) -> bool {
        slice.metadata.owner_references.iter().any(|owner| owner.uid == self.owner.uid)
    }

    fn metadata_matches(&self, slice: &EndpointSlice) -> bool {
        slice.metadata.labels == self.labels
            && self.annotations.as_ref().is_none_or(|desired| *desired == slice.metadata.annotations)
    }

    fn plan<'a>(&'a self, slices: &'a [Arc<EndpointSlice>], capacity: usize) -> Plan<'a> {
        let mut plan = Plan::default();
        let mut left: Vec<_> = slices.iter().map(|slice| &**slice).collect();
        for (group, endpoints) in &self.endpoints {
            let fits = |slice: &mut &EndpointSlice| {
                self.owns(slice)
                    && slice.address_type == group.address_type
                    && slice.ports.as_deref().unwrap_or_default() == group.ports
            };
            self.pack(group, endpoints, left.extract_if(.., fits).collect(), capacity, &mut plan);
        }
        plan.delete.extend(left);
        // A slice that would be deleted is reused for one that would be created, which saves a write.
        for slice_write in plan.write.iter_mut().filter(|slice_write| slice_write.old.is_none()) {
            let spare =
                plan.delete.iter().position(|old| self.owns(old) && old.address_type == slice_write.group.address_type);
            slice_write.old = spare.map(|index| plan.delete.swap_remove(index));
        }
        plan
    }

    fn pack<'a>(
        &self,
        group: &'a SliceGroup,
        endpoints: &'a [Endpoint],
        slices: Vec<&'a EndpointSlice>,
        capacity: usize,
        plan: &mut Plan<'a>,
    ) {
        let mut unplaced: BTreeMap<_, _> = endpoints.iter().map(|endpoint| (identity(endpoint), endpoint)).collect();
        let mut changed = Vec::new();
        let mut unchanged = Vec::new();
        for slice in slices {
            let existing = slice.endpoints.as_deref().unwrap_or_default();
            let kept: Vec<_> = existing.iter().filter_map(|endpoint| unplaced.remove(&identity(endpoint))).collect();
            let is_placeholder = endpoints.is_empty() && changed.is_empty() && unchanged.is_empty();
            if kept.is_empty() && !is_placeholder {
                plan.delete.push(slice);
                continue;
            }
            let is_unchanged = kept.iter().copied().eq(existing) && self.metadata_matches(slice);
            if is_unchanged { &mut unchanged } else { &mut changed }.push(SliceWrite {
                old: Some(slice),
                group,
                endpoints: kept,
            });
        }
        if endpoints.is_empty() && changed.is_empty() && unchanged.is_empty() {
            changed.push(SliceWrite { old: None, group, endpoints: Vec::new() });
        }

        // New endpoints first fill the slices that are written anyway. An unchanged slice is used only if that saves
        // creating one.
        let mut unplaced = unplaced.into_values();
        changed.sort_by_key(|slice_write| std::cmp::Reverse(slice_write.endpoints.len()));
        for slice_write in &mut changed {
            slice_write.endpoints.extend(unplaced.by_ref().take(capacity.saturating_sub(slice_write.endpoints.len())));
        }
        for batch in unplaced.collect::<Vec<_>>().chunks(capacity) {
            let has_room = |index: &usize| unchanged[*index].endpoints.len() + batch.len() <= capacity;
            let fullest = (0..unchanged.len()).filter(has_room).max_by_key(|index| unchanged[*index].endpoints.len());
            let mut slice_write =
                fullest.map_or(SliceWrite { old: None, group, endpoints: Vec::new() }, |index| unchanged.remove(index));
            slice_write.endpoints.extend(batch);
            changed.push(slice_write);
        }
        plan.write.extend(changed);
    }
}

/// Reads and writes the slices that one controller manages.
pub(super) struct SliceReconciler {
    objects: CachedClient<EndpointSlice>,
    by_service: Index<EndpointSlice>,
    manager: &'static str,
    capacity: usize,
    _subscription: Subscription,
}

fn service_of(slice: &EndpointSlice) -> Option<ObjectKey> {
    Some(ObjectKey::new(&slice.metadata.namespace, slice.metadata.labels.get(SERVICE_NAME)?))
}

fn is_managed_by(slice: &EndpointSlice, manager: &str) -> bool {
    slice.metadata.labels.get(MANAGED_BY).is_some_and(|label| label == manager)
}

impl SliceReconciler {
    /// Starts watching the slices. A Service's key is added to `queue` whenever one of its slices changes.
    pub(super) fn new(context: &Context, manager: &'static str, capacity: usize, queue: &WorkQueue) -> Self {
        let objects = CachedClient::<EndpointSlice>::new(context);
        let queue = queue.clone();
        let by_service = objects.index("service", |slice| service_of(slice).iter().map(ToString::to_string).collect());
        let _subscription = objects.on_change(move |before, after| {
            let ours = before.into_iter().chain(after).filter(|slice| is_managed_by(slice, manager));
            ours.filter_map(|slice| service_of(slice)).for_each(|service| queue.add(service));
        });
        Self { objects, by_service, manager, capacity, _subscription }
    }

    pub(super) async fn of(&self, service: &ObjectKey) -> Result<Vec<Arc<EndpointSlice>>> {
        self.objects.wait_for_own_writes().await?;
        let mut slices = self.by_service.get(&service.to_string());
        slices.retain(|slice| is_managed_by(slice, self.manager) && !slice.metadata.is_deleting());
        Ok(slices)
    }

    /// Turns `slices` into the desired ones. Deletions come last, so that no endpoint is missing meanwhile.
    pub(super) async fn write(
        &self,
        service: &ObjectKey,
        slices: &[Arc<EndpointSlice>],
        mut desired: DesiredSlices,
    ) -> Result<()> {
        desired.labels.insert(SERVICE_NAME.to_owned(), service.name.clone());
        desired.labels.insert(MANAGED_BY.to_owned(), self.manager.to_owned());
        let plan = desired.plan(slices, self.capacity);
        for SliceWrite { old, group, endpoints } in plan.write {
            let existing = old.map(|old| old.metadata.clone()).unwrap_or_default();
            let mut annotations = desired.annotations.clone().unwrap_or_else(|| existing.annotations.clone());
            annotations.remove(TRIGGER_TIME);
            annotations.extend(desired.trigger_time.map(|time| (TRIGGER_TIME.to_owned(), time.to_string())));
            let mut slice = json!({
                "metadata": {
                    "labels": map_merge_patch(&existing.labels, &desired.labels),
                    "annotations": map_merge_patch(&existing.annotations, &annotations),
                },
                "addressType": group.address_type,
                "ports": Some(&group.ports).filter(|ports| !ports.is_empty()),
                "endpoints": Some(endpoints).filter(|endpoints| !endpoints.is_empty()),
            });
            if let Some(old) = old {
                self.objects.merge_patch(old, slice).await?;
                continue;
            }
            slice["metadata"]["generateName"] = format!("{}-", service.name).into();
            slice["metadata"]["ownerReferences"] = json!([desired.owner]);
            match self.objects.create(&service.namespace, &slice).await {
                Err(error) if !is_namespace_terminating(&error) => return Err(error),
                _ => {}
            }
        }
        for slice in plan.delete {
            self.objects.delete(slice).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::view;

    fn endpoints(letters: &str) -> Vec<Endpoint> {
        letters.chars().map(|letter| Endpoint { addresses: vec![letter.into()], ..Default::default() }).collect()
    }

    /// Slices hold three endpoints, each a letter, and are named after what they held.
    fn writes(existing: &[&str], desired: &str) -> Vec<String> {
        let slice = |letters: &&str| {
            let metadata = json!({"name": letters, "ownerReferences": [{}]});
            Arc::new(view(json!({"metadata": metadata, "endpoints": endpoints(letters)}), json!({})))
        };
        let slices: Vec<_> = existing.iter().map(slice).collect();
        let group = SliceGroup { address_type: String::new(), ports: Vec::new() };
        let desired = DesiredSlices { endpoints: [(group, endpoints(desired))].into(), ..Default::default() };
        let plan = desired.plan(&slices, 3);
        let written = plan.write.iter().map(|slice_write| {
            let letters: String = slice_write.endpoints.iter().map(|endpoint| endpoint.addresses.concat()).collect();
            format!("{}>{letters}", slice_write.old.map_or("new", |old| &old.metadata.name))
        });
        written.chain(plan.delete.iter().map(|old| format!("{}>gone", old.metadata.name))).collect()
    }

    #[test]
    fn as_few_slices_are_written_as_can_be() {
        let cases: [(&[&str], &str, &[&str]); 10] = [
            (&["ab", "c"], "abc", &[]),
            (&[], "", &["new>"]),
            (&[""], "", &[]),
            (&[""], "a", &[">a"]),
            (&["a", "b"], "", &["a>", "b>gone"]),
            (&[], "abcd", &["new>abc", "new>d"]),
            (&["a", "bc"], "abcd", &["bc>bcd"]),
            (&["ab", "cd"], "abcdef", &["new>ef"]),
            (&["ab", "cd"], "abcef", &["cd>cef"]),
            (&["ab", "b"], "ab", &["b>gone"]),
        ];
        for (existing, desired, expected) in cases {
            assert_eq!(writes(existing, desired), expected, "{existing:?} to {desired}");
        }
    }
}
