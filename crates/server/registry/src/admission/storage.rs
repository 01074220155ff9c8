//! Claims get the default storage class and grow only if their class allows it. Claims and volumes are protected
//! from deletion while they are in use.

use coracle_api::{ObjectKey, Quantity, ResourceId, Result};
use coracle_json::Value;
use coracle_objects::StorageClass;
use coracle_objects::storage::{ATTRIBUTES_PROTECTION, BETA_CLASS, CLAIM_PROTECTION, VOLUME_PROTECTION};
use serde::Deserialize;

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::object::Metadata;
use crate::resources::CLAIMS;

const VOLUMES: ResourceId = ResourceId::of("", "v1", "persistentvolumes");
const ATTRIBUTES: ResourceId = ResourceId::of("storage.k8s.io", "v1", "volumeattributesclasses");
const CLASSES: &str = "storageclasses.storage.k8s.io";

pub(super) struct DefaultStorageClass;

impl Plugin for DefaultStorageClass {
    fn mutate(&self, cluster: &ClusterView, review: &Review, claim: &mut Value) -> Result<()> {
        if review.creates(&CLAIMS) && class_of(claim).is_none() {
            let classes: Vec<_> =
                cluster.reader.all_values(CLASSES, None)?.iter().flat_map(StorageClass::deserialize).collect();
            if let Some(class) = StorageClass::default_among(&classes) {
                claim["spec"]["storageClassName"] = class.metadata.name.as_str().into();
            }
        }
        Ok(())
    }
}

pub(super) struct StorageObjectInUseProtection;

impl Plugin for StorageObjectInUseProtection {
    fn mutate(&self, _: &ClusterView, review: &Review, object: &mut Value) -> Result<()> {
        let protected = [(CLAIMS, CLAIM_PROTECTION), (VOLUMES, VOLUME_PROTECTION), (ATTRIBUTES, ATTRIBUTES_PROTECTION)];
        for (resource, finalizer) in protected {
            if review.creates(&resource) && !object.finalizers().iter().any(|each| each == finalizer) {
                object.set_finalizers([object.finalizers(), vec![finalizer.to_owned()]].concat());
            }
        }
        Ok(())
    }
}

pub(super) struct PersistentVolumeClaimResize;

impl Plugin for PersistentVolumeClaimResize {
    fn validate(&self, cluster: &ClusterView, review: &Review, claim: Option<&Value>) -> Result<()> {
        let size = |claim: &Value| Quantity::deserialize(&claim["spec"]["resources"]["requests"]["storage"]).ok();
        let Some((claim, old)) =
            claim.zip(review.old).filter(|(new, old)| review.is_of(&CLAIMS) && size(new) > size(old))
        else {
            return Ok(());
        };
        match cluster.reader.get_value(CLASSES, &ObjectKey::cluster(class_of(old).unwrap_or_default()))? {
            Some(class) if class["allowVolumeExpansion"] == true => Ok(()),
            _ => Err(review.forbid(claim, "a claim can be resized only if its storage class has allowVolumeExpansion")),
        }
    }
}

fn class_of(claim: &Value) -> Option<&str> {
    claim.meta("annotations")[BETA_CLASS].as_str().or(claim["spec"]["storageClassName"].as_str())
}
