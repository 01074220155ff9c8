//! The hidden `coracle hold`, by which the Python package keeps a cluster.
//!
//! It prints the kubeconfig's path. Each line of input is then a user's name in JSON, and is answered with the path of
//! a kubeconfig for that user. The cluster ends with the input.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, absolute};

use coracle_host::write_kubeconfig;
use tokio::sync::oneshot;

use super::throwaway::Throwaway;
use crate::process::ShutdownSignal;

#[derive(clap::Args)]
pub(crate) struct Hold {
    #[command(flatten)]
    cluster: Throwaway,
}

impl Hold {
    pub(crate) async fn run(self, mut shutdown: ShutdownSignal) -> anyhow::Result<()> {
        let (dir, mut host) = self.cluster.start(&mut shutdown).await?;
        print_path(host.kubeconfig())?;
        let (admins, folder, (done, input_ended)) = (host.admins(), dir.path().to_owned(), oneshot::channel());
        let answer = move |line: io::Result<String>| {
            print_path(&write_kubeconfig(&folder, &admins(&serde_json::from_str::<String>(&line?)?))?)
        };
        // The runtime would wait for a blocking task, but nothing waits for this thread.
        std::thread::spawn(move || done.send(io::stdin().lines().try_for_each(answer)));
        tokio::select! {
            outcome = input_ended => outcome?,
            error = host.failure() => Err(error),
            () = shutdown.requested() => Ok(()),
        }
    }
}

fn print_path(path: &Path) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(&[absolute(path)?.as_os_str().as_bytes(), b"\n"].concat())?)
}
