//! A cordoned node takes only pods that tolerate being there.

use coracle_objects::node::{Taint, UNSCHEDULABLE_TAINT};
use coracle_placement::tolerates;

use super::{Prepared, Refusal, check};
use crate::cluster::{Cluster, Tenant};

pub(super) fn filter<'a>(tenant: &'a Tenant, _: &'a Cluster) -> Prepared<'a> {
    if tolerates(&tenant.pod.spec.tolerations, &Taint { key: UNSCHEDULABLE_TAINT.to_owned(), ..Taint::default() }) {
        return Ok(None);
    }
    check(|site| site.host.is_cordoned.then(|| Refusal::firm("node(s) were unschedulable")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::scene::{Scene, node, pod};

    #[test]
    fn a_cordon_stops_all_but_tolerating_pods() {
        let scene = Scene::of([node("a").spec("unschedulable", json!(true)), node("b")], []);
        assert_eq!(scene.allowed(pod("p")), "b");
        assert_eq!(scene.allowed(pod("p").tolerating("node.kubernetes.io/unschedulable")), "a b");
    }
}
