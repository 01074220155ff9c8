//! `coracle run`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use super::throwaway::Throwaway;
use crate::process::ShutdownSignal;

#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    cluster: Throwaway,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(crate) fn main(run: Run) -> ExitCode {
    let mut code = None;
    let own = crate::process::run_quietly(async |shutdown| {
        code = Some(run.run(shutdown).await?);
        Ok(())
    });
    code.map_or(own, ExitCode::from)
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
                // As in a shell.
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
        // Closing would make controllers that are still at work complain, and there is nothing to save.
        drop(host);
        let code = status.code().or(status.signal().map(|number| 128 + number));
        Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
    }
}

struct Signals(Vec<(Signal, tokio::signal::unix::Signal)>);

impl Signals {
    fn listen() -> io::Result<Self> {
        let all = [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT];
        let listening = all.into_iter().map(|each| Ok((each, signal(SignalKind::from_raw(each.as_raw()))?)));
        listening.collect::<io::Result<_>>().map(Self)
    }

    /// Passes each on until the child ends.
    async fn forward(mut self, mut child: Child) -> io::Result<ExitStatus> {
        loop {
            let arrivals =
                self.0.iter_mut().map(|(which, stream)| Box::pin(async { stream.recv().await.map(|()| *which) }));
            let arrived = tokio::select! {
                status = child.wait() => return status,
                (arrived, ..) = futures::future::select_all(arrivals) => arrived,
            };
            // A terminal sends these to the child too, and many programs take a second one as "skip the clean-up".
            let is_new = |each: &Signal| !([Signal::INT, Signal::QUIT].contains(each) && io::stdin().is_terminal());
            let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
            if let Some((pid, signal)) = pid.zip(arrived.filter(is_new)) {
                kill_process(pid, signal)?;
            }
        }
    }
}
