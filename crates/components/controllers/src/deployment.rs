//! Deployments: one ReplicaSet for each template, resized until the newest has all the pods.

mod rollback;
mod rollout;
mod scaling;
mod sets;
mod status;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

use coracle_api::Result;
use coracle_client::{Index, Requeue};
use coracle_objects::workload::UpdateStrategyType;
use coracle_objects::{Condition, Pod, ReplicaSet, Resource};
use serde_json::json;

use self::rollout::Step;
use self::sets::{REVISION, Sets};
use self::status::{PROGRESSING, Report};
pub(crate) use self::view::Deployment;
use crate::Setup;
use crate::family::{Family, by_controller, controller_key};
use crate::objects::{Objects, is_namespace_terminating};

struct Controller {
    family: Family<Deployment, ReplicaSet>,
    pods: Objects<Pod>,
    pods_by_set: Index<Pod>,
}

pub(crate) async fn run(setup: &Setup) {
    let family = Family::<Deployment, ReplicaSet>::new(&setup.context);
    let pods = Objects::<Pod>::new(&setup.context);
    let (sets, queue) = (family.children.clone(), family.queue.clone());
    // A recreation waits for pods that are stopping, which no ReplicaSet's status counts.
    let _stops = pods.on_change(move |before, after| {
        let stopped = before.filter(|pod| !pod.is_finished() && after.is_none_or(|pod| pod.is_finished()));
        let set = stopped.and_then(|pod| sets.get(&controller_key::<ReplicaSet>(&pod.metadata)?));
        set.and_then(|set| controller_key::<Deployment>(&set.metadata)).into_iter().for_each(|key| queue.add(key));
    });
    let controller = Controller { family, pods_by_set: by_controller(&pods), pods };
    controller.family.run(|deployment| controller.reconcile(deployment)).await;
}

impl Controller {
    async fn reconcile(&self, deployment: Arc<Deployment>) -> Result<Requeue> {
        let Self { family, pods, pods_by_set } = self;
        pods.wait_for_sync().await;
        let sets = Sets::new(&deployment, family.claim(&deployment).await?);
        if let Some(revision) = rollback::requested(&deployment) {
            return self.roll_back(&sets, revision).await.map(|()| Requeue::OnChange);
        }
        let has_pods = |set: &Arc<ReplicaSet>| pods_by_set.get(&set.metadata.uid).iter().any(|pod| !pod.is_finished());
        let old_pods_run =
            deployment.spec.strategy.r#type == UpdateStrategyType::Recreate && sets.old.iter().any(has_pods);
        let mut report = Report::new(&deployment, family.clock.now());
        let is_rolling_out = sets.is_rolling_out();
        let outcome = self.take(sets.step(old_pods_run), &sets, &mut report).await;
        if outcome.as_ref().is_err_and(|error| error.is_conflict()) {
            return outcome.map(|()| Requeue::OnChange);
        }

        let sets = Sets::new(&deployment, family.of(&deployment));
        let (status, next) = report.finish(&sets, is_rolling_out);
        let revision = sets.new.as_ref().and_then(|set| set.metadata.annotations.get(REVISION));
        let revision = revision.filter(|revision| deployment.metadata.annotations.get(REVISION) != Some(revision));
        match revision {
            // Through the status, where an annotation does not count as a new generation.
            Some(revision) => {
                let body = json!({"metadata": {"annotations": {REVISION: revision}}, "status": status});
                family.owners.amend_status(&deployment, body).await.map(drop)?;
            }
            None => family.owners.set_status(&deployment, &deployment.status, &status).await?,
        }
        outcome.map(|()| next.into())
    }

    async fn take(&self, step: Step, sets: &Sets<'_>, report: &mut Report<'_>) -> Result<()> {
        let children = &self.family.children;
        match step {
            Step::Create(replicas) => self.create(sets, replicas, report).await?,
            Step::Revise(set, patch) => drop(children.amend(&set, patch).await?),
            Step::Resize(sizes) => {
                for (set, replicas) in sizes {
                    let annotations = sets.size_annotations();
                    let patch = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": replicas}});
                    children.amend(&set, patch).await?;
                    self.announce(sets.deployment, &set.metadata.name, set.spec.replicas, replicas);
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

    async fn create(&self, sets: &Sets<'_>, replicas: i32, report: &mut Report<'_>) -> Result<()> {
        let (deployment, (name, manifest)) = (sets.deployment, sets.manifest(replicas));
        let Family { children, events, .. } = &self.family;
        match children.create(&deployment.metadata.namespace, &manifest).await {
            Ok(_) => {
                self.announce(deployment, &name, 0, replicas);
                let message = format!("Created new replica set {name:?}");
                report.set(Condition::new(PROGRESSING, true, "NewReplicaSetCreated", message));
            }
            Err(error) if error.is_already_exists() => {
                // Unless it is an orphan to adopt, or already ours, the name belongs to another template.
                let key = coracle_api::ObjectKey::new(&deployment.metadata.namespace, name);
                match children.client.get_uncached::<ReplicaSet>(&key).await? {
                    Some(holder) if !sets.could_be_new(&holder) => report.count_collision(),
                    _ => return Err(error),
                }
            }
            Err(error) if is_namespace_terminating(&error) => return Err(error),
            Err(error) => {
                let message = format!("Failed to create new replica set {name:?}: {error}");
                events.warning(deployment.reference(), "ReplicaSetCreateError", &message);
                report.set(Condition::new(PROGRESSING, false, "ReplicaSetCreateError", message));
                return Err(error);
            }
        }
        Ok(())
    }

    fn announce(&self, deployment: &Deployment, set: &str, from: i32, to: i32) {
        if from != to {
            let message =
                format!("Scaled {} replica set {set} from {from} to {to}", if to > from { "up" } else { "down" });
            self.family.events.normal(deployment.reference(), "ScalingReplicaSet", message);
        }
    }
}
