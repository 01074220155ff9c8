//! The DaemonSet controller, which keeps one pod on each eligible node.

mod node_pods;
mod placement;
mod plan;
mod view;

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Time};
use coracle_client::{Informer, Requeue};
use coracle_objects::pod::Phase;

use coracle_objects::{Node, Pod, Resource, View};
use parking_lot::Mutex;

use serde_json::Value;

use self::placement::DaemonPodTemplate;
use self::plan::PodsByNode;
use self::view::DaemonSet;
use crate::setup::Setup;
use crate::workload::{BURST_REPLICAS, ControllerBase, PodTracker, REVISION_LABEL, RevisionControl};

const MAX_BACKOFF_SECONDS: i64 = 15 * 60;

struct Controller {
    base: ControllerBase<DaemonSet, Pod>,
    tracker: PodTracker<PodsByNode>,
    revisions: RevisionControl,
    nodes: Informer<Node>,
    failed_pod_backoff: Mutex<FailedPodBackoff>,
}

pub(crate) async fn run(setup: &Setup) {
    let base = ControllerBase::<DaemonSet, Pod>::new(&setup.context);
    let nodes = setup.context.informers.of::<Node>();
    let tracker = base.pod_tracker();
    let changes = tracker.changes().clone();
    let _nodes = nodes.on_change_without_replay(move |before, after| {
        let [old, new] = [before, after].map(|node| node.map(|node| (&node.metadata.labels, &node.spec.taints)));
        after.or(before).filter(|_| old != new).into_iter().for_each(|node| changes.record_node(&node.metadata.name));
    });
    let controller = Controller {
        tracker,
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

        let mut pods =
            self.tracker.claim(&base.children, &*set, &|_| Some(true), PodsByNode::empty(&set, &hash), now).await?;
        self.refresh_nodes(&set, &pod_template, &mut pods.summary);
        let mut plan = pods.summary.plan(&set);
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
        base.queue.pace(&set.key(), retry_times.len());
        let new: Vec<Value> = plan.create.iter().take(BURST_REPLICAS).map(|node| pod_template.pod_for(node)).collect();
        let outcome =
            base.pod_control(&set).create_pods(&new).await.and(base.pod_control(&set).delete_pods(&plan.delete).await);

        self.tracker.refresh(&base.children, &set.metadata, &mut pods, now);
        base.owners.set_status(&set, &set.status, &pods.summary.status(&set, history.collisions)).await?;
        let live = pods.summary.revisions().chain([&*hash]).collect();
        self.revisions.prune(&history, live, set.spec.revision_history_limit).await?;
        outcome.map(|()| retry_times.into_iter().chain(pods.next_change()).min().into())
    }

    fn refresh_nodes(&self, set: &DaemonSet, pod_template: &DaemonPodTemplate, by_node: &mut PodsByNode) {
        let mut changed = self.tracker.changes().take_nodes(&set.metadata.uid);
        if !std::mem::replace(&mut by_node.has_all_nodes, true) {
            changed.extend(self.nodes.all().iter().map(|node| node.metadata.name.clone()));
        }
        for name in changed {
            by_node.set_node(&name, self.nodes.get(&ObjectKey::cluster(&name)).map(|node| pod_template.fit(&node)));
        }
    }
}

/// Slows the replacement of pods that keep failing on a node. For each DaemonSet's uid and node, it holds the time of
/// the last replacement and the delay after it, in seconds.
#[derive(Default)]
struct FailedPodBackoff {
    replacements: HashMap<(String, String), (Time, i64)>,
    last_sweep: Time,
}

impl FailedPodBackoff {
    /// Records a replacement and returns `None` if one is allowed now. Otherwise returns when it will be.
    fn try_replace(&mut self, set: &str, node: &str, now: Time) -> Option<Time> {
        let is_recent = |time: Time| time.plus_seconds(2 * MAX_BACKOFF_SECONDS) > now;
        if !is_recent(self.last_sweep) {
            self.replacements.retain(|_, (last, _)| is_recent(*last));
            self.last_sweep = now;
        }
        let key = (set.to_owned(), node.to_owned());
        let last = self.replacements.get(&key).copied().filter(|(last, _)| is_recent(*last));
        let allowed = last.map(|(last, seconds)| last.plus_seconds(seconds)).filter(|allowed| *allowed > now);
        if allowed.is_none() {
            self.replacements.insert(key, (now, last.map_or(1, |(_, seconds)| (seconds * 2).min(MAX_BACKOFF_SECONDS))));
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
