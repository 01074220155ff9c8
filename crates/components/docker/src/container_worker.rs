//! Supervises one container instance: runs its lifecycle hooks and its probes, and stops it gracefully.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, Time};
use coracle_client::Backoff;
use coracle_objects::ObjectReference;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior};

use crate::handler::HandlerRunner;
use crate::pod_sandbox::PodSandbox;
use crate::pod_spec::{Container, Probe};

/// A container has this long to stop even if its preStop hook took the whole grace period, as under the kubelet.
const MIN_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How often a signal is sent while Docker fails to deliver it.
const MAX_SIGNAL_ATTEMPTS: usize = 10;

/// What a container's hooks and probes have found.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ContainerHealth {
    /// Whether its postStart hook has ended and its startup probe has succeeded.
    pub(crate) started: bool,
    pub(crate) ready: bool,
}

/// The state that the task which supervises an instance shares with the pod's worker.
pub(crate) struct ContainerWorker {
    pub(crate) sandbox: Arc<PodSandbox>,
    /// The instance's Docker ID.
    pub(crate) id: String,
    pub(crate) spec: Container,
    pub(crate) handlers: HandlerRunner,
    /// The container, as the `involvedObject` of events.
    pub(crate) reference: ObjectReference,
    pub(crate) grace_period_seconds: i64,
    /// When the instance started, from which probes count their initial delay.
    pub(crate) started_at: Instant,
    pub(crate) health: watch::Sender<ContainerHealth>,
    /// When to kill the instance. This is set once the agent asks it to stop.
    pub(crate) kill_at: watch::Sender<Option<Time>>,
}

impl ContainerWorker {
    /// Supervises the instance until it has been stopped. `is_new` is false if an earlier agent started it, in which
    /// case its postStart hook is not repeated.
    pub(crate) async fn run(self: Arc<Self>, is_new: bool) {
        let mut stop_requests = self.kill_at.subscribe();
        tokio::select! {
            grace = self.run_until_unhealthy(is_new) => {
                self.update_health(|health| health.ready = false);
                self.stop(Some(self.sandbox.node_state.clock.now().plus_seconds(grace))).await;
            }
            () = async { drop(stop_requests.wait_for(Option::is_some).await) } => {
                let started = self.health.borrow().started;
                tokio::select! {
                    () = self.stop(None) => {}
                    () = self.run_readiness_probe(), if started => {}
                }
            }
        }
    }

    /// Changes the instance's health, and asks for a sync of the pod if that made a difference.
    fn update_health(&self, change: impl FnOnce(&mut ContainerHealth)) {
        let before = *self.health.borrow();
        self.health.send_modify(change);
        if before != *self.health.borrow() {
            self.sandbox.node_state.request_sync(&self.sandbox.key);
        }
    }

    fn warn(&self, reason: &str, message: String) {
        self.sandbox.node_state.recorder.warning(self.reference.clone(), reason, message);
    }

    /// Runs the postStart hook and then the probes. Returns when the container must be restarted, with its grace period
    /// in seconds.
    async fn run_until_unhealthy(&self, is_new: bool) -> i64 {
        let failed = |check: &str, probe: Option<&Probe>| {
            let message = format!("Container {} failed {check}, will be restarted", self.spec.name);
            self.sandbox.node_state.recorder.normal(self.reference.clone(), "Killing", message);
            probe.and_then(|probe| probe.termination_grace_period_seconds).unwrap_or(self.grace_period_seconds)
        };
        if let Some(hook) = self.spec.lifecycle.post_start.as_ref().filter(|_| is_new)
            && let Err(error) = self.handlers.run(hook).await
        {
            self.warn("FailedPostStartHook", format!("The postStart hook failed: {error:#}"));
            return failed("postStart hook", None);
        }
        if let Some(probe) = self.spec.startup_probe.as_ref().filter(|_| !self.health.borrow().started)
            && !self.probe("Startup", probe, |_| true).await
        {
            return failed("startup probe", Some(probe));
        }
        self.update_health(|health| {
            *health = ContainerHealth { started: true, ready: health.ready || self.spec.readiness_probe.is_none() }
        });
        let liveness = async {
            let Some(probe) = &self.spec.liveness_probe else { return pending().await };
            self.probe("Liveness", probe, |succeeded| !succeeded).await
        };
        tokio::select! {
            _ = liveness => {}
            () = self.run_readiness_probe() => {}
        }
        failed("liveness probe", self.spec.liveness_probe.as_ref())
    }

