//! The loop that feeds the planner changes and sends its writes.

use std::sync::Arc;
use std::time::Instant;

use coracle_api::Clock;
use coracle_api::selector::LabelSelector;
use coracle_client::{Backoff, Client, Context, Informer, InformerFactory, Subscription};
use coracle_objects::{
    Pod, PodDisruptionBudget, ReplicaSet, ReplicationController, Resource, Service, StatefulSet, View,
};
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::Config;
use crate::backlog::Ticket;
use crate::cluster::Cluster;
use crate::meters::Meters;
use crate::planner::{Plan, Planner, Step};
use crate::writes::Writer;

/// Enough to fill the API server's commit batches.
const WRITES_AT_ONCE: usize = 256;
/// Then other tasks get the thread, and news is taken in.
const DECISIONS_IN_A_TURN: usize = 16;

/// All that happens comes through one channel, so that a write's outcome follows the changes that it caused.
enum News {
    Change(Box<dyn FnOnce(&mut Planner) + Send>),
    Written(Plan, bool),
    Rested(Ticket),
}

struct Shell {
    planner: Planner,
    clock: Clock,
    writer: Arc<Writer>,
    meters: Arc<Meters>,
    news: mpsc::UnboundedSender<News>,
    tasks: JoinSet<()>,
    writing: usize,
}

/// Schedules pods until the future is dropped.
pub fn run(context: Context, config: Config) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(work(context, config))
}

async fn work(context: Context, Config { scheduler_name }: Config) -> anyhow::Result<()> {
    let pods = context.informers.of::<Pod>();
    if pods.has_synced() {
        catch_up(&pods, &context.client).await;
    }
    let (news, mut inbox) = mpsc::unbounded_channel();
    let _subscriptions = Feeds::start(&context.informers, &news).await;
    let (clock, meters) = (context.clock.clone(), context.client.metrics().of());
    let (planner, writer) = (Planner::new(&scheduler_name), Arc::new(Writer::new(context, &scheduler_name)));
    let mut shell = Shell { planner, clock, writer, meters, news, tasks: JoinSet::new(), writing: 0 };
    loop {
        for _ in 0..inbox.len() {
            let Ok(news) = inbox.try_recv() else { break };
            shell.hear(news);
        }
        while let Some(ended) = shell.tasks.try_join_next() {
            ended?;
        }
        if (0..DECISIONS_IN_A_TURN).take_while(|_| shell.decide()).count() > 0 {
            tokio::task::yield_now().await;
        } else if let Some(news) = inbox.recv().await {
            shell.hear(news);
        }
    }
}

/// The cluster as a scheduler that started now would see it.
pub(crate) async fn picture(informers: &InformerFactory) -> Cluster {
    let (news, mut inbox) = mpsc::unbounded_channel();
    drop(Feeds::start(informers, &news).await);
    let mut planner = Planner::new(crate::DEFAULT_NAME);
    while let Ok(News::Change(apply)) = inbox.try_recv() {
        apply(&mut planner);
    }
    planner.cluster
}

/// A cache that is older than this scheduler may not show the last binds of the one before.
async fn catch_up(pods: &Informer<Pod>, client: &Client) {
    let mut backoff = Backoff::default();
    loop {
        if let Ok(listed) = client.revisions(&Pod::RESOURCE).await {
            return pods.wait_for_revision(listed.into_values().max().unwrap_or_default()).await;
        }
        backoff.wait().await;
    }
}

impl Shell {
    fn hear(&mut self, news: News) {
        match news {
            News::Change(apply) => apply(&mut self.planner),
            News::Rested(ticket) => self.planner.retry(ticket),
            News::Written(plan, succeeded) => {
                self.writing -= 1;
                if let Some(pause) = self.planner.finish(&plan, succeeded) {
                    let clock = self.clock.clone();
                    self.spawn(async move {
                        clock.sleep(pause).await;
                        News::Rested(plan.ticket)
                    });
                }
            }
        }
    }

