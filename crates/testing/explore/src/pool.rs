//! Starts worker processes, passes on their messages, and stops them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::protocol::{Job, Message, Outcome, RunResult};
use crate::record::History;

/// How long a worker may take to stop before it is killed. One with the Docker runtime removes containers.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WorkerId(usize);

/// How controllers that run at the same time are kept from each other's ports and files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isolation {
    None,
    NetworkNamespace,
    OneAtATime,
}

pub(crate) struct Pool {
    /// The arguments of this program, from `explore` on. A worker gets the same ones.
    arguments: Vec<OsString>,
    pub(crate) isolation: Isolation,
    /// Dropping a worker's sender stops it.
    running: HashMap<WorkerId, oneshot::Sender<()>>,
    tasks: JoinSet<()>,
    sender: mpsc::UnboundedSender<(WorkerId, Message)>,
    messages: mpsc::UnboundedReceiver<(WorkerId, Message)>,
    /// How many runs have been started.
    pub(crate) started: usize,
}

impl Pool {
    pub(crate) fn new(arguments: Vec<OsString>) -> Self {
        let (sender, messages) = mpsc::unbounded_channel();
        Self {
            arguments,
            isolation: Isolation::None,
            running: HashMap::new(),
            tasks: JoinSet::new(),
            sender,
            messages,
            started: 0,
        }
    }

    pub(crate) fn running(&self) -> usize {
        self.running.len()
    }

    pub(crate) fn start(&mut self, job: &Job) -> Result<WorkerId> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(&self.arguments[..1]).arg("--worker");
        if self.isolation == Isolation::NetworkNamespace {
            command.arg("--isolated");
        }
        // In a process group of its own, a worker does not get the terminal's Ctrl-C, and so stops in good order.
        command.args(&self.arguments[1..]).process_group(0).kill_on_drop(true);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start a worker")?;
        let id = WorkerId(self.started);
        self.started += 1;
        let (stop, stopped) = oneshot::channel();
        self.running.insert(id, stop);
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(supervise(id, child, serde_json::to_string(job)? + "\n", self.sender.clone(), stopped));
        Ok(id)
    }

    /// The next message of a worker that has not been stopped. Waits for ever if none is running.
    pub(crate) async fn next(&mut self) -> (WorkerId, Message) {
        loop {
            let Some((id, message)) = self.messages.recv().await else { return std::future::pending().await };
            if self.running.contains_key(&id) {
                if matches!(message, Message::Finished(_)) {
                    self.running.remove(&id);
                }
                return (id, message);
            }
        }
    }

    /// Tells a worker to stop, without waiting for it.
    pub(crate) fn stop(&mut self, id: WorkerId) {
        self.running.remove(&id);
    }

    /// Returns once every worker, and so every controller, has ended.
    pub(crate) async fn stop_all(&mut self) {
        self.running.clear();
        while self.tasks.join_next().await.is_some() {}
    }
}

async fn supervise(
    id: WorkerId,
    mut child: Child,
    job: String,
    sender: mpsc::UnboundedSender<(WorkerId, Message)>,
    stopped: oneshot::Receiver<()>,
) {
    let Some((mut input, output)) = child.stdin.take().zip(child.stdout.take()) else { return };
    let relay = async {
        input.write_all(job.as_bytes()).await?;
        let mut lines = BufReader::new(output).lines();
        loop {
            match serde_json::from_str(&lines.next_line().await?.context("it ended without a result")?)? {
                Message::Finished(result) => return anyhow::Ok(result),
                other => drop(sender.send((id, other))),
            }
        }
    };
    let result = tokio::select! {
        result = relay => Some(result),
        _ = stopped => None,
    };
    drop(input);
    drop(tokio::time::timeout(STOP_TIMEOUT, child.wait()).await);
    // The result is sent only now, so that the next run does not meet this controller on its port.
    let failed = |error: anyhow::Error| {
        Box::new(RunResult {
            outcome: Outcome::from(error.context("a worker has failed")),
            history: History::default(),
        })
    };
    if let Some(result) = result {
        drop(sender.send((id, Message::Finished(result.unwrap_or_else(failed)))));
    }
}
