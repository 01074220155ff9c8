//! What every rule says about every node, for one pod.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use coracle_api::ObjectKey;
use coracle_client::InformerFactory;
use coracle_objects::{Pod, View};

use crate::cluster::{Cluster, Host, Tenant};
use crate::{Config, rules, shell};

pub struct Explanation {
    /// Where the pod is.
    pub node: Option<String>,
    pub summary: String,
    /// The nodes that fit, in the scheduler's order of preference, then the others by name.
    pub verdicts: Vec<Verdict>,
}

pub struct Verdict {
    pub node: String,
    /// By the rule's name, like `scores`.
    pub refusals: BTreeMap<String, String>,
    /// Weighted. Only a node that fits has any.
    pub scores: BTreeMap<String, i64>,
}

/// Judges a pod as if it were to be placed now. `None` if there is no such pod.
pub async fn explain(informers: &InformerFactory, config: &Config, key: &ObjectKey) -> Option<Explanation> {
    let pods = informers.of::<Pod>();
    let mut cluster = shell::picture(informers).await;
    let tenant = Tenant::new(pods.get(key)?);
    cluster.remove(key);
    let verdicts = verdicts(&tenant, &cluster);
    let summary = summary(&tenant.pod, &config.scheduler_name, &verdicts);
    Some(Explanation { node: tenant.pod.node().map(str::to_owned), summary, verdicts })
}

fn verdicts(tenant: &Tenant, cluster: &Cluster) -> Vec<Verdict> {
    let hosts: Vec<&Host> = cluster.hosts_from(0).collect();
    let verdict = |(host, refusals): (&Host, _)| Verdict { node: host.name().to_owned(), refusals, scores: [].into() };
    let judged = hosts.iter().copied().zip(rules::all_refusals(tenant, cluster, &hosts));
    let (fitting, refused): (Vec<_>, Vec<_>) = judged.partition(|(_, refusals)| refusals.is_empty());

    let suitable: Vec<&Host> = fitting.iter().map(|(host, _)| *host).collect();
    let mut ranked: Vec<_> = fitting.into_iter().map(|each| (each.0.usage.amounts.pods, verdict(each))).collect();
    for (rule, scores) in rules::weighted_scores(tenant, cluster, &suitable) {
        ranked.iter_mut().zip(scores).for_each(|((_, it), score)| _ = it.scores.insert(rule.to_owned(), score));
    }
    ranked.sort_by_cached_key(|(pods, it)| (Reverse(it.scores.values().sum::<i64>()), *pods, it.node.clone()));
    let mut refused: Vec<_> = refused.into_iter().map(verdict).collect();
    refused.sort_by(|a, b| a.node.cmp(&b.node));
    ranked.into_iter().map(|(_, verdict)| verdict).chain(refused).collect()
}

fn summary(pod: &Pod, scheduler: &str, verdicts: &[Verdict]) -> String {
    let (spec, nominated) = (&pod.spec, &pod.status.nominated_node_name);
    let standing = match pod.node() {
        Some(node) => format!("is on {node}"),
        None if !pod.is_active() => "has ended or is being deleted".to_owned(),
        None if !spec.scheduling_gates.is_empty() => "is held by its scheduling gates".to_owned(),
        None if spec.scheduler_name != scheduler => format!("is waiting for the scheduler {:?}", spec.scheduler_name),
        None if !nominated.is_empty() => format!("is waiting for room on {nominated}"),
        None => "is waiting".to_owned(),
    };
    let fitting = verdicts.iter().filter(|verdict| verdict.refusals.is_empty()).count();
    format!("Pod {} {standing}. It fits {fitting} of {} nodes.", pod.key(), verdicts.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::choice::choose;
    use crate::scene::{Scene, node, pod};

    #[test]
    fn each_node_shows_all_its_objections_and_the_first_is_the_schedulers_choice() {
        let nodes = [node("a").taint("x", "NoSchedule"), node("b"), node("c")];
        let Scene(cluster) = Scene::of(nodes, [pod("1").cpu("4").on("a"), pod("2").cpu("2").on("b")]);
        let tenant = pod("p").cpu("1").tenant();
        let verdicts = verdicts(&tenant, &cluster);
        assert_eq!(verdicts.iter().map(|it| &it.node).collect::<Vec<_>>(), ["c", "b", "a"]);
        assert_eq!(verdicts[2].refusals.keys().collect::<Vec<_>>(), ["resources", "taints"]);
        assert_eq!(choose(&tenant, &cluster, &mut 0).ok().unwrap().name(), "c");
    }
}
