//! Two pods on a node cannot share a host port.

use super::{Prepared, Refusal, check};
use crate::cluster::{Cluster, Tenant};

const TAKEN: &str = "node(s) didn't have free ports for the requested pod ports";

pub(super) fn filter<'a>(tenant: &'a Tenant, _: &'a Cluster) -> Prepared<'a> {
    check(|site| site.usage.ports.conflicts_with(&tenant.usage.ports).then(|| Refusal::curable(TAKEN)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::scene::{Scene, node, pod};

    #[test]
    fn a_taken_port_refuses_the_node() {
        let on_port = |port: i32| pod("p").spec("containers", json!([{"ports": [{"hostPort": port}]}]));
        let scene = Scene::of([node("a"), node("b")], [on_port(80).on("a")]);
        assert_eq!([80, 81].map(|port| scene.allowed(on_port(port))), ["b", "a b"]);
    }
}
