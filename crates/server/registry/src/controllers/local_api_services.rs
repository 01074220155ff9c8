//! The APIServices of the groups that this server serves itself, and the writing of any APIService's availability.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, ResourceId, Result};
use coracle_json::{Value, json};
use coracle_store::{Filter, WatchEnd};

use crate::api_services::{API_SERVICES, AUTOMANAGED, ApiService, ApiServiceCache, ApiServices, COLLECTION, Priority};
use crate::attributes::{DeleteOptions, Preconditions, Target, Verb, WriteOptions};
use crate::catalog::Kinds;
use crate::dispatch::Registry;
use crate::object::{Metadata, Object};

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The built-in group versions, each with the priority of its group and its own.
const BUILT_IN: &[(&str, &str, i64, i64)] = &[
    ("", "v1", 18000, 1),
    ("apps", "v1", 17800, 15),
    ("events.k8s.io", "v1", 17750, 15),
    ("authentication.k8s.io", "v1", 17700, 15),
    ("authorization.k8s.io", "v1", 17600, 15),
    ("autoscaling", "v2", 17500, 30),
    ("autoscaling", "v1", 17500, 15),
    ("batch", "v1", 17400, 15),
    ("certificates.k8s.io", "v1", 17300, 15),
    ("networking.k8s.io", "v1", 17200, 15),
    ("policy", "v1", 17100, 15),
    ("rbac.authorization.k8s.io", "v1", 17000, 15),
    ("storage.k8s.io", "v1", 16800, 15),
    ("admissionregistration.k8s.io", "v1", 16700, 15),
    ("apiextensions.k8s.io", "v1", 16700, 15),
    ("scheduling.k8s.io", "v1", 16600, 15),
    ("coordination.k8s.io", "v1", 16500, 15),
    ("node.k8s.io", "v1", 16300, 15),
    ("discovery.k8s.io", "v1", 16200, 15),
    ("resource.k8s.io", "v1", 16200, 21),
    ("flowcontrol.apiserver.k8s.io", "v1", 16100, 21),
    ("admissionregistration.k8s.io", "v1beta1", 16700, 12),
    ("certificates.k8s.io", "v1beta1", 17300, 9),
    ("coordination.k8s.io", "v1beta1", 16500, 13),
    ("networking.k8s.io", "v1beta1", 17200, 9),
    ("resource.k8s.io", "v1beta2", 16200, 15),
    ("resource.k8s.io", "v1beta1", 16200, 9),
    ("storage.k8s.io", "v1beta1", 16800, 9),
    ("storagemigration.k8s.io", "v1beta1", 15800, 9),
];

fn local(group: &str, version: &str, priority: Priority, automanaged: &str) -> Value {
    json!({
        "metadata": {"name": format!("{version}.{group}"), "labels": {AUTOMANAGED: automanaged}},
        "spec": {
            "group": group, "version": version,
            "groupPriorityMinimum": priority.group, "versionPriority": priority.version,
        },
    })
}

/// Returns the APIServices of the built-in groups. As in Kubernetes, one that is deleted returns at the next start.
pub(super) fn built_in(kinds: &Kinds) -> Vec<(ResourceId, Value)> {
    let served = BUILT_IN.iter().filter(|(group, version, ..)| is_served(kinds, group, version));
    let api_service = |&(group, version, group_priority, version_priority)| {
        let priority = Priority { group: group_priority, version: version_priority };
        (API_SERVICES, local(group, version, priority, "onstart"))
    };
    served.map(api_service).collect()
}

fn is_served(kinds: &Kinds, group: &str, version: &str) -> bool {
    kinds.all().any(|served| served.kind.resource.group == group && served.kind.resource.version == version)
}

/// Deletes the APIServices of the built-in groups that were served under an earlier profile.
pub(super) async fn delete_unserved(registry: &Registry) -> Result<()> {
    let kinds = registry.catalog().snapshot();
    let services = ApiServiceCache::default().get(registry.reader());
    for service in services.by_name.values() {
        if service.automanaged() == Some("onstart") && !is_served(&kinds, &service.group, &service.version) {
            delete(registry, service).await?;
        }
    }
    Ok(())
}

