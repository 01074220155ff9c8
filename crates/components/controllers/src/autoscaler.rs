//! The HorizontalPodAutoscaler controller. Once in each sync period, it sets a target's replicas from metrics.

mod history;
mod metric;
mod metrics_client;
mod replicas;
mod schedule;
mod selectors;
mod view;

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::selector::LabelSelector;
use coracle_api::{Gate, ObjectKey, ResourceId, Result, Time, Version};
use coracle_client::{Context, EventRecorder, Informer, Patch, Requeue};
use coracle_objects::{Condition, Pod, Resource};
use parking_lot::Mutex;
use serde_json::json;

use self::history::{History, Outcome, horizon};
use self::metrics_client::MetricsClient;
use self::replicas::ReplicaCalculator;
use self::schedule::RestingSchedule;
use self::selectors::{TargetSelectors, required_labels};
pub(crate) use self::view::HorizontalPodAutoscaler;
use self::view::{Scale, Status};
use crate::cached_client::CachedClient;
use crate::discovery::resource_of_kind;
use crate::label_index::LabelIndex;
use crate::requests::ignore_not_found;
use crate::setup::{AutoscalerSettings, Setup, WORKERS};

const ABLE_TO_SCALE: &str = "AbleToScale";
const SCALING_ACTIVE: &str = "ScalingActive";
const SCALING_LIMITED: &str = "ScalingLimited";
const SCALED_TO_ZERO: &str = "ScaledToZero";

struct Controller<'a> {
    context: &'a Context,
    settings: AutoscalerSettings,
    autoscalers: CachedClient<HorizontalPodAutoscaler>,
    pods: Informer<Pod>,
    pods_by_label: LabelIndex<Pod>,
    events: EventRecorder,
    resting: Arc<RestingSchedule>,
    histories: Mutex<HashMap<ObjectKey, History>>,
    selectors: Arc<Mutex<TargetSelectors>>,
}

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let queue = context.queue("horizontal-pod-autoscaler-controller");
    let pods = context.informers.of();
    let controller = Controller {
        context,
        settings: setup.autoscaler,
        autoscalers: CachedClient::new(context),
        pods_by_label: LabelIndex::new(&pods),
        pods,
        events: context.recorder("horizontal-pod-autoscaler", ""),
        resting: Arc::new(RestingSchedule::new(queue.clone())),
        histories: Mutex::default(),
        selectors: Arc::default(),
    };
    let resting = controller.resting.clone();
    let _pod_changes = controller.pods.on_change_without_replay(move |before, after| {
        after.or(before).into_iter().for_each(|pod| resting.wake_namespace(&pod.metadata.namespace));
    });
    let resting = controller.resting.clone();
    let selectors = controller.selectors.clone();
    let handler_queue = queue.clone();
    let clock = context.clock.clone();
    let period = controller.settings.sync_period;
    // As in Kubernetes, the first sync comes one period after the autoscaler is seen, and a change brings none forward.
    let _changes = controller.autoscalers.on_change(move |before, after| match (before, after) {
        (None, Some(added)) => handler_queue.add_at(added.metadata.key(), clock.now() + period),
        (Some(changed), after) => {
            if after.is_none() {
                selectors.lock().remove(&changed.metadata.key());
            }
            resting.wake_namespace(&changed.metadata.namespace);
        }
        (None, None) => {}
    });
    tokio::join!(controller.resting.run(&context.clock), queue.run(WORKERS, |key| controller.reconcile(key)));
}

impl Controller<'_> {
    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        let mut history = self.histories.lock().remove(&key).unwrap_or_default();
        let Some(autoscaler) = self.autoscalers.get(&key) else {
            self.selectors.lock().remove(&key);
            return Ok(Requeue::OnChange);
        };
        self.pods.wait_for_sync().await;
        let now = self.context.clock.now();
        let mut sync = AutoscalerSync {
            controller: self,
            autoscaler: &autoscaler,
            history: &mut history,
            status: autoscaler.status.clone(),
            now,
        };
        let outcome = sync.run().await;
        let status = sync.status;
        let unchanged_for = history.end_sync(outcome, now);
        self.histories.lock().insert(key.clone(), history);
        if status != autoscaler.status {
            let patch = Patch::merge(json!({"status": status})).to_status();
            // The next sync repeats a failed write. An earlier retry would also scale faster than Kubernetes does.
            if let Err(error) = ignore_not_found(self.autoscalers.patch(&autoscaler, patch).await) {
                self.events.warning(autoscaler.reference(), "FailedUpdateStatus", error.message);
            }
        }
        let next = now + self.settings.sync_period;
        if unchanged_for <= horizon(&autoscaler.spec, self.settings.downscale_stabilization) {
            return Ok(Requeue::At(next));
        }
        self.resting.add(key, next);
        Ok(Requeue::OnChange)
    }
}

/// One sync of one autoscaler, which builds its next status.
struct AutoscalerSync<'a> {
    controller: &'a Controller<'a>,
    autoscaler: &'a HorizontalPodAutoscaler,
    history: &'a mut History,
    status: Status,
    now: Time,
}

