//! DaemonSets: one pod on each node that suits it.

mod placing;
mod plan;

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::selector::LabelSelector;
use coracle_api::{Labels, Result, Time};
use coracle_client::{Informer, Requeue};
use coracle_objects::pod::Phase;
use coracle_objects::workload::UpdateStrategy;
use coracle_objects::{Node, ObjectMeta, Pod, Resource, View, resource};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::placing::Blueprint;
use self::plan::Survey;
use crate::Setup;
use crate::family::{BURST, ControllerRevision, Family, Owner, REVISION_LABEL};

const LONGEST_PAUSE_SECONDS: i64 = 15 * 60;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DaemonSet {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

resource!(DaemonSet, "apps", "v1", "daemonsets");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: LabelSelector,
    template: Value,
    update_strategy: UpdateStrategy,
    min_ready_seconds: i32,
    revision_history_limit: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    desired_number_scheduled: i32,
    current_number_scheduled: i32,
    updated_number_scheduled: i32,
    number_misscheduled: i32,
    number_ready: i32,
    number_available: i32,
    number_unavailable: i32,
    collision_count: Option<i32>,
}

impl Owner for DaemonSet {
    const COMPONENT: &'static str = "daemonset-controller";

    fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.matches(labels)
    }
}

struct Controller {
    family: Family<DaemonSet, Pod>,
    revisions: Family<DaemonSet, ControllerRevision>,
    nodes: Informer<Node>,
    pauses: Mutex<Pauses>,
}

pub(crate) async fn run(setup: &Setup) {
    let family = Family::<DaemonSet, Pod>::new(&setup.context);
    let nodes = setup.context.informers.of::<Node>();
    let (sets, queue) = (family.owners.clone(), family.queue.clone());
    let _nodes = nodes.on_change(move |before, after| {
        let [before, after] = [before, after].map(|node| node.map(|node| (&node.metadata.labels, &node.spec.taints)));
        if before != after {
            sets.all().iter().for_each(|set| queue.add(set.key()));
        }
    });
    let controller = Controller { revisions: family.with(&setup.context), family, nodes, pauses: Mutex::default() };
    controller.family.run(|set| controller.reconcile(set)).await;
}

impl Controller {
    async fn reconcile(&self, set: Arc<DaemonSet>) -> Result<Requeue> {
        if set.metadata.is_deleting() {
            return Ok(Requeue::OnChange);
        }
        self.nodes.wait_for_sync().await;
        let (family, now) = (&self.family, self.family.clock.now());
        let history =
            self.revisions.record(&set, &set.spec.template, REVISION_LABEL, set.status.collision_count).await?;
        let hash = history.latest.metadata.labels.get(REVISION_LABEL).cloned();
        let hash = hash.unwrap_or_else(|| crate::template::hash(&set.spec.template, history.collisions));
        let (blueprint, nodes) = (Blueprint::new(&set, &hash)?, self.nodes.all());

        let pods = family.claim(&set).await?;
        let mut plan = Survey::new(&set, &blueprint, &nodes, &pods, now).plan();
        let mut paused_until = Vec::new();
        for (node, pod) in plan.finished {
            let message = format!("Replacing the finished pod {} on node {node}", pod.metadata.name);
            if pod.status.phase == Phase::Succeeded {
                family.events.normal(set.reference(), "SucceededDaemonPod", message);
            } else if let Some(time) = self.pauses.lock().try_replace(&set.metadata.uid, &node, now) {
                paused_until.push(time);
                continue;
            } else {
                family.events.warning(set.reference(), "FailedDaemonPod", message);
            }
            plan.delete.push(pod);
        }
        let new: Vec<Value> = plan.create.iter().take(BURST).map(|node| blueprint.pod_for(node)).collect();
        let outcome = family.create_pods(&set, &new).await.and(family.delete_pods(&set, &plan.delete).await);

        let pods = family.of(&set);
        let survey = Survey::new(&set, &blueprint, &nodes, &pods, now);
        family
            .owners
            .set_status(&set, &set.status, &Status { collision_count: history.collisions, ..survey.status() })
            .await?;
        self.revisions.prune(&history, &pods, &hash, set.spec.revision_history_limit).await?;
        outcome.map(|()| paused_until.into_iter().chain(survey.availability.next_change(&pods)).min().into())
    }
}

/// Slows the replacing of pods that a node keeps refusing. By DaemonSet and node: the last time, and the pause since.
#[derive(Default)]
struct Pauses(HashMap<(String, String), (Time, i64)>);

impl Pauses {
    /// Notes a replacement, or says when the next one is allowed.
    fn try_replace(&mut self, set: &str, node: &str, now: Time) -> Option<Time> {
        let key = (set.to_owned(), node.to_owned());
        let allowed =
            self.0.get(&key).map(|(last, seconds)| last.plus_seconds(*seconds)).filter(|allowed| *allowed > now);
        if allowed.is_none() {
            self.0.retain(|_, (last, _)| last.plus_seconds(2 * LONGEST_PAUSE_SECONDS) > now);
            let seconds = self.0.get(&key).map_or(1, |(_, seconds)| (seconds * 2).min(LONGEST_PAUSE_SECONDS));
            self.0.insert(key, (now, seconds));
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::at;

    #[test]
    fn pauses_double_and_are_forgotten_after_a_quiet_spell() {
        let mut pauses = Pauses::default();
        let waits =
            [0, 0, 1, 2, 3, 3, 9000, 9000].map(|now| pauses.try_replace("d", "a", at(now)).map(Time::unix_seconds));
        assert_eq!(waits, [None, Some(1), None, Some(3), None, Some(7), None, Some(9001)]);
    }
}
