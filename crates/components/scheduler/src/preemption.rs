//! Makes room for a pod by removing pods of lower priority.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::{Condition, Pod, View};

use crate::choice::{Diagnosis, FEWEST_COMPARED, none_available};
use crate::cluster::{Cluster, Host, Tenant};
use crate::rules::{Cue, Filters, Refusal, Site};

pub(crate) const CONDITION: &str = "DisruptionTarget";
pub(crate) const REASON: &str = "PreemptionByScheduler";

pub(crate) enum Preemption {
    /// No node would do. Room that is held for the pod is given up.
    Useless,
    /// The pod may not preempt, or its victims are still leaving. It keeps any room that is held for it.
    NotNow,
    On {
        node: String,
        victims: Vec<Arc<Pod>>,
    },
}

struct Candidate<'a> {
    host: &'a Host,
    /// Most important first.
    victims: Vec<&'a Tenant>,
    /// How many of them a disruption budget should have protected.
    violations: usize,
}

/// Higher priority first, then the longest running. A pod that has not started comes last.
fn importance(tenant: &Tenant) -> (Reverse<i32>, bool, Option<Time>) {
    (Reverse(tenant.priority()), tenant.pod.status.start_time.is_none(), tenant.pod.status.start_time)
}

impl Candidate<'_> {
    fn harm(&self) -> impl Ord {
        // Priorities are shifted above zero, so that one more victim is always worse.
        let sum: i64 = self.victims.iter().map(|each| i64::from(each.priority()) - i64::from(i32::MIN)).sum();
        let foremost = self.victims.first();
        let priority = foremost.map(|each| each.priority());
        let seniority = Reverse(foremost.map(|each| importance(each)));
        (self.violations, priority, sum, self.victims.len(), seniority, self.host.name())
    }
}

/// Decides for a pod that every node refused, and says why if the answer is no. Adds to `cues` what could change it.
pub(crate) fn consider(
    filters: &Filters,
    cluster: &Cluster,
    refused: &[(&Host, Refusal)],
    cues: &mut BTreeSet<Cue>,
) -> (Preemption, Option<String>) {
    let (tenant, not_now) = (filters.tenant, |why| (Preemption::NotNow, Some(format!("not eligible due to {why}."))));
    if tenant.pod.spec.preemption_policy == "Never" {
        return not_now("preemptionPolicy=Never");
    }
    let hopeful: Vec<_> = refused.iter().filter(|(_, refusal)| refusal.curable).map(|(host, _)| *host).collect();
    let nominated = cluster.nomination(&tenant.pod.key()).filter(|host| hopeful.iter().any(|each| each.id == host.id));
    if nominated.is_some_and(|host| host.tenants_below(tenant.priority()).iter().any(|each| is_leaving(&each.pod))) {
        cues.insert(Cue::Room);
        return not_now("a terminating pod on the nominated node");
    }

    let (mut candidates, mut diagnosis) = (Vec::new(), Diagnosis::default());
    let (enough, mut found_harmless) = ((hopeful.len() / 10).max(FEWEST_COMPARED), false);
    for host in &hopeful {
        match candidate(filters, cluster, host) {
            Ok(candidate) => {
                found_harmless |= candidate.violations == 0;
                candidates.push(candidate);
            }
            Err(refusal) => diagnosis.add(&refusal),
        }
        if found_harmless && candidates.len() >= enough {
            break;
        }
    }
    cues.extend(&diagnosis.cues);
    let Some(Candidate { host, victims, .. }) = candidates.iter().min_by_key(|each| each.harm()) else {
        diagnosis.count("Preemption is not helpful for scheduling", cluster.node_count() - hopeful.len());
        return (Preemption::Useless, Some(none_available(cluster, diagnosis)));
    };
    cues.insert(Cue::Room);
    let victims = victims.iter().map(|victim| victim.pod.clone()).collect();
    (Preemption::On { node: host.name().to_owned(), victims }, None)
}

fn is_leaving(pod: &Pod) -> bool {
    pod.metadata.is_deleting()
        && Condition::find(&pod.status.conditions, CONDITION).is_some_and(|condition| condition.reason == REASON)
}

