//! Supervises one container instance: runs its lifecycle hooks and its probes, and stops it gracefully.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use coracle_agent::lifecycle::{grace_period_seconds, pod_containers};
use coracle_agent::runtime::RuntimeFuture;
use coracle_api::{Clock, Time};
use coracle_client::Backoff;
use coracle_objects::{ObjectReference, Pod};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior};

use crate::handler::{HandlerRunner, Instance};
use crate::pod_context::PodContext;
use crate::pod_spec::{Container, Probe};

/// A container has this long to stop even if its preStop hook took the whole grace period, as under the kubelet.
const MIN_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// The least time between two early runs of a readiness probe. It grows with the age of the container.
const MIN_EARLY_PROBE_DELAY: Duration = Duration::from_millis(25);
/// How often a signal is sent while the runtime fails to deliver it.
const MAX_SIGNAL_ATTEMPTS: usize = 10;

/// What a container's hooks and probes have found.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ContainerHealth {
    /// Whether its postStart hook has ended and its startup probe has succeeded.
    pub started: bool,
    pub ready: bool,
}

impl ContainerHealth {
    /// Returns the health of an instance that has just started.
    pub fn initial(spec: &Container) -> Self {
        let started = spec.startup_probe.is_none() && spec.lifecycle.post_start.is_none();
        Self { started, ready: started && spec.readiness_probe.is_none() }
    }
}

/// The state that the task which supervises an instance shares with the runtime.
pub struct ContainerWorker {
    spec: Container,
    handlers: HandlerRunner,
    /// The container, as the `involvedObject` of events.
    reference: ObjectReference,
    grace_period_seconds: i64,
    /// When the instance started, from which probes count their initial delay.
    pub started_at: Instant,
    pub health: watch::Sender<ContainerHealth>,
    /// When to kill the instance. This is set once the agent asks it to stop.
    pub kill_at: watch::Sender<Option<Time>>,
}

impl ContainerWorker {
    /// Creates the worker of an instance that has just started.
    pub fn new(instance: Arc<dyn Instance>, pod: &Pod, spec: Container) -> Self {
        let container = pod_containers(pod).find(|container| container.spec.name == spec.name);
        let ports = container.map(|container| container.spec.ports.clone()).unwrap_or_default();
        Self {
            handlers: HandlerRunner { instance, ports },
            reference: container.map(|container| container.reference(pod)).unwrap_or_default(),
            grace_period_seconds: grace_period_seconds(pod),
            started_at: Instant::now(),
            health: watch::Sender::new(ContainerHealth::initial(&spec)),
            kill_at: watch::Sender::new(None),
            spec,
        }
    }

    fn pod(&self) -> &PodContext {
        self.handlers.instance.pod()
    }

    /// Supervises the instance until it has been stopped. `is_new` is false if an earlier agent started it, in which
    /// case its postStart hook is not repeated.
    pub async fn run(self: Arc<Self>, is_new: bool) {
        let mut stop_requests = self.kill_at.subscribe();
        tokio::select! {
            grace = self.run_until_unhealthy(is_new) => {
                self.update_health(|health| health.ready = false);
                self.stop(Some(self.pod().node.clock.now().plus_seconds(grace))).await;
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
            self.pod().request_sync();
        }
    }

    fn warn(&self, reason: &str, message: String) {
        self.pod().node.recorder.warning(self.reference.clone(), reason, message);
    }

    /// Runs the postStart hook and then the probes. Returns when the container must be restarted, with its grace period
    /// in seconds.
    async fn run_until_unhealthy(&self, is_new: bool) -> i64 {
        let failed = |check: &str, probe: Option<&Probe>| {
            let message = format!("Container {} failed {check}, will be restarted", self.spec.name);
            self.pod().node.recorder.normal(self.reference.clone(), "Killing", message);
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
        tokio::join!(self.probe("Readiness", probe, set_ready), self.probe_until_first_ready(probe));
    }

    /// Tries the readiness probe between its periodic runs, until the container is ready for the first time. The kubelet
    /// may do so too. A program that listens just after its first probe would otherwise wait a whole period.
    async fn probe_until_first_ready(&self, probe: &Probe) {
        if probe.handler.exec.is_some() || probe.success_threshold > 1 {
            return;
        }
        let first = self.started_at + Duration::from_secs(probe.initial_delay_seconds);
        let timeout = Duration::from_secs(probe.timeout_seconds.max(1));
        while !self.health.borrow().ready {
            let delay = (first.elapsed() / 8).max(MIN_EARLY_PROBE_DELAY);
            if delay.as_secs() >= probe.period_seconds.max(1) {
                return;
            }
            tokio::time::sleep_until(first.max(Instant::now()) + delay).await;
            if !self.health.borrow().ready
                && self.handlers.run_probe("Readiness", &probe.handler, timeout).await.is_ok()
            {
                return self.update_health(|health| health.ready = true);
            }
        }
    }

    /// Runs a probe periodically. Each result that has reached its threshold is passed to `should_stop`, and is
    /// returned if that says so.
    async fn probe(&self, kind: &'static str, probe: &Probe, should_stop: impl Fn(bool) -> bool) -> bool {
        let first = (self.started_at + Duration::from_secs(probe.initial_delay_seconds)).max(Instant::now());
        let mut ticks = tokio::time::interval_at(first, Duration::from_secs(probe.period_seconds.max(1)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_result = false;
        let mut consecutive_results = 0_u32;
        let timeout = Duration::from_secs(probe.timeout_seconds.max(1));
        loop {
            ticks.tick().await;
            let result = self.handlers.run_probe(kind, &probe.handler, timeout).await;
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

    /// Runs the preStop hook, sends the stop signal, and sends SIGKILL at the deadline.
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
        self.signal("the stop signal", || self.handlers.instance.terminate()).await;
        let real_time = Clock::system();
        tokio::join!(self.wait_for_deadline(probe_deadline), real_time.sleep(MIN_GRACE_PERIOD));
        self.signal("SIGKILL", || self.handlers.instance.kill()).await;
    }

    /// Waits until it is time to kill the instance. The agent may bring that time forward meanwhile.
    async fn wait_for_deadline(&self, probe_deadline: Option<Time>) {
        let mut stop_requests = self.kill_at.subscribe();
        loop {
            let at = stop_requests.borrow_and_update().into_iter().chain(probe_deadline).min();
            tokio::select! {
                () = self.pod().node.clock.sleep_until(at.unwrap_or_default()) => return,
                _ = stop_requests.changed() => {}
            }
        }
    }

    async fn signal<'a>(&'a self, signal: &str, send: impl Fn() -> RuntimeFuture<'a>) {
        let mut backoff = Backoff::default();
        for _ in 0..MAX_SIGNAL_ATTEMPTS {
            let Err(error) = send().await else { return };
            tracing::warn!(pod = %self.pod().key, "cannot send {signal} to {}: {error:#}", self.spec.name);
            backoff.wait().await;
        }
    }
}
