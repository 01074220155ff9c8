//! Rejects a node on which one of the pod's claims neither has a volume nor can get one.

use std::sync::Arc;

use coracle_objects::node::HOSTNAME_LABEL;
use coracle_objects::storage::{Phase, TopologyTerm};
use coracle_objects::{Node, PersistentVolume, PersistentVolumeClaim, Pod, StorageClass};
use coracle_placement::selector_matches;

use crate::cluster::{AssumedBinding, Cluster, PodInfo, Storage};
use crate::framework::{FailureCode, FilterFailure, PreFilterResult, node_filter};

const NODE_AFFINITY_CONFLICT: &str = "node(s) didn't match PersistentVolume's node affinity";
const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";

/// What a pod's claims require of a node.
pub(crate) struct VolumeNeeds<'a> {
    storage: &'a Storage,
    bound: Vec<&'a PersistentVolume>,
    /// The claims that wait for the first consumer, smallest first.
    unbound: Vec<UnboundClaim<'a>>,
}

/// A claim that is bound only once a pod that uses it has a node.
struct UnboundClaim<'a> {
    claim: &'a Arc<PersistentVolumeClaim>,
    source: VolumeSource<'a>,
}

/// Where an unbound claim's volume will come from.
enum VolumeSource<'a> {
    /// This volume is already reserved for the claim.
    Reserved(&'a PersistentVolume),
    /// A volume is already being provisioned for the node of this name.
    ProvisioningFor(&'a str),
    /// Any of these free volumes would do, or one that is local to the node, or else a new one of this class.
    Candidates(Vec<&'a Arc<PersistentVolume>>, &'a StorageClass),
}

impl<'a> VolumeNeeds<'a> {
    /// Collects a pod's needs. Fails if one of its claims cannot be used on any node yet.
    pub(crate) fn of(pod: &Pod, storage: &'a Storage) -> Result<Self, String> {
        let mut bound = Vec::new();
        let mut unbound = Vec::new();
        for claim in usable_claims(pod, storage)? {
            let name = &claim.metadata.name;
            let volume = &claim.spec.volume_name;
            if claim.is_bound() {
                let missing = || format!("persistentvolume {volume:?} of persistentvolumeclaim {name:?} not found");
                bound.push(&**storage.volume(volume).ok_or_else(missing)?);
                continue;
            }
            let class = claim.class().and_then(|class| storage.classes.get(class));
            let class = class.filter(|class| class.waits_for_consumer() && volume.is_empty());
            let class = class.ok_or("pod has unbound immediate PersistentVolumeClaims")?;
            let source = match (storage.selected_node(claim), storage.reserved_for(claim)) {
                (Some(node), _) => VolumeSource::ProvisioningFor(node),
                (_, Some(volume)) => VolumeSource::Reserved(volume),
                _ => VolumeSource::Candidates(candidates(claim, pod.spec.volumes.len(), storage), class),
            };
            unbound.push(UnboundClaim { claim, source });
        }
        unbound.sort_by_key(|each| (each.claim.size(), &each.claim.metadata.name));
        unbound.dedup_by_key(|each| &each.claim.metadata.name);
        Ok(Self { storage, bound, unbound })
    }

    pub(crate) fn are_all_bound(&self) -> bool {
        self.unbound.is_empty()
    }

    /// Returns the bindings that the unbound claims need on this node, or `None` if one of them cannot get a volume
    /// there.
    pub(crate) fn bindings(&self, node: &Node) -> Option<Vec<AssumedBinding>> {
        let mut bindings = Vec::new();
        let mut taken = Vec::new();
        for UnboundClaim { claim, source } in &self.unbound {
            match source {
                VolumeSource::Reserved(volume) if can_access(node, volume) => {}
                VolumeSource::ProvisioningFor(name) if *name == node.metadata.name => {}
                VolumeSource::Candidates(volumes, class) => {
                    let is_usable = |volume: &&Arc<PersistentVolume>| {
                        can_access(node, volume) && !taken.contains(&&volume.metadata.name)
                    };
                    let host_name = node.metadata.labels.get(HOSTNAME_LABEL);
                    let local = host_name.and_then(|name| self.storage.available_to(claim, Some(name)).find(is_usable));
                    let found = volumes.iter().copied().find(is_usable).into_iter().chain(local);
                    match found.min_by_key(|volume| (volume.size(), &volume.metadata.name)) {
                        Some(volume) => {
                            taken.push(&volume.metadata.name);
                            bindings.push(AssumedBinding::Volume(Arc::clone(claim), volume.clone()));
                        }
                        None if provisions_for(node, class) => {
                            bindings.push(AssumedBinding::Provision(Arc::clone(claim), node.metadata.name.clone()));
                        }
                        None => return None,
                    }
                }
                _ => return None,
            }
        }
        Some(bindings)
    }
}

/// Returns the free volumes that are local to no node and could satisfy a claim, smallest first. The list ends once it
/// has `enough` that every node can reach, because a pod with no more volumes than that would never take a later one.
fn candidates<'a>(
    claim: &'a PersistentVolumeClaim,
    enough: usize,
    storage: &'a Storage,
) -> Vec<&'a Arc<PersistentVolume>> {
    let mut reachable_anywhere = 0;
    let is_needed = |volume: &&Arc<PersistentVolume>| {
        let is_needed = reachable_anywhere < enough;
        reachable_anywhere += usize::from(volume.spec.node_affinity.required.is_none());
        is_needed
    };
    storage.available_to(claim, None).take_while(is_needed).collect()
}

