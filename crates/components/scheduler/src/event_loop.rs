//! The loop that feeds watch events to the planner and starts the writes that it plans.

use std::sync::Arc;
use std::time::Instant;

use coracle_api::selector::LabelSelector;
use coracle_api::{Clock, Profile, ResourceId};
use coracle_client::{Backoff, Client, Context, InformerFactory, Subscription, UntypedInformer};
use coracle_objects::devices::{DeviceTaintRule, ResourceClaim};
use coracle_objects::{Pod, ReplicaSet, ReplicationController, Resource, Service, StatefulSet, View};
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::cluster::Cluster;
use crate::config::Config;
use crate::metrics::SchedulerMetrics;
use crate::planner::{Plan, Planner, Step};
use crate::queue::{QueueId, RetryReason};
use crate::writer::Writer;

/// This many concurrent writes are enough to fill the API server's commit batches.
const MAX_WRITES_IN_FLIGHT: usize = 256;
/// After this many attempts the loop yields to other tasks and handles new messages.
const MAX_ATTEMPTS_PER_TURN: usize = 16;

/// Everything reaches the loop through one channel, so that a write's outcome comes after the watch events that it
/// caused.
enum Message {
    WatchEvent(Box<dyn FnOnce(&mut Planner) + Send>),
    /// A plan was executed. The flag says whether that succeeded.
    WriteFinished(Plan, bool),
    BackoffEnded(QueueId),
    /// The time has passed in which the pod's devices had to meet their binding conditions.
    BindingTimedOut(QueueId),
}

struct EventLoop {
    planner: Planner,
    clock: Clock,
    writer: Arc<Writer>,
    metrics: Arc<SchedulerMetrics>,
    sender: mpsc::UnboundedSender<Message>,
    tasks: JoinSet<()>,
    writes_in_flight: usize,
}

/// Schedules pods until the future is dropped.
pub fn run(context: Context, config: Config) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(run_event_loop(context, config))
}

async fn run_event_loop(context: Context, Config { scheduler_name }: Config) -> anyhow::Result<()> {
    let pods = context.informers.of::<Pod>();
    if pods.has_synced() {
        wait_for_fresh_cache(&pods, &Pod::RESOURCE, &context.client).await;
    }
    let claims = context.informers.of::<ResourceClaim>();
    if claims.has_synced() {
        wait_for_fresh_cache(&claims, &ResourceClaim::RESOURCE, &context.client).await;
    }
    let (sender, mut messages) = mpsc::unbounded_channel();
    let _subscriptions = Watches::start(&context.informers, context.profile, &sender).await;
    let clock = context.clock.clone();
    let metrics = context.client.metrics().of();
    let planner = Planner::new(&scheduler_name).with_profile(context.profile);
    let writer = Arc::new(Writer::new(context, &scheduler_name));
    let mut event_loop =
        EventLoop { planner, clock, writer, metrics, sender, tasks: JoinSet::new(), writes_in_flight: 0 };
    loop {
        for _ in 0..messages.len() {
            let Ok(message) = messages.try_recv() else { break };
            event_loop.handle(message);
        }
        while let Some(ended) = event_loop.tasks.try_join_next() {
            ended?;
        }
        if (0..MAX_ATTEMPTS_PER_TURN).take_while(|_| event_loop.schedule_one()).count() > 0 {
            tokio::task::yield_now().await;
            continue;
        }
        let refresh = event_loop.planner.queue.next_refresh();
        tokio::select! {
            biased;
            Some(message) = messages.recv() => event_loop.handle(message),
            () = event_loop.clock.sleep_until_coalesced(refresh.unwrap_or_default()), if refresh.is_some() => {
                event_loop.planner.queue.refresh_messages(event_loop.clock.now());
            }
        }
    }
}

/// Returns the cluster as a scheduler that started now would see it.
pub(crate) async fn cluster_snapshot(informers: &InformerFactory, profile: Profile) -> Cluster {
    let (sender, mut messages) = mpsc::unbounded_channel();
    drop(Watches::start(informers, profile, &sender).await);
    let mut planner = Planner::new(crate::config::DEFAULT_NAME).with_profile(profile);
    while let Ok(Message::WatchEvent(apply)) = messages.try_recv() {
        apply(&mut planner);
    }
    planner.cluster
}

/// Waits until a cache shows every earlier write. A cache that was started before this scheduler may lack the last
/// writes of the previous one. Nodes would then be overfilled, and devices allocated twice.
async fn wait_for_fresh_cache(cache: &UntypedInformer, resource: &ResourceId, client: &Client) {
    let mut backoff = Backoff::default();
    loop {
        if let Ok(listed) = client.revisions(resource).await {
            return cache.wait_for_revision(listed.into_values().max().unwrap_or_default()).await;
        }
        backoff.wait().await;
    }
}

impl EventLoop {
    fn handle(&mut self, message: Message) {
        match message {
            Message::WatchEvent(apply) => apply(&mut self.planner),
            Message::BackoffEnded(queue_id) => self.planner.retry(queue_id),
            Message::BindingTimedOut(queue_id) => self.planner.queue.activate(queue_id, RetryReason::Other),
            Message::WriteFinished(plan, succeeded) => {
                self.writes_in_flight -= 1;
                if let Step::AwaitDevices { deadline: Some(deadline), .. } = plan.step {
                    let clock = self.clock.clone();
                    let queue_id = plan.queue_id;
                    self.spawn(async move {
                        clock.sleep_until(deadline).await;
                        Message::BindingTimedOut(queue_id)
                    });
                }
                if let Some(delay) = self.planner.finish(&plan, succeeded) {
                    let clock = self.clock.clone();
                    self.spawn(async move {
                        clock.sleep_until_retry(clock.now() + delay).await;
                        Message::BackoffEnded(plan.queue_id)
                    });
                }
            }
        }
    }

