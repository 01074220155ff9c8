//! Computes a Deployment's counts and conditions.

use coracle_api::Time;
use coracle_objects::{Condition, ConditionStatus};

use super::replica_sets::{ReplicaSets, total};
use super::view::{Deployment, Status};
use crate::replica_set::REPLICA_FAILURE;

pub(super) const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";

/// Returns the Deployment's status with its counts brought up to date.
pub(super) fn counts(sets: &ReplicaSets<'_>) -> Status {
    let available_replicas = total(sets.all(), |set| set.status.available_replicas);
    Status {
        observed_generation: sets.deployment.metadata.generation,
        replicas: total(sets.all(), |set| set.status.replicas),
        updated_replicas: total(&sets.new, |set| set.status.replicas),
        ready_replicas: total(sets.all(), |set| set.status.ready_replicas),
        available_replicas,
        unavailable_replicas: total(sets.all(), |set| set.spec.replicas).saturating_sub(available_replicas).max(0),
        ..sets.deployment.status.clone()
    }
}

/// Returns how many pods are terminating, or `None` if a ReplicaSet has not said. One that has never been synced has no
/// pods yet.
pub(super) fn terminating_replicas(sets: &ReplicaSets<'_>) -> Option<i32> {
    let statuses = sets.all().map(|set| &set.status);
    let mut counts = statuses.map(|it| it.terminating_replicas.or((it.observed_generation == 0).then_some(0)));
    counts.try_fold(0_i32, |sum, count| Some(sum.saturating_add(count?)))
}

/// Collects the status that one reconcile will write.
pub(super) struct StatusBuilder<'a> {
    deployment: &'a Deployment,
    conditions: Vec<Condition>,
    collision_count: Option<i32>,
    now: Time,
}

impl<'a> StatusBuilder<'a> {
    pub(super) fn new(deployment: &'a Deployment, now: Time) -> Self {
        let Status { conditions, collision_count, .. } = deployment.status.clone();
        let mut status_builder = Self { deployment, conditions, collision_count, now };
        // Time spent paused does not count against the progress deadline. Resuming starts the deadline again.
        match (deployment.spec.paused, status_builder.reason()) {
            (_, TIMED_OUT) => {}
            (true, _) => status_builder.set(Condition::new(
                PROGRESSING,
                ConditionStatus::Unknown,
                PAUSED,
                "The rollout is paused.",
            )),
            (false, PAUSED) => {
                status_builder.set(Condition::new(
                    PROGRESSING,
                    ConditionStatus::Unknown,
                    "DeploymentResumed",
                    "The rollout goes on.",
                ));
            }
            (false, _) => {}
        }
        status_builder
    }

    pub(super) fn count_collision(&mut self) {
        self.collision_count = Some(self.collision_count.unwrap_or(0).wrapping_add(1));
    }

    /// Sets a condition. If it already has this status and reason, it keeps its message and times.
    pub(super) fn set(&mut self, condition: Condition) {
        let old = Condition::find(&self.conditions, &condition.r#type);
        if old.is_none_or(|old| old.status != condition.status || old.reason != condition.reason) {
            self.replace(Condition { last_update_time: Some(self.now), ..condition });
        }
    }

    fn replace(&mut self, condition: Condition) {
        let condition = condition.with_transition_time(&self.conditions, self.now);
        self.remove(&condition.r#type);
        self.conditions.push(condition);
    }

    fn remove(&mut self, r#type: &str) {
        self.conditions.retain(|each| each.r#type != r#type);
    }

    fn reason(&self) -> &str {
        Condition::find(&self.conditions, PROGRESSING).map_or("", |progressing| &progressing.reason)
    }

    /// Returns when the rollout will have made no progress for too long.
    fn deadline(&self) -> Option<Time> {
        let progressing = Condition::find(&self.conditions, PROGRESSING)
            .filter(|_| ![COMPLETE, TIMED_OUT].contains(&self.reason()))?;
        // The time was rounded down when it was stored, so a second is added.
        Some(progressing.last_update_time?.plus_seconds(i64::from(self.deployment.spec.deadline_seconds()?) + 1))
    }

    /// Returns the status, and the time at which it will change even if no object does.
    pub(super) fn finish(mut self, sets: &ReplicaSets, is_rolling_out: bool) -> (Status, Option<Time>) {
        let spec = &self.deployment.spec;
        let counts = counts(sets);
        if let Some(new) = sets.new.as_ref().filter(|_| self.reason().is_empty()) {
            let message = format!("Found new replica set {:?}", new.metadata.name);
            self.set(Condition::new(PROGRESSING, true, "FoundNewReplicaSet", message));
        }
        self.set(match counts.available_replicas >= spec.min_available() {
            true => Condition::new("Available", true, "MinimumReplicasAvailable", "Enough pods are available."),
            false => Condition::new("Available", false, "MinimumReplicasUnavailable", "Too few pods are available."),
        });
        if spec.deadline_seconds().is_none() {
            self.remove(PROGRESSING);
        } else if is_rolling_out {
            self.update_progressing(sets, &counts);
        }
        match sets.all().rev().find_map(|set| Condition::find(&set.status.conditions, REPLICA_FAILURE)) {
            Some(failure) => self.set(failure.clone()),
            None => self.remove(REPLICA_FAILURE),
        }
        let next = self.deadline().filter(|_| is_rolling_out);
        (Status { conditions: self.conditions, collision_count: self.collision_count, ..counts }, next)
    }

    fn update_progressing(&mut self, sets: &ReplicaSets, after: &Status) {
        // Once a rollout is complete, later scaling and failing pods do not change this condition.
        if self.reason() == COMPLETE && after.replicas == after.updated_replicas {
            return;
        }
        let subject = match &sets.new {
            Some(new) => format!("ReplicaSet {:?}", new.metadata.name),
            None => format!("Deployment {:?}", self.deployment.metadata.name),
        };
        let before = &self.deployment.status;
        let outdated = |status: &Status| status.replicas.saturating_sub(status.updated_replicas);
        let has_advanced = after.updated_replicas > before.updated_replicas
            || outdated(after) < outdated(before)
            || after.ready_replicas > before.ready_replicas
            || after.available_replicas > before.available_replicas;
        if self.deployment.spec.is_complete(after) {
            self.set(Condition::new(PROGRESSING, true, COMPLETE, format!("{subject} has successfully progressed.")));
        } else if has_advanced {
            let condition =
                Condition::new(PROGRESSING, true, "ReplicaSetUpdated", format!("{subject} is progressing."));
            self.replace(Condition { last_update_time: Some(self.now), ..condition });
        } else if self.deadline().is_some_and(|deadline| deadline <= self.now) {
            self.set(Condition::new(PROGRESSING, false, TIMED_OUT, format!("{subject} has timed out progressing.")));
        }
    }
}
