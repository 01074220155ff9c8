//! The hidden `coracle hold`, through which a test kit runs a cluster for one test.
//!
//! It prints the kubeconfig's path. Each line of input is then a user's name in JSON, and is answered with the path of
//! a kubeconfig for that user. The cluster stops when the input ends.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, absolute};

use coracle_kubeconfig::write_kubeconfig;
use tokio::sync::oneshot;

use super::temporary_cluster::TemporaryCluster;
use crate::process::ShutdownSignal;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Hold {
    #[command(flatten)]
    cluster: TemporaryCluster,
}

impl Hold {
    pub(crate) async fn run(self, mut shutdown: ShutdownSignal) -> anyhow::Result<()> {
        anyhow::ensure!(!self.cluster.reads_standard_input(), "a test kit cannot read manifests from standard input");
        let (dir, mut host) = self.cluster.start(&mut shutdown).await?;
        print_path(host.kubeconfig())?;
        let admins = host.admins();
        let folder = dir.path().to_owned();
        let (done, input_ended) = oneshot::channel();
        let answer = move |line: io::Result<String>| {
            print_path(&write_kubeconfig(&folder, &admins(&serde_json::from_str::<String>(&line?)?))?)
        };
        // A plain thread, because at exit the runtime would wait for a `spawn_blocking` task that is reading input.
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