impl AutoscalerSync<'_> {
    async fn run(&mut self) -> Outcome {
        let (resource, scale) = match self.read_scale().await {
            Ok(found) => found,
            Err(message) => {
                self.warn("FailedGetScale", &message);
                self.set_condition(ABLE_TO_SCALE, false, "FailedGetScale", &message);
                return Outcome::default();
            }
        };
        self.set_condition(ABLE_TO_SCALE, true, "SucceededGetScale", "The target's scale was read");
        let autoscaler = self.autoscaler;
        let spec = &autoscaler.spec;
        let settings = self.controller.settings;
        let current = scale.spec_replicas;
        let horizon = horizon(spec, settings.downscale_stabilization);
        self.history.begin_sync(current, self.now, settings.sync_period, horizon);
        self.status.current_replicas = current;
        self.status.current_metrics = None;
        let mut wanted = None;
        let (desired, why) = if current == 0 && !self.may_scale_from_zero() {
            let message = "A target with no replicas is left alone";
            self.set_condition(SCALING_ACTIVE, false, "ScalingDisabled", message);
            (0, String::new())
        } else if current > spec.max_replicas {
            (spec.max_replicas, "Current number of replicas above Spec.MaxReplicas".to_owned())
        } else if current < spec.min_replicas && current != 0 {
            (spec.min_replicas, "Current number of replicas below Spec.MinReplicas".to_owned())
        } else {
            match self.evaluate_metrics(&scale).await {
                Ok((replicas, metric)) => {
                    wanted = Some(replicas);
                    let above = (replicas > current).then(|| format!("{metric} above target"));
                    (
                        self.damp(current, replicas).max(spec.min_replicas),
                        above.unwrap_or_else(|| "All metrics below target".to_owned()),
                    )
                }
                Err(message) => {
                    self.warn("FailedComputeMetricsReplicas", &message);
                    return (current, None, current);
                }
            }
        };
        if desired == current || self.rescale(&resource, current, desired, &why).await {
            self.status.desired_replicas = desired;
        }
        (current, wanted, desired)
    }

    /// From 1.36, a condition tells a target that the autoscaler scaled to zero from one that somebody paused.
    fn tracks_zero(&self) -> bool {
        let profile = self.controller.context.profile;
        profile.is_at_least(Version::V1_36) && profile.has(Gate::HPAScaleToZero)
    }

    fn may_scale_from_zero(&self) -> bool {
        let HorizontalPodAutoscaler { spec, status, .. } = self.autoscaler;
        if !self.controller.context.profile.is_at_least(Version::V1_36) {
            return spec.min_replicas == 0;
        }
        self.tracks_zero()
            && Condition::is_true(&status.conditions, SCALED_TO_ZERO)
            && (spec.min_replicas != 0 || spec.has_metric_without_pods())
    }

    fn target_key(&self) -> ObjectKey {
        ObjectKey::new(&self.autoscaler.metadata.namespace, &self.autoscaler.spec.scale_target_ref.name)
    }

    async fn read_scale(&self) -> Result<(ResourceId, Scale), String> {
        let client = &self.controller.context.client;
        let target = &self.autoscaler.spec.scale_target_ref;
        let resource = resource_of_kind(client, &target.api_version, &target.kind).await;
        let resource = resource.map_err(|error| error.message)?;
        let resource =
            resource.ok_or_else(|| format!("no matches for kind {:?} in {:?}", target.kind, target.api_version))?;
        let scale = client.get_subresource(&resource, &self.target_key(), "scale").await;
        let scale = scale.and_then(|scale| scale.value()).map_err(|error| error.message)?;
        Ok((resource, Scale::parse(&scale)?))
    }

    /// Returns the highest count that any metric asks for, and the name of that metric.
    async fn evaluate_metrics(&mut self, scale: &Scale) -> Result<(i32, String), String> {
        let controller = self.controller;
        let autoscaler = self.autoscaler;
        let pods = self.select_pods(&scale.selector)?;
        let client = MetricsClient { client: &controller.context.client, namespace: &autoscaler.metadata.namespace };
        let calculator = ReplicaCalculator {
            pods: &pods,
            spec_replicas: scale.spec_replicas,
            status_replicas: scale.status_replicas,
            tolerated_ratios: autoscaler.spec.tolerated_ratios(controller.settings.tolerance),
            now: self.now,
        };
        let mut highest: Option<(i32, &str)> = None;
        let mut first_failure = None;
        for spec in &autoscaler.spec.metrics {
            let name = spec.source.metric_name();
            match metric::evaluate(spec, &client, &calculator, &scale.selector_text).await {
                Ok((replicas, status)) => {
                    self.status.current_metrics.get_or_insert_default().push(status);
                    highest = highest.filter(|(most, _)| *most >= replicas).or(Some((replicas, name)));
                }
                Err(why) => {
                    let reason = format!("FailedGet{:?}Metric", spec.r#type);
                    let message = format!("failed to get the metric {name}: {why}");
                    self.warn(&reason, &message);
                    self.status.current_metrics.get_or_insert_default().push(json!({"type": ""}));
                    first_failure.get_or_insert((reason, message));
                }
            }
        }
        // A metric that cannot be read might ask for more than the others, so the others may only scale up.
        let usable = highest.filter(|(replicas, _)| first_failure.is_none() || *replicas >= scale.spec_replicas);
        let Some((replicas, name)) = usable else {
            let (reason, message) = first_failure.unwrap_or_default();
            self.set_condition(SCALING_ACTIVE, false, &reason, &message);
            return Err(message);
        };
        let message = format!("The replica count was calculated from the metric {name}");
        self.set_condition(SCALING_ACTIVE, true, "ValidMetricFound", &message);
        Ok((replicas, name.to_owned()))
    }

    /// Returns the pods that the target's selector matches. It fails if another autoscaler has any of them too.
    fn select_pods(&mut self, selector: &LabelSelector) -> Result<Vec<Arc<Pod>>, String> {
        let (event, reason, message) = if selector.is_empty() {
            ("SelectorRequired", "InvalidSelector", "the target's scale has no selector".to_owned())
        } else {
            let key = self.autoscaler.metadata.key();
            let pods_by_label = &self.controller.pods_by_label;
            let labels = required_labels(selector);
            let mut pods = pods_by_label.candidates(&key.namespace, &labels);
            pods.retain(|pod| selector.matches(&pod.metadata.labels));
            let rarest = pods_by_label.rarest(&key.namespace, &labels);
            let mut selectors = self.controller.selectors.lock();
            let rival = selectors.rival(&key, &pods);
            selectors.insert(key, selector.clone(), rarest);
            let Some(rival) = rival else { return Ok(pods) };
            ("AmbiguousSelector", "AmbiguousSelector", format!("the autoscaler {rival} selects the same pods"))
        };
        self.warn(event, &message);
        self.set_condition(SCALING_ACTIVE, false, reason, &message);
        Err(message)
    }

    /// Applies stabilization, the scaling policies and the bounds to the count that the metrics ask for.
    fn damp(&mut self, current: i32, wanted: i32) -> i32 {
        let autoscaler = self.autoscaler;
        let window = self.controller.settings.downscale_stabilization;
        let stabilized = self.history.stabilize(&autoscaler.spec, current, wanted, self.now, window);
        let (reason, message) = match stabilized.reason {
            Some(reason) => (reason, "Recommendations within the stabilization window hold back the latest one"),
            None => ("ReadyForNewScale", "No earlier recommendation holds back the latest one"),
        };
        self.set_condition(ABLE_TO_SCALE, true, reason, message);
        let limited = self.history.limit(&autoscaler.spec, current, stabilized.replicas, self.now);
        let message = match limited.reason {
            None => "The desired count is within the bounds and the scaling policies",
            Some("TooFewReplicas") => "The desired count is below minReplicas",
            Some("TooManyReplicas") => "The desired count is above maxReplicas",
            Some(_) => "The desired count changes faster than the scaling policies allow",
        };
        let reason = limited.reason.unwrap_or("DesiredWithinRange");
        self.set_condition(SCALING_LIMITED, limited.reason.is_some(), reason, message);
        limited.replicas
    }

    /// Writes the target's scale, and returns whether that succeeded.
    async fn rescale(&mut self, resource: &ResourceId, current: i32, desired: i32, why: &str) -> bool {
        let patch = Patch::merge(json!({"spec": {"replicas": desired}})).to_subresource("scale");
        let message = format!("New size: {desired}; reason: {why}");
        if let Err(error) = self.controller.context.client.patch(resource, &self.target_key(), patch).await {
            self.warn("FailedRescale", &format!("{message}; error: {error}"));
            self.set_condition(ABLE_TO_SCALE, false, "FailedUpdateScale", &error.message);
            return false;
        }
        self.controller.events.normal(self.autoscaler.reference(), "SuccessfulRescale", message);
        self.set_condition(ABLE_TO_SCALE, true, "SucceededRescale", &format!("The target was scaled to {desired}"));
        if !self.tracks_zero() {
            self.status.conditions.retain(|condition| condition.r#type != SCALED_TO_ZERO);
        } else if desired == 0 {
            self.set_condition(SCALED_TO_ZERO, true, SCALED_TO_ZERO, "The autoscaler scaled the target to zero");
        } else {
            self.set_condition(SCALED_TO_ZERO, false, "NotScaledToZero", "The target was not scaled to zero");
        }
        self.history.record_change(desired.saturating_sub(current), self.now);
        self.status.last_scale_time = Some(self.now);
        true
    }

    fn warn(&self, reason: &str, message: &str) {
        self.controller.events.warning(self.autoscaler.reference(), reason, message);
    }

    fn set_condition(&mut self, r#type: &str, is_true: bool, reason: &str, message: &str) {
        let condition = Condition::new(r#type, is_true, reason, message);
        let condition = condition.with_transition_time(&self.autoscaler.status.conditions, self.now);
        match self.status.conditions.iter_mut().find(|each| each.r#type == r#type) {
            Some(old) => *old = condition,
            None => self.status.conditions.push(condition),
        }
    }
}
