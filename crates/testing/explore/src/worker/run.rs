//! One run: it starts and kills the controller, carries out steps, and waits for the cluster's state.
//!
//! Idleness is used to go fast, and never to convict. A state that matches passes almost at once. A state that
//! differs is a result only after the patience has run out, since the controller may be in a back-off.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use coracle::manifest::Manifest;
use coracle_api::Clock;
use parking_lot::{Mutex, MutexGuard};

use super::cluster::{Cluster, Located};
use super::controller::{Controller, log_tail};
use super::interceptor::Shared;
use super::observer::{Observer, refresh_interval};
use super::tracker::Tracker;
use super::{StartHost, pod_controller, send};
use crate::Options;
use crate::baseline::Baseline;
use crate::compare::{Change, Difference};
use crate::protocol::{Job, Message, Mismatch, Mode, Outcome};
use crate::record::{History, TimelineEvent};
use crate::state::{self, DELETION_TIMESTAMP, Observed, State};
use crate::steps::Action;
use crate::trial::{Trial, WriteFault};

/// An error ends the run early, with its outcome.
pub(super) type Flow<T = ()> = Result<T, Outcome>;

/// Finds the differences in a state.
pub(super) type Judge<'a> = &'a dyn Fn(&Run, &State) -> Vec<Difference>;

/// How long a state must match when nothing has disturbed the controller since the last check.
const MIN_MATCH: Duration = Duration::from_millis(100);
/// How long a matching state is watched after a lost reply. The harm comes with the retry, after a back-off.
const LOST_REPLY_WAIT: Duration = Duration::from_secs(5);
/// A state that has differed for this long is reported as a suspect, so that the control runs can start.
const SUSPECT_AFTER: Duration = Duration::from_secs(5);
/// How long a confirming run waits for its symptom before it takes what it has.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(12);
/// A controller that is using the CPU, or working through many objects, gets this much longer than any wait.
const MAX_BUSY_EXTENSION: Duration = Duration::from_secs(10);
/// How long an idle controller may take to make its first request. One that is busy, as with compiling, gets longer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// After that, it must be seen idle in this many ticks in a row. On a loaded machine this process can be the slow one,
/// with the controller waiting for its answer, and then its ticks are slow too.
const IDLE_TICKS_TO_CONNECT: usize = 25;
/// How long a webhook may refuse connections after its controller has started.
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(10);
/// What the API server says when it cannot reach an admission webhook or a conversion webhook.
const WEBHOOK_ERRORS: [&str; 2] = ["failed calling webhook", "conversion webhook for"];
/// An object that is being deleted, or whose status is of an old generation, keeps a run from resting for this long.
/// That covers a namespace's five seconds, and a slow first pass of a large operator.
const UNFINISHED_WAIT: Duration = Duration::from_secs(12);
/// More writes a second to one object than this are a loop, even if they change only a timestamp.
const MAX_HEARTBEAT_RATE: f64 = 1.9;
/// A step never rests if, after this many seconds, one object has been written this many times.
const NEVER_RESTS: [(u64, usize); 3] = [(8, 200), (25, 30), (120, 0)];

pub(super) struct Run {
    pub(super) options: Options,
    pub(super) job: Job,
    /// Before the cluster, so that it is killed first and logs no errors about a server that has gone.
    controller: Option<Controller>,
    pub(super) cluster: Cluster,
    pub(super) observer: Observer,
    shared: Arc<Shared>,
    /// When the controller was started, until it has opened its watches.
    starting_since: Option<Instant>,
    /// In how many ticks in a row a controller that is late to start has been idle.
    late_idle_ticks: usize,
    /// When the observer last saw a change.
    last_change: Instant,
    /// When the explorer last did something that the controller must react to.
    last_action: Instant,
    /// How long the next matching state must last.
    min_match: Duration,
    /// When the events began to be held.
    holding_since: Option<Instant>,
    pub(super) is_disturbed: bool,
    checks: usize,
    /// The custom objects that the clean-up has deleted.
    deleted_first: Vec<Located>,
    /// What the clean-up deletes once those are gone, since their finalizers may need it.
    deferred_deletes: Vec<Located>,
    /// The history up to a mismatch, without the restart that followed it.
    history_at_mismatch: Option<History>,
}

