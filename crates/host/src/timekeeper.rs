//! Moving the clock from one timer to the next, and waiting for the cluster to come to rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use coracle_api::{Clock, Time};
use coracle_apiserver::Server;
use coracle_server_controls::Controls;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Result, Status};

use super::activity::Activity;
use super::{Config, internal, writers};

const LONGEST_ADVANCE: Duration = Duration::from_secs(100 * 366 * 86_400);
/// How long to wait for quiet while a client keeps the server busy. It halves each time that it runs out.
const PATIENCE: Duration = Duration::from_secs(1);
const LEAST_PATIENCE: Duration = Duration::from_millis(10);
/// Without quiet, every runnable task still gets this many turns: far more than a heartbeat takes to arrive.
const TURNS: usize = 64;
/// Components that work for this long with no client to prompt them are taken to be in a loop.
const LONGEST_WORK: Duration = Duration::from_secs(60);

pub(super) struct Timekeeper {
    pub(super) clock: Clock,
    server: Arc<Server>,
    controls: Arc<Controls>,
    activity: Activity,
    monitor_period: Duration,
    /// The silence after which the node monitor is sure to have doubts about a node.
    probation: Duration,
    advancing: Mutex<()>,
    /// Cancelled before the components stop. Their timers go with them, so what is left looks like a cluster at rest.
    pub(super) stopping: CancellationToken,
}

impl Timekeeper {
    pub(super) fn new(
        clock: Clock,
        server: Arc<Server>,
        controls: Arc<Controls>,
        activity: Activity,
        config: &Config,
    ) -> Self {
        let nodes = &config.node_controller;
        let probation = nodes.node_monitor_grace_period / 2 + nodes.period();
        let stopping = CancellationToken::new();
        Self {
            clock,
            server,
            controls,
            activity,
            monitor_period: nodes.period(),
            probation,
            advancing: Mutex::default(),
            stopping,
        }
    }

    pub(super) async fn advance(&self, by: Duration) -> Result<()> {
        if by > LONGEST_ADVANCE {
            return Err(Status::invalid_argument("the clock moves by at most 100 years at a time"));
        }
        let (_alone, mut patience) = (self.advancing.lock().await, PATIENCE);
        self.rest_within(&mut patience).await?;
        let start = self.clock.now();
        let (end, mut reached) = (start + by, start);
        while reached < end {
            let look = self.next_look(start, reached);
            let stop = self.clock.next_deadline(reached).into_iter().chain(look).fold(end, Ord::min);
            reached = self.step(stop, &mut patience).await?;
        }
        Ok(())
    }

    /// Moves the clock to `time` in one step, so that every timer before it fires at once.
    pub(super) async fn jump_to(&self, time: Time) -> Result<()> {
        let _alone = self.advancing.lock().await;
        self.rest().await?;
        self.step(time, &mut { PATIENCE }).await.map(drop)
    }

    /// Jumps to `stop` and lets the components react. Returns the time just after the jump.
    async fn step(&self, stop: Time, patience: &mut Duration) -> Result<Time> {
        self.require_running()?;
        let jump = self.server.jump_to(stop).await.map_err(internal)?;
        let reached = self.clock.now();
        self.rest_within(patience).await?;
        drop(jump);
        self.rest_within(patience).await.map(|()| reached)
    }

    fn require_running(&self) -> Result<()> {
        if self.stopping.is_cancelled() { Err(Status::unavailable("the cluster is stopping")) } else { Ok(()) }
    }

    /// The node controller sets no alarm while all seems well. So each advance gives it the two looks that show which
    /// machines have left the inventory, and then one that shows which nodes are silent.
    fn next_look(&self, start: Time, reached: Time) -> Option<Time> {
        if reached.since(start) < self.monitor_period * 2 {
            return Some(self.clock.now() + self.monitor_period);
        }
        Some(start + self.probation).filter(|look| *look > reached)
    }

    /// Lets the components finish reacting, unless a client gives them no rest.
    pub(super) async fn rest(&self) -> Result<()> {
        self.rest_within(&mut { PATIENCE }).await
    }

    async fn rest_within(&self, patience: &mut Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            let (since, calls) = (Instant::now(), self.activity.calls());
            if timeout(*patience, self.activity.quiet()).await.is_ok() {
                return self.require_running();
            }
            if !self.activity.has_called_since(calls) || writers::has_client(&self.controls, since) {
                *patience = (*patience / 2).max(LEAST_PATIENCE);
                for _ in 0..TURNS {
                    tokio::task::yield_now().await;
                }
                return self.require_running();
            }
            if began.elapsed() > LONGEST_WORK {
                return Err(self.restless(began));
            }
        }
    }

    pub(super) async fn settle(&self, window: Duration, limit: Duration) -> Result<()> {
        let (began, real) = (Instant::now(), Clock::system());
        let settled = async {
            loop {
                self.activity.quiet().await;
                let left = writers::last(&self.controls).and_then(|last| window.checked_sub(last.elapsed()));
                let Some(left) = left else { return };
                real.sleep(left).await;
            }
        };
        timeout(limit, settled).await.map_err(|_| self.restless(began.checked_sub(window).unwrap_or(began)))?;
        self.require_running()
    }

    fn restless(&self, since: Instant) -> Status {
        let cause = writers::describe(&self.controls, since);
        let cause = cause.unwrap_or_else(|| "nothing was written, but the server was never idle".to_owned());
        Status::deadline_exceeded(format!("the cluster did not settle in time: {cause}"))
    }
}
