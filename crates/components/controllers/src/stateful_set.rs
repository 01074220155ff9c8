//! The StatefulSet controller, which keeps numbered pods that each have their own claims.

mod by_ordinal;
mod claims;
mod identity;
mod plan;

use std::sync::Arc;

use coracle_api::{Gate, Labels, Result};
use coracle_client::{Patch, Requeue};
use coracle_objects::{Pod, StatefulSet, View};
use serde_json::json;

use self::by_ordinal::PodsByOrdinal;
use self::claims::Claims;
use self::plan::Plan;
use crate::selector_index::Selector;
use crate::setup::Setup;
use crate::workload::{ControllerBase, ControllerRevision, Owner, PodTracker, ReplacementBackoff, RevisionControl};

impl Owner for StatefulSet {
    const COMPONENT: &'static str = "statefulset-controller";
}

impl Selector for StatefulSet {
    fn required_labels(&self) -> Option<&Labels> {
        Some(&self.spec.selector.match_labels)
    }

    fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.matches(labels)
    }
}

struct Controller {
    base: ControllerBase<StatefulSet, Pod>,
    tracker: PodTracker<PodsByOrdinal>,
    revisions: RevisionControl,
    claims: Claims,
    backoff: ReplacementBackoff,
}

pub(crate) async fn run(setup: &Setup) {
    let base = ControllerBase::<StatefulSet, Pod>::new(&setup.context);
    let backoff = base.replacement_backoff(&setup.context);
    let tracker = base.pod_tracker();
    let controller = Controller {
        revisions: base.revision_control(&setup.context),
        claims: Claims::new(&setup.context, &base, tracker.changes().clone()),
        tracker,
        backoff,
        base,
    };
    controller.base.run(|set| controller.reconcile(set)).await;
}

impl Controller {
    async fn reconcile(&self, set: Arc<StatefulSet>) -> Result<Requeue> {
        let base = &self.base;
        let now = self.base.clock.now();
        let filter = |pod: &Pod| Some(identity::ordinal(&set.metadata.name, pod).is_some());
        let mut pods = self.tracker.claim(&base.children, &*set, &filter, PodsByOrdinal::empty(&set), now).await?;
        let mut status = set.status.clone();
        let mut outcome = Ok(());
        let mut retry_at = None;
        if !set.metadata.is_deleting() {
            let history = self
                .revisions
                .record(&*set, &set.spec.template, "controller.kubernetes.io/hash", status.collision_count)
                .await?;
            let update = &history.latest;
            let current =
                history.earlier.iter().find(|each| each.metadata.name == status.current_revision).unwrap_or(update);
            status.current_revision.clone_from(&current.metadata.name);
            status.update_revision.clone_from(&update.metadata.name);
            status.collision_count = history.collisions.or(Some(0));

            let has_max_unavailable = base.profile.has(Gate::MaxUnavailableStatefulSet);
            let mut plan = plan::plan(&set, &pods.summary, &status.update_revision, has_max_unavailable);
            retry_at = plan.create.first().and_then(|_| self.backoff.retry_time(&set.key(), now));
            plan.create.retain(|_| retry_at.is_none());
            outcome = self.execute(&set, &mut pods.summary, plan, [current, update]).await;
            let live = pods.summary.revisions().map(|(name, _)| name).chain([&*status.current_revision]).collect();
            self.revisions.prune(&history, live, set.spec.revision_history_limit).await?;
        }
        self.tracker.refresh(&base.children, &set.metadata, &mut pods, now);
        base.owners.set_status(&set, &set.status, &plan::update_status(&set, &pods.summary, status)).await?;
        outcome.map(|()| pods.next_change().into_iter().chain(retry_at).min().into())
    }

    async fn execute(
        &self,
        set: &StatefulSet,
        by_ordinal: &mut PodsByOrdinal,
        plan: Plan,
        [current, update]: [&ControllerRevision; 2],
    ) -> Result<()> {
        let base = &self.base;
        // This comes before any deletion, so that a claim which must go with its pod already names the pod as its
        // owner.
        by_ordinal.rescale(identity::ordinals(set));
        while let Some(ordinal) = by_ordinal.unsynced.first().copied() {
            if let Some(pod) = by_ordinal.pods.get(&ordinal) {
                self.claims.sync_for_pod(set, ordinal, pod).await?;
                let labels = identity::labels(set, ordinal);
                if labels.iter().any(|(name, value)| pod.metadata.labels.get(name) != Some(value)) {
                    base.children.patch(pod, Patch::merge(json!({"metadata": {"labels": labels}}))).await?;
                }
            }
            by_ordinal.unsynced.remove(&ordinal);
        }
        base.pod_control(set).delete_pods(&plan.delete).await?;
        let mut new = Vec::new();
        for ordinal in plan.create {
            if self.claims.create_missing(set, ordinal).await? {
                let revision = if plan::uses_current_revision(set, ordinal) { current } else { update };
                new.push(identity::pod(set, ordinal, revision));
            }
        }
        base.pod_control(set).create_pods(&new).await
    }
}
