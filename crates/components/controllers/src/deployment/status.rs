//! A Deployment's counts and conditions.

use coracle_api::Time;
use coracle_objects::{Condition, ConditionStatus};

use super::sets::{Sets, total};
use super::view::{Deployment, Status};
use crate::replicas::REPLICA_FAILURE;

pub(super) const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";

impl Sets<'_> {
    /// The Deployment's status with its counts brought up to date.
    pub(super) fn counts(&self) -> Status {
        let available_replicas = total(self.all(), |set| set.status.available_replicas);
        Status {
            observed_generation: self.deployment.metadata.generation,
            replicas: total(self.all(), |set| set.status.replicas),
            updated_replicas: total(&self.new, |set| set.status.replicas),
            ready_replicas: total(self.all(), |set| set.status.ready_replicas),
            available_replicas,
            unavailable_replicas: total(self.all(), |set| set.spec.replicas).saturating_sub(available_replicas).max(0),
            ..self.deployment.status.clone()
        }
    }
}

/// The status that one pass will write.
pub(super) struct Report<'a> {
    deployment: &'a Deployment,
    conditions: Vec<Condition>,
    collision_count: Option<i32>,
    now: Time,
}

impl<'a> Report<'a> {
    pub(super) fn new(deployment: &'a Deployment, now: Time) -> Self {
        let Status { conditions, collision_count, .. } = deployment.status.clone();
        let mut report = Self { deployment, conditions, collision_count, now };
        // Time spent paused does not count against the deadline, which resuming starts again.
        match (deployment.spec.paused, report.reason()) {
            (_, TIMED_OUT) => {}
            (true, _) => {
                report.set(Condition::new(PROGRESSING, ConditionStatus::Unknown, PAUSED, "The rollout is paused."))
            }
            (false, PAUSED) => {
                report.set(Condition::new(
                    PROGRESSING,
                    ConditionStatus::Unknown,
                    "DeploymentResumed",
                    "The rollout goes on.",
                ));
            }
            (false, _) => {}
        }
        report
    }

    pub(super) fn count_collision(&mut self) {
        self.collision_count = Some(self.collision_count.unwrap_or(0).wrapping_add(1));
    }

    /// A condition with the status and the reason that it had is left as it was.
    pub(super) fn set(&mut self, condition: Condition) {
        let old = Condition::find(&self.conditions, &condition.r#type);
        if old.is_none_or(|old| old.status != condition.status || old.reason != condition.reason) {
            self.renew(Condition { last_update_time: Some(self.now), ..condition });
        }
    }

    fn renew(&mut self, condition: Condition) {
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

    /// When the rollout will have made no progress for too long.
    fn deadline(&self) -> Option<Time> {
        let progressing = Condition::find(&self.conditions, PROGRESSING)
            .filter(|_| ![COMPLETE, TIMED_OUT].contains(&self.reason()))?;
        // The time was rounded down when it was stored, so a second is added.
        Some(progressing.last_update_time?.plus_seconds(i64::from(self.deployment.spec.deadline_seconds()?) + 1))
    }

    /// Returns the status, and when it will change by itself.
    pub(super) fn finish(mut self, sets: &Sets, is_rolling_out: bool) -> (Status, Option<Time>) {
        let (spec, counts) = (&self.deployment.spec, sets.counts());
        if let Some(new) = sets.new.as_ref().filter(|_| self.reason().is_empty()) {
            let message = format!("Found new replica set {:?}", new.metadata.name);
            self.set(Condition::new(PROGRESSING, true, "FoundNewReplicaSet", message));
        }
        self.set(match counts.available_replicas >= spec.floor() {
            true => Condition::new("Available", true, "MinimumReplicasAvailable", "Enough pods are available."),
            false => Condition::new("Available", false, "MinimumReplicasUnavailable", "Too few pods are available."),
        });
        if spec.deadline_seconds().is_none() {
            self.remove(PROGRESSING);
        } else if is_rolling_out {
            self.judge_progress(sets, &counts);
        }
        match sets.all().rev().find_map(|set| Condition::find(&set.status.conditions, REPLICA_FAILURE)) {
            Some(failure) => self.set(failure.clone()),
            None => self.remove(REPLICA_FAILURE),
        }
        let next = self.deadline().filter(|_| is_rolling_out);
        (Status { conditions: self.conditions, collision_count: self.collision_count, ..counts }, next)
    }

    fn judge_progress(&mut self, sets: &Sets, after: &Status) {
        // Once a rollout is complete, scaling and failing pods are not its business.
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
        if self.deployment.spec.is_met_by(after) {
            self.set(Condition::new(PROGRESSING, true, COMPLETE, format!("{subject} has successfully progressed.")));
        } else if has_advanced {
            let condition =
                Condition::new(PROGRESSING, true, "ReplicaSetUpdated", format!("{subject} is progressing."));
            self.renew(Condition { last_update_time: Some(self.now), ..condition });
        } else if self.deadline().is_some_and(|deadline| deadline <= self.now) {
            self.set(Condition::new(PROGRESSING, false, TIMED_OUT, format!("{subject} has timed out progressing.")));
        }
    }
}