    /// Makes one scheduling attempt and starts its write. Returns `false` if no pod is ready or too many writes are
    /// open.
    fn schedule_one(&mut self) -> bool {
        self.metrics.set_pending_pods(self.planner.queue.counts());
        let started = Instant::now();
        self.planner.cluster.devices.now = self.clock.now();
        let Some(plan) = (self.writes_in_flight < MAX_WRITES_IN_FLIGHT).then(|| self.planner.next()).flatten() else {
            return false;
        };
        if matches!(plan.step, Step::Skip) && plan.claim_writes.is_empty() {
            self.planner.finish(&plan, true);
            return true;
        }
        self.writes_in_flight += 1;
        self.metrics.algorithm.observe(started.elapsed().as_secs_f64());
        let writer = self.writer.clone();
        let metrics = self.metrics.clone();
        let span = tracing::debug_span!("schedule", pod = %plan.pod.key());
        let attempt = async move {
            let outcome = writer.execute(&plan).await;
            metrics.record_attempt(&plan, outcome.is_ok(), started);
            match (&outcome, &plan.step) {
                (Err(error), _) => tracing::debug!(error = error.to_string(), "will retry"),
                (Ok(()), Step::Bind { node }) => tracing::debug!(node, "scheduled"),
                (Ok(()), Step::BindVolumes(bindings)) => {
                    tracing::debug!(claims = bindings.len(), "waiting for volumes")
                }
                (Ok(()), Step::Unschedulable { message, nominated, victims, .. }) => {
                    tracing::debug!(reason = message, nominated, victims = victims.len(), "unschedulable");
                }
                (Ok(()), Step::AwaitDevices { node, .. }) => tracing::debug!(node, "waiting for devices"),
                (Ok(()), Step::Skip) => {}
            }
            Message::WriteFinished(plan, outcome.is_ok())
        };
        self.spawn(attempt.instrument(span));
        true
    }

    fn spawn(&mut self, task: impl Future<Output = Message> + Send + 'static) {
        let sender = self.sender.clone();
        self.tasks.spawn(async move { _ = sender.send(task.await) });
    }
}

/// Subscribes the planner to the kinds that it needs.
struct Watches<'a> {
    informers: &'a InformerFactory,
    sender: &'a mpsc::UnboundedSender<Message>,
    subscriptions: Vec<Subscription>,
    informers_to_sync: Vec<UntypedInformer>,
}

impl<'a> Watches<'a> {
    /// Returns once every existing object has been sent to the channel. A pod that was scheduled sooner could overfill
    /// a node.
    async fn start(
        informers: &'a InformerFactory,
        profile: Profile,
        sender: &'a mpsc::UnboundedSender<Message>,
    ) -> Vec<Subscription> {
        let mut watches = Self { informers, sender, subscriptions: Vec::new(), informers_to_sync: Vec::new() };
        watches.watch(Planner::on_node);
        watches.watch(Planner::on_pod);
        watches.watch(Planner::on_namespace);
        watches.watch(Planner::on_claim);
        watches.watch(Planner::on_volume);
        watches.watch(Planner::on_storage_class);
        watches.watch(Planner::on_csi_node);
        watches.watch(Planner::on_csi_driver);
        watches.watch(Planner::on_storage_capacity);
        watches.watch(Planner::on_volume_attachment);
        watches.watch(Planner::on_resource_claim);
        watches.watch(Planner::on_resource_slice);
        watches.watch(Planner::on_device_class);
        if DeviceTaintRule::is_served(profile) {
            watches.watch(Planner::on_device_taint_rule);
        }
        watches.watch_controllers(|set: &ReplicaSet| set.spec.selector.clone());
        watches.watch_controllers(|set: &StatefulSet| set.spec.selector.clone());
        watches.watch_controllers(|set: &ReplicationController| set.spec.selector.clone().into());
        watches.watch(|planner, service: Arc<Service>, exists| planner.cluster.groups.set_service(&service, exists));
        watches.watch(|planner, budget, exists| planner.cluster.groups.set_budget(budget, exists));
        for informer in &watches.informers_to_sync {
            informer.wait_for_sync().await;
        }
        watches.subscriptions
    }

    fn watch<T: Resource>(&mut self, handler: impl Fn(&mut Planner, Arc<T>, bool) + Copy + Send + 'static) {
        let informer = self.informers.of::<T>();
        let sender = self.sender.clone();
        self.subscriptions.push(informer.on_change(move |before, after| {
            let Some(object) = after.or(before).cloned() else { return };
            let exists = after.is_some();
            _ = sender.send(Message::WatchEvent(Box::new(move |planner| handler(planner, object, exists))));
        }));
        self.informers_to_sync.push(UntypedInformer::clone(&informer));
    }

    fn watch_controllers<T: Resource>(&mut self, selector: fn(&T) -> LabelSelector) {
        self.watch(move |planner, owner: Arc<T>, exists| {
            let uid = owner.meta().uid.clone();
            let controllers = &mut planner.cluster.groups.controllers;
            _ = if exists { controllers.insert(uid, selector(&owner)) } else { controllers.remove(&uid) };
        });
    }
}
