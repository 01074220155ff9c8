//! A `ReadWriteOncePod` claim serves one pod at a time.

use coracle_api::ObjectKey;
use coracle_objects::Pod;

use super::{Prepared, Refusal, check};
use crate::cluster::{Cluster, Tenant};

const IN_USE: &str = "node(s) unavailable because another pod uses a claim with ReadWriteOncePod access mode";

pub(super) fn uses(pod: &Pod, claim: &ObjectKey) -> bool {
    pod.claims().any(|(each, _)| each == *claim)
}

pub(super) fn filter<'a>(tenant: &'a Tenant, cluster: &'a Cluster) -> Prepared<'a> {
    let is_exclusive = |key: &ObjectKey| {
        let claim = cluster.storage.claims.get(key);
        claim.is_some_and(|claim| claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"))
    };
    let exclusive: Vec<_> = tenant.pod.claims().map(|(key, _)| key).filter(is_exclusive).collect();
    if exclusive.is_empty() {
        return Ok(None);
    }
    check(move |site| {
        let in_use = |claim| cluster.storage.users(claim) + site.shift(|pod| uses(pod, claim)) > 0;
        exclusive.iter().any(in_use).then(|| Refusal::curable(IN_USE))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::scene::{Scene, claim, node, pod, volume};

    #[test]
    fn a_second_pod_is_refused_everywhere() {
        for (mode, allowed) in [("ReadWriteOncePod", ""), ("ReadWriteOnce", "a b")] {
            let scene = Scene::of([node("a"), node("b")], [pod("first").using("c").on("a")])
                .with_storage([claim("c").bound_to("v").spec("accessModes", json!([mode]))], [volume("v")]);
            assert_eq!(scene.allowed(pod("second").using("c")), allowed);
        }
    }
}
