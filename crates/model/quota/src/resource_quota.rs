//! The view of ResourceQuota, with its usage calculation and its admission check.

use std::collections::BTreeSet;

use coracle_api::{Quantity, SmallMap, Time};
use coracle_objects::pod::{PodSpec, Resources};
use coracle_objects::{ObjectMeta, ResourceList, resource};
use serde::Deserialize;

use crate::extended::ExtendedResources;
use crate::scope::Scope;
use crate::usage::{CLASS_REQUESTS_PREFIX, CountedObject, PODS, RESOURCE_CLAIMS, counted_resource};

/// A limit on the total resources that the objects in a namespace may use.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceQuota {
    pub metadata: ObjectMeta,
    pub spec: QuotaSpec,
    pub status: QuotaStatus,
    /// The caller sets this where [`ExtendedResources::are_counted`].
    #[serde(skip)]
    pub extended_resources: Option<ExtendedResources>,
}

resource!(ResourceQuota, "", "v1", "resourcequotas");

/// The spec of a ResourceQuota.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSpec {
    /// The limits, kept as text so that the status can repeat them exactly. Clients can tell `1.5` from `1500m`.
    pub hard: SmallMap<String, String>,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<Scope>,
}

/// The status of a ResourceQuota.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct QuotaStatus {
    /// The limits that are enforced.
    pub hard: ResourceList,
    pub used: ResourceList,
}

fn amount(amounts: &ResourceList, name: &str) -> Quantity {
    amounts.get(name).copied().unwrap_or_default()
}

impl ResourceQuota {
    /// Returns the resources whose objects count against the entry `name`. Only an extended resource has two.
    fn resources_of<'a>(&self, name: &'a str) -> [Option<&'a str>; 2] {
        let Some(extended) = &self.extended_resources else { return [counted_resource(name), None] };
        [
            name.starts_with(CLASS_REQUESTS_PREFIX).then_some(PODS).or(counted_resource(name)),
            extended.counts_claims(name).then_some(RESOURCE_CLAIMS),
        ]
    }

    /// Returns the resources whose objects count against the quota.
    pub fn counted_resources(&self) -> BTreeSet<&str> {
        self.spec.hard.keys().flat_map(|name| self.resources_of(name)).flatten().collect()
    }

    fn names_of<'a, V>(&self, limits: &'a SmallMap<String, V>, resource: &str) -> Vec<&'a String> {
        limits.keys().filter(|name| self.resources_of(name).contains(&Some(resource))).collect()
    }

    fn usage(&self, object: &CountedObject, now: Time) -> ResourceList {
        let mut usage = object.usage(now);
        if let (CountedObject::ResourceClaim(claim), Some(extended)) = (object, &self.extended_resources) {
            usage.extend(extended.usage(claim));
        }
        usage
    }

    fn covers(&self, object: &CountedObject) -> bool {
        self.spec.scopes.iter().all(|name| Scope::named(name).matches(object))
            && self.spec.scope_selector.match_expressions.iter().all(|scope| scope.matches(object))
    }

    /// Computes what `resource` adds to the entries of `status.used` that count it, given all its objects in the
    /// namespace.
    pub fn calculate_usage(&self, resource: &str, objects: &[CountedObject], now: Time) -> ResourceList {
        let mut used: ResourceList =
            self.names_of(&self.spec.hard, resource).into_iter().map(|name| (name.clone(), Quantity::ZERO)).collect();
        for usage in objects.iter().filter(|object| self.covers(object)).map(|object| self.usage(object, now)) {
            used.iter_mut().for_each(|(name, total)| *total += amount(&usage, name));
        }
        used
    }

    /// Checks a write against the quota. Returns the new values of the entries in `status.used` that the write raises,
    /// or the reason for rejecting it. Lowering the usage is left to the quota controller.
    pub fn admit(&self, old: Option<&CountedObject>, new: &CountedObject, now: Time) -> Result<ResourceList, String> {
        let quota = &self.metadata.name;
        let QuotaStatus { hard, used } = &self.status;
        let names = self.names_of(hard, new.resource());
        if names.is_empty() || !self.covers(new) {
            return Ok(ResourceList::new());
        }
        let before = old.filter(|old| self.covers(old)).map(|old| self.usage(old, now));
        let mut growth = self.usage(new, now);
        for (name, previous) in before.iter().flatten() {
            growth.entry(name.clone()).and_modify(|wanted| *wanted = *wanted - *previous);
        }
        growth.retain(|name, more| *more > Quantity::ZERO && names.contains(&name));
        if before.is_some() && growth.is_empty() {
            return Ok(growth);
        }
        if let CountedObject::Pod(pod) = new
            && let Some(missing_requirements) = missing_requirements(&pod.spec, &names)
        {
            return Err(format!("failed quota: {quota}: must specify {missing_requirements}"));
        }
        if names.iter().any(|name| !used.contains_key(*name)) {
            let names: Vec<&str> = names.into_iter().map(String::as_str).collect();
            return Err(format!("status unknown for quota: {quota}, resources: {}", names.join(",")));
        }
        let raised: ResourceList =
            growth.iter().map(|(name, more)| (name.clone(), amount(used, name) + *more)).collect();
        let exceeded = || raised.iter().filter(|(name, total)| **total > amount(hard, name));
        if exceeded().next().is_none() {
            return Ok(raised);
        }
        let [requested, used, limited] = [&growth, used, hard].map(|amounts| {
            exceeded().map(|(name, _)| format!("{name}={}", amount(amounts, name))).collect::<Vec<_>>().join(",")
        });
        Err(format!("exceeded quota: {quota}, requested: {requested}, used: {used}, limited: {limited}"))
    }
}

