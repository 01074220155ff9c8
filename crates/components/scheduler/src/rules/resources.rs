//! The requests on a node never add up to more than it has.

use super::{Prepared, Refusal, check};
use crate::cluster::{Cluster, Tenant};

pub(super) fn filter<'a>(tenant: &'a Tenant, _: &'a Cluster) -> Prepared<'a> {
    check(|site| {
        let mut refusal = Refusal { curable: true, ..Refusal::default() };
        for shortage in site.usage.insufficient_resources(&tenant.usage, &site.host.allocatable) {
            refusal.curable &= shortage.requested <= shortage.allocatable;
            refusal.reasons.push(match shortage.resource {
                "pods" => "Too many pods".into(),
                resource => format!("Insufficient {resource}").into(),
            });
        }
        (!refusal.reasons.is_empty()).then_some(refusal)
    })
}

#[cfg(test)]
mod tests {
    use crate::scene::{Scene, node, pod};

    #[test]
    fn a_pod_needs_what_it_requests_to_be_free() {
        let scene = Scene::of([node("a"), node("b")], [pod("busy").cpu("3").on("a")]);
        assert_eq!(["1", "1001m", "5"].map(|cpu| scene.allowed(pod("p").cpu(cpu))), ["a b", "b", ""]);
    }
}