/// Removes every pod of lower priority, then lets each stay that can: those under a spent budget first.
fn candidate<'a>(filters: &Filters, cluster: &'a Cluster, host: &'a Host) -> Result<Candidate<'a>, Refusal> {
    let mut lower: Vec<&Tenant> = host.tenants_below(filters.tenant.priority()).iter().map(|each| &**each).collect();
    if lower.is_empty() {
        return Err(Refusal::firm("No preemption victims found for incoming pod"));
    }
    let mut site = Site::of(host);
    lower.iter().for_each(|tenant| site.depart(tenant));
    if let Some(refusal) = filters.refusal(&site) {
        return Err(refusal);
    }

    lower.sort_by_key(|tenant| (importance(tenant), &tenant.pod.metadata.name));
    let mut allowances = HashMap::new();
    let (protected, rest): (Vec<_>, Vec<_>) = lower.into_iter().partition(|tenant| {
        let overdrawn = cluster.groups.budgets_of(&tenant.pod).filter(|budget| {
            let left = allowances.entry(budget.key()).or_insert(i64::from(budget.status.disruptions_allowed));
            *left -= 1;
            *left < 0
        });
        overdrawn.count() > 0
    });
    let mut must_go = |tenant: &&'a Tenant| {
        site.stay(tenant);
        filters.refusal(&site).inspect(|_| site.depart(tenant)).is_some()
    };
    let mut victims: Vec<_> = protected.into_iter().filter(&mut must_go).collect();
    let violations = victims.len();
    victims.extend(rest.into_iter().filter(must_go));
    victims.sort_by_key(|tenant| importance(tenant));
    Ok(Candidate { host, victims, violations })
}

#[cfg(test)]
mod tests {
    use coracle_objects::node::HOSTNAME_LABEL;
    use serde_json::json;

    use super::*;
    use crate::choice::choose;
    use crate::scene::{Draft, Scene, node, pod};

    fn running(name: &str, priority: i32, cpu: &str) -> Draft<Pod> {
        pod(name).priority(priority).cpu(cpu).on(&name[..1])
    }

    fn urgent(cpu: &str) -> Draft<Pod> {
        pod("urgent").priority(10).cpu(cpu)
    }

    fn victims(Scene(cluster): &Scene, pod: Draft<Pod>) -> String {
        let Preemption::On { victims, .. } = choose(&pod.tenant(), cluster, &mut 0).err().unwrap().preemption else {
            return String::new();
        };
        victims.iter().map(|victim| victim.metadata.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_fewest_and_least_important_pods_go() {
        let started =
            |pod: Draft<Pod>, year| pod.set(&["status", "startTime"], json!(format!("{year}-01-01T00:00:00Z")));
        let shy = running("a1", 1, "0").avoiding("loud", HOSTNAME_LABEL);
        for (placed, pod, expected) in [
            (vec![running("a1", 10, "4"), running("b1", 11, "4")], urgent("1"), ""),
            (vec![running("a1", 1, "4"), running("b1", 1, "4")], urgent("5"), ""),
            (
                vec![running("a1", 1, "4"), running("b1", 1, "4")],
                urgent("1").spec("preemptionPolicy", json!("Never")),
                "",
            ),
            (vec![running("a1", 5, "4"), running("b1", 1, "2"), running("b2", 2, "2")], urgent("4"), "b2 b1"),
            (vec![running("a1", 1, "1"), running("a2", 2, "3"), running("b1", 9, "4")], urgent("2"), "a2"),
            (vec![running("a1", -5, "2"), running("a2", -5, "2"), running("b1", -5, "4")], urgent("4"), "b1"),
            (vec![started(running("a1", 1, "4"), 2020), started(running("b1", 1, "4"), 2021)], urgent("1"), "b1"),
            (vec![shy, running("a2", 0, "1"), running("b1", 99, "4")], urgent("1").label("app", "loud"), "a1"),
        ] {
            assert_eq!(victims(&Scene::of([node("a"), node("b")], placed), pod), expected);
        }
    }

    #[test]
    fn a_spent_budget_turns_preemption_elsewhere_if_it_can() {
        let guarded = |name| running(name, 1, "2").label("app", "guarded");
        for (allowed, placed, expected) in [
            (0, vec![guarded("a1"), running("a2", 99, "2"), running("b1", 5, "4")], "b1"),
            (1, vec![guarded("a1"), running("a2", 99, "2"), running("b1", 5, "4")], "a1"),
            (0, vec![guarded("a1"), running("a2", 5, "2"), running("b1", 99, "4")], "a2"),
            (0, vec![guarded("a1"), running("a2", 99, "2"), running("b1", 99, "4")], "a1"),
        ] {
            let budget: Arc<coracle_objects::PodDisruptionBudget> = Draft::new("budget")
                .within("default")
                .spec("selector", json!({"matchLabels": {"app": "guarded"}}))
                .set(&["status", "disruptionsAllowed"], json!(allowed))
                .build();
            let mut scene = Scene::of([node("a"), node("b")], placed);
            scene.0.groups.budgets.insert(budget.key(), budget);
            assert_eq!(victims(&scene, urgent("2")), expected);
        }
    }
}