/// Lists the CPU and memory requests or limits that the quota restricts and a container does not specify. A pod with
/// pod-level resources is exempt.
fn missing_requirements(pod: &PodSpec, limited: &[&String]) -> Option<String> {
    if pod.resources != Resources::default() {
        return None;
    }
    let errors = limited.iter().filter_map(|name| {
        let (side, resource) = name.split_once('.').unwrap_or(("requests", name));
        let is_stated =
            |own: &Resources| if side == "limits" { &own.limits } else { &own.requests }.contains_key(resource);
        let unspecified = pod.containers.iter().chain(&pod.init_containers).filter(|each| !is_stated(&each.resources));
        let mut unspecified: Vec<&str> = unspecified.map(|container| container.name.as_str()).collect();
        unspecified.sort_unstable();
        (["cpu", "memory"].contains(&resource) && !unspecified.is_empty())
            .then(|| format!("{name} for: {}", unspecified.join(",")))
    });
    Some(errors.collect::<Vec<_>>().join("; ")).filter(|errors| !errors.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(requests: Value) -> CountedObject {
        CountedObject::read(
            "pods",
            json!({"spec": {"containers": [{"name": "app", "resources": {"requests": requests}}]}}),
        )
        .unwrap()
    }

    #[test]
    fn only_growth_is_charged_and_only_up_to_the_limit() {
        let status = json!({"hard": {"cpu": "1", "pods": "5", "secrets": "1"}, "used": {"cpu": "600m", "pods": "1"}});
        let quota = ResourceQuota::deserialize(json!({"metadata": {"name": "q"}, "status": status})).unwrap();
        let cpu = |amount: &str| pod(json!({"cpu": amount}));
        for (old, new, expected) in [
            (None, cpu("400m"), Ok(json!({"cpu": "1", "pods": "2"}))),
            (None, cpu("401m"), Err("exceeded quota: q, requested: cpu=401m, used: cpu=600m, limited: cpu=1")),
            (None, pod(json!({})), Err("failed quota: q: must specify cpu for: app")),
            (Some(cpu("600m")), cpu("900m"), Ok(json!({"cpu": "900m"}))),
            (Some(cpu("600m")), cpu("100m"), Ok(json!({}))),
            (Some(pod(json!({}))), pod(json!({})), Ok(json!({}))),
            (None, CountedObject::Other("secrets".to_owned()), Err("status unknown for quota: q, resources: secrets")),
            (None, CountedObject::Other("configmaps".to_owned()), Ok(json!({}))),
        ] {
            let outcome = quota.admit(old.as_ref(), &new, Time::default());
            assert_eq!(outcome.map(|used| json!(used)), expected.map_err(str::to_owned));
        }
    }

    #[test]
    fn usage_has_an_entry_for_each_limit_of_the_resource() {
        let spec = json!({"hard": {"cpu": "9", "memory": "1Gi", "secrets": "1"}, "scopes": ["NotTerminating"]});
        let quota = ResourceQuota::deserialize(json!({"spec": spec})).unwrap();
        let used =
            quota.calculate_usage("pods", &[pod(json!({"cpu": "1"})), pod(json!({"cpu": "500m"}))], Time::default());
        assert_eq!(json!(used), json!({"cpu": "1500m", "memory": "0"}));
    }
}
