//! Builds a pod's ResourceClaims from ResourceClaimTemplates.

use coracle_api::{ObjectKey, Profile, Version};
use coracle_objects::devices::ResourceClaim;
use coracle_objects::{ObjectMeta, OwnerReference, Pod, Resource, resource};
use serde::Deserialize;
use serde_json::{Value, json};

/// The annotation of a generated claim that names its entry in the pod's `spec.resourceClaims`.
const POD_CLAIM_NAME: &str = "resource.kubernetes.io/pod-claim-name";
const MAX_PREFIX_BYTES: usize = 57;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ResourceClaimTemplate {
    metadata: ObjectMeta,
    spec: Value,
}

resource!(ResourceClaimTemplate, "resource.k8s.io", "v1", "resourceclaimtemplates");

impl ResourceClaimTemplate {
    /// Builds the claim for the entry of this name in the pod's `spec.resourceClaims`.
    pub(super) fn claim_for(&self, pod: &Pod, entry: &str, profile: Profile) -> Value {
        let block_owner_deletion = (!profile.is_at_least(Version::V1_35)).then_some(true);
        let mut annotations = self.spec["metadata"]["annotations"].clone();
        annotations[POD_CLAIM_NAME] = entry.into();
        json!({
            "metadata": {
                "generateName": name_prefix(&pod.metadata.name, entry),
                "labels": self.spec["metadata"]["labels"],
                "annotations": annotations,
                "ownerReferences": [OwnerReference { block_owner_deletion, ..pod.as_controller() }],
            },
            "spec": self.spec["spec"],
        })
    }
}

/// Returns `POD-ENTRY-`. If that is too long, both names are shortened in proportion.
fn name_prefix(pod: &str, entry: &str) -> String {
    let whole = format!("{pod}-{entry}-");
    if whole.len() <= MAX_PREFIX_BYTES {
        return whole;
    }
    let [pod, entry] = [pod, entry].map(|name| name.get(..name.len() * MAX_PREFIX_BYTES / whole.len()).unwrap_or(name));
    format!("{}-{entry}", pod.trim_end_matches('.'))
}

/// Returns the name and the template of each entry in the pod's `spec.resourceClaims` that has no claim yet.
pub(super) fn missing_claims(pod: &Pod) -> impl Iterator<Item = (&str, ObjectKey)> {
    pod.resource_claims().filter(|(_, claim)| claim.is_none()).filter_map(|(entry, _)| {
        let template = ObjectKey::new(&pod.metadata.namespace, entry.resource_claim_template_name.as_ref()?);
        Some((entry.name.as_str(), template))
    })
}

/// Returns whether a claim was generated for the entry of this name.
pub(super) fn is_for(claim: &ResourceClaim, entry: &str) -> bool {
    claim.metadata.annotations.get(POD_CLAIM_NAME).is_some_and(|name| name == entry)
}
