//! Attending one run of a container: its hooks, its probes and its graceful stop.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, Time};
use coracle_client::Backoff;
use coracle_objects::ObjectReference;
use coracle_objects::pod::ContainerPort;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior};

use crate::pod_spec::{Container, Probe};
use crate::pod_worker::Guest;

/// A container has this long to stop even when its preStop hook took the whole grace period.
const LAST_CHANCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Health {
    /// Its postStart hook has ended, and its startup probe has passed.
    pub(crate) started: bool,
    pub(crate) ready: bool,
}

pub(crate) struct Ward {
    pub(crate) guest: Arc<Guest>,
    pub(crate) id: String,
    pub(crate) spec: Container,
    pub(crate) ports: Vec<ContainerPort>,
    pub(crate) subject: ObjectReference,
    pub(crate) grace_seconds: i64,
    /// When it started.
    pub(crate) since: Instant,
    pub(crate) health: watch::Sender<Health>,
    /// Set once the pod's life cycle asks it to stop.
    pub(crate) kill_at: watch::Sender<Option<Time>>,
}

impl Ward {
    /// `is_new` is false for a run that an earlier agent started, whose postStart hook is not repeated.
    pub(crate) async fn attend(self: Arc<Self>, is_new: bool) {
        let mut asked = self.kill_at.subscribe();
        tokio::select! {
            grace = self.fall_ill(is_new) => {
                self.report(|health| health.ready = false);
                self.stop(Some(self.guest.shared.clock.now().plus_seconds(grace))).await;
            }
            () = async { drop(asked.wait_for(Option::is_some).await) } => {
                let started = self.health.borrow().started;
                tokio::select! {
                    () = self.stop(None) => {}
                    () = self.follow_readiness(), if started => {}
                }
            }
        }
    }

    fn report(&self, change: impl FnOnce(&mut Health)) {
        let before = *self.health.borrow();
        self.health.send_modify(change);
        if before != *self.health.borrow() {
            self.guest.shared.wake(&self.guest.key);
        }
    }

    fn warn(&self, reason: &str, message: String) {
        self.guest.shared.recorder.warning(self.subject.clone(), reason, message);
    }

    /// Returns when the container must be stopped, with how many seconds it has for that.
    async fn fall_ill(&self, is_new: bool) -> i64 {
        let failed = |what: &str, probe: Option<&Probe>| {
            let message = format!("Container {} failed {what}, will be restarted", self.spec.name);
            self.guest.shared.recorder.normal(self.subject.clone(), "Killing", message);
            probe.and_then(|probe| probe.termination_grace_period_seconds).unwrap_or(self.grace_seconds)
        };
        if let Some(hook) = self.spec.lifecycle.post_start.as_ref().filter(|_| is_new)
            && let Err(error) = self.act(hook).await
        {
            self.warn("FailedPostStartHook", format!("The postStart hook failed: {error:#}"));
            return failed("postStart hook", None);
        }
        if let Some(probe) = self.spec.startup_probe.as_ref().filter(|_| !self.health.borrow().started)
            && !self.probe("Startup", probe, |_| true).await
        {
            return failed("startup probe", Some(probe));
        }
        self.report(|health| {
            *health = Health { started: true, ready: health.ready || self.spec.readiness_probe.is_none() }
        });
        let liveness = async {
            let Some(probe) = &self.spec.liveness_probe else { return pending().await };
            self.probe("Liveness", probe, |passes| !passes).await
        };
        tokio::select! {
            _ = liveness => {}
            () = self.follow_readiness() => {}
        }
        failed("liveness probe", self.spec.liveness_probe.as_ref())
    }

    /// Never returns.
    async fn follow_readiness(&self) {
        let Some(probe) = &self.spec.readiness_probe else { return pending().await };
        let note = |ready| {
            self.report(|health| health.ready = ready);
            false
        };
        self.probe("Readiness", probe, note).await;
    }

    /// Tells `is_last` of each verdict that reaches its threshold, and returns the one that it accepts.
    async fn probe(&self, kind: &str, probe: &Probe, is_last: impl Fn(bool) -> bool) -> bool {
        let first = (self.since + Duration::from_secs(probe.initial_delay_seconds)).max(Instant::now());
        let mut ticks = tokio::time::interval_at(first, Duration::from_secs(probe.period_seconds.max(1)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut last, mut streak) = (false, 0_u32);
        let timeout = Duration::from_secs(probe.timeout_seconds.max(1));
        let mut overdue = None;
        loop {
            ticks.tick().await;
            let outcome = self.act_within(&probe.action, timeout, &mut overdue).await;
            let passes =
                outcome.inspect_err(|error| self.warn("Unhealthy", format!("{kind} probe failed: {error:#}"))).is_ok();
            (last, streak) = (passes, if passes == last { streak.saturating_add(1) } else { 1 });
            if streak >= if passes { probe.success_threshold } else { probe.failure_threshold } && is_last(passes) {
                return passes;
            }
        }
    }

    /// The preStop hook, the image's stop signal, and at the deadline SIGKILL.
    async fn stop(&self, own_deadline: Option<Time>) {
        let hook = async {
            let Some(hook) = &self.spec.lifecycle.pre_stop else { return };
            if let Err(error) = self.act(hook).await {
                self.warn("FailedPreStopHook", format!("The preStop hook failed: {error:#}"));
            }
        };
        tokio::select! {
            () = hook => {}
            () = self.deadline(own_deadline) => {}
        }
        let inspected = self.guest.shared.engine.api.inspect_container(&self.id, None).await;
        let signal = inspected.ok().and_then(|container| container.config?.stop_signal);
        self.signal(signal.as_deref().filter(|signal| !signal.is_empty()).unwrap_or("SIGTERM")).await;
        let real_time = Clock::system();
        tokio::join!(self.deadline(own_deadline), real_time.sleep(LAST_CHANCE));
        self.signal("SIGKILL").await;
    }

    /// The life cycle may bring it forward.
    async fn deadline(&self, own: Option<Time>) {
        let mut asked = self.kill_at.subscribe();
        loop {
            let at = asked.borrow_and_update().into_iter().chain(own).min();
            tokio::select! {
                () = self.guest.shared.clock.sleep_until(at.unwrap_or_default()) => return,
                _ = asked.changed() => {}
            }
        }
    }

    async fn signal(&self, signal: &str) {
        let mut backoff = Backoff::default();
        for _ in 0..10 {
            let Err(error) = self.guest.shared.engine.signal(&self.id, signal).await else { return };
            tracing::warn!(pod = %self.guest.key, "cannot send {signal} to {}: {error:#}", self.spec.name);
            backoff.wait().await;
        }
    }
}
