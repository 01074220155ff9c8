//! A thread with a runtime of its own for each cluster, so that the test's runtime can block or end without stopping it.
//!
//! The thread carries the kit's connection. For a cluster inside the test's process, it runs the whole cluster too.

use std::path::PathBuf;
use std::thread::JoinHandle;

use anyhow::Context;
use coracle_kubeconfig::Kubeconfig;
use futures::future::LocalBoxFuture;
use tokio::sync::oneshot;

use crate::controls::Controls;
use crate::error::Result;

/// The user as whom the kit itself calls, which keeps its requests apart from the test's.
pub(super) const KIT_USER: &str = "coracle";
/// The stack size of a program's main thread. A spawned thread gets less by default.
const STACK_BYTES: usize = 8 << 20;

/// The cluster's thread. Dropping this drops the thread's work, and waits until the thread has ended.
pub(super) struct Thread {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// What the test keeps of a cluster that is ready.
pub(super) struct Started {
    pub(super) controls: Controls,
    pub(super) kubeconfig: PathBuf,
    pub(super) admins: Admins,
    /// Lists the faults, rules and annotations that have had no effect. It needs no runtime, so `Drop` can call it.
    pub(super) mistakes: Box<dyn Fn() -> Vec<String> + Send + Sync>,
}

/// Makes a kubeconfig for an administrator of the given name.
pub(super) type Admins = Box<dyn Fn(&str) -> Result<Kubeconfig> + Send + Sync>;
/// Where the thread's work says that the cluster is ready, or why it cannot start.
pub(super) type Report = oneshot::Sender<Result<Started>>;
/// The thread's work. The cluster lasts as long as the future.
pub(super) type Work = Box<dyn FnOnce(Report) -> LocalBoxFuture<'static, ()> + Send>;

impl Thread {
    pub(super) async fn start(work: Work) -> Result<(Self, Started)> {
        let (report, started) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("coracle".to_owned()).stack_size(STACK_BYTES);
        let thread =
            thread.spawn(move || match coracle_idle::build_runtime(tokio::runtime::Builder::new_current_thread()) {
                Ok(runtime) => runtime.block_on(async {
                    tokio::select! {
                        _ = stopped => {}
                        () = work(report) => {}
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

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // If the thread panicked, its message has been printed already.
            drop(thread.join());
        }
    }
}
