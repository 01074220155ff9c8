//! `coracle run`, which runs a command against a temporary cluster.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use super::temporary_cluster::TemporaryCluster;
use crate::process::ShutdownSignal;

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    cluster: TemporaryCluster,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(crate) fn main(run: Run) -> ExitCode {
    let mut code = None;
    let setup_code = crate::process::run_quietly(async |shutdown| {
        code = Some(run.run(shutdown).await?);
        Ok(())
    });
    code.map_or(setup_code, ExitCode::from)
}

impl Run {
    async fn run(self, mut shutdown: ShutdownSignal) -> anyhow::Result<u8> {
        let (program, arguments) = self.command.split_first().context("no command was given")?;
        let (_dir, mut host) = self.cluster.start(&mut shutdown).await?;

        let signals = Signals::listen()?;
        let kubeconfig = std::path::absolute(host.kubeconfig())?;
        let child = match Command::new(program).args(arguments).env("KUBECONFIG", kubeconfig).kill_on_drop(true).spawn()
        {
            Ok(child) => child,
            Err(error) => {
                eprintln!("error: cannot run {program:?}: {error}");
                // These are the statuses that a shell gives for a command that is missing or cannot be run.
                return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
            }
        };
        let status = tokio::select! {
            status = signals.forward(child) => status?,
            error = host.failure() => return Err(error),
        };
        if status.success() {
            coracle::Error::check_mistakes(&host.mistakes()())?;
        }
        // Drop the host without closing it. There is nothing to save, and a close would make busy controllers log errors.
        drop(host);
        let code = status.code().or(status.signal().map(|number| 128 + number));
        Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
    }
}

/// Listeners for the signals that are forwarded to the command.
struct Signals(Vec<(Signal, tokio::signal::unix::Signal)>);

impl Signals {
    fn listen() -> io::Result<Self> {
        let all = [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT];
        let listening = all.into_iter().map(|each| Ok((each, signal(SignalKind::from_raw(each.as_raw()))?)));
        listening.collect::<io::Result<_>>().map(Self)
    }

    /// Forwards each signal to the child until the child exits.
    async fn forward(mut self, mut child: Child) -> io::Result<ExitStatus> {
        loop {
            let arrivals =
                self.0.iter_mut().map(|(which, stream)| Box::pin(async { stream.recv().await.map(|()| *which) }));
            let arrived = tokio::select! {
                status = child.wait() => return status,
                (arrived, ..) = futures::future::select_all(arrivals) => arrived,
            };
            // A terminal sends SIGINT and SIGQUIT to the child too. Many programs skip their clean-up on a second one.
            let must_forward =
                |each: &Signal| !([Signal::INT, Signal::QUIT].contains(each) && io::stdin().is_terminal());
            let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
            if let Some((pid, signal)) = pid.zip(arrived.filter(must_forward)) {
                kill_process(pid, signal)?;
            }
        }
    }
}