fn usable_claims<'a>(pod: &Pod, storage: &'a Storage) -> Result<Vec<&'a Arc<PersistentVolumeClaim>>, String> {
    let claims = pod.claims().map(|(key, is_ephemeral)| {
        let is_ours = |claim: &PersistentVolumeClaim| {
            claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid)
        };
        let problem = match storage.claims.get(&key) {
            None if is_ephemeral => "has yet to be created for its ephemeral volume",
            None => "not found",
            Some(claim) if claim.status.phase == Phase::Lost => "has lost its volume",
            Some(claim) if claim.metadata.is_deleting() => "is being deleted",
            Some(claim) if is_ephemeral && !is_ours(claim) => "was not created for this pod",
            Some(claim) => return Ok(claim),
        };
        Err(format!("persistentvolumeclaim {:?} {problem}", key.name))
    });
    claims.collect()
}

fn can_access(node: &Node, volume: &PersistentVolume) -> bool {
    volume.spec.node_affinity.required.as_ref().is_none_or(|selector| selector_matches(selector, node))
}

fn provisions_for(node: &Node, class: &StorageClass) -> bool {
    let admits = |term: &TopologyTerm| {
        let labels = &node.metadata.labels;
        let wanted = &term.match_label_expressions;
        !wanted.is_empty() && wanted.iter().all(|each| labels.get(&each.key).is_some_and(|v| each.values.contains(v)))
    };
    class.provisions() && (class.allowed_topologies.is_empty() || class.allowed_topologies.iter().any(admits))
}

pub(super) fn filter<'a>(pod_info: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    let needs = VolumeNeeds::of(&pod_info.pod, &cluster.storage)?;
    if needs.bound.is_empty() && needs.unbound.is_empty() {
        return Ok(None);
    }
    node_filter(move |state| {
        let node = &state.node_info.node;
        let affinity_conflict =
            needs.bound.iter().any(|volume| !can_access(node, volume)).then_some(NODE_AFFINITY_CONFLICT);
        let no_volume = needs.bindings(node).is_none().then_some(NO_VOLUME);
        let reasons: Vec<_> = affinity_conflict.into_iter().chain(no_volume).map(Into::into).collect();
        (!reasons.is_empty()).then(|| FilterFailure::new(FailureCode::UnschedulableAndUnresolvable, reasons))
    })
}

#[cfg(test)]
mod tests {
    use coracle_objects::storage::SELECTED_NODE;
    use serde_json::json;

    use super::{AssumedBinding, VolumeNeeds};
    use crate::fixtures::{TestCluster, claim, node, pod, volume};

    #[test]
    fn a_pod_goes_where_its_claims_can_be_served() {
        let of_class = |class: &str| claim("c").spec("storageClassName", json!(class));
        let local = |name, node| volume(name).spec("storageClassName", json!("local")).reachable_from(node);
        let reserved = local("w", "b").spec("claimRef", json!({"namespace": "default", "name": "c"}));
        let too_large = of_class("local").spec("resources", json!({"requests": {"storage": "2Gi"}}));
        for (claim, volumes, allowed) in [
            (claim("other"), vec![], r#"persistentvolumeclaim "c" not found"#),
            (claim("c"), vec![volume("v")], "pod has unbound immediate PersistentVolumeClaims"),
            (claim("c").bound_to("v").deleting(), vec![volume("v")], r#"persistentvolumeclaim "c" is being deleted"#),
            (claim("c").bound_to("v"), vec![volume("v")], "a b"),
            (claim("c").bound_to("v"), vec![local("v", "b")], "b"),
            (of_class("local"), vec![local("v", "a")], "a"),
            (of_class("local"), vec![local("v", "a"), reserved], "b"),
            (too_large, vec![local("v", "a")], ""),
            (of_class("dynamic"), vec![], "a b"),
            (of_class("only-on-a"), vec![], "a"),
            (of_class("dynamic").set(&["metadata", "annotations", SELECTED_NODE], json!("b")), vec![], "b"),
        ] {
            let cluster = TestCluster::of([node("a"), node("b")], []).with_storage([claim], volumes);
            assert_eq!(cluster.allowed(pod("p").using("c")), allowed);
        }
    }

    #[test]
    fn the_smallest_volume_is_chosen_whether_or_not_it_is_local() {
        let sized = |name, size| {
            volume(name).spec("storageClassName", json!("local")).spec("capacity", json!({"storage": size}))
        };
        let volumes = [
            sized("small", "1Gi").reachable_from("a"),
            sized("shared", "2Gi"),
            sized("large", "3Gi").reachable_from("b"),
        ];
        let TestCluster(cluster) =
            TestCluster::of([], []).with_storage([claim("c").spec("storageClassName", json!("local"))], volumes);
        let needs = VolumeNeeds::of(&pod("p").using("c").build(), &cluster.storage).unwrap();
        for (host, expected) in [("a", "small"), ("b", "shared")] {
            let bindings = needs.bindings(&node(host).build()).unwrap();
            assert!(matches!(&bindings[..], [AssumedBinding::Volume(_, volume)] if volume.metadata.name == expected));
        }
    }

    #[test]
    fn two_claims_need_two_volumes() {
        let claims = ["c", "d"].map(|name| claim(name).spec("storageClassName", json!("local")));
        let volumes = [("u", "a"), ("v", "b"), ("w", "b")]
            .map(|(name, node)| volume(name).spec("storageClassName", json!("local")).reachable_from(node));
        let cluster = TestCluster::of([node("a"), node("b")], []).with_storage(claims, volumes);
        assert_eq!(cluster.allowed(pod("p").using("c").using("d")), "b");
    }
}
