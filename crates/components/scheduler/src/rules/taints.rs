//! Taints keep away the pods that do not tolerate them, or with `PreferNoSchedule` discourage them.

use coracle_objects::Pod;
use coracle_objects::node::Effect;
use coracle_placement::{tolerates, untolerated_taint};

use super::{BEST, Prepared, Refusal, check, scaled};
use crate::cluster::{Cluster, Host, Tenant};

pub(super) fn repel(pod: &Pod, host: &Host) -> bool {
    untolerated_taint(&pod.spec.tolerations, host.taints(), &[Effect::NoSchedule, Effect::NoExecute]).is_some()
}

pub(super) fn filter<'a>(tenant: &'a Tenant, _: &'a Cluster) -> Prepared<'a> {
    check(|site| repel(&tenant.pod, site.host).then(|| Refusal::firm("node(s) had untolerated taint(s)")))
}

pub(super) fn score(tenant: &Tenant, _: &Cluster, hosts: &[&Host]) -> Option<Vec<i64>> {
    let objections = |host: &&Host| {
        let soft = host.taints().iter().filter(|taint| taint.effect == Effect::PreferNoSchedule);
        soft.map(|taint| i64::from(!tolerates(&tenant.pod.spec.tolerations, taint))).sum()
    };
    Some(scaled(hosts.iter().map(objections).collect())?.into_iter().map(|each| BEST - each).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::{Scene, node, pod};

    #[test]
    fn hard_taints_refuse_and_soft_ones_lower_the_score() {
        let hard = [node("a").taint("x", "NoSchedule"), node("b").taint("y", "NoExecute")];
        let soft = || node("c").taint("x", "PreferNoSchedule");
        let scene = Scene::of(hard.into_iter().chain([soft(), soft().named("d").taint("y", "PreferNoSchedule")]), []);
        for (pod, allowed, scores) in [
            (pod("p"), "c d", vec![100, 100, 50, 0]),
            (pod("p").tolerating("x"), "a c d", vec![100, 100, 100, 0]),
            (pod("p").tolerating(""), "a b c d", vec![]),
        ] {
            assert_eq!((scene.allowed(pod.clone()).as_str(), scene.scores(score, pod)), (allowed, scores));
        }
    }
}
