//! The DaemonSet controller, which keeps one pod on each eligible node.

mod placement;
mod plan;
mod view;

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::{Result, Time};
use coracle_client::{Informer, Requeue};
use coracle_objects::pod::Phase;

use coracle_objects::{Node, Pod, Resource, View};
use parking_lot::Mutex;

use serde_json::Value;

use self::placement::DaemonPodTemplate;
use self::plan::PodsByNode;
use self::view::{DaemonSet, Status};
use crate::setup::Setup;
use crate::workload::{BURST_REPLICAS, ControllerBase, REVISION_LABEL, RevisionControl};

const MAX_BACKOFF_SECONDS: i64 = 15 * 60;

struct Controller {
    base: ControllerBase<DaemonSet, Pod>,
    revisions: RevisionControl,
    nodes: Informer<Node>,
    failed_pod_backoff: Mutex<FailedPodBackoff>,
}

pub(crate) async fn run(setup: &Setup) {
    let base = ControllerBase::<DaemonSet, Pod>::new(&setup.context);
    let nodes = setup.context.informers.of::<Node>();
    let sets = base.owners.clone();
    let queue = base.queue.clone();
    let _nodes = nodes.on_change(move |before, after| {
        let [before, after] = [before, after].map(|node| node.map(|node| (&node.metadata.labels, &node.spec.taints)));
        if before != after {
            sets.all().iter().for_each(|set| queue.add(set.key()));
        }
    });
    let controller = Controller {
        revisions: base.revision_control(&setup.context),
        base,
        nodes,
        failed_pod_backoff: Mutex::default(),
    };
    controller.base.run(|set| controller.reconcile(set)).await;
}

impl Controller {
    async fn reconcile(&self, set: Arc<DaemonSet>) -> Result<Requeue> {
        if set.metadata.is_deleting() {
            return Ok(Requeue::OnChange);
        }
        self.nodes.wait_for_sync().await;
        let base = &self.base;
        let now = self.base.clock.now();
        let history =
            self.revisions.record(&*set, &set.spec.template, REVISION_LABEL, set.status.collision_count).await?;
        let hash = history.latest.metadata.labels.get(REVISION_LABEL).cloned();
        let hash = hash.unwrap_or_else(|| crate::template::hash(&set.spec.template, history.collisions));
        let pod_template = DaemonPodTemplate::new(&set, &hash)?;
        let nodes = self.nodes.all();

        let pods = base.claim(&set).await?;
        let mut plan = PodsByNode::new(&set, &pod_template, &nodes, &pods, now).plan();
        let mut retry_times = Vec::new();
        for (node, pod) in plan.finished {
            let message = format!("Replacing the finished pod {} on node {node}", pod.metadata.name);
            if pod.status.phase == Phase::Succeeded {
                base.events.normal(set.reference(), "SucceededDaemonPod", message);
            } else if let Some(time) = self.failed_pod_backoff.lock().try_replace(&set.metadata.uid, &node, now) {
                retry_times.push(time);
                continue;
            } else {
                base.events.warning(set.reference(), "FailedDaemonPod", message);
            }
            plan.delete.push(pod);
        }
        let new: Vec<Value> = plan.create.iter().take(BURST_REPLICAS).map(|node| pod_template.pod_for(node)).collect();
        let outcome =
            base.pod_control(&set).create_pods(&new).await.and(base.pod_control(&set).delete_pods(&plan.delete).await);

        let pods = base.children_of(&set);
        let by_node = PodsByNode::new(&set, &pod_template, &nodes, &pods, now);
        base.owners
            .set_status(&set, &set.status, &Status { collision_count: history.collisions, ..by_node.status() })
            .await?;
        self.revisions.prune(&history, &pods, &hash, set.spec.revision_history_limit).await?;
        outcome.map(|()| retry_times.into_iter().chain(by_node.availability.next_change(&pods)).min().into())
    }
}

/// Slows the replacement of pods that keep failing on a node. For each DaemonSet's uid and node, it holds the time of
/// the last replacement and the delay after it, in seconds.
#[derive(Default)]
struct FailedPodBackoff(HashMap<(String, String), (Time, i64)>);

impl FailedPodBackoff {
    /// Records a replacement and returns `None` if one is allowed now. Otherwise returns when it will be.
    fn try_replace(&mut self, set: &str, node: &str, now: Time) -> Option<Time> {
        let key = (set.to_owned(), node.to_owned());
        let allowed =
            self.0.get(&key).map(|(last, seconds)| last.plus_seconds(*seconds)).filter(|allowed| *allowed > now);
        if allowed.is_none() {
            self.0.retain(|_, (last, _)| last.plus_seconds(2 * MAX_BACKOFF_SECONDS) > now);
            let seconds = self.0.get(&key).map_or(1, |(_, seconds)| (seconds * 2).min(MAX_BACKOFF_SECONDS));
            self.0.insert(key, (now, seconds));
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn the_back_off_doubles_and_is_forgotten_after_a_while() {
        let mut failed_pod_backoff = FailedPodBackoff::default();
        let waits = [0, 0, 1, 2, 3, 3, 9000, 9000]
            .map(|now| failed_pod_backoff.try_replace("d", "a", at(now)).map(Time::unix_seconds));
        assert_eq!(waits, [None, Some(1), None, Some(3), None, Some(7), None, Some(9001)]);
    }
}