/// Keeps an APIService for each served version of a custom group, and keeps every local APIService available.
pub async fn run(registry: &Registry, cache: &ApiServiceCache) {
    let watch = || registry.reader().list_and_watch(COLLECTION, Filter::default()).1;
    let mut changes = watch();
    loop {
        while changes.try_next().is_some() {}
        let kinds = registry.catalog().snapshot();
        let outcome = sync(registry, &kinds, &cache.get(registry.reader())).await;
        let has_failed =
            outcome.inspect_err(|error| tracing::debug!(%error, "cannot write an APIService yet")).is_err();
        let clock = Clock::system();
        tokio::select! {
            change = changes.next() => match change {
                Ok(_) => {}
                Err(WatchEnd::Lagged) => changes = watch(),
                Err(WatchEnd::Closed) => return,
            },
            () = registry.catalog().until(|now| !std::ptr::eq(now, Arc::as_ptr(&kinds))) => {}
            () = clock.sleep(RETRY_DELAY), if has_failed => {}
        }
    }
}

/// Makes every write that is needed, even if an earlier one fails.
async fn sync(registry: &Registry, kinds: &Kinds, services: &ApiServices) -> Result<()> {
    let custom = kinds.all().filter(|served| served.kind.custom).map(|served| &served.kind.resource);
    let mut missing: BTreeSet<(&str, &str)> = custom.map(|resource| (&*resource.group, &*resource.version)).collect();
    let mut outcome = Ok(());
    for service in services.by_name.values() {
        let is_wanted = missing.remove(&(service.group.as_str(), service.version.as_str()));
        let is_managed = service.automanaged() == Some("true");
        let is_edited = service.service.is_some() || service.priority != Priority::CUSTOM;
        let is_unreported = service.condition["reason"] != "Local" || !service.is_available();
        let written = if is_managed && !is_wanted {
            delete(registry, service).await
        } else if is_managed && is_edited {
            restore_spec(registry, service).await
        } else if service.service.is_none() && is_unreported {
            set_availability(registry, service, true, "Local", "Local APIServices are always available").await
        } else {
            continue;
        };
        outcome = outcome.and(written);
    }
    for (group, version) in missing {
        let request = registry.internal_request(Verb::Create, Target::collection(API_SERVICES, ""))?;
        let object = local(group, version, Priority::CUSTOM, "true");
        outcome = outcome.and(registry.create(&request, object.into(), &WriteOptions::own()).await.map(drop));
    }
    outcome
}

fn target(service: &ApiService) -> Target {
    Target::object(API_SERVICES, service.record.key.clone())
}

async fn delete(registry: &Registry, service: &ApiService) -> Result<()> {
    let preconditions = Preconditions { uid: None, resource_version: Some(service.record.revision.to_string()) };
    let options = DeleteOptions { preconditions: Some(preconditions), ..DeleteOptions::default() };
    registry.delete(&registry.internal_request(Verb::Delete, target(service))?, &options).await.map(drop)
}

async fn restore_spec(registry: &Registry, service: &ApiService) -> Result<()> {
    let mut object = Object(service.record.clone()).value()?;
    object["spec"] = local(&service.group, &service.version, Priority::CUSTOM, "")["spec"].take();
    update(registry, target(service), object).await
}

async fn update(registry: &Registry, target: Target, object: Value) -> Result<()> {
    let request = registry.internal_request(Verb::Update, target)?;
    registry.update(&request, object.into(), &WriteOptions::own()).await.map(drop)
}

/// Sets the condition `Available`. It fails with a conflict if the APIService has changed since it was read.
pub async fn set_availability(
    registry: &Registry,
    service: &ApiService,
    is_available: bool,
    reason: &str,
    message: &str,
) -> Result<()> {
    let status = if is_available { "True" } else { "False" };
    let before = &service.condition;
    let since = before["lastTransitionTime"].as_str().filter(|_| before["status"] == status);
    let since = since.map_or_else(|| registry.clock().now().to_string(), str::to_owned);
    let condition = json!({"type": "Available", "status": status, "lastTransitionTime": since, "reason": reason, "message": message});
    let mut object = Object(service.record.clone()).value()?;
    let others = object["status"]["conditions"].items().iter().filter(|each| each["type"] != "Available").cloned();
    let conditions: Value = [condition].into_iter().chain(others).collect();
    object["status"]["conditions"] = conditions;
    object.set_meta("resourceVersion", service.record.revision.to_string());
    update(registry, target(service).with_subresource("status"), object).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::all_builtin;

    #[test]
    fn every_built_in_group_version_has_a_priority() {
        let served = all_builtin(Default::default())
            .map(|served| &served.kind.resource)
            .filter(|it| it.group != API_SERVICES.group);
        let served: BTreeSet<_> = served.map(|resource| (&*resource.group, &*resource.version)).collect();
        assert_eq!(served, BUILT_IN.iter().map(|&(group, version, ..)| (group, version)).collect());
    }
}
