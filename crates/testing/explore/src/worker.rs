//! The worker process: it holds one cluster and one copy of the controller, and carries out one run.
//!
//! A process for each run keeps trials apart, lets each have a network namespace, and returns all memory at its end.

mod cluster;
mod controller;
mod interceptor;
mod leader_election;
mod observer;
mod pod_controller;
mod run;
mod scenario;
mod tracker;

use std::io::{BufRead, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use coracle_host::Host;
use coracle_registry::request::InterceptorLayer;
use futures::future::LocalBoxFuture;
use tokio::sync::oneshot;

use self::run::Run;
use crate::Options;
use crate::protocol::{Job, Message, Mode, Outcome, RunResult};
use crate::record::History;

/// Starts a cluster with its files in the given folder. The program supplies it, since it owns the cluster's flags.
pub type StartHost = Box<dyn FnOnce(PathBuf, InterceptorLayer) -> LocalBoxFuture<'static, Result<Host>>>;

/// Reads a job from standard input, runs it, and writes messages to standard output.
///
/// `isolation` is the result of [`coracle_exec::enter_private_network`], which the program must call before it
/// starts a thread.
pub fn run_worker(
    options: Options,
    isolation: Result<()>,
    start_host: StartHost,
) -> LocalBoxFuture<'static, Result<()>> {
    Box::pin(async move {
        let mut line = String::new();
        std::io::stdin().read_line(&mut line)?;
        let job: Job = serde_json::from_str(&line).context("--worker is for the explorer's own use")?;
        if let Err(error) = isolation {
            finish(Outcome::CannotIsolate(format!("{error:#}")), History::default());
            return Ok(());
        }
        // The pipe also closes if the coordinator is killed. Dropping the run then kills the controller.
        let (on_close, closed) = oneshot::channel::<()>();
        std::thread::spawn(move || {
            std::io::stdin().lock().lines().map_while(Result::ok).for_each(drop);
            drop(on_close);
        });
        tokio::select! {
            _ = closed => {}
            () = work(options, job, start_host) => {}
        }
        Ok(())
    })
}

async fn work(options: Options, job: Job, start_host: StartHost) {
    let is_kept = matches!(job.mode, Mode::Keep(_));
    let mut run = match Run::set_up(options, job, start_host).await {
        Ok(run) => run,
        Err(error) => return finish(error.into(), History::default()),
    };
    let outcome = scenario::play(&mut run).await.unwrap_or_else(|ended_early| run.explain(ended_early));
    if is_kept && matches!(outcome, Outcome::Differs(_)) {
        send(&Message::Kept(run.cluster.kubeconfig().to_owned()));
        return std::future::pending().await;
    }
    finish(outcome, run.into_history());
}

fn finish(outcome: Outcome, history: History) {
    send(&Message::Finished(Box::new(RunResult { outcome, history })));
}

/// A coordinator that has gone needs no message, so errors are dropped.
fn send(message: &Message) {
    if let Ok(line) = serde_json::to_string(message) {
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}
