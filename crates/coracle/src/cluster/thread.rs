//! The thread that runs a test's cluster, so that neither depends on the other's runtime.

use std::path::PathBuf;
use std::thread::JoinHandle;

use anyhow::Context;
use coracle_kubeconfig::Kubeconfig;
use tokio::sync::oneshot;

use crate::{Controls, Error, Result};
use coracle_host::{Config, Host};

/// The user as whom the kit itself calls, which keeps its requests apart from the test's.
const OWN_USER: &str = "coracle";
/// As much as a program's main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Dropping it stops the cluster and waits for that.
pub(super) struct Thread {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

pub(super) struct Started {
    pub(super) controls: Controls,
    pub(super) kubeconfig: PathBuf,
    pub(super) admins: Box<dyn Fn(&str) -> Kubeconfig + Send + Sync>,
    pub(super) mistakes: Box<dyn Fn() -> Vec<String> + Send + Sync>,
}

impl Thread {
    pub(super) async fn start(config: Config) -> Result<(Self, Started)> {
        let ((report, started), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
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
    let (admins, kubeconfig) = (Box::new(host.admins()), host.kubeconfig().to_owned());
    let mistakes = Box::new(host.mistakes());
    drop(report.send(Controls::dial(&admins(OWN_USER)).map(|controls| Started {
        controls,
        kubeconfig,
        admins,
        mistakes,
    })));
    // A test seldom has a log, and would otherwise see only a closed port.
    eprintln!("coracle: the cluster has failed: {}", Error::from(host.failure().await));
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic there has been printed already.
            drop(thread.join());
        }
    }
}
