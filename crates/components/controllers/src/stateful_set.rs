//! The StatefulSet controller, which keeps numbered pods that each have their own claims.

mod claims;
mod identity;
mod plan;

use std::sync::Arc;

use coracle_api::{Gate, Labels, Result};
use coracle_client::{Patch, Requeue};
use coracle_objects::{Pod, StatefulSet, View};
use serde_json::json;

use self::claims::Claims;
use self::plan::{Plan, PodsByOrdinal};
use crate::setup::Setup;
use crate::workload::{ControllerBase, ControllerRevision, Owner, ReplacementBackoff, RevisionControl};

impl Owner for StatefulSet {
    const COMPONENT: &'static str = "statefulset-controller";

    fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.matches(labels)
    }
}

struct Controller {
    base: ControllerBase<StatefulSet, Pod>,
    revisions: RevisionControl,
    claims: Claims,
    backoff: ReplacementBackoff,
}

pub(crate) async fn run(setup: &Setup) {
    let base = ControllerBase::<StatefulSet, Pod>::new(&setup.context);
    let backoff = base.replacement_backoff(&setup.context);
    let controller = Controller {
        revisions: base.revision_control(&setup.context),
        claims: Claims::new(&setup.context, &base),
        backoff,
        base,
    };
    controller.base.run(|set| controller.reconcile(set)).await;
}

impl Controller {
    async fn reconcile(&self, set: Arc<StatefulSet>) -> Result<Requeue> {
        let base = &self.base;
        let now = self.base.clock.now();
        let pods = base.children.claim(&*set, &|pod| Some(identity::ordinal(&set, pod).is_some())).await?;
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

            let mut by_ordinal = PodsByOrdinal::new(&set, &pods, now);
            by_ordinal.has_max_unavailable = base.profile.has(Gate::MaxUnavailableStatefulSet);
            let mut plan = by_ordinal.plan(&status.update_revision);
            retry_at = plan.create.first().and_then(|_| self.backoff.retry_time(&set.key(), now));
            plan.create.retain(|_| retry_at.is_none());
            outcome = self.execute(&set, &by_ordinal, plan, [current, update]).await;
            self.revisions.prune(&history, &pods, &status.current_revision, set.spec.revision_history_limit).await?;
        }
        let pods = base.children_of(&set);
        let by_ordinal = PodsByOrdinal::new(&set, &pods, now);
        base.owners.set_status(&set, &set.status, &by_ordinal.update_status(status)).await?;
        outcome.map(|()| by_ordinal.availability.next_change(&pods).into_iter().chain(retry_at).min().into())
    }

    async fn execute(
        &self,
        set: &StatefulSet,
        by_ordinal: &PodsByOrdinal<'_>,
        plan: Plan,
        [current, update]: [&ControllerRevision; 2],
    ) -> Result<()> {
        let base = &self.base;
        // This comes before any deletion, so that a claim which must go with its pod already names the pod as its
        // owner.
        for (ordinal, pod) in &by_ordinal.pods {
            self.claims.sync_for_pod(set, *ordinal, pod).await?;
            let labels = identity::labels(set, *ordinal);
            if labels.iter().any(|(name, value)| pod.metadata.labels.get(name) != Some(value)) {
                base.children.patch(pod, Patch::merge(json!({"metadata": {"labels": labels}}))).await?;
            }
        }
        base.pod_control(set).delete_pods(&plan.delete).await?;
        let mut new = Vec::new();
        for ordinal in plan.create {
            if self.claims.create_missing(set, ordinal).await? {
                let revision = if by_ordinal.uses_current_revision(ordinal) { current } else { update };
                new.push(identity::pod(set, ordinal, revision));
            }
        }
        base.pod_control(set).create_pods(&new).await
    }
}
