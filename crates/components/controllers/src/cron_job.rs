//! The CronJob controller, which creates a Job at each time of a schedule.

mod view;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use coracle_api::cron::{Schedule, TimeZone, time_zone};
use coracle_api::{ObjectKey, Result, Time};
use coracle_client::Requeue;
use coracle_objects::Resource;
use serde_json::json;

use self::view::{ActiveJob, Concurrency, CronJob, Status};
use crate::job::Job;
use crate::requests::is_namespace_terminating;
use crate::setup::Setup;
use crate::template;
use crate::workload::ControllerBase;

/// More missed start times than this suggest a wrong clock, so a warning is recorded.
const MAX_MISSED_STARTS: usize = 100;

struct Controller {
    base: ControllerBase<CronJob, Job>,
}

pub(crate) async fn run(setup: &Setup) {
    let controller = Controller { base: ControllerBase::new(&setup.context) };
    controller.base.run(|cron| controller.reconcile(cron)).await;
}

/// Parses the CronJob's schedule in its time zone. An error is the reason and the message of an event.
fn schedule_of(cron: &CronJob) -> Result<Schedule, (&'static str, String)> {
    let zone = cron.spec.time_zone.as_deref().map_or(Ok(TimeZone::UTC), time_zone);
    let text = &cron.spec.schedule;
    Schedule::parse(text, zone.map_err(|why| ("UnknownTimeZone", why))?)
        .map_err(|why| ("UnparseableSchedule", format!("Cannot read the schedule {text:?}: {why}")))
}

impl Controller {
    async fn reconcile(&self, cron: Arc<CronJob>) -> Result<Requeue> {
        let jobs = self.base.children_of(&cron);
        let mut status = cron.status_with(&jobs);
        let outcome = self.follow_schedule(&cron, &jobs, &mut status).await;
        // The next run starts on time even if one of the writes below keeps failing.
        if let Ok(Requeue::At(next)) = outcome {
            self.base.queue.add_at(cron.metadata.key(), next);
        }
        self.base.owners.set_status(&cron, &cron.status, &status).await?;
        self.record_events(&cron, &jobs, &status);
        for job in cron.expired(&jobs) {
            self.delete(&cron, &job).await?;
        }
        outcome
    }

    fn record_events(&self, cron: &CronJob, jobs: &[Arc<Job>], status: &Status) {
        let events = &self.base.events;
        let by_uid: HashMap<&str, &Arc<Job>> = jobs.iter().map(|job| (&*job.metadata.uid, job)).collect();
        for active in &cron.status.active {
            let name = &active.job.name;
            match by_uid.get(&*active.job.uid).map(|job| job.outcome()) {
                None => events.normal(cron.reference(), "MissingJob", format!("The active job {name} is gone")),
                Some(Some(outcome)) => events.normal(
                    cron.reference(),
                    "SawCompletedJob",
                    format!("Job {name} finished: {}", outcome.r#type),
                ),
                Some(None) => {}
            }
        }
        let listed: HashSet<&str> = cron.status.active.iter().chain(&status.active).map(|it| &*it.job.uid).collect();
        let is_listed = |job: &Job| listed.contains(&*job.metadata.uid);
        for job in jobs.iter().filter(|job| job.outcome().is_none() && !job.metadata.is_deleting() && !is_listed(job)) {
            events.warning(
                cron.reference(),
                "UnexpectedJob",
                format!("Job {} was not started by the schedule", job.metadata.name),
            );
        }
    }

    async fn follow_schedule(&self, cron: &CronJob, jobs: &[Arc<Job>], status: &mut Status) -> Result<Requeue> {
        let events = &self.base.events;
        let now = self.base.clock.now();
        if cron.metadata.is_deleting() || cron.spec.suspend {
            return Ok(Requeue::OnChange);
        }
        let schedule = match schedule_of(cron) {
            Ok(schedule) => schedule,
            Err((reason, message)) => {
                events.warning(cron.reference(), reason, message);
                return Ok(Requeue::OnChange);
            }
        };
        let after = cron.earliest_start(now);
        let Some(due) = schedule.latest(after, now) else { return Ok(schedule.next(after).into()) };
        if std::iter::successors(schedule.next(after), |time| schedule.next(*time))
            .nth(MAX_MISSED_STARTS)
            .is_some_and(|time| time <= now)
        {
            events.warning(
                cron.reference(),
                "TooManyMissedTimes",
                "Too many start times were missed; only the last one runs",
            );
        }
        match cron.spec.concurrency_policy {
            Concurrency::Forbid if !status.active.is_empty() => {
                events.normal(cron.reference(), "JobAlreadyActive", "Not starting a job while the last one runs");
                return Ok(schedule.next(due).into());
            }
            Concurrency::Replace => {
                for job in jobs {
                    if status.active.iter().any(|active| active.refers_to(job)) {
                        self.delete(cron, job).await?;
                        status.active.retain(|active| !active.refers_to(job));
                    }
                }
            }
            Concurrency::Forbid | Concurrency::Allow => {}
        }
        if let Some(job) = self.start(cron, &schedule, due).await? {
            status.active.retain(|active| !active.refers_to(&job));
            status.active.push(ActiveJob::from(&job));
            status.last_schedule_time = Some(due);
        }
        Ok(schedule.next(due).into())
    }

    /// Creates the Job for the time `due`. It is named after that time, so that it is created only once even if the
    /// status that records it is never written.
    async fn start(&self, cron: &CronJob, schedule: &Schedule, due: Time) -> Result<Option<Job>> {
        let ControllerBase { children, events, .. } = &self.base;
        let key =
            ObjectKey::new(&cron.metadata.namespace, format!("{}-{}", cron.metadata.name, due.unix_seconds() / 60));
        let template = &cron.spec.job_template;
        let metadata = json!({
            "name": key.name,
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "ownerReferences": [cron.as_controller()],
        });
        let mut job = json!({"metadata": metadata, "spec": template["spec"]});
        *template::field(&mut job, &["metadata", "annotations", "batch.kubernetes.io/cronjob-scheduled-timestamp"]) =
            schedule.local(due).into();
        match children.create(&key.namespace, &job).await {
            Ok(job) => {
                events.normal(cron.reference(), "SuccessfulCreate", format!("Created job {}", key.name));
                job.parse().map(Some)
            }
            Err(error) if error.is_already_exists() => {
                let is_ours = |job: &Job| job.metadata.controller().is_some_and(|owner| owner.uid == cron.metadata.uid);
                Ok(children.client.get_uncached(&key).await?.filter(is_ours))
            }
            Err(error) if is_namespace_terminating(&error) => Ok(None),
            Err(error) => {
                events.warning(cron.reference(), "FailedCreate", format!("Error creating job: {error}"));
                Err(error)
            }
        }
    }

    async fn delete(&self, cron: &CronJob, job: &Job) -> Result<()> {
        let events = &self.base.events;
        let name = &job.metadata.name;
        let deleted = self.base.children.delete(job).await;
        match &deleted {
            Ok(()) => events.normal(cron.reference(), "SuccessfulDelete", format!("Deleted job {name}")),
            Err(error) => {
                events.warning(cron.reference(), "FailedDelete", format!("Error deleting job {name}: {error}"))
            }
        }
        deleted
    }
}