impl Run {
    pub(super) async fn set_up(options: Options, mut job: Job, start_host: StartHost) -> Result<Self> {
        let shared = Arc::new(Shared {
            tracker: Mutex::new(Tracker::new()),
            baseline: std::mem::take(&mut job.baseline),
            held_kinds: Default::default(),
            reader: OnceLock::new(),
        });
        let manifests = std::mem::take(&mut job.manifests);
        let cluster = Cluster::start(&options, manifests, &job.parent_dir, shared.clone(), start_host).await?;
        Ok(Self {
            options,
            job,
            controller: None,
            cluster,
            observer: Observer::default(),
            shared,
            starting_since: None,
            late_idle_ticks: 0,
            last_change: Instant::now(),
            last_action: Instant::now(),
            min_match: MIN_MATCH,
            holding_since: None,
            is_disturbed: false,
            checks: 0,
            deleted_first: Vec::new(),
            deferred_deletes: Vec::new(),
            history_at_mismatch: None,
        })
    }

    pub(super) fn baseline(&self) -> &Baseline {
        &self.shared.baseline
    }

    pub(super) fn tracker(&self) -> MutexGuard<'_, Tracker> {
        self.shared.tracker.lock()
    }

    /// The objects that are compared, as last read.
    pub(super) fn state(&self) -> State {
        self.baseline().state_of(self.observer.objects(), &self.tracker().written)
    }

    pub(super) fn into_history(mut self) -> History {
        self.history_at_mismatch.take().unwrap_or_else(|| self.history())
    }

    fn history(&self) -> History {
        let timeline = self.tracker().timeline.clone();
        let mut log = log_tail(&self.cluster.controller_log());
        if self.options.pod_controller.is_some() && self.starting_since.is_some() {
            log.extend(pod_controller::warnings(self.cluster.registry().reader()));
        }
        History { timeline, log, secrets: self.observer.secrets.clone() }
    }

    /// Kubernetes too refuses a write whose webhook is in a controller that is down. That is no fault of the run's.
    pub(super) fn explain(&self, outcome: Outcome) -> Outcome {
        match outcome {
            Outcome::Error(error) if self.is_disturbed && self.is_own_webhook_error(&error) => {
                Outcome::NotReached("the step needs a webhook, and the controller that serves it is down".to_owned())
            }
            other => other,
        }
    }

    fn is_own_webhook_error(&self, error: &str) -> bool {
        self.options.pod_controller.is_some() && WEBHOOK_ERRORS.iter().any(|phrase| error.contains(phrase))
    }

    /// Whether the controller's webhooks can be called. For a command, the explorer cannot tell.
    fn is_controller_ready(&self) -> bool {
        self.options.pod_controller.as_ref().zip(self.cluster.account.as_ref()).is_none_or(|(controller, account)| {
            controller.gate.is_ready()
                && pod_controller::has_ready_pod(controller, self.cluster.registry().reader(), account)
        })
    }

    /// Applies a step's objects. While the controller's webhook is on its way up, it tries again as a user would.
    async fn apply_step(&mut self, manifests: Vec<Manifest>) -> Flow<coracle::Result<()>> {
        let began = Instant::now();
        loop {
            let result = self.cluster.controls.apply_manifests(manifests.clone()).await;
            let is_down = result.as_ref().is_err_and(|error| self.is_own_webhook_error(&error.to_string()));
            let is_overdue = self.starting_since.is_none() && began.max(self.last_action).elapsed() > WEBHOOK_TIMEOUT;
            if !is_down || self.controller.is_none() || is_overdue {
                return Ok(result);
            }
            self.tick().await?;
        }
    }

    /// Records a disturbance. The next check waits long enough for the controller to react to it.
    pub(super) fn disturb(&mut self, what: impl Into<String>) {
        self.tracker().record(TimelineEvent::Disturbance(what.into()));
        self.expect_reaction(self.options.quiet);
    }

    fn expect_reaction(&mut self, min_match: Duration) {
        self.is_disturbed = true;
        self.min_match = self.min_match.max(min_match);
        self.last_action = Instant::now();
        self.tracker().forget_requests();
    }

    /// Starts the controller, and returns once it has opened the watches that it opens in undisturbed runs.
    pub(super) async fn start_controller(&mut self) -> Flow {
        self.spawn_controller()?;
        while self.starting_since.is_some() {
            self.tick().await?;
        }
        Ok(())
    }

    fn spawn_controller(&mut self) -> Result<()> {
        let log = self.cluster.controller_log();
        let controller = match (&self.options.pod_controller, &self.options.controller) {
            (Some(in_pod), _) => Controller::start_in_pod(in_pod.gate.clone()),
            (None, Some(command)) => Controller::start(command, &self.cluster.controller_kubeconfig, &log)?,
            (None, None) => anyhow::bail!("there is no controller: give --controller or --exec"),
        };
        self.tracker().controller_started(controller.kill_switch());
        self.tracker().record(TimelineEvent::UserAction("started the controller".to_owned()));
        self.controller = Some(controller);
        self.starting_since = Some(Instant::now());
        Ok(())
    }

    /// Kills the controller, and releases its leader-election Lease so that the next copy need not wait it out.
    pub(super) async fn kill_controller(&mut self) -> Flow {
        self.controller = None;
        self.disturb("killed the controller");
        let locks = std::mem::take(&mut self.tracker().locks);
        for ((resource, key), lock) in locks {
            match lock.release_patch() {
                Some(patch) => self.cluster.patch(&resource, &key, patch).await?,
                None => self.cluster.delete(&resource, &key).await?,
            }
        }
        Ok(())
    }

    /// Serves old lists to the next start of the controller, until it is idle.
    pub(super) fn serve_stale_lists(&mut self, revision: coracle_api::Revision) {
        self.tracker().stale_revision = Some(revision);
        self.disturb(format!("began to serve lists from revision {revision}"));
        self.holding_since = Some(Instant::now());
    }

    /// Carries out a step, without waiting for the controller.
    pub(super) async fn do_step(&mut self, number: usize) -> Flow {
        let name = self.job.steps.describe(number);
        self.tracker().step = number;
        self.begin_action(name.clone());
        let controls = self.cluster.controls.clone();
        let done = match self.job.steps.get(number).action.clone() {
            Action::Apply(manifests) => self.apply_step(manifests).await?,
            Action::Delete(reference) => controls.delete(&reference).await,
            Action::AdvanceClock(by) => controls.advance(by).await,
            Action::FailNode(node) => controls.stop_node(&node).await,
            Action::RestoreNode(node) => controls.restore_node(&node).await,
            Action::CleanUp => return self.begin_clean_up().await,
        };
        self.last_action = Instant::now();
        Ok(done.context(name)?)
    }

    /// Applies objects that are not a step of the user's. Ends the trial as not reached if the server refuses them.
    pub(super) async fn apply(&mut self, what: &str, manifests: Vec<Manifest>) -> Flow {
        self.deferred_deletes.clear();
        self.disturb(what);
        let applied = self.apply_step(manifests).await?;
        applied.map_err(|error| Outcome::NotReached(format!("the server refuses the change: {error}")))
    }

    fn begin_action(&mut self, what: String) {
        let mut tracker = self.tracker();
        tracker.record(TimelineEvent::UserAction(what));
        tracker.forget_requests();
    }

    /// Every object that the user's steps apply.
    pub(super) fn applied_objects(&self) -> Vec<Located> {
        self.cluster.locate(&self.job.steps.applied_by(self.job.steps.last()))
    }

    async fn begin_clean_up(&mut self) -> Flow {
        let (custom, others) =
            self.applied_objects().into_iter().rev().partition::<Vec<_>, _>(|object| object.served.kind.custom);
        for object in &custom {
            self.cluster.delete(&object.served.kind.resource, &object.key).await?;
        }
        self.deleted_first = custom;
        self.deferred_deletes = others;
        self.last_action = Instant::now();
        Ok(())
    }

    async fn continue_clean_up(&mut self) -> Flow {
        let remains = |object: &Located| self.cluster.exists(object);
        if !self.deferred_deletes.is_empty() && !self.deleted_first.iter().any(remains) {
            for object in std::mem::take(&mut self.deferred_deletes) {
                self.cluster.delete(&object.served.kind.resource, &object.key).await?;
            }
        }
        Ok(())
    }

    /// Sleeps briefly, reacts to whatever has happened, and returns whether the objects have changed.
    pub(super) async fn tick(&mut self) -> Flow<bool> {
        Clock::system().sleep(refresh_interval(self.last_change.max(self.last_action).elapsed())).await;
        let exit_status = self.controller.as_mut().and_then(Controller::exit_status);
        let injected = self.tracker().injected.take();
        match (injected, exit_status) {
            (Some(fault), _) => self.follow_fault(fault).await?,
            (None, Some(status)) => {
                self.refresh();
                return Err(self.mismatch(vec![Difference::new("", "", Change::Exited { status })]));
            }
            (None, None) => {}
        }
        self.follow_start()?;
        self.release_events_when_idle();
        self.continue_clean_up().await?;
        Ok(self.refresh())
    }

    fn refresh(&mut self) -> bool {
        if self.observer.is_current(self.cluster.registry()) {
            return false;
        }
        let written = self.tracker().written.clone();
        let kinds =
            BTreeSet::from_iter(self.shared.baseline.written.iter().chain(&written).map(|id| state::kind_of(id)));
        let wants = |kind: &str| self.job.trial == Trial::Learn || kinds.contains(kind);
        let has_changed = self.observer.refresh(self.cluster.registry(), &self.shared.baseline, wants);
        if has_changed {
            self.last_change = Instant::now();
        }
        has_changed
    }

    async fn follow_fault(&mut self, fault: WriteFault) -> Flow {
        match fault {
            WriteFault::Crash => {
                self.kill_controller().await?;
                self.spawn_controller()?;
            }
            WriteFault::Fail => self.expect_reaction(self.options.quiet),
            WriteFault::LoseReply => {
                self.expect_reaction(self.options.quiet.max(LOST_REPLY_WAIT.min(self.options.patience)))
            }
            WriteFault::HoldEvents => {
                self.expect_reaction(self.options.quiet);
                self.holding_since = Some(Instant::now());
                // A stale cache does harm only if the controller reconciles again while it is stale.
                for object in self.applied_objects() {
                    self.cluster.touch(&object).await;
                }
            }
        }
        Ok(())
    }

    fn follow_start(&mut self) -> Flow {
        let Some(since) = self.starting_since else { return Ok(()) };
        let is_ready = self.is_controller_ready();
        let tracker = self.shared.tracker.lock();
        let has_all_watches = is_ready && tracker.watches.is_superset(&self.shared.baseline.startup_watches);
        let is_late = since.elapsed() > CONNECT_TIMEOUT + self.shared.baseline.startup * 3;
        let is_late_and_idle = is_late && !self.controller.as_ref().is_some_and(Controller::is_busy);
        self.late_idle_ticks = if is_late_and_idle { self.late_idle_ticks + 1 } else { 0 };
        let is_overdue = self.late_idle_ticks >= IDLE_TICKS_TO_CONNECT;
        if tracker.is_connected && (has_all_watches || is_overdue) {
            self.starting_since = None;
            self.last_action = Instant::now();
            send(&Message::Connected);
        } else if is_overdue && self.job.trial == Trial::Learn {
            return Err(Outcome::NeverConnected);
        } else if is_overdue && since.elapsed() > self.options.patience {
            return Err(Outcome::NotReached("the controller did not connect".to_owned()));
        }
        Ok(())
    }

    fn release_events_when_idle(&mut self) {
        let Some(since) = self.holding_since.filter(|_| self.starting_since.is_none()) else { return };
        let is_too_long = since.elapsed() > MAX_BUSY_EXTENSION * 2 + self.baseline().startup;
        if is_too_long || self.has_been_still(self.last_change, self.options.quiet) {
            self.holding_since = None;
            self.tracker().stale_revision = None;
            self.shared.held_kinds.send_modify(BTreeSet::clear);
            self.disturb("let the controller's watches catch up");
        }
    }

    /// Whether `period` has passed since `since`, the explorer's last action and the controller's last new request.
    fn has_been_still(&self, since: Instant, period: Duration) -> bool {
        let still = since.max(self.last_action).max(self.tracker().last_new_request).elapsed();
        // On a loaded machine, a controller can have work to do and no CPU to do it with.
        let wants_cpu = || self.controller.as_ref().is_some_and(Controller::is_busy);
        let is_in_long_pass = self.tracker().is_in_long_pass(self.options.quiet / 3);
        let is_busy = || period > MIN_MATCH && (is_in_long_pass || wants_cpu());
        self.starting_since.is_none() && still >= period && (still >= period + MAX_BUSY_EXTENSION || !is_busy())
    }

    pub(super) fn mismatch(&self, differences: Vec<Difference>) -> Outcome {
        Outcome::Differs(self.describe_mismatch(differences))
    }

    fn describe_mismatch(&self, differences: Vec<Difference>) -> Mismatch {
        let step = self.tracker().step;
        Mismatch { step, check: self.checks, is_after_disturbance: self.is_disturbed, differences, restart_heals: None }
    }

    /// Waits until nothing has changed for `quiet`, where no state is known to compare with. Returns what keeps
    /// changing if that does not happen.
    pub(super) async fn wait_for_rest(&mut self, quiet: Duration) -> Flow<Option<Difference>> {
        let began = Instant::now();
        self.observer.change_counts.clear();
        loop {
            self.tick().await?;
            let is_deleting = self.observer.objects().any(|object| object.fields.contains_key(DELETION_TIMESTAMP));
            // With an invented spec, a controller may rightly never catch up.
            let is_behind = self.job.trial == Trial::Learn && self.observer.objects().any(Observed::is_behind);
            let period = if is_deleting || is_behind { quiet.max(UNFINISHED_WAIT) } else { quiet };
            let counts = |id: &str| !self.baseline().ignores(id, "");
            let recent_writes = self.tracker().most_written(quiet, counts).map_or(0, |(_, times)| times);
            let is_looping = recent_writes > 1 && recent_writes as f64 > quiet.as_secs_f64() * MAX_HEARTBEAT_RATE;
            if !is_looping && self.has_been_still(self.last_change, period) {
                return Ok(None);
            }
            let busy_for = began.elapsed().saturating_sub(period);
            if busy_for.as_secs() < NEVER_RESTS[0].0 {
                continue;
            }
            let (object, times) = self.tracker().most_written(began.elapsed(), counts).unwrap_or_default();
            if NEVER_RESTS.iter().any(|(seconds, min_times)| busy_for.as_secs() >= *seconds && times >= *min_times) {
                let changes = self.observer.change_counts.iter().filter(|((id, _), _)| times == 0 || *id == object);
                let busiest = changes.max_by_key(|(_, count)| **count).filter(|(_, count)| **count > 2);
                let (id, path) = busiest.map_or((&*object, ""), |((id, path), _)| (id, path));
                return Ok(Some(Difference::new(id, path, Change::KeepsChanging { times })));
            }
        }
    }

    /// Waits until `judge` finds no difference. Ends the run if differences last.
    pub(super) async fn check(&mut self, judge: Judge<'_>) -> Flow {
        self.checks += 1;
        let awaited = match &self.job.mode {
            Mode::Confirm(symptom) | Mode::Keep(symptom) if symptom.check == self.checks => {
                Some(symptom.locations.clone())
            }
            _ => None,
        };
        let began = Instant::now();
        self.observer.invalidate();
        self.refresh();
        let mut differences = judge(self, &self.state());
        let mut differs_since = began;
        let mut is_reported = false;
        loop {
            if self.tick().await? {
                let current = judge(self, &self.state());
                if current != differences {
                    differences = current;
                    differs_since = Instant::now();
                    is_reported = false;
                }
            }
            if differences.iter().any(Difference::is_permanent) {
                differences.retain(Difference::is_permanent);
                return Err(self.mismatch(differences));
            }
            if self.holding_since.is_some() {
                continue;
            }
            let has_flapped_too_long = began.elapsed() > self.options.patience * 3 + CONNECT_TIMEOUT;
            if differences.is_empty() {
                let is_fault_due = self.tracker().is_fault_due();
                let period = match (&awaited, is_fault_due) {
                    (Some(_), _) => CONFIRM_TIMEOUT.min(self.options.patience),
                    (None, true) => self.options.quiet,
                    (None, false) => self.min_match,
                };
                if has_flapped_too_long || self.has_been_still(differs_since, period) {
                    self.min_match = MIN_MATCH;
                    return Ok(());
                }
                continue;
            }
            let locations = BTreeSet::from_iter(differences.iter().map(Difference::location));
            let period = match &awaited {
                Some(awaited) if *awaited == locations => self.options.quiet,
                Some(awaited) if !awaited.is_disjoint(&locations) => CONFIRM_TIMEOUT.min(self.options.patience),
                _ if self.job.mode == Mode::Quick && self.is_disturbed => self.options.quiet * 2,
                _ => self.options.patience,
            };
            if has_flapped_too_long || self.has_been_still(differs_since, period) {
                return Err(self.conclude(differences, judge).await);
            }
            if !is_reported && self.has_been_still(differs_since, SUSPECT_AFTER) {
                is_reported = true;
                send(&Message::Suspect(self.describe_mismatch(differences.clone())));
            }
        }
    }

    /// Ends a check that has failed. A run that was not patient goes on to see whether a restart repairs the state.
    async fn conclude(&mut self, differences: Vec<Difference>, judge: Judge<'_>) -> Outcome {
        let mut mismatch = self.describe_mismatch(differences);
        if matches!(self.job.mode, Mode::Quick | Mode::Confirm(_)) {
            self.history_at_mismatch = Some(self.history());
            mismatch.restart_heals = self.restart_heals(judge).await.ok();
        }
        Outcome::Differs(mismatch)
    }

    async fn restart_heals(&mut self, judge: Judge<'_>) -> Flow<bool> {
        self.kill_controller().await?;
        self.start_controller().await?;
        let began = Instant::now();
        while !judge(self, &self.state()).is_empty() {
            if self.has_been_still(self.last_change, self.options.quiet * 2) || began.elapsed() > self.options.patience
            {
                return Ok(false);
            }
            self.tick().await?;
        }
        Ok(true)
    }
}