    /// Returns whether there was a pod to decide about.
    fn decide(&mut self) -> bool {
        self.meters.pending(self.planner.backlog.counts());
        let began = Instant::now();
        let Some(plan) = (self.writing < WRITES_AT_ONCE).then(|| self.planner.next()).flatten() else { return false };
        if matches!(plan.step, Step::Nothing) {
            self.planner.finish(&plan, true);
            return true;
        }
        self.writing += 1;
        self.meters.algorithm.observe(began.elapsed().as_secs_f64());
        let (writer, meters) = (self.writer.clone(), self.meters.clone());
        self.spawn(async move {
            let outcome = writer.carry_out(&plan).await;
            meters.attempted(&plan, outcome.is_ok(), began);
            let succeeded = outcome
                .inspect_err(|error| tracing::debug!(pod = %plan.pod.key(), error = error.to_string(), "will retry"));
            News::Written(plan, succeeded.is_ok())
        });
        true
    }

    fn spawn(&mut self, work: impl Future<Output = News> + Send + 'static) {
        let news = self.news.clone();
        self.tasks.spawn(async move { _ = news.send(work.await) });
    }
}

/// The kinds that the planner follows.
struct Feeds<'a> {
    informers: &'a InformerFactory,
    news: &'a mpsc::UnboundedSender<News>,
    subscriptions: Vec<Subscription>,
    first_lists: Vec<BoxFuture<'static, ()>>,
}

impl<'a> Feeds<'a> {
    /// Returns once all that exists has been sent. A pod that is decided about sooner could overfill a node.
    async fn start(informers: &'a InformerFactory, news: &'a mpsc::UnboundedSender<News>) -> Vec<Subscription> {
        let mut feeds = Self { informers, news, subscriptions: Vec::new(), first_lists: Vec::new() };
        feeds.follow(Planner::see_node);
        feeds.follow(Planner::see_pod);
        feeds.follow(Planner::see_namespace);
        feeds.follow(Planner::see_claim);
        feeds.follow(Planner::see_volume);
        feeds.follow(Planner::see_class);
        feeds.follow(Planner::see_csi_node);
        feeds.follow(Planner::see_csi_driver);
        feeds.follow(Planner::see_capacity);
        feeds.follow_controllers(|set: &ReplicaSet| set.spec.selector.clone());
        feeds.follow_controllers(|set: &StatefulSet| set.spec.selector.clone());
        feeds.follow_controllers(|set: &ReplicationController| set.spec.selector.clone().into());
        feeds.follow(|planner, service: Arc<Service>, exists| {
            let (key, services) = (service.key(), &mut planner.cluster.groups.services);
            _ = if exists { services.insert(key, service.spec.selector.clone()) } else { services.remove(&key) };
        });
        feeds.follow(|planner, budget: Arc<PodDisruptionBudget>, exists| {
            let (key, budgets) = (budget.key(), &mut planner.cluster.groups.budgets);
            _ = if exists { budgets.insert(key, budget) } else { budgets.remove(&key) };
        });
        for listed in feeds.first_lists {
            listed.await;
        }
        feeds.subscriptions
    }

    fn follow<T: Resource>(&mut self, see: impl Fn(&mut Planner, Arc<T>, bool) + Copy + Send + 'static) {
        let (informer, news) = (self.informers.of::<T>(), self.news.clone());
        self.subscriptions.push(informer.on_change(move |before, after| {
            let (Some(object), exists) = (after.or(before).cloned(), after.is_some()) else { return };
            _ = news.send(News::Change(Box::new(move |planner| see(planner, object, exists))));
        }));
        self.first_lists.push(Box::pin(async move { informer.wait_for_sync().await }));
    }

    fn follow_controllers<T: Resource>(&mut self, selector: fn(&T) -> LabelSelector) {
        self.follow(move |planner, owner: Arc<T>, exists| {
            let (uid, controllers) = (owner.meta().uid.clone(), &mut planner.cluster.groups.controllers);
            _ = if exists { controllers.insert(uid, selector(&owner)) } else { controllers.remove(&uid) };
        });
    }
}
