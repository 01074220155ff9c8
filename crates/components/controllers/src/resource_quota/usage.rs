//! What one resource's objects add to a quota's `status.used`, updated one object at a time.

use std::collections::BTreeMap;

use coracle_api::{Time, Timers};
use coracle_objects::ResourceList;
use coracle_quota::{CountedObject, ResourceQuota};

pub(super) struct ResourceUsage {
    resource: String,
    total: ResourceList,
    /// What each object adds.
    by_name: BTreeMap<String, ResourceList>,
    /// When objects will stop counting.
    expiries: Timers<String>,
}

impl ResourceUsage {
    pub(super) fn new(quota: &ResourceQuota, resource: &str, now: Time) -> Self {
        let total = quota.calculate_usage(resource, &[], now);
        Self { resource: resource.to_owned(), total, by_name: BTreeMap::new(), expiries: Timers::default() }
    }

    /// Adds, replaces or removes the object of this name.
    pub(super) fn set(&mut self, quota: &ResourceQuota, name: &str, object: Option<CountedObject>, now: Time) {
        if let Some(usage) = self.by_name.remove(name) {
            self.total
                .iter_mut()
                .for_each(|(entry, total)| *total = *total - usage.get(entry).copied().unwrap_or_default());
            self.expiries.clear(name);
        }
        if let Some(object) = object {
            if let Some(expiry) = object.stops_counting_at().filter(|time| *time > now) {
                self.expiries.set(name.to_owned(), expiry);
            }
            let usage = quota.calculate_usage(&self.resource, &[object], now);
            self.total.iter_mut().for_each(|(entry, total)| *total += usage.get(entry).copied().unwrap_or_default());
            self.by_name.insert(name.to_owned(), usage);
        }
    }

    /// Returns the sums. Each has the notation of the first object that adds to it, and not of one that has gone: `500M`
    /// and `1Gi` leave `1Gi`, not `1073741824`, once the first is deleted.
    pub(super) fn total(&self) -> ResourceList {
        let mut totals = self.total.clone();
        for (entry, total) in totals.iter_mut().filter(|(_, total)| !total.is_zero()) {
            let mut amounts = self.by_name.values().filter_map(|usage| usage.get(entry).copied());
            if let Some(first) = amounts.find(|amount| !amount.is_zero()) {
                *total = first + (*total - first);
            }
        }
        totals
    }

    /// Returns the objects that have stopped counting since they were set.
    pub(super) fn expired(&self, now: Time) -> Vec<String> {
        self.expiries.due(now).cloned().collect()
    }

    pub(super) fn next_expiry(&self) -> Option<Time> {
        self.expiries.next()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, pod, view};

    #[test]
    fn a_deleted_object_does_not_decide_the_notation() {
        let quota: ResourceQuota = view(json!({"spec": {"hard": {"memory": "9Gi"}}}), json!({}));
        let mut usage = ResourceUsage::new(&quota, "pods", at(0));
        for (name, memory) in [("a", "500M"), ("b", "1Gi")] {
            let spec = json!({"spec": {"containers": [{"resources": {"requests": {"memory": memory}}}]}});
            usage.set(&quota, name, Some(CountedObject::Pod(pod(name).with(spec).build())), at(0));
        }
        usage.set(&quota, "a", None, at(0));
        assert_eq!(json!(usage.total()), json!({"memory": "1Gi"}));
    }

    #[test]
    fn after_any_changes_the_total_is_that_of_all_objects() {
        let quota: ResourceQuota = view(json!({"spec": {"hard": {"pods": "9", "cpu": "9"}}}), json!({}));
        let mut random = fastrand::Rng::with_seed(1);
        let mut usage = ResourceUsage::new(&quota, "pods", at(0));
        let mut objects = HashMap::new();
        for second in 0..500 {
            let name = random.u8(..8).to_string();
            let requests = json!({"requests": {"cpu": format!("{}m", random.u16(..))}});
            let running = pod(&name).with(json!({"spec": {"containers": [{"resources": requests}]}}));
            let stuck = json!({"metadata": {"deletionTimestamp": at(second), "deletionGracePeriodSeconds": 3}});
            match random.choice([None, Some(running.clone()), Some(running.with(stuck))]).unwrap() {
                Some(pod) => objects.insert(name.clone(), CountedObject::Pod(pod.build())),
                None => objects.remove(&name),
            };
            for name in usage.expired(at(second)).into_iter().chain([name]) {
                usage.set(&quota, &name, objects.get(&name).cloned(), at(second));
            }
            assert_eq!(
                usage.total(),
                quota.calculate_usage("pods", &Vec::from_iter(objects.values().cloned()), at(second))
            );
        }
    }
}
