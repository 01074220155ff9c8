//! A pod goes where each of its claims has a volume, or can get one.

use std::sync::Arc;

use coracle_objects::storage::{Phase, TopologyTerm};
use coracle_objects::{Node, PersistentVolume, PersistentVolumeClaim, Pod, StorageClass};
use coracle_placement::selector_matches;

use super::{Prepared, Refusal, check};
use crate::cluster::{Cluster, Pledge, Storage, Tenant};

const OUT_OF_REACH: &str = "node(s) didn't match PersistentVolume's node affinity";
const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";

/// What a pod's claims ask of a node.
pub(crate) struct Needs<'a> {
    bound: Vec<&'a PersistentVolume>,
    /// Smallest first.
    waiting: Vec<Waiting<'a>>,
}

/// A claim that is bound only once a pod that uses it has a node.
struct Waiting<'a> {
    claim: &'a Arc<PersistentVolumeClaim>,
    supply: Supply<'a>,
}

enum Supply<'a> {
    Reserved(&'a PersistentVolume),
    ProvisioningFor(&'a str),
    Open(Vec<&'a Arc<PersistentVolume>>, &'a StorageClass),
}

impl<'a> Needs<'a> {
    /// Fails if a claim is not ready to be used on any node.
    pub(crate) fn of(pod: &Pod, storage: &'a Storage) -> Result<Self, String> {
        let (mut bound, mut waiting) = (Vec::new(), Vec::new());
        for claim in usable_claims(pod, storage)? {
            let (name, volume) = (&claim.metadata.name, &claim.spec.volume_name);
            if claim.is_bound() {
                let missing = || format!("persistentvolume {volume:?} of persistentvolumeclaim {name:?} not found");
                bound.push(&**storage.volume(volume).ok_or_else(missing)?);
                continue;
            }
            let class = claim.class().and_then(|class| storage.classes.get(class));
            let class = class.filter(|class| class.waits_for_consumer() && volume.is_empty());
            let class = class.ok_or("pod has unbound immediate PersistentVolumeClaims")?;
            let supply = match (storage.selected_node(claim), storage.reserved_for(claim)) {
                (Some(node), _) => Supply::ProvisioningFor(node),
                (_, Some(volume)) => Supply::Reserved(volume),
                _ => Supply::Open(storage.available_to(claim), class),
            };
            waiting.push(Waiting { claim, supply });
        }
        waiting.sort_by_key(|each| (each.claim.size(), &each.claim.metadata.name));
        waiting.dedup_by_key(|each| &each.claim.metadata.name);
        Ok(Self { bound, waiting })
    }

    pub(crate) fn are_all_bound(&self) -> bool {
        self.waiting.is_empty()
    }

    /// What remains to be written for the waiting claims to be bound on this node, or `None` if they cannot be.
    pub(crate) fn pledges(&self, node: &Node) -> Option<Vec<Pledge>> {
        let (mut pledges, mut taken) = (Vec::new(), Vec::new());
        for Waiting { claim, supply } in &self.waiting {
            match supply {
                Supply::Reserved(volume) if reaches(node, volume) => {}
                Supply::ProvisioningFor(name) if *name == node.metadata.name => {}
                Supply::Open(volumes, class) => {
                    match volumes.iter().find(|each| reaches(node, each) && !taken.contains(&&each.metadata.name)) {
                        Some(&volume) => {
                            taken.push(&volume.metadata.name);
                            pledges.push(Pledge::Volume(Arc::clone(claim), volume.clone()));
                        }
                        None if provisions_for(node, class) => {
                            pledges.push(Pledge::Provision(Arc::clone(claim), node.metadata.name.clone()));
                        }
                        None => return None,
                    }
                }
                _ => return None,
            }
        }
        Some(pledges)
    }
}

fn usable_claims<'a>(pod: &Pod, storage: &'a Storage) -> Result<Vec<&'a Arc<PersistentVolumeClaim>>, String> {
    let claims = pod.claims().map(|(key, is_ephemeral)| {
        let is_ours = |claim: &PersistentVolumeClaim| {
            claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid)
        };
        let fault = match storage.claims.get(&key) {
            None if is_ephemeral => "has yet to be created for its ephemeral volume",
            None => "not found",
            Some(claim) if claim.status.phase == Phase::Lost => "has lost its volume",
            Some(claim) if claim.metadata.is_deleting() => "is being deleted",
            Some(claim) if is_ephemeral && !is_ours(claim) => "was not created for this pod",
            Some(claim) => return Ok(claim),
        };
        Err(format!("persistentvolumeclaim {:?} {fault}", key.name))
    });
    claims.collect()
}

fn reaches(node: &Node, volume: &PersistentVolume) -> bool {
    volume.spec.node_affinity.required.as_ref().is_none_or(|selector| selector_matches(selector, node))
}

fn provisions_for(node: &Node, class: &StorageClass) -> bool {
    let admits = |term: &TopologyTerm| {
        let (labels, wanted) = (&node.metadata.labels, &term.match_label_expressions);
        !wanted.is_empty() && wanted.iter().all(|each| labels.get(&each.key).is_some_and(|v| each.values.contains(v)))
    };
    class.provisions() && (class.allowed_topologies.is_empty() || class.allowed_topologies.iter().any(admits))
}

pub(super) fn filter<'a>(tenant: &'a Tenant, cluster: &'a Cluster) -> Prepared<'a> {
    let needs = Needs::of(&tenant.pod, &cluster.storage)?;
    if needs.bound.is_empty() && needs.waiting.is_empty() {
        return Ok(None);
    }
    check(move |site| {
        let node = &site.host.node;
        let out_of_reach = needs.bound.iter().any(|volume| !reaches(node, volume)).then_some(OUT_OF_REACH);
        let no_volume = needs.pledges(node).is_none().then_some(NO_VOLUME);
        let reasons: Vec<_> = out_of_reach.into_iter().chain(no_volume).map(Into::into).collect();
        (!reasons.is_empty()).then(|| Refusal { reasons, ..Refusal::default() })
    })
}

#[cfg(test)]
mod tests {
    use coracle_objects::storage::SELECTED_NODE;
    use serde_json::json;

    use crate::scene::{Scene, claim, node, pod, volume};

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
            let scene = Scene::of([node("a"), node("b")], []).with_storage([claim], volumes);
            assert_eq!(scene.allowed(pod("p").using("c")), allowed);
        }
    }

    #[test]
    fn two_claims_need_two_volumes() {
        let claims = ["c", "d"].map(|name| claim(name).spec("storageClassName", json!("local")));
        let volumes = [("u", "a"), ("v", "b"), ("w", "b")]
            .map(|(name, node)| volume(name).spec("storageClassName", json!("local")).reachable_from(node));
        let scene = Scene::of([node("a"), node("b")], []).with_storage(claims, volumes);
        assert_eq!(scene.allowed(pod("p").using("c").using("d")), "b");
    }
}
