//! Merges the groups that this server serves with those of APIServices, in the order of discovery.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use coracle_custom::version_priority;
use coracle_registry::api_services::{ApiServices, Priority};
use coracle_registry::catalog::Kinds;

/// The group of APIServices. It has none of its own, and always comes first.
pub(super) const REGISTRATION_GROUP: &str = "apiregistration.k8s.io";

/// One API group other than the core group.
pub(crate) struct Group<'a> {
    pub(crate) name: &'a str,
    pub(crate) priority: i64,
    /// The preferred version comes first.
    pub(crate) versions: Vec<&'a str>,
}

/// Returns the groups, those with the highest priority first. `extra` is a group version that has no APIService.
pub(super) fn merge<'a>(
    kinds: &'a Kinds,
    services: &'a ApiServices,
    extra: Option<(&'a str, &'a str, Priority)>,
) -> Vec<Group<'a>> {
    let mut priorities: BTreeMap<(&str, &str), Priority> = BTreeMap::new();
    for resource in kinds.discoverable().map(|served| &served.kind.resource) {
        priorities.insert((&resource.group, &resource.version), Priority::CUSTOM);
    }
    priorities.extend(extra.map(|(group, version, priority)| ((group, version), priority)));
    for api in services.by_name.values() {
        // The catalog changes before the APIServices that follow it, and discovery must not lag behind the catalog.
        let follows_catalog = api.automanaged() == Some("true") && api.service.is_none();
        if !follows_catalog {
            priorities.insert((&api.group, &api.version), api.priority);
        }
    }
    priorities.insert((REGISTRATION_GROUP, "v1"), Priority { group: i64::MAX, version: i64::MAX });
    let mut entries: Vec<_> = priorities.into_iter().filter(|((group, _), _)| !group.is_empty()).collect();
    entries.sort_by_cached_key(|((group, version), priority)| {
        (*group, Reverse(priority.version), version_priority(version))
    });
    let mut groups: Vec<_> = entries.chunk_by(|one, next| one.0.0 == next.0.0).collect();
    // Groups of equal priority are in the order of their APIServices' names.
    groups.sort_by_cached_key(|entries| {
        entries.iter().map(|((group, version), priority)| (Reverse(priority.group), format!("{version}.{group}"))).min()
    });
    let group = |entries: &[((&'a str, &'a str), Priority)]| {
        let ((name, _), _) = entries.first()?;
        let priority = entries.iter().map(|(_, priority)| priority.group).max()?;
        Some(Group { name, priority, versions: entries.iter().map(|((_, version), _)| *version).collect() })
    };
    groups.into_iter().filter_map(group).collect()
}
