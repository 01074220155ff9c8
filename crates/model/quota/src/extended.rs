//! Counts the devices of ResourceClaims as the extended resources that their DeviceClasses provide.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use coracle_api::{Gate, Profile, Version};
use coracle_objects::ResourceList;
use coracle_objects::devices::{DeviceClass, EXTENDED_RESOURCE_CLAIM, ResourceClaim};

use crate::usage::{CLASS_REQUESTS_PREFIX, DEVICE_CLASS_SUFFIX, device_usage};

/// The name of the class that provides each extended resource, by the resource's quota entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExtendedResources(BTreeMap<String, String>);

impl ExtendedResources {
    /// Returns whether quotas count the resources that classes provide.
    pub fn are_counted(profile: Profile) -> bool {
        profile.has(Gate::DRAExtendedResource) && profile.is_at_least(Version::V1_35)
    }

    /// Of several classes with the same resource, the newest provides it, and then the first by name.
    pub fn of<'a>(classes: impl IntoIterator<Item = &'a DeviceClass>) -> Self {
        let mut classes = Vec::from_iter(classes);
        classes.retain(|class| !class.spec.extended_resource_name.is_empty());
        classes.sort_by_key(|&class| (class.metadata.creation_timestamp, Reverse(&class.metadata.name)));
        let mut entries = BTreeMap::new();
        for DeviceClass { metadata, spec } in classes {
            entries.insert(format!("requests.{}", spec.extended_resource_name), metadata.name.clone());
            entries.insert(format!("{CLASS_REQUESTS_PREFIX}{}", metadata.name), metadata.name.clone());
        }
        Self(entries)
    }

    /// Returns whether claims count against this quota entry, beside pods.
    pub(crate) fn counts_claims(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// A claim that the scheduler made for a pod uses nothing, because the pod's requests are counted already.
    pub(crate) fn usage(&self, claim: &ResourceClaim) -> ResourceList {
        let metadata = &claim.metadata;
        let is_of_pod = metadata.controller().is_some_and(|owner| owner.kind == "Pod");
        if is_of_pod && metadata.annotations.contains_key(EXTENDED_RESOURCE_CLAIM) {
            return ResourceList::new();
        }
        let devices = device_usage(claim);
        let count = |class: &String| devices.get(&format!("{class}{DEVICE_CLASS_SUFFIX}")).copied();
        self.0.iter().filter_map(|(name, class)| Some((name.clone(), count(class)?))).collect()
    }
}
