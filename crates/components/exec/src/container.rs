//! One container instance: starts its program, collects its log, supervises it, and records how it ended.

use std::future::pending;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use coracle_agent::runtime::{ContainerExit, ProgramStatus};
use coracle_api::{Clock, ObjectKey, Time};
use coracle_containers::container_worker::{ContainerHealth, ContainerWorker};
use coracle_containers::handler::Instance;
use coracle_containers::termination_message::{self, FALLBACK_BYTES, FALLBACK_LINES};
use futures::TryStreamExt;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::gate::{Gate, Pass};
use crate::launch::Launch;
use crate::log::Log;
use crate::process::{KILLED, Output};
use crate::run::Run;
use crate::sandbox::Sandbox;

/// The exit code that container runtimes give a program that could not start.
const START_ERROR: i32 = 128;
/// How long the output may stay open after the container's end. A process that could not be killed keeps it so, and
/// so does an attached client that has stopped reading.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(10);

/// What the runtime keeps of an instance. Once the instance has ended, that is only its log and its exit.
#[derive(Default)]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) id: String,
    pub(crate) log: Log,
    /// When to kill the program. This is set once the agent asks it to stop.
    pub(crate) kill_at: watch::Sender<Option<Time>>,
    /// Cancel this to kill the program at once.
    pub(crate) killed: CancellationToken,
    /// This is cancelled once the program has started, or can no longer start.
    pub(crate) launched: CancellationToken,
    /// This is cancelled once the instance has no process left.
    pub(crate) ended: CancellationToken,
    running: Mutex<(Weak<Run>, Weak<ContainerWorker>)>,
    /// Whether the container was ready when the gate killed it. It then stays so.
    stays_ready: OnceLock<()>,
    exit: OnceLock<(ContainerExit, &'static str, String)>,
}

impl Container {
    pub(crate) fn new(name: &str, id: &str) -> Self {
        Self { name: name.to_owned(), id: id.to_owned(), ..Self::default() }
    }

    /// Returns the program, if it is running.
    pub(crate) fn run(&self) -> Option<Arc<Run>> {
        self.running.lock().0.upgrade()
    }

    fn health(&self) -> ContainerHealth {
        if self.stays_ready.get().is_some() {
            return ContainerHealth { started: true, ready: true };
        }
        let worker = self.running.lock().1.upgrade();
        worker.map(|worker| *worker.health.borrow()).unwrap_or_default()
    }

    pub(crate) fn status(&self) -> ProgramStatus {
        let ContainerHealth { started, ready } = self.health();
        ProgramStatus { is_starting: !started, ready, exit: self.exit.get().cloned() }
    }

    /// Runs the instance to its end. A `gate` may hold its program back, and kill and start it any number of times.
    pub(crate) async fn supervise(self: Arc<Self>, sandbox: Arc<Sandbox>, launch: Launch, gate: Option<Arc<Gate>>) {
        let pod = &sandbox.context;
        let account = ObjectKey::new(&pod.key.namespace, &pod.pod_spec.service_account_name);
        let result = loop {
            let pass = tokio::select! {
                biased;
                pass = OptionFuture::from(gate.as_ref().map(|gate| gate.pass(&account))) => pass.flatten(),
                _ = self.stop_requested() => break Ok(KILLED),
                () = self.killed.cancelled() => break Ok(KILLED),
            };
            let result = self.run_once(&sandbox, &launch, pass.as_ref()).await;
            let was_stopped = self.kill_at.borrow().is_some() || self.killed.is_cancelled();
            match pass.filter(|_| !was_stopped) {
                Some(pass) if pass.is_revoked() => continue,
                Some(pass) => {
                    result.as_ref().err().inspect(|error| pass.copy_output(format!("{error:#}\n").as_bytes()));
                    pass.report_exit(*result.as_ref().unwrap_or(&START_ERROR));
                }
                None => {}
            }
            break result;
        };
        let exit = |code| ContainerExit { at: pod.node.clock.now(), code, out_of_memory: false };
        self.exit.get_or_init(|| match result {
            Ok(code) => {
                let message = termination_message::truncate(self.termination_message(&launch, code), &pod.pod_spec);
                (exit(code), exit(code).reason(), message)
            }
            Err(error) => (exit(START_ERROR), "StartError", format!("{error:#}")),
        });
        self.log.close();
        self.launched.cancel();
        self.ended.cancel();
        pod.request_sync();
    }

    async fn stop_requested(&self) {
        let _ = self.kill_at.subscribe().wait_for(Option::is_some).await;
    }

    /// Starts the program, and returns its exit code once none of the container's processes is left.
    async fn run_once(&self, sandbox: &Arc<Sandbox>, launch: &Launch, pass: Option<&Pass>) -> anyhow::Result<i32> {
        let pod = &sandbox.context;
        let (run, output) =
            Run::start(sandbox.clone(), launch, |root| pass.iter().for_each(|pass| pass.register(root))).await?;
        let run = Arc::new(run);
        let worker = Arc::new(ContainerWorker::new(run.clone(), &pod.pod(), launch.spec.clone()));
        pass.iter().for_each(|pass| pass.set_worker(&worker));
        *self.running.lock() = (Arc::downgrade(&run), Arc::downgrade(&worker));
        self.launched.cancel();
        pod.request_sync();

        let closed = CancellationToken::new();
        let supervising = async {
            let code = tokio::select! {
                code = run.program.wait() => code,
                () = self.killed.cancelled() => KILLED,
                Some(()) = OptionFuture::from(pass.map(Pass::revoked)) => KILLED,
                code = async { worker.clone().run(true).await; pending().await } => code,
                () = self.forward_stop_requests(&worker) => KILLED,
            };
            if pass.is_some_and(Pass::is_revoked) && worker.health.borrow().ready {
                self.stays_ready.get_or_init(|| ());
            }
            run.init.close().await;
            closed.cancel();
            code
        };
        let collecting = async {
            tokio::select! {
                () = self.collect_output(&run, output, pass) => {}
                () = async { closed.cancelled().await; Clock::system().sleep(OUTPUT_TIMEOUT).await } => {}
            }
        };
        Ok(tokio::join!(supervising, collecting).0)
    }

    /// Passes each deadline on to the worker, and never returns.
    async fn forward_stop_requests(&self, worker: &ContainerWorker) {
        let mut requests = self.kill_at.subscribe();
        requests.mark_changed();
        while requests.changed().await.is_ok() {
            worker.kill_at.send_replace(*requests.borrow_and_update());
        }
    }

    async fn collect_output(&self, run: &Run, mut output: Output, pass: Option<&Pass>) {
        while let Ok(Some(chunk)) = output.try_next().await {
            self.log.append(run.pod().node.clock.now(), &chunk.bytes);
            pass.iter().for_each(|pass| pass.copy_output(&chunk.bytes));
            run.copy_to_attached(chunk).await;
        }
    }

    fn termination_message(&self, launch: &Launch, exit_code: i32) -> String {
        let written = launch.message_file.as_deref().map(termination_message::read).transpose();
        match written.map(Option::unwrap_or_default) {
            Ok(message) if termination_message::falls_back_to_logs(&launch.spec, &message, exit_code) => {
                self.log.tail(FALLBACK_LINES, FALLBACK_BYTES)
            }
            Ok(message) => message,
            Err(error) => format!("Error on reading termination log: {error}"),
        }
    }
}
