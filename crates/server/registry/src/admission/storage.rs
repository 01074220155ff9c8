//! The admission plugins for PersistentVolumeClaims, PersistentVolumes and VolumeAttributesClasses.

use coracle_api::{ObjectKey, Quantity, ResourceId, Result};
use coracle_json::Value;
use coracle_objects::StorageClass;
use coracle_objects::storage::{ATTRIBUTES_PROTECTION, BETA_CLASS, CLAIM_PROTECTION, VOLUME_PROTECTION};
use serde::Deserialize;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::Metadata;
use crate::resources::CLAIMS;
use crate::storage::{IndexCache, Selected, Selection};

const VOLUMES: ResourceId = ResourceId::of("", "v1", "persistentvolumes");
const VOLUME_ATTRIBUTES_CLASSES: ResourceId = ResourceId::of("storage.k8s.io", "v1", "volumeattributesclasses");
const CLASSES: &str = "storageclasses.storage.k8s.io";

/// Gives a new claim without a storage class the default one.
pub(super) struct DefaultStorageClass(IndexCache<Selected<DefaultClass>>);

impl Default for DefaultStorageClass {
    fn default() -> Self {
        Self(IndexCache::new(CLASSES))
    }
}

/// A StorageClass that is marked as the default.
struct DefaultClass(StorageClass);

impl Selection for DefaultClass {
    fn select(class: Value) -> Option<Self> {
        StorageClass::deserialize(&class).ok().filter(|class| StorageClass::default_among([class]).is_some()).map(Self)
    }
}

impl Plugin for DefaultStorageClass {
    fn mutate(&self, cluster: &ClusterView, attributes: &Attributes, claim: &mut Value) -> Result<()> {
        if attributes.is_create_of(&CLAIMS) && class_of(claim).is_none() {
            let defaults = self.0.read(&cluster.reader)?;
            if let Some(class) = StorageClass::default_among(defaults.iter().map(|DefaultClass(class)| class)) {
                claim["spec"]["storageClassName"] = class.metadata.name.as_str().into();
            }
        }
        Ok(())
    }
}

/// Adds the finalizer that keeps a storage object from being removed while it is in use.
pub(super) struct StorageObjectInUseProtection;

impl Plugin for StorageObjectInUseProtection {
    fn mutate(&self, _: &ClusterView, attributes: &Attributes, object: &mut Value) -> Result<()> {
        let protected = [
            (CLAIMS, CLAIM_PROTECTION),
            (VOLUMES, VOLUME_PROTECTION),
            (VOLUME_ATTRIBUTES_CLASSES, ATTRIBUTES_PROTECTION),
        ];
        for (resource, finalizer) in protected {
            if attributes.is_create_of(&resource) && !object.finalizers().iter().any(|each| each == finalizer) {
                object.set_finalizers([object.finalizers(), vec![finalizer.to_owned()]].concat());
            }
        }
        Ok(())
    }
}

/// Lets a claim grow only if its storage class allows volume expansion.
pub(super) struct PersistentVolumeClaimResize;

impl Plugin for PersistentVolumeClaimResize {
    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, claim: Option<&Value>) -> Result<()> {
        let size = |claim: &Value| Quantity::deserialize(&claim["spec"]["resources"]["requests"]["storage"]).ok();
        let Some((claim, old)) =
            claim.zip(attributes.old).filter(|(new, old)| attributes.is_for_resource(&CLAIMS) && size(new) > size(old))
        else {
            return Ok(());
        };
        match cluster.reader.get_value(CLASSES, &ObjectKey::cluster(class_of(old).unwrap_or_default()))? {
            Some(class) if class["allowVolumeExpansion"] == true => Ok(()),
            _ => Err(attributes
                .forbidden(claim, "a claim can be resized only if its storage class has allowVolumeExpansion")),
        }
    }
}

fn class_of(claim: &Value) -> Option<&str> {
    claim.meta("annotations")[BETA_CLASS].as_str().or(claim["spec"]["storageClassName"].as_str())
}
