//! Runs a test's cluster on its own thread and runtime, so that the test's runtime can block or end without stopping it.

use std::path::PathBuf;
use std::thread::JoinHandle;

use anyhow::Context;
use coracle_host::{Config, Host};
use coracle_kubeconfig::Kubeconfig;
use tokio::sync::oneshot;

use crate::controls::Controls;
use crate::error::{Error, Result};

/// The user as whom the kit itself calls, which keeps its requests apart from the test's.
const KIT_USER: &str = "coracle";
/// The stack size of a program's main thread. A spawned thread gets less by default.
const STACK_BYTES: usize = 8 << 20;

/// The cluster's thread. Dropping this stops the cluster, and waits until the thread has ended.
pub(super) struct Thread {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// What the test keeps of a cluster that is ready.
pub(super) struct Started {
    pub(super) controls: Controls,
    pub(super) kubeconfig: PathBuf,
    /// Makes a kubeconfig for an administrator of the given name.
    pub(super) admins: Box<dyn Fn(&str) -> Kubeconfig + Send + Sync>,
    /// Lists the faults, rules and annotations that have had no effect. It needs no runtime, so `Drop` can call it.
    pub(super) mistakes: Box<dyn Fn() -> Vec<String> + Send + Sync>,
}

impl Thread {
    pub(super) async fn start(config: Config) -> Result<(Self, Started)> {
        let (report, started) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("coracle".to_owned()).stack_size(STACK_BYTES);
        let thread =
            thread.spawn(move || match coracle_idle::build_runtime(tokio::runtime::Builder::new_current_thread()) {
                Ok(runtime) => runtime.block_on(async {
                    tokio::select! {
                        _ = stopped => {}
                        () = Box::pin(run(config, report)) => {}
                    }
                }),
                Err(error) => {
                    drop(report.send(Err(anyhow::Error::from(error).context("cannot start a runtime").into())))
                }
            });
        let thread = Self { running: Some((stop, thread.context("cannot start a thread")?)) };
        Ok((thread, started.await.context("the cluster's thread panicked")??))
    }
}

async fn run(config: Config, report: oneshot::Sender<Result<Started>>) {
    let start = async {
        let backends = super::backends::for_flags(&config)?;
        Host::start(config, backends).await
    };
    let mut host = match start.await {
        Ok(host) => host,
        Err(error) => return drop(report.send(Err(error.into()))),
    };
    let admins = Box::new(host.admins());
    let kubeconfig = host.kubeconfig().to_owned();
    let mistakes = Box::new(host.mistakes());
    drop(report.send(Controls::dial(&admins(KIT_USER)).map(|controls| Started {
        controls,
        kubeconfig,
        admins,
        mistakes,
    })));
    // Most tests install no logger. Without this line they would see only a closed port.
    eprintln!("coracle: the cluster has failed: {}", Error::from(host.failure().await));
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // If the thread panicked, its message has been printed already.
            drop(thread.join());
        }
    }
}
