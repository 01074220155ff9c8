//! StatefulSets: numbered pods, each with claims of its own.

mod claims;
mod identity;
mod plan;

use std::sync::Arc;

use coracle_api::{Labels, Result};
use coracle_client::{Patch, Requeue};
use coracle_objects::{Pod, StatefulSet, View};
use serde_json::json;

use self::claims::Claims;
use self::plan::{Members, Plan};
use crate::Setup;
use crate::family::{ControllerRevision, Family, Owner, ReplacementBackoff};

impl Owner for StatefulSet {
    const COMPONENT: &'static str = "statefulset-controller";

    fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.matches(labels)
    }
}

struct Controller {
    family: Family<StatefulSet, Pod>,
    revisions: Family<StatefulSet, ControllerRevision>,
    claims: Claims,
    backoff: ReplacementBackoff,
}

pub(crate) async fn run(setup: &Setup) {
    let family = Family::<StatefulSet, Pod>::new(&setup.context);
    let backoff = ReplacementBackoff::new(&setup.context, &family);
    let controller = Controller {
        revisions: family.with(&setup.context),
        claims: Claims::new(&setup.context, &family),
        backoff,
        family,
    };
    controller.family.run(|set| controller.reconcile(set)).await;
}

impl Controller {
    async fn reconcile(&self, set: Arc<StatefulSet>) -> Result<Requeue> {
        let (family, now) = (&self.family, self.family.clock.now());
        let pods = family.claim_if(&set, |set, pod| Some(identity::ordinal(set, pod).is_some())).await?;
        let mut status = set.status.clone();
        let mut outcome = Ok(());
        let mut retry_at = None;
        if !set.metadata.is_deleting() {
            let history = self
                .revisions
                .record(&set, &set.spec.template, "controller.kubernetes.io/hash", status.collision_count)
                .await?;
            let update = &history.latest;
            let current =
                history.earlier.iter().find(|each| each.metadata.name == status.current_revision).unwrap_or(update);
            status.current_revision.clone_from(&current.metadata.name);
            status.update_revision.clone_from(&update.metadata.name);
            status.collision_count = history.collisions.or(Some(0));

            let members = Members::new(&set, &pods, now);
            let mut plan = members.plan(&status.update_revision);
            retry_at = plan.create.first().and_then(|_| self.backoff.wait_until(&set.key(), now));
            plan.create.retain(|_| retry_at.is_none());
            outcome = self.carry_out(&set, &members, plan, [current, update]).await;
            self.revisions.prune(&history, &pods, &status.current_revision, set.spec.revision_history_limit).await?;
        }
        let pods = family.of(&set);
        let members = Members::new(&set, &pods, now);
        family.owners.set_status(&set, &set.status, &members.count_into(status)).await?;
        outcome.map(|()| members.availability.next_change(&pods).into_iter().chain(retry_at).min().into())
    }

    async fn carry_out(
        &self,
        set: &StatefulSet,
        members: &Members<'_>,
        plan: Plan,
        [current, update]: [&ControllerRevision; 2],
    ) -> Result<()> {
        let family = &self.family;
        // Before any pod is deleted, so that a claim which is to go with it already names it as its owner.
        for (ordinal, pod) in &members.pods {
            self.claims.maintain(set, *ordinal, pod).await?;
            let labels = identity::labels(set, *ordinal);
            if labels.iter().any(|(name, value)| pod.metadata.labels.get(name) != Some(value)) {
                family.children.patch(pod, Patch::merge(json!({"metadata": {"labels": labels}}))).await?;
            }
        }
        family.delete_pods(set, &plan.delete).await?;
        let mut new = Vec::new();
        for ordinal in plan.create {
            if self.claims.prepare(set, ordinal).await? {
                let revision = if members.is_held_back(ordinal) { current } else { update };
                new.push(identity::pod(set, ordinal, revision));
            }
        }
        family.create_pods(set, &new).await
    }
}