    /// Runs the readiness probe, and never returns.
    async fn run_readiness_probe(&self) {
        let Some(probe) = &self.spec.readiness_probe else { return pending().await };
        let set_ready = |ready| {
            self.update_health(|health| health.ready = ready);
            false
        };
        self.probe("Readiness", probe, set_ready).await;
    }

    /// Runs a probe periodically. Each result that has reached its threshold is passed to `should_stop`, and is
    /// returned if that says so.
    async fn probe(&self, kind: &str, probe: &Probe, should_stop: impl Fn(bool) -> bool) -> bool {
        let first = (self.started_at + Duration::from_secs(probe.initial_delay_seconds)).max(Instant::now());
        let mut ticks = tokio::time::interval_at(first, Duration::from_secs(probe.period_seconds.max(1)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_result = false;
        let mut consecutive_results = 0_u32;
        let timeout = Duration::from_secs(probe.timeout_seconds.max(1));
        let mut timed_out_exec = None;
        loop {
            ticks.tick().await;
            let result = self.handlers.run_probe(&probe.handler, timeout, &mut timed_out_exec).await;
            let succeeded =
                result.inspect_err(|error| self.warn("Unhealthy", format!("{kind} probe failed: {error:#}"))).is_ok();
            consecutive_results = if succeeded == last_result { consecutive_results.saturating_add(1) } else { 1 };
            last_result = succeeded;
            let threshold = if succeeded { probe.success_threshold } else { probe.failure_threshold };
            if consecutive_results >= threshold && should_stop(succeeded) {
                return succeeded;
            }
        }
    }

    /// Runs the preStop hook, sends the image's stop signal, and sends SIGKILL at the deadline.
    async fn stop(&self, probe_deadline: Option<Time>) {
        let hook = async {
            let Some(hook) = &self.spec.lifecycle.pre_stop else { return };
            if let Err(error) = self.handlers.run(hook).await {
                self.warn("FailedPreStopHook", format!("The preStop hook failed: {error:#}"));
            }
        };
        tokio::select! {
            () = hook => {}
            () = self.wait_for_deadline(probe_deadline) => {}
        }
        let inspected = self.sandbox.node_state.engine.api.inspect_container(&self.id, None).await;
        let signal = inspected.ok().and_then(|container| container.config?.stop_signal);
        self.signal(signal.as_deref().filter(|signal| !signal.is_empty()).unwrap_or("SIGTERM")).await;
        let real_time = Clock::system();
        tokio::join!(self.wait_for_deadline(probe_deadline), real_time.sleep(MIN_GRACE_PERIOD));
        self.signal("SIGKILL").await;
    }

    /// Waits until it is time to kill the instance. The agent may bring that time forward meanwhile.
    async fn wait_for_deadline(&self, probe_deadline: Option<Time>) {
        let mut stop_requests = self.kill_at.subscribe();
        loop {
            let at = stop_requests.borrow_and_update().into_iter().chain(probe_deadline).min();
            tokio::select! {
                () = self.sandbox.node_state.clock.sleep_until(at.unwrap_or_default()) => return,
                _ = stop_requests.changed() => {}
            }
        }
    }

    async fn signal(&self, signal: &str) {
        let mut backoff = Backoff::default();
        for _ in 0..MAX_SIGNAL_ATTEMPTS {
            let Err(error) = self.sandbox.node_state.engine.signal(&self.id, signal).await else { return };
            tracing::warn!(pod = %self.sandbox.key, "cannot send {signal} to {}: {error:#}", self.spec.name);
            backoff.wait().await;
        }
    }
}
