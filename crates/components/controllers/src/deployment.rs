//! The Deployment controller. It keeps one ReplicaSet for each version of the template, and resizes them until the
//! newest has all the pods.

mod replica_sets;
mod rollback;
mod rollout;
mod scaling;
mod status;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

use coracle_api::{Gate, Result};
use coracle_client::{Index, Requeue};
use coracle_objects::workload::UpdateStrategyType;
use coracle_objects::{Condition, Pod, ReplicaSet, Resource};
use serde_json::json;

use self::replica_sets::{REVISION, ReplicaSets};
use self::rollout::Step;
use self::status::{PROGRESSING, StatusBuilder};
pub(crate) use self::view::Deployment;
use crate::cached_client::CachedClient;
use crate::requests::is_namespace_terminating;
use crate::setup::Setup;
use crate::workload::{ControllerBase, controller_key, index_by_controller};

struct Controller {
    base: ControllerBase<Deployment, ReplicaSet>,
    pods: CachedClient<Pod>,
    pods_by_set: Index<Pod>,
}

pub(crate) async fn run(setup: &Setup) {
    let base = ControllerBase::<Deployment, ReplicaSet>::new(&setup.context);
    let pods = CachedClient::<Pod>::new(&setup.context);
    let sets = base.children.clone();
    let queue = base.queue.clone();
    // The Recreate strategy waits for terminating pods. No ReplicaSet's status counts those, so the pods are watched
    // too.
    let _pod_subscription = pods.on_change(move |before, after| {
        let stopped = before.filter(|pod| !pod.is_finished() && after.is_none_or(|pod| pod.is_finished()));
        let set = stopped.and_then(|pod| sets.get(&controller_key::<ReplicaSet>(&pod.metadata)?));
        set.and_then(|set| controller_key::<Deployment>(&set.metadata)).into_iter().for_each(|key| queue.add(key));
    });
    let controller = Controller { base, pods_by_set: index_by_controller(&pods), pods };
    controller.base.run(|deployment| controller.reconcile(deployment)).await;
}

impl Controller {
    async fn reconcile(&self, deployment: Arc<Deployment>) -> Result<Requeue> {
        let Self { base, pods, pods_by_set } = self;
        pods.wait_for_sync().await;
        let sets = ReplicaSets::new(&deployment, base.claim(&deployment).await?);
        if let Some(revision) = rollback::requested(&deployment) {
            return rollback::roll_back(base, &sets, revision).await.map(|()| Requeue::OnChange);
        }
        let has_pods = |set: &Arc<ReplicaSet>| pods_by_set.iter(&set.metadata.uid).any(|pod| !pod.is_finished());
        let old_pods_run =
            deployment.spec.strategy.r#type == UpdateStrategyType::Recreate && sets.old.iter().any(has_pods);
        let mut status_builder = StatusBuilder::new(&deployment, base.clock.now());
        let is_rolling_out = rollout::is_rolling_out(&sets);
        let outcome = self.execute(rollout::step(&sets, old_pods_run), &sets, &mut status_builder).await;
        if outcome.as_ref().is_err_and(|error| error.is_conflict()) {
            return outcome.map(|()| Requeue::OnChange);
        }

        let sets = ReplicaSets::new(&deployment, base.children_of(&deployment));
        let (mut status, next) = status_builder.finish(&sets, is_rolling_out);
        status.terminating_replicas = status::terminating_replicas(&sets)
            .filter(|_| base.profile.has(Gate::DeploymentReplicaSetTerminatingReplicas));
        let revision = sets.new.as_ref().and_then(|set| set.metadata.annotations.get(REVISION));
        let revision = revision.filter(|revision| deployment.metadata.annotations.get(REVISION) != Some(revision));
        match revision {
            // This goes through the status subresource, where a changed annotation does not raise the generation.
            Some(revision) => {
                let body = json!({"metadata": {"annotations": {REVISION: revision}}, "status": status});
                base.owners.merge_patch_status(&deployment, body).await.map(drop)?;
            }
            None => base.owners.set_status(&deployment, &deployment.status, &status).await?,
        }
        outcome.map(|()| next.into())
    }

    async fn execute(&self, step: Step, sets: &ReplicaSets<'_>, status_builder: &mut StatusBuilder<'_>) -> Result<()> {
        let children = &self.base.children;
        match step {
            Step::Create(replicas) => self.create(sets, replicas, status_builder).await?,
            Step::UpdateRevision(set, patch) => drop(children.merge_patch(&set, patch).await?),
            Step::Resize(sizes) => {
                for (set, replicas) in sizes {
                    let annotations = sets.size_annotations();
                    let patch = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": replicas}});
                    children.merge_patch(&set, patch).await?;
                    self.record_events(sets.deployment, &set.metadata.name, set.spec.replicas, replicas);
                }
            }
            Step::Prune(old) => {
                for set in old {
                    children.delete(&set).await?;
                }
            }
        }
        Ok(())
    }

    async fn create(
        &self,
        sets: &ReplicaSets<'_>,
        replicas: i32,
        status_builder: &mut StatusBuilder<'_>,
    ) -> Result<()> {
        let deployment = sets.deployment;
        let (name, manifest) = sets.manifest(replicas);
        let ControllerBase { children, events, .. } = &self.base;
        match children.create(&deployment.metadata.namespace, &manifest).await {
            Ok(_) => {
                self.record_events(deployment, &name, 0, replicas);
                let message = format!("Created new replica set {name:?}");
                status_builder.set(Condition::new(PROGRESSING, true, "NewReplicaSetCreated", message));
            }
            Err(error) if error.is_already_exists() => {
                // If the existing ReplicaSet is this Deployment's, or an orphan that it will adopt, a retry finds it.
                // Otherwise two templates have the same hash.
                let key = coracle_api::ObjectKey::new(&deployment.metadata.namespace, name);
                match children.client.get_uncached::<ReplicaSet>(&key).await? {
                    Some(existing) if !sets.could_be_new(&existing) => status_builder.count_collision(),
                    _ => return Err(error),
                }
            }
            Err(error) if is_namespace_terminating(&error) => return Err(error),
            Err(error) => {
                let message = format!("Failed to create new replica set {name:?}: {error}");
                events.warning(deployment.reference(), "ReplicaSetCreateError", &message);
                status_builder.set(Condition::new(PROGRESSING, false, "ReplicaSetCreateError", message));
                return Err(error);
            }
        }
        Ok(())
    }

    fn record_events(&self, deployment: &Deployment, set: &str, from: i32, to: i32) {
        if from != to {
            let message =
                format!("Scaled {} replica set {set} from {from} to {to}", if to > from { "up" } else { "down" });
            self.base.events.normal(deployment.reference(), "ScalingReplicaSet", message);
        }
    }
}
