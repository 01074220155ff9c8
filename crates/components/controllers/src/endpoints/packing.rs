//! Fits endpoints into slices with as few writes as it can, because each write goes to every watcher.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::{Labels, ObjectKey, Result, Time};
use coracle_client::{Context, Index, Subscription, WorkQueue};
use coracle_objects::OwnerReference;
use serde_json::json;

use super::backend::TRIGGER_TIME;
use super::view::{Endpoint, EndpointSlice, Port, uid};
use crate::objects::{Objects, is_namespace_terminating, replacement};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

/// What all the endpoints of one slice share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub(super) address_type: String,
    pub(super) ports: Vec<Port>,
}

/// What a Service's slices should say between them.
#[derive(Default)]
pub(super) struct Wanted {
    pub(super) owner: OwnerReference,
    pub(super) labels: Labels,
    /// `None` leaves a slice its own.
    pub(super) annotations: Option<Labels>,
    /// Noted on each slice that is written, and no reason to write one.
    pub(super) trigger_time: Option<Time>,
    /// A shape without endpoints gets one empty slice.
    pub(super) endpoints: BTreeMap<Shape, Vec<Endpoint>>,
}

/// A slice to be written: over an old one, or as a new one.
struct Draft<'a> {
    old: Option<&'a EndpointSlice>,
    shape: &'a Shape,
    endpoints: Vec<&'a Endpoint>,
}

#[derive(Default)]
struct Plan<'a> {
    write: Vec<Draft<'a>>,
    delete: Vec<&'a EndpointSlice>,
}

fn identity(endpoint: &Endpoint) -> (&[String], &str) {
    (&endpoint.addresses, uid(&endpoint.target_ref))
}

impl Wanted {
    fn owns(&self, slice: &EndpointSlice) -> bool {
        slice.metadata.owner_references.iter().any(|owner| owner.uid == self.owner.uid)
    }

    fn describes(&self, slice: &EndpointSlice) -> bool {
        slice.metadata.labels == self.labels
            && self.annotations.as_ref().is_none_or(|wanted| *wanted == slice.metadata.annotations)
    }

    fn plan<'a>(&'a self, slices: &'a [Arc<EndpointSlice>], capacity: usize) -> Plan<'a> {
        let (mut plan, mut left): (_, Vec<_>) = (Plan::default(), slices.iter().map(|slice| &**slice).collect());
        for (shape, endpoints) in &self.endpoints {
            let fits = |slice: &mut &EndpointSlice| {
                self.owns(slice)
                    && slice.address_type == shape.address_type
                    && slice.ports.as_deref().unwrap_or_default() == shape.ports
            };
            self.pack(shape, endpoints, left.extract_if(.., fits).collect(), capacity, &mut plan);
        }
        plan.delete.extend(left);
        // One update does the work of a deletion and a create.
        for draft in plan.write.iter_mut().filter(|draft| draft.old.is_none()) {
            let spare =
                plan.delete.iter().position(|old| self.owns(old) && old.address_type == draft.shape.address_type);
            draft.old = spare.map(|index| plan.delete.swap_remove(index));
        }
        plan
    }

    fn pack<'a>(
        &self,
        shape: &'a Shape,
        endpoints: &'a [Endpoint],
        slices: Vec<&'a EndpointSlice>,
        capacity: usize,
        plan: &mut Plan<'a>,
    ) {
        let mut unplaced: BTreeMap<_, _> = endpoints.iter().map(|endpoint| (identity(endpoint), endpoint)).collect();
        let (mut changed, mut intact) = (Vec::new(), Vec::new());
        for slice in slices {
            let held = slice.endpoints.as_deref().unwrap_or_default();
            let kept: Vec<_> = held.iter().filter_map(|endpoint| unplaced.remove(&identity(endpoint))).collect();
            let is_placeholder = endpoints.is_empty() && changed.is_empty() && intact.is_empty();
            if kept.is_empty() && !is_placeholder {
                plan.delete.push(slice);
                continue;
            }
            let is_intact = kept.iter().copied().eq(held) && self.describes(slice);
            if is_intact { &mut intact } else { &mut changed }.push(Draft { old: Some(slice), shape, endpoints: kept });
        }
        if endpoints.is_empty() && changed.is_empty() && intact.is_empty() {
            changed.push(Draft { old: None, shape, endpoints: Vec::new() });
        }

        // Slices that are written anyway fill up first. An intact one is touched only if that saves a new one.
        let mut unplaced = unplaced.into_values();
        changed.sort_by_key(|draft| std::cmp::Reverse(draft.endpoints.len()));
        for draft in &mut changed {
            draft.endpoints.extend(unplaced.by_ref().take(capacity.saturating_sub(draft.endpoints.len())));
        }
        for batch in unplaced.collect::<Vec<_>>().chunks(capacity) {
            let has_room = |index: &usize| intact[*index].endpoints.len() + batch.len() <= capacity;
            let fullest = (0..intact.len()).filter(has_room).max_by_key(|index| intact[*index].endpoints.len());
            let mut draft =
                fullest.map_or(Draft { old: None, shape, endpoints: Vec::new() }, |index| intact.remove(index));
            draft.endpoints.extend(batch);
            changed.push(draft);
        }
        plan.write.extend(changed);
    }
}

/// The slices that one controller manages.
pub(super) struct Slices {
    objects: Objects<EndpointSlice>,
    by_service: Index<EndpointSlice>,
    manager: &'static str,
    capacity: usize,
    _wakes: Subscription,
}

fn service_of(slice: &EndpointSlice) -> Option<ObjectKey> {
    Some(ObjectKey::new(&slice.metadata.namespace, slice.metadata.labels.get(SERVICE_NAME)?))
}

fn is_managed_by(slice: &EndpointSlice, manager: &str) -> bool {
    slice.metadata.labels.get(MANAGED_BY).is_some_and(|label| label == manager)
}

impl Slices {
    /// `queue` gets a Service's key whenever one of its slices changes.
    pub(super) fn new(context: &Context, manager: &'static str, capacity: usize, queue: &WorkQueue) -> Self {
        let (objects, queue) = (Objects::<EndpointSlice>::new(context), queue.clone());
        let by_service = objects.index("service", |slice| service_of(slice).iter().map(ToString::to_string).collect());
        let _wakes = objects.on_change(move |before, after| {
            let ours = before.into_iter().chain(after).filter(|slice| is_managed_by(slice, manager));
            ours.filter_map(|slice| service_of(slice)).for_each(|service| queue.add(service));
        });
        Self { objects, by_service, manager, capacity, _wakes }
    }

    pub(super) async fn of(&self, service: &ObjectKey) -> Result<Vec<Arc<EndpointSlice>>> {
        self.objects.settle().await?;
        let mut slices = self.by_service.get(&service.to_string());
        slices.retain(|slice| is_managed_by(slice, self.manager) && !slice.metadata.is_deleting());
        Ok(slices)
    }

    /// Turns `slices` into those that are wanted. Deletions come last, so that no endpoint is missing meanwhile.
    pub(super) async fn write(
        &self,
        service: &ObjectKey,
        slices: &[Arc<EndpointSlice>],
        mut wanted: Wanted,
    ) -> Result<()> {
        wanted.labels.insert(SERVICE_NAME.to_owned(), service.name.clone());
        wanted.labels.insert(MANAGED_BY.to_owned(), self.manager.to_owned());
        let plan = wanted.plan(slices, self.capacity);
        for Draft { old, shape, endpoints } in plan.write {
            let held = old.map(|old| old.metadata.clone()).unwrap_or_default();
            let mut annotations = wanted.annotations.clone().unwrap_or_else(|| held.annotations.clone());
            annotations.remove(TRIGGER_TIME);
            annotations.extend(wanted.trigger_time.map(|time| (TRIGGER_TIME.to_owned(), time.to_string())));
            let mut slice = json!({
                "metadata": {
                    "labels": replacement(&held.labels, &wanted.labels),
                    "annotations": replacement(&held.annotations, &annotations),
                },
                "addressType": shape.address_type,
                "ports": Some(&shape.ports).filter(|ports| !ports.is_empty()),
                "endpoints": Some(endpoints).filter(|endpoints| !endpoints.is_empty()),
            });
            if let Some(old) = old {
                self.objects.amend(old, slice).await?;
                continue;
            }
            slice["metadata"]["generateName"] = format!("{}-", service.name).into();
            slice["metadata"]["ownerReferences"] = json!([wanted.owner]);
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
    use crate::fixture::view;

    fn endpoints(letters: &str) -> Vec<Endpoint> {
        letters.chars().map(|letter| Endpoint { addresses: vec![letter.into()], ..Default::default() }).collect()
    }

    /// Slices hold three endpoints, each a letter, and are named after what they held.
    fn writes(held: &[&str], wanted: &str) -> Vec<String> {
        let slice = |letters: &&str| {
            let metadata = json!({"name": letters, "ownerReferences": [{}]});
            Arc::new(view(json!({"metadata": metadata, "endpoints": endpoints(letters)}), json!({})))
        };
        let slices: Vec<_> = held.iter().map(slice).collect();
        let shape = Shape { address_type: String::new(), ports: Vec::new() };
        let wanted = Wanted { endpoints: [(shape, endpoints(wanted))].into(), ..Default::default() };
        let plan = wanted.plan(&slices, 3);
        let written = plan.write.iter().map(|draft| {
            let letters: String = draft.endpoints.iter().map(|endpoint| endpoint.addresses.concat()).collect();
            format!("{}>{letters}", draft.old.map_or("new", |old| &old.metadata.name))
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
        for (held, wanted, expected) in cases {
            assert_eq!(writes(held, wanted), expected, "{held:?} to {wanted}");
        }
    }
}
